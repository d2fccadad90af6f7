"""What the loops ask of an objective, a direction and a step rule."""

import math
from dataclasses import dataclass
from typing import Any, Generic, NamedTuple, Protocol, TypeVar

from gainsmith.arrays import Array


class Point(Protocol):
    """An objective evaluated at one policy and one shift. Members may be computed on first use."""

    @property
    def parameters(self) -> Array:
        """The policy."""

    @property
    def shift(self) -> float:
        """Sets the discount, `exp(-2 shift)`."""

    @property
    def cost(self) -> float:
        """Infinite where the policy grows faster than the shift allows."""

    @property
    def cost_error(self) -> float:
        """The standard error of the cost; zero when exact."""

    @property
    def gradient(self) -> Array:
        """Shaped like the parameters."""

    @property
    def gradient_error(self) -> Array | float:
        """The standard errors of the gradient; zero when exact."""

    @property
    def headroom(self) -> float:
        """How far the shift can fall while the cost stays finite."""

    @property
    def gap(self) -> float:
        """A measure of how much of the cost descent could still remove, as a share of it."""


class NoisyPoint(Point, Protocol):
    """A point whose gradient is a mean of samples."""

    @property
    def gradient_covariance(self) -> Array:
        """The covariance of that mean."""

    @property
    def signal(self) -> float:
        """The gradient's estimated squared length, as a multiple of its noise's."""

    @property
    def metric(self) -> Array:
        """A move d takes the policy a divergence of about `d' metric d / 2`."""


P = TypeVar("P", bound=Point)
P_co = TypeVar("P_co", bound=Point, covariant=True)
P_contra = TypeVar("P_contra", bound=Point, contravariant=True)


class Objective(Protocol[P_co]):
    """A cost of the policy and the shift."""

    def at(self, parameters: Array, shift: float, ceiling: float = math.inf) -> P_co:
        """Evaluate a policy. A cost above the ceiling may be given as infinite, to save work."""

    def first_shift(self, parameters: Array, target: float) -> float:
        """Return a shift, no lower than the target, at which this policy has finite cost."""


class Move(NamedTuple):
    """Where to go, and whatever the direction wants to see again at the next step."""

    vector: Array
    memory: Any = None


class Step(NamedTuple, Generic[P_co]):
    """An accepted step, of `size` times a move, to `point`."""

    move: Move
    size: float
    point: P_co


class Direction(Protocol[P_contra]):
    """Chooses where to go."""

    def __call__(self, point: P_contra, last: Step[Any] | None, /) -> Move | None:
        """Return a downhill move, or None if there is none."""


class StepRule(Protocol[P]):
    """Chooses how far to go. Under noise it also owns the sample size and the choice to stop."""

    def __call__(
        self, objective: Objective[P], point: P, move: Move, last: Step[P] | None, /
    ) -> Step[P] | None:
        """Return the step, or None if no step is known to help."""


@dataclass(frozen=True)
class Method(Generic[P]):
    """A named method is a direction and a step rule."""

    direction: Direction[P]
    step: StepRule[P]

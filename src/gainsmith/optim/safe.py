"""Step rules that promise a gain, for exact gradients and for estimates with error bounds.

Given an estimate, most rules step along its *sure* part, each component shrunk by its error. The
true slope along that is at least its squared length, so the exact-gradient bounds carry over.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol

import numpy as np

from gainsmith.arrays import Array
from gainsmith.errors import InputError
from gainsmith.optim.guarantees import ROOT_TAU, Setting
from gainsmith.optim.protocols import Move, Objective, P, Step

COORDINATE_ACCURACY = (math.sqrt(17.0) - 3.0) / 4.0
"""The error, as a share of the gradient, at which Theorem 5.2 gains most for each sample."""


class Proposal(NamedTuple):
    """A step of `size * direction`, uphill for the gradient given, and the gain it promises."""

    direction: Array
    size: float
    promise: float | None


class Slope(NamedTuple):
    """A gradient, a bound on each component's error, and where and at which update it was taken."""

    gradient: Array
    error: Any = 0.0
    parameters: Array | None = None
    update: int = 1
    moment: Array | None = None
    """The mean of `|features| |features|'` over discounted states, where it was sampled."""

    @property
    def sure(self) -> Array:
        """The gradient, with each component shrunk towards zero by its error."""
        return np.copysign(np.maximum(np.abs(self.gradient) - self.error, 0.0), self.gradient)


class Rule(Protocol):
    """Turns a slope into a step."""

    def __call__(self, slope: Slope, setting: Any, /) -> Proposal:
        """Return the step. It is zero if none is known to help."""

    def ready(self, slope: Slope, /) -> bool:
        """Return whether more samples would lower the promised gain for each of them."""


def _under(direction: Array, rise: float, bend: float) -> Proposal:
    """Return the best step under the bound `rise size - bend size^2`."""
    size = 0.5 * rise / bend if bend > 0.0 else 0.0
    return Proposal(direction, size, 0.5 * size * rise)


class _HalfSure:
    def ready(self, slope: Slope) -> bool:
        """Return whether at least half of the gradient is sure."""
        return bool(np.linalg.norm(slope.sure) > 0.5 * np.linalg.norm(slope.gradient))


@dataclass(frozen=True)
class Tightest(_HalfSure):
    """The smoothness step, with the constant for this horizon, direction and these features."""

    actions: int = 1

    def __call__(self, slope: Slope, setting: Setting) -> Proposal:
        """Return the step."""
        sure = slope.sure
        moves = (np.abs(sure) * setting.sizes(sure.size)).reshape(self.actions, -1).sum(1)
        return _under(sure, float(sure @ sure), 0.5 * setting.curvature * float(moves @ moves))


@dataclass(frozen=True)
class Smoothness:
    """SPG's step `(1 - error / |g|) / L`, for a `Setting.smoothness` of this kind."""

    kind: str = "span"

    def __call__(self, slope: Slope, setting: Setting) -> Proposal:
        """Return the step."""
        g, L = slope.gradient, setting.smoothness(self.kind, slope.gradient.size)
        length, error = self._lengths(slope)
        return _under(g, length * max(length - error, 0.0), 0.5 * L * length**2)

    def ready(self, slope: Slope) -> bool:
        """Return whether the Euclidean error is within half of the gradient."""
        length, error = self._lengths(slope)
        return error <= 0.5 * length

    @staticmethod
    def _lengths(slope: Slope) -> tuple[float, float]:
        return math.hypot(*slope.gradient), math.hypot(*(slope.error + 0.0 * slope.gradient))


@dataclass(frozen=True)
class Corollary51(_HalfSure):
    """Corollary 5.1. On an estimate, it is the better correction of Theorem 5.2."""

    def __call__(self, slope: Slope, setting: Setting) -> Proposal:
        """Return the step."""
        sure = slope.sure
        return _under(sure, float(sure @ sure), setting.c * float(np.abs(sure).sum()) ** 2)


@dataclass(frozen=True)
class Theorem52:
    """Theorem 5.2, corrected: a component that its error could reverse does not move."""

    def __call__(self, slope: Slope, setting: Setting) -> Proposal:
        """Return the step."""
        sure, highest = slope.sure, float((np.abs(slope.gradient) + slope.error).sum())
        direction = np.where(sure != 0.0, slope.gradient, 0.0)
        return _under(direction, float(sure @ sure), setting.c * highest**2)

    def ready(self, slope: Slope) -> bool:
        """Return whether the errors are within the share that gains most for each sample."""
        errors = np.linalg.norm(slope.error + 0.0 * slope.gradient)
        return bool(errors <= COORDINATE_ACCURACY * np.linalg.norm(slope.gradient))


@dataclass(frozen=True)
class Coordinate:
    """The 2017 step, which moves only the steepest parameter."""

    def __call__(self, slope: Slope, setting: Setting) -> Proposal:
        """Return the step."""
        return Theorem52()(self._steepest(slope), setting)

    def ready(self, slope: Slope) -> bool:
        """Return whether that parameter's error is within 0.280776 of its slope."""
        return Theorem52().ready(self._steepest(slope))

    @staticmethod
    def _steepest(slope: Slope) -> Slope:
        only = np.arange(slope.gradient.size) == np.abs(slope.gradient).argmax()
        return Slope(slope.gradient * only, slope.error * only)


@dataclass(frozen=True)
class Corollary44(_HalfSure):
    """Corollary 4.4, which replaces Corollary 5.1's worst state by an expectation.

    `terms(parameters, direction)` returns the expectation of `(sum |d_i f_i|)^2 integral |Q| da`
    over discounted states, and the largest |Q|. Without it they come from the bounds and from
    sampled features, and nothing is promised.
    """

    terms: Callable[[Any, Array], tuple[float, float]] | None = None

    def __call__(self, slope: Slope, setting: Setting) -> Proposal:
        """Return the step."""
        sure, reach, sigma = slope.sure, setting.reach, setting.sigma
        if self.terms is not None:
            expectation, largest = self.terms(slope.parameters, sure)
        elif slope.moment is None:
            raise InputError("Corollary 4.4 needs an expectation; give Corollary44(terms)")
        else:
            largest = setting.R * reach
            expectation = float(np.abs(sure) @ slope.moment @ np.abs(sure))
            expectation *= largest * setting.mass * ROOT_TAU * sigma
        k, moved = 0.5 * setting.discount * largest * reach**2, setting.M * np.abs(sure).sum()
        bend = expectation * reach / (ROOT_TAU * sigma**3) + k * float(moved / sigma) ** 2
        step = _under(sure, float(sure @ sure), bend)
        return step if self.terms is not None else step._replace(promise=None)


def cubic_step(slope: float, b: float, k: float, u: float, v: float) -> float:
    """Return the size a that maximises `a slope - b a^2 - k (u a + v a^2)^2`: Theorem 3.3."""
    if min(slope, b, k, u, v) < 0.0 or not b + k * u * u > 0.0:
        raise InputError("expected slope, b, k, u and v of 0 or more, with b + k u^2 above 0")
    a = slope / (2.0 * (b + k * u * u))
    for _ in range(100):  # Newton's method falls monotonically to the root of a convex cubic.
        excess = ((4.0 * k * v * v * a + 6.0 * k * u * v) * a + 2.0 * (b + k * u * u)) * a - slope
        if not excess > 1e-15 * slope:
            break
        a -= excess / ((12.0 * k * v * v * a + 12.0 * k * u * v) * a + 2.0 * (b + k * u * u))
    return a


@dataclass(frozen=True)
class Cubic(_HalfSure):
    """Theorem 3.3, for a Gaussian policy."""

    def __call__(self, slope: Slope, setting: Setting) -> Proposal:
        """Return the step."""
        sure, reach = slope.sure, setting.reach
        rise, largest = float(sure @ sure), setting.R * reach
        if not rise:
            return Proposal(sure, 0.0, 0.0)
        y = float(np.abs(sure) @ setting.sizes(sure.size)) / setting.sigma
        u, v = 2.0 / ROOT_TAU * y, 2.0 / (ROOT_TAU * math.exp(0.5)) * y * y
        b, k = v * largest * reach, 0.5 * setting.discount * largest * reach**2
        a = cubic_step(rise, b, k, u, v)
        return Proposal(sure, a, a * rise - b * a * a - k * (u * a + v * a * a) ** 2)


@dataclass(frozen=True)
class Constant:
    """A baseline that promises nothing: this size, or this over the update's number if `decays`."""

    size: float
    decays: bool = False

    def __post_init__(self) -> None:
        if not 0.0 < self.size < math.inf:
            raise InputError(f"size is {self.size!r}; expected a number above 0")

    def __call__(self, slope: Slope, setting: Any) -> Proposal:
        """Return the step."""
        return Proposal(slope.gradient, self.size / (slope.update if self.decays else 1), None)

    def ready(self, slope: Slope) -> bool:
        """Return True: any batch will do."""
        return True


RULES: dict[str, Rule] = {
    "auto": Tightest(),
    "smoothness": Smoothness(),
    "coordinate": Coordinate(),
    "theorem-5.2": Theorem52(),
    "corollary-5.1": Corollary51(),
    "corollary-4.4": Corollary44(),
    "cubic": Cubic(),
}


def rule_for(step: Any) -> Rule:
    """Return the rule that a name, a constant size or a rule stands for."""
    if isinstance(step, str) and step in RULES:
        return RULES[step]
    if isinstance(step, float | int) and 0.0 < step < math.inf:
        return Constant(float(step))
    if callable(step) and hasattr(step, "ready") and not isinstance(step, type):
        return step
    raise InputError(
        f"step is {step!r:.60}; expected a size above 0, a rule of gs.safe, or one of "
        + ", ".join(map(repr, RULES))
    )


@dataclass
class Guaranteed:
    """A rule as a step of the descent loop. `slope_of` reads a point; `proposals` is the record."""

    rule: Rule
    setting: Setting | None
    slope_of: Callable[[Any, int], Slope | None]
    proposals: list[Proposal] = field(default_factory=list)

    def __call__(
        self, objective: Objective[P], point: P, move: Move, last: Step[P] | None
    ) -> Step[P] | None:
        """Return the step, or None if the rule knows of none. The move is the rule's own."""
        slope = self.slope_of(point, len(self.proposals) + 1)
        proposal = None if slope is None else self.rule(slope, self.setting)
        if proposal is None or not proposal.size > 0.0:
            return None
        self.proposals.append(proposal)
        trial = objective.at(point.parameters - proposal.size * proposal.direction, point.shift)
        return Step(Move(-proposal.direction), proposal.size, trial)


def deferred(point: Any, last: Step[Any] | None) -> Move:
    """Leave the direction to a `Guaranteed` rule."""
    return Move(point.parameters)

"""The result of learning."""

from dataclasses import dataclass
from typing import Any, NamedTuple

from gainsmith.api.presentable import Presentable, control_system
from gainsmith.arrays import Array
from gainsmith.policies.policy import Policy
from gainsmith.sampled.verify import Verification


class Update(NamedTuple):
    """A change of policy: the simulator steps so far, the discount it was made at, and its gain.

    A safe update also has the gain in return that it promised, its step size, and its episodes.
    """

    steps: int
    discount: float
    K: Array
    trim: Array
    promise: float | None = None
    size: float | None = None
    episodes: int | None = None


@dataclass(eq=False, repr=False)
class Learned(Presentable):
    """A policy learned from a simulator or a log.

    Attributes
    ----------
    policy
        Call it with an observation.
    steps, resets
        The calls of the simulator's `step` and `reset`, the check's included.
    verified
        Whether the policy passed the check on fresh episodes. That is evidence, not proof.
    check
        What the check measured; None if no episode of it was played.
    history
        Each change of policy.
    notes
        Remarks on what was found, and on how the policy was made.
    """

    policy: Policy
    steps: int
    resets: int
    verified: bool
    check: Verification | None
    method: str
    seed: int
    dt: float | None
    history: tuple[Update, ...]
    notes: tuple[str, ...]

    @property
    def K(self) -> Array:
        """The gain in `law`."""
        return self.policy.K

    @property
    def law(self) -> str:
        """The control law, before the limits."""
        return self.policy.law

    @property
    def cost(self) -> float | None:
        """The mean total cost of the check's episodes, or None."""
        return None if self.check is None else self.check.cost

    def to_control(self) -> Any:
        """Return a linear policy as python-control's `StateSpace`, whose output is `u0 - u`."""
        return control_system(self.policy.controller(self.dt or True), None, None)

    def __repr__(self) -> str:
        return f"Learned({self.law}, steps={self.steps}, verified={self.verified}, K=\n{self.K})"

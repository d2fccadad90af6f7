"""The descent loop."""

from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum
from typing import Generic

from gainsmith.optim.protocols import Method, Objective, P, Step


class Outcome(Enum):
    """Why a loop ended. None of these claims that the policy is stable or optimal."""

    SETTLED = "the gap fell below the tolerance"
    STALLED = "no step lowered the cost"
    OUT_OF_STEPS = "the steps ran out"
    NO_HEADROOM = "the discount could rise no further"


@dataclass(frozen=True)
class Descent(Generic[P]):
    """Where a descent ended."""

    point: P
    steps: int
    outcome: Outcome


def descend(
    objective: Objective[P],
    point: P,
    method: Method[P],
    *,
    tolerance: float,
    max_steps: int,
    observe: Callable[[P], None] | None = None,
) -> Descent[P]:
    """Improve a policy of finite cost, at a fixed shift, until its gap is within tolerance."""
    last: Step[P] | None = None
    steps = 0
    while not point.gap <= tolerance:
        if steps >= max_steps:
            return Descent(point, steps, Outcome.OUT_OF_STEPS)
        move = method.direction(point, last)
        last = None if move is None else method.step(objective, point, move, last)
        if last is None:
            return Descent(point, steps, Outcome.STALLED)
        point, steps = last.point, steps + 1
        if observe is not None:
            observe(point)
    return Descent(point, steps, Outcome.SETTLED)

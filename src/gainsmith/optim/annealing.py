"""The annealing loop: descend, raise the discount into the room that made, and repeat."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Generic, NamedTuple

from gainsmith.arrays import Array
from gainsmith.optim.descent import Outcome, descend
from gainsmith.optim.protocols import Method, Objective, P
from gainsmith.optim.schedule import next_shift

_MAX_RETREATS = 30
_STRIDE_RISE = 10.0


@dataclass(frozen=True, kw_only=True)
class Schedule:
    """How to anneal. The defaults are the working form of Agazzi and Chen's Algorithm 1."""

    share: float = 0.5
    """The share of the headroom that each new stage uses up."""
    last_share: float = 0.95
    """The share that the last stage may use. Below 1, it never starts on the boundary."""
    stage_tolerance: float = 0.1
    final_tolerance: float = 1e-8
    max_steps: int = 100_000
    max_stage_steps: int = 100_000
    """Limits every stage but the last."""
    max_stages: int = 2_000
    max_rise: float = 1e3
    """The most that a new stage may multiply the cost. Past it, descent overshoots wildly."""
    extrapolate: bool = False
    """Whether to try a longer stride, with the policy carried along its last move."""
    least_headroom: float = 0.0
    """Below this share of the shift still to go, the annealing has stalled."""


class Visit(NamedTuple):
    """One stage of an annealing, as it ended."""

    shift: float
    steps: int
    parameters: Array


@dataclass(frozen=True)
class Annealing(Generic[P]):
    """Where an annealing ended, and the stages on the way."""

    point: P
    stages: list[Visit]
    outcome: Outcome


def anneal(
    objective: Objective[P],
    start: Array,
    target: float,
    method: Method[P],
    schedule: Schedule,
    observe: Callable[[P], None] | None = None,
) -> Annealing[P]:
    """Minimise the cost at the `target` shift, from a policy that may have infinite cost there."""
    point = objective.at(start, objective.first_shift(start, target))
    stages: list[Visit] = []
    steps_left = schedule.max_steps
    while point.cost < math.inf and len(stages) < schedule.max_stages:
        final = point.shift <= target
        descent = descend(
            objective,
            point,
            method,
            tolerance=schedule.final_tolerance if final else schedule.stage_tolerance,
            max_steps=steps_left if final else min(steps_left, schedule.max_stage_steps),
            observe=observe,
        )
        point, steps_left = descent.point, steps_left - descent.steps
        stages.append(Visit(point.shift, descent.steps, point.parameters))
        if final or (descent.outcome is Outcome.OUT_OF_STEPS and not steps_left):
            return Annealing(point, stages, descent.outcome)
        lowered = None
        if schedule.extrapolate and len(stages) > 2:
            lowered = _stride(objective, point, stages[-2], target)
        lowered = lowered or _lower_shift(objective, point, target, schedule)
        if lowered is None:
            break
        point = lowered
    return Annealing(point, stages, Outcome.NO_HEADROOM)


def _stride(objective: Objective[P], point: P, before: Visit, target: float) -> P | None:
    """Where the path hugs the boundary, follow its tangent further than the headroom allows."""
    last = before.shift - point.shift
    for stride in (2.0 * last, last):
        shift = max(point.shift - stride, target)
        if point.shift - shift < point.headroom:
            break
        move = (point.parameters - before.parameters) * ((point.shift - shift) / last)
        trial = objective.at(point.parameters + move, shift, _STRIDE_RISE * point.cost)
        if trial.cost <= _STRIDE_RISE * point.cost:
            return trial
    return None


def _lower_shift(objective: Objective[P], point: P, target: float, schedule: Schedule) -> P | None:
    headroom = point.headroom
    for _ in range(_MAX_RETREATS):
        shift = next_shift(point.shift, headroom, schedule.share, schedule.last_share, target)
        if not (
            shift < point.shift and headroom > schedule.least_headroom * (point.shift - target)
        ):
            break
        lowered = objective.at(point.parameters, shift)
        if lowered.cost < math.inf and lowered.cost <= schedule.max_rise * abs(point.cost):
            return lowered
        headroom = 0.5 * min(headroom, point.shift - target)
    return None

"""The step rules of the rollout methods: one for a budget that is tight, and one for the rest."""

import math
from dataclasses import dataclass
from typing import Any

from gainsmith.optim.protocols import Move, Step, StepRule
from gainsmith.optim.trust import Trusted
from gainsmith.sampled.rollouts import Rollouts
from gainsmith.sampled.sample import Sample

_UPDATES = 25
_LEAST_STEPS = 800  # In a batch. Fewer cannot fit a baseline.
_FLOOR = 0.03  # The first floor on the radius, for one parameter.


def rule_for(objective: Rollouts) -> StepRule[Sample]:
    """Return the step rule. If the steps left are few, also limit the objective's batches."""
    endless, left = Trusted(-math.inf), objective.runner.left
    if left >= _UPDATES * endless.max_effort * objective.usual_steps:
        return Patient(endless)
    objective.most_steps = max(left / _UPDATES, _LEAST_STEPS)
    return Paced(endless, left, _FLOOR * len(objective.searched.free) ** 0.2)


@dataclass
class Patient:
    """A `Trusted` rule that ends once the largest batch shows no more signal than chance might."""

    rule: Trusted

    def __call__(
        self, objective: Any, point: Sample, move: Move, last: Step[Sample] | None
    ) -> Step[Sample] | None:
        """Return the step, or None if none is known to help."""
        # The signal is a mean over the parameters, so with many, even a slight one is real.
        lost = point.signal < min(0.5, len(point.gradient) ** -0.5)
        if lost and not point.shift and objective.effort >= self.rule.max_effort:
            return None
        return self.rule(objective, point, move, last)


@dataclass
class Paced:
    """A `Trusted` rule, for a budget of `steps` that cannot buy batches large enough to be sure of.

    Noise alone would then shrink the radius and end the search, though many unsure steps add up to
    progress. So the search goes on, and the radius stays above a floor, and near it while the
    gradient is mostly noise, unless annealing is still under way. The floor falls as the budget is
    spent, and when a step is too long.
    """

    rule: Trusted
    steps: float
    floor: float

    def __call__(
        self, objective: Any, point: Sample, move: Move, last: Step[Sample] | None
    ) -> Step[Sample] | None:
        """Return the step, or None if the move is empty."""
        rule = self.rule
        floor = max(self.floor * (objective.runner.left / self.steps) ** 2, rule.smallest)
        ceiling = 4.0 * floor if point.signal < 1.0 and not point.shift else math.inf
        rule.radius = radius = min(max(rule.radius, floor), ceiling)
        step = rule(objective, point, move, last)
        if step and step.size**2 * (move.vector @ point.metric @ move.vector) < radius:
            self.floor *= 0.5  # Its divergence is under half the radius, so it took another try.
        else:
            rule.radius = max(rule.radius, 0.6 * radius)
        return step

"""Step rules."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Generic

import numpy as np

from gainsmith.arrays import EPS, Array
from gainsmith.optim.protocols import Move, Objective, P, Step


@dataclass(frozen=True)
class Prescribed(Generic[P]):
    """Take a step whose size a theorem gives. It fails only when rounding hides the gain."""

    size: Callable[[P], float] = lambda point: 1.0

    def __call__(
        self, objective: Objective[P], point: P, move: Move, last: Step[P] | None
    ) -> Step[P] | None:
        """Return the step, or None if the cost did not fall."""
        size = self.size(point)
        trial = objective.at(point.parameters + size * move.vector, point.shift)
        return Step(move, size, trial) if trial.cost < point.cost else None


@dataclass(frozen=True)
class Backtracking:
    """Enlarge the last step, then halve it until the cost falls by a share of its promise."""

    sufficient: float = 0.5
    largest: float = math.inf
    regrowth: float = 2.0
    plunge: float = 0.0
    """A whole step that leaves less than this share of the cost is lengthened while that helps."""

    def __call__(
        self, objective: Objective[P], point: P, move: Move, last: Step[P] | None
    ) -> Step[P] | None:
        """Return the step, or None once the promised fall is lost in noise or rounding."""
        slope = -float(np.vdot(point.gradient, move.vector))
        if not 0.0 < slope < math.inf:
            return None
        if last is None:  # A step that would take the cost to zero suits any units.
            size = math.ldexp(1.0, math.frexp(abs(point.cost) / slope)[1])
        else:
            size = self.regrowth * last.size
        size, noise = min(size, self.largest), max(point.cost_error, EPS * abs(point.cost), 1e-300)
        while size * slope > noise:
            ceiling = point.cost - self.sufficient * size * slope
            vector = move.vector if size == 1.0 else size * move.vector
            trial = objective.at(point.parameters + vector, point.shift, ceiling)
            if trial.cost < ceiling:
                if self.plunge and size == self.largest:
                    trial = self._lengthened(objective, point, vector, trial)
                return Step(move, size, trial)
            size *= 0.5
        return None

    def _lengthened(self, objective: Objective[P], origin: P, vector: Array, best: P) -> P:
        before = origin.cost
        while 0.0 < best.cost < self.plunge * before:
            vector, before = 12.0 * vector, best.cost
            trial = objective.at(origin.parameters + vector, origin.shift, before)
            best = trial if trial.cost < before else best
        return best

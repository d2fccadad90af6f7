"""How a full-state cost is annealed: where to begin, and which cost to use on the way."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Generic

import numpy as np

from gainsmith.arrays import Array
from gainsmith.linalg.balance import Units
from gainsmith.linalg.schur import Loop
from gainsmith.optim.protocols import P
from gainsmith.optim.schedule import first_shift
from gainsmith.problem.regulator import Regulator

_DISCRETE_MARGIN = -0.5 * math.log(0.9)  # The first discount is 0.9 / rho^2.
_TAME = 300.0
_MAX_RETREATS = 60


@dataclass(frozen=True)
class Staged(Generic[P]):
    """The objective: the true cost at the target's discount, and a definite one before that."""

    final: Callable[[Array, float], P]
    early: Callable[[Array, float], P]
    definite: Regulator
    units: Units

    def at(self, parameters: Array, shift: float, ceiling: float = math.inf) -> P:
        """Evaluate a gain."""
        return (self.early if shift > self.definite.shift else self.final)(parameters, shift)

    def first_shift(self, parameters: Array, target: float) -> float:
        """Return the target if the gain has finite cost there, else a little above its growth."""
        problem = self.definite
        loop = Loop(problem.drift(parameters), problem.continuous, self.units.scale)
        margin, clearance = _DISCRETE_MARGIN, 1e-6
        if problem.continuous:
            speed, weight = _typical(problem, self.units)
            speed += math.sqrt(weight * self.units.authority) + float(np.abs(loop.poles).mean())
            margin, clearance = 0.1 * (speed or 1.0), 1e-9 * (speed or 1.0)
        shift = first_shift(loop.growth, margin, clearance, target)
        stage, initial = problem.stage_weight(parameters), problem.second_moment

        def cost_at(shift: float) -> float:
            return float(np.vdot(loop.cost_to_go(stage, shift), initial))

        # Near a many-fold pole the cost is finite but astronomical: back away until it is tame.
        for _ in range(_MAX_RETREATS if math.isfinite(loop.growth) else 0):
            further = 2.0 * shift - loop.growth
            if 0.0 <= cost_at(shift) <= _TAME * cost_at(further):
                break
            shift = further
        return shift


def stand_in(problem: Regulator, units: Units) -> Regulator:
    """Return the problem with diagonal, positive weights.

    Under a weak weight the poles would only creep inside, and under none not move at all.
    """
    speed, weight = _typical(problem, units)
    strong = (0.3 * (speed if problem.continuous else min(speed, 1.0))) ** 2
    weight = max(weight, strong / (units.authority or 1.0))
    Q = np.abs(problem.Q.diagonal()) + weight * units.scale**2
    R = np.abs(problem.R.diagonal())
    if not problem.continuous:
        R = R + 1e-3 * Q @ problem.B**2
    R[R == 0.0] = 1.0
    return problem._replace(Q=np.diag(Q), R=np.diag(R), N=np.zeros(problem.N.shape))


def _typical(problem: Regulator, units: Units) -> tuple[float, float]:
    """Return the plant's typical rate and a typical state weight, in balanced units."""
    balanced = problem.in_units(units.scale)
    speed = float(np.linalg.norm(balanced.drift(0.0 * problem.N.T))) / math.sqrt(len(problem.A))
    return speed, float(np.abs(balanced.Q.diagonal()).mean()) or units.authority or 1.0

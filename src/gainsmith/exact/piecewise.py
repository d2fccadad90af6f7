"""The scalar policy `u = -K1 max(x, 0) - K2 min(x, 0)`, as an objective for the two loops."""

import math
from dataclasses import dataclass

import numpy as np

from gainsmith.arrays import Array
from gainsmith.optim.schedule import discount_of, first_shift
from gainsmith.problem.regulator import Regulator


@dataclass(frozen=True)
class TwoSided:
    """The objective. `moments` is the part of `E[x0^2]` from each side of zero."""

    problem: Regulator
    moments: Array

    def at(self, parameters: Array, shift: float, ceiling: float = math.inf) -> "Sides":
        """Evaluate a pair of gains."""
        return Sides(self, parameters, shift)

    def first_shift(self, parameters: Array, target: float) -> float:
        """Return the target if the gains have finite cost there, else just above their growth."""
        return first_shift(self.at(parameters, 0.0).growth, -0.5 * math.log(0.9), 1e-6, target)


class Sides:
    """A pair of gains at one shift. A side whose slope is negative sends the state to the other."""

    cost_error = gradient_error = 0.0

    def __init__(self, objective: TwoSided, K: Array, shift: float) -> None:
        A, B, Q, R, N = (matrix.item() for matrix in objective.problem[:5])
        self.parameters, self.shift, gains, discount = K, shift, K.ravel(), discount_of(shift)
        self.slopes = A - B * gains
        following, step = np.where(self.slopes >= 0.0, [0, 1], [1, 0]), np.zeros((2, 2))
        step[[0, 1], following] = self.slopes**2
        radius = max(step[0, 0], step[1, 1], math.sqrt(step[0, 1] * step[1, 0]))
        self.growth = 0.5 * math.log(radius + 1e-300)
        self.headroom, self.cost = shift - self.growth, math.inf
        self.p, self.gradient = np.full(2, math.nan), K * math.nan
        if self.headroom > 1e-14:
            system = np.eye(2) - discount * step
            self.p = np.linalg.solve(system, Q + (R * gains - 2.0 * N) * gains)
            ahead, visits = (
                discount * B * self.p[following],
                np.linalg.solve(system.T, objective.moments),
            )
            half = R * gains - N - ahead * self.slopes
            self.cost, self.gradient = (
                float(objective.moments @ self.p),
                (2.0 * half * visits)[None],
            )
            self._step = (half / (R + B * ahead + 1e-300))[None]

    def gauss_newton_step(self) -> Array:
        """Return the step to each side's best gain, were the rest to stay."""
        return self._step

    natural_gradient = gauss_newton_step

    @property
    def gap(self) -> float:
        """About the share of the cost that such a step saves."""
        return 0.5 * float(np.vdot(self.gradient, self._step)) / (abs(self.cost) + 1e-300)

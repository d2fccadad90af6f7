"""The full-state cost and its derivatives, computed from the model.

For the loop F = A - BK, with P the cost-to-go and S the state's summed second moment, the
gradient is `2 E S`. In discrete time `G = R + discount B'PB` and `E = GK - discount B'PA - N'`;
in continuous time `G = R` and `E = RK - B'P - N'`.
"""

import math
from functools import cached_property

import numpy as np

from gainsmith.arrays import Array
from gainsmith.linalg.definite import inverse_root, solve_definite
from gainsmith.linalg.schur import Loop
from gainsmith.optim.schedule import discount_of
from gainsmith.problem.regulator import Regulator


class Weighted:
    """A problem, with what all of its evaluations share."""

    def __init__(self, problem: Regulator, scale: Array) -> None:
        self.problem, self.scale, self.initial = problem, scale, problem.second_moment

    def at(self, K: Array, shift: float) -> "Evaluation":
        """Evaluate a gain."""
        return Evaluation(self, K, shift)

    @cached_property
    def whitener(self) -> Array | None:
        """W with `W'(Q - N R^-1 N')W = I`, or None unless the joint weight is positive definite."""
        m = len(self.problem.R)
        root = inverse_root(self.problem.weight[::-1, ::-1])
        return None if root is None else root[m:, m:][::-1]


class Evaluation:
    """One gain at one shift."""

    cost_error = gradient_error = 0.0

    def __init__(self, weighted: Weighted, K: Array, shift: float) -> None:
        self.weighted, self.problem = weighted, weighted.problem
        self.parameters, self.shift = K, shift
        self.loop = Loop(self.problem.drift(K), self.problem.continuous, weighted.scale)
        self.headroom = shift - self.loop.growth
        self.cost = math.inf
        if self.loop.decays(shift):  # Otherwise the equation has a finite, meaningless solution.
            self.P = self.loop.cost_to_go(self.problem.stage_weight(K), shift)
            cost = float(np.vdot(self.P, weighted.initial))
            self.cost = cost if math.isfinite(cost) else math.inf

    @cached_property
    def S(self) -> Array:
        """The state's second moment, discounted and summed over time."""
        return self.loop.moment(self.weighted.initial, self.shift)

    @cached_property
    def G(self) -> Array:
        """The curvature of the action value in the input."""
        B, R = self.problem.B, self.problem.R
        return R if self.problem.continuous else R + discount_of(self.shift) * B.T @ self.P @ B

    @cached_property
    def E(self) -> Array:
        """Half the gradient, per unit of second moment."""
        reach = self.problem.B.T @ self.P
        if not self.problem.continuous:
            reach = discount_of(self.shift) * reach @ self.problem.A
        return self.G @ self.parameters - reach - self.problem.N.T

    @cached_property
    def gradient(self) -> Array:
        """The derivative of the cost in the gain."""
        return 2.0 * self.E @ self.S

    def natural_gradient(self) -> Array:
        """Return `E / |G|`."""
        return self.E / np.linalg.norm(self.G, 2)

    def gauss_newton_step(self) -> Array | None:
        """Return `G^-1 E`, or None unless G is positive definite."""
        return solve_definite(self.G, self.E)

    @cached_property
    def gap(self) -> float:
        """With a definite weight d/q, which bounds the share of the cost left to gain."""
        step = self.gauss_newton_step()
        if step is None:
            return math.inf
        advantage, whitener = self.E.T @ step, self.weighted.whitener
        if not np.isfinite(advantage).all():
            return math.inf
        if whitener is not None:
            return float(np.linalg.eigvalsh(whitener.T @ advantage @ whitener)[-1])
        size = float(np.abs(self.P * self.weighted.initial).sum())
        return float(np.vdot(advantage, self.S)) / (size + 1e-300)

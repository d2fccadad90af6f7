"""A law for a fitted model and cost, and what the model says of it."""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from gainsmith.arrays import Array, BoolArray
from gainsmith.policies.policy import Policy
from gainsmith.sampled.critic import Backup
from gainsmith.sampled.dynamics import Model
from gainsmith.sampled.frame import Frame
from gainsmith.sampled.optimum import LAST_SHIFT, optimum
from gainsmith.sampled.stage_cost import Quadratic


@dataclass(frozen=True)
class Design:
    """The law `u = action - K (z - state)` in a frame, and what it is optimal for."""

    frame: Frame
    model: Model
    cost: Quadratic
    weight: Array
    K: Array
    P: Array
    shift: float
    """Where the annealing ended."""
    state: Array
    action: Array
    unseen: BoolArray
    """Which kept observations the cost ignores."""
    tempered: bool = False
    """Whether the gain was changed to suit the limits."""

    @property
    def stabilises(self) -> bool:
        """Whether the annealing reached its end."""
        return self.shift <= 2.0 * LAST_SHIFT

    @cached_property
    def policy(self) -> Policy:
        """The law in the simulator's units."""
        return self.frame.policy(self.K, self.state, self.action)

    @property
    def resting_cost(self) -> float:
        """The fitted cost of a step at the set point."""
        point = np.concatenate([self.state, self.action, [1.0]])
        return float(point @ self.cost.form @ point)

    @property
    def G(self) -> Array:
        """The curvature of the action value in the input."""
        n = len(self.P)
        return self.weight[n:, n:] + self.model.B.T @ self.P @ self.model.B

    def reweighted(self, weight: Array, backup: Backup | None = None) -> "Design":
        """Return the optimum for another weight or backup, about the same operating point."""
        K, P, shift = optimum(self.model, weight, backup)
        return replace(self, weight=weight, K=K, P=P, shift=shift)

    @cached_property
    def value_root(self) -> Array:
        """The matrix on a policy's signals whose squared norm is the cost-to-go."""
        values, vectors = np.linalg.eigh(self.P)
        return self.frame.raw((vectors * np.sqrt(np.maximum(values, 0.0))).T)

    @cached_property
    def into(self) -> Array:
        """The matrix that takes a policy's signals into the frame."""
        return self.frame.raw(np.eye(len(self.P)))

    @cached_property
    def back(self) -> Array:
        """The matrix that takes the frame's signals to a policy's."""
        return np.divide(1.0, self.into, out=0.0 * self.into, where=self.into != 0.0).T

    def costs_to_go(self, gains: Array, weight: Array) -> Array:
        """Return P on the model for a stack of policies' gains, with NaN for unstable ones."""
        K = gains / self.frame.input_scale[:, None] @ self.back[: gains.shape[2]]
        law = np.concatenate([np.tile(np.eye(len(self.P)), (len(K), 1, 1)), -K], axis=1)
        P, F = law.mT @ weight @ law, math.exp(-self.shift) * (self.model.A - self.model.B @ K)
        for _ in range(28):  # By doubling, which a nearly marginal loop does not upset.
            P, F = P + F.mT @ P @ F, F @ F
            if not np.abs(F).max() > 1e-6:
                break
        return np.where(np.abs(F).max((1, 2), keepdims=True) < 1.0, P, np.nan)

    def excess(self, policy: Policy, moment: Array) -> float:
        """Return how much more another policy costs on this model, as a share."""
        frame, m = self.frame, len(self.K)
        if policy.form.signals > self.into.shape[1]:
            return math.inf
        P, own = (self.costs_to_go(x.K[None], self.weight)[0] for x in (policy, self.policy))
        moved = frame.seen(policy.setpoint) - self.state[: len(frame.kept)]
        moved = self.model.at_rest(moved, np.zeros(m))
        cost = np.vdot(P, moment) + 10.0 * moved @ self.P @ moved
        return float(np.nan_to_num(cost / (np.vdot(own, moment) + 1e-300) - 1.0, nan=math.inf))

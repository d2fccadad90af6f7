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
from gainsmith.sampled.regression import with_ones
from gainsmith.sampled.stage_cost import Quadratic
from gainsmith.sampled.transitions import Transitions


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

    def predicts(self, data: Transitions, first: int) -> bool:
        """Return whether the model and the cost account for the rows from this one on."""
        frame, model, p = self.frame, self.model, len(self.frame.kept)
        rows = first + np.flatnonzero(data.age[first:] >= model.memory)
        if not len(rows):
            return False
        v = with_ones(frame.signals(data, rows, model.memory))
        costs, following = data.costs[rows], frame.seen(data.following[rows])
        if np.abs(np.vecdot(v.dot(self.cost.form), v) - costs).max() > 1e-3 * np.ptp(costs):
            return False
        errors = following - v[:, :-1].dot(model.step[:p].T) - model.drift[:p]
        change = following - v[:, :p]
        allowed = 4.0 * len(rows) * model.noise.diagonal()[:p] + 0.05 * (change**2).sum(0)
        return bool(((errors**2).sum(0) <= allowed).all())

    def costs_to_go(self, gains: Array, weight: Array) -> Array:
        """Return P on the model for a stack of policies' gains, with NaN for unstable ones."""
        K = gains / self.frame.input_scale[:, None] @ self.back[: gains.shape[2]]
        n = len(self.P)
        law = np.eye(len(weight), n) - np.eye(len(weight))[:, n:] @ K
        P, F = law.mT @ weight @ law, math.exp(-self.shift) * self.model.step @ law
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
        gains = np.zeros((2, m, self.into.shape[1]))
        gains[0, :, : policy.form.signals], gains[1] = policy.K, self.policy.K
        P, own = self.costs_to_go(gains, self.weight)
        moved = frame.seen(policy.setpoint) - self.state[: len(frame.kept)]
        moved = self.model.at_rest(moved, np.zeros(m))
        cost = np.vdot(P, moment) + 10.0 * moved @ self.P @ moved
        return float(np.fmin(cost / (np.vdot(own, moment) + 1e-300) - 1.0, math.inf))

"""From a fitted model and cost to a policy. This takes no simulator steps."""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import linalg

from gainsmith.arrays import Array, BoolArray
from gainsmith.exact import fused
from gainsmith.optim.schedule import discount_of
from gainsmith.policies.policy import Policy
from gainsmith.problem.regulator import Regulator, frozen, zeros
from gainsmith.sampled.critic import Backup, Critic, structured_backup
from gainsmith.sampled.dynamics import Model
from gainsmith.sampled.frame import Frame
from gainsmith.sampled.stage_cost import EXACT, Quadratic

LAST_SHIFT = 5e-7
"""A trace of discount stays, so that a goal that never moves does not cost without end."""
_SHARES = np.append(0.0, np.geomspace(1e-12, 1.0, 280))
_SHIFTS = (LAST_SHIFT, 1e-4, 1e-3, 1e-2, 0.05, 0.2, 1.0, 5.0, 25.0)


@dataclass(frozen=True)
class Design:
    """The law `u = action - K (z - state)` in a frame, and what it is optimal for.

    `trail` has a row for each stage of its annealing: the shift and the steps.
    """

    frame: Frame
    model: Model
    cost: Quadratic
    weight: Array
    K: Array
    P: Array
    state: Array
    action: Array
    trail: Array
    unseen: BoolArray
    """Which kept observations the cost ignores."""
    tempered: bool = False
    """Whether the gain was changed to suit the limits."""

    @property
    def shift(self) -> float:
        """Where the annealing ended. Above LAST_SHIFT, the model could not be stabilised."""
        return float(self.trail[-1, 0])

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
        K, P, trail = _optimum(self.model, weight, backup)
        return replace(self, weight=weight, K=K, P=P, trail=trail)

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


def design(frame: Frame, model: Model, cost: Quadratic, anchor: Array, fell: bool) -> Design:
    """Return the optimal affine law.

    A surrogate, centred on `anchor`, makes up the share of the cost that the fit leaves
    unexplained. Observations that the cost cannot see get a little weight, so that none drifts;
    and more if episodes `fell`, as there may be a wall to hit.
    """
    (n, m), p, form = model.B.shape, len(frame.kept), cost.form
    own = np.append(np.arange(p), n + np.arange(m))
    held = model.at_rest(np.eye(p), np.zeros((p, m)))  # Each observation, away but still.
    sizes = np.append(((held @ form[:n, :n]) * held).sum(1), form.diagonal()[n:-1])
    typical = max(sizes.sum(), 1e-6 * np.abs(form[:-1]).sum()) or 1.0
    added = np.zeros(n + m)
    added[own] = typical / len(own) * min(cost.unexplained, 1.0)
    added[n:] *= 10.0 if cost.unexplained >= 1.0 else 1.0
    if cost.unexplained >= EXACT:  # A rough fit cannot tell a small weight from none.
        added[:p] = np.maximum(added[:p], 0.01 * sizes[:p].mean())
    faint = (1e-5 if cost.unexplained < EXACT else 1e-3) * sizes[:p].sum()
    sloped = np.abs(held @ form[-1, :n]) > 0.01 * np.sqrt(typical * abs(form[-1, -1])) * np.sqrt(
        faint / typical
    )
    unseen = (
        ~(sloped & (cost.unexplained < EXACT))
        & (sizes[:p] < faint)
        & (_mean_ahead(model, form[:n, :n], held) < faint)
    )
    added[:p] += typical * unseen * (0.03 if fell else 1e-3)
    added[own] += typical * np.where(sizes < 1e-8 * typical, 1e-8, 0.0)
    weight, slope = form[:-1, :-1] + np.diag(added + 1e-12 * typical), form[-1, :-1].copy()
    slope[own] -= added[own] * anchor
    found = replace(_affine(frame, model, cost, weight, slope), unseen=unseen)
    exact = cost.unexplained < EXACT
    believed = exact and (cost.lowest < 0.0 or found.resting_cost >= -1e-3 * form[-1, -1])
    if believed or cost.unexplained >= 1.0:
        return found
    # A rough fit holds only near the data, so the set point moves a limited way, and no further
    # than to where the fit promises an incredibly low cost.
    damping = np.diag(np.where(np.arange(n + m) < p, 100.0, 0.0))
    near = _affine(frame, model, cost, weight + damping * (typical + np.abs(slope).max()), slope)
    ends = np.array([[*x.state, *x.action, 1.0] for x in (near, found)])
    path = ends[0] + _SHARES[:, None] * (ends[1] - ends[0])
    promised = ((path @ form) * path).sum(1)
    within = np.abs(path - path[0])[:, :p] <= np.maximum(frame.span / frame.scale, 3.0)[frame.kept]
    credible = (within.all(1) | exact) & (promised >= min(cost.lowest, promised[0]))
    point, onward = path[np.logical_and.accumulate(credible).sum() - 1], ends[1] - ends[0]
    if not credible.all():  # The slope that is left, as of an absolute value, stands for curvature.
        onward /= np.linalg.norm(onward[:p]) + 1e-300
        along = np.where(np.arange(n + m) < p, onward[:-1], 0.0)
        found = found.reweighted(weight + 2.0 * abs(point @ form @ onward) * np.outer(along, along))
    return replace(found, state=point[:n], action=point[n:-1])


def _mean_ahead(model: Model, weight: Array, starts: Array) -> Array:
    """Return the mean cost of the next 32 steps from each start, with any growth taken out."""
    step = model.A / max(1.0, np.abs(np.linalg.eigvals(model.A)).max())
    for _ in range(5):
        weight, step = weight + step.T @ weight @ step, step @ step
    return ((starts @ weight) * starts).sum(1) / 32.0


def _affine(frame: Frame, model: Model, cost: Quadratic, weight: Array, slope: Array) -> Design:
    """Return the optimum for the cost `v' weight v + 2 slope' v`."""
    n = len(model.A)
    K, P, trail = _optimum(model, weight, None)
    discount, B, F = discount_of(trail[-1, 0]), model.B, model.A - model.B @ K
    pushed = discount * P @ model.drift
    pull = _solve(np.eye(n) - discount * F.T, F.T @ pushed + slope[:n] - K.T @ slope[n:], 1e-14)
    G = weight[n:, n:] + discount * B.T @ P @ B
    lead = -_solve(G, slope[n:] + B.T @ (pushed + discount * pull), 1e-14)
    state = _solve(np.eye(n) - F, model.drift + B @ lead, 1e-7)
    return Design(
        frame, model, cost, weight, K, P, state, lead - K @ state, trail, np.zeros(0, bool)
    )


def _solve(matrix: Array, vector: Array, cutoff: float) -> Array:
    return linalg.lstsq(matrix, vector, cutoff, check_finite=False, lapack_driver="gelsy")[0]


def _optimum(model: Model, weight: Array, backup: Backup | None) -> tuple[Array, Array, Array]:
    """Return K, P and the trail, at the highest discount that the annealing reaches."""
    n, m = model.B.shape
    if backup is None and model.growing is not None:
        backup = structured_backup(model)
    if backup is not None:
        run = Critic(backup, weight, n).optimum(LAST_SHIFT)
        if run.stages:
            return run.point.parameters, run.point.P, np.array([x[:2] for x in run.stages])
    else:
        parts = model.A, model.B, weight[:n, :n], weight[n:, n:], weight[:n, n:]
        A, B, Q, R, N = map(frozen, parts)
        for shift in _SHIFTS:
            problem = Regulator(A, B, Q, R, N, False, shift, discount_of(shift), None, None, None)
            found = fused.solve(problem, zeros(m, n), None)
            if found.trail is not None and np.isfinite(found.P).all():
                return found.trail[-1, 2:].reshape(m, n), found.P, found.trail[:, :2]
    return np.zeros((m, n)), weight[:n, :n], np.array([[_SHIFTS[-1], 0.0]])

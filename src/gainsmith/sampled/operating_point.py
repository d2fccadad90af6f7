"""From a fitted model and cost to an affine law: its weights, its set point and its trim."""

from dataclasses import replace

import numpy as np

from gainsmith.arrays import Array
from gainsmith.optim.schedule import discount_of
from gainsmith.sampled.dynamics import Model
from gainsmith.sampled.frame import Frame
from gainsmith.sampled.optimum import optimum
from gainsmith.sampled.stage_cost import EXACT, Quadratic
from gainsmith.sampled.synthesis import Design

_SHARES = np.append(0.0, np.geomspace(1e-12, 1.0, 280))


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
    K, P, shift = optimum(model, weight)
    discount, B, F = discount_of(shift), model.B, model.A - model.B @ K
    pushed = discount * P @ model.drift
    pull = _solve(np.eye(n) - discount * F.T, F.T @ pushed + slope[:n] - K.T @ slope[n:], 1e-14)
    G = weight[n:, n:] + discount * B.T @ P @ B
    lead = -_solve(G, slope[n:] + B.T @ (pushed + discount * pull), 1e-14)
    state = _solve(np.eye(n) - F, model.drift + B @ lead, 1e-7)
    return Design(
        frame, model, cost, weight, K, P, shift, state, lead - K @ state, np.zeros(0, bool)
    )


def _solve(matrix: Array, vector: Array, cutoff: float) -> Array:
    return np.linalg.lstsq(matrix, vector, cutoff)[0]

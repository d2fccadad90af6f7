"""From a fitted model and cost to an affine law: its weights, its set point and its trim."""

from dataclasses import replace

import numpy as np

from gainsmith.arrays import Array, BoolArray
from gainsmith.optim.schedule import discount_of
from gainsmith.sampled.dynamics import Model
from gainsmith.sampled.frame import Frame
from gainsmith.sampled.optimum import optimum
from gainsmith.sampled.regression import least_norm
from gainsmith.sampled.stage_cost import EXACT, Quadratic
from gainsmith.sampled.synthesis import Design

_SHARES = np.append(0.0, np.geomspace(1e-12, 1.0, 280))


def design(frame: Frame, model: Model, cost: Quadratic, anchor: Array, fell: bool) -> Design:
    """Return the optimal affine law. Weight that is added to the cost's is centred on `anchor`."""
    (n, m), p, form, exact = model.B.shape, len(frame.kept), cost.form, cost.unexplained < EXACT
    own = [*range(p), *range(n, n + m)]
    added, unseen, typical = _added_weight(model, cost, p, fell)
    weight, slope = form[:-1, :-1] + 1e-12 * typical * np.eye(n + m), form[-1, :-1].copy()
    weight[own, own] += added
    slope[own] -= added * anchor
    found = Design(frame, model, cost, weight, *_affine(model, weight, slope), unseen)
    least = -1e-3 * form[-1, -1] - 1e-9 * typical
    if cost.unexplained >= 1.0 or (exact and (cost.lowest < 0.0 or found.resting_cost >= least)):
        return found
    # A rough fit holds only near the data, so the set point moves a limited way, and no further
    # than to where the fit promises an incredibly low cost.
    damping = np.diag(np.where(np.arange(n + m) < p, 100.0, 0.0))
    near = _affine(model, weight + damping * (typical + np.abs(slope).max()), slope)[-2:]
    ends = np.array(
        [[*state, *action, 1.0] for state, action in (near, (found.state, found.action))]
    )
    path = ends[0] + _SHARES[:, None] * (ends[1] - ends[0])
    promised = np.vecdot(path @ form, path)
    within = np.abs(path - path[0])[:, :p] <= np.maximum(frame.span / frame.scale, 3.0)[frame.kept]
    credible = (within.all(1) | exact) & (promised >= min(cost.lowest, promised[0]))
    point, onward = path[np.logical_and.accumulate(credible).sum() - 1], ends[1] - ends[0]
    if not credible.all():  # The slope that is left, as of an absolute value, stands for curvature.
        onward /= np.linalg.norm(onward[:p]) + 1e-300
        along = np.where(np.arange(n + m) < p, onward[:-1], 0.0)
        found = found.reweighted(weight + 2.0 * abs(point @ form @ onward) * np.outer(along, along))
    return replace(found, state=point[:n], action=point[n:-1])


def _added_weight(
    model: Model, cost: Quadratic, p: int, fell: bool
) -> tuple[Array, BoolArray, float]:
    """Return more weight for each observation and input, those unseen, and the cost's size.

    A surrogate makes up the share of the cost that the fit leaves unexplained. Observations that
    the cost cannot see get a little weight, so that none drifts; and more if episodes `fell`, as
    there may be a wall to hit.
    """
    (n, m), form, exact = model.B.shape, cost.form, cost.unexplained < EXACT
    held = model.at_rest(np.eye(p), np.zeros((p, m)))  # Each observation, away but still.
    sizes = np.concatenate([np.vecdot(held.dot(form[:n, :n]), held), form.diagonal()[n:-1]])
    typical, total = max(sizes.sum(), 1e-6 * np.abs(form[:-1]).sum()) or 1.0, sizes[:p].sum()
    added = np.full(p + m, typical / (p + m) * min(cost.unexplained, 1.0))
    if cost.unexplained >= 1.0:
        added[p:] *= 10.0
    if not exact:  # A rough fit cannot tell a small weight from none.
        added[:p] = np.maximum(added[:p], 0.01 * total / p)
    faint = (1e-5 if exact else 1e-3) * total
    if (unseen := sizes[:p] < faint).any():
        ahead = form[:n, :n]  # The cost of the next 32 steps.
        for stride in model.strides:
            ahead = ahead + stride.T @ ahead @ stride
        sloped = exact & ((held @ form[-1, :n]) ** 2 > 1e-4 * abs(form[-1, -1]) * faint)
        unseen &= ~sloped & (np.vecdot(held @ ahead, held) < 32.0 * faint)
        added[:p] += typical * unseen * (0.03 if fell else 1e-3)
    return added + 1e-8 * typical * (sizes < 1e-8 * typical), unseen, typical


def _affine(model: Model, weight: Array, slope: Array) -> tuple[Array, Array, float, Array, Array]:
    """Return K, P, the shift and the resting point for the cost `v' weight v + 2 slope' v`."""
    (K, P, shift), n = optimum(model, weight), len(model.A)
    discount, B, F, eye = discount_of(shift), model.B, model.A - model.B.dot(K), np.eye(n)
    pushed = discount * P.dot(model.drift)
    pull = least_norm(eye - discount * F.T, pushed.dot(F) + slope[:n] - slope[n:].dot(K), 1e-14)
    G = weight[n:, n:] + discount * B.T.dot(P).dot(B)
    lead = -least_norm(G, slope[n:] + (pushed + discount * pull).dot(B), 1e-14)
    state = least_norm(eye - F, model.drift + B.dot(lead), 1e-7)
    return K, P, shift, state, lead - K.dot(state)

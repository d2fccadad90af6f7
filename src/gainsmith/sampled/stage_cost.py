"""A quadratic for each step's cost: given, fitted, or a surrogate where nothing fits."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from gainsmith.arrays import Array, IntArray
from gainsmith.sampled.dynamics import Model
from gainsmith.sampled.frame import Frame
from gainsmith.sampled.regression import (
    mean_square,
    nearness,
    products,
    quadratic_form,
    quantile,
    semidefinite,
    solve,
    variance,
    with_ones,
)
from gainsmith.sampled.transitions import Transitions

EXACT = 1e-9  # An unexplained share that single precision's rounding could leave.
_MAX_TERMS = 700
_LOCALITIES = (0.5, 0.15, 0.04)


class Quadratic(NamedTuple):
    """A semidefinite form in `(z, u, 1)`, and the share of the costs that it leaves unexplained."""

    form: Array
    unexplained: float
    reshaped: bool = False
    """Whether it fits a monotone function of the cost, not the cost itself."""
    lowest: float = -math.inf
    """A value below which the fit is not to be believed."""
    concave: bool = False
    """Whether the costs are exactly a quadratic with a maximum and no minimum."""

    @property
    def exact(self) -> bool:
        """Whether this is the cost, to rounding."""
        return self.unexplained < EXACT and not self.reshaped


def given(weight: Array, data: Transitions, frame: Frame, model: Model) -> Quadratic:
    """Return a known form in `(y, u, 1)`, with any dropped observations estimated."""
    (n, m), p, kept = model.B.shape, len(frame.scale), frame.kept
    raw = np.zeros((p + m + 1, n + m + 1))
    if len(kept) < p:
        X = with_ones(frame.seen(data.observations))
        raw[:p, [*range(len(kept)), -1]] = solve(X, data.observations, nearness(X[:, :-1])).T
    raw[kept] = 0.0
    raw[kept, np.arange(len(kept))], raw[kept, -1] = frame.scale[kept], frame.setpoint[kept]
    raw[p:-1, n:-1], raw[p:-1, -1], raw[-1, -1] = np.diag(frame.input_scale), frame.trim, 1.0
    return Quadratic(raw.T @ weight @ raw, 0.0)


def fitted(data: Transitions, frame: Frame, model: Model) -> Quadratic:
    """Return the simplest quadratic that explains the costs near the operating point."""
    size, usable = model.signals.shape[1] + 1, ~data.terminal[model.rows]
    rows = np.flatnonzero(usable)[:: 1 + int(usable.sum()) // 3000]
    costs, best = data.costs[model.rows[rows]], Quadratic(np.zeros((size, size)), 1.0)
    if len(rows) < 3 or np.ptp(costs) <= 1e-12 * np.abs(costs).max():
        return best
    signals = with_ones(model.signals[rows])
    targets, views = _reshapings(costs), list(_views(data, frame, model, rows, signals))
    near = signals[:, [*range(len(frame.kept)), *range(len(model.A), size - 1)]]
    for share in _LOCALITIES:  # The less quadratic the cost, the nearer the fit must stay.
        weights = nearness(near, share) ** (1 if share == _LOCALITIES[0] else 2)
        found = _simplest(views, targets, weights, len(rows) * min(1.0, 2.0 * share))
        best = best if found is None or found.unexplained > 0.7 * best.unexplained else found
        if best.unexplained < 1e-3:
            break
    return best


def _simplest(
    views: list[tuple[Array, Array]], targets: Array, weights: Array, count: float
) -> Quadratic | None:
    """Return the best fit to any target, from any view, by as few terms as will do."""
    best = None
    for curved in (np.square, products):
        for view, values in views:
            width = len(view)
            terms = width + 1 + (width if curved is np.square else width * (width + 1) // 2)
            if terms > min(_MAX_TERMS, count - 3 if count == len(values) else count / 3):
                continue
            X = with_ones(curved(values), values)
            found = solve(X, targets, weights)
            shares = mean_square(targets - X @ found, weights) / variance(targets, weights)
            shares = np.fmin(shares, 1.0) * (count / (count - terms)) ** 2
            # A plane has no minimum, so however well it fits, it is not the whole cost.
            bends, slopes = (
                np.abs(x).max(0) for x in (found[: -width - 1], found[-width - 1 : -1])
            )
            shares += 1e-3 * (bends < 1e-7 * slopes)
            choice = int(np.argmin([shares[0] / 4.0, *(shares[1:] + EXACT)]))
            if shares[choice] < 0.7 * (best.unexplained if best else 1.0):
                least = targets[:, choice].min()
                lowest = 0.0 if least >= 0.0 else 2.0 * least - quantile(targets[:, choice], 0.5)
                form = _form(found[:, choice], view, curved is products)
                best = Quadratic(form, float(shares[choice]), choice > 0, lowest)
                if best.unexplained < EXACT:
                    if not choice and _is_concave(found[: -width - 1, 0], width, targets[:, 0]):
                        return best._replace(unexplained=1e-4, concave=True)
                    return best
    return best


def _is_concave(coefficients: Array, width: int, costs: Array) -> bool:
    full = len(coefficients) > width
    values = np.linalg.eigvalsh(quadratic_form(coefficients, width)) if full else coefficients
    return bool(values.max() < -1e-4 * values.min() and values.min() < -1e-3 * costs.std())


def _reshapings(costs: Array) -> Array:
    """Return the costs, and what makes a distance, or a bell-shaped reward, quadratic."""
    shapes = [costs, *[costs**2] * bool(costs.min() >= 0.0)]
    if costs.max() <= 1.0:
        reward = np.maximum((costs.max() > 0.0) - costs, 1e-12)
        shapes += [-np.log(reward), 1.0 / reward]
    return np.array(shapes).T


def _views(
    data: Transitions, frame: Frame, model: Model, rows: IntArray, signals: Array
) -> Iterator[tuple[Array, Array]]:
    """Yield what the cost may depend on: as a matrix on `(z, u, 1)`, and its values."""
    n, p, slots = len(model.A), len(frame.kept), np.eye(signals.shape[1])
    step = np.concatenate([np.concatenate([model.step, model.drift[:, None]], axis=1), slots[n:]])
    now, action, then = slots[:p], slots[n:-1], step[:p]
    for part, seen in (now, signals[:, :p]), (then, frame.seen(data.following[model.rows[rows]])):
        yield np.concatenate([part, action]), np.concatenate([seen, signals[:, n:-1]], axis=1)
    if model.memory:  # Unmeasured rates show in the predicted change.
        views = [[now, then - now], [now, then - now, action], [then, then @ step - then]]
        views += [[slots[:n]]] * (model.memory <= 3)
        for view in (np.vstack([*parts, action]) for parts in views):
            yield view, signals @ view.T


def _form(found: Array, view: Array, full: bool) -> Array:
    width = len(view)
    if full:
        size = np.linalg.norm(view[:, :-1], axis=1) + 1e-150
        units = np.outer(size, size)
        curvature = semidefinite(quadratic_form(found[: -width - 1], width) * units) / units
    else:
        curvature = np.diag(np.maximum(found[:width], 0.0))
    form, slope = view.T @ curvature @ view, 0.5 * found[-width - 1 : -1] @ view
    form[-1] += slope
    form[:, -1] += slope
    form[-1, -1] += found[-1]
    return form

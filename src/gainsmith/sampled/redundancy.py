"""Finding observations that are constant, or functions of the others. A fit must not see them."""

import numpy as np

from gainsmith.arrays import Array, IntArray
from gainsmith.sampled.regression import mean_square, nearness, products, solve, variance
from gainsmith.sampled.transitions import Transitions

_MAX_STEPS = 400
_MAX_CURVED = 20  # Observations, beyond which only linear relations are looked for.


def clocks(data: Transitions) -> IntArray:
    """Return the observations that change by the same amount at every step."""
    change = data.following - data.observations
    steady = np.ptp(change, axis=0) < 1e-3 * np.abs(change.mean(0))
    return np.flatnonzero(steady & (len(change) > 8))


def independent(data: Transitions, setpoint: Array, scale: Array, without: IntArray) -> IntArray:
    """Return observations of which none is constant, or a function of the others."""
    stride = 1 + len(data.age) // _MAX_STEPS
    seen = np.vstack([data.observations[::stride], data.following[::stride]])
    distinct = len(np.unique(seen @ (1.0 / scale)))
    varying = np.ptp(seen, axis=0) > 1e-12 * np.abs(seen).max(0)
    varying[without] = False
    kept = _without_cosines(np.flatnonzero(varying).tolist(), seen, setpoint)
    rows = (seen - setpoint) / scale
    weights = nearness(rows[:, kept], 0.3)

    def left(index: int, curved: bool) -> Array:
        terms = rows[:, [j for j in kept if j != index]]
        if curved:
            pairs = distinct >= 3 * len(kept) * (len(kept) + 5) // 2
            squares = terms**2  # NumPy's higher powers take far longer than products.
            higher = products(terms) if pairs else squares, squares * terms, squares**2
            terms = np.hstack([terms, *higher])
        X = np.hstack([terms, np.ones((len(rows), 1))])
        return rows[:, [index]] - X @ solve(X, rows[:, [index]], weights)

    def share(index: int, residuals: Array) -> float:
        return (mean_square(residuals, weights) / variance(rows[:, [index]], weights)).item()

    def is_curve(index: int, residuals: Array) -> bool:
        # A state that is merely little excited on its own is explained as well by a plane.
        straight, curved = share(index, left(index, False)), share(index, residuals)
        now, then = (residuals[:, 0] * np.sqrt(weights)).reshape(2, -1)
        noise = now @ then < 0.25 * np.linalg.norm(now) * np.linalg.norm(then)
        return curved < min(2e-3, 0.03 * straight) or (noise and curved < 0.5 * straight)

    if distinct > len(kept) + 2 and _is_singular(rows[:, kept], weights):
        for index in kept[:0:-1]:
            if share(index, left(index, False)) < 1e-10:
                kept.remove(index)
    # On few episodes, which are curves, anything is a function of anything.
    if len(kept) <= _MAX_CURVED and (data.age == 0).sum() >= 5 and distinct >= 14 * len(kept):
        while len(kept) > 1:
            fits = sorted(((j, left(j, True)) for j in kept), key=lambda fit: share(*fit))
            if not (curves := [j for j, residuals in fits if is_curve(j, residuals)]):
                break
            kept.remove(curves[0])
    return np.array(kept or [0])


def _without_cosines(kept: list[int], seen: Array, setpoint: Array) -> list[int]:
    """Of a cosine and a sine, keep the one that moves with the angle."""
    squares = seen**2
    for i in kept.copy():
        for j in np.flatnonzero(np.abs(squares + squares[:, [i]] - 1.0).max(0) < 1e-5).tolist():
            if i in kept and j in kept and i != j:
                kept.remove(i if abs(setpoint[i]) > abs(setpoint[j]) else j)
    return kept


def _is_singular(rows: Array, weights: Array) -> bool:
    centred = (rows - weights @ rows / weights.sum()) * np.sqrt(weights)[:, None]
    values = np.linalg.svd(centred / (np.linalg.norm(centred, axis=0) + 1e-300), compute_uv=False)
    return bool(values.min(initial=1.0) < 1e-4)

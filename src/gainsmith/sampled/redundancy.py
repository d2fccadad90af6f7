"""Finding observations that are constant, or functions of the others. A fit must not see them."""

import numpy as np

from gainsmith.arrays import Array, IntArray
from gainsmith.sampled.regression import mean_square, nearness, pairs, solve, variance, with_ones
from gainsmith.sampled.transitions import Transitions

_MAX_STEPS = 400
_MAX_CURVED = 20  # Observations, beyond which only linear relations are looked for.


def clocks(data: Transitions) -> IntArray:
    """Return the observations that change by the same amount at every step."""
    change = data.following - data.observations
    if len(change) <= 8 or not (np.abs(change[-1] - change[0]) < 2e-3 * np.abs(change[0])).any():
        return np.zeros(0, int)
    return np.flatnonzero(np.ptp(change, axis=0) < 1e-3 * np.abs(change.mean(0)))


def independent(data: Transitions, setpoint: Array, scale: Array, without: IntArray) -> IntArray:
    """Return observations of which none is constant, or a function of the others."""
    stride = 1 + len(data.age) // _MAX_STEPS
    seen = np.concatenate([data.observations[::stride], data.following[::stride]])
    distinct = len(set(seen.dot(1.0 / scale).tolist()))
    varying = (np.abs(seen - seen[0]) > 1e-12 * np.abs(seen[0])).any(0)
    varying[without] = False
    kept = _without_cosines(np.flatnonzero(varying).tolist(), seen, setpoint)
    rows = (seen - setpoint) / scale
    if len(kept) < 2:
        return np.array(kept or [0])
    weights = nearness(rows[:, kept], 0.3)
    if distinct > len(kept) + 2 and _is_singular(rows[:, kept], weights):
        for index in kept[:0:-1]:
            own = rows[:, [index]]
            X = with_ones(rows[:, [j for j in kept if j != index]])
            left = mean_square(own - X @ solve(X, own, weights), weights)
            if left[0] < 1e-10 * variance(own, weights)[0]:
                kept.remove(index)
    # On few episodes, which are curves, anything is a function of anything.
    if len(kept) <= _MAX_CURVED and distinct >= 14 * len(kept) and len(starts := data.starts) >= 5:
        alike = bool((starts[:, kept] == starts[0, kept]).all())  # Then they nearly share a curve.
        while len(kept) > 1 and (j := _curve(rows[:, kept], weights, distinct, alike)) is not None:
            del kept[j]
    return np.array(kept)


def _curve(rows: Array, weights: Array, distinct: int, strict: bool) -> int | None:
    """Return the column that is most clearly a polynomial in the others, if any is.

    If `strict`, it must be one to many digits. One inverse of the Gram matrix of all terms gives
    each column's fit to the terms without it.
    """
    (count, p), squares = rows.shape, rows * rows
    own = np.arange(p)
    i, j = pairs(p) if distinct >= 3 * p * (p + 5) // 2 else (own, own)
    X = np.hstack([rows, np.ones((count, 1)), rows[:, i] * rows[:, j], squares * rows, squares**2])
    X *= np.sqrt(weights)[:, None]
    X /= np.sqrt(np.einsum("ij,ij->j", X, X))
    gram = X.T @ X + 1e-11 * np.eye(X.shape[1])
    factors = np.array([np.concatenate([own, [-1], x, own, own]) for x in (i, j)])
    holding = np.nonzero((factors == own[:, None, None]).any(1))[1].reshape(p, -1)
    inverse, first = np.linalg.inv(gram), np.eye(holding.shape[1], 1)
    mixes = np.linalg.solve(inverse[holding[:, :, None], holding[:, None]], first)
    fits = (mixes.mT @ inverse[holding])[:, 0]
    fits[own[:, None], holding] = first.T
    now, then = (fits @ X.T).reshape(p, 2, -1).swapaxes(0, 1)
    sizes, spread = (np.vecdot(now, now), np.vecdot(then, then)), 1.0 - gram[p, :p] ** 2
    curved = (sizes[0] + sizes[1]) / spread
    # A state that is merely little excited on its own is explained as well by a plane.
    straight = 1.0 / np.linalg.inv(gram[: p + 1, : p + 1]).diagonal()[:p] / spread
    # A curve may be seen through noise. But many terms fit part of anything, so charge for them.
    noise = np.vecdot(now, then) < 0.25 * np.sqrt(sizes[0] * sizes[1])
    effective = weights.sum() ** 2 / weights.dot(weights) * distinct / count
    spare = max(1.0 - (len(gram) - len(first)) / effective, 0.0)
    clear = curved < np.minimum(1e-7 if strict else 2e-3, 0.03 * straight)
    clear |= noise & (curved < 0.5 * spare**2 * straight) & (not strict)
    return int(np.where(clear, curved, np.inf).argmin()) if clear.any() else None


def _without_cosines(kept: list[int], seen: Array, setpoint: Array) -> list[int]:
    """Of a cosine and a sine, keep the one that moves with the angle."""
    squares = seen**2
    for i, j in zip(
        *np.nonzero(np.abs(squares[0] + squares[0, :, None] - 1.0) < 1e-5), strict=True
    ):
        circle = np.abs(squares[:, i] + squares[:, j] - 1.0).max() < 1e-5
        if circle and i in kept and j in kept and i != j:
            kept.remove(i if abs(setpoint[i]) > abs(setpoint[j]) else j)
    return kept


def _is_singular(rows: Array, weights: Array) -> bool:
    centred = rows - weights @ rows / weights.sum()
    gram = (centred.T * weights) @ centred
    size = np.sqrt(gram.diagonal()) + 1e-150
    return bool(np.linalg.eigvalsh(gram / size / size[:, None]).min(initial=1.0) < 1e-8)

"""Whether the past predicts what the present observation cannot, and how much past."""

import numpy as np
from scipy import linalg

from gainsmith.arrays import Array
from gainsmith.sampled.dynamics import Model
from gainsmith.sampled.frame import Frame
from gainsmith.sampled.regression import mean_square, products, solve, variance
from gainsmith.sampled.transitions import Transitions

_MEMORIES = (1, 2, 3, 4, 6, 8, 12, 16)
_MAX_SIGNALS = 80
_NEGLIGIBLE = 0.02  # The share of a step's change that a model may leave to nonlinearity.


def useful_memory(data: Transitions, frame: Frame, present: Model) -> int:
    """Return how many past steps predict much better than the present alone, or 0."""
    p, m, w = len(frame.kept), len(frame.trim), present.weights.robust
    seen = frame.seen(data.observations)
    change = frame.seen(data.following) - seen
    sizes = {
        memory: size
        for memory in _MEMORIES
        if (size := p + memory * (p + m) + m + 1) <= _MAX_SIGNALS
        and size * (2 + memory / 2) <= (data.age >= memory).sum()
    }
    if not sizes or _present_suffices(present, change):
        return 0
    rows = np.flatnonzero(data.age >= max(sizes))
    rows = rows[:: 1 + len(rows) // 4000]
    w, change = w[rows], change[rows]
    # The triangle of one QR factorisation gives the residual of every shorter memory.
    X = np.hstack([np.ones((len(rows), 1)), present.signals[rows, p:]])
    X = np.hstack([X, frame.stacked(data, rows, max(sizes)), change])
    parts = linalg.qr(X * np.sqrt(w)[:, None], mode="r")[0][: X.shape[1], -p:] ** 2 / w.sum()
    count, best, left = w.sum() ** 2 / w.dot(w), 0, parts[1 + m + p :].sum(0)
    for memory, size in sizes.items():
        # What a smooth plant leaves unexplained is judged against a difference of that order.
        order = min(best, 2)
        recent = [*(seen[rows - lag] for lag in range(order, -1, -1)), seen[rows] + change]
        floor = _NEGLIGIBLE * variance(np.diff(recent, order + 1, axis=0)[0], w) + 1e-20
        fewer = parts[size:].sum(0)
        gain = np.log((left + floor) / (fewer + floor))[left > floor]
        if (gain > 0.03 + 4.0 * (memory - best) * (p + m) / count).any():
            best, left = memory, fewer
    return best


def _present_suffices(present: Model, change: Array) -> bool:
    """Return whether the errors are slight, or mere curvature, for which the past can stand in."""
    w, size = present.weights.robust, present.signals.shape[1]
    allowed = _NEGLIGIBLE * variance(change, w) + 1e-20
    if (mean_square(present.residuals, w) <= allowed).all():
        return True
    v, change, w = (x[:: 1 + len(change) // 2000] for x in (present.signals, change, w))
    if size > 20 or len(v) <= 3 * size * (size + 5) // 2:
        return False
    X = np.hstack([v, products(v), v**2 * v, np.ones((len(v), 1))])
    return bool((mean_square(change - X @ solve(X, change, w), w) <= allowed).all())

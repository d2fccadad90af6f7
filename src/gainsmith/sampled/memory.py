"""Whether the past predicts what the present observation cannot, and how much past."""

import numpy as np

from gainsmith.arrays import Array
from gainsmith.sampled.dynamics import Model
from gainsmith.sampled.frame import Frame
from gainsmith.sampled.regression import mean_square, products, solve, variance, with_ones
from gainsmith.sampled.transitions import Transitions

_MEMORIES = (1, 2, 3, 4, 6, 8, 12, 16)
_MAX_SIGNALS = 80
_NEGLIGIBLE = 0.02  # The share of a step's change that a model may leave to nonlinearity.


def useful_memory(data: Transitions, frame: Frame, present: Model) -> int:
    """Return how many past steps predict much better than the present alone, or 0."""
    p, m, w = len(frame.kept), len(frame.trim), present.weights.robust
    seen = frame.seen(data.observations)
    change = frame.seen(data.following) - seen
    allowed = _NEGLIGIBLE * variance(change, w) + 1e-20
    if (present.noise.diagonal() <= allowed).all():
        return 0
    sizes = {
        memory: size
        for memory in _MEMORIES
        if (size := p + memory * (p + m) + m + 1) <= _MAX_SIGNALS
        and size * (2 + memory / 2) <= np.count_nonzero(data.age >= memory)
    }
    if not sizes:
        return 0
    rows = np.flatnonzero(data.age >= max(sizes))
    rows = rows[:: 1 + len(rows) // 4000]
    w, change = w[rows], change[rows]
    # The triangle of one QR factorisation gives the residual of every shorter memory.
    past = frame.signals(data, rows, max(sizes))
    X = np.concatenate([with_ones(past[:, -m:]), past[:, :-m], change], axis=1)
    parts = np.asarray(np.linalg.qr(X * np.sqrt(w)[:, None], mode="r"))[:, -p:] ** 2 / w.sum()
    best, left = 0, parts[1 + m + p :].sum(0)
    for memory, size in sizes.items():
        # What a smooth plant leaves unexplained is judged against a difference of that order.
        order = min(best, 2)
        recent = [*(seen[rows - lag] for lag in range(order, -1, -1)), seen[rows] + change]
        floor = _NEGLIGIBLE * variance(np.diff(recent, order + 1, axis=0)[0], w) + 1e-20
        fewer = parts[size:].sum(0)
        if _predicts_better(left, fewer, floor, (memory - best) * (p + m), w):
            best, left = memory, fewer
    return 0 if best and _is_curvature(data, frame, present, best, allowed) else best


def _predicts_better(before: Array, after: Array, floor: Array, added: int, w: Array) -> bool:
    """Return whether some mean square error fell by more than so many added terms explain."""
    gain = np.log((before + floor) / (after + floor))[before > floor]
    return bool((gain > 0.03 + 4.0 * added * w.dot(w) / w.sum() ** 2).any())


def _is_curvature(
    data: Transitions, frame: Frame, present: Model, memory: int, floor: Array
) -> bool:
    """Return whether the past adds nothing to a curved function of the present.

    A linear model's error on a curved plant lasts for some steps, so the past predicts it too.
    """
    p, size = len(frame.kept), present.signals.shape[1]
    rows = np.flatnonzero(data.age >= memory)
    rows = rows[:: 1 + len(rows) // 2000]
    if size > 20 or len(rows) <= 3 * size * (size + 5) // 2:
        return False
    v, w, errors = present.signals[rows], present.weights.robust[rows], present.residuals[rows]
    curved = with_ones(v, products(v), v**2 * v)
    past = frame.signals(data, rows, memory)[:, p : p - size]
    without, with_past = (
        mean_square(errors - X @ solve(X, errors, w), w)
        for X in (curved, np.hstack([curved, past]))
    )
    return not _predicts_better(without, with_past, floor, past.shape[1], w)

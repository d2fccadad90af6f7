"""Tempering a gain that would saturate, by trying gentler ones on the fitted model."""

from dataclasses import replace
from itertools import pairwise

import numpy as np

from gainsmith.arrays import Array
from gainsmith.sampled.synthesis import Design

_INPUT_WEIGHTS = (1e-3, 1e-2, 1e-1, 1.0, 10.0)
_MAX_STARTS, _MAX_STEPS = 24, 300
_HARDEST, _MARGIN = 4, 1.25
_LOST = 100.0  # Times the least cost from the same start.
_WORTHWHILE = 0.9


def tempered(found: Design, starts: Array, horizon: int) -> Design:
    """Return the design, or a variant that does clearly better from these starts under limits.

    A variant has a dearer input, and may then be amplified: low-and-high gain design.
    """
    low, high = found.frame.applied(found.frame.limits) - found.action
    wanted = -starts.dot(found.K.T)
    clipped = np.minimum(np.maximum(wanted, low), high)
    if found.model.growing is not None or not (np.abs(wanted) > 1.5 * np.abs(clipped)).any():
        return found
    n, ranked = len(found.P), starts[np.argsort(-np.vecdot(starts @ found.P, starts))]
    starts = ranked[:: 1 + len(ranked) // _MAX_STARTS]
    usual = ((starts @ found.weight[:n, :n]) * starts).sum(1).mean()
    unit = np.diag(np.append(np.zeros(n), usual / (0.5 * (high - low)) ** 2))
    variants = [found] + [found.reweighted(found.weight + x * unit) for x in _INPUT_WEIGHTS]
    variants += [replace(x, K=3.0 * x.K) for x in variants[2:] if _is_stable(x, 3.0 * x.K)]
    # The cheapest variant is often one that only just holds, so it must survive harder starts too.
    seen, starts = len(starts), np.vstack([starts, _MARGIN * ranked[:_HARDEST]])
    gains = -np.array([x.K.T for x in variants])
    step = found.model.step.T.copy()
    rows = np.zeros((min(horizon, _MAX_STEPS) + 1, len(variants), len(starts), len(step)))
    rows[0, ..., :n] = starts
    for now, following in pairwise(rows):
        now[..., n:] = np.minimum(np.maximum(now[..., :n] @ gains, low), high)
        following[..., :n] = now @ step
    costs = np.nan_to_num(((rows @ found.weight) * rows).sum((0, 3)), nan=np.inf)
    # A start that no variant can save says nothing, and one loss must not outweigh all else.
    least = costs.min(0)
    costs = np.minimum(costs, _LOST * least)
    costs[:, seen:] *= costs[:, seen:] >= _LOST * least[seen:]
    totals = costs[:, least < 1e4 * np.median(least)].sum(1)
    best = int(np.argmin(totals))
    if not totals[best] < _WORTHWHILE * totals[0]:
        return found
    return replace(variants[best], tempered=True)


def _is_stable(found: Design, K: Array) -> bool:
    """Return whether the loop is stable with a gain margin of two."""
    loop = found.model.A - found.model.B @ (2.0 * K)
    return bool(np.abs(np.linalg.eigvals(loop)).max() < 1.0 + 1e-6)

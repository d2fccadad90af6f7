"""The full-state solver for many small plants at once: the same steps for all, with no branches.

Like `fused`, it corrects the cost-to-go P from its residual by repeated squaring, and takes a
Gauss-Newton step. What it anneals is the length of that sum, which acts as a discount does but
needs no estimate of the growth rate: a plant stops summing once P has risen by a set factor.
Nothing here is trusted: `certify` checks what comes out.
"""

from math import inf, sqrt
from typing import Any

from gainsmith.linalg.entries import columns, diagonal, nought, rows, sync
from gainsmith.linalg.jit import portable
from gainsmith.linalg.lane_algebra import (
    add_identity,
    add_where,
    assign,
    combine,
    eliminate,
    fill,
    squared,
    squares,
    symmetric_part,
    trace,
)
from gainsmith.linalg.lane_products import symmetric_times, times, transposed_times
from gainsmith.linalg.lanes import anyone, where

_MAX_STEPS, _MAX_SQUARINGS = 40, 30
_RISE = 4.0
_LOOSE = 1e-3
_LARGEST_LOOP = 1e5  # In squares, relative to A.
_TOLERANCE = 1e-6  # On the last relative change of P. Convergence is quadratic.


@portable
def best_gain(problem: Any, continuous: bool, P: Any, K: Any, work: Any) -> None:
    """Set K to the best gain for this cost-to-go, and `work[5]` to `G K`."""
    A, B, _, R, cross = problem
    reach, pull, G = work[4], work[5], work[6]
    transposed_times(B, P, reach)
    if continuous:
        assign(G, 1.0, R)
        combine(pull, cross, 1.0, reach)
    else:
        times(reach, B, G)
        combine(G, G, 1.0, R)
        times(reach, A, pull)
        combine(pull, pull, 1.0, cross)
    assign(K, 1.0, pull)
    eliminate(G, K)


@portable
def solve(problem: Any, P: Any, K: Any, wary: bool, work: Any) -> int:
    """Leave the discrete-time optimum in P, and return the steps. `problem` is (A, B, Q, R, N').

    If `wary`, a plant stops where its loop grows so large that rounding would soon ruin P.
    `work` has four matrices shaped like A, two like K and two like R.
    """
    A, B, Q, R, _ = problem
    n = A.shape[0]
    # Every mode must be seen at first, or an unstable one could be left alone.
    padding = 0.1 * trace(Q) / n + 0.01 * trace(R) / (squares(B) + 1e-300)
    assign(P, 1.0, Q)
    for i in diagonal(P):
        P[i, i] = abs(P[i, i]) + padding
    limit = _LARGEST_LOOP * (n + squares(A)) if wary else inf + nought(A)
    for step in range(_MAX_STEPS):
        F, spare, total, term = work[0], work[1], work[2], work[3]
        best_gain(problem, False, P, K, work)
        times(B, K, F)
        combine(F, A, -1.0, F)
        _residual(problem, P, K, F, work)
        stopped = squares(F) > limit
        if anyone(stopped):
            assign(total, where(stopped, 0.0, 1.0), total)
        size, summed = squares(P), squares(total)
        going = summed < _RISE * _RISE * size
        for _ in range(_MAX_SQUARINGS):
            if not anyone(going):
                break
            times(total, F, spare)
            symmetric_times(F, spare, term)
            last = squares(term)
            going = going & (last < 16.0 * _RISE * _RISE * size)
            add_where(going, total, term)
            summed = squares(total)
            # The next term would be about the square of this one.
            change = where(summed < size, summed / size, 1.0)
            tolerance = _LOOSE * change * change + 1e-30
            ended = (last < 0.04 * summed) & (last * last <= tolerance * size * summed)
            going = going & (summed < _RISE * _RISE * size) & (where(ended, 0.0 * last, last) > 0.0)
            if anyone(going):
                F, spare = squared(F, spare)
        combine(P, P, 1.0, total)
        if not anyone(summed > _TOLERANCE * _TOLERANCE * size):
            return step + 1
    return _MAX_STEPS


@portable
def _residual(problem: Any, P: Any, K: Any, F: Any, work: Any) -> None:
    """Set `work[2] = M + F'PF - P`, with M the stage cost under K."""
    _, _, Q, R, cross = problem
    spare, total, term, effort = work[1], work[2], work[3], work[4]
    times(P, F, spare)
    symmetric_times(F, spare, total)
    times(R, K, effort)
    combine(effort, effort, -2.0, cross)
    transposed_times(K, effort, term)
    for i in rows(P):
        for j in columns(P):
            total[i, j] += Q[i, j] - P[i, j] + 0.5 * (term[i, j] + term[j, i])
    sync()


@portable
def to_discrete(problem: Any, image: Any, work: Any) -> None:
    """Set `image` to a discrete-time problem with the same cost-to-go, by the Cayley transform.

    With `T = (c - A)^-1`, a step is `x+ = (2cT - I) x + 2c TB v`, at the cost of the continuous
    problem at `(Tx + TB v, v)`, times 2c.
    """
    A, B, Q, R, cross = problem
    step, drive, weight, price, coupling = image
    pivots, T, spare, wide = work[0], work[1], work[2], work[4]
    n, m = B.shape
    cheapness = sqrt(trace(Q) * squares(B) * m / (trace(R) + 1e-300)) / n
    c = 1.3 * sqrt(squares(A) / n) + 0.5 * cheapness + 1e-100
    assign(pivots, -1.0, A)
    add_identity(pivots, c)
    fill(T, 1.0)
    eliminate(pivots, T)
    times(T, B, drive)
    transposed_times(drive, Q, wide)
    combine(wide, wide, 1.0, cross)
    times(wide, T, coupling)
    combine(wide, wide, 1.0, cross)
    times(wide, drive, work[6])
    times(Q, T, spare)
    symmetric_times(T, spare, weight)
    symmetric_part(price, work[6])
    combine(price, price, 1.0, R)
    assign(step, 2.0 * c, T)
    add_identity(step, -1.0)
    assign(drive, 2.0 * c, drive)
    assign(weight, 2.0 * c, weight)
    assign(price, 2.0 * c, price)
    assign(coupling, 2.0 * c, coupling)

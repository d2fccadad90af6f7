"""The full-state solver for many small plants at once: the same steps for all, with no branches.

Like `fused`, it corrects the cost-to-go P from its residual by repeated squaring, and takes a
Gauss-Newton step. What it anneals is the length of that sum, which acts as a discount does but
needs no estimate of the growth rate: a plant stops summing once P has risen by a set factor.
Nothing here is trusted: `certify` checks what comes out.
"""

import math
from typing import Any

from gainsmith.linalg.jit import portable
from gainsmith.linalg.lane_algebra import (
    combine,
    eliminate,
    squares,
    sum_along,
    symmetric_times,
    times,
    trace,
    transposed_times,
)
from gainsmith.linalg.lanes import anyone, where

_MAX_STEPS, _MAX_SQUARINGS = 40, 30
_RISE = 4.0
_LOOSE = 1e-3
_TOLERANCE = 1e-6  # On the last relative change of P. Convergence is quadratic.


@portable
def best_gain(problem: Any, continuous: bool, P: Any, K: Any, work: Any) -> None:
    """Set K to the best gain for this cost-to-go, and `work[5]` to `G K`."""
    A, B, _, R, cross = problem
    reach, pull, G = work[4], work[5], work[6]
    transposed_times(B, P, reach)
    if continuous:
        combine(G, R, 0.0, R)
        combine(pull, cross, 1.0, reach)
    else:
        times(reach, B, G)
        combine(G, G, 1.0, R)
        times(reach, A, pull)
        combine(pull, pull, 1.0, cross)
    combine(K, pull, 0.0, pull)
    eliminate(G, K)


@portable
def solve(problem: Any, P: Any, K: Any, work: Any) -> None:
    """Leave the discrete-time optimum in P. `problem` is (A, B, Q, R, N').

    `work` has four matrices shaped like A, two like K and one like R.
    """
    A, B, Q, R, _ = problem
    n = A.shape[0]
    # Every mode must be seen at first, or an unstable one could be left alone.
    padding = 0.1 * trace(Q) / n + 0.01 * trace(R) / (squares(B) + 1e-300)
    combine(P, Q, 0.0, Q)
    for i in range(n):
        P[i, i] = abs(P[i, i]) + padding
    for _ in range(_MAX_STEPS):
        F, spare, total, term = work[0], work[1], work[2], work[3]
        best_gain(problem, False, P, K, work)
        times(B, K, F)
        combine(F, A, -1.0, F)
        _residual(problem, P, K, F, work)
        size = squares(P)
        summed = squares(total)
        going = summed < _RISE * _RISE * size
        for _ in range(_MAX_SQUARINGS):
            if not anyone(going):
                break
            times(total, F, spare)
            symmetric_times(F, spare, term)
            last = squares(term)
            going = going & (last < 16.0 * _RISE * _RISE * size)
            for i in range(n):
                for j in range(n):
                    total[i, j] = where(going, total[i, j] + term[i, j], total[i, j])
            summed = squares(total)
            # The next term would be about the square of this one.
            change = where(summed < size, summed / size, 1.0)
            tolerance = _LOOSE * change * change + 1e-30
            ended = (last < 0.04 * summed) & (last * last <= tolerance * size * summed)
            going = going & (summed < _RISE * _RISE * size) & (where(ended, 0.0 * last, last) > 0.0)
            if anyone(going):
                times(F, F, spare)
                F, spare = spare, F
        combine(P, P, 1.0, total)
        if not anyone(summed > _TOLERANCE * _TOLERANCE * size):
            return


@portable
def correct(near: Any, continuous: bool, P: Any, K: Any, work: Any) -> None:
    """Set P and K by one Gauss-Newton step from zero, for a problem whose optimum is small."""
    combine(work[0], near[0], 0.0, near[0])
    combine(P, near[2], 0.0, near[2])
    sum_along(continuous, P, work)
    best_gain(near, continuous, P, K, work)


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
    for i in range(P.shape[0]):
        for j in range(P.shape[0]):
            total[i, j] += Q[i, j] - P[i, j] + 0.5 * (term[i, j] + term[j, i])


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
    cheapness = math.sqrt(trace(Q) * squares(B) * m / (trace(R) + 1e-300)) / n
    c = 1.3 * math.sqrt(squares(A) / n) + 0.5 * cheapness + 1e-100
    for i in range(n):
        for j in range(n):
            pivots[i, j], T[i, j] = -A[i, j], 0.0
        pivots[i, i] += c
        T[i, i] = 1.0
    eliminate(pivots, T)
    times(T, B, drive)
    transposed_times(drive, Q, wide)
    combine(wide, wide, 1.0, cross)
    times(wide, T, coupling)
    combine(wide, wide, 1.0, cross)
    times(wide, drive, work[6])
    times(Q, T, spare)
    symmetric_times(T, spare, weight)
    for k in range(m):
        for j in range(m):
            price[k, j] = 2.0 * c * (R[k, j] + 0.5 * (work[6][k, j] + work[6][j, k]))
    combine(step, T, 2.0 * c - 1.0, T)
    for i in range(n):
        step[i, i] -= 1.0
        for j in range(n):
            weight[i, j] *= 2.0 * c
        for k in range(m):
            drive[i, k] *= 2.0 * c
            coupling[k, i] *= 2.0 * c

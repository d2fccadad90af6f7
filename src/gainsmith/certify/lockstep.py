"""The check of many small full-state gains at once, with no branches. `bounds` has the proof.

Here the two bounds are tested as they stand: Y = P + eX must fall along the loop by more than the
stage cost, and Y = P - eX by less, whatever the input.
"""

import math
from typing import Any

from gainsmith.arrays import EPS
from gainsmith.linalg.jit import portable
from gainsmith.linalg.lane_algebra import (
    combine,
    eliminate,
    is_positive,
    squares,
    symmetric_times,
    times,
    trace,
    transposed_times,
)
from gainsmith.linalg.lanes import anyone, where

SLACKS = (1e-8, 3e-7)
"""The e of the proof, and a wider one for ill-conditioned plants. X is no larger than about P."""
_MAX_SQUARINGS = 30


@portable
def _bound_holds(problem: Any, continuous: bool, Y: Any, K: Any, upper: bool, work: Any) -> Any:
    """Test one bound. `work[0]` holds the loop."""
    _, B, Q, R, cross = problem
    F, spare, form, term, effort, slope, G = work
    n, m = B.shape
    times(Y, F, spare)
    if continuous:
        combine(form, spare, 1.0, spare)
    else:
        symmetric_times(F, spare, form)
        combine(form, form, -1.0, Y)
    times(R, K, effort)
    combine(slope, cross, -1.0, effort)
    combine(effort, effort, -2.0, cross)
    transposed_times(K, effort, term)
    combine(form, form, 1.0, term)
    sound, whole = trace(Y) > 0.0, trace(Y)
    for j in range(n):  # Allow for rounding, by the size that the terms had before they cancelled.
        reach = abs(Y[0, 0]) * F[0, j] * F[0, j]
        for i in range(1, n):
            reach += abs(Y[i, i]) * F[i, j] * F[i, j]
        flow = 2.0 * math.sqrt(reach * abs(Y[j, j])) if continuous else reach + abs(Y[j, j])
        noise = 2.0 * EPS * math.sqrt(n) * (flow + abs(Q[j, j]) + abs(term[j, j]))
        form[j, j] += noise if upper else -noise
    if not upper:  # Take away what the best other input would save.
        transposed_times(B, Y, effort)
        combine(G, R, 0.0, R)
        if continuous:
            combine(slope, slope, 1.0, effort)
        else:
            times(effort, B, G)
            combine(G, G, 1.0, R)
            transposed_times(B, spare, effort)
            combine(slope, slope, 1.0, effort)
        size = trace(G)
        combine(effort, slope, 0.0, slope)
        sound = sound & (eliminate(G, effort) > 1e-6 / m * size)
        symmetric_times(slope, effort, term)
        combine(form, form, -1.0, term)
    for i in range(n):
        for j in range(i, n):
            value = Q[i, j] + 0.5 * (form[i, j] + form[j, i])
            term[i, j] = -value if upper else value
    return sound & (whole < 1e100) & is_positive(term)


@portable
def _proves(
    problem: Any, continuous: bool, P: Any, K: Any, X: Any, slack: float, Y: Any, work: Any
) -> Any:
    times(problem[1], K, work[0])
    combine(work[0], problem[0], -1.0, work[0])
    combine(Y, P, slack, X)
    proved = _bound_holds(problem, continuous, Y, K, True, work)
    combine(Y, P, -slack, X)
    proved = proved & _bound_holds(problem, continuous, Y, K, False, work)
    # Subtracting the two tests shows that x'Xx falls, so with X > 0 the loop is stable.
    combine(Y, X, 0.0, X)
    return proved & is_positive(Y)


@portable
def _own_sum(problem: Any, continuous: bool, P: Any, K: Any, X: Any, work: Any) -> None:
    """Set X to the loop's cost-to-go for the weight diag(P), scaled to P's size."""
    F, spare, term, pivots = work[0], work[1], work[2], work[3]
    n = P.shape[0]
    times(problem[1], K, F)
    combine(F, problem[0], -1.0, F)
    floor = 1e-4 * trace(P) / n
    for i in range(n):
        for j in range(n):
            X[i, j] = 0.0
        X[i, i] = abs(P[i, i]) + floor
    if continuous:  # By the Cayley transform.
        c = math.sqrt(squares(F) / n)
        for i in range(n):
            for j in range(n):
                pivots[i, j], F[i, j] = -F[i, j] / c, 0.0
            pivots[i, i] += 1.0
            F[i, i] = 2.0
        eliminate(pivots, F)
        times(X, F, spare)
        symmetric_times(F, spare, X)
        for i in range(n):
            F[i, i] -= 1.0
    for _ in range(_MAX_SQUARINGS):
        times(X, F, spare)
        symmetric_times(F, spare, term)
        combine(X, X, 1.0, term)
        times(F, F, spare)
        F, spare = spare, F
        size = squares(F)
        if not anyone((size > 1e-7) & (size < 1e30)):
            break
    ratio = 0.0 * floor
    for i in range(n):
        own = X[i, i] / (abs(P[i, i]) + floor)
        ratio = where(own > ratio, own, ratio)
    combine(X, X, 1.0 / ratio - 1.0, X)


@portable
def check(problem: Any, continuous: bool, P: Any, K: Any, X: Any, Y: Any, work: Any) -> Any:
    """Return the slack where K is proved optimal and stable, and else 0.

    `problem` is (A, B, Q, R, N').
    """
    proved = where(P[0, 0] < 0.0, 0.0, 0.0)
    for attempt in range(4):
        slack = SLACKS[attempt // 2]
        if attempt == 1:
            _own_sum(problem, continuous, P, K, X, work)
        holds = _proves(problem, continuous, P, K, X if attempt % 2 else P, slack, Y, work)
        proved = where(holds & (proved <= 0.0), slack, proved)
        if not anyone(proved <= 0.0):
            break
    return proved

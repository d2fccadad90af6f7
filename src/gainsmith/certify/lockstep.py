"""The check of many small full-state gains at once, with no branches. `bounds` has the proof.

Here the two bounds are tested as they stand: Y = P + eX must fall along the loop by more than the
stage cost, and Y = P - eX by less, whatever the input. Where rounding hides that, `recentre`
restates the problem for the small correction to P and K, and the same tests apply.
"""

import math
from typing import Any

from gainsmith.arrays import EPS
from gainsmith.linalg.jit import NO, YES, portable
from gainsmith.linalg.lane_algebra import (
    add_product,
    combine,
    eliminate,
    fill,
    is_positive,
    sum_along,
    symmetric_times,
    times,
    trace,
    transposed_times,
    two_sum,
)
from gainsmith.linalg.lanes import anyone, where

SLACKS = (1e-8, 3e-7)
"""The e of the proof, and a wider one for ill-conditioned plants. X is no larger than about P."""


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
            # The allowance for rounding took Y's diagonal to bound the rest of it.
            sound = sound & (Y[i, j] * Y[i, j] <= 1.5 * abs(Y[i, i] * Y[j, j]))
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
    F, n = work[0], P.shape[0]
    times(problem[1], K, F)
    combine(F, problem[0], -1.0, F)
    floor = 1e-4 * trace(P) / n
    for i in range(n):
        for j in range(n):
            X[i, j] = 0.0
        X[i, i] = abs(P[i, i]) + floor
    sum_along(continuous, X, work)
    ratio = 0.0 * floor
    for i in range(n):
        own = X[i, i] / (abs(P[i, i]) + floor)
        ratio = where(own > ratio, own, ratio)
    combine(X, X, 1.0 / ratio - 1.0, X)


@portable
def check(
    problem: Any, continuous: bool, P: Any, K: Any, whole: Any, moment: Any, spare: Any, work: Any
) -> Any:
    """Return a bound on the cost's gap where K is proved optimal and stable, and else 0.

    `problem` is (A, B, Q, R, N'), and `spare` is shaped like it. `whole` is the cost-to-go: P
    itself, unless the problem is recentred. `moment` is `E[x0 x0']`.
    """
    own, Y, gap = spare[0], spare[2], where(P[0, 0] < 0.0, 0.0, 0.0)
    for attempt in range(4):
        slack, X = SLACKS[attempt // 2], own if attempt % 2 else whole
        if attempt == 1:
            _own_sum(problem, continuous, whole, K, own, work)
        holds = _proves(problem, continuous, P, K, X, slack, Y, work)
        size = where(holds, 0.0, 0.0)
        for i in range(P.shape[0]):
            for j in range(P.shape[0]):
                size += X[i, j] * moment[i, j]
        gap = where(holds & (gap <= 0.0) & (size > 0.0), 2.0 * slack * size, gap)
        if not anyone(gap <= 0.0):
            break
    return gap


@portable
def recentre(problem: Any, continuous: bool, P: Any, K: Any, near: Any, work: Any) -> None:
    """Set `near` to the problem whose optimum is what P and K lack. Its B must be the problem's.

    Its input is `u + Kx`, and its weight on the state is the residual of the symmetric P. The
    terms of that nearly cancel, so they are summed in twice the precision.
    """
    A, B, Q, R, cross = problem
    F, _, S, G, slope = near
    F_low, PF, PF_low, S_low, slope_low, reach, _ = work
    for low in (F_low, PF, PF_low, S_low):
        fill(low, 0.0)
    fill(slope_low, 0.0)
    combine(F, A, 0.0, A)
    add_product(F, F_low, -1.0, B, NO, K)
    add_product(PF, PF_low, 1.0, P, NO, F)
    add_product(PF, PF_low, 1.0, P, NO, F_low)
    combine(slope, cross, 0.0, cross)
    add_product(slope, slope_low, -1.0, R, NO, K)
    for i in range(P.shape[0]):
        for j in range(P.shape[0]):
            # Only S's symmetric part counts, so 2PF stands for PF + F'P.
            S[i, j], lost = two_sum(Q[i, j], 2.0 * PF[i, j] if continuous else -P[i, j])
            S_low[i, j] = lost + 2.0 * PF_low[i, j] if continuous else lost
    for left, right in ((K, slope), (K, slope_low), (cross, K)):
        add_product(S, S_low, -1.0, left, YES, right)
    combine(G, R, 0.0, R)
    add_product(slope, slope_low, 1.0, B, YES, P if continuous else PF)
    if not continuous:
        add_product(slope, slope_low, 1.0, B, YES, PF_low)
        for left, right in ((F, PF), (F, PF_low), (F_low, PF)):
            add_product(S, S_low, 1.0, left, YES, right)
        transposed_times(B, P, reach)
        times(reach, B, G)
        combine(G, G, 1.0, R)
    for i in range(P.shape[0]):
        for j in range(i):
            S[i, j] = S[j, i] = 0.5 * ((S[i, j] + S[j, i]) + (S_low[i, j] + S_low[j, i]))

"""The check of many small full-state gains at once, with no branches. `bounds` has the proof.

Here the two bounds are tested as they stand: Y = P + eX must fall along the loop by more than the
stage cost, and Y = P - eX by less, whatever the input.
"""

from math import sqrt
from typing import Any

from gainsmith.arrays import EPS
from gainsmith.linalg.entries import columns_from, diagonal, largest, nought, rows, sync
from gainsmith.linalg.jit import portable
from gainsmith.linalg.lane_algebra import (
    add_identity,
    assign,
    combine,
    eliminate,
    fill,
    inner,
    is_positive,
    sum_along,
    trace,
    weighted_column,
)
from gainsmith.linalg.lane_products import symmetric_times, times, transposed_times
from gainsmith.linalg.lanes import anyone, where

SLACKS = (1e-8, 3e-7)
"""The e of the proof, and a wider one for ill-conditioned plants. X is no larger than about P."""


@portable
def _bound_holds(problem: Any, continuous: bool, Y: Any, K: Any, upper: bool, work: Any) -> Any:
    """Test one bound. `work[0]` holds the loop."""
    _, B, Q, R, cross = problem
    F, spare, form, term, effort, slope, G, G_less = work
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
    size = trace(Y)
    sound = (size > 0.0) & (size < 1e100)
    for j in diagonal(form):  # Allow for rounding, by the terms' size before they cancelled.
        reach = weighted_column(Y, F, j)
        flow = 2.0 * sqrt(reach * abs(Y[j, j])) if continuous else reach + abs(Y[j, j])
        noise = 2.0 * EPS * sqrt(n) * (flow + abs(Q[j, j]) + abs(term[j, j]))
        form[j, j] += noise if upper else -noise
    if not upper:  # Take away what the best other input would save.
        transposed_times(B, Y, effort)
        assign(G, 1.0, R)
        if continuous:
            combine(slope, slope, 1.0, effort)
        else:
            times(effort, B, G)
            combine(G, G, 1.0, R)
            transposed_times(B, spare, effort)
            combine(slope, slope, 1.0, effort)
        assign(G_less, 1.0, G)
        add_identity(G_less, -1e-6 / m * trace(G))
        sound = sound & is_positive(G_less)
        assign(effort, 1.0, slope)
        eliminate(G, effort)
        symmetric_times(slope, effort, term)
        combine(form, form, -1.0, term)
    flawed = nought(Y)
    sync()
    for i in rows(term):
        for j in columns_from(term, i):
            value = Q[i, j] + 0.5 * (form[i, j] + form[j, i])
            term[i, j] = -value if upper else value
            # The allowance for rounding took Y's diagonal to bound the rest of it.
            flawed = where(Y[i, j] * Y[i, j] <= 1.5 * abs(Y[i, i] * Y[j, j]), flawed, 1.0)
    return sound & (largest(flawed) <= 0.0) & is_positive(term)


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
    assign(Y, 1.0, X)
    return proved & is_positive(Y)


@portable
def _own_sum(problem: Any, continuous: bool, P: Any, K: Any, X: Any, work: Any) -> None:
    """Set X to the loop's cost-to-go for the weight diag(P), scaled to P's size."""
    F, n = work[0], P.shape[0]
    times(problem[1], K, F)
    combine(F, problem[0], -1.0, F)
    floor = 1e-4 * trace(P) / n
    fill(X, 0.0)
    for i in diagonal(X):
        X[i, i] = abs(P[i, i]) + floor
    sum_along(continuous, X, work)
    ratio = nought(X)
    for i in diagonal(X):
        own = X[i, i] / (abs(P[i, i]) + floor)
        ratio = where(own > ratio, own, ratio)
    assign(X, 1.0 / largest(ratio), X)


@portable
def check(
    problem: Any,
    continuous: bool,
    P: Any,
    K: Any,
    moment: Any,
    lenient: bool,
    spare: Any,
    work: Any,
) -> Any:
    """Return a bound on the cost's gap where K is proved optimal and stable, and else 0.

    `problem` is (A, B, Q, R, N'), and `moment` is `E[x0 x0']`. `spare` is shaped like the problem.
    Only a `lenient` check tries the wider slack.
    """
    X, Y, gap = spare[0], spare[2], nought(P)
    for attempt in range(4 if lenient else 2):
        slack = SLACKS[0] if attempt < 2 else SLACKS[1]
        if attempt == 1:
            _own_sum(problem, continuous, P, K, X, work)
        elif attempt != 2:
            assign(X, 1.0, P)
        holds = _proves(problem, continuous, P, K, X, slack, Y, work)
        size = inner(X, moment)
        gap = where(holds & (gap <= 0.0) & (size > 0.0), 2.0 * slack * size, gap)
        if not anyone(gap <= 0.0):
            break
    return gap

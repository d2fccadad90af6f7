"""A regulator problem in the basis that makes its cost-to-go about the identity.

A barely controllable plant has a cost-to-go that is huge in one direction, and rounding there
swamps the others. In this basis it is an ordinary plant.
"""

from math import sqrt
from typing import Any

from gainsmith.linalg.entries import columns, diagonal, rows, sync
from gainsmith.linalg.jit import NO, YES, portable
from gainsmith.linalg.lane_algebra import (
    assign,
    combine,
    eliminate,
    fill,
    is_positive,
)
from gainsmith.linalg.lane_products import symmetric_times, times
from gainsmith.linalg.lanes import multiply_add

_FLOOR = 1e-10
"""Limits the basis's condition number to about 1e5, which one refinement makes up for."""


@portable
def find_basis(P: Any, U: Any, W: Any, spare: Any) -> None:
    """Set U and its inverse W, with `U'U` near P. They are NaN if P is far from definite."""
    assign(spare, 1.0, P)
    for i in diagonal(spare):
        spare[i, i] *= 1.0 + _FLOOR
    is_positive(spare)
    for i in rows(U):
        for j in columns(U):
            U[i, j] = spare[i, j] / sqrt(spare[i, i]) if j >= i else 0.0 * P[i, j]
    sync()
    assign(spare, 1.0, U)
    fill(W, 1.0)
    eliminate(spare, W)


@portable
def _two_sum(a: Any, b: Any) -> tuple[Any, Any]:
    """Return the rounded sum, and what the rounding lost."""
    rounded = a + b
    part = rounded - a
    return rounded, (a - (rounded - part)) + (b - part)


@portable
def _add_product(high: Any, low: Any, sign: float, a: Any, transposed: bool, b: Any) -> None:
    """Add `sign a b`, or `sign a' b`, to `high + low`, in twice the precision."""
    sync()
    for i in rows(high):
        for j in columns(high):
            value, rest = high[i, j], low[i, j]
            for k in range(b.shape[0]):
                left = sign * (a[k, i] if transposed else a[i, k])
                product = multiply_add(left, b[k, j], 0.0)  # A plain product could be fused.
                value, lost = _two_sum(value, product)
                rest += lost + multiply_add(left, b[k, j], -product)
            high[i, j], low[i, j] = _two_sum(value, rest)
    sync()


@portable
def _divide(U: Any, W: Any, high: Any, low: Any, out: Any) -> None:
    """Set `out = W^-1 (high + low)` to the last digit, though U is only nearly W's inverse."""
    times(U, high, out)
    _add_product(high, low, -1.0, W, NO, out)
    times(U, high, low)
    combine(out, out, 1.0, low)


@portable
def _exact_product(a: Any, b: Any, high: Any, low: Any) -> None:
    fill(high, 0.0)
    fill(low, 0.0)
    _add_product(high, low, 1.0, a, NO, b)


@portable
def rebase(problem: Any, moment: Any, U: Any, W: Any, spare: Any, work: Any) -> None:
    """Restate (A, B, Q, R, N') and the moment in place, for the state z with `x = W z`.

    `spare` has two matrices shaped like B.
    """
    A, B, Q, _, cross = problem
    high, low, weight, rest = work[0], work[1], work[2], work[3]
    _exact_product(A, W, high, low)
    _divide(U, W, high, low, A)
    assign(spare[0], 1.0, B)
    fill(spare[1], 0.0)
    _divide(U, W, spare[0], spare[1], B)
    _exact_product(cross, W, work[4], work[5])
    assign(cross, 1.0, work[4])
    _exact_product(Q, W, high, low)
    fill(rest, 0.0)
    fill(weight, 0.0)
    _add_product(weight, rest, 1.0, W, YES, high)
    _add_product(weight, rest, 1.0, W, YES, low)
    for i in rows(Q):
        for j in columns(Q):
            Q[i, j], low[i, j] = 0.5 * (weight[i, j] + weight[j, i]), U[j, i]
    times(moment, low, high)
    symmetric_times(low, high, moment)

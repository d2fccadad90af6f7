"""Small-matrix algebra with no branch on any number, by the rules in `entries`."""

from math import inf, sqrt
from typing import Any

from gainsmith.linalg.entries import columns, columns_from, diagonal, nought, rows, sync, total
from gainsmith.linalg.jit import portable
from gainsmith.linalg.lane_products import symmetric_times, times
from gainsmith.linalg.lanes import anyone, where

_MAX_SQUARINGS = 30


@portable
def assign(out: Any, factor: Any, a: Any) -> None:
    """Set `out = factor a`."""
    for i in rows(out):
        for j in columns(out):
            out[i, j] = factor * a[i, j]


@portable
def combine(out: Any, a: Any, factor: Any, b: Any) -> None:
    """Set `out = a + factor b`. Either may be `out`."""
    for i in rows(out):
        for j in columns(out):
            out[i, j] = a[i, j] + factor * b[i, j]


@portable
def add_where(condition: Any, out: Any, a: Any) -> None:
    """Add `a` to `out` for the plants that meet the condition."""
    for i in rows(out):
        for j in columns(out):
            out[i, j] = where(condition, out[i, j] + a[i, j], out[i, j])


@portable
def fill(out: Any, value: float) -> None:
    """Set `out = value I`, whatever it held."""
    for i in rows(out):
        for j in columns(out):
            out[i, j] = 0.0
    if value:
        add_identity(out, value)


@portable
def add_identity(out: Any, factor: Any) -> None:
    """Set `out += factor I`."""
    for i in diagonal(out):
        out[i, i] += factor


@portable
def symmetric_part(out: Any, a: Any) -> None:
    """Set `out = (a + a') / 2`. They must be different matrices."""
    sync()
    for i in rows(out):
        for j in columns(out):
            out[i, j] = 0.5 * (a[i, j] + a[j, i])
    sync()


@portable
def trace(a: Any) -> Any:
    """Return the sum of the diagonal's sizes."""
    part = nought(a)
    for i in diagonal(a):
        part += abs(a[i, i])
    return total(part)


@portable
def inner(a: Any, b: Any) -> Any:
    """Return the sum of the entrywise products."""
    part = nought(a)
    for i in rows(a):
        row = nought(a)  # Separate sums overlap in the processor.
        for j in columns(a):
            row += a[i, j] * b[i, j]
        part += row
    return total(part)


@portable
def squares(a: Any) -> Any:
    """Return the sum of the squared entries."""
    return inner(a, a)


@portable
def weighted_column(weight: Any, a: Any, j: Any) -> Any:
    """Return the squared size that the weight's diagonal gives a column. The caller syncs."""
    size = nought(a)
    for i in range(a.shape[0]):
        size += abs(weight[i, i]) * a[i, j] * a[i, j]
    return size


@portable
def eliminate(a: Any, rhs: Any) -> None:
    """Overwrite `rhs` with `a^-1 rhs`, with no pivoting. Spoils `a`."""
    sync()
    for k in range(a.shape[0]):
        inverse = 1.0 / a[k, k]
        for i in rows(a):
            if i != k:
                factor = a[i, k] * inverse
                for j in columns_from(a, k + 1):
                    a[i, j] -= factor * a[k, j]
                for j in columns(rhs):
                    rhs[i, j] -= factor * rhs[k, j]
        sync()
    for i in rows(rhs):
        inverse = 1.0 / a[i, i]
        for j in columns(rhs):
            rhs[i, j] *= inverse
    sync()


@portable
def is_positive(a: Any) -> Any:
    """Return whether a symmetric matrix is positive definite, reading its upper triangle.

    That triangle becomes DU, where `a = U'DU` and U has a unit diagonal.
    """
    sync()
    positive = a[0, 0] < inf
    for k in range(a.shape[0]):
        positive = positive & (a[k, k] > 0.0)
        inverse = 1.0 / a[k, k]
        for i in rows(a):
            if i > k:
                factor = a[k, i] * inverse
                for j in columns_from(a, i):
                    a[i, j] -= factor * a[k, j]
        sync()
    return positive


@portable
def squared(a: Any, spare: Any) -> tuple[Any, Any]:
    """Return the square of `a`, and a spare matrix. They take the places of the two given."""
    times(a, a, spare)
    return spare, a


@portable
def sum_along(continuous: bool, X: Any, work: Any) -> None:
    """Turn the weight X into its cost-to-go along the loop `work[0]`. Spoils `work[:4]`."""
    F, spare, term, pivots = work[0], work[1], work[2], work[3]
    if continuous:  # By the Cayley transform.
        inverse = 1.0 / sqrt(squares(F) / X.shape[0])
        assign(pivots, -inverse, F)
        add_identity(pivots, 1.0)
        assign(X, 0.5 * inverse, X)
        fill(F, 2.0)
        eliminate(pivots, F)
        times(X, F, spare)
        symmetric_times(F, spare, X)
        add_identity(F, -1.0)
    for _ in range(_MAX_SQUARINGS):
        times(X, F, spare)
        symmetric_times(F, spare, term)
        combine(X, X, 1.0, term)
        F, spare = squared(F, spare)
        size = squares(F)
        if not anyone((size > 1e-7) & (size < 1e30)):
            break

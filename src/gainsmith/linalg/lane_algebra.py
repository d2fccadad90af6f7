"""Small-matrix algebra with no branch on any number, for blocks of lanes and for plain arrays."""

import math
from typing import Any

from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, overload

from gainsmith.linalg.jit import portable
from gainsmith.linalg.lanes import VECTOR, Block, anyone, multiply_add, where

_TILE = 4  # A tile's sums stay in registers.
_MAX_SQUARINGS = 30


def _emit_tile(
    builder: Any,
    kinds: Any,
    values: Any,
    rows: range,
    columns: range,
    transposed: bool,
    symmetric: bool,
) -> None:
    (a, b, out), zero = kinds, VECTOR(None)
    places = [(i, j) for i in rows for j in columns if j >= i or not symmetric]
    sums = {place: cgutils.alloca_once_value(builder, zero) for place in places}

    def entry(operand: int, k: Any, stride: int, offset: int) -> Any:
        index = builder.add(builder.mul(k, k.type(stride)), k.type(offset))
        return builder.load(builder.gep(values[operand], [index], inbounds=True))

    with cgutils.for_range(builder, cgutils.intp_t(b.rows)) as loop:
        down, across = (1, a.columns) if transposed else (a.columns, 1)
        right = {j: entry(1, loop.index, b.columns, j) for j in columns}
        left = {i: entry(0, loop.index, across, i * down) for i in rows}
        for (i, j), total in sums.items():
            term = builder.fmul(left[i], right[j], flags=["contract"])
            builder.store(builder.fadd(builder.load(total), term, flags=["contract"]), total)
    for (i, j), total in sums.items():
        for row, column in {(i, j), (j, i)} if symmetric else {(i, j)}:
            offset = cgutils.intp_t(row * out.columns + column)
            builder.store(builder.load(total), builder.gep(values[2], [offset], inbounds=True))


def _product(transposed: bool, symmetric: bool) -> Any:
    def plainly(a: Any, b: Any, out: Any) -> Any:
        for i in range(out.shape[0]):
            for j in range(out.shape[1]):
                total = 0.0
                for k in range(b.shape[0]):
                    total += (a[k, i] if transposed else a[i, k]) * b[k, j]
                out[i, j] = total

    @intrinsic
    def tiled(typing_context: Any, a: Any, b: Any, out: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
            for i in range(0, out.rows, _TILE):
                for j in range(i * symmetric, out.columns, _TILE):
                    rows, columns = (
                        range(out.rows)[i : i + _TILE],
                        range(out.columns)[j : j + _TILE],
                    )
                    _emit_tile(builder, (a, b, out), values, rows, columns, transposed, symmetric)

        return types.void(a, b, out), generate

    def choose(a: Any, b: Any, out: Any) -> Any:
        def by_tiles(a: Any, b: Any, out: Any) -> Any:
            tiled(a, b, out)

        return by_tiles if isinstance(a, Block) else plainly

    overload(plainly, jit_options={"no_cpython_wrapper": True, "no_cfunc_wrapper": True})(choose)
    return plainly


times = _product(False, False)
"""`times(a, b, out)` sets `out = a b`."""
transposed_times = _product(True, False)
"""Sets `out = a' b`."""
symmetric_times = _product(True, True)
"""Sets `out = a' b`, which the caller knows to be symmetric."""


@portable
def combine(out: Any, a: Any, factor: Any, b: Any) -> None:
    """Set `out = a + factor b`. Either may be `out`."""
    for i in range(out.shape[0]):
        for j in range(out.shape[1]):
            out[i, j] = a[i, j] + factor * b[i, j]


@portable
def two_sum(a: Any, b: Any) -> tuple[Any, Any]:
    """Return the rounded sum, and what the rounding lost."""
    total = a + b
    part = total - a
    return total, (a - (total - part)) + (b - part)


@portable
def add_product(high: Any, low: Any, sign: float, a: Any, transposed: bool, b: Any) -> None:
    """Add `sign a b`, or `sign a' b`, to `high + low`, in twice the precision."""
    for i in range(high.shape[0]):
        for j in range(high.shape[1]):
            total, rest = high[i, j], low[i, j]
            for k in range(b.shape[0]):
                left = sign * (a[k, i] if transposed else a[i, k])
                product = multiply_add(left, b[k, j], 0.0)  # A plain product could be fused.
                total, lost = two_sum(total, product)
                rest += lost + multiply_add(left, b[k, j], -product)
            high[i, j], low[i, j] = two_sum(total, rest)


@portable
def fill(out: Any, value: float) -> None:
    """Set every entry."""
    for i in range(out.shape[0]):
        for j in range(out.shape[1]):
            out[i, j] = value


@portable
def trace(a: Any) -> Any:
    """Return the sum of the diagonal's sizes."""
    total = abs(a[0, 0])
    for i in range(1, a.shape[0]):
        total += abs(a[i, i])
    return total


@portable
def squares(a: Any) -> Any:
    """Return the sum of the squared entries."""
    total = 0.0 * a[0, 0]
    for i in range(a.shape[0]):
        row = a[i, 0] * a[i, 0]
        for j in range(1, a.shape[1]):
            row += a[i, j] * a[i, j]
        total += row
    return total


@portable
def eliminate(a: Any, rhs: Any) -> Any:
    """Overwrite `rhs` with `a^-1 rhs`, with no pivoting, and return the least pivot. Spoils a."""
    least = a[0, 0]
    for k in range(a.shape[0]):
        least = where(a[k, k] >= least, least, a[k, k])
        inverse = 1.0 / a[k, k]
        for j in range(k + 1, a.shape[0]):
            a[k, j] *= inverse
        for j in range(rhs.shape[1]):
            rhs[k, j] *= inverse
        for i in range(a.shape[0]):
            if i != k:
                for j in range(k + 1, a.shape[0]):
                    a[i, j] -= a[i, k] * a[k, j]
                for j in range(rhs.shape[1]):
                    rhs[i, j] -= a[i, k] * rhs[k, j]
    return least


@portable
def sum_along(continuous: bool, X: Any, work: Any) -> None:
    """Turn the weight X into its cost-to-go along the loop `work[0]`. Spoils `work[:4]`."""
    F, spare, term, pivots = work[0], work[1], work[2], work[3]
    n = X.shape[0]
    if continuous:  # By the Cayley transform.
        c = math.sqrt(squares(F) / n)
        for i in range(n):
            for j in range(n):
                pivots[i, j], F[i, j] = -F[i, j] / c, 0.0
                X[i, j] /= 2.0 * c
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


@portable
def is_positive(a: Any) -> Any:
    """Return whether a symmetric matrix is positive definite. Spoils its upper triangle."""
    positive = a[0, 0] < math.inf
    for k in range(a.shape[0]):
        positive = positive & (a[k, k] > 0.0)
        inverse = 1.0 / a[k, k]
        for i in range(k + 1, a.shape[0]):
            factor = a[k, i] * inverse
            for j in range(i, a.shape[0]):
                a[i, j] -= factor * a[k, j]
    return positive

"""Primitives on row-major matrices, in single or double precision. None allocates.

BLAS reads a row-major matrix as its transpose, so operands and triangles are swapped here.
"""

import math

from gainsmith.arrays import Array
from gainsmith.linalg.jit import kernel, primitive, reduction

multiply = primitive("product:multiply")
"""`multiply(a, b, out, factor, keep)` sets `out = factor a b + keep out`. Blocks are allowed."""
multiply_transposed = primitive("product:multiply_transposed")
"""Like `multiply`, with a' in place of a."""
call = primitive("fortran:call")

_PLAIN, _TRANSPOSED, _LOWER, _UPPER, _RIGHT = (ord(letter) for letter in "NTLUR")
_TRIANGLE_FROM = 160
_TINY = 3  # Up to this size, calling LAPACK takes longer than the work.


@kernel
def assign(out: Array, source: Array, factor: float, diagonal: float) -> None:
    """Set `out = factor source + diagonal I`, converting the precision."""
    entries, values = out.flat, source.flat
    for i in range(out.size):
        entries[i] = factor * values[i]
    if diagonal != 0.0:
        for i in range(len(out)):
            out[i, i] += diagonal


@kernel
def accumulate(out: Array, source: Array, factor: float) -> None:
    """Set `out += factor source`."""
    entries, values = out.flat, source.flat
    for i in range(out.size):
        entries[i] += factor * values[i]


@kernel
def fill(out: Array, value: float) -> None:
    """Set every entry, whatever it held."""
    entries = out.flat
    for i in range(out.size):
        entries[i] = value


@kernel
def symmetrise(a: Array) -> None:
    """Replace `a` by its symmetric part."""
    n = len(a)
    for band in range(0, n, 16):  # Bands keep the transposed accesses in the cache.
        for i in range(band, n):
            for j in range(band, min(band + 16, i)):
                a[i, j] = a[j, i] = 0.5 * (a[i, j] + a[j, i])


@kernel
def congruence(C: Array, X: Array, out: Array, factor: float, keep: float, scratch: Array) -> None:
    """Set `out = factor C'XC + keep out` for a symmetric X, which may be `out`."""
    rows, columns = C.shape
    if rows < _TRIANGLE_FROM:
        multiply(X, C, scratch, 1.0, 0.0)
        multiply_transposed(C, scratch, out, factor, keep)
        return
    # With X = L + L', the triangular product L C takes half the time.
    assign(scratch, C, 1.0, 0.0)
    for i in range(rows):
        X[i, i] *= 0.5
    shape = (_RIGHT, _UPPER, _PLAIN, _PLAIN, columns, rows)
    call("?trmm", shape + (X.dtype.type(2), X, rows, scratch, columns))  # noqa: RUF005
    for i in range(rows):
        X[i, i] *= 2.0
    multiply_transposed(C, scratch, out, factor, keep)
    symmetrise(out)


@kernel
def trace(a: Array) -> float:
    """Return the sum of the diagonal."""
    total = 0.0
    for i in range(len(a)):
        total += a[i, i]
    return total


@reduction
def trace_of_product(a: Array, b: Array) -> float:
    """Return the trace of `a b`."""
    total = 0.0
    for i in range(a.shape[0]):
        for j in range(a.shape[1]):
            total += a[i, j] * b[j, i]
    return total


@reduction
def inner(a: Array, b: Array) -> float:
    """Return the sum of the entrywise products of two contiguous matrices."""
    left, right = a.flat, b.flat
    total = a.dtype.type(0)
    for i in range(a.size):
        total += left[i] * right[i]
    return total + 0.0


@kernel
def norm(a: Array) -> float:
    """Return the Frobenius norm of a contiguous matrix."""
    return math.sqrt(inner(a, a))


@kernel
def cholesky(a: Array) -> bool:
    """Overwrite the upper triangle with U, where a = U'U. False unless `a` is positive definite."""
    if len(a) <= _TINY:
        return _tiny_cholesky(a)
    if call("dpotrf", (_LOWER, len(a), a, a.strides[0] // a.itemsize)) != 0:
        return False
    return math.isfinite(trace(a))  # Not every LAPACK reports a NaN.


@kernel
def _tiny_cholesky(a: Array) -> bool:
    n = len(a)
    for k in range(n):
        if not 0.0 < a[k, k] < math.inf:
            return False
        inverse = 1.0 / math.sqrt(a[k, k])
        for j in range(k, n):
            a[k, j] *= inverse
        for i in range(k + 1, n):
            for j in range(i, n):
                a[i, j] -= a[k, i] * a[k, j]
    return True


@kernel
def cholesky_solve(factor: Array, rhs: Array) -> None:
    """Overwrite `rhs` with `(U'U)^-1 rhs`, given U from `cholesky`."""
    rows, columns = rhs.shape
    if rows == 1:
        assign(rhs, rhs, 1.0 / factor[0, 0] ** 2, 0.0)
        return
    for side in (_TRANSPOSED, _PLAIN):
        call(
            "dtrsm", (_RIGHT, _LOWER, side, _PLAIN, columns, rows, 1.0, factor, rows, rhs, columns)
        )


@kernel
def is_definite(a: Array, scratch: Array) -> bool:
    """Test for positive definiteness beyond doubt, in any units."""
    assign(scratch, a, 1.0, 0.0)
    for i in range(len(a)):
        scratch[i, i] *= 1.0 - 1e-10
    return cholesky(scratch)

"""Primitives on row-major matrices, in single or double precision. None allocates.

BLAS reads a row-major matrix as its transpose, so operands and triangles are swapped here.
"""

import math

from gainsmith.arrays import Array
from gainsmith.linalg.fortran import call
from gainsmith.linalg.jit import kernel, reduction
from gainsmith.linalg.product import multiply_transposed

_PLAIN, _TRANSPOSED, _LOWER, _RIGHT = (ord(letter) for letter in "NTLR")
_BAND = 64


@kernel
def multiply_symmetric(a: Array, b: Array, out: Array, factor: float, keep: float) -> None:
    """Do `multiply_transposed` where the result is symmetric, in little over half the time."""
    n = len(out)
    if n < 3 * _BAND:
        multiply_transposed(a, b, out, factor, keep)
        return
    height = max(_BAND, n // 128 * 16)
    for top in range(0, n, height):
        end = min(top + height, n)
        multiply_transposed(a[:, top:end], b[:, :end], out[top:end, :end], factor, keep)
    # Mirror the diagonal blocks too: the next product would turn any skew part into an error.
    for band in range(0, n, 16):  # Bands keep the transposed accesses in the cache.
        for i in range(min(band + 16, n)):
            for j in range(max(band, i + 1), min(band + 16, n)):
                out[i, j] = out[j, i]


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
    if call("dpotrf", (_LOWER, len(a), a, a.strides[0] // a.itemsize)) != 0:
        return False
    return math.isfinite(trace(a))  # Not every LAPACK reports a NaN.


@kernel
def cholesky_solve(factor: Array, rhs: Array) -> None:
    """Overwrite `rhs` with `(U'U)^-1 rhs`, given U from `cholesky`."""
    rows, columns = rhs.shape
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

"""Matrix operations for compiled code that return new matrices, where clarity comes first."""

import numpy as np

from gainsmith.arrays import Array
from gainsmith.linalg.dense import assign, inner, multiply, multiply_transposed
from gainsmith.linalg.inverse import invert
from gainsmith.linalg.jit import allocating, kernel


@allocating
def times(a: Array, b: Array) -> Array:
    """Return `a b`."""
    out = np.empty((len(a), b.shape[1]))
    multiply(a, b, out, 1.0, 0.0)
    return out


@allocating
def gram(a: Array, b: Array) -> Array:
    """Return `a' b`."""
    out = np.empty((a.shape[1], b.shape[1]))
    multiply_transposed(a, b, out, 1.0, 0.0)
    return out


@allocating
def flipped(a: Array) -> Array:
    """Return the transpose."""
    out = np.empty((a.shape[1], len(a)))
    for i in range(len(out)):
        for j in range(len(a)):
            out[i, j] = a[j, i]
    return out


@allocating
def inverse_of_one_plus(a: Array) -> Array:
    """Overwrite `a` with `(I + a)^-1`, or with NaN if there is none, and return it."""
    coupled = inner(a, a) != 0.0
    assign(a, a, 1.0, 1.0)
    if coupled:
        invert(a, np.empty(len(a)), np.empty(a.shape), np.empty(a.shape))
    return a


@allocating
def block(a: Array, top: int, left: int, rows: int, columns: int) -> Array:
    """Return a copy of the block of this size at (top, left)."""
    out = np.empty((rows, columns))
    for i in range(rows):
        for j in range(columns):
            out[i, j] = a[top + i, left + j]
    return out


@kernel
def place(out: Array, top: int, left: int, a: Array, factor: float) -> None:
    """Write `factor a` into `out` at (top, left)."""
    for i in range(len(a)):
        for j in range(a.shape[1]):
            out[top + i, left + j] = factor * a[i, j]

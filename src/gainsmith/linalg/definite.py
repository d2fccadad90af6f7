"""Definiteness of symmetric matrices, judged the same way in any units."""

import numpy as np
import scipy

from gainsmith.arrays import Array

SINGULAR = 1e-14
"""Below this, an eigenvalue of a matrix with a unit diagonal is rounding."""


def weakest_direction(matrix: Array) -> tuple[float, Array]:
    """Return the least eigenvalue, and its vector, once the diagonal is scaled to one."""
    size = np.sqrt(np.abs(matrix.diagonal()))
    size[size == 0.0] = size.max() or 1.0
    values, vectors = np.linalg.eigh(matrix / size / size[:, None])
    return float(values[0]), vectors[:, 0]


def inverse_root(matrix: Array) -> Array | None:
    """Return an upper triangular W with `W' matrix W = I`; None unless clearly definite."""
    factor, failed = scipy.linalg.lapack.dpotrf(matrix)
    if failed or not (factor.diagonal() ** 2 > 1e-10 * matrix.diagonal()).all():
        return None
    return np.asarray(scipy.linalg.lapack.dtrtri(factor)[0])


def solve_definite(matrix: Array, rhs: Array) -> Array | None:
    """Return `matrix^-1 rhs`, or None unless the matrix is positive definite."""
    _, solution, failed = scipy.linalg.lapack.dposv(matrix, rhs)
    return None if failed else solution

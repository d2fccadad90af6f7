"""Weighted least squares, and quadratic forms as its features."""

from contextlib import suppress
from functools import lru_cache
from typing import Any

import numpy as np

from gainsmith.arrays import Array, IntArray


def solve(X: Array, Y: Array, weights: Array, ridge: float = 0.0) -> Array:
    """Return the weighted least-squares coefficients, the smallest if there are many.

    `ridge` is relative to each column's own weighted sum of squares.
    """
    root = np.sqrt(weights)[:, None]
    X, Y = X * root, Y * root
    gram = X.T.dot(X)
    size = np.sqrt(gram.diagonal())[:, None] + 1e-150
    gram /= size * size.T
    if ridge:
        gram.flat[:: len(gram) + 1] += ridge
    with suppress(np.linalg.LinAlgError):
        if np.linalg.cholesky(gram).diagonal().min() > 1e-4:  # Else too many digits would be lost.
            return np.linalg.solve(gram, X.T.dot(Y) / size) / size
    X = np.vstack([X / size.T, np.sqrt(ridge) * np.eye(len(gram))])
    Y = np.vstack([Y, np.zeros((len(gram), Y.shape[1]))])
    return least_norm(X, Y, 1e-10) / size


def least_norm(matrix: Array, rhs: Array, cutoff: float) -> Array:
    """Return the smallest least-squares solution, or NaN unless the matrix is finite."""
    if not np.isfinite(matrix).all():  # LAPACK would print a complaint.
        return np.full((matrix.shape[1], *rhs.shape[1:]), np.nan)
    return np.asarray(np.linalg.lstsq(matrix, rhs, cutoff)[0])


def inverse_gram(X: Array, weights: Array) -> Array:
    """Return the inverse of `X' diag(weights) X`, with the least ridge that keeps it finite."""
    gram = (X.T * weights).dot(X)
    gram.flat[:: len(gram) + 1] = (1.0 + 1e-12) * gram.diagonal() + 1e-300
    return np.linalg.inv(gram)


def with_ones(*blocks: Array) -> Array:
    """Return blocks of columns side by side, and then a column of ones."""
    return np.concatenate([*blocks, np.ones((len(blocks[0]), 1))], axis=1)


def mean_square(values: Array, weights: Array) -> Array:
    """Return each column's weighted mean square."""
    return weights.dot(values * values) / weights.sum()


def variance(values: Array, weights: Array) -> Array:
    """Return each column's weighted variance."""
    return mean_square(values - weights.dot(values) / weights.sum(), weights)


def quantile(values: Array, share: float) -> Any:
    """Return `np.quantile` along the first axis, in a tenth of its time on the sizes met here."""
    ordered = np.sort(values, axis=0)
    below, part = divmod(share * (len(ordered) - 1), 1.0)
    low, high = ordered[int(below)], ordered[min(int(below) + 1, len(ordered) - 1)]
    return low + part * (high - low) if part < 0.5 else high - (1.0 - part) * (high - low)


def nearness(rows: Array, share: float = 0.5) -> Array:
    """Return weights that fall as the fourth power of the distance, beyond this share of rows."""
    distance = np.vecdot(rows, rows)
    return 1.0 / (1.0 + distance / (quantile(distance, share) + 1e-300)) ** 2


@lru_cache(maxsize=64)
def pairs(size: int) -> tuple[IntArray, IntArray]:
    """Return the indices of a symmetric matrix's upper triangle."""
    rows, columns = np.triu_indices(size)
    return rows, columns


def products(rows: Array) -> Array:
    """Return each row's products of two entries, in the order of `pairs`."""
    i, j = pairs(rows.shape[1])
    found = rows.take(i, 1)
    found *= rows.take(j, 1)
    return found


def quadratic_form(coefficients: Array, size: int) -> Array:
    """Return the symmetric matrices whose forms are these combinations of `products`."""
    upper = np.zeros((*coefficients.shape[:-1], size, size))
    upper[..., *pairs(size)] = coefficients
    return 0.5 * (upper + upper.swapaxes(-1, -2))


def semidefinite(matrix: Array) -> Array:
    """Return the nearest positive semidefinite matrix."""
    values, vectors = np.linalg.eigh(matrix)
    return (vectors * np.maximum(values, 0.0)) @ vectors.T

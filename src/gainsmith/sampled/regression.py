"""Least squares that trusts each row as far as its residual's fitted variance allows."""

from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from scipy import linalg

from gainsmith.arrays import Array, IntArray

_OUTLIER = 16.0  # The squared standard residual from which a row's weight falls.


def solve(X: Array, Y: Array, weights: Array, ridge: float = 0.0) -> Array:
    """Return the weighted least-squares coefficients, the smallest if there are many.

    `ridge` is relative to each column's own weighted sum of squares.
    """
    root = np.sqrt(weights)[:, None]
    X, Y = X * root, Y * root
    size = np.sqrt(np.einsum("ij,ij->j", X, X)) + 1e-300
    X /= size
    gram = X.T @ X
    gram.flat[:: len(gram) + 1] += ridge
    factor, failed = linalg.lapack.dpotrf(gram)
    if failed or factor.diagonal().min() < 1e-4:  # Normal equations would lose too many digits.
        X = np.vstack([X, np.sqrt(ridge) * np.eye(len(gram))])
        Y = np.vstack([Y, np.zeros((len(gram), Y.shape[1]))])
        found = linalg.lstsq(X, Y, 1e-10, check_finite=False, lapack_driver="gelsy")[0]
    else:
        found = linalg.lapack.dpotrs(factor, X.T @ Y)[0]
    return found / size[:, None]


def mean_square(values: Array, weights: Array) -> Array:
    """Return each column's weighted mean square."""
    return weights @ values**2 / weights.sum()


def variance(values: Array, weights: Array) -> Array:
    """Return each column's weighted variance."""
    return mean_square(values - weights @ values / weights.sum(), weights)


def quantile(values: Array, share: float) -> Any:
    """Return `np.quantile` along the first axis, in a tenth of its time on the sizes met here."""
    ordered = np.sort(values, axis=0)
    below, part = divmod(share * (len(ordered) - 1), 1.0)
    low, high = ordered[int(below)], ordered[min(int(below) + 1, len(ordered) - 1)]
    return low + part * (high - low) if part < 0.5 else high - (1.0 - part) * (high - low)


def nearness(rows: Array, share: float = 0.5) -> Array:
    """Return weights that fall as the fourth power of the distance, beyond this share of rows."""
    distance = np.einsum("ij,ij->i", rows, rows)
    return 1.0 / (1.0 + distance / (quantile(distance, share) + 1e-300)) ** 2


class Weights(NamedTuple):
    """Inverse variances, and the same with outliers discounted too."""

    plain: Array
    robust: Array


def _unfitted(X: Array, weights: Array) -> Array:
    """Return the share of each row's error that stays in its residual. Far rows bend the fit."""
    if len(X) > 40 * X.shape[1]:
        return np.ones(len(X))
    basis = np.linalg.qr(X * np.sqrt(weights)[:, None])[0]
    return np.maximum(1.0 - (basis**2).sum(1), 0.1)


def fitted_weights(X: Array, Y: Array, state_size: Array, input_size: Array) -> Weights:
    """Weight rows by a variance that is noise, noise that grows, and a linear model's error.

    The sizes are squared distances from the operating point. With additive noise all rows count
    alike; on a nonlinear plant the near ones count most.
    """
    from scipy import optimize  # Slow to import, and the rollout methods never need it.

    count, columns = X.shape
    distance = state_size + input_size
    weights = robust = 1.0 / (1.0 + distance / (quantile(distance, 0.25) + 1e-300)) ** 2
    if count < 2 * columns:
        return Weights(weights, weights)
    terms = np.column_stack([np.ones(count), state_size, input_size, distance**2])
    trusted = min(3 * columns, count // 2)  # So many rows keep the full weight.
    for _ in range(3):
        residuals = (Y - X @ solve(X, Y, robust)) / _unfitted(X, robust)[:, None]
        floor = 1e-20 * mean_square(Y, robust) + 1e-300
        errors = (residuals**2 / (mean_square(residuals, robust) + floor)).mean(1) + 1e-6
        spread = np.maximum(errors.dot(weights) / count / weights, 1e-9)
        for _ in range(2):
            scaled = terms / spread[:, None]
            size = np.linalg.norm(scaled, axis=0) + 1e-300
            ratios = np.minimum(errors / spread, 100.0)
            spread = terms @ (optimize.nnls(scaled / size, ratios, maxiter=100)[0] / size) + 1e-12
        spread = np.maximum(spread, np.partition(spread, trusted)[trusted])
        weights = spread.min() / spread
        robust = weights / np.maximum(errors / spread / _OUTLIER, 1.0) ** 2
    return Weights(weights, robust)


@lru_cache(maxsize=64)
def pairs(size: int) -> tuple[IntArray, IntArray]:
    """Return the indices of a symmetric matrix's upper triangle."""
    rows, columns = np.triu_indices(size)
    return rows, columns


def products(rows: Array) -> Array:
    """Return each row's products of two entries, in the order of `pairs`."""
    i, j = pairs(rows.shape[1])
    return rows[:, i] * rows[:, j]


def quadratic_form(coefficients: Array, size: int) -> Array:
    """Return the symmetric matrices whose forms are these combinations of `products`."""
    upper = np.zeros((*coefficients.shape[:-1], size, size))
    upper[..., *pairs(size)] = coefficients
    return 0.5 * (upper + upper.swapaxes(-1, -2))


def semidefinite(matrix: Array) -> Array:
    """Return the nearest positive semidefinite matrix."""
    values, vectors = np.linalg.eigh(matrix)
    return (vectors * np.maximum(values, 0.0)) @ vectors.T

"""The Fisher metric and the gradient's covariance, in factors that are never multiplied out."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from gainsmith.arrays import Array


@dataclass(frozen=True)
class Metric:
    """The Kronecker product of `precision`, which is `(root root')^-1`, and `gram`.

    With a root of 1 it is any matrix. The methods take a vector, or rows of them.
    """

    root: Array
    precision: Array
    gram: Array
    __array_ufunc__ = None  # So that `vector @ metric` comes here.

    @cached_property
    def _whitener(self) -> Array:
        """The inverse of a factor F of the gram, which is `F F'`."""
        diagonal = self.gram.diagonal()
        try:
            return np.linalg.inv(np.linalg.cholesky(self.gram + np.diag(1e-12 * diagonal)))
        except np.linalg.LinAlgError:  # Rounding, or overflow, has left it indefinite.
            scale = np.sqrt(diagonal)
            values, vectors = np.linalg.eigh(np.nan_to_num(self.gram / np.outer(scale, scale)))
            return (vectors / np.sqrt(np.maximum(values, 1e-12))).T / scale

    def _times(self, left: Array, rows: Array, right: Array) -> Array:
        product = rows.reshape(-1, len(right)).dot(right)
        return (left @ product.reshape(-1, len(left), len(right))).reshape(rows.shape)

    def __rmatmul__(self, rows: Array) -> Array:
        return self._times(self.precision, rows, self.gram)

    def diagonal(self) -> Array:
        """Return the diagonal entries."""
        return (self.precision.diagonal()[:, None] * self.gram.diagonal()).ravel()

    def whitened(self, gradients: Array) -> Array:
        """Return gradients in coordinates where the metric is the identity."""
        return self._times(self.root.T, gradients, self._whitener.T)

    def moves(self, rows: Array) -> Array:
        """Return the moves of the parameters that are these in those coordinates."""
        return self._times(self.root, rows, self._whitener)


@dataclass(frozen=True)
class Spread:
    """The matrix `rows' rows`."""

    rows: Array
    __array_ufunc__ = None

    def __rmatmul__(self, vector: Array) -> Array:
        return self.rows @ vector @ self.rows

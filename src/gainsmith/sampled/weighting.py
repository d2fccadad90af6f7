"""How far to trust each row of a regression: as far as its residual's fitted variance allows."""

from typing import NamedTuple

import numpy as np

from gainsmith.arrays import Array
from gainsmith.sampled.regression import inverse_gram, quantile, solve

_OUTLIER = 16.0  # The squared standard residual from which a row's weight falls.
_SUBSETS = (np.arange(1, 16)[:, None] >> np.arange(4) & 1).astype(float)  # Of the variance's terms.
_INSIDE = _SUBSETS[:, :, None] * _SUBSETS[:, None]
_OUTSIDE = np.eye(4) * (1.0 + 1e-12 - _INSIDE)


class Weights(NamedTuple):
    """Inverse variances, and the same with outliers discounted too."""

    plain: Array
    robust: Array


def fitted_weights(X: Array, Y: Array, state_size: Array, input_size: Array) -> Weights:
    """Weight rows by a variance that is noise, noise that grows, and a linear model's error.

    The sizes are squared distances from the operating point. With additive noise all rows count
    alike; on a nonlinear plant the near ones count most.
    """
    count, columns = X.shape
    distance = state_size + input_size
    weights = robust = 1.0 / (1.0 + distance / (quantile(distance, 0.25) + 1e-300)) ** 2
    if count < 2 * columns:
        return Weights(weights, weights)
    terms = np.array([np.ones(count), state_size, input_size, distance**2])
    trusted = min(3 * columns, count // 2)  # So many rows keep the full weight.
    floor = 1e-20 * Y**2 + 1e-300
    for _ in range(3):
        squares = (Y - X.dot(solve(X, Y, robust))) ** 2
        if count <= 40 * columns:
            squares /= _unfitted(X, robust)[:, None] ** 2
        errors = squares.dot(robust.sum() / Y.shape[1] / robust.dot(squares + floor)) + 1e-6
        spread = np.maximum(errors.dot(weights) / count / weights, 1e-9)
        for _ in range(2):
            mix = _nonnegative_fit(terms / spread, np.minimum(errors / spread, 100.0))
            spread = mix.dot(terms) + 1e-12
        least = np.partition(spread, trusted)[trusted]
        spread = np.maximum(spread, least)
        weights, before = least / spread, robust
        robust = weights / np.maximum(errors / spread / _OUTLIER, 1.0) ** 2
        if np.abs(np.log(robust / before)).max() < 0.7:  # Least squares barely feels so little.
            break
    return Weights(weights, robust)


def _unfitted(X: Array, weights: Array) -> Array:
    """Return the share of each row's error that stays in its residual. Far rows bend the fit."""
    return np.maximum(1.0 - weights * np.vecdot(X.dot(inverse_gram(X, weights)), X), 0.1)


def _nonnegative_fit(terms: Array, target: Array) -> Array:
    """Return the best mix of four rows with no negative share, by trying every subset at once.

    Importing SciPy's solver would take longer than most runs.
    """
    gram = terms.dot(terms.T)
    size = np.sqrt(gram.diagonal()) + 1e-150
    pulls = terms.dot(target) / size * _SUBSETS
    systems = gram / size / size[:, None] * _INSIDE + _OUTSIDE
    mixes = np.linalg.solve(systems, pulls[..., None])[..., 0]
    return mixes[(np.vecdot(mixes, pulls) * (mixes.min(1) >= 0.0)).argmax()] / size

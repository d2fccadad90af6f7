"""The functions of the signals that a baseline combines. The first axis runs over them."""

import math
from functools import lru_cache
from typing import Any

import numpy as np

from gainsmith.arrays import Array, BoolArray

MOST_WAVES = 96
MOST_PAIRED = 12
"""With more signals, a polynomial has their squares and no other products."""


def polynomial(signals: Array, dtype: Any, spare: int = 0, live: BoolArray | None = None) -> Array:
    """Return 1, the signals and their products, and room for so many more terms.

    Given `live`, the signals are first brought to a mean of 0 and a spread of 1 on those steps.
    """
    size, place = len(signals), 1 + len(signals)
    lags = range(size if size <= MOST_PAIRED else 1)
    terms = np.empty((place + sum(size - lag for lag in lags) + spare, *signals.shape[1:]), dtype)
    terms[0], terms[1:place] = 1.0, signals
    if live is not None:
        flat, shares = terms[1:place].reshape(size, -1), (live / live.sum()).astype(dtype).ravel()
        flat -= (flat[:, : live.size] @ shares)[:, None]
        squares = np.square(flat, out=terms[place : place + size].reshape(size, -1))
        flat *= 1.0 / np.sqrt(squares[:, : live.size] @ shares + 1e-36)[:, None]
        np.clip(flat, -1e6, 1e6, out=flat)  # A last state may lie far outside the rest.
    for lag in lags:
        out = terms[place : (place := place + size - lag)]
        np.multiply(terms[1 : 1 + size - lag], terms[1 + lag : 1 + size], out=out)
    return terms


def waves(scaled: Array, count: int) -> Array:
    """Return cosines of fixed random projections of the signals."""
    rates, phases = _projections(len(scaled))
    # Any fixed function serves as a term, and single precision's cosine is ten times as fast.
    angles = rates[:count] @ scaled.reshape(len(scaled), -1).astype(np.float32, copy=False)
    angles += phases[:count]
    return np.cos(angles, out=angles).reshape(count, *scaled.shape[1:])


@lru_cache(maxsize=8)
def _projections(size: int) -> tuple[Array, Array]:
    rng = np.random.default_rng(0)
    rates = (
        rng.normal(size=(size, MOST_WAVES)) * rng.uniform(0.5, 2.5, MOST_WAVES) / math.sqrt(size)
    )
    phases = rng.uniform(0.0, math.tau, (MOST_WAVES, 1))
    return rates.T.astype(np.float32), phases.astype(np.float32)

"""Finding a mode that a matrix cannot see: unreachable from the inputs, or unseen by a cost.

A mode is reported only with a witness v, such that `(M - value) v = 0` and `C v = 0` would hold
exactly after a tiny relative change to each entry of M and C (Oettli and Prager's test). That
test gives the same verdict in any units, so a weak link is never taken for a missing one.
"""

import math
from collections.abc import Iterator
from enum import Enum
from typing import NamedTuple

import numpy as np
import scipy

from gainsmith.arrays import EPS, Array, ComplexArray

_MAX_CANDIDATES = 16


class Region(Enum):
    """Where a mode lies, against the stability boundary of the shifted loop."""

    BOUNDARY = 0
    NOT_INSIDE = 1
    OUTSIDE = 2


class Mode(NamedTuple):
    """An eigenvalue and its vector, and the relative change of C that would hide it."""

    value: complex
    vector: ComplexArray
    visibility: float

    @property
    def states(self) -> list[int]:
        """The states that carry a fair share of the mode."""
        share = np.abs(self.vector)
        return np.flatnonzero(share > 1e-3 * share.max()).tolist()

    @property
    def label(self) -> str:
        """The eigenvalue, for a message."""
        real, imaginary = self.value.real, abs(self.value.imag)
        digits = 10 if abs(abs(real) - 1.0) < 1e-5 else 6  # Fast sampling crowds modes at 1.
        if imaginary <= 1e-7 * abs(real) or not imaginary:
            return f"{real + 0.0:.{digits}g}"
        return f"{real if abs(real) > 1e-9 * imaginary else 0:.{digits}g} +/- {imaginary:.6g}j"


class Pair(NamedTuple):
    """M and C, in balanced units, and the sizes of their entries before any cancellation."""

    M: Array
    C: Array
    M_size: Array
    C_size: Array


def least_visible_mode(pair: Pair, continuous: bool, shift: float, region: Region) -> Mode | None:
    """Return the mode in the region that C sees least, unless it clearly sees them all."""
    C, speed = _comparable(pair, continuous)
    best = None
    for guess in _candidates(pair.M, C / speed, speed, continuous, shift, region):
        mode = mode_near(pair, guess, continuous, shift, region)
        if mode is not None and (best is None or mode.visibility < best.visibility):
            best = mode
            if best.visibility <= 10.0 * EPS:
                break
    return best


def mode_near(
    pair: Pair, guess: complex, continuous: bool, shift: float, region: Region
) -> Mode | None:
    """Return the mode in the region that is near a guess, unless C clearly sees it."""
    C, speed = _comparable(pair, continuous)
    value = _sharpen(pair.M, C, guess, speed)
    if value is None:
        return None
    excess = growth_rates(np.array(value), continuous) - shift
    if region is Region.OUTSIDE and not excess > 1e-7 * speed:
        return None
    if region is Region.BOUNDARY or excess < 1e-12 * speed:
        value = _on_boundary(value, continuous, shift)
    return _witness(pair, C, value, speed)


def _comparable(pair: Pair, continuous: bool) -> tuple[Array, float]:
    """Return C with its rows scaled to M's typical rate, and that rate."""
    n = len(pair.M)
    speed = float(np.linalg.norm(pair.M - (0 if continuous else np.eye(n)))) / math.sqrt(n) or 1.0
    rows = np.linalg.norm(pair.C_size, axis=1, keepdims=True)
    return speed * pair.C / np.where(rows > 0.0, rows, 1.0), speed


def growth_rates(values: ComplexArray, continuous: bool) -> Array:
    """Return each eigenvalue's growth rate."""
    return values.real if continuous else np.log(np.abs(values) + 1e-300)


def _on_boundary(value: complex, continuous: bool, shift: float) -> complex:
    if continuous:
        return complex(shift, value.imag)
    return math.exp(shift) * (value / abs(value) if value else 1.0)


def _candidates(
    M: Array, C: Array, speed: float, continuous: bool, shift: float, region: Region
) -> list[complex]:
    """Return the eigenvalues worth a closer look, the most suspect first."""
    values, left, right = scipy.linalg.eig(M, left=True, right=True)
    condition = 1.0 / (np.abs(np.sum(left.conj() * right, axis=0)) + 1e-300**0.5)
    doubt = np.minimum(1e3 * EPS * np.linalg.norm(M) * condition, 0.1 * speed) + 1e-11 * speed
    excess = growth_rates(values, continuous) - shift
    in_region = (excess >= -doubt) & ((excess <= doubt) | (region is not Region.BOUNDARY))
    seen = np.linalg.norm(C @ right, axis=0)
    found: list[complex] = []
    for i in np.argsort(seen):
        if not in_region[i] or values[i].imag < 0.0:
            continue
        # Rounding scatters a repeated eigenvalue and mixes its vectors, but keeps their mean.
        cluster = values[np.abs(values - values[i]) <= doubt[i]]
        if seen[i] < 1e-4 or len(cluster) > 1:
            for value in (complex(cluster.mean()), complex(values[i])):
                if all(abs(value - other) > 1e-10 * speed for other in found):
                    found.append(value)
        if len(found) >= _MAX_CANDIDATES:
            break
    return found


def _least_singular(M: Array, C: Array, value: complex) -> tuple[float, ComplexArray, ComplexArray]:
    stacked = np.vstack([M - (value if value.imag else value.real) * np.eye(len(M)), C])
    left, sizes, right = scipy.linalg.svd(stacked, full_matrices=False, lapack_driver="gesvd")
    return float(sizes[-1]), left[: len(M), -1], right[-1].conj()


def _sharpen(M: Array, C: Array, value: complex, speed: float) -> complex | None:
    """Move to a nearby root of the least singular value, by Newton's method."""
    best, smallest = value, math.inf
    for _ in range(8):
        size, left, right = _least_singular(M, C, value)
        if not size < 0.6 * smallest or size > 1e-3 * speed:
            break
        best, smallest, slope = value, size, complex(np.vdot(left, right))
        if size <= EPS * speed or abs(slope) * speed < size:
            break
        value += size / slope
    return best if smallest < 1e-6 * speed else None


def _witness(pair: Pair, C: Array, value: complex, speed: float) -> Mode | None:
    best = None
    for vector in _cleaned(_least_singular(pair.M, C, value)[2]):
        for root in (value, 0j) if abs(value) < 1e-13 * speed else (value,):
            size = np.abs(vector)
            drift = np.abs(pair.M @ vector - root * vector) / (pair.M_size @ size + 1e-300)
            seen = np.abs(pair.C @ vector) / (pair.C_size @ size + 1e-300)
            # Eigenvectors are found less exactly than C is known.
            visibility = max(float(seen.max()), 0.01 * float(drift.max()))
            if best is None or visibility < best.visibility:
                best = Mode(root, vector, visibility)
    return best if best is not None and best.visibility < 1e-6 else None


def _cleaned(vector: ComplexArray) -> Iterator[ComplexArray]:
    """Yield the vector with its rounding noise removed, at several guesses of that noise."""
    for noise in (1e-7, 1e-10, 1e-13, 0.0):
        yield np.where(np.abs(vector) > noise, vector, 0.0)

"""Stability under an exact delay, for a loop that was designed with a Pade approximant.

Let L be the controller times the plant, E the delays and P their approximants. The zeros of
`det(I + LE) / det(I + LP)` are the true poles and its poles are the approximate ones, so its
winding along a vertical line tells how many more true poles lie to the right (Cauchy's argument
principle). It winds only up to the last frequency where L's gain reaches 1.
"""

import math
from typing import Any

import numpy as np

from gainsmith.arrays import Array, ComplexArray

Model = tuple[Array, Array, Array, Array]

_MAX_POINTS = 200_000
_MAX_BISECTIONS = 40


def true_poles_beyond(
    plant: Model, controller: Model, delays: Array, order: int, poles: ComplexArray, line: float
) -> float:
    """Count the true poles right of a line, given the approximate ones. Infinite if countless."""
    longest = float(delays.max())
    if not longest:
        return float(np.sum(poles.real >= line))
    swell = math.exp(min(max(-line, 0.0) * longest, 700.0))

    def loop(frequencies: Array) -> ComplexArray:
        points = line + 1j * frequencies
        return _response(controller, points) @ _response(plant, points)

    def gain(matrices: ComplexArray) -> Array:
        """Bound the spectral radius, whatever phases the delays give the inputs."""
        return swell * np.abs(np.linalg.eigvals(np.abs(matrices))).max(axis=-1)

    def phases(frequencies: Array) -> Array:
        """Sum each determinant's eigenvalues' phases, which is exact where the gain is below 1."""
        L, x = loop(frequencies), (line + 1j * frequencies)[:, None, None] * delays
        exact, rough = (np.linalg.eigvals(L * lag) for lag in (np.exp(-x), pade(x, order)))
        return np.sum(np.angle(1.0 + exact) - np.angle(1.0 + rough), axis=1)

    lowest = 1e-3 / longest
    features = np.concatenate([poles, *(np.linalg.eigvals(x[0]) for x in (plant, controller))])
    widths = np.abs(features.real - line) + 1e-9 * np.abs(features)
    peaks = (np.abs(features.imag) + np.outer([-3, -1, -0.3, 0.3, 1, 3], widths)).ravel()
    highest = 1e3 * max(peaks.max(), 1.0 / longest)
    survey = np.union1d(np.geomspace(lowest, highest, 300), peaks[peaks > lowest])
    strong = np.flatnonzero(gain(loop(survey)) >= 0.999)
    if len(strong) and strong[-1] + 1 == len(survey):  # Feedthrough: infinitely many poles.
        return math.inf
    top = survey[strong[-1] + 1] if len(strong) else lowest
    if 10.0 * top * longest > _MAX_POINTS:
        return math.inf
    grid = np.union1d(survey[survey <= top], np.arange(lowest, top, 0.1 / longest))
    values = phases(grid)
    for _ in range(_MAX_BISECTIONS):
        coarse = np.flatnonzero(np.abs(np.diff(np.unwrap(values))) > 0.5)
        if not len(coarse) or len(grid) > _MAX_POINTS:
            break
        middles = 0.5 * (grid[coarse] + grid[coarse + 1])
        grid, values = (
            np.insert(grid, coarse + 1, middles),
            np.insert(values, coarse + 1, phases(middles)),
        )
    followed = np.unwrap(values)
    start = math.remainder(values[0], math.pi)  # At zero frequency the ratio is real.
    turned = followed[-1] - followed[0] + start - values[-1]
    return float(np.sum(poles.real >= line) - round(turned / math.pi))


def _response(model: Model, points: ComplexArray) -> ComplexArray:
    A, B, C, D = model
    chunks = np.array_split(points, 1 + len(points) * A.size // 2**21)
    parts = [
        C @ np.linalg.solve(chunk[:, None, None] * np.eye(len(A)) - A, B[None]) for chunk in chunks
    ]
    return np.concatenate(parts) + D


def pade(x: Any, order: int) -> ComplexArray:
    """Approximate `exp(-x)` through the continued fraction of `tanh(x / 2)`."""
    tail = np.full(x.shape, 2.0 * order - 1.0, complex)
    for odd in range(2 * order - 3, 0, -2):
        tail = odd + 0.25 * x * x / tail
    return (tail - 0.5 * x) / (tail + 0.5 * x)

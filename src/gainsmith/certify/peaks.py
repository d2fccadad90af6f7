"""Peaks over frequency: of the largest singular value, and of its bound under diagonal scaling."""

from collections.abc import Callable

import numpy as np

from gainsmith.arrays import Array, ComplexArray

Response = Callable[[Array], ComplexArray]
Gain = Callable[[ComplexArray], Array]

_ZOOM = np.linspace(0.0, 1.0, 17)
_MAX_SCALINGS = 30


def largest_gain(matrices: ComplexArray) -> Array:
    """Return each matrix's largest singular value."""
    if matrices.shape[-1] == 1:
        return np.abs(matrices[:, 0, 0])
    return np.sqrt(np.linalg.eigvalsh(matrices.conj().mT @ matrices)[:, -1])


def peak(response: Response, gain: Gain, grid: Array, values: Array) -> tuple[float, float]:
    """Return the highest gain and its frequency, by zooming in on the best maxima of a grid."""
    padded = np.concatenate([[0.0], values, [0.0]])
    tops = np.flatnonzero(
        (values >= padded[:-2]) & (values >= padded[2:]) & (values > 0.9 * values.max())
    )
    tops = tops[np.argsort(-values[tops])[:4]]
    low, high = grid[np.maximum(tops - 1, 0)], grid[np.minimum(tops + 1, len(grid) - 1)]
    rows = np.arange(len(tops))
    for _ in range(3):
        points = low[:, None] + (high - low)[:, None] * _ZOOM
        found = gain(response(points.ravel())).reshape(points.shape)
        best = found.argmax(1)
        low, high = points[rows, np.maximum(best - 1, 0)], points[rows, np.minimum(best + 1, 16)]
    if values.max() > found.max():
        return float(values.max()), float(grid[values.argmax()])
    return float(found.max()), float(points.flat[found.argmax()])


def _scaled(matrices: ComplexArray, logs: Array) -> ComplexArray:
    return matrices * np.exp(logs[..., :, None] - logs[..., None, :])


def _least_scaled(matrix: ComplexArray, logs: Array) -> tuple[float, Array]:
    """Return the least of `|D M D^-1|` over diagonal D, and log D. The problem is convex."""
    from scipy import optimize  # Slow to import, and one or two inputs never need it.

    def cost(logs: Array) -> tuple[float, Array]:
        left, values, right = np.linalg.svd(_scaled(matrix, logs))
        return float(np.log(values[0] + 1e-300)), np.abs(left[:, 0]) ** 2 - np.abs(right[0]) ** 2

    bounds, options = [(-40.0, 40.0)] * len(logs), {"ftol": 1e-9, "gtol": 1e-5, "maxcor": 30}
    found = optimize.minimize(
        cost, logs, jac=True, method="L-BFGS-B", bounds=bounds, options=options
    )
    return float(np.exp(found.fun)), found.x


def _least_scaled_pairs(matrices: ComplexArray) -> Array:
    """Return that least for each 2 by 2 matrix: D then gives the two off its diagonal one size."""
    even = matrices.copy()
    even[:, 0, 1] = even[:, 1, 0] = np.sqrt(matrices[:, 0, 1] * matrices[:, 1, 0])
    return largest_gain(even)


def structured_peak(response: Response, grid: Array, matrices: ComplexArray) -> tuple[float, float]:
    """Return the peak of the usual upper bound on mu, for a complex gain in each channel."""
    if matrices.shape[-1] <= 2:
        gain = largest_gain if matrices.shape[-1] == 1 else _least_scaled_pairs
        return peak(response, gain, grid, gain(matrices))
    squares, logs = np.abs(matrices) ** 2, np.zeros(matrices.shape[:2])
    squares += 1e-24 * squares.max()
    squares *= 1.0 - np.eye(matrices.shape[1])
    for _ in range(8):  # Osborne's balancing is nearly the best scaling.
        scaled = _scaled(squares, 2.0 * logs).real
        logs += 0.15 * np.log(scaled.sum(1) / scaled.sum(2))
    upper, solved = largest_gain(_scaled(matrices, logs)), 0.0
    for _ in range(_MAX_SCALINGS):  # Each best scaling lowers the bound at other frequencies too.
        if upper[index := int(upper.argmax())] <= solved * (1.0 + 1e-5):
            break
        value, own = _least_scaled(matrices[index], logs[index])
        if value > solved:
            solved, best, start = value, index, own
        rivals = upper > solved
        upper[rivals] = np.minimum(upper[rivals], largest_gain(_scaled(matrices[rivals], own)))
        upper[index] = value
    else:
        return float(upper.max()), float(grid[upper.argmax()])
    if best in (0, len(grid) - 1):
        return solved, float(grid[best])
    points, values = grid[best - 1 : best + 2].tolist(), [0.0, solved, 0.0]
    values[::2] = [_least_scaled(matrices[best + side], start)[0] for side in (-1, 1)]
    for _ in range(3):  # Parabolas through the best three.
        (a, b, c), (fa, fb, fc) = (np.take(x, np.argsort(values)[-3:]) for x in (points, values))
        left, right = (b - a) * (fb - fc), (b - c) * (fb - fa)
        if max(fa, fb) > fc * (1.0 - 1e-6) or left == right:
            break
        top = b - 0.5 * ((b - a) * left - (b - c) * right) / (left - right)
        points.append(min(max(top, points[0]), points[2]))
        values.append(_least_scaled(response(np.array(points[-1:]))[0], start)[0])
    return max(values), points[int(np.argmax(values))]

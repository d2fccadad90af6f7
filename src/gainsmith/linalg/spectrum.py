"""The spectrum of a Hessian, in units that do not depend on the parameters' own."""

import math

import numpy as np

from gainsmith.arrays import Array
from gainsmith.linalg.dense import call
from gainsmith.linalg.jit import entry

_VECTORS, _LOWER = ord("V"), ord("L")
# The Hessian of -1 / sqrt(cost): near a pole the cost's own would take many short steps.
_BEND = 1.5


@entry
def scaled_spectrum(
    cost: float, gradient: Array, curvatures: Array
) -> tuple[tuple[Array, Array, Array, float], float]:
    """Return the spectrum of `hessian / cost - 1.5 gg' / cost^2`, and the gap.

    `curvatures` holds a metric, which sets the units, and the Hessian. The gap is the share of
    the cost that Newton's step promises.
    """
    n = len(gradient)
    unit, sizes, slopes = np.empty(n), np.empty(n), np.zeros(n)
    vectors, moves, work = np.empty((n, n)), np.empty((n, n)), np.empty(40 * n + 1)
    for i in range(n):
        size = max(curvatures[0, i, i], abs(curvatures[1, i, i])) + gradient[i] ** 2 / cost
        unit[i] = 1.0 / math.sqrt(size) if size > 0.0 else 0.0
    for i in range(n):
        for j in range(n):
            value = curvatures[1, i, j] - _BEND * gradient[i] * (gradient[j] / cost)
            vectors[i, j] = value * unit[i] * unit[j]
    if n and call("dsyev", (_VECTORS, _LOWER, n, vectors, n, sizes, work, len(work))) != 0:
        return (moves, sizes, slopes, math.nan), math.nan
    gap, squares, root = 0.0, 0.0, math.sqrt(cost)
    for k in range(n):
        for i in range(n):
            moves[i, k] = vectors[k, i] * unit[i] * root
            slopes[k] += moves[i, k] * gradient[i] / cost
        sizes[k] = abs(sizes[k]) + 1e-13
        squares += slopes[k] ** 2
        gap += 0.5 * slopes[k] ** 2 / sizes[k]
    return (moves, sizes, slopes, math.sqrt(squares)), gap

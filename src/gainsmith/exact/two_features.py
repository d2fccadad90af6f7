"""Scalar policies `u = theta1 x + theta2 h(x)`, which are linear in theta but not in x."""

import math

import numpy as np
from numpy.polynomial import legendre
from numpy.typing import ArrayLike

from gainsmith.arrays import Array
from gainsmith.errors import InputError
from gainsmith.linalg.jit import entry
from gainsmith.problem.inputs import MAX_ENTRY, number, real_array

_DISCOUNT = 0.9
_NODES, _SHARES = legendre.leggauss(32)
_GRID = np.linspace(-9.0, 9.0, 121)


def _pair(theta: ArrayLike) -> Array:
    if (pair := real_array("theta", theta).ravel()).size != 2:
        raise InputError(f"theta has {pair.size} entries; expected two")
    return pair


def trap_feature(x: ArrayLike, slope: float = 20.0) -> Array:
    """Return `h(x) = tanh(x^2) tanh(slope (x - 1))`."""
    return np.tanh(np.square(x)) * np.tanh(slope * (np.asarray(x) - 1.0))


def trap(theta: ArrayLike, slope: float = 20.0) -> tuple[float, Array]:
    """Return the cost and gradient of a landscape with a spurious local minimum.

    The plant is `x+ = u`, with unit weights, discount 0.9, x0 uniform in [2, 4] and
    `h = trap_feature`. The global minimum is 28/3, at zero; the other is near (0.0012, 0.9915).
    """
    first, second = _pair(theta)
    total = _trap(first, second, float(slope), _NODES + 3.0, 0.5 * _SHARES)
    return (float(total[0]), total[1:]) if np.isfinite(total).all() else (math.inf, total[1:])


@entry
def _trap(first: float, second: float, slope: float, starts: Array, chances: Array) -> Array:
    total = np.zeros(3)
    for node in range(len(starts)):
        x, weight, by_first, by_second = starts[node], chances[node], 0.0, 0.0
        for _ in range(100):
            even, odd = math.tanh(x * x), math.tanh(slope * (x - 1.0))
            h = even * odd
            turn = first + second * (
                2.0 * x * (1.0 - even**2) * odd + slope * even * (1.0 - odd**2)
            )
            u, next_first, next_second = (
                first * x + second * h,
                x + turn * by_first,
                h + turn * by_second,
            )
            total[0] += weight * (x * x + u * u)
            total[1] += 2.0 * weight * (x * by_first + u * next_first)
            total[2] += 2.0 * weight * (x * by_second + u * next_second)
            x, weight, by_first, by_second = u, weight * _DISCOUNT, next_first, next_second
            if abs(x) + abs(by_first) + abs(by_second) < 1e-12:
                break
    return total


def noisy_tanh(theta: ArrayLike, sigma: float = 0.5) -> tuple[float, Array]:
    """Return the cost and gradient of `u ~ N(theta1 x + theta2 tanh x, sigma^2)`, by quadrature.

    The plant is `x+ = x + u`, with unit weights, discount 0.9 and x0 standard normal. The optimum
    is (-0.588403, 0). The grid ends at 9, so the loop should be well inside stability.
    """
    sigma, x = number("sigma", sigma, "at least 0.2", 0.2, MAX_ENTRY), _GRID
    features = np.column_stack([x, np.tanh(x)])
    mean = features @ _pair(theta)
    scores = (x - np.clip(x + mean, x[0], x[-1])[:, None]) / sigma
    step, start = np.exp(-0.5 * scores**2), np.exp(-0.5 * x**2)
    step /= step.sum(1, keepdims=True)
    inverse = np.linalg.inv(np.eye(len(x)) - _DISCOUNT * step)
    value, visits = inverse @ (x**2 + mean**2 + sigma**2), start @ inverse / start.sum()
    ahead = (step * (scores - (step * scores).sum(1, keepdims=True))) @ value / sigma
    return float(start @ value / start.sum()), (
        visits * (2.0 * mean + _DISCOUNT * ahead)
    ) @ features

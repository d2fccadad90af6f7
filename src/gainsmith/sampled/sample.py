"""Batches of gradient samples, pooled into one noisy point."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from gainsmith.arrays import Array
from gainsmith.sampled.episodes import Episodes


class Batch(NamedTuple):
    """Samples of the cost and gradient; the metric summed over so many steps; and `sizes_of`."""

    costs: Array
    gradients: Array
    metric: Array
    steps: float
    sizes: Array


class Pooled(NamedTuple):
    """The mean of `[cost, gradient]` and its covariance, the mean metric, and the growth rate."""

    mean: Array
    covariance: Array
    metric: Array
    growth: float


def pooled(batches: Iterable[Batch]) -> Pooled:
    """Pool batches in memory that does not grow with their number."""
    sums: list[Array] = []
    for batch in batches:
        rows = np.column_stack([batch.costs, batch.gradients])
        if not sums:
            origin = rows.mean(0)  # Sums about it keep their digits.
        rows -= origin
        counts = np.array([len(rows), batch.steps])
        parts = [rows.sum(0), rows.T @ rows, batch.metric, batch.sizes, counts]
        sums = [a + b for a, b in zip(sums, parts, strict=True)] if sums else parts
    total, moments, metric, sizes, (count, steps) = sums
    covariance = (moments - np.outer(total, total) / count) / (count * max(count - 1, 1))
    return Pooled(origin + total / count, covariance, metric / max(steps, 1e-300), growth_of(sizes))


def sizes_of(episodes: Episodes) -> Array:
    """Return the summed squared size of the signals at each time, and how many episodes ran."""
    running = np.arange(episodes.tape.shape[1]) <= episodes.lengths[:, None]
    unit = np.abs(episodes.signals[:, :3]).mean((0, 1)) + 1e-300
    scaled = episodes.signals / unit
    squares = np.einsum("eti,eti->et", scaled, scaled)
    return np.array([(squares * running).sum(0), running.sum(0)])


def growth_of(sizes: Array) -> float:
    """Return the rate at which the signals grow, over the later half of the time."""
    end = int((sizes[1] >= 0.5 * sizes[1, 0]).sum()) - 1
    levels = np.log(sizes[0, : end + 1] / sizes[1, : end + 1] + 1e-300)
    return float(0.5 * (levels[end] - levels[end // 2]) / max(end - end // 2, 1))


@dataclass
class Sample:
    """One policy at one shift, as episodes measured it."""

    parameters: Array
    shift: float
    cost: float
    cost_error: float
    gradient: Array
    gradient_covariance: Array
    metric: Array
    headroom: float

    @property
    def gradient_error(self) -> Array:
        """The standard errors of the gradient."""
        return np.sqrt(np.abs(self.gradient_covariance.diagonal()))

    @cached_property
    def _inverse(self) -> Array:
        scale = np.outer(*[self.metric.diagonal() ** -0.5] * 2)
        return np.linalg.pinv(np.nan_to_num(self.metric * scale), hermitian=True) * scale

    def natural_gradient(self) -> Array:
        """Return the gradient under the Fisher metric."""
        return self._inverse @ self.gradient

    @property
    def gap(self) -> float:
        """The signal; or infinity while the loop grows nearly as fast as the discount allows."""
        return math.inf if self.headroom < 0.1 * self.shift else self.signal

    @cached_property
    def signal(self) -> float:
        """The gradient's estimated squared length, as a multiple of its noise's."""
        noise = float(np.vdot(self._inverse, self.gradient_covariance)) + 1e-300
        return float(self.gradient @ self.natural_gradient()) / noise - 1.0

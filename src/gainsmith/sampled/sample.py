"""Batches of gradient samples, pooled into one noisy point."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from gainsmith.arrays import Array
from gainsmith.sampled.episodes import Episodes
from gainsmith.sampled.metric import Spread

_MAX_GROUPS = 256


class Batch(NamedTuple):
    """Samples of the cost and gradient; a gram summed over so many steps; and any `sizes_of`."""

    costs: Array
    gradients: Array
    gram: Array
    steps: float
    sizes: Array | None


class Pooled(NamedTuple):
    """The mean of `[cost, gradient]`; rows whose gram is its covariance; and the other means."""

    mean: Array
    errors: Array
    gram: Array
    growth: float


def pooled(batches: Iterable[Batch]) -> Pooled:
    """Pool batches in memory that does not grow with their number."""
    groups: Any = None  # Sums of samples, each after its count.
    gram: Any = 0.0
    sizes: Any = None
    steps = 1e-300
    for batch in batches:
        rows = np.empty((len(batch.costs), 2 + batch.gradients.shape[1]))
        rows[:, 0], rows[:, 1], rows[:, 2:] = 1.0, batch.costs, batch.gradients
        groups = rows if groups is None else np.vstack([groups, rows])
        while len(groups) > _MAX_GROUPS:
            groups, spare = np.array_split(groups, 2)
            groups[: len(spare)] += spare
        gram, steps = gram + batch.gram, steps + batch.steps
        sizes = batch.sizes if sizes is None else sizes + batch.sizes
    total, size = groups.sum(0), len(groups)
    mean, scale = total[1:] / total[0], math.sqrt(size / max(size - 1, 1)) / total[0]
    errors = (groups[:, 1:] - groups[:, :1] * mean) * scale
    return Pooled(mean, errors, gram / steps, 0.0 if sizes is None else growth_of(sizes))


def sizes_of(episodes: Episodes) -> Array:
    """Return the summed squared size of the signals at each time, and how many episodes ran."""
    signals = episodes.signals
    running = np.arange(signals.shape[1]) <= episodes.lengths[:, None]
    scaled = signals / (np.abs(signals[:, :3]).mean((0, 1)) + 1e-300)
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
    errors: Array
    """Rows whose gram is the gradient's covariance."""
    metric: Any
    """A `Metric`. It and `gradient_covariance` stand in for the matrices that a step rule takes."""
    headroom: float

    @property
    def gradient_covariance(self) -> Any:
        """The covariance of the gradient."""
        return Spread(self.errors)

    @property
    def gradient_error(self) -> Array:
        """The standard errors of the gradient."""
        return np.linalg.norm(self.errors, axis=0)

    @cached_property
    def _whitened(self) -> Array:
        return self.metric.whitened(self.gradient)

    def natural_gradient(self) -> Array:
        """Return the gradient under the Fisher metric."""
        return self.metric.moves(self._whitened)

    @property
    def gap(self) -> float:
        """The signal; or infinity while the loop grows nearly as fast as the discount allows."""
        return math.inf if self.headroom < 0.1 * self.shift else self.signal

    @cached_property
    def signal(self) -> float:
        """The gradient's estimated squared length, as a multiple of its noise's."""
        noise = self.metric.whitened(self.errors).ravel()
        return float(self._whitened @ self._whitened / (noise @ noise + 1e-300)) - 1.0

"""The plain REINFORCE and PGT estimates, summed in compiled code in constant memory.

They have no fitted baseline, since the bounds on their error assume none.
"""

from dataclasses import dataclass

import numpy as np

from gainsmith.arrays import Array
from gainsmith.linalg.jit import entry


@dataclass
class Moments:
    """Sums of samples and of their squares, by parameter; and the extremes that were seen.

    `extremes` has the lowest and the highest cost, then each feature's largest size.
    """

    sums: Array
    extremes: Array
    count: int = 0

    @classmethod
    def empty(cls, actions: int, features: int) -> "Moments":
        """Return sums of nothing."""
        return cls(
            np.zeros((2, actions, features)), np.append([np.inf, -np.inf], np.zeros(features))
        )

    @property
    def mean(self) -> Array:
        """The estimate."""
        return self.sums[0].ravel() / self.count

    @property
    def variance(self) -> Array:
        """The sample variance."""
        spread = self.sums[1].ravel() - self.count * self.mean**2
        return np.maximum(spread, 0.0) / max(self.count - 1, 1)

    def add(self, columns: tuple[Array, Array], kicks: Array, recipe: "Recipe") -> None:
        """Add episodes, which lie along the last axis of the features, costs and kicks."""
        features, costs = columns
        self.count += costs.shape[1]
        low, high, sizes = (
            costs.min(),
            costs.max(),
            np.maximum(features.max((0, 2)), -features.min((0, 2))),
        )
        self.extremes[0] = np.minimum(self.extremes[0], low)
        self.extremes[1:] = np.maximum(self.extremes[1:], np.append(high, sizes))
        _accumulate(
            features,
            kicks,
            costs,
            recipe.weights,
            recipe.middle,
            recipe.whole,
            recipe.clips,
            self.sums,
        )


@dataclass(frozen=True)
class Recipe:
    """How to form a sample.

    `weights` is `discount^t / sigma`, `middle` is taken off each cost, `whole` means REINFORCE,
    and `clips` limits each feature's samples.
    """

    weights: Array
    middle: float
    whole: bool
    clips: Array


@entry
def normals(rng: np.random.Generator, shape: tuple[int, int, int]) -> Array:
    """Return standard normal draws. Compiled, the same generator is three times as fast."""
    return rng.standard_normal(shape)


@entry
def _accumulate(
    features: Array,
    kicks: Array,
    costs: Array,
    weights: Array,
    middle: float,
    whole: bool,
    clips: Array,
    sums: Array,
) -> None:
    steps, count = costs.shape
    score, sample = np.empty(count), np.empty(count)
    for i in range(kicks.shape[1]):
        for j in range(features.shape[1]):
            score[:], sample[:] = 0.0, 0.0
            for t in range(steps):
                kick, feature, cost, weight = kicks[t, i], features[t, j], costs[t], weights[t]
                for e in range(count):
                    score[e] += kick[e] * feature[e]
                    sample[e] += weight * (cost[e] - middle) * (1.0 if whole else score[e])
            for e in range(count):
                value = min(max(sample[e] * (score[e] if whole else 1.0), -clips[j]), clips[j])
                sums[0, i, j] += value
                sums[1, i, j] += value * value

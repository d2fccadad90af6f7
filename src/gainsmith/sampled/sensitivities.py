"""How each step's mean action moves with the parameters searched, in units of the noise."""

import itertools
from functools import cached_property
from typing import Protocol

import numpy as np

from gainsmith.arrays import Array, BoolArray
from gainsmith.policies.policy import Policy
from gainsmith.sampled.episodes import Episodes
from gainsmith.sampled.searched import Searched


class Sensitivities(Protocol):
    """A matrix J, inputs by parameters, for each step. It is zero past an episode's end."""

    def gram(self, weights: Array) -> Array:
        """Return the sum of `weight J'J` over all steps, or the signals' factor of it."""

    def summed(self, kicks: Array, weights: Array) -> Array:
        """Return each episode's sum of `weight kick'J`."""


def sensitivities(
    searched: Searched, policy: Policy, root: Array, episodes: Episodes
) -> Sensitivities:
    """Return those of a policy, under noise with this root."""
    kind = _Dense if policy.form.hidden else _Linear
    return kind(searched, policy, np.asarray(np.linalg.inv(root), np.float64), episodes)


def _weighted_gram(rows: Array, weights: Array) -> Array:
    """Return the weighted sum of each row's outer product. The last axis runs along a row."""
    flat = (rows * np.sqrt(weights)[..., None]).reshape(-1, rows.shape[-1])
    return flat.T @ flat


class _Dense:
    def __init__(self, searched: Searched, policy: Policy, unit: Array, episodes: Episodes) -> None:
        self.live = episodes.live
        self.moves = unit @ policy.jacobian(episodes.signals[:, :-1][self.live])[..., searched.free]

    def gram(self, weights: Array) -> Array:
        return _weighted_gram(self.moves, weights[self.live][:, None])

    def summed(self, kicks: Array, weights: Array) -> Array:
        taken, size = (kicks * weights[..., None])[self.live], self.moves.shape[2]
        ends = np.append(0, self.live.sum(1).cumsum())
        parts = itertools.starmap(slice, itertools.pairwise(ends))
        return np.array([taken[x].ravel() @ self.moves[x].reshape(-1, size) for x in parts])


class _Linear:
    """Of `u0 - K z`, whose J is a Kronecker product with `(-z, 1)`. It is never formed."""

    def __init__(self, searched: Searched, policy: Policy, unit: Array, episodes: Episodes) -> None:
        self.searched, self.unit, self.live = searched, unit, episodes.live
        self.signals = episodes.signals[:, :-1]

    @cached_property
    def terms(self) -> Array:
        """`(-z, 1)`, by term, episode and time."""
        terms = np.empty((self.signals.shape[2] + 1, *self.live.shape))
        np.negative(self.signals.transpose(2, 0, 1), out=terms[:-1])
        terms[-1] = 1.0
        return terms

    def gram(self, weights: Array) -> Array:
        searched, (inputs, signals) = self.searched, self.searched.places
        flat = self.terms.reshape(len(self.terms), -1)
        weights = (weights * self.live).ravel()
        gram = (flat if (weights == 1.0).all() else flat * weights) @ flat.T
        if searched.factored:
            size = len(signals) // len(self.unit)
            return gram[:size, :size]
        return (self.unit.T @ self.unit)[inputs][:, inputs] * gram[signals][:, signals]

    def summed(self, kicks: Array, weights: Array) -> Array:
        pushes = kicks.transpose(2, 0, 1) * (weights * self.live)
        sums = pushes.transpose(1, 0, 2) @ self.terms.transpose(1, 2, 0)
        return (self.unit.T @ sums)[:, *self.searched.places]


class WithNoise:
    """A mean's sensitivities, followed by the scores of the lower triangle of the noise's root."""

    def __init__(self, mean: Sensitivities, root: Array, kicks: Array, live: BoolArray) -> None:
        excess = kicks[..., :, None] * kicks[..., None, :] - np.eye(len(root))
        self.mean = mean
        self.scores = (np.linalg.inv(root).T @ excess)[..., *np.tril_indices(len(root))]
        self.scores *= live[..., None]

    def gram(self, weights: Array) -> Array:
        """Return the two parts' grams, on the diagonal."""
        size = self.scores.shape[2]
        gram = np.pad(self.mean.gram(weights), (0, size))
        gram[-size:, -size:] = _weighted_gram(self.scores, weights)
        return gram

    def summed(self, kicks: Array, weights: Array) -> Array:
        """Return the two parts' sums, side by side."""
        own = np.einsum("etp,et->ep", self.scores, weights)
        return np.hstack([self.mean.summed(kicks, weights), own])

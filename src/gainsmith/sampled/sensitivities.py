"""How each step's mean action moves with a policy's parameters, in units of the noise."""

import itertools
from typing import Protocol

import numpy as np

from gainsmith.arrays import Array, IntArray
from gainsmith.policies.policy import Policy
from gainsmith.sampled.episodes import Episodes


class Sensitivities(Protocol):
    """A matrix J, inputs by parameters, for each step. It is zero past an episode's end."""

    def metric(self, weights: Array) -> Array:
        """Return the sum of `weight J'J` over all steps."""

    def summed(self, pushes: Array) -> Array:
        """Return each episode's sum of `push'J`."""


def sensitivities(policy: Policy, free: IntArray, root: Array, episodes: Episodes) -> Sensitivities:
    """Return those of the `free` parameters, under noise with this root."""
    kind = _Dense if policy.form.hidden else _Factored
    return kind(policy, free, np.asarray(np.linalg.inv(root), np.float64), episodes)


def weighted_gram(rows: Array, weights: Array) -> Array:
    """Return the weighted sum of each row's outer product. The last axis runs along a row."""
    flat = (rows * np.sqrt(weights)[..., None]).reshape(-1, rows.shape[-1])
    return flat.T @ flat


class _Dense:
    def __init__(self, policy: Policy, free: IntArray, unit: Array, episodes: Episodes) -> None:
        self.live = episodes.live
        self.moves = unit @ policy.jacobian(episodes.signals[:, :-1][self.live])[:, :, free]

    def metric(self, weights: Array) -> Array:
        return weighted_gram(self.moves, weights[self.live][:, None])

    def summed(self, pushes: Array) -> Array:
        taken, size = pushes[self.live], self.moves.shape[2]
        ends = np.append(0, self.live.sum(1).cumsum())
        parts = itertools.starmap(slice, itertools.pairwise(ends))
        return np.array([taken[x].ravel() @ self.moves[x].reshape(-1, size) for x in parts])


class _Factored:
    """Of `u0 - K z`, whose J is a Kronecker product with `(-z, 1)`. It is never formed."""

    def __init__(self, policy: Policy, free: IntArray, unit: Array, episodes: Episodes) -> None:
        (_, m, d), live = policy.form[:3], episodes.live
        self.unit, self.rows = unit, np.empty((*live.shape, d + 1))
        np.negative(episodes.signals[:, :-1], out=self.rows[..., :d])
        self.rows[..., d] = 1.0
        self.rows[~live] = 0.0
        self.input = np.append(np.repeat(np.arange(m), d), np.arange(m))[free]
        self.signal = np.append(np.tile(np.arange(d), m), np.full(m, d))[free]

    def metric(self, weights: Array) -> Array:
        inputs, signals = self.unit.T @ self.unit, weighted_gram(self.rows, weights)
        return inputs[self.input][:, self.input] * signals[self.signal][:, self.signal]

    def summed(self, pushes: Array) -> Array:
        return (self.unit.T @ (pushes.mT @ self.rows))[:, self.input, self.signal]

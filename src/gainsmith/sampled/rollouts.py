"""The cost of a policy as rollouts measure it: an objective for the two loops."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy import linalg

from gainsmith.arrays import Array
from gainsmith.optim.schedule import discount_of
from gainsmith.policies.policy import Policy
from gainsmith.sampled.episodes import Episodes
from gainsmith.sampled.estimators import Estimator, actor_critic, discounted
from gainsmith.sampled.runner import Runner
from gainsmith.sampled.sample import Batch, Sample, growth_of, pooled, sizes_of
from gainsmith.sampled.searched import Searched
from gainsmith.sampled.sensitivities import sensitivities, weighted_gram
from gainsmith.sampled.trials import Draw, Trials

_REACH = 4.0  # An episode lasts until the discount has fallen to exp(-4).
_FIRST_SHIFT = 0.1


@dataclass
class Rollouts:
    """The objective. With no estimator, it takes two-point differences of the parameters.

    `probe` is the divergence of each of those points from their middle, under `metric`, which is
    then a running mean: one batch may leave it nearly singular, and the probes wild.
    """

    runner: Runner
    searched: Searched
    estimator: Estimator | None
    trials: Trials
    anneals: bool | None = True
    probe: float = 0.02
    effort: float = 1.0
    metric: Array | None = None

    def length(self, shift: float) -> int:
        """Return the steps of an episode that matter at this shift."""
        return min(self.runner.horizon, max(3, math.ceil(_REACH / (2.0 * shift + 1e-300))))

    def first_shift(self, parameters: Array, target: float) -> float:
        """Return a shift above the policy's growth rate.

        If `anneals` is None, a policy that stays bounded and never falls starts at the target.
        """
        runner, (policy, root) = self.runner, self.searched.unpack(parameters)

        def probe(length: int) -> Episodes:
            noise = runner.rng.standard_normal((runner.whole(8), length, len(root))) @ root.T
            return runner.run(policy, np.full(len(noise), length), noise=noise)

        if self.anneals is None:
            whole = probe(runner.horizon)
            if not whole.fell.any() and growth_of(sizes_of(whole)) < 1.0 / runner.horizon:
                return target
        elif not self.anneals:
            return target
        growth = growth_of(sizes_of(probe(self.length(2.0 * _FIRST_SHIFT))))
        return max(target, _FIRST_SHIFT, 1.5 * growth)

    def at(self, parameters: Array, shift: float, ceiling: float = math.inf) -> Sample:
        """Measure a policy on fresh episodes."""
        batches = self._differences if self.estimator is None else self._scored
        mean, covariance, metric, growth = pooled(batches(parameters, shift))
        metric = self.searched.damped(metric)
        if self.estimator is None and self.metric is not None:
            self.metric = metric = 0.5 * (self.metric + metric)
        # Episodes are finite, so even a growing loop leaves a little room.
        headroom = max(shift - max(growth, -1.0 / self.runner.horizon), 0.05 * shift)
        cost = float(mean[0]), math.sqrt(abs(covariance[0, 0]))
        return Sample(parameters, shift, *cost, mean[1:], covariance[1:, 1:], metric, headroom)

    def _scored(self, parameters: Array, shift: float) -> Iterator[Batch]:
        runner, searched, length = self.runner, self.searched, self.length(shift)
        policy, root = searched.unpack(parameters)
        discount, size, m = discount_of(shift), len(parameters), len(root)
        wanted = math.ceil(self.effort * max(16, (1500 + 10 * size) / length))
        for count in runner.chunks(policy, wanted, length, size * m // 4):
            kicks = runner.rng.standard_normal((count, length, m))
            episodes = runner.run(policy, np.full(count, length), noise=kicks @ root.T)
            episodes.costs[:] -= searched.bonus(root) * episodes.live
            yield self._batch(episodes, root, kicks, discount)

    def _batch(self, episodes: Episodes, root: Array, kicks: Array, discount: float) -> Batch:
        assert self.estimator is not None
        searched, live, m = self.searched, episodes.live, len(root)
        timely = discounted(live, 1.0 if self.estimator is actor_critic else discount)
        moves = sensitivities(episodes.policy, searched.free, root, episodes)
        metric, spread, pull = moves.metric(timely), np.zeros((*live.shape, 0)), np.zeros(0)
        if searched.learned:
            lower, squares = np.tril_indices(m), kicks[..., :, None] * kicks[..., None, :]
            spread = (np.linalg.inv(root).T @ (squares - np.eye(m)))[..., *lower] * live[..., None]
            metric = linalg.block_diag(metric, weighted_gram(spread, timely))
            pull = searched.entropy * np.diag(1.0 / root.diagonal())[lower]

        def scores(weights: Array) -> Array:
            own = moves.summed(kicks * weights[..., None])
            return np.hstack([own, np.einsum("etp,et->ep", spread, weights)])

        gradients = self.estimator(episodes, scores, discount)
        gradients[:, len(searched.free) :] -= np.outer(timely.sum(1), pull)
        costs = discounted(episodes.charged_costs, discount).sum(1)
        return Batch(costs, gradients, metric, timely.sum(), sizes_of(episodes))

    def _differences(self, parameters: Array, shift: float) -> Iterator[Batch]:
        searched, trials, length = self.searched, self.trials, self.length(shift)
        (policy, root), size = searched.unpack(parameters), len(parameters)
        if self.metric is None:
            draw = trials.draw(policy, max(12, size // len(root)), length)
            summed, steps = self._metric_of(policy, root, trials.play(policy, draw), draw, shift)
            self.metric = searched.damped(summed / steps)
        scale = self.metric.diagonal() ** 0.5
        values, vectors = np.linalg.eigh(np.nan_to_num(self.metric / np.outer(scale, scale)))
        factor = scale[:, None] * vectors * np.sqrt(np.maximum(values, 1e-12))
        radius = math.sqrt(2.0 * self.probe)
        wanted = math.ceil(self.effort * min(max(12, size), 64))
        for count in self.runner.chunks(policy, wanted, length, size * len(root) // 4):
            draw = trials.draw(policy, count, length)
            directions = self.runner.rng.standard_normal((len(draw.caps), size))
            directions /= np.linalg.norm(directions, axis=1)[:, None]
            moves = np.zeros((len(directions), len(policy.parameters)))
            moves[:, searched.free] = radius * np.linalg.solve(factor.T, directions.T).T
            pair = [trials.play(policy, draw, policy.parameters + x) for x in (moves, -moves)]
            high, low = (trials.totals(x, draw, discount_of(shift)) for x in pair)
            slopes = (high - low) * size / (2.0 * radius)
            gradients = slopes[:, None] * directions[draw.played] @ factor.T
            metric, steps = self._metric_of(policy, root, pair[0], draw, shift)
            yield Batch(0.5 * (high + low), gradients, metric, steps, sizes_of(pair[0]))

    def _metric_of(
        self, policy: Policy, root: Array, episodes: Episodes, draw: Draw, shift: float
    ) -> tuple[Array, float]:
        """Return the metric summed over the episodes that held, and the steps they stand for."""
        held = draw.weights * ~episodes.fell
        weights = (held if held.any() else draw.weights)[:, None] * np.ones(episodes.live.shape)
        timely = discounted(weights, discount_of(shift))
        moves = sensitivities(policy, self.searched.free, root, episodes)
        return moves.metric(timely), float(timely.sum())

"""The cost of a policy as rollouts measure it: an objective for the two loops."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np

from gainsmith.arrays import Array
from gainsmith.optim.schedule import discount_of
from gainsmith.policies.policy import Policy
from gainsmith.sampled.episodes import Episodes
from gainsmith.sampled.estimators import Estimator, actor_critic, discounted
from gainsmith.sampled.metric import Metric
from gainsmith.sampled.runner import Runner
from gainsmith.sampled.sample import Batch, Sample, growth_of, pooled, sizes_of
from gainsmith.sampled.searched import Searched
from gainsmith.sampled.sensitivities import WithNoise, sensitivities
from gainsmith.sampled.sources import quick_normals
from gainsmith.sampled.trials import Draw, Trials

_REACH = 4.0  # An episode lasts until the discount has fallen to exp(-4).
_FIRST_SHIFT = 0.1
_FEWEST = 12  # Episodes, or pairs of them, in a batch.


@dataclass
class Rollouts:
    """The objective. With no estimator, it takes two-point differences of the parameters.

    `probe` is the divergence of each of those points from their middle, under `metric`, which is
    then a running mean: one batch may leave it nearly singular, and the probes wild. `effort`
    multiplies the size of a batch, up to `most_steps`.
    """

    runner: Runner
    searched: Searched
    estimator: Estimator | None
    trials: Trials
    anneals: bool | None = True
    probe: float = 0.02
    effort: float = 1.0
    metric: Array | None = None
    most_steps: float = math.inf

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
        policy, root = self.searched.unpack(parameters)
        batches = self._differences if self.estimator is None else self._scored
        mean, errors, gram, growth = pooled(batches(policy, root, shift))
        gram = self.searched.damped(gram)
        if self.estimator is None and self.metric is not None:
            self.metric = gram = 0.5 * (self.metric + gram)
        # Episodes are finite, so even a growing loop leaves a little room.
        headroom = max(shift - max(growth, -1.0 / self.runner.horizon), 0.05 * shift)
        cost = float(mean[0]), math.hypot(*errors[:, 0].tolist())
        gradient = mean[1:], errors[:, 1:]
        return Sample(parameters, shift, *cost, *gradient, self._metric(gram, shift), headroom)

    def _metric(self, gram: Array, shift: float) -> Metric:
        """Return a gram's metric, which tends to its diagonal if the probes are too few to span it.

        In the full metric they would be spent evenly, on directions that mostly matter little.
        """
        if self.estimator is None:
            lack = len(self.searched.free) / self._count(self.length(shift))
            if lack > 1.0:
                gram = (gram + (lack - 1.0) * np.diag(gram.diagonal())) / lack
        return Metric(*self.searched.input_factors, gram)

    def _wanted(self, length: int) -> tuple[float, int]:
        """Return the episodes, or pairs, in a batch at an effort of 1, and the steps of each."""
        size = len(self.searched.free)
        if self.estimator is None:
            return min(max(12, size), 64), 2 * length
        return max(16, (1500 + 10 * size) / length), length

    @property
    def usual_steps(self) -> float:
        """The steps in a batch of full episodes, at an effort of 1."""
        return math.prod(self._wanted(self.runner.horizon))

    def _count(self, length: int) -> int:
        usual, price = self._wanted(length)
        return math.ceil(min(self.effort * usual, max(self.most_steps / price, _FEWEST)))

    def _scored(self, policy: Policy, root: Array, shift: float) -> Iterator[Batch]:
        runner, searched, length = self.runner, self.searched, self.length(shift)
        for count in runner.chunks(policy, self._count(length), length, self._columns):
            kicks = quick_normals(runner.rng, (len(root), count, length))
            noise = root.dot(kicks.reshape(len(root), -1)).reshape(kicks.shape).transpose(1, 2, 0)
            episodes = runner.run(policy, np.full(count, length), noise=noise)
            if searched.entropy:
                episodes.costs[:] -= searched.bonus(root) * episodes.live
            yield self._batch(episodes, root, kicks.transpose(1, 2, 0), shift)

    @property
    def _columns(self) -> int:
        """About how many numbers a step needs beside its record."""
        _, m, d, _, hidden, _ = self.searched.policy.form
        return len(self.searched.free) * m // 4 if hidden else 2 * d

    def _batch(self, episodes: Episodes, root: Array, kicks: Array, shift: float) -> Batch:
        assert self.estimator is not None
        searched, live, discount = self.searched, episodes.live, discount_of(shift)
        timely = discounted(live, 1.0 if self.estimator is actor_critic else discount)
        moves = sensitivities(searched, episodes.policy, root, episodes)
        if searched.learned:
            moves = WithNoise(moves, root, kicks, live)
        gradients = self.estimator(episodes, partial(moves.summed, kicks), discount)
        if searched.learned:
            pull = searched.entropy * np.diag(1.0 / root.diagonal())[np.tril_indices(len(root))]
            gradients[:, len(searched.free) :] -= np.outer(timely.sum(1), pull)
        costs = discounted(episodes.charged_costs, discount).sum(1)
        sizes = sizes_of(episodes) if shift else None  # Only annealing needs them.
        return Batch(costs, gradients, moves.gram(timely), timely.sum(), sizes)

    def _differences(self, policy: Policy, root: Array, shift: float) -> Iterator[Batch]:
        searched, trials, length = self.searched, self.trials, self.length(shift)
        size, radius = len(searched.free), math.sqrt(2.0 * self.probe)
        if self.metric is None:
            draw = trials.draw(policy, max(12, size // len(root)), length)
            gram, steps = self._gram(trials.play(policy, draw), root, draw, shift)
            self.metric = searched.damped(gram / steps)
        metric, wanted = self._metric(self.metric, shift), self._count(length)
        for count in self.runner.chunks(policy, wanted, length, self._columns):
            draw = trials.draw(policy, count, length)
            directions = quick_normals(self.runner.rng, (len(draw.caps), size))
            directions *= radius / np.sqrt(np.vecdot(directions, directions))[:, None]
            moves = np.zeros((len(directions), len(policy.parameters)))
            moves[:, searched.free] = own = metric.moves(directions)
            pair = [trials.play(policy, draw, policy.parameters + x) for x in (moves, -moves)]
            high, low = (trials.totals(x, draw, discount_of(shift)) for x in pair)
            slopes = (high - low) * (size / (2.0 * radius**2))
            gradients = slopes[:, None] * (own[draw.played] @ metric)
            gram, steps = self._gram(pair[0], root, draw, shift)
            sizes = sizes_of(pair[0]) if shift else None
            yield Batch(0.5 * (high + low), gradients, gram, steps, sizes)

    def _gram(
        self, episodes: Episodes, root: Array, draw: Draw, shift: float
    ) -> tuple[Array, float]:
        """Return the gram summed over the episodes that held, and the steps they stand for."""
        held = draw.weights * ~episodes.fell
        weights = (held if held.any() else draw.weights)[:, None] * np.ones(episodes.live.shape)
        timely = discounted(weights, discount_of(shift))
        moves = sensitivities(self.searched, episodes.policy, root, episodes)
        return moves.gram(timely), float(timely.sum())

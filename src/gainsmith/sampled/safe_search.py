"""Safe policy gradient on a simulator: sample until a step is sure to help, then take it."""

import itertools
import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from gainsmith.arrays import Array
from gainsmith.errors import InputError
from gainsmith.optim.descent import descend
from gainsmith.optim.guarantees import CLIP, Setting, bernstein_error, chebyshev_size
from gainsmith.optim.protocols import Method
from gainsmith.optim.safe import Corollary44, Guaranteed, Proposal, Rule, Slope, deferred
from gainsmith.policies.policy import Policy
from gainsmith.sampled.moments import Moments, Recipe, normals
from gainsmith.sampled.runner import OutOfSteps, Runner

SAMPLES = ("auto", "bernstein", "proven", "lemma-5.5", "lemma-5.3")
MAX_EPISODES = 3_000_000
"""For one update. Past it, the gradient is too slight to be sure of, and the search ends."""
_MINI_BATCH = 1000
_CHUNK_STEPS = 40_000  # A chunk's arrays then stay in the cache.


@dataclass(frozen=True)
class Plan:
    """A safe search's settings. The setting's features end with the constant 1 if `offset`."""

    setting: Setting
    rule: Rule
    offset: bool
    samples: str = "auto"
    delta: float = 0.05
    batch: int | None = None
    updates: int = 1000


class _Unmeasured(NamedTuple):
    """A point whose gradient the step rule will sample, as far as it needs to."""

    parameters: Array
    shift: float = 0.0
    gap: float = math.inf


class Sampler:
    """The objective. Its parameters are `[-K u0]`, row by row: the papers' theta."""

    def __init__(self, runner: Runner, policy: Policy, plan: Plan) -> None:
        self.runner, self.template, self.plan, self.episodes = runner, policy, plan, 0
        setting, self.shape = plan.setting, (policy.form.inputs, policy.form.signals + plan.offset)
        self.rng = np.random.Generator(np.random.SFC64(runner.seed()))  # The fastest of NumPy's.
        self._latest: Array | None = None
        centred, self.sizes = plan.samples == "auto", setting.sizes(self.shape[1])
        self.scales = setting.scale(centred) * self.sizes / setting.M
        self.recipe = Recipe(
            setting.discount ** np.arange(runner.horizon) / setting.sigma,
            -0.5 * sum(setting.reward) * centred,
            plan.samples == "lemma-5.3",
            self.scales * (CLIP if plan.samples in SAMPLES[:2] else math.inf),
        )

    def start(self) -> Array:
        """Return the parameters of the policy as it stands."""
        return np.column_stack([-self.template.K, self.template.trim])[:, : self.shape[1]].ravel()

    def policy(self, parameters: Array) -> Policy:
        """Return the policy with these parameters."""
        rows, d = parameters.reshape(self.shape), self.template.form.signals
        trim = rows[:, d] if self.plan.offset else self.template.trim
        return replace(self.template, parameters=np.append(0.0 - rows[:, :d], trim))

    def at(self, parameters: Array, shift: float, ceiling: float = math.inf) -> Any:
        """Return a point, with no sampling."""
        return _Unmeasured(parameters)

    def first_shift(self, parameters: Array, target: float) -> float:
        """Return the target: bounded rewards need no annealing."""
        return target

    def sample(self, policy: Policy, moments: Moments, count: int) -> Array:
        """Add episodes until there are so many, and return the last chunk's features."""
        runner, sigma = self.runner, self.plan.setting.sigma
        while (missing := count - moments.count) > 0:
            size = runner.whole(min(missing, max(1, _CHUNK_STEPS // runner.horizon)))
            kicks = normals(self.rng, (runner.horizon, self.shape[0], size))
            features, costs = runner.columns(policy, kicks, sigma, self.plan.offset)
            moments.add((features, costs), kicks, self.recipe)
            self._check(moments.extremes)
        return features

    def _check(self, extremes: Array) -> None:
        (low, high), slack = self.plan.setting.reward, 1e-6 * self.plan.setting.span
        for reward in (-extremes[:2]).tolist():
            if not low - slack <= reward <= high + slack:
                early = "; steps after an episode's end count as 0" * (reward == 0.0)
                raise InputError(
                    f"a reward of {reward + 0.0:.6g} breaks the bounds ({low:g}, {high:g}), so no "
                    f"guarantee holds{early}"
                )
        for j in np.flatnonzero(~(extremes[2:] <= self.sizes * (1.0 + 1e-6)))[:1]:
            raise InputError(
                f"feature {j} reached {extremes[2 + j]:.6g} in size, which breaks its bound of "
                f"{self.sizes[j]:g}, so no guarantee holds"
            )

    def slope(self, point: _Unmeasured, update: int) -> Slope | None:
        """Sample until the rule is ready. Each look has its own share of the chance of failure."""
        plan, policy, moments = self.plan, self.policy(point.parameters), Moments.empty(*self.shape)
        for look in itertools.count(1):
            delta = plan.delta / (update * (update + 1) * (1 if plan.batch else look * (look + 1)))
            if plan.batch:
                count = plan.batch
            elif plan.samples == "bernstein":
                count = moments.count + _MINI_BATCH
            elif plan.samples == "auto":
                count = max(_MINI_BATCH, int(0.8 * self.episodes), int(1.25 * moments.count))
            else:  # Chebyshev's bound needs fresh episodes, whose number is fixed beforehand.
                count, moments = self._chebyshev_count(policy, delta), Moments.empty(*self.shape)
            if count > max(MAX_EPISODES, plan.batch or 0):
                break
            features = self.sample(policy, moments, count)
            self._latest = moments.mean
            slope = Slope(moments.mean, self._error(moments, delta), point.parameters, update)
            if plan.batch or plan.rule.ready(slope):
                self.episodes = moments.count
                if isinstance(plan.rule, Corollary44):
                    sizes, weights = np.abs(features), self.recipe.weights
                    moment = np.einsum("t,tie,tje->ij", weights / weights.sum(), sizes, sizes)
                    return slope._replace(moment=moment / features.shape[2])
                return slope
        return None

    def _chebyshev_count(self, policy: Policy, delta: float) -> int:
        """Return the episodes for errors of about a quarter of the latest gradient."""
        if self._latest is None:
            self.sample(policy, pilot := Moments.empty(*self.shape), 10 * _MINI_BATCH)
            self._latest = pilot.mean
        size, error = len(self._latest), 0.25 * float(np.linalg.norm(self._latest)) + 1e-100
        return chebyshev_size(
            self.plan.setting.variance(self.plan.samples) * size, error, delta / size
        )

    def _error(self, moments: Moments, delta: float) -> Array:
        plan, scales = self.plan, np.tile(self.scales, self.shape[0])
        if plan.samples in SAMPLES[:2]:
            return bernstein_error(moments.variance, scales, moments.count, delta / len(scales))
        variance = plan.setting.variance(plan.samples) * len(scales)
        return math.sqrt(variance / (delta * moments.count)) * scales / scales.max()


def search_safely(
    runner: Runner, policy: Policy, plan: Plan, keep: Callable[[Policy, Proposal, int], None]
) -> str:
    """Update for as long as that is safe, and return why it ended. `keep` hears of each update."""
    sampler = Sampler(runner, policy, plan)
    rule = Guaranteed(plan.rule, plan.setting, sampler.slope)

    def observe(point: Any) -> None:
        keep(sampler.policy(point.parameters), rule.proposals[-1], sampler.episodes)

    start, method = sampler.at(sampler.start(), 0.0), Method[Any](deferred, rule)
    try:
        descend(sampler, start, method, tolerance=0.0, max_steps=plan.updates, observe=observe)
    except OutOfSteps:
        return "the budget ran out"
    if len(rule.proposals) == plan.updates:
        return f"it made the {plan.updates:,} updates allowed"
    if plan.batch:
        return f"a batch of {plan.batch:,} episodes left no step sure to help; raise batch"
    return f"{MAX_EPISODES:,} episodes left no step sure to help, so the gradient is slight"

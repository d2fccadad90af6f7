"""The rollout methods: each is an estimator and a direction, annealed on the two loops."""

import contextlib
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from gainsmith.arrays import Array
from gainsmith.optim import directions
from gainsmith.optim.annealing import Schedule, anneal
from gainsmith.optim.protocols import Direction, Method
from gainsmith.policies.policy import Policy
from gainsmith.sampled import estimators
from gainsmith.sampled.episodes import Episodes
from gainsmith.sampled.rollouts import Rollouts
from gainsmith.sampled.runner import OutOfSteps, Runner
from gainsmith.sampled.sample import Sample
from gainsmith.sampled.searched import Searched
from gainsmith.sampled.step_rules import rule_for
from gainsmith.sampled.trials import Trials

METHODS: dict[str, tuple[estimators.Estimator | None, Direction[Any]]] = {
    "reinforce": (estimators.reinforce, directions.scaled_gradient),
    "gpomdp": (estimators.gpomdp, directions.scaled_gradient),
    "natural": (estimators.gpomdp, directions.natural),
    "actor-critic": (estimators.actor_critic, directions.natural),
    "two-point": (None, directions.natural),
}
_SCHEDULE = Schedule(
    stage_tolerance=0.3,
    final_tolerance=-math.inf,
    max_steps=400,
    max_stage_steps=25,
    max_stages=200,
    max_rise=1e100,
)
_PILOT_EPISODES, _PILOT_STEPS = 12, 6
_NOISE_SHARE = 0.3  # Of the limits, at most.


def pilot(runner: Runner, policy: Policy) -> tuple[Array, Episodes]:
    """Return a size of noise for each input that stirs the plant, and episodes played with it.

    It moves the observations by half their own spread within a few steps, if the limits allow.
    """
    m, count = policy.form.inputs, runner.whole(_PILOT_EPISODES)
    caps, seed = np.full(count, min(_PILOT_STEPS, runner.horizon)), runner.seed()
    highest = _NOISE_SHARE * 0.5 * np.diff(policy.limits, axis=0)[0]
    size = np.where(highest < math.inf, highest, 1.0)
    calm = runner.run(policy, caps, seed=seed)
    spread = _spread(calm)
    kicks = runner.rng.standard_normal((count, caps[0], m))
    for attempt in range(6):
        stirred = runner.run(policy, caps, seed=seed, noise=kicks * size)
        both = (calm.live & stirred.live)[..., None]
        moved = np.sqrt(
            (((stirred.observations - calm.observations)[:, 1:] * both) ** 2).mean((0, 1))
        )
        shares = moved[spread > 0.0] / spread[spread > 0.0]
        factor = 0.5 / max(shares.max(), 1e-4) if len(shares) else 1.0
        wanted = np.minimum(highest, factor * size)
        if attempt == 5 or (np.abs(np.log(wanted / size)) < 0.4).all():
            break
        size = wanted
    return size, stirred


def _spread(episodes: Episodes) -> Array:
    """Return how each observation differs between episodes; or in time, if they are all alike."""
    seen = episodes.observations[:, : episodes.lengths.max() + 1]
    rounding = 1e-9 * np.abs(seen).max((0, 1))
    between, in_time = seen.std(0).mean(0), seen[0].std(0)
    spread = between if (between > rounding).any() else in_time
    return np.where(spread > rounding, spread, 0.0)


def search(
    runner: Runner,
    searched: Searched,
    method: str,
    anneals: bool | None,
    keep: Callable[[Policy, float], None],
) -> None:
    """Improve a policy until its gradient is lost in noise. `keep` hears of each, and the shift."""
    estimator, direction = METHODS[method]
    objective = Rollouts(runner, searched, estimator, Trials(runner), anneals=anneals)
    rule = rule_for(objective)

    def observe(point: Sample) -> None:
        keep(searched.unpack(point.parameters)[0], point.shift)

    with contextlib.suppress(OutOfSteps):
        anneal(objective, searched.start(), 0.0, Method(direction, rule), _SCHEDULE, observe)

"""The arguments of `learn(method="safe")`, validated; and one gradient estimate on its own."""

from contextlib import ExitStack
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from gainsmith.api.learn_inputs import family_of, require_room, source_of
from gainsmith.arrays import Array
from gainsmith.errors import InputError
from gainsmith.optim.guarantees import Setting
from gainsmith.optim.safe import Constant, Smoothness, Tightest, rule_for
from gainsmith.policies.families import Gaussian, Mean
from gainsmith.policies.policy import Policy
from gainsmith.problem.inputs import choice, count, number, real_array
from gainsmith.sampled import shaping
from gainsmith.sampled.moments import Moments
from gainsmith.sampled.runner import Runner
from gainsmith.sampled.safe_search import SAMPLES, Plan, Sampler
from gainsmith.sampled.simulator import MAX_HORIZON


@dataclass(frozen=True, eq=False, kw_only=True)
class Bounds:
    """What you know of a task, which a safe search relies on and watches.

    Parameters
    ----------
    reward
        `(lowest, highest)` reward of a step. A reward is a negative cost.
    feature
        The largest size of each signal that the gain multiplies: one for all, or one for each.
    """

    reward: tuple[float, float]
    feature: ArrayLike


class SafeOptions(NamedTuple):
    """The keywords of `learn` that only the safe method takes, as the user gave them."""

    bounds: Any
    confidence: Any
    discount: Any
    step: Any
    samples: Any
    batch: Any
    updates: Any

    def refuse(self) -> None:
        """Raise if any was given."""
        for name, value in self._asdict().items():
            if value is not None:
                raise InputError(f"{name} is for method='safe'; give that too, or leave {name} out")


def plan_of(
    options: SafeOptions,
    mean: Mean,
    gaussian: Gaussian | None,
    root: Any,
    blank: Policy,
    runner: Runner,
) -> Plan:
    """Return the plan of a safe search from a policy."""
    bounds, (_, m, d, _, hidden, _) = options.bounds, blank.form
    if not isinstance(bounds, Bounds):
        raise InputError(
            "method='safe' guarantees nothing without bounds; give "
            "bounds=gs.Bounds(reward=(lowest, highest), feature=largest)"
        )
    if hidden or (gaussian and (gaussian.learned or gaussian.entropy)):
        raise InputError(
            "method='safe' needs a mean that is linear in its features, and fixed noise"
        )
    if not runner.declared_horizon:
        raise InputError("method='safe' needs the steps of an episode; give horizon")
    widths = np.diff(blank.limits, axis=0)[0]
    sigma = (0.25 * widths.min() if widths.min() < np.inf else 1.0) if root is None else root[0, 0]
    if root is not None and not np.allclose(root, sigma * np.eye(m), atol=0.0):
        raise InputError("method='safe' needs the same noise on every input; give one covariance")
    sizes, offset = real_array("feature", bounds.feature).ravel(), shaping.has_offset(mean)
    if len(sizes) not in (1, d):
        raise InputError(
            f"feature has {len(sizes)} bounds for {d} signals; expected the largest size of "
            "each, or one size for all, and not a range"
        )
    discount = 1.0 - 2.0 / max(runner.horizon, 4) if options.discount is None else options.discount
    setting = Setting(
        reward=bounds.reward,
        feature=np.append(sizes * np.ones(d), [1.0] * offset),
        sigma=float(sigma),
        discount=number("discount", discount, "a number above 0 and at most 1", 1e-300, 1.0),
        horizon=runner.horizon,
        width=float(widths[0]),
    )
    rule = rule_for("auto" if options.step is None else options.step)
    rule = Tightest(m) if isinstance(rule, Tightest) else rule
    if m > 1 and not isinstance(rule, Tightest | Smoothness | Constant):
        raise InputError(f"step={options.step!r} holds for one input only; leave step out")
    confidence = 0.95 if options.confidence is None else options.confidence
    return Plan(
        setting,
        rule,
        offset,
        choice("samples", options.samples or "auto", SAMPLES),
        1.0 - number("confidence", confidence, "a chance from 0.5 to below 1", 0.5, 1.0 - 1e-15),
        None if options.batch is None else count("batch", options.batch, 2, 10**10),
        1000 if options.updates is None else count("updates", options.updates, 1, 10**7),
    )


class Estimate(NamedTuple):
    """A sampled gradient of the cost in K, and the variance of one trajectory's sample."""

    gradient: Array
    variance: Array


def estimate(
    env: Any, K: ArrayLike, setting: Setting, episodes: int, estimator: str = "pgt", seed: int = 0
) -> Estimate:
    """Estimate the gradient for `u ~ N(-K y, sigma^2)` by plain "pgt" or "reinforce".

    Memory does not grow with the episodes. The setting's bounds are watched.
    """
    whole = choice("estimator", estimator, ("pgt", "reinforce")) == "reinforce"
    with ExitStack() as stack:
        source = source_of(env, None, stack)
        spaces, (mean, _, _) = source.spaces, family_of("linear", 1)
        policy = shaping.blank(mean, spaces, K, np.zeros(spaces.observations))
        horizon = setting.horizon or spaces.horizon
        require_room(policy, horizon and count("horizon", horizon, 1, MAX_HORIZON))
        runner = Runner(source, np.random.default_rng(seed), horizon)
        setting = replace(setting, horizon=runner.horizon)
        sampler = Sampler(
            runner, policy, Plan(setting, Tightest(), False, "lemma-5.3" if whole else "proven")
        )
        moments = Moments.empty(*sampler.shape)
        sampler.sample(policy, moments, count("episodes", episodes, 2, 10**12))
    return Estimate(-moments.mean.reshape(sampler.shape), moments.variance.reshape(sampler.shape))

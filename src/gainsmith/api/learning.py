"""One run of `learn`: which phases follow which, and the best policy so far."""

import contextlib
import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from gainsmith.api.learned import Update
from gainsmith.arrays import Array
from gainsmith.errors import InputError
from gainsmith.optim.safe import Proposal
from gainsmith.optim.schedule import discount_of, shift_of
from gainsmith.policies.families import Gaussian, Linear, Mean, Network
from gainsmith.policies.policy import Policy
from gainsmith.sampled import shaping
from gainsmith.sampled.explore import Explorer
from gainsmith.sampled.identify import Brief, Findings, start_centre
from gainsmith.sampled.polish import polished
from gainsmith.sampled.remarks import remarks
from gainsmith.sampled.runner import OutOfSteps, Runner
from gainsmith.sampled.safe_search import Plan, search_safely
from gainsmith.sampled.search import pilot, search
from gainsmith.sampled.synthesis import Design
from gainsmith.sampled.transitions import Transitions
from gainsmith.sampled.trials import Trials
from gainsmith.sampled.verify import Aim

CRITICS = ("critic", "lstdq")
_RACE_EPISODES = 8
_UNBUDGETED_POLISH = 300  # Episodes.
_WARM_SHARE, _WARM_STEPS = 0.2, 3000


@dataclass(frozen=True)
class Request:
    """What the user asked for, validated. `root` is that of a covariance, if one was given."""

    mean: Mean
    gaussian: Gaussian | None
    root: Array | None
    method: str
    weight: Array | None
    start: Any
    anneal: bool | None
    plans_check: bool
    safe: Plan | None = None


@dataclass
class Best:
    """The best policy so far, and how it came about."""

    policy: Policy
    steps: Callable[[], int]
    shift: float = 0.0
    history: list[Update] = field(default_factory=list)
    notes: tuple[str, ...] = ()
    aim: Aim = field(default_factory=Aim)

    def keep(self, policy: Policy, shift: float, *safe: Any) -> None:
        """Record a new best, with what a safe update adds."""
        self.policy, self.shift = policy, shift
        self.history.append(Update(self.steps(), discount_of(shift), policy.K, policy.trim, *safe))

    def found(self, findings: Findings) -> None:
        """Record a critic's design."""
        self.keep(findings.design.policy, findings.design.shift)
        self.notes = remarks(findings.design)
        frame = findings.design.frame
        self.aim = Aim(True, tuple(frame.free.tolist()), 1e-3 * frame.scale)


def learn_from(runner: Runner, request: Request, best: Best) -> None:
    """Run the method that was asked for."""
    if request.safe is not None:
        _safely(runner, request.safe, best)
    elif request.method in CRITICS:
        _by_critic(runner, request, best)
    elif request.method != "auto":
        _by_rollouts(runner, request, best, request.method, None)
    else:
        _by_both(runner, request, best)


def require_minimum(found: Design) -> None:
    """Refuse a cost that falls without end."""
    if found.cost.concave and len(found.model.rows) >= 50:
        raise InputError(
            "the cost is a quadratic with a maximum and no minimum; is its sign reversed? "
            "A cost is a negative reward"
        )


def with_covariance(policy: Policy, found: Design, request: Request) -> Policy:
    """Give a critic's policy its noise: under entropy, `V = (entropy / 2) G^-1`."""
    if request.gaussian is None:
        return policy
    scale = found.frame.input_scale
    if request.gaussian.learned:
        covariance = (
            0.5 * request.gaussian.entropy * np.linalg.inv(found.G) * np.outer(scale, scale)
        )
        return replace(policy, covariance=covariance)
    root = np.diag(scale) if request.root is None else request.root
    return replace(policy, covariance=root @ root.T)


def _explorer(
    runner: Runner, request: Request, family: Linear, start: Policy, best: Best
) -> Explorer:
    brief = Brief(family, start.limits, runner.horizon, request.weight, request.method == "lstdq")
    return Explorer(runner, brief, start, best.found, request.plans_check)


def _safely(runner: Runner, plan: Plan, best: Best) -> None:
    noise = plan.setting.sigma**2 * np.eye(best.policy.form.inputs)
    best.policy, shift = replace(best.policy, covariance=noise), shift_of(plan.setting.discount)

    def keep(policy: Policy, step: Proposal, episodes: int) -> None:
        best.keep(policy, shift, step.promise, step.size, episodes)

    if plan.samples == "lemma-5.5":
        best.notes += ("the proof of Lemma 5.5 has a gap, so the promises rest on a conjecture",)
    ending = search_safely(runner, best.policy, plan, keep)
    best.notes += (f"the search ended because {ending}",)


def _by_critic(runner: Runner, request: Request, best: Best) -> None:
    assert isinstance(request.mean, Linear)
    explorer = _explorer(runner, request, request.mean, best.policy, best)
    explorer.run()
    if explorer.findings is None:
        return
    require_minimum(explorer.findings.design)
    (found, rivals), trials = explorer.findings, Trials(runner)
    for rival in rivals:
        if trials.prefers(rival.policy, found.policy, _RACE_EPISODES):
            best.found(Findings(found := rival, []))
    if request.method == "critic":
        with runner.sharing(
            1.0, math.inf if runner.left < math.inf else _UNBUDGETED_POLISH * runner.horizon
        ):
            better = None
            with contextlib.suppress(np.linalg.LinAlgError):  # The model gives it no geometry.
                better = polished(runner, found, explorer.data, request.mean.offset)
        if better is not None:
            best.keep(better, 0.0)
            best.notes += ("rollouts improved the critic's policy measurably",)
    best.policy = with_covariance(best.policy, found, request)


def _by_both(runner: Runner, request: Request, best: Best) -> None:
    """Start a nonlinear policy from the linear solution, if that holds its set point."""
    blank, warm = best.policy, None
    if request.start is None and (not isinstance(request.mean, Network) or request.mean.warm):
        family, spaces = Linear(memory=0), runner.source.spaces
        start = shaping.blank(family, spaces, None, blank.setpoint)
        explorer = _explorer(runner, request, family, start, best)
        with runner.sharing(_WARM_SHARE if runner.left > _WARM_STEPS else 1.0, _WARM_STEPS):
            explorer.run()
        if explorer.findings is not None:
            warm = shaping.like(blank, best.policy, explorer.data.observations[-500:])
            best.keep(warm, best.shift)
            with contextlib.suppress(OutOfSteps):
                warm = warm if _holds(runner, warm) else None
    if warm is None:
        best.policy, best.notes, best.aim = blank, (), Aim()
    with runner.sharing(1.0 if warm is None else 0.8):
        _by_rollouts(runner, request, best, "actor-critic", warm)
    if warm is not None:
        trained, best.policy = best.policy, replace(warm, covariance=best.policy.covariance)
        improved = Trials(runner).prefers(trained, warm, 100)
        best.keep(trained if improved else best.policy, 0.0)
        outcome = "improved it measurably" if improved else "found nothing measurably better"
        best.notes += (f"the search began from the linear solution, and {outcome}",)


def _holds(runner: Runner, policy: Policy) -> bool:
    """Return whether nearly all episodes end at no more cost than they typically begin."""
    episodes = runner.run(policy, np.full(runner.whole(8), runner.horizon))
    last = episodes.costs[np.arange(len(episodes.tape)), episodes.lengths - 1]
    return bool(((last <= np.median(episodes.costs[:, 0])) & ~episodes.fell).mean() > 0.8)


def _by_rollouts(
    runner: Runner, request: Request, best: Best, method: str, warm: Policy | None
) -> None:
    policy, gaussian, offset = best.policy, request.gaussian, shaping.has_offset(request.mean)
    try:
        size, episodes = pilot(runner, policy)
        if offset and not policy.K.any() and request.start is None:
            policy = shaping.centred(policy, start_centre(Transitions.of(episodes)))
            size, episodes = pilot(runner, policy) if policy.centre.any() else (size, episodes)
    except OutOfSteps:
        return
    root = np.diag(size) if request.root is None else request.root
    signals = episodes.signals[:, 1:][episodes.live]
    if gaussian is not None:
        best.policy = policy = replace(policy, covariance=root @ root.T)
    searched = shaping.searched_from(policy, offset, signals, root, runner.rng)
    if gaussian is not None:
        searched = replace(searched, learned=bool(gaussian.learned), entropy=gaussian.entropy)
    search(runner, searched, method, request.anneal if warm is None else False, best.keep)

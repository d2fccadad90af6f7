"""The final check, on fresh full-length episodes. It is evidence, not a certificate."""

import math
from typing import NamedTuple

import numpy as np
import scipy

from gainsmith.arrays import Array
from gainsmith.policies.policy import Policy
from gainsmith.sampled.episodes import Episodes
from gainsmith.sampled.runner import OutOfSteps, Runner
from gainsmith.sampled.settling import Trend, strays, trend
from gainsmith.sampled.stepping import TERMINATED

LEAST, USUAL, MOST = 3, 20, 80
_SHARE = 0.45
_LEAST_LEARNING = 30
_NUDGE = 1e-3  # Of an input's half range.


class Verification(NamedTuple):
    """What the check measured.

    Attributes
    ----------
    episodes, falls
        How many were played, and how many of them failed or diverged.
    cost, interval
        The mean total cost of an episode, and its 95% confidence interval by Student's t.
    fall_rate_bound
        With 95% confidence, at most this share of episodes fall.
    """

    episodes: int
    falls: int
    cost: float
    interval: tuple[float, float]
    fall_rate_bound: float


def reserve(runner: Runner, budget: float) -> float:
    """Return the steps to keep for the check; none if the budget could never pay for it."""
    if not runner.knows_horizon:
        return min(0.6 * budget, USUAL * runner.horizon)
    count = (
        min(max(_SHARE * budget // runner.horizon, LEAST), USUAL) if budget < math.inf else USUAL
    )
    steps = runner.whole(count) * runner.horizon
    return steps if steps + _LEAST_LEARNING <= budget else 0


class Aim(NamedTuple):
    """What a policy is meant to do: hold its set point or not, and let these observations run.

    An error up to the `tolerance`, which has an entry for each observation, counts as none.
    """

    regulates: bool = False
    free: tuple[int, ...] = ()
    tolerance: Array | float = 0.0


class Outcome(NamedTuple):
    """What was measured; why the policy fails, if it does; and else where its loop rests."""

    report: Verification | None
    fault: str | None
    resting: Array | None = None


def verify(runner: Runner, policy: Policy, aim: Aim) -> Outcome:
    """Play fresh episodes, and judge them."""
    batches: list[Episodes] = []
    verdict, wanted = Trend.UNCLEAR, USUAL
    while verdict is Trend.UNCLEAR and wanted <= MOST and not any(x.fell.any() for x in batches):
        before = len(batches)
        _play(runner, policy, wanted, batches)
        if sum(len(x.tape) for x in batches) < LEAST or len(batches) == before:
            break
        verdict, wanted = _trend(batches, aim), 2 * wanted
    report = _measured(batches) if batches else None
    if report is not None and report.falls:
        fault = f"{report.falls} of {report.episodes} fresh episodes"
        if any((x.endings == TERMINATED).any() for x in batches) and not runner.ends_at_goal:
            advice = "more budget or another policy may help. If termination means success"
            return Outcome(report, f"{fault} were terminated; {advice}, pass termination='goal'")
        return Outcome(report, f"{fault} diverged")
    if failure := _fault(runner, report, verdict):
        return Outcome(report, failure)
    ends = [x.observations[np.arange(len(x.tape)), x.lengths] for x in batches]
    return Outcome(report, None, np.concatenate(ends).mean(0))


def _fault(runner: Runner, report: Verification | None, verdict: Trend) -> str | None:
    if report is None or report.episodes < LEAST:
        count, advice = runner.whole(LEAST), ""
        price = f"{count * runner.horizon:,} steps for {count} full episodes"
        if not runner.knows_horizon:
            price, advice = f"up to {price}", "give horizon, "
        return (
            f"the budget cannot pay for the check, which takes {price}; "
            f"{advice}raise the budget, or pass verify=False"
        )
    advice = {
        Trend.UNCLEAR: "; more budget, or longer episodes, may tell",
        Trend.STRAYS: "; if the task is far from linear, try policy='network'",
    }.get(verdict, "")
    fault = f"in {report.episodes} fresh episodes the loop {verdict.value}{advice}"
    return None if verdict is Trend.SETTLES else fault


def _play(runner: Runner, policy: Policy, wanted: int, batches: list[Episodes]) -> None:
    """Add episodes up to a count, or as far as the budget goes."""
    while (missing := wanted - sum(len(x.tape) for x in batches)) > 0:
        width = runner.source.width
        affordable = min(runner.left, 2**62) // (runner.horizon * width) * width
        count = min(runner.whole(missing), int(affordable)) if runner.knows_horizon else width
        if not count or runner.left < width:
            return
        noise = None if runner.starts_vary else _nudges(runner, policy, count)
        try:
            batches.append(runner.run(policy, np.full(count, runner.horizon), noise=noise))
        except OutOfSteps:
            return


def _nudges(runner: Runner, policy: Policy, count: int) -> Array:
    """Return noise on the first action. From a start at its equilibrium, any loop would rest."""
    half_range = 0.5 * (policy.limits[1] - policy.limits[0])
    size = _NUDGE * np.where(half_range < math.inf, half_range, np.maximum(np.abs(policy.trim), 1))
    noise = np.zeros((count, runner.horizon, len(size)))
    noise[:, 0] = size * runner.rng.standard_normal((count, len(size)))
    return noise


def _trend(batches: list[Episodes], aim: Aim) -> Trend:
    """Judge the episodes that ran their course. Any that reached a goal have nothing to show."""
    rows = [(x, i) for x in batches for i in np.flatnonzero(x.endings != TERMINATED)]
    if not rows:
        return Trend.SETTLES
    length = min(int(x.lengths[i]) for x, i in rows)
    seen = np.array([x.observations[i, x.lengths[i] - length :][: length + 1] for x, i in rows])
    costs = np.array([x.costs[i, x.lengths[i] - length :][:length] for x, i in rows])
    if aim.free:  # They may count up, but no faster and faster.
        seen[:, 1:, aim.free] = np.diff(seen[:, :, aim.free], axis=1)
        seen[:, 0, aim.free] = seen[:, 1, aim.free]
    verdict, held = trend(seen, costs), np.setdiff1d(np.arange(seen.shape[2]), aim.free)
    dearer = np.mean(costs[:, -max(length // 4, 1) :].mean(1) > np.median(costs[:, 0])) > 0.6
    judged = aim.regulates and dearer and verdict is not Trend.GROWS
    errors = seen - batches[0].policy.setpoint
    if judged and strays(errors[:, :, held], np.broadcast_to(aim.tolerance, seen.shape[2])[held]):
        return Trend.STRAYS
    return verdict


def _measured(batches: list[Episodes]) -> Verification:
    special = scipy.special
    totals = np.concatenate([x.costs.sum(1) for x in batches])
    count, falls = len(totals), int(sum(x.fell.sum() for x in batches))
    mean, half = float(totals.mean()), math.inf
    if count > 1:
        half = float(special.stdtrit(count - 1, 0.975) * totals.std(ddof=1) / math.sqrt(count))
    bound = float(special.betaincinv(falls + 1, count - falls, 0.95)) if falls < count else 1.0
    return Verification(count, falls, mean, (mean - half, mean + half), bound)

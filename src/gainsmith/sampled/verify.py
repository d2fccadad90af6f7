"""The final check, on fresh full-length episodes. It is evidence, not a certificate."""

import math
from typing import NamedTuple

import numpy as np
from scipy import special

from gainsmith.policies.policy import Policy
from gainsmith.sampled.episodes import Episodes
from gainsmith.sampled.runner import OutOfSteps, Runner
from gainsmith.sampled.settling import Trend, trend
from gainsmith.sampled.stepping import TERMINATED

LEAST, USUAL, MOST = 3, 20, 80
_SHARE = 0.45
_LEAST_LEARNING = 30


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


def verify(
    runner: Runner, policy: Policy
) -> tuple[Verification | None, str | None, tuple[str, ...]]:
    """Return what was measured; why the policy fails, if it does; and any remark."""
    batches: list[Episodes] = []
    verdict, wanted = Trend.UNCLEAR, USUAL
    while verdict is Trend.UNCLEAR and wanted <= MOST and not any(x.fell.any() for x in batches):
        before = len(batches)
        _play(runner, policy, wanted, batches)
        if sum(len(x.tape) for x in batches) < LEAST or len(batches) == before:
            break
        verdict, wanted = _trend(batches), 2 * wanted
    report = _measured(batches) if batches else None
    return report, _fault(runner, report, verdict), _remarks(batches) if batches else ()


def _remarks(batches: list[Episodes]) -> tuple[str, ...]:
    first = np.concatenate([x.costs[:, 0] for x in batches])
    last = np.concatenate([x.costs[np.arange(len(x.tape)), x.lengths - 1] for x in batches])
    if not np.ptp(first) or np.mean(last > np.median(first)) < 0.7:
        return ()
    return (
        f"steps cost more as episodes end ({np.median(last):.3g}) than as they begin "
        f"({np.median(first):.3g}); if the task is far from linear, try policy='network'",
    )


def _fault(runner: Runner, report: Verification | None, verdict: Trend) -> str | None:
    if report is not None and report.falls:
        return f"{report.falls} of {report.episodes} fresh episodes failed or diverged"
    if report is None or report.episodes < LEAST:
        steps = runner.whole(LEAST) * runner.horizon
        price = f"{steps:,} steps" if runner.knows_horizon else f"up to {steps:,} steps"
        return (
            f"the budget cannot pay for the check, which takes {price} for {LEAST} full episodes; "
            "raise the budget, or pass verify=False"
        )
    if verdict is not Trend.SETTLES:
        advice = "; more budget, or longer episodes, may tell" * (verdict is Trend.UNCLEAR)
        return f"in {report.episodes} fresh episodes the loop {verdict.value}{advice}"
    return None


def _play(runner: Runner, policy: Policy, wanted: int, batches: list[Episodes]) -> None:
    """Add episodes up to a count, or as far as the budget goes."""
    while (missing := wanted - sum(len(x.tape) for x in batches)) > 0:
        width = runner.source.width
        affordable = min(runner.left, 2**62) // (runner.horizon * width) * width
        count = min(runner.whole(missing), int(affordable)) if runner.knows_horizon else width
        if not count or runner.left < width:
            return
        try:
            batches.append(runner.run(policy, np.full(count, runner.horizon)))
        except OutOfSteps:
            return


def _trend(batches: list[Episodes]) -> Trend:
    """Judge the episodes that ran their course. Any that reached a goal have nothing to show."""
    rows = [(x, i) for x in batches for i in np.flatnonzero(x.endings != TERMINATED)]
    if not rows:
        return Trend.SETTLES
    length = min(int(x.lengths[i]) for x, i in rows)
    seen = np.array([x.observations[i, x.lengths[i] - length :][: length + 1] for x, i in rows])
    costs = np.array([x.costs[i, x.lengths[i] - length :][:length] for x, i in rows])
    return trend(seen, costs)


def _measured(batches: list[Episodes]) -> Verification:
    totals = np.concatenate([x.costs.sum(1) for x in batches])
    count, falls = len(totals), int(sum(x.fell.sum() for x in batches))
    mean, half = float(totals.mean()), math.inf
    if count > 1:
        half = float(special.stdtrit(count - 1, 0.975) * totals.std(ddof=1) / math.sqrt(count))
    bound = float(special.betaincinv(falls + 1, count - falls, 0.95)) if falls < count else 1.0
    return Verification(count, falls, mean, (mean - half, mean + half), bound)

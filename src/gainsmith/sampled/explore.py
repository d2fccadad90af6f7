"""Collecting data for the critic: short, dithered episodes under the best policy so far."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace

import numpy as np

from gainsmith.arrays import Array
from gainsmith.policies.policy import Policy
from gainsmith.sampled.dither import SEGMENT, Dither
from gainsmith.sampled.episodes import NO_GUARD, Episodes, Guard
from gainsmith.sampled.frame import Bearings
from gainsmith.sampled.identify import (
    Brief,
    Findings,
    bearings_after,
    identify,
    start_centre,
    start_moment,
)
from gainsmith.sampled.pace import Pace
from gainsmith.sampled.regression import quantile
from gainsmith.sampled.runner import Runner
from gainsmith.sampled.stepping import CAPPED, TERMINATED, TRUNCATED
from gainsmith.sampled.synthesis import Design
from gainsmith.sampled.transitions import Transitions

MAX_STEPS = 20_000
_CLEARLY_WORSE = 0.5  # As a share of the cost.


@dataclass
class Explorer:
    """Alternates episodes and fits. `fitted` hears of each fit that is adopted.

    A fit can be wrong where an earlier one was right. So once a design has held an episode, one
    that it casts doubt on is adopted only after the two have played the same start.
    """

    runner: Runner
    brief: Brief
    policy: Policy
    fitted: Callable[[Findings], None]
    seeks_horizon: bool = False
    """Whether to play a long episode early, so that a budget can be planned around its length."""
    findings: Findings | None = None
    _proven: Design | None = None
    _challenger: Findings | None = None
    _holds: bool = False  # Whether the last episode ran its course,
    _held: bool = False  # and whether any has since the last fit.
    _parts: list[Transitions] = field(default_factory=list)
    _rows: int = 0
    _wild: bool = False
    _fell: bool = False
    _guard: Guard = NO_GUARD

    def __post_init__(self) -> None:
        self._dither = Dither(self.brief.limits)
        self._pace = Pace(sum(self.policy.form[:2]) + 2, self.brief.lstdq)

    @property
    def data(self) -> Transitions:
        """All steps so far."""
        if len(self._parts) > 1:
            self._parts = [Transitions.joined(self._parts)]
        return self._parts[0]

    def run(self) -> None:
        """Go on until the design settles, or the steps run out."""
        runner, pace = self.runner, self._pace
        try:
            while room := max(min(runner.left, MAX_STEPS - runner.steps), 0) // runner.source.width:
                self._play(int(room))
                if self._rows >= pace.due:
                    foreseen = self._rows < pace.latest and self._foreseen()
                    pace.wait(self._rows, foreseen)
                    if not foreseen and self._refit():
                        return
        finally:  # Even after a failure, the newest data are worth a fit.
            if self._rows > (pace.past[-1][0] if pace.past else 1):
                self._refit()

    def _foreseen(self) -> bool:
        """Return whether the design held, and predicted the steps since it was fitted."""
        assert self.findings is not None
        steady = self._held and self._dither.steady and not self._wild
        return steady and self.findings.design.predicts(self.data, self._pace.past[-1][0])

    def _play(self, room: int) -> None:
        runner, width = self.runner, self.runner.source.width
        cap, quiet, rounds = min(max(2, self._rows // (8 * width)), runner.horizon), False, 1
        if self._challenger is not None and room >= max(cap, 2):
            return self._contest(min(cap, room // 2))
        policy, guard = self.policy, self._guard
        if self.seeks_horizon and self._holds and self._rows >= 200 and not runner.knows_horizon:
            cap, quiet = min(runner.horizon, 3 * self._rows // width), True
        elif (self._pace.latest or not self._rows) and not self._wild:  # No need to watch each.
            wanted = math.ceil((self._pace.due - self._rows) / (cap * width))
            rounds = max(min(wanted, room // cap), 1)
        if self._wild:  # A poor gain saturates, which drowns the dither and so keeps the fit poor.
            policy, guard, cap = replace(policy, parameters=policy.parameters.copy()), NO_GUARD, 3
            policy.layers()[0][:] = 0.0
        cap = min(cap, room, runner.horizon)
        episodes = self._collect(policy, guard, self._noise(rounds * width, cap, quiet), None)
        self._holds = not {CAPPED, TRUNCATED}.isdisjoint(episodes.endings.tolist())
        self._held |= self._holds
        telling = cap >= min(SEGMENT, runner.horizon) and not self._wild
        if self.findings and telling and not episodes.fell.reshape(rounds, -1).any(1).all():
            self._proven = self.findings.design
        actions = self._parts[-1].actions
        clipped = int(np.count_nonzero(actions[:, None] == self.brief.limits))
        self._wild = not self._wild and 2 * clipped > actions.size

    def _contest(self, cap: int) -> None:
        """Adopt the challenger, unless the proven design holds and does clearly better."""
        challenger, proven, self._challenger = self._challenger, self._proven, None
        assert challenger is not None
        assert proven is not None
        runner, data = self.runner, self.data
        noise, seed = self._noise(runner.source.width, cap, True), runner.seed()
        old, new = (
            self._collect(x.policy, _guard(data, x), noise, seed)
            for x in (proven, challenger.design)
        )
        least = self.data.costs.min()  # Costs may have any offset.
        before, after = ((x.costs - least)[x.live].sum() for x in (old, new))
        old_holds, new_holds = (x.endings.all() and not x.fell.any() for x in (old, new))
        self._held = bool(old_holds or new_holds)
        if old_holds and not (new_holds and after <= (1.0 + _CLEARLY_WORSE) * before):
            self._adopt(Findings(proven, []))
        else:
            self._adopt(challenger)
            self._proven = challenger.design if new_holds else None

    def _collect(self, policy: Policy, guard: Guard, noise: Array, seed: int | None) -> Episodes:
        """Play episodes as long as their noise, and keep their steps."""
        caps = np.full(len(noise), noise.shape[1])
        episodes = self.runner.run(policy, caps, seed=seed, noise=noise, guard=guard, partial=True)
        self._parts.append(Transitions.of(episodes))
        self._rows += len(self._parts[-1].age)
        self._fell |= not episodes.ends_at_goal and TERMINATED in episodes.endings.tolist()
        return episodes

    def _noise(self, count: int, steps: int, quiet: bool) -> Array:
        quiet |= self._rows < self._pace.unknowns  # The first fit has no rows to spare.
        return self._dither.draw(self.runner.rng, count, steps, quiet)

    def _refit(self) -> bool:
        """Fit again, and return whether the design has settled."""
        data = self.data
        try:
            if self.findings is None:
                bearings = Bearings(start_centre(data), self.policy.trim, self._fell)
            else:
                bearings = bearings_after(self.findings.design, self._fell)
            findings = identify(data, self.brief, bearings)
        except np.linalg.LinAlgError:  # Degenerate data; more may mend them.
            return False
        found, policy = findings.design, findings.design.policy
        if not math.isfinite(policy.parameters.sum() + policy.centre.sum() + found.P.sum()):
            return False
        self._pace.past.append((self._rows, policy))
        held, self._held = self._held or found.model.even, False
        self._challenger = findings if self._doubts(found, held) else None
        if self._challenger is not None:
            return False
        self._adopt(findings)
        return self._pace.has_settled(data, found, self.runner.horizon) and held

    def _doubts(self, found: Design, held: bool) -> bool:
        """Return whether the proven design's model, or the latest episodes, speak against a fit."""
        if self._proven is None:
            return False
        moment = start_moment(self.data, self._proven, self.runner.horizon)
        return not held or self._proven.excess(found.policy, moment) > _CLEARLY_WORSE

    def _adopt(self, findings: Findings) -> None:
        if self.findings is not None and findings.design is self.findings.design:
            return
        data, found = self.data, findings.design
        self.findings, self.policy = findings, found.policy
        self.fitted(findings)
        self._guard = _guard(data, found)
        may_shrink = _starts_vary(data, found) or not self._holds
        self._dither.adapt(found, start_moment(data, found, 100), may_shrink)


def _starts_vary(data: Transitions, found: Design) -> bool:
    """Return whether the starts give a sense of proportion. One fixed start does not."""
    starts = data.starts[:, found.frame.kept]
    return bool((starts != starts[0]).any())


def _guard(data: Transitions, found: Design) -> Guard:
    """End episodes whose cost-to-go is far above that of the first steps."""
    if not ((found.stabilises and found.cost.unexplained < 1.0) or _starts_vary(data, found)):
        return NO_GUARD  # It would stop each episode at its first move, before that had a cost.
    model, ages = found.model, data.age[found.model.rows]
    early = model.signals[ages <= ages.min() + 2, : len(found.P)] - found.state
    level = 9.0 * quantile(np.vecdot(early.dot(found.P), early), 0.8)
    return Guard(found.value_root / math.sqrt(level)) if level > 0.0 else NO_GUARD

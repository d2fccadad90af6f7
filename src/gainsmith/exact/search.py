"""The search for a structured gain: from each start, stabilise and then settle in a minimum."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from gainsmith.arrays import Array
from gainsmith.exact.stand_in import is_definite, padded, reweighted
from gainsmith.exact.static_gain import HESSIAN, METRIC
from gainsmith.exact.structured import Loops, StructuredCost, StructuredPoint, Term
from gainsmith.optim import directions
from gainsmith.optim.annealing import Annealing, Schedule, Visit, anneal
from gainsmith.optim.descent import descend
from gainsmith.optim.protocols import Method, Point
from gainsmith.optim.steps import Backtracking
from gainsmith.policies.entries import Entries
from gainsmith.problem.regulator import zeros
from gainsmith.problem.system import System

METHODS = ("auto", "newton", "bfgs")

_STEP = Backtracking(sufficient=1e-4, largest=1.0, regrowth=math.inf)
# Longer steps repay their failed trials only where a Hessian costs much more than a trial.
_BOLD_STEP, _BOLD_FROM = replace(_STEP, plunge=0.7), 30
_TOLERANCE = 1e-8
_FEW_ENTRIES = 24  # A Hessian takes a triangular solve for each, so with more, BFGS goes first,
_HANDOVER, _TRIAL_STEPS = 1e-6, 60  # down to this gap, and for at most so many steps.
_BARRIER_COST = 1e-4  # The share of the cost that may be spent on staying off the boundary.
_POWERS = (8.0, 64.0, 512.0, 4096.0, 32768.0, 262144.0)
_FADING = 0.03 ** np.arange(8)
Observer = Callable[[Point], None]


@dataclass(frozen=True)
class Goal:
    """The cost's shift, the growth rate to stay below, and whether the worst plant counts."""

    shift: float
    limit: float
    worst: bool

    def combined(self, costs: Array) -> float:
        """Return the plants' costs as one."""
        return float(costs.max() if self.worst else costs.sum() / len(costs))


class Attempt(NamedTuple):
    """Where one start ended. It has no costs if it never met the limit on growth."""

    K: Array
    costs: Array | None
    growth: float
    stages: list[Visit]
    settled: bool = False
    held_back: bool = False
    """Whether the cost would fall further only at the limit on growth or at infinite gain."""


class _Tactic(NamedTuple):
    """How to descend: on which derivatives, for how many times Newton's steps, and how far."""

    order: int
    method: Method[Any]
    patience: int
    tolerance: float


class Search:
    """Runs starts on one system with one choice of free entries.

    Its units balance the inputs' reach against the cost. That blows up a stable mode that they
    barely reach, until the cost is lost in rounding; `undriven` leaves the inputs out.
    """

    def __init__(
        self,
        system: System,
        entries: Entries,
        goal: Goal,
        method: str,
        max_steps: int,
        undriven: bool = False,
    ) -> None:
        self.system, self.entries, self.goal, self.max_steps = system, entries, goal, max_steps
        n, free = system.sizes[0], len(entries.rows)
        first = system.member(0, goal.shift, 1.0)
        first = first._replace(B=zeros(*first.B.shape)) if undriven else first
        self.loops = Loops(system, entries, first.units().scale)
        offset = goal.shift - goal.limit
        self.cost = Term(system.weight, system.moment, system.direct, system.constant, offset)
        definite = is_definite(system)
        self.stand_in = self.cost._replace(offset=0.0) if definite else padded(system, self.loops)
        self.needs_barrier = not definite or offset != 0.0
        step = _BOLD_STEP if n >= _BOLD_FROM else _STEP
        newton = _Tactic(HESSIAN, Method(directions.newton, step), 1, _TOLERANCE)
        # BFGS takes more steps, and does not get its last digits for free as Newton's method does.
        bfgs = _Tactic(METRIC, Method(directions.bfgs, step), 5, 1e-9)
        if method == "newton" or not free or (method == "auto" and free <= _FEW_ENTRIES):
            self.name, self.tactics = "newton", [newton]
        elif method == "auto" and free * n**3 <= 3e7 and free <= 300:
            self.name, self.tactics = "newton", [bfgs, newton]
        else:
            self.name, self.tactics = "bfgs", [bfgs]
        self.final = self.tactics[-1]

    def objective(self, share: float = 0.0, power: float = 1.0) -> StructuredCost:
        """Return the true cost plus `share` times the stand-in."""
        barrier = self.stand_in if share else None
        return StructuredCost(self.loops, self.final.order, self.cost, power, barrier, share)

    def run(
        self,
        start: Array,
        detour: np.random.Generator | None,
        informed: bool,
        observe: Observer | None,
    ) -> Attempt:
        """Anneal on a definite cost until the limit on growth is met; then descend on the true.

        With a `detour`, the definite cost gets a random emphasis, which leads to other minima.
        An `informed` start may be near a minimum already, which the definite cost would lose.
        """
        if informed and self.needs_barrier and not self.goal.worst and start.any():
            finish = _Finish(self, self.max_steps, observe)
            near = self.objective().at(start, self.goal.limit)
            if near.cost < math.inf and (point := finish.own_minimum(near)) is not None:
                return self._attempt(point, [], finish.steps, 0.0)
        goal, early = self.goal, reweighted(self.stand_in, detour) if detour else self.stand_in
        same_cost = not (self.needs_barrier or goal.worst or detour)
        for tactic in self.tactics:
            run = self._anneal(tactic, early, self.entries.clipped(start), same_cost, observe)
            if arrived := run.point.shift <= goal.limit and run.point.cost < math.inf:
                break
        point, gain = run.point, self.entries.gain
        stages = [Visit(shift, steps, gain(parameters)) for shift, steps, parameters in run.stages]
        if not arrived:
            return Attempt(gain(point.parameters), None, point.growth, stages)
        finish, share = _Finish(self, self.max_steps - sum(x.steps for x in stages), observe), 0.0
        if self.needs_barrier:
            point, share = finish.fade_barrier(point)
        elif not goal.worst and (detour or tactic is not self.final):
            point = finish.settle(point, self.final.tolerance, self.max_steps)
        for power in _POWERS if goal.worst else ():
            point = finish.settle(point, 1e-5 / power, 100, share, power)
        return self._attempt(point, stages, finish.steps, share)

    def _anneal(
        self, tactic: _Tactic, cost: Term, start: Array, same_cost: bool, observe: Observer | None
    ) -> Annealing[StructuredPoint]:
        tolerance, most = tactic.tolerance, self.max_steps
        if tactic is not self.final:
            tolerance, most = _HANDOVER, min(most, _TRIAL_STEPS)
        schedule = Schedule(
            share=0.75,
            last_share=0.9,
            extrapolate=True,
            # Among many plants, the one that limits the headroom is a small share of the cost.
            stage_tolerance=0.05 if len(self.system.A) == 1 else 0.007,
            final_tolerance=tolerance if same_cost else 0.01,
            max_steps=most,
            max_stage_steps=20 * tactic.patience,
            max_stages=300,
            least_headroom=1e-5,
        )
        objective = StructuredCost(self.loops, tactic.order, cost)
        return anneal(objective, start, self.goal.limit, tactic.method, schedule, observe)

    def _attempt(
        self, point: StructuredPoint, stages: list[Visit], steps: int, share: float
    ) -> Attempt:
        goal, gain = self.goal, self.entries.gain
        K = gain(point.parameters)
        if self.final.order == HESSIAN and not share and not goal.worst and point.gap <= _TOLERANCE:
            K = gain(self._sharpened(point))
        if stages and stages[-1].shift == goal.shift:
            steps += stages.pop().steps
        stages.append(Visit(goal.shift, steps, K))
        return Attempt(K, point.costs, point.growth, stages, point.gap <= 1e-4, share > 0.0)

    def _sharpened(self, point: StructuredPoint) -> Array:
        """Take a step too small to change the cost, which doubles the gain's correct digits."""
        if point.gap < _TOLERANCE**2:
            return point.parameters
        last = self.entries.clipped(point.parameters + directions.last_newton_step(point))
        # Entries that the cost barely feels may move far, and take a pole with them.
        if not self.loops.close(last)[3] < point.growth + 0.5 * point.headroom:
            return point.parameters
        rise = self.goal.combined(self.loops.costs(last, self.cost, point.shift)) - point.cost
        return last if rise <= 1e-10 * abs(point.cost) else point.parameters


@dataclass
class _Finish:
    """Descents on the true cost, from a gain that meets the limit on growth."""

    search: Search
    allowed: int
    observe: Observer | None
    steps: int = 0

    def settle(
        self,
        origin: StructuredPoint,
        tolerance: float,
        most: int,
        share: float = 0.0,
        power: float = 1.0,
    ) -> StructuredPoint:
        """Descend on the search's objective."""
        search = self.search
        objective = search.objective(share, power)
        point = objective.at(origin.parameters, search.goal.limit)
        if point.cost == math.inf:
            return origin
        most = min(most * search.final.patience, self.allowed - self.steps)
        descent = descend(
            objective,
            point,
            search.final.method,
            tolerance=tolerance,
            max_steps=most,
            observe=self.observe,
        )
        self.steps += descent.steps
        return descent.point

    def own_minimum(self, point: StructuredPoint) -> StructuredPoint | None:
        """Return the true cost's minimum if one is near, and is not on the boundary."""
        free = self.settle(point, self.search.final.tolerance, 12)
        # Rounding in the gradient can hide that there is nothing left to gain.
        before = point.costs.mean()
        done = free.gap <= _TOLERANCE or (
            point.cost == before and before - free.cost <= 1e-9 * abs(before)
        )
        return free if done and free.headroom > 0.03 * point.headroom else None

    def fade_barrier(self, point: StructuredPoint) -> tuple[StructuredPoint, float]:
        """Let the stand-in fade to a barrier, and drop it if the true cost has its own minimum.

        Returns the share of it that is left.
        """
        search = self.search
        true, barrier = (
            search.loops.costs(point.parameters, term, search.goal.limit).mean()
            for term in (search.cost, search.stand_in)
        )
        first = 0.01 * (abs(true) or 1.0) / (barrier - search.stand_in.constant)
        for share in first * _FADING:
            point = self.settle(point, 1e-4, 60, share)
            true = point.costs.mean()
            if point.cost - true <= 0.1 * abs(true) and (free := self.own_minimum(point)):
                return free, 0.0
            if point.cost - true <= _BARRIER_COST * abs(true):
                break
        return self.settle(point, 1e-8, 60, share), share

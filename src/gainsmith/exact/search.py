"""The search for a structured gain: from each start, stabilise and then settle in a minimum."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from gainsmith.arrays import Array
from gainsmith.exact.static_gain import GRADIENT, HESSIAN, METRIC
from gainsmith.exact.structured import Loops, StructuredCost, StructuredPoint, T, Term
from gainsmith.linalg.balance import find_units
from gainsmith.optim import directions
from gainsmith.optim.annealing import Schedule, Visit, anneal
from gainsmith.optim.descent import descend
from gainsmith.optim.protocols import Method, Point
from gainsmith.optim.steps import Backtracking
from gainsmith.policies.entries import Entries
from gainsmith.problem.system import System

METHODS = ("auto", "newton", "bfgs")

_STEP = Backtracking(sufficient=1e-4, largest=1.0, regrowth=math.inf)
_TOLERANCE, _LOOSE = 1e-11, 1e-5
_BARRIER_COST = 1e-4  # The share of the cost that may be spent on staying off the boundary.
_POWERS = (8.0, 64.0, 512.0, 4096.0, 32768.0, 262144.0)
_START_SIZES = (1.0, 0.1, 10.0, 0.01, 100.0, 3.0, 0.3, 30.0)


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


class Search:
    """Runs starts on one system with one choice of free entries."""

    def __init__(self, system: System, entries: Entries, goal: Goal, method: str, max_steps: int):
        self.system, self.entries, self.goal, self.max_steps = system, entries, goal, max_steps
        (n, _, _), free = system.sizes, len(entries.rows)
        first = system.member(0, goal.shift, 1.0)
        scale = find_units(*first[:4], system.continuous).scale.copy()
        self.loops = Loops(system, entries, scale)
        offset = goal.shift - goal.limit
        self.cost = Term(system.weight, system.moment, system.direct, system.constant, offset)
        self.definite = _is_definite(system.weight) and _is_definite(system.moment[:, :n, :n])
        self.stand_in = self.cost._replace(offset=0.0) if self.definite else self._padded()
        if method == "auto":  # A Hessian takes one triangular solve for each free entry.
            method = "newton" if free <= 24 or (free * n**3 <= 3e7 and free <= 300) else "bfgs"
        self.name, self.order = method, HESSIAN if method == "newton" else METRIC
        self.method: Method[Any] = Method(getattr(directions, method), _STEP)

    def _padded(self) -> Term:
        """Return a definite cost of about the true one's size, in balanced units."""
        system, square = self.system, self.loops.scale**2
        n, m, _ = system.sizes
        weights, moments = (
            np.abs(x.diagonal(0, 1, 2)).mean(0) for x in (system.weight, system.moment)
        )
        Q = weights[:n] + (np.mean(weights[:n] / square) or 1.0) * square
        kicks = moments[:n] + (np.mean(moments[:n] * square) or 1.0) / square
        speed = np.sqrt(np.mean(self.loops.drift**2 * square[:, None] / square) * n) or 1.0
        reach = Q @ np.mean(system.B**2, axis=0) / speed**2
        R = np.where(weights[n:] > 0.0, weights[n:], 0.1 * reach + (reach == 0.0))
        weight, moment = np.zeros(system.weight.shape), np.zeros(system.moment.shape)
        weight[:, range(n + m), range(n + m)] = np.concatenate([Q, R])
        moment[:, range(n), range(n)] = kicks
        return Term(weight, moment, 0.0 * system.direct)

    def random_start(self, rng: np.random.Generator, index: int) -> Array:
        """Return random parameters. Successive indices range over many sizes."""
        n, C = self.system.sizes[0], self.system.C[0]
        weight, initial = self.stand_in.weight[0], self.stand_in.moment[0, :n, :n]
        seen = np.sum(C @ initial * C, axis=1)
        # At this size an input costs about as much as a state.
        unit = (
            np.vdot(weight[:n, :n], initial)
            / n
            / np.outer(weight.diagonal()[n:], seen + (seen == 0))
        )
        draws = rng.normal(size=len(self.entries.rows))
        size = _START_SIZES[index % len(_START_SIZES)]
        return size * draws * np.sqrt(unit[self.entries.rows, self.entries.columns])

    def _reweighted(self, rng: np.random.Generator) -> Term:
        """Return the stand-in with random emphasis. Annealing forgets its start, but not this."""
        weight, moment, direct = self.stand_in[:3]
        a, b = (np.exp(T("SIG", 1.5) * rng.normal(size=x.shape[1])) for x in (weight, moment))
        return Term(weight * np.outer(a, a), moment * np.outer(b, b), 0.0 * direct)

    def run(
        self,
        start: Array,
        detour: np.random.Generator | None,
        observe: Callable[[Point], None] | None,
    ) -> Attempt:
        """Anneal on a definite cost until the limit on growth is met; then descend on the true."""
        goal = self.goal
        direct = self.definite and goal.shift == goal.limit
        schedule = Schedule(
            share=T("SH", 0.75),
            last_share=0.9,
            extrapolate=bool(T("EXT", 1)),
            stage_tolerance=T("STOL", 1e-2),
            final_tolerance=_TOLERANCE if direct and not (goal.worst or detour) else 1e-2,
            max_steps=self.max_steps,
            max_stage_steps=int(T("SS", 20)) * (1 if self.order == HESSIAN else 3),
            max_stages=int(T("MS", 200)),
            least_headroom=T("LH", 1e-5),
        )
        early = self._reweighted(detour) if detour else self.stand_in
        objective = StructuredCost(self.loops, self.order, early)
        run = anneal(
            objective, self.entries.clipped(start), goal.limit, self.method, schedule, observe
        )
        point, steps, held_back = run.point, 0, False
        stages = [
            stage._replace(parameters=self.entries.gain(stage.parameters)) for stage in run.stages
        ]
        if point.shift > goal.limit or point.cost == math.inf:
            return Attempt(self.entries.gain(point.parameters), None, point.growth, stages)

        def settle(
            origin: StructuredPoint, tolerance: float, most: int, **terms: Any
        ) -> StructuredPoint:
            nonlocal steps
            objective = StructuredCost(self.loops, self.order, self.cost, **terms)
            first = objective.at(origin.parameters, goal.limit)
            if first.cost == math.inf:
                return origin
            most = min(most, self.max_steps)
            descent = descend(
                objective, first, self.method, tolerance=tolerance, max_steps=most, observe=observe
            )
            steps += descent.steps
            return descent.point

        share, patience = 0.0, 1 if self.order == HESSIAN else 5
        if not direct:
            point, share = self._off_the_boundary(point, settle, patience)
        elif detour:
            point = settle(point, _TOLERANCE, self.max_steps)
        for power in _POWERS if goal.worst else ():
            barrier = self.stand_in if share else None
            terms = {"power": power, "barrier": barrier, "barrier_share": share}
            point = settle(point, _LOOSE / power, 100 * patience, **terms)
        K = self.entries.gain(point.parameters)
        if steps:
            stages.append(Visit(goal.shift, steps, K))
        return Attempt(K, point.costs, point.growth, stages, point.gap <= 1e-4, share > 0.0)

    def _off_the_boundary(
        self, point: StructuredPoint, settle: Callable[..., StructuredPoint], patience: int
    ) -> tuple[StructuredPoint, float]:
        """Let the stand-in fade to a barrier, and drop it if the true cost has its own minimum."""
        true, barrier = (
            self.loops.measure(point.parameters, term, self.goal.limit, GRADIENT, False)[0].mean()
            for term in (self.cost, self.stand_in)
        )
        share = 1e-2 * (abs(true + self.cost.constant) or 1.0) / barrier
        for _ in range(int(T("NB", 8))):
            point = settle(point, 1e-4, 60 * patience, barrier=self.stand_in, barrier_share=share)
            true = point.costs.mean()
            spent = point.cost - true
            if spent <= 0.1 * abs(true):
                free = settle(point, _TOLERANCE, 12 * patience)
                if free.gap <= 10.0 * _TOLERANCE and free.headroom > 0.03 * point.headroom:
                    return free, 0.0
            if spent <= _BARRIER_COST * abs(true):
                break
            share *= T("FADE", 0.03)
        return settle(point, 1e-8, 60 * patience, barrier=self.stand_in, barrier_share=share), share


def _is_definite(matrices: Array) -> bool:
    try:
        pivots = np.linalg.cholesky(matrices).diagonal(0, 1, 2)
    except np.linalg.LinAlgError:
        return False
    return bool((pivots * pivots > 1e-10 * matrices.diagonal(0, 1, 2)).all())

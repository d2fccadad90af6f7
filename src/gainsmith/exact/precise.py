"""Gauss-Newton in extended precision: the default's fallback, and every method's last digits.

Problems here are well scaled.
"""

import math
from collections.abc import Callable
from functools import cached_property, partial

import numpy as np

from gainsmith.arrays import Array
from gainsmith.exact.staged import Staged, stand_in
from gainsmith.linalg.balance import Units
from gainsmith.linalg.definite import solve_definite
from gainsmith.linalg.extended import Wide, shifted_plant
from gainsmith.linalg.wide_loop import Basis, WideLoop
from gainsmith.optim import directions
from gainsmith.optim.annealing import Annealing, Schedule, anneal
from gainsmith.optim.descent import Descent, descend
from gainsmith.optim.protocols import Method, Move, Objective, Point, Step
from gainsmith.problem.regulator import Regulator

_SETTLED, _ACCEPTED = 1e-14, 1e-9  # On the step, relative to the gain.
_MAX_FINAL_STEPS = 150
_EASY_ROUNDS = 3
_SWAMPING = 1e6
_BENIGN_MARGIN = 1e6  # In rounding errors.
_SCHEDULE = Schedule(
    share=0.75,
    last_share=0.9,
    stage_tolerance=1e-3,
    final_tolerance=math.inf,  # `refine` takes over.
    max_stage_steps=3,
    max_stages=500,
    least_headroom=1e-13,
)


class PreciseEvaluation:
    """One gain at one shift. The symbols are those of `full_state`."""

    cost_error = gradient_error = 0.0

    def __init__(self, problem: Regulator, K: Array, shift: float, basis: Basis | None) -> None:
        self.problem, self.parameters, self.shift = problem, K, shift
        A, B = shifted_plant(problem.A, problem.B, problem.continuous, shift)
        self.loop = WideLoop(A - B @ K, problem.continuous, basis)
        self.headroom, self.cost, self.rounds = -self.loop.rounded.growth, math.inf, 0
        if not self.loop.rounded.decays(0.0):
            return
        effort = Wide.of(problem.R) @ K - problem.N.T
        weight = effort.T @ K - Wide.of(K.T) @ problem.N.T + problem.Q
        self.P, error, self.rounds = self.loop.cost_to_go(weight)
        if not error <= 1e-6:
            return
        self.cost = float(np.vdot(self.P.high, problem.second_moment))
        reach = B.T @ self.P
        self.G = problem.R if problem.continuous else (reach @ B + problem.R).high
        self.E = effort - (reach if problem.continuous else reach @ self.loop.F)

    @cached_property
    def gradient(self) -> Array:
        """The derivative of the cost in the gain."""
        S = self.loop.transposed().cost_to_go(Wide.of(self.problem.second_moment)).X
        return 2.0 * (self.E @ S).high

    def gauss_newton_step(self) -> Array | None:
        """Return `G^-1 E`, or None unless G is positive definite."""
        return solve_definite(self.G, self.E.high)

    @cached_property
    def gap(self) -> float:
        """The Gauss-Newton step relative to the gain, which shows more digits than the cost."""
        step = self.gauss_newton_step()
        if step is None:
            return math.inf
        unit = np.sqrt(self.G.diagonal())[:, None]
        floor = 1e-8 * math.sqrt(np.abs(self.problem.Q).max()) + 1e-100  # The gain may be zero.
        return float(np.abs(unit * step).max() / (np.abs(unit * self.parameters).max() + floor))


def _whole_step(
    objective: Objective[PreciseEvaluation],
    point: PreciseEvaluation,
    move: Move,
    last: Step[PreciseEvaluation] | None,
) -> Step[PreciseEvaluation] | None:
    """Step until only rounding is left. In exact arithmetic a whole step always helps."""
    trial = objective.at(point.parameters + move.vector, point.shift)
    if trial.cost == math.inf or point.gap <= min(1.1 * trial.gap, _ACCEPTED):
        return None
    return Step(move, 1.0, trial)


_METHOD = Method(directions.gauss_newton, _whole_step)


class PreciseSolver:
    """Anneals and refines, following the loop with a basis in which it stays well conditioned."""

    def __init__(self, problem: Regulator, authority: float, observe: Callable[[Point], None]):
        self.basis: Basis | None = None
        self._target, self._observe = problem.shift, observe
        problem = problem._replace(initial=None)  # The optimum does not depend on it.
        units = Units(np.ones(len(problem.A)), authority)
        definite = stand_in(problem, units)
        costs = partial(self._at, problem), partial(self._at, definite)
        self._objective = Staged(*costs, definite, units)

    def _at(self, problem: Regulator, K: Array, shift: float) -> PreciseEvaluation:
        point = PreciseEvaluation(problem, K, shift, self.basis)
        if point.rounds > _EASY_ROUNDS and point.cost < math.inf:
            self.basis = point.loop.better_basis()
        return point

    def anneal(self, start: Array) -> Annealing[PreciseEvaluation]:
        """Find a gain of finite cost at the problem's discount."""
        self.basis = None
        return anneal(self._objective, start, self._target, _METHOD, _SCHEDULE, self._observe)

    def refine(self, K: Array) -> Descent[PreciseEvaluation] | None:
        """Descend from a gain of finite cost to the optimum; None if that fails."""
        point = self._objective.at(K, self._target)
        if point.cost == math.inf:
            return None
        descent = descend(
            self._objective,
            point,
            _METHOD,
            tolerance=_SETTLED,
            max_steps=_MAX_FINAL_STEPS,
            observe=self._observe,
        )
        return descent if descent.point.gap <= _ACCEPTED else None


def evaluate_precisely(problem: Regulator, K: Array) -> PreciseEvaluation | None:
    """Evaluate a gain. None on failure."""
    point = _in_a_benign_basis(problem, K)
    return point if point.cost < math.inf else None


def decays_precisely(problem: Regulator, K: Array) -> bool:
    """Return whether a definite cost converges, or the poles decay where they are benign."""
    point = _in_a_benign_basis(problem, K)
    benign = point.loop.basis is not None
    return point.cost < math.inf or (benign and point.loop.rounded.decays(0.0, _BENIGN_MARGIN))


def swamps_plant(problem: Regulator, K: Array) -> bool:
    """Return whether the feedback is so large that the loop's poles may be mere rounding."""
    return bool(
        np.abs(problem.B @ K).max() > _SWAMPING * np.abs(problem.drift(0.0 * K)).max() > 0.0
    )


def _in_a_benign_basis(problem: Regulator, K: Array) -> PreciseEvaluation:
    """Evaluate a gain, finding a basis from heavier discounts if need be.

    On wrong poles, refinement can stall and look converged, so a swamped loop always needs one.
    """
    point, swamped = PreciseEvaluation(problem, K, problem.shift, None), swamps_plant(problem, K)
    if point.cost < math.inf and not swamped:
        return point
    basis, headroom, highest = None, abs(point.headroom), 12
    if swamped and problem.continuous and 0.0 < headroom < math.inf:
        highest = min(max(highest, math.frexp(np.abs(problem.B @ K).max() / headroom)[1]), 80)
    for power in range(highest, -4, -1):
        easier = PreciseEvaluation(problem, K, problem.shift + headroom * 2.0**power, basis)
        basis = easier.loop.better_basis() if easier.cost < math.inf else basis
    return PreciseEvaluation(problem, K, problem.shift, basis)

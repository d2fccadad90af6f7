"""The parts of a result that are worked out on first use."""

import math
from dataclasses import dataclass

import numpy as np
import scipy

from gainsmith.api import full_state
from gainsmith.api.assessment import stable_loops
from gainsmith.api.compiled import Solution, last_gain
from gainsmith.api.result import PIDGains, PlantRow, Stage
from gainsmith.api.structured import Found, Posed
from gainsmith.arrays import Array, ComplexArray
from gainsmith.policies.reduce import Controller, Reduced
from gainsmith.problem.regulator import Regulator, frozen
from gainsmith.problem.system import System


@dataclass(slots=True)
class FullStateDetails:
    """Of a gain from the full-state solver. `reduced` is set if it has integrators."""

    problem: Regulator
    solution: Solution
    stable: bool
    dt: float
    reduced: Reduced | None = None

    @property
    def steps(self) -> int:
        """The gain updates in all stages."""
        return int(self.solution.trail[:, 1].sum())

    @property
    def _K(self) -> Array:  # The user may have changed the result's own.
        return last_gain(self.problem, self.solution.trail)

    def history(self) -> tuple[Stage, ...]:
        """Evaluate the stages."""
        return full_state.stages(self.problem, self.solution.trail)

    def poles(self) -> ComplexArray:
        """Return the loop's poles."""
        problem, K = self.solution.restated or (self.problem, self._K)
        return _closed_loop_poles(problem.A, problem.B, K)

    def per_plant(self) -> tuple[PlantRow, ...]:
        """Tabulate the one plant."""
        poles = self.poles()
        with np.errstate(divide="ignore"):
            abscissa = np.log(np.abs(poles).max()) / self.dt if self.dt else poles.real.max()
        return (PlantRow(self.solution.cost, self.stable, float(abscissa), poles),)

    def lqr_bound(self) -> float:
        """Return the cost itself."""
        return self.solution.cost

    def controller(self) -> Controller:
        """Return the controller in state-space form."""
        if self.reduced is not None:
            return self.reduced.controller(self._K)
        m, n = self._K.shape
        return Controller(np.zeros((0, 0)), np.zeros((0, n)), np.zeros((m, 0)), self._K, self.dt)


@dataclass(frozen=True)
class StructuredDetails:
    """Of a gain from the structured search."""

    posed: Posed
    found: Found

    @property
    def steps(self) -> int:
        """The gain updates in all stages of the best start."""
        return sum(stage.steps for stage in self.found.attempt.stages)

    def history(self) -> tuple[Stage, ...]:
        """Evaluate the stages."""
        search, goal, stages = self.found.search, self.posed.goal, []
        loops, term = search.loops, search.cost._replace(offset=0.0)
        for shift, steps, K in self.found.attempt.stages:
            parameters = K[loops.entries.rows, loops.entries.columns]
            costs = loops.costs(parameters, term, shift)
            growth = loops.close(parameters)[3]
            stages.append(full_state.stage(shift, goal.combined(costs), growth, steps, K))
        return tuple(stages)

    def per_plant(self) -> tuple[PlantRow, ...]:
        """Tabulate the plants."""
        (costs, _, poles, growths), dt = self.found.confirmed, self.posed.reduced.system.dt
        stable = self.stable()
        return tuple(map(PlantRow, costs.tolist(), stable, (growths / (dt or 1.0)).tolist(), poles))

    def stable(self) -> list[bool]:
        """Return whether each real loop is stable, by more than rounding."""
        system, scale = self.posed.reduced.system, self.found.search.loops.scale
        if self.posed.goal.limit <= 0.0:
            return [True] * len(system.A)
        return stable_loops(system, self.found.attempt.K, scale)

    def lqr_bound(self) -> float | None:
        """Return the bound, or None where a full-state problem has no optimum."""
        system, driven = self.posed.reduced.system, self.posed.reduced.memory.driven
        n, m, _ = system.sizes
        n, m, costs = n - driven, m - driven, []
        for index in range(len(system.A)):
            problem = system.member(index, self.posed.goal.shift, 1.0, n, m)
            problem = problem._replace(initial=_unmeasured_kick(system, index, n))
            if (found := full_state.optimum_if_any(problem, problem.shift)) is None:
                return None
            costs.append(found.cost)
        return self.posed.goal.combined(np.array(costs))

    def controller(self) -> Controller:
        """Return the controller in state-space form."""
        return self.posed.reduced.controller(self.found.attempt.K)

    def pid(self, terms: str) -> PIDGains:
        """Split K into its terms."""
        K, entries = self.found.attempt.K, self.found.search.entries
        blocks = dict(zip(terms, np.hsplit(K, len(terms)), strict=True))
        Kp, Ki, Kd = (blocks.get(term, 0.0 * blocks["P"]) + 0.0 for term in "PID")
        Ti = np.divide(Kp, Ki, out=np.full(Kp.shape, math.inf), where=Ki != 0.0)
        Td = np.divide(Kd, Kp, out=np.where(Kd == 0.0, 0.0, math.inf), where=Kp != 0.0)
        Td += 0.0  # No minus zero.
        paired = entries.columns[entries.columns < Kp.shape[1]].tolist()
        pairing = tuple(paired) if len(paired) == len(K) else None
        return PIDGains(Kp, Ki, Kd, Ti, Td, self.posed.reduced.filter_time, pairing)


def _unmeasured_kick(system: System, index: int, n: int) -> Array:
    """Return the kick's moment, less what a sampled controller sees coming in its sensor noise."""
    size, moment = system.sizes[0], system.moment[index]
    if system.continuous or not moment[:n, size:].any():
        return frozen(moment[:n, :n])
    unit = np.sqrt(moment.diagonal()[size:]) + 1e-150
    shared, noise = moment[:n, size:] / unit, moment[size:, size:] / np.outer(unit, unit)
    return frozen(moment[:n, :n] - shared @ np.linalg.pinv(noise, 1e-12) @ shared.T)


def _closed_loop_poles(A: Array, B: Array, K: Array) -> ComplexArray:
    """Return the eigenvalues of `A - BK`."""
    # LAPACK directly, since NumPy's wrapper takes longer than a small design's check.
    n = len(A)
    work = 4 * n if n < 64 else int(scipy.linalg.lapack.dgeev_lwork(n, 0, 0)[0])
    real, imaginary, *_ = scipy.linalg.lapack.dgeev(A - B.dot(K), 0, 0, work)
    poles: ComplexArray = real.astype(np.complex128)
    poles.imag = imaginary
    return poles

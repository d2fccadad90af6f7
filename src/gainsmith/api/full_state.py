"""Full-state design: the compiled solver first, the thorough one where that proves nothing."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from gainsmith.api.compiled import Solution, last_gain, solve_in_better_bases, solve_quickly
from gainsmith.api.result import Stage
from gainsmith.arrays import Array
from gainsmith.certify import thorough
from gainsmith.certify.diagnosis import Diagnosis, unseen_mode_warning
from gainsmith.errors import GainsmithError, NotFoundError
from gainsmith.exact.full_state import Evaluation, Weighted
from gainsmith.exact.methods import anneal_named
from gainsmith.exact.precise import PreciseSolver
from gainsmith.io.progress import Report
from gainsmith.linalg.balance import is_lost
from gainsmith.linalg.definite import inverse_root
from gainsmith.optim.annealing import Annealing
from gainsmith.optim.descent import Outcome
from gainsmith.optim.protocols import Method, Point
from gainsmith.optim.schedule import discount_of
from gainsmith.problem.regulator import Regulator


def solve(
    problem: Regulator,
    start: Array,
    method: Method[Evaluation] | None,
    max_steps: int,
    report: Report | None,
    watch: Callable[[Stage], None] | None = None,
) -> Solution:
    """Run a named method, or else the compiled solver with the thorough one behind it."""
    if method is not None:
        return solve_thoroughly(problem, start, method, max_steps, report, None, watch)
    solution, candidate = solve_quickly(problem, start, report)
    if solution is not None:
        return solution
    with np.errstate(all="ignore"):
        # A better basis could solve a problem that is infeasible but for the rounding of its data.
        if candidate.trail is None or any(
            inverse_root(x) is None for x in (candidate.P, problem.weight)
        ):
            Diagnosis(problem.in_units(candidate.scale))
        solution = solve_in_better_bases(problem, candidate, report)
    return solution or solve_thoroughly(problem, start, None, 0, report, candidate.trail)


def optimum_if_any(problem: Regulator, shift: float) -> Solution | None:
    """Return the optimum at this shift, which may be negative, or None if none is found."""
    try:
        return solve(problem._replace(shift=shift), problem.gain("start", None), None, 0, None)
    except GainsmithError:
        return None


def solve_thoroughly(
    problem: Regulator,
    start: Array,
    method: Method[Evaluation] | None,
    max_steps: int,
    report: Report | None,
    trail: Array | None = None,
    watch: Callable[[Stage], None] | None = None,
) -> Solution:
    """Anneal on Schur forms, unless `trail` already ends near the optimum; refine; and check."""

    def observe(point: Point) -> None:
        if report is not None:
            report(point.shift, point.gap)

    def observe_named(point: Point) -> None:
        observe(point)
        if watch is not None:
            watch(stage(point.shift, point.cost, point.shift - point.headroom, 1, point.parameters))

    with np.errstate(all="ignore"):  # Overflow on a hopeless problem only fails the checks.
        units = problem.units()
        scale, balanced = units.scale, problem.in_units(units.scale)
        diagnosis, solver = Diagnosis(balanced), PreciseSolver(balanced, units.authority, observe)

        def finish(
            trail: Array, scale: Array = scale, solver: PreciseSolver = solver
        ) -> Solution | None:
            descent = solver.refine(last_gain(problem, trail) / scale)
            if descent is None:
                return None
            K, P, scaled = descent.point.parameters, descent.point.P, problem.in_units(scale)
            if is_lost(P.high, scale):
                return finish(trail, np.ones(len(scale)), PreciseSolver(problem, 1.0, observe))
            check = thorough.check(scaled, K, P, solver.basis)
            if check is None:
                return None
            trail[-1, 1] += 0 if method else descent.steps  # A named method counts its own steps.
            trail[-1, 2:] = (K * scale).ravel()
            cost = float(np.vdot(P.high, scaled.second_moment))
            definite = inverse_root(balanced.weight) is not None
            warning = None if definite else unseen_mode_warning(balanced)
            return Solution(K * scale, P.high * np.outer(scale, scale), cost, check, trail, warning)

        if trail is not None and (solution := finish(trail)):
            return solution
        # The optimum is unique, so the default may drop a start that is too wild to evaluate.
        for gain in (start, 0.0 * start) if method is None and start.any() else (start,):
            run: Annealing[Any]
            if method is None:
                run, unit = solver.anneal(gain / scale), scale
            else:
                run = anneal_named(problem, gain, units, method, max_steps, observe_named)
                unit = np.ones(len(scale))
            rows = [[shift, steps, *(K * unit).flat] for shift, steps, K in run.stages]
            trail = np.array(rows).reshape(len(rows), 2 + start.size)
            arrived = run.outcome in (Outcome.SETTLED, Outcome.STALLED)
            if arrived and (solution := finish(trail)):
                return solution
        cause = diagnosis.explain_failure()
        best = stages(problem, trail[-1:])[0] if trail is not None and len(trail) else None
    if method is not None and not arrived:
        cause = "raise max_steps, or use" if run.outcome is Outcome.OUT_OF_STEPS else "use"
        cause += " the default method, which takes a few steps in any units"
    ending = "no gain passed the check" if arrived else run.outcome.value
    where = f" at discount {best.discount:.6g}" if best else ""
    raise NotFoundError(f"no optimum was found: {ending}{where}; {cause}", best)


def stages(problem: Regulator, trail: Array) -> tuple[Stage, ...]:
    """Evaluate each stage of a trail."""
    weighted = Weighted(problem, problem.units().scale)
    found = []
    for row in trail:
        shift, K = float(row[0]), row[2:].reshape(problem.N.T.shape).copy()
        point = weighted.at(K, shift)
        found.append(stage(shift, point.cost, point.loop.growth, int(row[1]), K))
    return tuple(found)


def stage(shift: float, cost: float, growth: float, steps: int, K: Array) -> Stage:
    """Return a stage of the history."""
    radius = math.exp(growth) if growth < 700.0 else math.inf
    # A fast margin is met at a discount far above 1.
    return Stage(
        discount_of(shift) if shift > -350.0 else math.inf, cost, radius, steps, shift, growth, K
    )

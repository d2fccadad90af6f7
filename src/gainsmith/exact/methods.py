"""The named full-state methods: each is a direction and a step rule on the general loops."""

import math
from collections.abc import Callable

import numpy as np

from gainsmith.arrays import Array
from gainsmith.errors import InputError
from gainsmith.exact.full_state import Evaluation, Weighted
from gainsmith.exact.staged import Staged, stand_in
from gainsmith.linalg.balance import Units
from gainsmith.linalg.definite import inverse_root
from gainsmith.optim import directions
from gainsmith.optim.annealing import Annealing, Schedule, anneal
from gainsmith.optim.protocols import Direction, Method, Point
from gainsmith.optim.steps import Backtracking, Prescribed
from gainsmith.problem.inputs import choice
from gainsmith.problem.regulator import Regulator

DIRECTIONS: dict[str, Direction[Evaluation]] = {
    "gradient": directions.gradient,
    "natural": directions.natural,
    "gauss-newton": directions.gauss_newton,
}
METHODS = ("auto", *DIRECTIONS)
STEPS = ("auto", "backtracking", "theorem1")


def theorem1_step(point: Evaluation) -> float:
    """Return the gradient step that Theorem 1 of Agazzi and Chen proves safe."""
    problem, root = point.problem, math.exp(-point.shift)
    q, mu = (np.linalg.eigvalsh(matrix)[0] for matrix in (problem.Q, point.weighted.initial))
    loop = problem.A - problem.B @ point.parameters
    B, F, G, gradient = (np.linalg.norm(x, 2) for x in (problem.B, loop, point.G, point.gradient))
    keeps_moment = (q * mu / point.cost) ** 2 / (16 * root * B * gradient * (1 + root * F))
    return float(min(keeps_moment, 3 * q / (8 * point.cost * G)))


def named_method(problem: Regulator, method: str, step: str) -> Method[Evaluation] | None:
    """Return the recipe for these names, or None for the default."""
    method, step = choice("method", method, METHODS), choice("step", step, STEPS)
    if step == "theorem1":
        if method != "gradient":
            raise InputError(f"step='theorem1' needs method='gradient', but method is {method!r}")
        if problem.continuous or problem.N.any() or inverse_root(problem.weight) is None:
            raise InputError(
                "step='theorem1' holds only in discrete time, with positive definite Q and R "
                "and no N; use step='backtracking'"
            )
        return Method(directions.gradient, Prescribed(theorem1_step))
    if method == "auto":
        if step != "auto":
            raise InputError(f"step={step!r} needs a method: one of {', '.join(DIRECTIONS)}")
        return None
    if method == "gradient" or step == "backtracking":
        return Method(DIRECTIONS[method], Backtracking())
    return Method(DIRECTIONS[method], Prescribed())


def anneal_named(
    problem: Regulator,
    start: Array,
    units: Units,
    method: Method[Evaluation],
    max_steps: int,
    observe: Callable[[Point], None],
) -> Annealing[Evaluation]:
    """Anneal in the user's own units, as the paper does."""
    if inverse_root(problem.second_moment) is None:
        # The optimum is the same for every initial state, but descent must excite them all.
        problem = problem._replace(initial=np.diag(units.scale**-2.0))
    final = early = Weighted(problem, units.scale)
    if final.whitener is None:
        early = Weighted(stand_in(problem, units), units.scale)
    objective = Staged(final.at, early.at, early.problem, units)
    schedule = Schedule(max_steps=max_steps, max_stage_steps=max_steps, least_headroom=1e-13)
    return anneal(objective, start, problem.shift, method, schedule, observe)

"""`design`: from a plant and a cost to a checked controller."""

import warnings
from collections.abc import Callable

from numpy.typing import ArrayLike

from gainsmith.api import full_state
from gainsmith.api.result import Result
from gainsmith.arrays import Array
from gainsmith.errors import GainsmithWarning
from gainsmith.exact.methods import named_method
from gainsmith.io.progress import Progress, reporting
from gainsmith.linalg.balance import find_units
from gainsmith.linalg.schur import Loop
from gainsmith.problem.cost import Cost
from gainsmith.problem.inputs import count
from gainsmith.problem.plant import Plant
from gainsmith.problem.regulator import Regulator, regulator

_MAX_STEPS = 100_000


def design(
    plant: Plant,
    cost: Cost,
    *,
    discount: float = 1.0,
    start: ArrayLike | None = None,
    method: str = "auto",
    step: str = "auto",
    max_steps: int = _MAX_STEPS,
    progress: bool | Callable[[Progress], None] = False,
) -> Result:
    """Find and check the optimal gain for `u = -K x`, by discount-annealed policy gradient.

    Parameters
    ----------
    plant, cost
        The problem.
    discount
        The cost at step t, or at time t in continuous time, is weighted by `discount ** t`.
    start
        Any gain, stabilising or not. Zero by default.
    method
        "auto" is the compiled Gauss-Newton solver. "gradient", "natural" and "gauss-newton"
        follow Agazzi and Chen step by step.
    step
        For a named method: "auto", "backtracking", or "theorem1" with "gradient".
    max_steps
        Limits a named method.
    progress
        True shows a bar on stderr during long runs. A function is called with each `Progress`.

    Raises
    ------
    InputError
        An argument is malformed.
    InfeasibleError
        No optimal stabilising gain exists.
    NotFoundError
        The search ended without a gain that passes the check.

    Examples
    --------
    >>> import gainsmith as gs
    >>> gs.design(gs.Plant([[0, 1], [0, 0]], [0, 1], dt=0), gs.Cost(1, 1)).K.round(6)
    array([[1.      , 1.732051]])
    """
    problem = regulator(plant, cost, discount)
    gain = problem.gain("start", start)
    recipe = None if method == step == "auto" else named_method(problem, method, step)
    if max_steps is not _MAX_STEPS:
        max_steps = count("max_steps", max_steps, 1, 10**9)

    if progress is False:
        found = full_state.solve(problem, gain, recipe, max_steps, None)
    else:
        with reporting(progress, problem.shift) as report:
            found = full_state.solve(problem, gain, recipe, max_steps, report)

    notes = [found.warning] if found.warning else []
    stable = problem.shift == 0.0 or _is_stable(problem, found.K)
    if not stable:
        notes.append(
            f"the optimum at discount {problem.discount:.6g} leaves the real loop unstable; "
            "see r.poles, and raise the discount to stabilise it"
        )
    for note in notes:
        warnings.warn(note, GainsmithWarning, stacklevel=2)
    return Result(
        found.K,
        found.P,
        found.cost,
        stable,
        found.check,
        problem.discount,
        method,
        plant,
        tuple(notes),
        problem,
        found.trail,
    )


def _is_stable(problem: Regulator, K: Array) -> bool:
    scale = find_units(*problem[:4], problem.continuous).scale
    return Loop(problem.drift(K), problem.continuous, scale).decays(0.0)

"""`design`: from a plant and a cost to a checked controller."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from gainsmith.api import full_state, structured
from gainsmith.api.details import FullStateDetails, StructuredDetails
from gainsmith.api.evaluate import rough_cost
from gainsmith.api.exact_delay import AGREEMENT, PADE_ORDERS, decays_exactly
from gainsmith.api.result import Result
from gainsmith.api.starts import Hint, observer_hint, state_feedback_hint
from gainsmith.api.structured import Posed
from gainsmith.certify.diagnosis import instability_warning
from gainsmith.errors import GainsmithWarning, InputError, NotFoundError
from gainsmith.exact.methods import named_method
from gainsmith.io.progress import Progress, annealing_progress, reporting
from gainsmith.linalg.balance import find_units
from gainsmith.linalg.schur import Loop
from gainsmith.policies.structures import PID, StateFeedback, Structure
from gainsmith.problem.cost import H2, Cost
from gainsmith.problem.ensemble import Ensemble
from gainsmith.problem.inputs import count
from gainsmith.problem.plant import Plant
from gainsmith.problem.regulator import Regulator, regulator


@dataclass(slots=True)
class _Options:
    start: Any
    method: str
    step: str
    max_steps: int | None
    starts: int | None
    seed: int
    progress: Any


def design(
    plant: Plant | Ensemble,
    cost: Cost | H2,
    structure: Structure | None = None,
    *,
    discount: float = 1.0,
    margin: float = 0.0,
    sample_time: float | None = None,
    start: ArrayLike | None = None,
    starts: int | None = None,
    seed: int = 0,
    method: str = "auto",
    step: str = "auto",
    max_steps: int | None = None,
    progress: bool | Callable[[Progress], None] = False,
) -> Result:
    """Find and check the optimal controller, by discount-annealed policy gradient.

    Parameters
    ----------
    plant, cost
        The problem.
    structure
        What the controller may measure and remember. By default the state, with `u = -K x`.
    discount
        The cost at step t, or at time t in continuous time, is weighted by `discount ** t`.
    margin
        A decay rate, per unit of time, that every mode of the loop must exceed.
    sample_time
        Design a sampled controller for a continuous plant and cost, under a zero-order hold.
    start
        Any gain, stabilising or not. Zero by default.
    starts, seed
        How many starts a structured search makes, and the seed of the random ones.
    method
        For the full state, "gradient", "natural" and "gauss-newton" follow Agazzi and Chen step
        by step. For a structure, "newton" and "bfgs" override the choice that "auto" makes.
    step
        For a named full-state method: "auto", "backtracking", or "theorem1" with "gradient".
    max_steps
        Limits a named full-state method, or each start of a structured search.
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
    if max_steps is not None:
        max_steps = count("max_steps", max_steps, 1, 10**9)
    options = _Options(start, method, step, max_steps, starts, seed, progress)
    plain = type(plant) is Plant and type(cost) is Cost and plant.delay is None
    if plain and structure is None and sample_time is None and margin == 0.0:
        result = _full_state(plant, regulator(plant, cost, discount), None, options)  # type: ignore[arg-type]
    else:
        pose = partial(structured.pose, plant, cost, structure, discount, margin, sample_time)
        result = _with_exact_delay(plant, structure, pose, options)
    for warning in result.warnings:
        warnings.warn(warning, GainsmithWarning, stacklevel=2)
    return result


def _with_exact_delay(
    plant: Plant | Ensemble,
    structure: Structure | None,
    pose: Callable[[int], Posed],
    options: _Options,
) -> Result:
    """Design; and where a delay is approximated, raise the order until the true loop agrees."""
    for order in PADE_ORDERS:
        posed = pose(order)
        result = _general(plant, structure, posed, options)
        if not posed.pade_order:
            return result
        finer = rough_cost(pose(2 * order), result.K)
        close = abs(finer - result.cost) <= AGREEMENT * abs(result.cost)
        if close and decays_exactly(posed, result.K, posed.goal.limit):
            if (
                result.stable
                and posed.goal.limit > 0.0
                and not decays_exactly(posed, result.K, 0.0)
            ):
                result.stable, result.warnings = False, (_unstable_optimum(posed),)
            return result
    raise NotFoundError(
        f"even with a Pade approximant of order {order}, the best gain does not hold under the "
        "exact delay; give a sample_time, which treats the delay exactly",
        result,
    )


def _unstable_optimum(posed: Posed) -> str:
    return f"the optimum at discount {posed.discount:.6g} leaves the real loop unstable"


def _general(
    plant: Plant | Ensemble, structure: Structure | None, posed: Posed, options: _Options
) -> Result:
    """Use the full-state solver where the reduced problem turns out to be one."""
    system, entries = posed.reduced.system, posed.reduced.choices[0]
    n, m, p = system.sizes
    state = structure is None or isinstance(structure, StateFeedback)
    problem = None
    if state and isinstance(plant, Plant) and n == p:
        problem = system.member(0, posed.goal.shift, posed.discount)
        whole = len(entries.rows) == n * m and entries.bounds is None
        if whole and not (posed.margin or system.constant):
            try:
                return _full_state(plant, problem, posed, options)
            except NotFoundError as error:
                if system.dt == plant.dt:
                    raise
                advice = "; or change sample_time, as sampling can put a mode out of reach"
                raise NotFoundError(f"{error}{advice}", error.best) from None
    structured.require_tractable(posed)
    options.seed, hint = count("seed", options.seed, 0, 2**64), Hint(None)
    if options.start is not None:
        hint = Hint(posed.gain("start", options.start))
    elif problem is not None:
        hint = state_feedback_hint(problem, posed.reduced, posed.goal)
    elif posed.reduced.memory.driven:
        hint = observer_hint(posed.reduced, posed.goal, options.seed)
    return _structured(plant, structure, posed, hint, options)


def _full_state(plant: Plant, problem: Regulator, posed: Posed | None, options: _Options) -> Result:
    gain, method, recipe = problem.gain("start", options.start), options.method, None
    if not method == options.step == "auto":
        recipe = named_method(problem, method, options.step)
    elif options.max_steps is not None:
        raise InputError("max_steps needs a named method; the default takes a few steps")
    max_steps = options.max_steps or 100_000
    if options.progress is False:
        found = full_state.solve(problem, gain, recipe, max_steps, None)
    else:
        with reporting(options.progress) as show:
            report = show and annealing_progress(show, problem.shift)
            found = full_state.solve(problem, gain, recipe, max_steps, report)
    notes: tuple[str, ...] = (found.warning,) if found.warning else ()
    stable = True
    if problem.shift:
        scale = find_units(*problem[:4], problem.continuous).scale
        stable = Loop(problem.drift(found.K), problem.continuous, scale).decays(0.0)
        notes += () if stable else (instability_warning(problem.in_units(scale)),)
    dt = plant.dt if posed is None else posed.reduced.system.dt
    details = FullStateDetails(problem, found, stable, dt, posed.reduced if posed else None)
    solved = found.K, found.P, found.cost, stable, found.check
    result = Result(*solved, problem.discount, method, plant, dt, notes, details)
    result.rows, result.columns = plant.inputs, plant.states
    if posed is not None:
        result.law, result.columns = posed.reduced.law, posed.reduced.signals
    return result


def _structured(
    plant: Plant | Ensemble,
    structure: Structure | None,
    posed: Posed,
    hint: Hint,
    options: _Options,
) -> Result:
    if options.step != "auto":
        raise InputError(f"step={options.step!r} is for the named full-state methods only")
    reduced = posed.reduced
    with reporting(options.progress) as show, np.errstate(all="ignore"):
        settings = options.method, options.starts, options.seed, options.max_steps or 5_000
        found = structured.solve(posed, hint, *settings, show)
    attempt, confirmed, details = found.attempt, found.confirmed, StructuredDetails(posed, found)
    stable, notes, cautions = all(details.stable()), reduced.system.notes, []
    if not stable:
        cautions.append(_unstable_optimum(posed))
    if not attempt.settled:
        notes += ("the cost was still falling slowly when the search ended",)
    if attempt.held_back and posed.margin and attempt.growth > 1.02 * posed.goal.limit:
        notes += (f"the gain was held back to meet margin={posed.margin:g}",)
    elif attempt.held_back:
        notes += (
            "the cost has no clear minimum: it falls slightly further towards the stability "
            "boundary or infinite gain. Check the gains and poles",
        )
    first = plant if isinstance(plant, Plant) else plant.plants[0]
    own = [f"xc{index}'" for index in range(reduced.memory.driven)]
    return Result(
        K=attempt.K.copy(),
        P=confirmed.P[0] if isinstance(plant, Plant) else confirmed.P,
        cost=posed.goal.combined(confirmed.costs),
        stable=stable,
        check=None,
        discount=posed.discount,
        method=found.search.name,
        plant=plant,
        dt=reduced.system.dt,
        warnings=tuple(cautions),
        _details=details,
        law=reduced.law,
        notes=notes,
        start_costs=tuple(found.start_costs),
        rows=(*(first.inputs or [f"u{index}" for index in range(first.B.shape[1])]), *own),
        columns=reduced.signals,
        pid=details.pid(structure.terms) if isinstance(structure, PID) else None,
    )

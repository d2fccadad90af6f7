"""From a structured problem to its result."""

from collections.abc import Callable

import numpy as np

from gainsmith.api import structured
from gainsmith.api.details import StructuredDetails
from gainsmith.api.evaluate import rough_cost
from gainsmith.api.exact_delay import AGREEMENT, PADE_ORDERS, decays_exactly
from gainsmith.api.full_state_design import design_full_state
from gainsmith.api.options import Options
from gainsmith.api.result import Result
from gainsmith.api.rounded_data import require_steady
from gainsmith.api.starts import Hint, observer_hint, state_feedback_hint
from gainsmith.api.structured import Posed
from gainsmith.errors import InputError, NotFoundError
from gainsmith.io.progress import reporting
from gainsmith.policies.structures import PID, StateFeedback, Structure
from gainsmith.problem.ensemble import Ensemble, members
from gainsmith.problem.inputs import count
from gainsmith.problem.plant import Plant


def design_structured(
    plant: Plant | Ensemble,
    structure: Structure | None,
    pose: Callable[..., Posed],
    options: Options,
    h2: bool,
) -> Result:
    """Design; and where a delay is approximated, raise the order until the true loop agrees."""
    if options.starts is not None:
        options.starts = count("starts", options.starts, 1, structured.MAX_STARTS)
    for order in PADE_ORDERS:
        posed = pose(order, to_search=True)
        result = _general(plant, structure, posed, options)
        require_steady(posed, result, h2)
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
    plant: Plant | Ensemble, structure: Structure | None, posed: Posed, options: Options
) -> Result:
    """Use the full-state solver where the reduced problem turns out to be one."""
    system, entries = posed.reduced.system, posed.reduced.choices[0]
    n, _, p = system.sizes
    state = structure is None or isinstance(structure, StateFeedback)
    state = state and n == p  # A delay's states are not measured.
    plain = state and entries.unconstrained and not posed.margin
    if plain and isinstance(plant, Plant) and system.is_regulator:
        problem = system.member(0, posed.goal.shift, posed.discount)
        try:
            return design_full_state(plant, problem, posed, options)
        except NotFoundError as error:
            if system.dt == plant.dt:
                raise
            advice = "; or change sample_time, as sampling can put a mode out of reach"
            raise NotFoundError(f"{error}{advice}", error.best) from None
    structured.require_tractable(posed)
    options.seed, hint = count("seed", options.seed, 0, 2**64), Hint(None)
    if options.start is not None:
        hint = Hint(posed.gain("start", options.start))
    elif state:
        hint = state_feedback_hint(posed.reduced, posed.goal)
    elif posed.reduced.memory.driven:
        hint = observer_hint(posed.reduced, posed.goal, options.seed)
    return _structured(plant, structure, posed, hint, options)


def _structured(
    plant: Plant | Ensemble,
    structure: Structure | None,
    posed: Posed,
    hint: Hint,
    options: Options,
) -> Result:
    if options.step != "auto":
        raise InputError(f"step={options.step!r} is for the named full-state methods only")
    reduced = posed.reduced
    with reporting(options.progress) as show, np.errstate(all="ignore"):
        settings = options.method, options.starts, options.seed, options.max_steps or 5_000
        found = structured.solve(posed, hint, *settings, show, options.executor)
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
    pid = details.pid(structure.terms) if isinstance(structure, PID) else None
    if pid is not None and pid.pairing and min(pid.Ti.min(), pid.Td.min()) < 0.0:
        notes += (
            "a loop's terms differ in sign, which a PLC may refuse; give bounds, or drop one",
        )
    first = members(plant)[0]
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
        pid=pid,
    )

"""From a full-state problem to its result."""

from gainsmith.api import full_state
from gainsmith.api.assessment import is_stable
from gainsmith.api.compiled import Solution
from gainsmith.api.details import FullStateDetails
from gainsmith.api.options import Options
from gainsmith.api.result import Result
from gainsmith.api.structured import Posed
from gainsmith.certify.diagnosis import instability_warning
from gainsmith.errors import InputError
from gainsmith.exact.methods import named_method
from gainsmith.io.progress import annealing_progress, reporting
from gainsmith.problem.device import Gpu
from gainsmith.problem.plant import Plant
from gainsmith.problem.regulator import Regulator


def design_full_state(
    plant: Plant, problem: Regulator, posed: Posed | None, options: Options
) -> Result:
    """Solve a full-state problem. `posed` is given if it came from a reduction."""
    gain, method, recipe = problem.gain("start", options.start), options.method, None
    if not method == options.step == "auto":
        recipe = named_method(problem, method, options.step)
    elif options.max_steps is not None:
        raise InputError("max_steps needs a named method; the default takes a few steps")
    max_steps = options.max_steps or 100_000
    if options.gpu is not None and (proved := _on_gpu(options.gpu, problem)):
        found = proved
    elif options.progress is False:
        found = full_state.solve(problem, gain, recipe, max_steps, None, options.observe)
    else:
        with reporting(options.progress) as show:
            report = show and annealing_progress(show, problem.shift)
            found = full_state.solve(problem, gain, recipe, max_steps, report, options.observe)
    notes: tuple[str, ...] = (found.warning,) if found.warning else ()
    stable = True
    if problem.shift:
        scale = problem.units().scale
        plain, K = found.restated or (problem, found.K)
        stable = is_stable(plain, K, plain.units().scale if found.restated else scale)
        notes += () if stable else (instability_warning(problem.in_units(scale)),)
    dt = plant.dt if posed is None else posed.reduced.system.dt
    details = FullStateDetails(problem, found, stable, dt, posed.reduced if posed else None)
    result = Result(
        found.K,
        found.P,
        found.cost,
        stable,
        found.check,
        problem.discount,
        method,
        plant,
        dt,
        notes,
        details,
    )
    result.rows, result.columns = plant.inputs, plant.states
    if posed is not None:
        result.law, result.columns = posed.reduced.law, posed.reduced.signals
    return result


def _on_gpu(gpu: Gpu, problem: Regulator) -> Solution | None:
    from gainsmith.api.gpu_design import solve_one  # The lockstep code is slow to import.

    return solve_one(gpu, problem)

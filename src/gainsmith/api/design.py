"""`design`: from a plant and a cost to a checked controller."""

import warnings
from collections.abc import Callable
from contextvars import ContextVar
from functools import partial
from typing import Any

from numpy.typing import ArrayLike

from gainsmith.api import structured
from gainsmith.api.full_state_design import design_full_state
from gainsmith.api.model_policies import ModelPolicy, design_policy, problem_of
from gainsmith.api.options import Options
from gainsmith.api.result import Stage, Stated
from gainsmith.api.structured_design import design_structured
from gainsmith.errors import GainsmithWarning, InputError
from gainsmith.exact.methods import DIRECTIONS
from gainsmith.io.progress import Progress
from gainsmith.io.writing import Place
from gainsmith.optim.sharing import valid_executor
from gainsmith.policies.structures import Structure
from gainsmith.problem.cost import H2, Cost
from gainsmith.problem.device import open_gpu
from gainsmith.problem.ensemble import as_plant
from gainsmith.problem.inputs import choice, count
from gainsmith.problem.plant import Plant, Stack
from gainsmith.problem.regulator import regulator

QUIET = ContextVar("quiet", default=False)
"""Holds back warnings. Unlike a warnings filter, it belongs to one thread."""


def design(
    plant: Any,
    cost: Cost | H2,
    structure: Structure | ModelPolicy | None = None,
    *,
    discount: float = 1.0,
    margin: float = 0.0,
    sample_time: float | None = None,
    noise: ArrayLike | None = None,
    start: ArrayLike | None = None,
    starts: int | None = None,
    seed: int = 0,
    method: str = "auto",
    step: str = "auto",
    max_steps: int | None = None,
    progress: bool | Callable[[Progress], None] = False,
    observe: Callable[[Stage], None] | None = None,
    executor: Any = None,
    device: str = "cpu",
    on_failure: str = "raise",
    out: Place | None = None,
    threads: int | None = None,
) -> Any:
    """Find and check the optimal controller, by discount-annealed policy gradient.

    Parameters
    ----------
    plant, cost
        The problem: a `Plant`, an `Ensemble`, or a system of python-control or SciPy; and its cost.
    structure
        What the controller may measure and remember. By default the state, with `u = -K x`.
        `Gaussian` and `Piecewise` policies are designed exactly too.
    discount
        The cost at step t, or at time t in continuous time, is weighted by `discount ** t`.
    margin
        A decay rate, per unit of time, that every mode of the loop must exceed.
    sample_time
        Design a sampled controller for a continuous plant and cost, under a zero-order hold.
    noise
        The covariance of the process noise at each step, for a `Gaussian` policy.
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
    observe
        Called with a `Stage` after each step of a named full-state method.
    executor
        Any `concurrent.futures.Executor`, or a Dask client, to share out a structured search's
        starts or a stack's chunks. The result is the same.
    device
        "cuda" solves a stack, or one large full-state problem, on an NVIDIA GPU.
    on_failure, out, threads
        For a stack: "raise" or "return" if some plants fail; a folder in which to keep the
        result's arrays as .npy files; and the threads to use, by default one a core.

    Returns
    -------
    Result
        The checked controller. For a stack, a `StackResult`.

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
    if executor is not None:
        executor = valid_executor(executor)
    if type(plant) is not Plant and not isinstance(plant, Stack):
        plant = as_plant(plant)
    stack, gpu = type(plant) is Stack or (type(cost) is Cost and cost.stacked), None
    if stack or device != "cpu":
        on_gpu = choice("device", device, ("cpu", "cuda")) == "cuda"
        unset = structure, sample_time, noise, start, starts, max_steps, observe
        plain = isinstance(plant, Plant) and type(cost) is Cost and plant.delay is None
        if not (
            plain and all(x is None for x in unset) and not margin and method == step == "auto"
        ):
            who, advice = ("a stack", "see gs.sweep") if stack else ("a GPU", "use device='cpu'")
            raise InputError(
                f"{who} gets the optimal full-state gains for a gs.Cost, and takes no structure, "
                f"delay, margin, sample_time, start or method; for those, {advice}"
            )
        gpu = open_gpu() if on_gpu else None
    if stack:
        from gainsmith.api.stack_design import design_stack

        sharing = threads, executor, progress, gpu
        return design_stack(plant, cost, discount, on_failure, out, *sharing)  # type: ignore[arg-type]
    if not (out is None and threads is None and on_failure == "raise"):
        raise InputError("on_failure, out and threads are for a stack of plants")
    if max_steps is not None:
        max_steps = count("max_steps", max_steps, 1, 10**9)
    options = Options(
        start, method, step, max_steps, starts, seed, progress, observe, executor, gpu
    )
    plain = type(plant) is Plant and type(cost) is Cost and plant.delay is None
    if observe is not None and (method not in DIRECTIONS or not callable(observe)):
        raise InputError(f"observe takes a function, with a method among {', '.join(DIRECTIONS)}")
    simple = sample_time is None and margin == 0.0
    if noise is not None or isinstance(structure, ModelPolicy):
        problem = problem_of(plant, cost, structure, discount, noise, simple)
        result = design_policy(plant, problem, structure, noise, options)  # type: ignore[arg-type]
    elif plain and structure is None and simple:
        result = design_full_state(plant, regulator(plant, cost, discount), None, options)  # type: ignore[arg-type]
    else:
        pose = partial(structured.pose, plant, cost, structure, discount, margin, sample_time)
        result = design_structured(plant, structure, pose, options, isinstance(cost, H2))
    stated = {
        "discount": discount,
        "margin": margin,
        "sample_time": sample_time,
        "noise": noise,
        "start": start,
        "starts": starts,
        "seed": seed,
    }
    result.problem = Stated(plant, cost, structure, stated)
    for warning in () if QUIET.get() else result.warnings:
        warnings.warn(warning, GainsmithWarning, stacklevel=2)
    return result

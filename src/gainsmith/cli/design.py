"""`gainsmith design`."""

import sys
import warnings
from pathlib import Path
from typing import Any, Literal

from gainsmith.cli.messages import say
from gainsmith.errors import GainsmithWarning, InputError

_NOT_FILE_KEYS = {"file", "example", "method", "step", "max_steps", "json"}


def design(
    file: Path | None = None,
    /,
    *,
    example: Literal["cartpole", "paper", "tank", "cartpole-family"] | None = None,
    structure: Literal["state", "output", "pid", "fixed-order"] | None = None,
    terms: Literal["P", "PI", "PD", "PID"] | None = None,
    pairing: Literal["diagonal", "auto", "full"] | None = None,
    order: int | None = None,
    objective: Literal["mean", "worst"] | None = None,
    delay: float | None = None,
    sample_time: float | None = None,
    discount: float | None = None,
    margin: float | None = None,
    starts: int | None = None,
    seed: int | None = None,
    method: Literal["auto", "gradient", "natural", "gauss-newton", "newton", "bfgs"] = "auto",
    step: Literal["auto", "backtracking", "theorem1"] = "auto",
    max_steps: int | None = None,
    json: bool = False,
) -> None:
    """Find the optimal controller, and check it. Options override the file's keys.

    Parameters
    ----------
    file
        A .json or .npz file that holds A, B, Q, R and dt (0 for continuous time).
    example
        A built-in problem, in place of a file.
    structure
        What the controller measures and remembers. By default the state, with u = -K x.
    terms
        The terms of a PID controller.
    pairing
        Which output each input of a PID controller listens to.
    order
        The number of states of a fixed-order controller.
    objective
        Which cost of many plants to minimise.
    delay
        The time that the inputs take to act.
    sample_time
        Design a sampled controller for a continuous plant.
    discount
        The weight of the cost one step, or one unit of time, ahead.
    margin
        A decay rate, per unit of time, that every mode must exceed.
    starts
        How many starts a structured search makes.
    seed
        The seed of the random starts.
    method
        The default suits the problem. The first three others follow the paper, for the full state.
    step
        The step rule of a named full-state method.
    max_steps
        Limits a named full-state method, or each start of a structured search.
    json
        Print one JSON object in place of the summary.
    """
    given = {key: value for key, value in locals().items() if value is not None}
    if (file is None) == (example is None):
        raise InputError("give either a problem file or --example, such as --example cartpole")

    from gainsmith.api.design import design as run
    from gainsmith.cli import summary
    from gainsmith.io.files import read_values
    from gainsmith.io.problem_file import problem_from
    from gainsmith.problem.examples import EXAMPLES

    overrides = {key: given[key] for key in given.keys() - _NOT_FILE_KEYS}
    settings: dict[str, Any] = {"method": method, "step": step, "max_steps": max_steps}
    try:
        values = read_values(file) if file else EXAMPLES[str(example)]()
        plant, cost, shape, options, ignored = problem_from(values | overrides)
        if ignored:
            say(f"note: {file}: ignoring {', '.join(map(repr, ignored))}")
        with warnings.catch_warnings(action="ignore", category=GainsmithWarning):
            result = run(plant, cost, shape, progress=sys.stderr.isatty(), **options, **settings)
    except InputError as error:
        raise InputError(f"{file or example}: {error}") from None
    if json:
        print(summary.as_json(result))
    else:
        summary.show(result)
    for warning in result.warnings:
        say(f"warning: {warning}")

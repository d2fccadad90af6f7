"""`gainsmith design`."""

import sys
import warnings
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal

from cyclopts import Parameter

from gainsmith.cli import arguments
from gainsmith.cli.arguments import Output, PlantOptions, matrix
from gainsmith.cli.messages import say
from gainsmith.errors import GainsmithWarning, InputError


@Parameter(name="*", group="Cost")
@dataclass(frozen=True, kw_only=True)
class CostOptions:
    """The cost.

    Parameters
    ----------
    Q
        The weight on the state: a matrix, its diagonal such as 10,1, or one number.
    R
        The weight on the input.
    N
        The cross weight.
    Qy
        A weight on the outputs, in place of Q.
    max_state
        The largest acceptable value of each state, in place of Q (Bryson's rule).
    max_input
        The largest acceptable value of each input, in place of R.
    discount
        The weight of the cost one step, or one unit of time, ahead.
    objective
        Which cost of many plants to minimise.
    """

    Q: Annotated[str | None, matrix("Q")] = None
    R: Annotated[str | None, matrix("R")] = None
    N: Annotated[str | None, matrix("N")] = None
    Qy: Annotated[str | None, matrix("Qy")] = None
    max_state: str | None = None
    max_input: str | None = None
    discount: float | None = None
    objective: Literal["mean", "worst"] | None = None


@Parameter(name="*", group="Controller")
@dataclass(frozen=True, kw_only=True)
class ControllerOptions:
    """The controller.

    Parameters
    ----------
    structure
        What the controller measures and remembers. By default the state, with u = -K x.
    mask
        Shaped like K: 1 where an entry is free.
    terms
        The terms of a PID controller.
    pairing
        Which output each input of a PID controller listens to.
    integral
        The outputs, or states, whose integrals are fed back too: names, or indices from 0.
    integral_weight
        The weight on the square of each integral.
    filter_time
        The time constant of a PID controller's derivative filter.
    order
        The number of states of a fixed-order controller.
    sample_time
        Design a sampled controller for a continuous plant.
    margin
        A decay rate, per unit of time, that every mode must exceed.
    starts
        How many starts a structured search makes.
    seed
        The seed of the random starts.
    """

    structure: Literal["state", "output", "pid", "fixed-order"] | None = None
    mask: str | None = None
    terms: Literal["P", "PI", "PD", "PID"] | None = None
    pairing: Literal["diagonal", "auto", "full"] | None = None
    integral: str | None = None
    integral_weight: float | None = None
    filter_time: float | None = None
    order: int | None = None
    sample_time: float | None = None
    margin: float | None = None
    starts: int | None = None
    seed: int | None = None


def design(
    *files: Path,
    example: Literal["cartpole", "paper", "tank", "cartpole-family"] | None = None,
    output: Output = None,
    report: Path | None = None,
    json: bool = False,
    method: Literal["auto", "gradient", "natural", "gauss-newton", "newton", "bfgs"] = "auto",
    step: Literal["auto", "backtracking", "theorem1"] = "auto",
    max_steps: int | None = None,
    on_failure: Literal["raise", "return"] = "raise",
    device: Literal["cpu", "cuda"] = "cpu",
    plant: PlantOptions = PlantOptions(),  # noqa: B008
    cost: CostOptions = CostOptions(),
    controller: ControllerOptions = ControllerOptions(),
) -> None:
    """Find the optimal controller, and check it. Options override the file's keys.

    Parameters
    ----------
    files
        A .json, .toml, .npz or .mat file that holds A, B, Q, R and dt (0 for continuous time).
        Several, each with a plant, get one controller for all.
    example
        A built-in problem, in place of a file.
    output
        Save the result, as .json or .mat; a stack as .npz, or as .npy files in a folder.
    report
        Write an HTML page.
    json
        Print one JSON object in place of the summary.
    method
        The default suits the problem. The first three others follow the paper, for the full state.
    step
        The step rule of a named full-state method.
    max_steps
        Limits a named full-state method, or each start of a structured search.
    on_failure
        Whether a stack with some failed plants exits with an error. The rest are saved either way.
    device
        "cuda" solves a stack, or one large full-state problem, on an NVIDIA GPU.
    """
    if (files and example) or not (files or example or plant.A):
        raise InputError("give either a problem file or --example, such as --example cartpole")

    from gainsmith.api.design import design as run
    from gainsmith.io.problem_file import overridden, problem_from
    from gainsmith.io.problem_values import joined, read_problem
    from gainsmith.problem.examples import EXAMPLES
    from gainsmith.problem.plant import Stack

    given = arguments.overrides(plant, cost, controller)
    source, read = ", ".join(map(str, files)) or example, []
    for file in files:
        with arguments.naming(file):
            read.append(read_problem(file))
    each, extra = [values for values, _ in read], [key for _, unread in read for key in unread]
    with arguments.naming(source, plant, cost, controller):
        each = [overridden(x, given) for x in each or [EXAMPLES[example]() if example else {}]]
        *problem, options, ignored = problem_from(joined(each))
        arguments.note_ignored(source, [*dict.fromkeys(extra + ignored)])
        options |= {"method": method, "step": step, "max_steps": max_steps, "device": device}
        stack = isinstance(problem[0], Stack) or getattr(problem[1], "stacked", False)
    arguments.require_writable(output, report, *files, stack=stack)
    if stack:
        options |= {
            "on_failure": "return",
            "out": None if output is None or output.suffix else output,
        }
    with (
        arguments.naming(source, plant, cost, controller),
        warnings.catch_warnings(action="ignore", category=GainsmithWarning),
    ):
        result = run(*problem, progress=sys.stderr.isatty(), **options)  # type: ignore[arg-type]
    if stack:
        from gainsmith.cli.stacks import deliver_stack

        return deliver_stack(result, output, json, on_failure)
    arguments.deliver(result, output, report, json)
    for warning in result.warnings:
        say(f"warning: {warning}")

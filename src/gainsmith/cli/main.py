"""The commands. Each imports the library itself, so that `--help` starts at once."""

import os
import sys
import warnings
from pathlib import Path
from typing import Any, Literal

from cyclopts import App, CycloptsError, Parameter

from gainsmith import __version__
from gainsmith.errors import GainsmithError, GainsmithWarning, InputError

app = App(
    name="gainsmith",
    help="Design optimal feedback controllers, from any start, and check them.",
    version=__version__,
    default_parameter=Parameter(negative=()),
)


@app.command
def design(
    file: Path | None = None,
    /,
    *,
    example: Literal["cartpole", "paper"] | None = None,
    discount: float | None = None,
    method: Literal["auto", "gradient", "natural", "gauss-newton"] = "auto",
    step: Literal["auto", "backtracking", "theorem1"] = "auto",
    max_steps: int | None = None,
    json: bool = False,
) -> None:
    """Find the optimal gain K for u = -K x, and check it.

    Parameters
    ----------
    file
        A .json or .npz file that holds A, B, Q, R and dt (0 for continuous time).
    example
        A built-in problem, in place of a file.
    discount
        The weight of the cost one step, or one unit of time, ahead. Overrides the file's.
    method
        The default is the compiled solver; the others follow the paper step by step.
    step
        The step rule of a named method.
    max_steps
        Limits a named method.
    json
        Print one JSON object in place of the summary.
    """
    from gainsmith.io.files import read_values
    from gainsmith.io.problem_file import problem_from
    from gainsmith.problem.examples import EXAMPLES
    from gainsmith.problem.regulator import regulator

    if (file is None) == (example is None):
        raise InputError("give either a problem file or --example, such as --example cartpole")
    try:
        problem = problem_from(read_values(file) if file else EXAMPLES[str(example)]())
        regulator(problem.plant, problem.cost, problem.options.get("discount", 1.0))
    except InputError as error:
        raise InputError(f"{file}: {error}") from None
    if problem.ignored:
        _say(f"note: {file}: ignoring {', '.join(map(repr, problem.ignored))}")
    given: dict[str, Any] = {
        "discount": discount,
        "method": method,
        "step": step,
        "max_steps": max_steps,
    }
    options = problem.options | {name: value for name, value in given.items() if value is not None}

    from gainsmith.api.design import design as run
    from gainsmith.cli import summary

    with warnings.catch_warnings(action="ignore", category=GainsmithWarning):
        result = run(problem.plant, problem.cost, progress=sys.stderr.isatty(), **options)
    if json:
        print(summary.as_json(result))
    else:
        summary.show(result)
    for warning in result.warnings:
        _say(f"warning: {warning}")


def _say(message: str) -> None:
    print(f"gainsmith: {message}", file=sys.stderr)


def main(arguments: list[str] | None = None) -> int:
    """Run a command and return its exit code."""
    try:
        app(arguments, exit_on_error=False, result_action="return_value")
        sys.stdout.flush()
    except CycloptsError:  # It has printed the cause.
        return InputError.exit_code
    except GainsmithError as error:
        _say(f"error: {error}")
        return error.exit_code
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:  # The reader has left; keep Python from flushing to it again.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    return 0

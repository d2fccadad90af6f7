"""`sweep`: a design for each point of a grid, each saved as it ends."""

import csv
import hashlib
import io
import itertools
import json
import math
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple, get_args

import numpy as np
from scipy import linalg

from gainsmith import __version__
from gainsmith.api.design import design
from gainsmith.api.outputs.facts import margins_are_quick
from gainsmith.api.outputs.saving import as_text
from gainsmith.api.result import Result
from gainsmith.api.stack_result import Status
from gainsmith.errors import GainsmithError, GainsmithWarning, InputError
from gainsmith.io.plain import plain
from gainsmith.io.problem_file import KNOWN, overridden, problem_from, require_known, values_of
from gainsmith.io.progress import Progress, reporting
from gainsmith.io.writing import Place, make_folder, write_text
from gainsmith.optim.sharing import as_they_end, valid_executor
from gainsmith.policies.families import Gaussian, Linear, Piecewise
from gainsmith.policies.structures import Structure
from gainsmith.problem.cost import H2, Cost
from gainsmith.problem.ensemble import members
from gainsmith.problem.plant import Stack

MAX_CASES = 100_000
_FIGURES = ("cost", "error", "effort", "disk_margin", "peak_sensitivity")

Values = dict[str, Any]


class Case(NamedTuple):
    """One point of a sweep.

    Attributes
    ----------
    settings
        The plant's name, under "plant", and the value of each key that varies.
    status, message
        "solved" and any warnings; or "invalid", "infeasible" or "not found", and the cause. A
        "lost" case ended with no answer, as when its worker died, and the next run tries it again.
    error, effort
        The root of the integrated squares of `Cx`, and of the commands, after a unit impulse in
        each input. Unlike the cost, they compare across weights and structures.
    file
        What `load` opens, if the case was solved.
    """

    settings: Values
    status: str
    cost: float
    stable: bool
    error: float
    effort: float
    disk_margin: float
    peak_sensitivity: float
    message: str
    file: Path


def sweep(
    problems: Mapping[str, Any],
    grid: Mapping[str, Sequence[Any]],
    folder: Place,
    *,
    executor: Any = None,
    progress: bool | Callable[[Progress], None] = False,
) -> list[Case]:
    """Design every problem at every point of a grid, and write `sweep.csv` in a folder.

    A case that the folder already holds is not done again. Cases are named by their whole problem,
    so a changed one never reuses an old result.

    Parameters
    ----------
    problems
        By name: `(plant, cost)`, `(plant, cost, structure)`, or a dict of a problem file's keys.
    grid
        For any of a problem file's keys, the values to try.
    executor
        Any `concurrent.futures.Executor`, or a Dask client.
    progress
        True shows a bar on stderr during long runs. A function is called as each case ends.

    Returns
    -------
    list of Case
        In the order of the problems and the grid, with its last key changing fastest.

    Examples
    --------
    >>> import tempfile
    >>> import gainsmith as gs
    >>> problem = gs.Plant(0, 1, dt=0), gs.Cost(1, 1)
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     cases = gs.sweep({"integrator": problem}, {"R": [1, 4]}, folder)
    >>> [round(case.cost, 6) for case in cases]
    [1.0, 2.0]
    """
    executor, cases = valid_executor(executor), list(_cases(problems, grid))
    if not isinstance(folder, str | PathLike):
        raise InputError(f"folder is {folder!r:.60}; expected a path")
    store = make_folder(make_folder(folder) / "cases")
    rows = {name: row for _, name, _ in cases if (row := _saved_row(store / name)) is not None}
    wanted = {name: values for _, name, values in cases if name not in rows}
    total = len(rows) + len(wanted)
    with (
        reporting(progress) as show,
        _quietly(),  # Threads share the filters, and would restore each other's.
        closing(as_they_end(executor, run_case, wanted.items())) as outcomes,
    ):
        for name, outcome in outcomes:
            if isinstance(outcome, BaseException):  # Not saved, so that the next run tries again.
                cause = f"{type(outcome).__name__}: {outcome!s:.200}".removesuffix(": ")
                rows[name] = {"status": "lost", "message": cause}
            else:
                write_text(store / name, outcome)
                rows[name] = json.loads(outcome)["sweep"]
            if show is not None:
                show(0.0, len(rows) / total)
    table = [_case(settings, rows[name], store / name) for settings, name, _ in cases]
    write_text(Path(folder, "sweep.csv"), _as_csv(table))
    return table


def _cases(
    problems: Mapping[str, Any], grid: Mapping[str, Sequence[Any]]
) -> Iterator[tuple[Values, str, Values]]:
    """Yield each case's settings, file name and values. A malformed one stops the sweep at once."""
    if not (isinstance(problems, Mapping) and problems):
        raise InputError(f"problems is {problems!r:.60}; expected a dict of problems by name")
    _require_grid(grid)
    if (total := len(problems) * math.prod(map(len, grid.values()))) > MAX_CASES:
        raise InputError(f"the sweep has {total:,} cases; the limit is {MAX_CASES:,}")
    for title, problem in problems.items():
        try:
            base = _values(problem)
        except InputError as error:
            raise InputError(f"{title}: {error}") from None
        for point in itertools.product(*grid.values()):
            settings = dict(zip(grid, point, strict=True))
            try:
                values = _at(base, settings)
                name = _file_name(values)
            except InputError as error:
                at = ", ".join(f"{key}={plain(x, True)!s:.60}" for key, x in settings.items())
                raise InputError(f"{title}{', at ' * bool(at)}{at}: {error}") from None
            yield {"plant": title} | settings, name, values
        if ignored := ", ".join(repr(key) for key in base if key not in KNOWN):
            warnings.warn(f"{title}: ignoring {ignored:.200}", GainsmithWarning, stacklevel=3)


def _require_grid(grid: Any) -> None:
    if not isinstance(grid, Mapping):
        raise InputError(f"grid is {grid!r:.60}; expected a dict such as {{'R': [0.1, 1, 10]}}")
    for key, choices in grid.items():
        require_known(key)
        listed = isinstance(choices, Sequence) and not isinstance(choices, str | bytes)
        if not ((listed or getattr(choices, "ndim", 0) > 0) and len(choices)):
            raise InputError(f"the grid's {key} is {choices!r:.60}; expected a list of values")


def _values(problem: Any) -> Values:
    """Return a user's problem as the keys of a problem file."""
    if isinstance(problem, Mapping):
        return dict(problem)
    if not (isinstance(problem, tuple | list) and len(problem) in (2, 3)):
        raise InputError(
            f"the problem is {problem!r:.60}; expected (plant, cost), (plant, cost, structure), "
            "or a dict of a problem file's keys"
        )
    plant, cost, structure = (*problem, None)[:3]
    if not isinstance(cost, Cost | H2):
        raise InputError(f"cost is {cost!r:.60}; expected a gs.Cost or a gs.H2")
    if structure is not None and type(structure) not in (*get_args(Structure), Gaussian, Piecewise):
        raise InputError(f"structure is {structure!r:.60}; expected one such as gs.PID()")
    mean = getattr(structure, "mean", "linear")  # A problem file has no key for it.
    if not isinstance(mean, Linear) and mean not in ("affine", "linear"):
        raise InputError("a Gaussian policy has an exact cost only about a linear mean")
    return values_of(plant, cost, structure, {})


def _at(base: Values, settings: Values) -> Values:
    """Return the problem at a point of the grid, in one form however it was written."""
    if base.get("A") is not None and settings.keys() & {"num", "den"}:
        raise InputError("num and den would change nothing, as the problem has an A")
    plant, cost, structure, options, _ = problem_from(overridden(base, settings, lenient=True))
    if isinstance(plant, Stack) or getattr(cost, "stacked", False):
        raise InputError("a case is one design, not a stack; for many plants, give an objective")
    return values_of(plant, cost, structure, options)


def _file_name(values: Values) -> str:
    def refuse(value: Any) -> None:
        raise InputError(f"{value!r:.60} cannot be saved; expected numbers, words or lists")

    text = json.dumps([__version__, plain(values, lossless=True)], sort_keys=True, default=refuse)
    return f"{hashlib.sha256(text.encode()).hexdigest()[:24]}.json"


def _saved_row(path: Path) -> Values | None:
    """Return a saved case's row, or None if its file is missing or damaged."""
    try:
        row = dict(json.loads(path.read_bytes())["sweep"])
        _case({}, row, path)
    except (OSError, ValueError, KeyError, TypeError):
        return None
    return row


def _quietly() -> warnings.catch_warnings:
    """Hold back warnings, which go in the table."""
    return warnings.catch_warnings(action="ignore", category=GainsmithWarning)


def run_case(values: Values) -> str:
    """Return a case's file: a saved result, or the failure, with its row of the table."""
    try:
        plant, cost, structure, options, _ = problem_from(values)
        with _quietly():
            result = design(plant, cost, structure, **options)
    except GainsmithError as error:
        status = Status(error.exit_code).name.lower().replace("_", " ")
        return json.dumps({"sweep": {"status": status, "message": str(error)}})
    row = {"status": "solved", "cost": result.cost, "stable": result.stable} | _trade_off(result)
    if margins_are_quick(result):
        row |= {
            "disk_margin": result.margins.disk,
            "peak_sensitivity": result.margins.peak_sensitivity,
        }
    return as_text(result, sweep=row | {"message": "; ".join(result.warnings)})


def _trade_off(result: Result) -> Values:
    """Return the error and the effort. Of many plants, each is the root of the mean square."""
    if not (result.stable and result.verdict.stable):
        return {}
    sums = []
    for plant, loop in zip(members(result.plant), result.verdict._loops, strict=True):
        # Gains of very different sizes would otherwise make the equation look singular.
        A, (scale, _) = linalg.matrix_balance(loop.A, permute=False, separate=True)
        B, outputs = loop.B / scale[:, None], np.eye(len(plant.A), len(A))
        if loop.dt:
            moment = linalg.solve_discrete_lyapunov(A, B @ B.T / loop.dt, method="bilinear")
        else:
            moment = linalg.solve_continuous_lyapunov(A, -B @ B.T)
        outputs = outputs if plant.C is None else plant.C @ outputs
        sums.append([np.vdot(x @ moment, x) for x in (outputs * scale, loop.C * scale)])
    error, effort = np.sqrt(np.abs(np.mean(sums, axis=0))).tolist()
    return {"error": error, "effort": effort}


def _case(settings: Values, row: Values, file: Path) -> Case:
    cost, *figures = (float(row.get(x, math.nan)) for x in _FIGURES)
    return Case._make(
        [settings, row["status"], cost, bool(row.get("stable")), *figures, row["message"], file]
    )


def _as_csv(table: list[Case]) -> str:
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow([*table[0].settings, *Case._fields[1:]])
    for case in table:
        file = f"cases/{case.file.name}" * (case.status != "lost")
        writer.writerow(map(_cell, [*case.settings.values(), *case[1:-1], file]))
    return text.getvalue()


def _cell(value: Any) -> Any:
    """Return a cell. A spreadsheet would run text that starts like a formula."""
    if isinstance(value, float | np.floating):
        return "" if math.isnan(value) else float(value)
    if isinstance(value := plain(value, lossless=True), list):
        return json.dumps(value, default=str)
    if value is not None and not isinstance(value, int):
        value = str(value)
        return "'" * value.lstrip().startswith(("=", "+", "-", "@")) + value
    return value

"""`sweep`: a design for each point of a grid, each saved as it ends."""

import json
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing
from contextvars import Context
from os import PathLike
from pathlib import Path
from typing import Any

from gainsmith.api.design import QUIET, design
from gainsmith.api.outputs.cases import Case, as_csv, case_from, saved_row
from gainsmith.api.outputs.facts import margins_are_quick
from gainsmith.api.outputs.saving import as_text
from gainsmith.api.outputs.trade_off import error_and_effort
from gainsmith.api.stack_result import Status
from gainsmith.api.sweep_grid import Values, cases_of
from gainsmith.errors import GainsmithError, InputError
from gainsmith.io.problem_file import problem_from
from gainsmith.io.progress import Progress, reporting
from gainsmith.io.writing import Place, make_folder, write_text
from gainsmith.optim.sharing import as_they_end, valid_executor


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
    executor, cases = valid_executor(executor), list(cases_of(problems, grid))
    if not isinstance(folder, str | PathLike):
        raise InputError(f"folder is {folder!r:.60}; expected a path")
    store = make_folder(make_folder(folder) / "cases")
    rows = {name: row for _, name, _ in cases if (row := saved_row(store / name)) is not None}
    wanted = {name: values for _, name, values in cases if name not in rows}
    total = len(rows) + len(wanted)
    with (
        reporting(progress) as show,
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
    table = [case_from(settings, rows[name], store / name) for settings, name, _ in cases]
    write_text(Path(folder, "sweep.csv"), as_csv(table))
    return table


def run_case(values: Values) -> str:
    """Return a case's file: a saved result, or the failure, with its row of the table."""
    try:
        plant, cost, structure, options, _ = problem_from(values)
        quiet = Context()
        quiet.run(QUIET.set, True)  # Warnings go in the table.
        result = quiet.run(design, plant, cost, structure, **options)
    except GainsmithError as error:
        status = Status(error.exit_code).name.lower().replace("_", " ")
        return json.dumps({"sweep": {"status": status, "message": str(error)}})
    row = {"status": "solved", "cost": result.cost, "stable": result.stable} | error_and_effort(
        result
    )
    if margins_are_quick(result):
        row |= {
            "disk_margin": result.margins.disk,
            "peak_sensitivity": result.margins.peak_sensitivity,
        }
    return as_text(result, sweep=row | {"message": "; ".join(result.warnings)})

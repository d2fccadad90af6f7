"""`sweep`: a design for each point of a grid, each saved as it ends."""

import csv
import hashlib
import io
import itertools
import json
import math
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import FIRST_COMPLETED, Executor, Future, wait
from pathlib import Path
from typing import Any, NamedTuple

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
from gainsmith.io.problem_file import overridden, problem_from, require_known, values_of
from gainsmith.io.progress import Progress, reporting
from gainsmith.io.writing import Place, write_text
from gainsmith.optim.sharing import valid_executor

MAX_CASES = 100_000
_IN_FLIGHT = 256

Values = dict[str, Any]


class Case(NamedTuple):
    """One point of a sweep.

    Attributes
    ----------
    settings
        The plant's name, under "plant", and the value of each key that varies.
    status, message
        "solved", or the kind of failure and its cause.
    error, effort
        The root of the summed squares of the measurements, and of the commands, after a unit
        impulse in each input. Unlike the cost, they compare across weights.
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
    """
    executor, cases = valid_executor(executor), list(_cases(problems, grid))
    store = Path(folder, "cases")
    try:
        store.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"{folder} cannot be written: {error.strerror}") from None
    rows = {name: row for _, name, _ in cases if (row := _saved_row(store / name)) is not None}
    wanted, lost = {name: values for _, name, values in cases if name not in rows}, {}
    with reporting(progress) as show:
        total = len(rows) + len(wanted)
        for name, outcome in _outcomes(executor, wanted):
            if isinstance(outcome, BaseException):  # Not saved, so that the next run tries again.
                lost[name] = {"status": "lost", "message": f"the worker failed: {outcome!r:.200}"}
                continue
            write_text(store / name, outcome)
            rows[name] = json.loads(outcome)["sweep"]
            if show is not None:
                show(0.0, len(rows) / total)
    table = [
        _case(settings, (rows | lost if name in lost else rows)[name], store / name)
        for settings, name, _ in cases
    ]
    write_text(Path(folder, "sweep.csv"), _as_csv(table))
    return table


def _cases(
    problems: Mapping[str, Any], grid: Mapping[str, Sequence[Any]]
) -> Iterator[tuple[Values, str, Values]]:
    """Yield each case's settings, file name and values. A malformed one stops the sweep at once."""
    if not (isinstance(problems, Mapping) and problems and isinstance(grid, Mapping)):
        raise InputError("expected a dict of named problems, and a dict of each key's values")
    for key, choices in grid.items():
        require_known(key)
        if isinstance(choices, str) or not hasattr(choices, "__len__") or not len(choices):
            raise InputError(f"the grid's {key} is {choices!r:.60}; expected a list of values")
    if (total := len(problems) * math.prod(map(len, grid.values()))) > MAX_CASES:
        raise InputError(f"the sweep has {total:,} cases; the limit is {MAX_CASES:,}")
    for title, problem in problems.items():
        if isinstance(base := problem, tuple | list):
            plant, cost, structure = (*problem, None)[:3]
            base = values_of(plant, cost, structure, {})
        for point in itertools.product(*grid.values()):
            settings = dict(zip(grid, point, strict=True))
            try:
                values = values_of(*problem_from(overridden(base, settings, lenient=True))[:4])
            except InputError as error:
                raise InputError(f"{title}, at {plain(settings)}: {error}") from None
            text = json.dumps([__version__, plain(values, lossless=True)], sort_keys=True)
            yield (
                {"plant": title} | settings,
                f"{hashlib.sha256(text.encode()).hexdigest()[:24]}.json",
                values,
            )


def _saved_row(path: Path) -> Values | None:
    try:
        return dict(json.loads(path.read_bytes())["sweep"])
    except (OSError, ValueError, KeyError, TypeError):
        return None


def _outcomes(executor: Executor | None, wanted: dict[str, Values]) -> Iterator[tuple[str, Any]]:
    """Yield each case's text as it ends, or what went wrong with its worker."""
    if executor is None:
        yield from ((name, run_case(values)) for name, values in wanted.items())
        return
    waiting, running = iter(wanted.items()), dict[Future[str], str]()
    try:
        while True:
            for name, values in itertools.islice(waiting, _IN_FLIGHT - len(running)):
                running[executor.submit(run_case, values)] = name
            if not running:
                return
            for future in wait(running, return_when=FIRST_COMPLETED).done:
                yield running.pop(future), future.exception() or future.result()
    finally:
        for future in running:
            future.cancel()


def run_case(values: Values) -> str:
    """Return a case's file: a saved result, or the failure, with its row of the table."""
    plant, cost, structure, options, _ = problem_from(values)
    try:
        with warnings.catch_warnings(action="ignore", category=GainsmithWarning):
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
    if not result.stable:
        return {}
    sums = []
    for loop in result.verdict._loops:
        kick, n = loop.B @ loop.B.T, len(loop.A)
        if loop.dt:
            moment = linalg.solve_discrete_lyapunov(loop.A, kick / loop.dt)
        else:
            moment = linalg.solve_continuous_lyapunov(loop.A, -kick)
        sums.append([np.vdot(x @ moment, x) for x in (loop.sensed[:, :n], loop.C)])
    return dict(
        zip(("error", "effort"), np.sqrt(np.abs(np.mean(sums, axis=0))).tolist(), strict=True)
    )


def _case(settings: Values, row: Values, file: Path) -> Case:
    cost, *figures = (float(row.get(x, math.nan)) for x in ("cost", *Case._fields[4:8]))
    return Case._make(
        [settings, row["status"], cost, bool(row.get("stable")), *figures, row["message"], file]
    )


def _as_csv(table: list[Case]) -> str:
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow([*table[0].settings, *Case._fields[1:]])
    for case in table:
        writer.writerow(
            map(_cell, [*case.settings.values(), *case[1:-1], f"cases/{case.file.name}"])
        )
    return text.getvalue()


def _cell(value: Any) -> Any:
    """Return a cell. A spreadsheet would run text that starts like a formula."""
    value = plain(value)
    if isinstance(value, str):
        return "'" * value.lstrip().startswith(("=", "+", "-", "@")) + value
    return json.dumps(value) if isinstance(value, list) else value

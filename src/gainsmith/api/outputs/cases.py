"""A sweep's table: its rows, and their CSV."""

import csv
import io
import json
import math
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from gainsmith.api.sweep_grid import Values
from gainsmith.io.plain import plain

_FIGURES = ("cost", "error", "effort", "disk_margin", "peak_sensitivity")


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


def saved_row(path: Path) -> Values | None:
    """Return a saved case's row, or None if its file is missing or damaged."""
    try:
        row = dict(json.loads(path.read_bytes())["sweep"])
        case_from({}, row, path)
    except (OSError, ValueError, KeyError, TypeError):
        return None
    return row


def case_from(settings: Values, row: Values, file: Path) -> Case:
    """Return the case that a saved row stands for."""
    cost, *figures = (float(row.get(x, math.nan)) for x in _FIGURES)
    return Case._make(
        [settings, row["status"], cost, bool(row.get("stable")), *figures, row["message"], file]
    )


def as_csv(table: list[Case]) -> str:
    """Return the text of sweep.csv."""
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

"""A result as a summary for people, or as JSON for programs."""

import json
import math
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
from rich import box
from rich.console import Console
from rich.table import Table

from gainsmith.api.result import PIDGains, PlantRow, Result
from gainsmith.arrays import Array
from gainsmith.policies.reduce import DYNAMIC_LAW
from gainsmith.problem.ensemble import Ensemble

_MAX_ROWS, _MAX_POLES, _MAX_PLANTS = 40, 6, 10


def as_json(result: Result) -> str:
    """Return one JSON object, with numbers at full precision and null for infinity."""
    names = "law K cost stable optimum P poles dt discount rows columns method steps warnings notes"
    fields = {name: getattr(result, name) for name in names.split()}
    if result.check is not None:
        fields |= result.check._asdict()
    else:
        fields |= {"start_costs": result.start_costs, "lqr_bound": result.lqr_bound}
    if len(result.controller.A):
        fields["controller"] = result.controller
    if result.pid is not None:
        fields["pid"] = result.pid
    if isinstance(result.plant, Ensemble):
        fields["per_plant"] = result.per_plant
    return json.dumps({name: plain(value) for name, value in fields.items()})


def plain(value: Any) -> Any:
    """Return a value in JSON's own types."""
    if isinstance(value, np.ndarray):
        value = np.stack([value.real, value.imag], -1) if np.iscomplexobj(value) else value
        return np.ma.masked_invalid(value).tolist()
    if hasattr(value, "_asdict"):
        return {name: plain(item) for name, item in value._asdict().items()}
    if isinstance(value, tuple):
        return [plain(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


def show(result: Result) -> None:
    """Print the summary to stdout."""
    console = show_facts(_facts(result))
    m, n = result.K.shape
    rows = result.rows or [f"u{index}" for index in range(m)]
    columns = result.columns or [f"x{index}" for index in range(n)]
    if result.pid is not None:
        _show_pid(console, result.pid, rows, [name[3:] for name in columns])
    elif result.law == DYNAMIC_LAW:
        for name, matrix in zip("ABCD", result.controller[:4], strict=True):
            labels = ([str(index) for index in range(size)] for size in matrix.shape)
            show_matrix(console, name, matrix, *labels)
    else:
        show_matrix(console, "K", result.K, rows, columns)
    if isinstance(result.plant, Ensemble):
        _show_plants(console, result.per_plant)


def show_facts(facts: Iterable[tuple[str, str]]) -> Console:
    """Print labelled lines to stdout, and return the console."""
    console, grid = Console(markup=False, emoji=False, highlight=False), Table.grid(padding=(0, 2))
    grid.add_column(style="bold")
    for label, text in facts:
        grid.add_row(label, text)
    console.print(grid)
    return console


def _facts(result: Result) -> Iterator[tuple[str, str]]:
    yield "Plant", result.plant.describe()
    yield "Law", result.law + (f", sampled every {result.dt:g}" if result.dt else "")
    discounted = f" at discount {result.discount:g}" if result.discount < 1.0 else ""
    yield "Cost", f"{result.cost:.9g}{discounted}, a {result.optimum} optimum"
    yield "Loop", "stable" if result.stable else "NOT STABLE"
    yield "Slowest poles", _slowest_poles(result)
    if result.check is not None:
        residual, gap = result.check
        yield "Check", f"within {gap:.1e} of the optimum; Riccati residual {residual:.1e}"
    else:
        reached = [cost for cost in result.start_costs if cost < math.inf]
        best = sum(cost <= result.cost + 1e-3 * abs(result.cost) for cost in reached)
        yield (
            "Starts",
            (
                f"{best} of {len(result.start_costs)} reached this cost; "
                f"{len(reached)} were confirmed, the worst at {max(reached):.6g}"
            ),
        )
        if result.lqr_bound is not None:
            yield "Full-state bound", f"{result.lqr_bound:.9g}"
    yield "Search", f"{result.steps} steps, method {result.method}"
    for note in result.notes:
        yield "Note", note


def _table(first: str, headings: Sequence[str]) -> Table:
    table = Table(
        first, box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True
    )
    for heading in headings:
        table.add_column(heading, justify="right", overflow="fold")
    return table


def _show_pid(
    console: Console, pid: PIDGains, inputs: Sequence[str], outputs: Sequence[str]
) -> None:
    table = _table("Loop", ["Kp", "Ki", "Kd", "Ti", "Td"])
    for i, j in enumerate(pid.pairing) if pid.pairing else np.ndindex(pid.Kp.shape):
        table.add_row(f"{inputs[i]} from {outputs[j]}", *(f"{x[i, j]:.5g}" for x in pid[:5]))
    console.print("", table)
    if pid.filter_time is not None:
        console.print(f"The derivative's filter has time constant {pid.filter_time:.5g}.")


def _show_plants(console: Console, plants: Sequence[PlantRow]) -> None:
    table = _table("Plant", ["cost", "abscissa", "stable"])
    for index in sorted(range(len(plants)), key=lambda index: -plants[index].cost)[:_MAX_PLANTS]:
        cost, stable, abscissa, _ = plants[index]
        table.add_row(str(index), f"{cost:.6g}", f"{abscissa:.4g}", "yes" if stable else "NO")
    console.print("", table)
    if len(plants) > _MAX_PLANTS:
        console.print(f"These are the dearest {_MAX_PLANTS} of {len(plants)}; --json prints all.")


def show_matrix(
    console: Console, title: str, K: Array, rows: Sequence[str], columns: Sequence[str]
) -> None:
    """Print a matrix with named rows and columns."""
    if not K.size:
        return
    if max(K.shape) > _MAX_ROWS:
        console.print(f"\n{title} is {len(rows)} by {len(columns)}; --json prints it.")
        return
    # Rich would cut digits to fit a wide table, so it comes in blocks of columns.
    cell = max(12, *map(len, columns)) + 3
    count = max(1, (console.width - max(map(len, rows)) - 3) // cell)
    for first in range(0, len(columns), count):
        table = _table(title, columns[first : first + count])
        for name, gains in zip(rows, K[:, first : first + count], strict=True):
            table.add_row(name, *(f"{gain:.6g}" for gain in gains))
        console.print("", table)


def _slowest_poles(result: Result) -> str:
    poles = result.poles[result.poles.imag >= 0.0]
    poles = poles[np.argsort(-(poles.real if not result.dt else np.abs(poles)))]
    labels = [
        f"{p.real:.6g}" + (f" +/- {p.imag:.6g}j" if p.imag else "") for p in poles[:_MAX_POLES]
    ]
    return ", ".join(labels) + (", ..." if len(poles) > _MAX_POLES else "")

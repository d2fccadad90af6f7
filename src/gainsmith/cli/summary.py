"""A result as a summary for people, or as JSON for programs."""

import json
from collections.abc import Sequence

import numpy as np
from rich import box
from rich.console import Console
from rich.table import Table

from gainsmith.api.result import Result
from gainsmith.arrays import Array

LAW = "u = -K x"
_MAX_ROWS, _MAX_POLES = 40, 6


def as_json(result: Result) -> str:
    """Return one JSON object, with numbers at full precision."""
    fields = {
        "law": LAW,
        "K": result.K.tolist(),
        "cost": result.cost,
        "stable": result.stable,
        "P": result.P.tolist(),
        "poles": [[pole.real, pole.imag] for pole in result.poles.tolist()],
        "dt": result.plant.dt,
        "discount": result.discount,
        "states": result.plant.states,
        "inputs": result.plant.inputs,
        "method": result.method,
        "steps": result.steps,
        **result.check._asdict(),
        "warnings": result.warnings,
    }
    return json.dumps(fields)


def show(result: Result) -> None:
    """Print the summary to stdout."""
    plant, check = result.plant, result.check
    console = Console(markup=False, emoji=False, highlight=False)
    facts = Table.grid(padding=(0, 2))
    facts.add_column(style="bold")
    facts.add_row("Plant", plant.describe())
    facts.add_row("Law", LAW)
    discounted = f" at discount {result.discount:g}" if result.discount < 1.0 else ""
    facts.add_row("Cost", f"{result.cost:.9g}{discounted}")
    facts.add_row("Loop", "stable" if result.stable else "NOT STABLE")
    facts.add_row("Slowest poles", _slowest_poles(result))
    facts.add_row(
        "Check",
        f"within {check.gap_bound:.1e} of the optimum; Riccati residual {check.residual:.1e}",
    )
    facts.add_row("Search", f"{result.steps} steps, method {result.method}")
    console.print(facts)
    m, n = result.K.shape
    inputs = plant.inputs or [f"u{index}" for index in range(m)]
    states = plant.states or [f"x{index}" for index in range(n)]
    _show_gain(console, result.K, inputs, states)


def _show_gain(console: Console, K: Array, rows: Sequence[str], columns: Sequence[str]) -> None:
    if max(K.shape) > _MAX_ROWS:
        console.print(f"\nK is {len(rows)} by {len(columns)}; --json prints it.")
        return
    # Rich would cut digits to fit a wide table, so it comes in blocks of columns.
    cell = max(12, *map(len, columns)) + 3
    count = max(1, (console.width - max(map(len, rows)) - 3) // cell)
    for first in range(0, len(columns), count):
        table = Table("K", box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
        for name in columns[first : first + count]:
            table.add_column(name, justify="right", overflow="fold")
        for name, gains in zip(rows, K[:, first : first + count], strict=True):
            table.add_row(name, *(f"{gain:.6g}" for gain in gains))
        console.print("", table)


def _slowest_poles(result: Result) -> str:
    poles = result.poles[result.poles.imag >= 0.0]
    poles = poles[np.argsort(-(poles.real if result.plant.continuous else np.abs(poles)))]
    labels = [
        f"{p.real:.6g}" + (f" +/- {p.imag:.6g}j" if p.imag else "") for p in poles[:_MAX_POLES]
    ]
    return ", ".join(labels) + (", ..." if len(poles) > _MAX_POLES else "")

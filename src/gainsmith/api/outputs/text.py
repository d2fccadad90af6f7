"""A summary, laid out as text."""

import io
from typing import Any

from gainsmith.api.outputs.facts import Summary, Table


def as_plain_text(summary: Summary) -> str:
    """Return a summary as `show` prints it, with no styles."""
    text = io.StringIO()
    show(summary, file=text, width=100, force_terminal=False, force_jupyter=False)
    return "\n".join(line.rstrip() for line in text.getvalue().splitlines())


def show(summary: Summary, **settings: Any) -> None:
    """Print a summary to stdout. The settings are those of Rich's console."""
    from rich import table  # Slow to import, and JSON needs none of it.
    from rich.console import Console

    console = Console(markup=False, emoji=False, highlight=False, **settings)
    grid = table.Table.grid(padding=(0, 2))
    grid.add_column(style="bold")
    for fact in summary.facts:
        grid.add_row(*fact)
    console.print(grid)
    for each in summary.tables:
        _show_table(console, each)
        if each.remark:
            console.print(each.remark)


def _show_table(console: Any, shown: Table) -> None:
    """Print a table in blocks of columns, since Rich would cut digits to fit a wide one."""
    from rich import box, table

    if not shown.rows:
        return console.print()
    names, *columns = zip(shown.headings, *shown.rows, strict=True)
    cell = max(len(text) for column in columns for text in column) + 2
    count = max(1, (console.width - max(map(len, names)) - 2) // cell)
    for first in range(0, len(columns), count):
        block = columns[first : first + count]
        drawn = table.Table(
            names[0], box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True
        )
        for column in block:
            drawn.add_column(column[0], justify="right", overflow="fold")
        for row in list(zip(names, *block, strict=True))[1:]:
            drawn.add_row(*row)
        console.print("", drawn)

"""Running an experiment, and writing its table and its figure."""

import csv
import io
from importlib import import_module
from pathlib import Path
from typing import Any

from gainsmith.io.writing import make_folder, replacing, write_text

Row = dict[str, Any]


def reproduce(name: str, folder: Path, quick: bool) -> list[Path]:
    """Write NAME.csv and NAME.png, and return their paths. Each module has `run(quick)`."""
    table, picture = folder / f"{name}.csv", folder / f"{name}.png"
    make_folder(folder)
    rows, figure = import_module(f"{__package__}.{name.replace('-', '_')}").run(quick)
    text = io.StringIO()
    writer = csv.DictWriter(text, list(dict.fromkeys(key for row in rows for key in row)))
    writer.writeheader()
    writer.writerows({key: _cell(value) for key, value in row.items()} for row in rows)
    write_text(table, text.getvalue())
    with replacing(picture) as file:
        figure.savefig(file, format="png", dpi=110)
    return [table, picture]


def _cell(value: Any) -> Any:
    return f"{value:.9g}" if isinstance(value, float) else value


def thinned(count: int, most: int = 60) -> list[int]:
    """Return about so many indices of a path, closer together at its start, and its last."""
    return sorted({round(count ** (k / most)) - 1 for k in range(most + 1)})

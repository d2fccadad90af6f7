"""Running an experiment, and writing its table and its figure."""

import csv
from importlib import import_module
from pathlib import Path
from typing import Any

from gainsmith.errors import InputError

Row = dict[str, Any]


def reproduce(name: str, folder: Path, quick: bool) -> list[Path]:
    """Write NAME.csv and NAME.png, and return their paths. Each module has `run(quick)`."""
    table, picture = folder / f"{name}.csv", folder / f"{name}.png"
    try:
        folder.mkdir(parents=True, exist_ok=True)
        rows, figure = import_module(f"{__package__}.{name.replace('-', '_')}").run(quick)
        with table.open("w", newline="", encoding="utf-8") as file:
            writer = csv.DictWriter(file, list(dict.fromkeys(key for row in rows for key in row)))
            writer.writeheader()
            writer.writerows({key: _cell(value) for key, value in row.items()} for row in rows)
        figure.savefig(picture, dpi=110)
    except OSError as error:
        raise InputError(
            f"{error.filename or folder} cannot be written: {error.strerror}"
        ) from None
    return [table, picture]


def _cell(value: Any) -> Any:
    return f"{value:.9g}" if isinstance(value, float) else value


def thinned(count: int, most: int = 60) -> list[int]:
    """Return about so many indices of a path, closer together at its start, and its last."""
    return sorted({round(count ** (k / most)) - 1 for k in range(most + 1)})

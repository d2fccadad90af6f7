"""Matrices from CSV files and from the command line."""

import csv
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from gainsmith.errors import InputError
from gainsmith.io.files import checked_size
from gainsmith.problem.inputs import require_one_order

_NUMBER = re.compile(r"[+-]?(\d+[.,]?\d*|[.,]\d+)([eE][+-]?\d+)?|[+-]?(nan|inf)", re.IGNORECASE)
_TIDY = str.maketrans({"\N{MINUS SIGN}": "-", "\N{NO-BREAK SPACE}": " "})
_DECIMAL_COLUMN = re.compile(r"\s*([+-]?\d+,\d*[1-9](\s+|$))+")
_GROUPED = re.compile(r"[+-]?[1-9]\d{0,2},\d{3}")

_SPOILT = re.compile(r"#[A-Z/0]+[!?]|#?n/?a|null|none", re.IGNORECASE)  # A failed number.
_NAMED_COLUMNS = {"A": "states", "B": "inputs"}

Line = tuple[int, list[str]]


class _Table(NamedTuple):
    matrix: Any
    rows: list[str]
    columns: list[str]


def matrices_from(arguments: Mapping[str, str]) -> dict[str, Any]:
    """Return each argument's matrix: typed out, such as `10,1` or `[0 1; 2 0]`, or in a file.

    The headers of A and B give "states" and "inputs", and "labels" lists all rows' and columns'.
    """
    typed = {key: x for key, x in arguments.items() if _is_typed(x)}
    mapped = {key: x for key, x in arguments.items() if x.lower().endswith(".npy")}
    texts = {key: _text(key, Path(x)) for key, x in arguments.items() if key not in typed | mapped}
    # A single column with decimal commas shows no semicolon, but its sister files do.
    semicolons = any(re.search(r"\d\W*;\W*\d", x) for x in texts.values() if ";" in x)
    values = {key: _typed(key, x) for key, x in typed.items()}
    values |= {key: _mapped(key, x) for key, x in mapped.items()}
    commas = any(re.search(r"\d\W*,\W*\d", text) for key, text in texts.items() if key != "B")
    for key, text in texts.items():
        try:
            values[key], rows, columns = _table(text, semicolons)
            if key == "B" and not (semicolons or commas) and _DECIMAL_COLUMN.fullmatch(text):
                raise InputError(
                    "the commas could mark decimals or columns; save with decimal points, as 1.0"
                )
            if rows or columns:
                values.setdefault("labels", []).extend([rows, columns])
                require_one_order(values["labels"])
            if columns and key in _NAMED_COLUMNS:
                values[_NAMED_COLUMNS[key]] = columns
        except (InputError, csv.Error) as error:
            raise InputError(f"{arguments[key]}: in {key}, {error}") from None
    return values


def _mapped(key: str, path: str) -> Any:
    """Return an array that stays on disk."""
    try:
        return np.lib.format.open_memmap(path, "r")
    except (OSError, ValueError, EOFError) as error:
        cause = f"cut short, or not an array from numpy.save ({error})"
        raise InputError(
            f"{path}: for {key}, {getattr(error, 'strerror', None) or cause}"
        ) from None


def _cells(text: str) -> list[list[str]]:
    rows = re.split(r";|\]\s*,?\s*\[", text.translate(_TIDY).strip("[] "))
    return [re.split(r"\s*,\s*|\s+", row.strip("[] ")) for row in rows if row.strip()]


def _is_typed(text: str) -> bool:
    return bool(re.match(r"\s*\[|\s*(diag|eye|zeros|ones)\(.*\)\s*$", text)) or bool(
        (rows := _cells(text)) and all(_NUMBER.fullmatch(x) for row in rows for x in row)
    )


def _typed(key: str, text: str) -> Any:
    rows = _cells(text)
    if not rows or not all(_NUMBER.fullmatch(x) for row in rows for x in row):
        raise InputError(f"{key} is {text!r:.60}; expected numbers, such as 10,1 or [0 1; 2 0]")
    for row in re.split(r"[][;]", text):
        require_plain_commas(key, row)
    return _shaped([[float(x) for x in row] for row in rows])


def require_plain_commas(key: str, row: str) -> None:
    """Refuse typed numbers whose commas may mark decimals or thousands, as in `1,5 2,5`."""
    tight = re.search(r"\d,\d", row) and "." not in row
    if re.search(r"\d,0\d", row) or (tight and re.search(r"\d,?\s+[-+]?\d", row)):
        raise InputError(
            f"{key} has {row.strip()!r:.60}, whose commas could mark decimals or thousands; write "
            "decimal points, no grouping, and the same separator throughout"
        )


def _shaped(rows: list[list[float]]) -> Any:
    return rows if len(rows) > 1 else rows[0] if len(rows[0]) > 1 else rows[0][0]


def _text(key: str, path: Path) -> str:
    try:
        checked_size(path)
        if path.suffix.lower() in (".npz", ".mat", ".json", ".toml"):
            raise InputError(
                "an option takes a .csv or .npy file; give this one first, with no option"
            )
        text = path.read_text("utf-8-sig", errors="replace")  # Only the numbers matter.
        if "\0" in text:
            raise InputError("this is not UTF-8 text; save it as CSV")
    except InputError as error:
        raise InputError(f"{path}: for {key}, {error}") from None
    return text if text.isascii() else text.translate(_TIDY)


def _lines(text: str, semicolons: bool) -> tuple[list[Line], str]:
    """Split into cells, by the separator that the last line of numbers shows."""
    remark = re.compile(rf"\s*(?!{_SPOILT.pattern})(#|%|sep=)")
    lines = ["" if remark.match(line) else line for line in text.splitlines()]
    last = next((x for x in reversed(lines) if re.search(r"\d", x)), "").strip()
    separator = next((x for x in ";\t|" if x in last), "," if "," in last else " ")
    if separator == "," and semicolons and _NUMBER.fullmatch(last.strip('"')):
        separator = ";"
    elif separator == " " and " " not in last:
        separator = ";" if semicolons or not any("," in x for x in lines) else ","
    rows = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    numbered = [(rows.line_num, [cell.strip() for cell in row]) for row in rows]
    return [(number, cells) for number, cells in numbered if any(cells)], separator


def _bare(text: str) -> Any:
    """Return a matrix that is only numbers and commas, by NumPy's far faster reader.

    Return None at anything that `_table` might read another way, or refuse.
    """
    if "," not in text or text.encode().translate(None, b"0123456789.eE+-,\n"):
        return None
    try:
        matrix = np.loadtxt(text.splitlines(), delimiter=",", ndmin=2)
    except ValueError:
        return None
    if text.count(".") < matrix.size:
        numbered = any((x == np.arange(len(x))).all() for x in (matrix[0], matrix[:, 0]))
        if numbered or re.search(r",0\d", "," + text.replace("\n", ",")):
            return None
    return matrix if len(matrix) > 1 else matrix[0]


def _table(text: str, semicolons: bool) -> _Table:
    if not semicolons and (bare := _bare(text)) is not None:
        return _Table(bare, [], [])
    lines, separator = _lines(text, semicolons)
    while lines and not any(cells[0] for _, cells in lines):  # An empty column in front.
        lines = [(number, cells[1:]) for number, cells in lines]
    headers = []
    while lines and not any(_NUMBER.fullmatch(x) or _SPOILT.fullmatch(x) for x in lines[0][1]):
        headers.append(lines.pop(0)[1])
    if len(lines) > 1 and not lines[0][1][0] and _counts(lines[0][1][1:]):  # As pandas writes.
        headers.append(lines.pop(0)[1])
    if not lines:
        raise InputError("there are no rows of numbers")
    named = all(cells[0] and not _NUMBER.fullmatch(cells[0]) for _, cells in lines)
    indexed = headers and not headers[-1][0] and len(headers[-1]) == len(lines[0][1]) > 1
    rows, columns = [], headers[-1] if headers else []
    if (named and (headers or len(lines) > 1)) or indexed:
        rows = [cells[0] for _, cells in lines] if named else []
        columns = columns[len(columns) == len(lines[0][1]) :]
        lines = [(number, cells[1:]) for number, cells in lines]
    width = max(i + 1 for _, cells in lines for i, cell in enumerate(cells) if cell)
    if len(columns) == len(lines[0][1]):  # A named column may not be empty.
        width = max([width, *(i + 1 for i, name in enumerate(columns) if name)])
    first, rest = lines[0][1][:width], [cell for _, cells in lines[1:] for cell in cells]
    if not headers and _counts(first) and rest and all("." in cell for cell in rest):
        raise InputError(
            f"line {lines[0][0]} may be a header of column numbers; remove it, or write 0.0, 1.0"
        )
    column = [cells[0] for _, cells in lines]
    rest = [cell for _, cells in lines for cell in cells[1:width]]
    if not headers and len(column) > 1 and _counts(column) and rest and all("." in x for x in rest):
        raise InputError("column 1 may be an index of row numbers; remove it, or write 0.0, 1.0")
    commas = any("," in cell for _, cells in lines for cell in cells)
    matrix, columns = [_row(line, width, commas, separator) for line in lines], columns[:width]
    fits = len(columns) == width and all(columns) and not _counts(columns) and separator != " "
    return _Table(_shaped(matrix), rows, columns if fits else [])


def _counts(cells: list[str]) -> bool:
    return bool(cells) and cells == [str(index) for index in range(len(cells))]


def _row(line: Line, width: int, commas: bool, separator: str) -> list[float]:
    number, cells = line
    for column, cell in enumerate((cells + [""] * width)[:width], 1):
        where = f"line {number}, column {column}"
        if not cell:
            raise InputError(f"{where} is empty; expected {width} numbers in each row")
        if not _NUMBER.fullmatch(cell):
            raise InputError(f"{where} is {cell!r:.40}; expected a number, with no separators")
        unsure = separator == "," and (_GROUPED.fullmatch(cell) or re.match(r"0\d+$", cell))
        if unsure or (commas and "." in cell):
            raise InputError(
                f"{where} is {cell!r}, and a comma or point could mark decimals or thousands; "
                "save with decimal points and no grouping"
            )
    return [float(cell.replace(",", ".")) for cell in cells[:width]]

"""The grid that a sweep's `--vary` options spell."""

import json
import re
from contextlib import suppress
from typing import Any

from gainsmith.cli.arguments import MATRICES
from gainsmith.errors import InputError

_FORM = "values separated by commas, such as R=0.1,1,10 or Q=[1,1],[10,1]"


def grid_from(varied: list[str]) -> dict[str, list[Any]]:
    """Return each key's values."""
    from gainsmith.io.problem_file import require_known
    from gainsmith.io.tables import require_plain_commas

    grid: dict[str, list[Any]] = {}
    for text in varied:
        key, _, listed = (x.strip() for x in text.partition("="))
        words, outside = _outer_words(listed)
        if not all(words) or re.search(r"[;:]|[^\s,]\s+[^\s,]|\[\[", outside):
            raise InputError(f"--vary is {text!r:.80}; expected a key and its {_FORM}")
        if (key := key.replace("-", "_")) in grid:
            raise InputError(f"--vary gives {key} twice; expected each key once")
        require_known(key)
        require_plain_commas(key, outside)
        grid[key] = [_value(key, word) for word in words]
    return grid


def _outer_words(listed: str) -> tuple[list[str], str]:
    """Split at the commas that are outside brackets. Also return the text, each bracket as "["."""
    words, outside, depth = [""], "", 0
    for piece in re.split(r"([][,])", listed):
        outside += "" if depth else piece
        depth += (piece == "[") - (piece == "]")
        if piece == "," and not depth:
            words.append("")
        else:
            words[-1] += piece
    return [word.strip().strip("'\"") for word in words], outside


def _value(key: str, word: str) -> Any:
    """Read JSON, a number such as .5 or inf, a matrix such as [1 0; 0 1], or else a word."""
    from gainsmith.io.plain import plain
    from gainsmith.io.tables import matrices_from

    for read in (json.loads, float):
        with suppress(ValueError, RecursionError):
            if not (isinstance(value := read(word), bool) and key in MATRICES):
                return value
    return plain(matrices_from({key: word})[key], True) if word.startswith("[") else word

"""What the keys of a problem file mean."""

from difflib import get_close_matches
from typing import Any, NamedTuple

from gainsmith.errors import InputError
from gainsmith.problem.cost import Cost
from gainsmith.problem.plant import Plant

_REQUIRED = ("A", "B", "Q", "R")
_PLANT = ("A", "B", "C", "D", "dt", "states", "inputs", "outputs")
_COST = ("Q", "R", "N", "initial")
_OPTIONS = ("discount", "start")
_KNOWN = (*_PLANT, *_COST, *_OPTIONS)
# Other tools' names. Ignoring one would silently solve another problem, and guessing might too.
_FOREIGN = {"gamma": "discount", "beta": "discount", "S": "N", "Ts": "dt", "K0": "start"}


class Problem(NamedTuple):
    """A file's plant and cost, its keywords for `design`, and the keys that meant nothing."""

    plant: Plant
    cost: Cost
    options: dict[str, Any]
    ignored: list[str]


def problem_from(values: dict[str, Any]) -> Problem:
    """Build a problem from a file's values. A null counts as absent."""
    values = {key: value for key, value in values.items() if value is not None}
    ignored = [key for key in values if key not in _KNOWN]
    for key in ignored:
        meant = _meant_by(key)
        if meant is not None and meant not in values:
            raise InputError(f"the key {key!r} is unknown; rename it {meant!r}, or remove it")
    if missing := [key for key in _REQUIRED if key not in values]:
        raise InputError(f"{', '.join(missing)} missing; a problem needs A, B, Q, R and dt")

    def chosen(keys: tuple[str, ...]) -> dict[str, Any]:
        return {key: values[key] for key in keys if key in values}

    return Problem(Plant(**chosen(_PLANT)), Cost(**chosen(_COST)), chosen(_OPTIONS), ignored)


def _meant_by(key: str) -> str | None:
    if key == "n":  # The number of states, far more often than a cross weight.
        return None
    spellings = {known.lower(): known for known in _KNOWN}
    close = get_close_matches(key.strip().lower(), spellings, n=1, cutoff=0.75)
    return _FOREIGN.get(key) or (spellings[close[0]] if close else None)

"""From any problem file to flat values, whatever way its format and its author arranged them."""

from pathlib import Path
from typing import Any

import numpy as np

from gainsmith.errors import InputError
from gainsmith.io.files import read_values
from gainsmith.io.problem_file import KNOWN, plant_from, values_of
from gainsmith.problem.cost import Cost
from gainsmith.problem.ensemble import Ensemble, members

_SECTIONS = ("problem", "plant", "cost", "controller", "options")
_WHOLE = ("order", "starts", "seed")
_DELAYS = ("InputDelay", "OutputDelay", "ioDelay", "IODelay")
_SAVED_CONTROLLER = ("Ac", "Bc", "Cc", "Dc", "law", "measures_state")
_NAMES = {"StateName": "states", "InputName": "inputs", "OutputName": "outputs"}
_OF_EACH_PLANT = ("A", "B", "C", "D", "delay")
_WANTED = frozenset([*KNOWN, *_NAMES, *_DELAYS, *_SAVED_CONTROLLER, "E", "K"])


def read_gain(path: Path) -> dict[str, Any]:
    """Return the values of a file that should hold a gain, or be a saved result."""
    values = read_values(path, _WANTED)
    return values if "format_version" in values else _flattened(values, path)[0]


def read_problem(path: Path) -> tuple[dict[str, Any], list[str]]:
    """Return a file's values, and a MATLAB workspace's other variables. A result gives its own."""
    values = read_values(path, _WANTED)
    if "format_version" in values:
        if not isinstance(values.get("problem"), dict):
            raise InputError("this result, learned or a stack's, holds no single plant; give one")
        return values["problem"], []
    return _flattened(values, path)


def joined(each: list[dict[str, Any]]) -> dict[str, Any]:
    """Return the values of one problem with many plants. Only the plants' matrices may differ."""
    if len(each) == 1:
        return each[0]
    values: dict[str, Any] = {"objective": "mean"}
    plants: list[Any] = []
    for index, own in enumerate(each, 1):
        try:
            plants += members(plant_from(own | {"objective": None}, "mean"))
        except InputError as error:
            raise InputError(f"in file {index}, {error}") from None
    for key in KNOWN:
        given = [own[key] for own in each if own.get(key) is not None]
        if given and key not in (*_OF_EACH_PLANT, "num", "den"):
            if not all(np.array_equal(value, given[0]) for value in given):
                raise InputError(f"{key} differs between the files; only A, B, C, D and delay may")
            values[key] = given[0]
    many = values_of(Ensemble(plants), Cost(1, 1), None, {})
    unknown = {key: x for own in each for key, x in own.items() if key not in KNOWN}
    return unknown | values | {key: many[key] for key in _OF_EACH_PLANT if key in many}


def _flattened(values: dict[str, Any], path: Path) -> tuple[dict[str, Any], list[str]]:
    matlab = path.suffix.lower() == ".mat"
    for key, value in values.items() if matlab and "A" not in values else ():
        if (
            isinstance(value, list)
            and value
            and all(isinstance(x, dict) and "A" in x for x in value)
        ):
            raise InputError(
                f"{key} is an array of structs. In MATLAB, stack each matrix with "
                f"A = cat(3, {key}.A), and save those"
            )
    groups = [key for key, x in values.items() if isinstance(x, dict)]
    holders = [] if "A" in values else [key for key in groups if "A" in values[key]]
    if len(holders) > 1:
        raise InputError(f"{' and '.join(holders[:3])} each hold a plant; keep one")
    for group in [key for key in groups if key in holders or key in _SECTIONS]:
        for key, value in values.pop(group).items():
            if values.get(key) is not None and not np.array_equal(values[key], value):
                raise InputError(f"{key} is given twice, once inside {group}; keep one")
            values[key] = value
    return _from_workspace(values) if matlab else (values, [])


def _from_workspace(values: dict[str, Any]) -> tuple[dict[str, Any], list[str]]:
    from gainsmith.io.matlab import Unreadable  # It imports SciPy's readers.

    objects = [key for key, value in values.items() if isinstance(value, Unreadable)]
    for key in set(objects) & _WANTED:
        raise InputError(f"{key} is a MATLAB object; save numbers, 'text' or a {{cell}} of text")
    if objects and not {"A", "num", "K"} & values.keys():
        raise InputError(
            "the file holds a MATLAB object, such as an ss model, which only MATLAB can open. "
            "There, run [A,B,C,D,Ts] = ssdata(sys); save('plant.mat','A','B','C','D','Ts')"
        )
    kept = {key: x for key, x in values.items() if key in _WANTED and x is not None}
    if min(np.shape(kept.get("E", 0)) or [1]) == 1 and np.size(kept.get("A", 0)) > 1:
        kept.pop("E", None)  # The poles from [K, S, E] = lqr(...), or Young's modulus.
    if (
        isinstance(B := kept.get("B"), np.ndarray)
        and B.ndim == 2
        and np.size(kept.get("A", 0)) == B.size**2
    ):
        kept["B"] = B[0] if len(B) == 1 else B  # The format has no flat arrays.
    _require_unsqueezed(kept)
    for key in _DELAYS:
        if np.any(kept.pop(key, 0)):
            raise InputError(f"{key} is MATLAB's name; save it as delay, a time for each input")
    for name, key in _NAMES.items():  # MATLAB leaves a signal's name empty by default.
        if all(np.ravel(names := kept.pop(name, ""))):
            kept.setdefault(key, names)
    for key, value in kept.items():
        if key in _WHOLE and isinstance(value, float) and value.is_integer():
            kept[key] = int(value)
        elif key in ("states", "inputs", "outputs") and isinstance(value, str):
            kept[key] = [value]
        elif key in ("pairing", "integral") and np.asarray(value).dtype.kind != "U":
            raise InputError(f"{key} counts from 0, and MATLAB from 1; give it outside the file")
    return kept, [key for key in values if key not in kept and key not in _NAMES]


def _require_unsqueezed(values: dict[str, Any]) -> None:
    """Refuse a B with as many columns as there are plants, unless R shows that they are inputs."""
    A, B = (list(getattr(values.get(key), "shape", ())) for key in "AB")
    if len(A) == 3 and B[1:] == A[:1] and np.size(values.get("R", 0)) == 1:
        raise InputError(
            f"B could have a column for each of the {A[0]} plants, or {A[0]} inputs that they "
            f"share; save it as {B[0]}-by-1-by-{A[0]}, or give R an entry for each input"
        )

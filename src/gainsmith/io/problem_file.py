"""What the keys of a problem file mean."""

from dataclasses import fields
from difflib import get_close_matches
from typing import Any, NamedTuple

import numpy as np

from gainsmith.errors import InputError
from gainsmith.policies.structures import PID, FixedOrder, OutputFeedback, StateFeedback, Structure
from gainsmith.problem.cost import H2, Cost
from gainsmith.problem.ensemble import Ensemble
from gainsmith.problem.inputs import choice
from gainsmith.problem.plant import Plant

_STRUCTURES: dict[str, Any] = {
    "state": StateFeedback,
    "output": OutputFeedback,
    "pid": PID,
    "fixed-order": FixedOrder,
}
_PLANT, _COST, _H2 = ([field.name for field in fields(kind)] for kind in (Plant, Cost, H2))
_SHAPING = {field.name for kind in _STRUCTURES.values() for field in fields(kind)} - {"bounds"}
_OPTIONS = ["discount", "margin", "sample_time", "start", "starts", "seed"]
_KNOWN = [*_PLANT, *_COST, *_H2, *_SHAPING, *_OPTIONS, "lower", "upper", "structure", "objective"]
# Other tools' names. Ignoring one would silently solve another problem, and guessing might too.
_FOREIGN = {
    **dict.fromkeys(("gamma", "beta"), "discount"),
    **dict.fromkeys(("S", "Nxu"), "N"),
    "Ts": "dt",
    "K0": "start",
    **dict.fromkeys(("dead_time", "deadtime", "tau"), "delay"),
    "integral_action": "integral",
}


class Problem(NamedTuple):
    """A file's arguments for `design`, and the keys that meant nothing."""

    plant: Plant | Ensemble
    cost: Cost | H2
    structure: Structure | None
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
    if "bounds" in values:
        raise InputError("give bounds as the two keys 'lower' and 'upper'")
    if "E" in values:
        raise InputError("E suggests a descriptor system; give inv(E) A and inv(E) B, and no E")
    h2 = bool(_chosen(values, _H2))
    if h2 and _chosen(values, _COST):
        raise InputError("there are two costs; give either Q and R, or Bw and Cz")
    required = ("A", "B", *(("Bw", "Cz") if h2 else ("Q", "R")))
    if missing := [key for key in required if key not in values]:
        raise InputError(
            f"{', '.join(missing)} missing; a problem needs {', '.join(required)} and dt"
        )
    cost = H2(**_chosen(values, _H2)) if h2 else Cost(**_chosen(values, _COST))
    return Problem(_plant(values), cost, _structure(values), _chosen(values, _OPTIONS), ignored)


def _chosen(values: dict[str, Any], keys: Any) -> dict[str, Any]:
    return {key: values[key] for key in keys if key in values}


def _meant_by(key: str) -> str | None:
    if key == "n":  # The number of states, far more often than a cross weight.
        return None
    spellings, typed = {known.lower(): known for known in _KNOWN}, key.strip().lower()
    close = get_close_matches(typed, spellings, n=1, cutoff=0.8)
    close += [known for known in ("discount", "delay", "margin") if known in typed]
    return _FOREIGN.get(key) or (spellings[close[0]] if close else None)


def _axes(value: Any) -> int:
    if isinstance(value, list) and value:
        return 1 + _axes(value[0])
    return value.ndim if isinstance(value, np.ndarray) else 0


def _plant(values: dict[str, Any]) -> Plant | Ensemble:
    parts = _chosen(values, _PLANT)
    varying = {key: x for key, x in parts.items() if _axes(x) == (2 if key == "delay" else 3)}
    if not varying:
        if "objective" in values:
            raise InputError("objective is for many plants; list one A, or one B, for each")
        return Plant(**parts)
    if "objective" not in values:
        raise InputError(
            f"{next(iter(varying))} lists many plants; to give them one controller, "
            "set objective to 'mean' or 'worst'"
        )
    counts = {key: len(value) for key, value in varying.items()}
    if len(set(counts.values())) > 1:
        raise InputError(f"the numbers of plants differ: {counts}")
    plants = []
    for index, own in enumerate(zip(*varying.values(), strict=True)):
        try:
            plants.append(Plant(**parts | dict(zip(varying, own, strict=True))))
        except InputError as error:
            hint = "; for one a plant write [[1], [2], ...]" * str(error).startswith("delay is [")
            raise InputError(f"in plant {index}, {error}{hint}") from None
    return Ensemble(plants, values["objective"])


def _structure(values: dict[str, Any]) -> Structure | None:
    settings = _chosen(values, _SHAPING)
    if "lower" in values or "upper" in values:
        settings["bounds"] = values.get("lower"), values.get("upper")
    if not settings and "structure" not in values:
        return None
    name = choice("structure", values.get("structure", "state"), tuple(_STRUCTURES))
    for key in sorted(settings.keys() - {field.name for field in fields(_STRUCTURES[name])}):
        raise InputError(
            f"{key} does not apply to the structure {name!r}; remove it, or change that"
        )
    if name == "fixed-order" and "order" not in settings:
        raise InputError("order missing; a fixed-order controller needs its number of states")
    return _STRUCTURES[name](**settings)

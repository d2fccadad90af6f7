"""What the keys of a problem file mean."""

from dataclasses import fields
from difflib import get_close_matches
from typing import Any, NamedTuple

import numpy as np

from gainsmith.errors import InputError
from gainsmith.policies.families import Gaussian, Piecewise
from gainsmith.policies.structures import PID, FixedOrder, OutputFeedback, StateFeedback
from gainsmith.problem.cost import H2, Cost, bryson_weight
from gainsmith.problem.ensemble import Ensemble, as_plant, members
from gainsmith.problem.inputs import SIGNALS, choice, require_one_order
from gainsmith.problem.plant import Plant
from gainsmith.problem.systems import transfer_values

_STRUCTURES: dict[str, Any] = {
    "state": StateFeedback,
    "output": OutputFeedback,
    "pid": PID,
    "fixed-order": FixedOrder,
    "gaussian": Gaussian,
    "piecewise": Piecewise,
}
_PLANT, _COST, _H2 = ([field.name for field in fields(kind)] for kind in (Plant, Cost, H2))
_SHAPING = {field.name for kind in _STRUCTURES.values() for field in fields(kind)} - {
    "bounds",
    "mean",
}
_OPTIONS = ["discount", "margin", "sample_time", "noise", "start", "starts", "seed"]
# Of each group, a problem has one.
_ALTERNATIVES = (("Q", "Qy", "max_state"), ("R", "max_input"), ("dt", "Ts"))
KNOWN = [*_PLANT, *_COST, *_H2, *_SHAPING, *_OPTIONS, "lower", "upper", "structure", "objective"]
KNOWN += ["Qy", "max_state", "max_input", "Ts", "num", "den"]
# Other tools' names. Ignoring one would silently solve another problem, and guessing might too.
_FOREIGN = {
    **dict.fromkeys(("gamma", "beta"), "discount"),
    **dict.fromkeys(("S", "Nxu"), "N"),
    "K0": "start",
    **dict.fromkeys(("dead_time", "deadtime", "tau"), "delay"),
    "integral_action": "integral",
}


class Problem(NamedTuple):
    """A file's arguments for `design`, and the keys that meant nothing."""

    plant: Plant | Ensemble
    cost: Cost | H2
    structure: Any
    options: dict[str, Any]
    ignored: list[str]


def overridden(
    values: dict[str, Any], given: dict[str, Any], lenient: bool = False
) -> dict[str, Any]:
    """Return a file's values with options in their place. `--Q` also displaces `max_state`.

    A new structure drops the keywords that it lacks: the file's, and if `lenient` the options' too.
    """
    given = dict(given)
    require_one_order([*(values.get(key) for key in SIGNALS), *given.pop("labels", ())])
    if (
        np.array_equal(values.get("dt", values.get("Ts", 1)), 0)
        and given.get("dt")
        and "A" not in given
    ):
        raise InputError(
            f"dt is given as {given['dt']}, but A and B are in continuous time. "
            "To sample them, give a sample time"
        )
    displaced = {key for group in _ALTERNATIVES if given.keys() & group for key in group}
    if (kind := _STRUCTURES.get(str(given.get("structure")))) is not None:
        unfit = _SHAPING - {field.name for field in fields(kind)}
        changed = values.get("structure", given["structure"]) != given["structure"]
        displaced |= unfit | ({"mask", "fixed", "lower", "upper", "start"} if changed else set())
        given = {key: x for key, x in given.items() if not (lenient and key in unfit)}
    return {key: x for key, x in values.items() if key not in displaced} | given


def require_known(key: str) -> None:
    """Refuse a key that a problem does not have."""
    if key not in KNOWN:
        hint = f"; did you mean {meant!r}?" if (meant := _meant_by(str(key))) else ""
        raise InputError(f"{key!r} is not a key of a problem{hint}")


def problem_from(values: dict[str, Any]) -> Problem:
    """Build a problem from a file's values. A null counts as absent."""
    values = {key: value for key, value in values.items() if value is not None}
    ignored = [key for key in values if key not in KNOWN]
    for key in ignored:
        meant = _meant_by(key)
        if meant is not None and meant not in values:
            raise InputError(f"the key {key!r} is unknown; rename it {meant!r}, or remove it")
    if "bounds" in values:
        raise InputError("give bounds as the two keys 'lower' and 'upper'")
    plant = plant_from(values, None)
    cost = _cost(values, plant)
    return Problem(plant, cost, structure_from(values), _chosen(values, _OPTIONS), ignored)


def values_of(plant: Any, cost: Any, structure: Any, options: dict[str, Any]) -> dict[str, Any]:
    """Return a problem as the values that `problem_from` takes."""
    plant = as_plant(plant)
    plants = members(plant)
    values = {key: getattr(plants[0], key) for key in _PLANT}
    if isinstance(plant, Ensemble):
        (n, m), values["objective"] = plants[0].B.shape, plant.objective
        p = n if plants[0].C is None else len(plants[0].C)
        blanks = {"A": 0, "B": 0, "C": np.eye(n), "D": np.zeros((p, m)), "delay": np.zeros(m)}
        for key, blank in blanks.items():
            if any(getattr(x, key) is not None for x in plants):
                values[key] = np.array(
                    [blank if (own := getattr(x, key)) is None else own for x in plants]
                )
    values |= {key: getattr(cost, key) for key in (_H2 if isinstance(cost, H2) else _COST)}
    if structure is not None:
        values["structure"] = next(
            key for key, kind in _STRUCTURES.items() if type(structure) is kind
        )
        values |= {key: x for key, x in vars(structure).items() if key in _SHAPING}
        values |= dict(
            zip(("lower", "upper"), getattr(structure, "bounds", None) or (), strict=False)
        )
    return {key: x for key, x in (values | options).items() if x is not None}


def _one_of(values: dict[str, Any], group: tuple[str, ...]) -> str | None:
    given = [key for key in group if key in values]
    if len(given) > 1 and not (given[0] == "dt" and np.array_equal(values["dt"], values["Ts"])):
        raise InputError(f"{' and '.join(given)} are both given; keep one")
    return given[0] if given else None


def _cost(values: dict[str, Any], plant: Plant | Ensemble) -> Cost | H2:
    state, effort = (_one_of(values, group) for group in _ALTERNATIVES[:2])
    if h2 := _chosen(values, _H2):
        if state or effort or _chosen(values, _COST):
            raise InputError("there are two costs; give either Q and R, or Bw and Cz")
        _require(h2, ("Bw", "Cz"))
        return H2(**h2)
    if not (state and effort):
        on_state = "Qy, on the output," if "num" in values else "Q (or Qy, on the outputs)"
        missing = ["Qy" if "num" in values else "Q"] * (not state) + ["R"] * (not effort)
        raise InputError(f"{', '.join(missing)} missing; the cost needs {on_state} and R, so spelt")
    parts = _chosen(values, _COST)
    for key, name in (("Q", "max_state"), ("R", "max_input")):
        if name in values:
            parts[key] = bryson_weight(name, values[name])
    if state != "Qy":
        return Cost(**parts)
    plants = members(plant)
    if "N" in parts or any(
        not np.array_equal(getattr(x, key), getattr(plants[0], key)) for x in plants for key in "CD"
    ):
        raise InputError("Qy goes with no N, and needs the same C and D in every plant")
    return Cost.of_outputs(plants[0], values["Qy"], **parts)


def _require(values: dict[str, Any], keys: tuple[str, ...]) -> None:
    if missing := [key for key in keys if key not in values]:
        raise InputError(
            f"{', '.join(missing)} missing; a problem needs A, B, Q, R and dt, so spelt"
        )


def _chosen(values: dict[str, Any], keys: Any) -> dict[str, Any]:
    return {key: values[key] for key in keys if key in values}


def _meant_by(key: str) -> str | None:
    if key == "n":  # The number of states, far more often than a cross weight.
        return None
    spellings, typed = {known.lower(): known for known in KNOWN}, key.strip().lower()
    close = get_close_matches(typed, spellings, n=1, cutoff=0.8)
    close += [known for known in ("discount", "delay", "margin") if known in typed]
    return _FOREIGN.get(key) or (spellings[close[0]] if close else None)


def _axes(value: Any) -> int:
    if isinstance(value, list) and value:
        return 1 + _axes(value[0])
    return value.ndim if isinstance(value, np.ndarray) else 0


def plant_from(values: dict[str, Any], objective: str | None) -> Plant | Ensemble:
    """Build a plant or an ensemble. `objective` serves where the values state none."""
    values = {key: value for key, value in values.items() if value is not None}
    parts: dict[str, Any] = _chosen(values, _PLANT) | {
        "dt": values.get(_one_of(values, ("dt", "Ts")) or "dt")
    }
    if "A" not in values and "num" in values:
        _require(values, ("num", "den"))
        parts |= transfer_values(values["num"], values["den"])
    _require(parts, ("A", "B"))
    if "E" in values and not np.array_equal(values["E"], np.eye(len(np.atleast_2d(values["E"])))):
        raise InputError("E suggests a descriptor system; give inv(E) A and inv(E) B, and no E")
    varying = {key: x for key, x in parts.items() if _axes(x) == (2 if key == "delay" else 3)}
    if not varying:
        if "objective" in values:
            raise InputError("objective is for many plants; list one A, or one B, for each")
        return Plant(**parts)
    if (objective := values.get("objective", objective)) is None:
        return Plant(**parts)  # A stack, whose plants get a gain each.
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
    return Ensemble(plants, objective)


def structure_from(values: dict[str, Any]) -> Any:
    """Build the structure, or return None if the values state none."""
    settings = _chosen(values, _SHAPING)
    if "lower" in values or "upper" in values:
        settings["bounds"] = tuple(_with_infinities(values.get(x)) for x in ("lower", "upper"))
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


def _with_infinities(bound: Any) -> Any:
    """Read "inf" and "-inf", for which JSON has no number."""
    if isinstance(bound, list):
        return [_with_infinities(item) for item in bound]
    return float(bound) if isinstance(bound, str) and bound in ("inf", "-inf") else bound

"""`load`: a saved result, read back whole; and `load_plant`."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from gainsmith.api.learned import Learned, Update
from gainsmith.api.outputs.saving import FORMAT
from gainsmith.api.result import PIDGains, PlantRow, Result, Stage, Stated
from gainsmith.api.stack_result import STACK_FORMAT, stack_from
from gainsmith.arrays import Array
from gainsmith.certify.bounds import Check
from gainsmith.errors import InputError
from gainsmith.io.files import read_values
from gainsmith.io.problem_file import overridden, plant_from, problem_from, require_known
from gainsmith.io.problem_values import read_problem
from gainsmith.io.writing import FORMAT_VERSION, Place
from gainsmith.policies.act import GIVEN, SPLIT, STACKED, Form
from gainsmith.policies.policy import Policy
from gainsmith.policies.reduce import Controller
from gainsmith.problem.ensemble import Ensemble
from gainsmith.problem.inputs import count, real_array
from gainsmith.problem.plant import Plant
from gainsmith.sampled.verify import Verification

Values = dict[str, Any]


def load(path: Place, *, features: Callable[[Array], Any] | None = None) -> Any:
    """Return a result that `save` wrote as JSON, or a stack's as NPZ.

    A file holds no code, so a policy of `Features` needs its function again, as `features`.
    """
    try:
        return result_from(read_values(Path(path)), features)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None


def load_plant(path: Place, **more: Any) -> Plant | Ensemble:
    """Return the plant in a problem file or a saved design. Several plants give an `Ensemble`.

    Keywords, such as `delay` or `dt`, take the place of the file's keys.
    """
    for key in more:
        require_known(key)
    try:
        return plant_from(overridden(read_problem(Path(path))[0], more), "mean")
    except InputError as error:
        raise InputError(f"{path}: {error}") from None


def result_from(values: Values, features: Any = None) -> Any:
    """Return the result that a file's values stand for."""
    if not is_result(values):
        raise InputError(
            "this is not a saved result, the JSON of r.save or of -o. gs.load_plant reads a plant"
        )
    if (version := values.get("format_version")) != FORMAT_VERSION:
        raise InputError(
            f"the format's version is {version!r:.20}, and this gainsmith reads up to "
            f"{FORMAT_VERSION}; upgrade it"
        )
    try:
        if values["format"] == STACK_FORMAT:
            return stack_from(values)
        return _learned(values, features) if values["kind"] == "learned" else _design(values)
    except InputError:
        raise
    except KeyError as error:
        raise InputError(f"the key {error} is missing") from None
    except (TypeError, ValueError, IndexError, AttributeError) as error:
        raise InputError(f"the result is damaged: {error}") from None


def is_result(values: Values) -> bool:
    """Return whether a file's values are a saved result."""
    return isinstance(values.get("format"), str) and values["format"] in (FORMAT, STACK_FORMAT)


def _array(value: Any) -> Array:
    return np.array(value, np.float64)  # It reads "inf" and "nan" too.


def _finite(name: str, value: Any, *shape: int) -> Array:
    array = real_array(name, value) if np.prod(shape) else np.zeros(shape)
    if array.shape != shape:
        raise InputError(f"{name} has shape {array.shape}; expected {shape}")
    return array.copy()


def _maybe(convert: Callable[[Any], Any], value: Any) -> Any:
    return None if value is None else convert(value)


def _record(kind: Any, values: Values, **special: Callable[[Any], Any]) -> Any:
    """Build a named tuple, whose fields are numbers unless they have a conversion of their own."""
    return kind(*(_maybe(special.get(name, float), values[name]) for name in kind._fields))


def _texts(value: Any) -> tuple[str, ...]:
    return tuple(map(str, value))


@dataclass(frozen=True)
class _Stored:
    """The parts of a result that were worked out before it was saved."""

    steps: int
    stages: tuple[Stage, ...]
    rows: tuple[PlantRow, ...]
    bound: float | None
    law: Controller

    def history(self) -> tuple[Stage, ...]:
        return self.stages

    def per_plant(self) -> tuple[PlantRow, ...]:
        return self.rows

    def lqr_bound(self) -> float | None:
        return self.bound

    def controller(self) -> Controller:
        return self.law


def _design(values: Values) -> Result:
    plant, cost, structure, options, _ = problem_from(values["problem"])
    saved = values["controller"]
    k, (m, p) = len(saved["A"]), real_array("controller D", saved["D"]).shape
    shapes = {"A": (k, k), "B": (k, p), "C": (m, k), "D": (m, p)}
    A, B, C, D = (_finite(f"controller {x}", saved[x], *shape) for x, shape in shapes.items())
    poles = lambda pairs: _array(pairs) @ [1.0, 1j]  # noqa: E731
    details = _Stored(
        int(values["steps"]),
        tuple(_record(Stage, x, steps=int, K=_array) for x in values["history"]),
        tuple(_record(PlantRow, x, stable=bool, poles=poles) for x in values["per_plant"]),
        _maybe(float, values["lqr_bound"]),
        Controller(A, B, C, D, float(saved["dt"])),
    )
    K = real_array("K", values["K"]).copy()
    if not k and not np.array_equal(K[:, :p], D):
        raise InputError(
            "K differs from the saved controller; to try a gain of your own, see check"
        )
    gains = dict.fromkeys(PIDGains._fields[:5], _array)
    return Result(
        K,
        _array(values["P"]),
        float(values["cost"]),
        bool(values["stable"]),
        _maybe(lambda x: _record(Check, x), values["check"]),
        float(values["discount"]),
        str(values["method"]),
        plant,
        float(values["dt"]),
        _texts(values["warnings"]),
        details,
        str(values["law"]),
        _texts(values["notes"]),
        tuple(map(float, values["start_costs"])),
        _maybe(_texts, values["rows"]),
        _maybe(_texts, values["columns"]),
        _maybe(lambda x: _record(PIDGains, x, pairing=tuple, **gains), values["pid"]),
        _maybe(_array, values["covariance"]),
        Stated(plant, cost, structure, options),
    )


def _missing_features(observation: Array) -> Array:
    raise InputError("a file holds no code; give the function again: gs.load(path, features=f)")


def _policy(values: Values, features: Any) -> Policy:
    p, m, d, kind, h, _ = form = Form(
        *(count(x, values["form"][x], 0, 10**6) for x in Form._fields)
    )
    fits = {STACKED: d >= p and (d - p) % (p + m or 1) == 0, SPLIT: d == 2 * p, GIVEN: True}
    if not (p and m and fits.get(kind)):
        raise InputError(f"the policy's sizes do not fit together: {form}")
    parameters, size = _array(values["parameters"]), m * (d + 1) + h * (d + 1 + m)
    limits = _array(values["limits"])
    if parameters.shape != (size,) or limits.shape != (2, m) or not np.isfinite(parameters).all():
        raise InputError(
            f"the policy should have {size} finite parameters, and {m} pairs of limits"
        )
    return Policy(
        form,
        parameters,
        _finite("centre", values["centre"], p if kind else d),
        limits,
        (features or _missing_features) if kind == GIVEN else None,
        _maybe(lambda x: _finite("covariance", x, m, m), values["covariance"]),
        _maybe(lambda x: tuple(map(tuple, x)), values["shapes"]),
    )


def _learned(values: Values, features: Any) -> Learned:
    interval = lambda pair: tuple(map(float, pair))  # noqa: E731
    arrays = {"steps": int, "episodes": int, "K": _array, "trim": _array}
    return Learned(
        _policy(values["policy"], features),
        int(values["steps"]),
        int(values["resets"]),
        bool(values["verified"]),
        _maybe(
            lambda x: _record(Verification, x, episodes=int, falls=int, interval=interval),
            values["check"],
        ),
        str(values["method"]),
        int(values["seed"]),
        _maybe(float, values["dt"]),
        tuple(_record(Update, x, **arrays) for x in values["history"]),  # type: ignore[arg-type]
        _texts(values["notes"]),
    )

"""A result as a file: versioned JSON that `load` reads back, or .mat for MATLAB."""

from dataclasses import fields
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np

from gainsmith import __version__
from gainsmith.api.learned import Learned
from gainsmith.api.result import Result
from gainsmith.errors import InputError
from gainsmith.io.plain import one_key_a_line, plain
from gainsmith.io.problem_file import values_of
from gainsmith.io.writing import FORMAT_VERSION, Place, replacing, write_text
from gainsmith.policies.reduce import Controller
from gainsmith.problem.ensemble import members

FORMAT = "gainsmith result"


def require_savable(place: Place) -> Path:
    """Return the path, if its type is one that results are saved in."""
    if (path := Path(place)).suffix.lower() not in (".json", ".mat"):
        raise InputError(f"{place}: the file's type is unknown; expected .json or .mat")
    return path


def save(result: Result | Learned, place: Place) -> None:
    """Write a result."""
    if require_savable(place).suffix.lower() == ".json":
        return write_text(place, as_text(result))
    from scipy.io import savemat

    with replacing(place) as file:
        savemat(file, _for_matlab(result), oned_as="column")


def as_text(result: Result | Learned, **more: Any) -> str:
    """Return a result's JSON, with any further keys."""
    head = {"format": FORMAT, "format_version": FORMAT_VERSION, "gainsmith": __version__}
    return one_key_a_line(plain(head | _stored(result) | more, lossless=True))


def _stored(result: Result | Learned) -> dict[str, Any]:
    own = {x.name: getattr(result, x.name) for x in fields(result) if not x.name.startswith("_")}
    if isinstance(result, Learned):
        policy = result.policy
        parts = {
            x: getattr(policy, x)
            for x in ("form", "parameters", "centre", "limits", "covariance", "shapes")
        }
        return {"kind": "learned", "law": result.law, "K": result.K} | own | {"policy": parts}
    del own["plant"], own["problem"]
    later = {
        x: getattr(result, x) for x in ("controller", "steps", "lqr_bound", "per_plant", "history")
    }
    problem = values_of(*result.problem)
    return (
        {"kind": "design", "law": result.law}
        | own
        | later
        | {"seed": problem["seed"], "problem": problem}
    )


def _for_matlab(result: Result | Learned) -> dict[str, Any]:
    values: dict[str, Any] = {"K": result.K, "law": result.law, "dt": result.dt or 0.0}
    if isinstance(result, Learned):
        policy = result.policy
        values |= {
            "u0": policy.trim,
            "z0": policy.centre,
            "limits": policy.limits,
            "verified": result.verified,
        }
        values |= (
            dict(zip(("W1", "b1", "W2"), policy.layers()[2:], strict=True))
            if policy.form.hidden
            else {}
        )
        return values if result.dt else {key: x for key, x in values.items() if key != "dt"}
    values |= dict(zip(("Ac", "Bc", "Cc", "Dc"), result.controller[:4], strict=True))
    values |= dict(zip(("setpoint", "trim"), result.operating_point, strict=True))
    values |= {
        "cost": result.cost,
        "stable": result.stable,
        "measures_state": result.measures_state,
    }
    many = len(members(result.plant)) > 1  # MATLAB stacks on the last axis.
    values |= {x: np.moveaxis(getattr(result, x), 0, -1 if many else 0) for x in ("P", "poles")}
    values |= {x: np.array(getattr(result, x) or [], object) for x in ("rows", "columns")}
    if (pid := result.pid) is not None:
        values |= {"Kp": pid.Kp, "Ki": pid.Ki, "Kd": pid.Kd, "Tf": pid.filter_time or 0.0}
    return values


def controller_from_matlab(values: dict[str, Any]) -> SimpleNamespace:
    """Return what `check` needs of a design that was saved as .mat."""
    if missing := {"Dc", "dt", "law"} - values.keys():
        raise InputError(f"{', '.join(sorted(missing))} missing from this saved controller")
    D = np.atleast_2d(values["Dc"])
    blanks = np.empty((0, 0)), np.empty((0, D.shape[1])), np.empty((len(D), 0))
    A, B, C = (np.atleast_2d(values.get(f"{x}c", y)) for x, y in zip("ABC", blanks, strict=True))
    return SimpleNamespace(
        controller=Controller(A, B, C, D, values["dt"]),
        measures_state=bool(values["measures_state"]),
        law=values["law"],
    )

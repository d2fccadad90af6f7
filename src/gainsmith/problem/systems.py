"""Plants from python-control's and SciPy's systems, and from transfer functions."""

from typing import Any

import numpy as np

from gainsmith.errors import InputError
from gainsmith.problem.inputs import real_array


def is_system(value: Any) -> bool:
    """Return whether this is a linear system of python-control or SciPy."""
    return hasattr(value, "to_ss") and not isinstance(value, type)


def system_values(system: Any, dt: float | None) -> dict[str, Any]:
    """Return a system as the arguments of `Plant`. `dt` serves where the system leaves it open."""
    if not is_system(system):
        raise InputError(
            f"the system is a {type(system).__name__}; expected a linear one, of python-control "
            "or scipy.signal"
        )
    own = 0.0 if system.dt is None and hasattr(system, "to_discrete") else system.dt
    if own is None or own is True:
        if dt is None or (own and not dt):
            raise InputError("the system's dt is unspecified; use gs.Plant.of(system, dt=...)")
    elif dt is not None and dt != own:
        raise InputError(f"dt is {dt!r}, but the system's is {own:g}; to sample, see sample_time")
    try:
        model = system.to_ss()
    except (ValueError, NotImplementedError, TypeError) as error:
        raise InputError(f"the system has no state-space form: {error}") from None
    values = {name: getattr(model, name) for name in "ABCD"} | {"dt": own if dt is None else dt}
    for name in ("state", "input", "output"):
        labels = getattr(model, f"{name}_labels", None)
        generic = labels is None or all(x[1:] == f"[{i}]" for i, x in enumerate(labels))
        values[f"{name}s"] = None if generic else labels
    return values


def transfer_values(num: Any, den: Any) -> dict[str, Any]:
    """Return A, B, C and D of a transfer function, given by falling powers."""
    from scipy.signal import tf2ss

    polynomials = []
    for name, value in (("num", num), ("den", den)):
        array = real_array(name, value)
        if array.size != max(array.shape, default=1) or not array.any():
            raise InputError(f"{name} is zero or a matrix; expected a list of coefficients")
        polynomials.append(np.trim_zeros(array.ravel(), "f"))
    top, bottom = polynomials
    if not max(len(top), 2) <= len(bottom):
        raise InputError("den must have a degree of 1 or more, and no less than num's")
    size = np.abs(top).max() / abs(bottom[0])  # SciPy would drop small coefficients.
    A, B, C, D = tf2ss(top / size, bottom)
    return {"A": A, "B": B, "C": C * size, "D": D * size}

"""A linear plant from a nonlinear model, at an equilibrium."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from gainsmith.arrays import Array
from gainsmith.errors import InputError
from gainsmith.problem.inputs import real_array
from gainsmith.problem.plant import Plant

Model = Callable[[Array, Array], ArrayLike]

_TOLERANCE = 1e-4


def linearize(
    f: Model,
    x0: ArrayLike,
    u0: ArrayLike,
    *,
    dt: float | None = None,
    output: Model | None = None,
    **more: Any,
) -> Plant:
    """Return the linear plant about an equilibrium, which it keeps as `x_eq`, `u_eq` and `y_eq`.

    Parameters
    ----------
    f
        `f(x, u)` gives the state's derivative if dt is 0, and otherwise the next state.
    x0, u0
        The equilibrium, to about four digits.
    dt
        Required: the sample time of f, or 0 for continuous time.
    output
        `output(x, u)` gives the measurements. By default they are the state.
    more
        Further keywords of `Plant`: the delay and the names.

    Examples
    --------
    >>> plant = linearize(lambda x, u: u - x**2, 2.0, 4.0, dt=0)
    >>> plant.A.round(9), plant.x_eq
    (array([[-4.]]), array([2.]))
    """
    continuous = Plant(0.0, 0.0, dt=dt).continuous
    x, u = real_array("x0", x0).flatten(), real_array("u0", u0).flatten()
    n, point = len(x), np.append(x, u)
    value, slopes = _expansion("f", f, point, n)
    if len(value) != n:
        raise InputError(f"f gave {len(value)} numbers; expected {n}, one for each state")
    if not continuous:
        value, slopes = value - x, slopes - np.eye(*slopes.shape)
    # Rounding the point to four digits leaves this much; a zero is taken to be good to 1e-9.
    allowed = np.abs(slopes) @ (_TOLERANCE * np.abs(point) + 1e-9) + 1e-14 * np.abs(x)
    for i in np.flatnonzero(np.abs(value) > allowed)[:1]:
        near = point - np.linalg.lstsq(slopes, value)[0]
        hint = "" if continuous else ". With dt above 0, f must give the next state"
        raise InputError(
            f"(x0, u0) is not an equilibrium: state {i} changes by {value[i]:.6g} a "
            f"{'unit of time' if continuous else 'step'}. One may lie near x0 = "
            f"{near[:n].round(6).tolist()}, u0 = {near[n:].round(6).tolist()}{hint}"
        )
    A = slopes[:, :n] + (not continuous) * np.eye(n)
    if output is not None:
        y, sensing = _expansion("output", output, point, n)
        more |= {
            "C": sensing[:, :n],
            "D": sensing[:, n:] if sensing[:, n:].any() else None,
            "y_eq": y,
        }
    return Plant(A, slopes[:, n:], dt=dt, x_eq=x, u_eq=u, **more)


def _expansion(name: str, function: Model, point: Array, n: int) -> tuple[Array, Array]:
    """Return a value and its Jacobian. Each entry takes the step at which its estimates agree."""
    if not callable(function):
        raise InputError(f"{name} is {function!r:.60}; expected a function of (x, u)")
    value = real_array(f"{name}(x0, u0)", function(point[:n].copy(), point[n:].copy())).flatten()

    def at(moved: Array) -> Array:
        try:
            return np.ravel(function(moved[:n], moved[n:])).astype(np.float64)
        except (ArithmeticError, ValueError):  # The step left the model's domain.
            return value * np.nan

    columns = []
    for j, unit in enumerate(np.eye(len(point))):
        steps = (abs(point[j]) or 1.0) * 0.25 ** np.arange(2.0, 13.0)[:, None]
        with np.errstate(all="ignore"):
            ahead, behind = (
                np.array([at(point + s * h * unit) for h in steps[:, 0]]) for s in (1, -1)
            )
            central = (ahead - behind) / (2.0 * steps)
            better = central[1:] + np.diff(central, axis=0) / 15.0  # Richardson's extrapolation.
            rounding = 1e-16 * (np.abs(ahead) + np.abs(behind))[2:] / steps[2:]
            errors = np.nan_to_num(np.abs(np.diff(better, axis=0)) + rounding, nan=np.inf)
            bends, jumps = (ahead + behind - 2.0 * value) / steps, ahead - behind
            scale = 1e-6 * np.nan_to_num(np.abs(central[0]), posinf=0.0)
            rough = _persists(bends, scale) | _persists(jumps, scale * steps[0])
        columns.append(better[errors.argmin(0) + 1, np.arange(len(value))])
        if rough.any() or not np.isfinite(columns[-1]).all():
            entry = f"x[{j}]" if j < n else f"u[{j - n}]"
            raise InputError(
                f"{name} has no finite derivative in {entry} at this point; "
                "smooth any kink or jump there, such as friction or a limit"
            )
    return value, np.array(columns).T


def _persists(rows: Array, floor: Array) -> NDArray[np.bool_]:
    """Return which columns hold their size as the step shrinks, where a smooth model's vanish."""
    last = rows[-4:]
    return (np.abs(last[-1]) > floor) & (np.ptp(last, axis=0) < 0.05 * np.abs(last[-1]))

"""`lqr` and `dlqr`, with the call forms and results of python-control's."""

from typing import Any, cast

import numpy as np
from numpy.typing import ArrayLike

from gainsmith.api.design import design
from gainsmith.api.details import FullStateDetails
from gainsmith.arrays import Array, ComplexArray
from gainsmith.errors import InputError
from gainsmith.problem.cost import Cost
from gainsmith.problem.inputs import MAX_SIZE, real_array, shaped
from gainsmith.problem.plant import Plant

_PEER_METHODS = (None, "scipy", "slycot")


def lqr(
    *args: Any,
    N: ArrayLike | None = None,
    integral_action: ArrayLike | None = None,
    method: str | None = None,
) -> tuple[Array, Array, ComplexArray]:
    """Return the optimal gain K for `u = -K x`, the Riccati solution S and the poles E.

    Call it as `lqr(A, B, Q, R[, N])`, in continuous time, or as `lqr(system, Q, R[, N])` with a
    state-space system of python-control or SciPy, or a `Plant`, in that system's time base.

    Parameters
    ----------
    integral_action
        A matrix C. The integrals of `C x` become further states, which Q must weigh too.
    method
        A method of `design`. python-control's "scipy" and "slycot" select the default.

    Examples
    --------
    >>> K, S, E = lqr([[0, 1], [0, 0]], [[0], [1]], [[1, 0], [0, 1]], 1)
    >>> K.round(6)
    array([[1.      , 1.732051]])
    """
    return _solve(args, False, N, integral_action, method)


def dlqr(
    *args: Any,
    N: ArrayLike | None = None,
    integral_action: ArrayLike | None = None,
    method: str | None = None,
) -> tuple[Array, Array, ComplexArray]:
    """Do as `lqr`, in discrete time. The further states of `integral_action` are sums of `C x`.

    Examples
    --------
    >>> K, S, E = dlqr(1, 1, 1, 1)
    >>> S.round(6)
    array([[1.618034]])
    """
    return _solve(args, True, N, integral_action, method)


def _solve(
    args: tuple[Any, ...], discrete: bool, N: Any, integral_action: Any, method: str | None
) -> tuple[Array, Array, ComplexArray]:
    name = "dlqr" if discrete else "lqr"
    if args and hasattr(args[0], "dt"):
        system, *weights = args
        if not hasattr(system, "B"):
            raise InputError(f"the system is a {type(system).__name__}; expected state-space form")
        # An open time base is None in python-control, but in SciPy None is continuous time.
        if discrete and (system.dt == 0 or (system.dt is None and hasattr(system, "to_discrete"))):
            raise InputError("dlqr needs a discrete-time system, but this one is continuous")
        if getattr(system, "delay", None) is not None:
            raise InputError(f"the plant has a delay, which {name} would ignore; use gs.design")
        A, B, discrete = system.A, system.B, discrete or bool(system.dt)
    else:
        A, B, *weights = args if len(args) > 2 else (None, None)
    if len(weights) not in ((2, 3) if N is None else (2,)):
        raise InputError(f"expected {name}(A, B, Q, R[, N]) or {name}(system, Q, R[, N])")
    plant = Plant(A, B, dt=float(discrete))
    if type(plant) is not Plant:
        raise InputError(f"{name} takes one plant; gs.design takes a stack")
    cost = Cost(*weights) if N is None else Cost(weights[0], weights[1], N)
    if integral_action is not None:
        plant = _with_integrators(plant, real_array("integral_action", integral_action), cost.Q)
    result = design(plant, cost, method="auto" if method in _PEER_METHODS else str(method))
    return result.K, result.P, cast(FullStateDetails, result._details).poles()


def _with_integrators(plant: Plant, C: Array, Q: Array) -> Plant:
    n, m = plant.B.shape
    p = len(C) if C.ndim == 2 else 1
    C = shaped("integral_action", C, (p, n), "with one column for each state")
    if n + p > MAX_SIZE:
        raise InputError(f"integral_action makes {n + p:,} states; the limit is {MAX_SIZE:,}")
    A = np.block([[plant.A, np.zeros((n, p))], [C, np.eye(p) * (not plant.continuous)]])
    if np.size(Q) not in (1, n + p, (n + p) ** 2):
        raise InputError(f"Q must weigh {n + p} states: the plant's {n}, and then the integrators")
    return Plant(A, np.vstack([plant.B, np.zeros((p, m))]), dt=plant.dt)

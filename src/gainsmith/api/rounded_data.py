"""Refusing an answer that hangs on the last bit of data that gainsmith had to compute.

A sampled plant, and an H2 cost's weights, are rounded before any check sees them.
"""

import numpy as np

from gainsmith.api import full_state
from gainsmith.api.details import FullStateDetails
from gainsmith.api.result import Result
from gainsmith.api.structured import Posed
from gainsmith.arrays import EPS, Array
from gainsmith.certify.confirm import effective_gain
from gainsmith.errors import NotFoundError
from gainsmith.exact.precise import evaluate_precisely
from gainsmith.linalg.doubling import solve_stack
from gainsmith.optim.schedule import discount_of
from gainsmith.problem.regulator import Regulator, frozen
from gainsmith.problem.system import System, transposed

_AGREEMENT = 1e-4
_SUSPECT = 1e-6  # A first-order change in the cost-to-go, from which it is worth a test.


def require_steady(posed: Posed, result: Result, h2: bool) -> None:
    """Raise NotFoundError if other roundings of the data would give another cost-to-go."""
    system, details = posed.reduced.system, result._details
    sampled = system.dt != posed.undelayed.dt
    if not (sampled or h2):
        return
    with np.errstate(all="ignore"):
        if isinstance(details, FullStateDetails):
            # The usual check allows for so much rounding.
            steady = details.solution.usual or all(
                (other := full_state.optimum_if_any(x, x.shift)) and _agree(other.P, result.P)
                for x in _jostled(details.problem, posed)
            )
        else:
            steady = not sampled or _gain_is_steady(posed, result)
    if not steady:
        cause = "the sampled plant" if sampled else "the H2 cost's weights"
        raise NotFoundError(
            f"no result can be confirmed: its cost hangs on the last digit of {cause}, as a mode "
            "is barely stable, reached or seen; add a margin, an input or a weight",
            result,
        )


def _gain_is_steady(posed: Posed, result: Result) -> bool:
    system, (n, _, _) = posed.reduced.system, posed.reduced.system.sizes
    gains, values = effective_gain(system, result.K) @ system.C, result.P.reshape(-1, n, n)
    doubts = _plant_error(posed) * _sensitivity(system, gains, values, posed.goal.shift)
    for k in np.flatnonzero(~(doubts <= _SUSPECT)).tolist():
        problem = system.member(k, posed.goal.shift, posed.discount)
        for each in _jostled(problem, posed):
            other = evaluate_precisely(each, gains[k])
            if other is not None and not _agree(other.P.high, values[k]):
                return False
    return True


def _sensitivity(system: System, gains: Array, P: Array, shift: float) -> Array:
    """Return how far each P's diagonal moves with A and B, both relatively, to first order."""
    F, sizes = system.A - system.B @ gains, np.abs(P.diagonal(0, 1, 2))
    shares = np.divide(1.0, sizes, out=np.zeros(sizes.shape), where=sizes > 0.0)
    moments = shares[:, None] * np.eye(F.shape[1])
    S = solve_stack(transposed(F).copy(), False, shift, moments)
    terms = np.abs(system.A) + np.abs(system.B) @ np.abs(gains)
    return 2.0 * discount_of(shift) * np.abs(P @ F @ S * terms).sum((1, 2))


def _plant_error(posed: Posed) -> float:
    """Return the sampled plant's relative error. A fast mode's rounding spills into slow ones."""
    period = posed.reduced.system.dt - posed.undelayed.dt
    return EPS * (1.0 + period * np.abs(posed.undelayed.A.diagonal(0, 1, 2)).max()) * bool(period)


def _jostled(problem: Regulator, posed: Posed) -> list[Regulator]:
    """Return two copies with each computed entry changed at random, by about its error."""
    rng = np.random.default_rng(0)
    errors = dict.fromkeys("QRN", EPS) | dict.fromkeys("AB", _plant_error(posed))

    def moved(name: str) -> Array:
        matrix = getattr(problem, name)
        signs = rng.uniform(-1.0, 1.0, matrix.shape)
        return frozen(
            matrix + errors[name] * matrix * (signs + signs.T if name in "QR" else 2.0 * signs)
        )

    return [problem._replace(**{name: moved(name) for name in errors}) for _ in range(2)]  # type: ignore[arg-type]


def _agree(P: Array, other: Array) -> bool:
    return bool(np.abs(P - other).max() <= _AGREEMENT * np.abs(other).max() + 1e-50)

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
from gainsmith.problem.regulator import Regulator, frozen

_AGREEMENT = 1e-4
_SUSPECT = 1e10  # A cost-to-go, as a multiple of the stage cost.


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
    weights = np.abs(system.weight[:, :n, :n]).max((1, 2))
    for k in np.flatnonzero(np.abs(values).max((1, 2)) > _SUSPECT * weights).tolist():
        problem = system.member(k, posed.goal.shift, posed.discount)
        for each in _jostled(problem, posed):
            other = evaluate_precisely(each, gains[k])
            if other is not None and not _agree(other.P.high, values[k]):
                return False
    return True


def _jostled(problem: Regulator, posed: Posed) -> list[Regulator]:
    """Return two copies with each computed entry changed at random, by about its error."""
    rng, period = np.random.default_rng(0), posed.reduced.system.dt - posed.undelayed.dt
    # A fast mode's rounding spills into the slow ones.
    stiffness = period * np.abs(posed.undelayed.A.diagonal(0, 1, 2)).max()
    errors = dict.fromkeys("QRN", EPS) | dict.fromkeys("AB" * bool(period), EPS * (1.0 + stiffness))

    def moved(name: str) -> Array:
        matrix = getattr(problem, name)
        signs = rng.uniform(-1.0, 1.0, matrix.shape)
        return frozen(
            matrix + errors[name] * matrix * (signs + signs.T if name in "QR" else 2.0 * signs)
        )

    return [problem._replace(**{name: moved(name) for name in errors}) for _ in range(2)]  # type: ignore[arg-type]


def _agree(P: Array, other: Array) -> bool:
    return bool(np.abs(P - other).max() <= _AGREEMENT * np.abs(other).max() + 1e-50)

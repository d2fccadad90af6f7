"""Why a full-state problem has no optimum, in the user's terms. Problems here are well scaled."""

import numpy as np

from gainsmith.arrays import Array
from gainsmith.certify.modes import Mode, Pair, Region, least_visible_mode
from gainsmith.certify.popov import cheapest_oscillation
from gainsmith.errors import InfeasibleError
from gainsmith.linalg.definite import SINGULAR, weakest_direction
from gainsmith.problem.regulator import Regulator, name_signals

# Relative changes to the data that count as rounding: before any solve, and after one has failed.
_EXACT, _ROUNDED = 2e-14, 1e-10


class Diagnosis:
    """Refuses a problem that provably has no optimum, and explains a search that failed."""

    def __init__(self, problem: Regulator) -> None:
        self.problem = problem
        _require_priced_inputs(problem)
        self.unreachable = unreachable_mode(problem)
        self.unseen = _unseen_mode(problem, Region.BOUNDARY)
        # A definite cost sees every mode, however faintly beside its other weights.
        self._refuse_hidden_modes(
            _EXACT if weakest_direction(problem.weight)[0] > SINGULAR else 1e-11
        )

    def _refuse_hidden_modes(self, rounding: float) -> None:
        problem = self.problem
        if self.unreachable and self.unreachable.visibility <= max(rounding, 1e-12):
            raise InfeasibleError(unreachable_message(problem, self.unreachable))
        if self.unseen and self.unseen.visibility <= rounding:
            raise InfeasibleError(
                f"{describe(problem, self.unseen)} is on the stability boundary and Q does not "
                "see it, so no stabilising gain is optimal; give it a positive weight in Q"
            )

    def explain_failure(self) -> str:
        """Raise InfeasibleError if there is now a proof; else return the likeliest cause."""
        self._refuse_hidden_modes(_ROUNDED)
        _require_costly_oscillations(self.problem)
        if self.unreachable:
            return f"{describe(self.problem, self.unreachable)} can barely be reached; add an input"
        if self.unseen:
            return f"Q barely sees {describe(self.problem, self.unseen)}; give it more weight"
        return (
            "the problem is too ill-conditioned, as when one input must move close poles; "
            "try more inputs, less extreme weights or a discount below 1"
        )


def describe(problem: Regulator, mode: Mode) -> str:
    """Return a phrase such as "the mode at eigenvalue 1.25, in states 0 and 2,"."""
    states = name_signals("state", mode.states, problem.states)
    return f"the mode at eigenvalue {mode.label}, in {states},"


def unreachable_mode(problem: Regulator) -> Mode | None:
    """Return the mode that must be moved and that the inputs reach least."""
    A, B = problem.A.T, problem.B.T
    pair = Pair(A, B, np.abs(A), np.abs(B))
    return least_visible_mode(pair, problem.continuous, problem.shift, Region.NOT_INSIDE)


def unreachable_message(problem: Regulator, mode: Mode) -> str:
    """Say why an unreachable mode rules out every controller."""
    effect = "no gain stabilises the plant"
    if problem.shift:
        effect = f"no gain has finite cost at discount {problem.discount:.6g}"
    nearly = ", to within rounding" if mode.visibility > _EXACT else ""
    return f"{describe(problem, mode)} cannot be reached from the inputs{nearly}, so {effect}"


def instability_warning(problem: Regulator) -> str:
    """Say why a discounted optimum leaves the real loop unstable."""
    fact = f"the optimum at discount {problem.discount:.6g} leaves the real loop unstable"
    mode = unreachable_mode(problem._replace(shift=0.0))
    if mode is not None and mode.visibility <= _ROUNDED:
        return f"{fact}, as any gain must: {describe(problem, mode)} cannot be reached"
    return f"{fact}; a discount nearer 1 will stabilise it"


def unseen_mode_warning(problem: Regulator) -> str | None:
    """Return a warning if the cheapest policy of all would ignore an unstable mode."""
    mode = _unseen_mode(problem, Region.OUTSIDE)
    if mode is None or mode.visibility > 1e-12:
        return None
    return (
        f"{describe(problem, mode)} is unstable and Q does not see it. Ignoring it would cost "
        "less; this is the cheapest gain that stabilises it"
    )


def _unseen_mode(problem: Regulator, region: Region) -> Mode | None:
    A, B, Q, R, N = problem[:5]
    # Under u = -Lx, which minimises the stage cost, the cross term vanishes.
    unit = np.sqrt(np.abs(R.diagonal()))[:, None] + 1e-150
    L = np.linalg.lstsq(R / unit / unit.T, N.T / unit)[0] / unit
    if (np.abs(R @ L - N.T) > 1e-9 * (np.abs(R) @ np.abs(L))).any():
        return None
    size = np.abs(L)
    pair = Pair(A - B @ L, Q - N @ L, np.abs(A) + np.abs(B) @ size, np.abs(Q) + np.abs(N) @ size)
    return least_visible_mode(pair, problem.continuous, problem.shift, region)


def _inputs(problem: Regulator, direction: Array) -> str:
    indices = np.flatnonzero(np.abs(direction) > 1e-3)
    return ("a mix of " if len(indices) > 1 else "") + name_signals(
        "input", indices, problem.inputs
    )


def _require_priced_inputs(problem: Regulator) -> None:
    least, direction = weakest_direction(problem.R)
    if least > SINGULAR:
        return
    if not problem.continuous:
        reach = problem.B.T @ problem.B * (np.abs(problem.Q).max() or 1.0)
        idle, direction = weakest_direction(problem.R + reach)
        if least >= -SINGULAR and idle <= SINGULAR:
            raise InfeasibleError(
                f"R is singular: {_inputs(problem, direction)} costs nothing and moves nothing, "
                "so no one gain is optimal; give it a positive weight in R"
            )
    elif least < -SINGULAR:
        raise InfeasibleError(
            f"R is not positive definite: {_inputs(problem, direction)} has a negative cost, "
            "so the cost is unbounded below"
        )
    else:
        raise InfeasibleError(
            f"R is singular: {_inputs(problem, direction)} costs nothing, so in continuous time "
            "its optimal gain is infinite; give it a positive weight in R"
        )


def _require_costly_oscillations(problem: Regulator) -> None:
    indefinite = weakest_direction(problem.weight)[0] < -1e-12
    least, direction = weakest_direction(problem.R)
    if not indefinite and least > SINGULAR:
        return
    frequency, cost = cheapest_oscillation(problem)
    unit = "rad per unit time" if problem.continuous else "rad per sample"
    motion = f"an oscillation at {frequency:.4g} {unit}" if frequency else "holding a steady state"
    cause = f"R is singular: {_inputs(problem, direction)} costs nothing"
    if indefinite:
        cause = _indefinite_part(problem)
    if indefinite and cost < -1e-12:
        raise InfeasibleError(
            f"{cause}, and the cost is unbounded below: {motion} has negative cost"
        )
    if cost <= SINGULAR:
        raise InfeasibleError(f"{cause}, and no one stabilising gain is optimal: {motion} is free")


def _indefinite_part(problem: Regulator) -> str:
    for name, matrix, kind, names in (
        ("Q", problem.Q, "state", problem.states),
        ("R", problem.R, "input", problem.inputs),
    ):
        least, direction = weakest_direction(matrix)
        if least < -1e-12:
            where = name_signals(kind, np.flatnonzero(np.abs(direction) > 0.05), names)
            return f"{name} is indefinite, with a negative eigenvalue in {where}"
    return "N is so large that the joint weight [[Q, N], [N', R]] is indefinite"

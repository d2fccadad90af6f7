"""A second opinion on a structured gain, by other algorithms than the search used."""

from typing import NamedTuple

import numpy as np

from gainsmith.arrays import EPS, Array, ComplexArray
from gainsmith.linalg.balance import is_lost
from gainsmith.linalg.doubling import solve_stack
from gainsmith.linalg.extended import Wide, shifted_plant
from gainsmith.linalg.wide_loop import WideLoop
from gainsmith.problem.system import System, transposed

_AGREEMENT, _ROUGH_AGREEMENT, _ROUNDING = 1e-7, 1e-3, 1e-11
CLEAR_MARGIN = 1e10
"""How many of its own errors rounding may move a cluster of poles by."""


class Confirmed(NamedTuple):
    """Each plant's cost, cost-to-go, poles and growth rate."""

    costs: Array
    P: Array
    poles: ComplexArray
    growths: Array


def effective_gain(system: System, K: Array) -> Array:
    """Return the gain on `Cx + Dyw w` for each plant, once the loop through D is resolved."""
    if not system.D.any():
        return K
    return np.linalg.solve(np.eye(len(K)) + K @ system.D, K[None]).astype(float)


def poles_of(system: System, K: Array) -> tuple[ComplexArray, Array]:
    """Return each loop's poles and growth rate."""
    F = system.A - system.B @ (effective_gain(system, K) @ system.C)
    poles = np.linalg.eigvals(F).astype(complex)
    return poles, poles.real.max(1) if system.continuous else np.log(np.abs(poles).max(1))


def doubts(loops: Array, scale: Array) -> Array:
    """Return how near a limit each loop's growth rate may come before its poles prove nothing."""
    sizes = np.linalg.norm(loops * (scale[:, None] / scale), axis=(1, 2))
    return CLEAR_MARGIN * 4.0 * EPS * sizes


def confirm(
    system: System, K: Array, shift: float, limit: float, scale: Array, claimed: Array
) -> Confirmed | None:
    """Evaluate a gain afresh. None unless it meets the limit on growth and costs what is claimed.

    An optimiser will exploit the rounding of its own solver, so its word alone is not enough.
    """
    poles, growths = poles_of(system, K)
    if not growths.max() < limit:
        return None
    n, W, moment = len(scale), system.weight, system.moment
    gain = effective_gain(system, K)
    feedback, units = gain @ system.C, scale * scale[:, None]
    cross = transposed(feedback) @ (0.5 * W[:, n:, n:] @ feedback - W[:, n:, :n])
    stage = W[:, :n, :n] + cross + transposed(cross)
    kick, extra = moment[:, :n, :n], np.full(len(W), system.constant)
    if moment[:, n:].any():  # Sensor noise.
        noisy, V = system.B @ gain, moment[:, n:, n:]
        kick = kick + noisy @ (V @ transposed(noisy) - 2.0 * moment[:, n:, :n])
        extra += (gain * (W[:, n:, n:] @ gain @ V - 2.0 * system.direct)).sum((1, 2))
    loops = system.A - system.B @ feedback
    if limit < shift:  # A finite cost says nothing of a margin.
        for k in np.flatnonzero(growths > limit - doubts(loops, scale)).tolist():
            if not np.isfinite(_precise_cost_to_go(system, k, K, limit, scale)).all():
                return None
    F = loops * (scale[:, None] / scale)
    P = solve_stack(F, system.continuous, shift, stage / units) * units
    P = 0.5 * (P + transposed(P))
    costs = (P * kick).sum((1, 2)) + extra
    # A gain may cancel the whole cost, so agreement is also judged against a first step's.
    first = np.abs(W[:, :n, :n] * moment[:, :n, :n]).sum((1, 2)) + system.constant
    noise = _ROUNDING * first / (np.abs(poles - shift).max(1) if system.continuous else 1.0)
    agreed = np.abs(costs - claimed) <= _AGREEMENT * np.abs(costs) + noise
    # Both solvers start from the same rounded loop, so near the boundary they can share an error.
    terms = np.abs(system.A) + np.abs(system.B) @ (np.abs(gain) @ np.abs(system.C))
    rounding = EPS * (terms * (scale[:, None] / scale)).max((1, 2))
    agreed &= rounding <= _AGREEMENT * (shift - growths)
    if scale.max() > 1e4 * scale.min():
        agreed &= [not is_lost(each / units, scale, 1e-9) for each in P]
    for k in np.flatnonzero(~agreed).tolist():
        P[k] = _precise_cost_to_go(system, k, K, shift, scale)
        costs[k] = np.vdot(P[k], kick[k]) + extra[k]
        if not abs(costs[k] - claimed[k]) <= _ROUGH_AGREEMENT * abs(costs[k]) + noise[k]:
            return None
    return Confirmed(np.where(costs < -noise, costs, np.abs(costs)), P, poles, growths)


def _precise_cost_to_go(system: System, k: int, gain: Array, shift: float, scale: Array) -> Array:
    problem = system.member(k, shift, 1.0).in_units(scale)
    A, B = shifted_plant(problem.A, problem.B, system.continuous, shift)
    K = _precise_effective_gain(gain, system.D[k]) @ (system.C[k] / scale)
    cross = Wide.of(problem.N) @ K
    loop = WideLoop(A - B @ K, system.continuous, None)
    P, error, _ = loop.cost_to_go(K.T @ problem.R @ K - cross - cross.T + problem.Q, 1e-9)
    if is_lost(P.high, scale, 1e-14):
        return _precise_cost_to_go(system, k, gain, shift, np.ones(len(scale)))
    sound = error <= 1e-6 and loop.rounded.decays(0.0)
    return P.high * np.outer(scale, scale) * (1.0 if sound else np.nan)


def _precise_effective_gain(K: Array, D: Array) -> Wide:
    """Solve `(I + KD) gain = K` by refinement, as pivoting loses digits in uneven units."""
    gain = Wide.of(0.0 * K if D.any() else K)
    for _ in range(4 if D.any() else 0):
        residual = Wide.of(K) - gain - Wide.of(K) @ (Wide.of(D) @ gain)
        gain += np.linalg.solve(np.eye(len(K)) + K @ D, residual.high).astype(float)
    return gain

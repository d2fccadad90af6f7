"""A PID controller's filter and integral weights, from the plant's own time scale."""

import math

import numpy as np

from gainsmith.arrays import Array
from gainsmith.problem.inputs import MAX_ENTRY
from gainsmith.problem.system import System


def filter_time_for(system: System) -> float:
    """Return a tenth of what a derivative makes up for: the delay, and a typical lesser lag."""
    lags, integrates = _time_constants(system)
    if not integrates and (len(lags) > 1 or system.delay):
        lags = lags[:-1]
    typical = math.exp(np.log(lags).mean()) if len(lags) else 0.0
    return 0.1 * (typical + system.delay) or system.dt or 0.1


def integral_weights_for(system: System) -> Array:
    """Return each output's weight over the square of the sum of the plant's lags and its delay.

    A fixed weight would be reckless on a process that takes minutes, and idle on a fast one. The
    weights have two digits, so that a note can state them exactly.
    """
    n = system.plant_order
    span = _time_constants(system)[0].sum() + system.delay or system.dt or 1.0
    Q = system.weight[0, :n, :n]
    unit = np.sqrt(np.abs(Q.diagonal()))
    unit[unit == 0.0] = np.inf
    C, Q = system.C[0] / unit, Q / unit / unit[:, None]
    # An output's weight is the least that the state costs while that output is 1.
    ease = np.abs(np.sum(C @ np.linalg.pinv(Q, 1e-10, hermitian=True) * C, axis=1))
    with np.errstate(all="ignore"):
        weights = 1.0 / np.where(ease > 0.0, ease, 1.0) / span / span
    return np.array([float(f"{x:.2g}") for x in weights.clip(1.0 / MAX_ENTRY, MAX_ENTRY)])


def _time_constants(system: System) -> tuple[Array, bool]:
    """Return the first plant's finite time constants, rising, and whether it has others."""
    n, step = system.plant_order, system.dt or 1.0
    A = system.A[0, :n, :n]
    poles = np.linalg.eigvals(A).astype(complex)
    rates = np.abs(np.log(poles[np.abs(poles) > 1e-3]) if system.dt else poles)
    # Rounding scatters integrators about zero, by more where A's entries cancel.
    uncancelled = np.abs(np.linalg.eigvals(np.abs(A - np.eye(n) * bool(system.dt)))).max()
    least = 1e-5 * max(rates.max(initial=0.0), uncancelled) + 1e-12 * bool(system.dt)
    return np.sort(step / rates[rates > least]), bool((rates <= least).any())

"""The cost of sustained oscillations, which decides whether an indefinite cost has a minimum."""

import math
from typing import NamedTuple

import numpy as np
import scipy

from gainsmith.arrays import Array
from gainsmith.problem.regulator import Regulator

_MAX_CROSSINGS = 24


class Oscillation(NamedTuple):
    """A frequency, in radians per sample or per unit time, and its least relative cost."""

    frequency: float
    cost: float


def cheapest_oscillation(problem: Regulator) -> Oscillation:
    """Search a well-scaled problem for the steady oscillation of least cost.

    One of negative cost, kept up for long enough, takes the total below any bound. One of no
    cost leaves the infimum unattained or not unique.
    """
    n, m = problem.B.shape
    A, B = problem.A - problem.shift * np.eye(n), problem.B
    if not problem.continuous:
        A, B = math.exp(-problem.shift) * problem.A, math.exp(-problem.shift) * problem.B
    speed = float(np.linalg.norm(A)) / math.sqrt(n) if problem.continuous else 1.0
    reach = np.linalg.norm(B, axis=0) / (speed or 1.0)
    price = np.sqrt(np.abs(problem.R.diagonal()) / (np.abs(problem.Q).max() or 1.0))
    unit = np.concatenate([np.ones(n), np.hypot(reach, price)])
    unit[unit == 0.0] = 1.0
    dynamics, weight = np.hstack([A, B]) / unit, problem.weight / unit / unit[:, None]
    weight /= np.abs(weight).max() or 1.0

    def cost_at(frequency: float) -> Oscillation:
        point = 1j * frequency if problem.continuous else np.exp(1j * frequency)
        motions = scipy.linalg.qr((dynamics - point * np.eye(n, n + m)).conj().T)[0][:, n:]
        return Oscillation(
            frequency, float(scipy.linalg.eigvalsh(motions.conj().T @ weight @ motions)[0])
        )

    crossings = _crossings(dynamics, weight, problem.continuous)
    top = 2.0 * max(*crossings, speed) if problem.continuous else math.pi
    edges = np.unique([0.0, *crossings, top])
    frequencies = [*edges, *(0.5 * (edges[1:] + edges[:-1]))]
    return min((cost_at(float(frequency)) for frequency in frequencies), key=lambda x: x.cost)


def _crossings(dynamics: Array, weight: Array, continuous: bool) -> list[float]:
    """Return where the least cost can change sign: at zeros of the optimality conditions."""
    n, size = dynamics.shape
    state, blank = np.eye(n, size), np.zeros((n, n))
    constant, slope = (dynamics.T, -state.T) if continuous else (-state.T, -dynamics.T)
    zeros = scipy.linalg.eigvals(
        np.block([[dynamics, blank], [weight, constant]]),
        np.block([[state, blank], [0.0 * weight, slope]]),
    )
    zeros = zeros[np.isfinite(zeros) & (zeros.imag >= 0.0)]
    off = (
        np.abs(zeros.real) / (np.abs(zeros) + 1e-300) if continuous else np.abs(np.abs(zeros) - 1.0)
    )
    nearest = zeros[np.argsort(off)[:_MAX_CROSSINGS]]
    return [0.0, *np.abs(nearest.imag if continuous else np.angle(nearest)).tolist()]

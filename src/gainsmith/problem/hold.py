"""What a held input does to a plant in a part of a sample."""

import math
from typing import Any

import numpy as np
import scipy

from gainsmith.arrays import EPS, Array
from gainsmith.errors import InputError
from gainsmith.linalg.balance import evened
from gainsmith.linalg.extended import Wide
from gainsmith.problem.inputs import MAX_ENTRY

_MAX_CANCELLATION = 30.0
_TAYLOR_ORDER = 13  # Exact to rounding where the rates' norm is below 1/8.
_PUSH_ACCURACY = 1e-8


def held(
    joint: Array, weight: Array, sample_time: float, shift: float, begin: float, end: float
) -> tuple[Array, Array]:
    """Return the step on (x, u) under a held input, and the cost accrued on the way."""
    n, size = joint.shape
    rates, span = np.vstack([joint, np.zeros((size - n, size))]), (end - begin) * sample_time
    with np.errstate(all="ignore"):
        step, cost, cancellation = _integrated(rates, weight, span, shift, False)
        if cancellation > _MAX_CANCELLATION:
            step, cost, _ = _integrated(rates, weight, span, shift, True)
    if not np.abs(cost).max() + np.abs(step).max() < MAX_ENTRY:
        raise InputError(f"the plant overflows within one sample_time of {sample_time:g}")
    return step, math.exp(-2.0 * shift * begin * sample_time) * 0.5 * (cost + cost.T)


def _integrated(
    rates: Array, weight: Array, span: float, shift: float, wide: bool
) -> tuple[Array, Array, float]:
    """Return the step, its cost, and how far the step's products cancel, as in a non-normal plant.

    Taylor series cover a short time, which is then doubled. Sums and products round alike in any
    units, and keeping the step less the identity saves slow modes from many doublings.
    """
    identity, speed = np.eye(len(rates)), float(np.linalg.norm(rates, 1)) + shift
    # Over a far shorter time, only the series' first term needs extended precision.
    doublings = max(0, math.frexp(8.0 * speed * span)[1]) + 30 * wide
    short = math.ldexp(span, -doublings)
    first, shifted = short * rates, short * (rates - shift * identity)
    move: Any = 0.0 * first
    cost: Any = move
    for order in range(_TAYLOR_ORDER, 1, -1):
        half = (weight + cost) @ shifted
        move, cost = first @ (first + move) / order, (half + half.T) / order

    def times(factor: float, matrix: Any) -> Any:
        return Wide.of(factor * identity) @ matrix if wide else factor * matrix

    move, cost, cancellation = times(short, rates) + move, times(short, weight) + short * cost, 0.0
    for _ in range(doublings):
        step = move + identity
        cost = cost + times(math.exp(-2.0 * shift * short), step.T @ cost @ step)
        move, short = move + move + move @ move, 2.0 * short
        if not wide:
            cycles = step * step.T
            cancellation = max(cancellation, abs(cycles).sum() / (abs(cycles.sum()) + len(step)))
    step = move + identity
    return (step.high, cost.high, 0.0) if wide else (step, cost, cancellation)


def part_of_a_push(A: Array, push: Array, share: float) -> Array:
    """Return what an input does in the last share of a sample, given what it does in all of it.

    The discrete plant is taken to be a continuous one under a held input.
    """
    n, poles = len(A), np.linalg.eigvals(A)
    if not (np.abs(poles.imag) <= 1e-9 * np.abs(poles))[poles.real <= 1e-12].any():
        A, unit = evened(A)
        unit *= np.abs(push / unit).max() or 1.0
        step = np.vstack([np.column_stack([A, push / unit]), np.eye(1, n + 1, n)])
        # Rounding scatters a repeated pole off the axis, so see what rounding would do.
        noise = 4.0 * EPS * np.random.default_rng(0).uniform(-1.0, 1.0, step.shape)
        part, other = (
            scipy.linalg.fractional_matrix_power(x, share)[:n, n]
            for x in (step, step + noise * step)
        )
        if np.abs([part.imag, part - other]).max() <= _PUSH_ACCURACY:
            return part.real * unit
    raise InputError(
        "the delay is not a whole number of samples, and with a pole at or below 0, or too nearly "
        "so, the plant has no path between samples; give the continuous plant and a sample_time"
    )

"""Input delays and zero-order-hold sampling, as further states."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np
import scipy

from gainsmith.arrays import Array
from gainsmith.errors import InputError
from gainsmith.linalg.extended import Wide
from gainsmith.problem.inputs import MAX_ENTRY, number
from gainsmith.problem.system import System, stack_rows

MAX_DELAY_STATES = 2_000
_WHOLE = 1e-6  # A delay this close to a whole number of samples is one.
_MAX_CANCELLATION = 30.0
_TAYLOR_ORDER = 13  # Exact to rounding where the rates' norm is below 1/8.

Flow = Callable[[float, float], tuple[Array, Array]]
"""Maps a part of a sample, from and to, to the step on (x, u) and the cost accrued on the way."""


def valid_sample_time(sample_time: Any) -> float | None:
    """Return a user's sample time, if any, validated."""
    if sample_time is None:
        return None
    return number("sample_time", sample_time, "a positive time", 1e-100, MAX_ENTRY)


def timed(
    system: System, delays: Array, sample_time: float | None, shift: float, pade_order: int
) -> System:
    """Apply `delays` (plants by inputs) and, if asked, sample a continuous system and its cost."""
    if sample_time is None and not delays.any():
        return system
    if sample_time is None and system.continuous:
        return _with_pade(system, delays, pade_order)
    n, m, p = system.sizes
    if sample_time is not None and not system.continuous:
        raise InputError(f"sample_time needs a continuous plant, but dt is {system.dt:g}")
    if sample_time is not None and system.moment[:, n:].any():
        raise InputError(
            "continuous sensor noise (Dyw) has no finite samples; "
            "state the plant and its noise in discrete time"
        )
    samples = _in_samples(delays, sample_time or system.dt)
    # A sample is taken before the held input changes, so feedthrough shows the earlier one.
    late = sample_time is not None and system.D.any()
    seen = (np.floor(samples) + 1 if late else np.ceil(samples)).astype(int)
    depth = int(seen.max())
    size = n + depth * m  # The state is x, the last inputs, those before them, and so on.
    slots = np.eye(size + m)
    lagged = np.vstack([slots[size:], slots[n:size]]).reshape(depth + 1, m, size + m)
    steps, costs = [], []
    for index, lags in enumerate(samples):
        joint = np.hstack([system.A[index], system.B[index]])
        flow = partial(_part_of_a_step, joint)
        if sample_time is not None:
            flow = partial(_held, joint, system.weight[index], sample_time, shift)
        step, cost = _one_sample(flow, lags, lagged, slots[:n])
        steps.append(step)
        costs.append(cost)
    applied = lagged[np.ceil(samples).astype(int), np.arange(m)]
    names = [f"input {i} of {lag} samples ago" for lag in range(1, depth + 1) for i in range(m)]
    dynamics = stack_rows(np.array(steps), lagged[:depth].reshape(depth * m, size + m))
    outputs = system.C @ slots[:n] + system.D @ lagged[seen, np.arange(m)]
    result = system.extended(dynamics, outputs, applied, _same_kicks(n, size, p), names)
    if sample_time is None:
        return result
    return replace(result, weight=np.array(costs), dt=sample_time, weight_unit=sample_time)


def delay_states(delays: Array, period: float, pade_order: int) -> int:
    """Return about how many states the delays add, at this sample time or in continuous time."""
    if not period:
        return pade_order * int(delays.any(axis=0).sum())
    return math.ceil(_in_samples(delays, period).max()) * delays.shape[1]


def _in_samples(delays: Array, period: float) -> Array:
    longest, m = float(delays.max()) / period, delays.shape[1]
    if not longest < MAX_DELAY_STATES // m + _WHOLE:
        raise InputError(
            f"the delay spans {longest:.6g} samples of {m} inputs; the limit is "
            f"{MAX_DELAY_STATES:,} delayed values. delay is a time, in the units of dt"
        )
    samples = delays / period
    return np.where(np.abs(samples - np.round(samples)) < _WHOLE, np.round(samples), samples)


def _same_kicks(n: int, size: int, p: int) -> Array:
    return np.eye(size + p)[:, [*range(n), *range(size, size + p)]]


def _one_sample(flow: Flow, lags: Array, lagged: Array, x: Array) -> tuple[Array, Array]:
    """Follow x through a sample, in which each input switches at the fraction of its delay."""
    cost = np.zeros((x.shape[1], x.shape[1]))
    edges = sorted({0.0, 1.0, *(lags % 1.0)})
    motion, n = x, len(x)
    for begin, end in pairwise(edges):
        acting = lagged[np.ceil(lags - 0.5 * (begin + end)).astype(int), np.arange(len(lags))]
        both = np.vstack([motion, acting])
        step, accrued = flow(begin, end)
        motion, cost = step[:n] @ both, cost + both.T @ accrued @ both
    return motion, cost


def _held(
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


def _part_of_a_step(joint: Array, begin: float, end: float) -> tuple[Array, Array]:
    """Take a discrete plant to be a continuous one under a held input, and step it part way."""
    n, size = joint.shape
    step = np.vstack([joint, np.eye(size)[n:]])
    if end - begin < 1.0:
        if not _has_logarithm(joint[:, :n]):
            raise InputError(
                "the delay is not a whole number of samples, and with a pole at or below 0 the "
                "plant has no path between samples; give the continuous plant and a sample_time"
            )
        step = scipy.linalg.fractional_matrix_power(step, end - begin).real
    return step, np.zeros((size, size))


def _has_logarithm(A: Array) -> bool:
    """Return whether no pole is at or below zero, even after a rounding of A's entries."""
    poles = np.linalg.eigvals(A)
    if (np.abs(poles.imag) <= 1e-9 * np.abs(poles))[poles.real <= 1e-12].any():
        return False
    # Rounding scatters a repeated zero off the axis. This condition number is free of units.
    inverse, singular = scipy.linalg.lapack.dgesv(A, np.eye(len(A)))[2:]
    return not singular and np.abs(np.linalg.eigvals(np.abs(inverse) @ np.abs(A))).max() < 1e12


def _with_pade(system: System, delays: Array, order: int) -> System:
    """Delay each input by a Pade approximant of even order, as a balanced all-pass ladder."""
    n, m, p = system.sizes
    delayed = np.flatnonzero(delays.any(axis=0))
    size = n + order * len(delayed)
    slots = np.eye(size + m)
    # The continued fraction of tanh gives a lossless chain that is damped at its first state.
    odd = 2.0 * np.arange(order) + 1.0
    links = np.diag(0.5 / np.sqrt(odd[:-1] * odd[1:]), 1)
    ladder = np.linalg.inv(links - links.T - 0.5 * np.diag(odd == 1.0))
    gains = ladder[:, 0]
    applied = slots[None, size:].repeat(len(delays), 0)
    rows = []
    for place, index in enumerate(delayed):
        own, command = slots[n + order * place :][:order], slots[size + index]
        lag = delays[:, index, None]
        time = np.where(lag > 0.0, lag, lag.max())[:, :, None]
        rows.append((ladder @ own + np.outer(gains, command)) / time)
        applied[:, index] = np.where(lag > 0.0, command - gains @ own, command)
    dynamics = stack_rows(system.A @ slots[:n] + system.B @ applied, *rows)
    outputs = system.C @ slots[:n] + system.D @ applied
    names = [f"delay of input {index}" for index in delayed for _ in range(order)]
    result = system.extended(dynamics, outputs, applied, _same_kicks(n, size, p), names)
    return replace(
        result,
        notes=(
            f"the delay is a Pade approximant of order {order}; stability is for the exact delay",
        ),
    )

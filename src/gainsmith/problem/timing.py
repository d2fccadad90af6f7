"""Input delays and zero-order-hold sampling, as further states."""

import math
from dataclasses import replace
from itertools import pairwise
from typing import Any

import numpy as np

from gainsmith.arrays import Array
from gainsmith.errors import InputError
from gainsmith.problem.hold import held, part_of_a_push
from gainsmith.problem.inputs import MAX_ENTRY, number
from gainsmith.problem.system import System, stack_rows

MAX_DELAY_STATES = 2_000
_WHOLE = 1e-6  # A delay this close to a whole number of samples is one.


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
    for A, B, weight, lags in zip(system.A, system.B, system.weight, samples, strict=True):
        if sample_time is None:
            steps.append(_delayed_step(A, B, lags, lagged))
        else:
            step, cost = _held_sample(np.hstack([A, B]), weight, sample_time, shift, lags, lagged)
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


def _delayed_step(A: Array, B: Array, lags: Array, lagged: Array) -> Array:
    """Return a discrete plant's next state. Two samples of an input may share its column of B."""
    inputs, late = np.arange(len(lags)), np.zeros(B.shape)
    for index in np.flatnonzero(lags % 1.0):
        late[:, index] = part_of_a_push(A, B[:, index], 1.0 - lags[index] % 1.0)
    older, newer = (lagged[age(lags).astype(int), inputs] for age in (np.ceil, np.floor))
    return A @ np.eye(len(A), older.shape[1]) + (B - late) @ older + late @ newer


def _held_sample(
    joint: Array, weight: Array, period: float, shift: float, lags: Array, lagged: Array
) -> tuple[Array, Array]:
    """Follow x through a sample, in which each input switches at the fraction of its delay."""
    n, size = len(joint), lagged.shape[2]
    motion, cost = np.eye(n, size), np.zeros((size, size))
    for begin, end in pairwise(sorted({0.0, 1.0, *(lags % 1.0)})):
        acting = lagged[np.ceil(lags - 0.5 * (begin + end)).astype(int), np.arange(len(lags))]
        both = np.vstack([motion, acting])
        step, accrued = held(joint, weight, period, shift, begin, end)
        motion, cost = step[:n] @ both, cost + both.T @ accrued @ both
    return motion, cost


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

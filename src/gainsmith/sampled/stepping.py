"""The episode loop, written once for plain Python simulators and for compiled ones.

Episodes are written to a tape, shaped (episodes, steps + 1, row), with rows as in
`policies/act.py`. Each has a line of `status`: its cap on steps, its length and its ending.
"""

from typing import Any

import numpy as np

from gainsmith.arrays import Array, IntArray
from gainsmith.linalg.jit import entry, inlined, kernel, reduction
from gainsmith.policies.act import Sizes, choose_action, form_signals

CAP, LENGTH, ENDING = range(3)
RUNNING, CAPPED, TRUNCATED, TERMINATED, ESCAPED, SETTLED, BROKEN = range(7)
"""ESCAPED and SETTLED cross a guard's outer and inner levels. BROKEN met a NaN."""

LARGEST = 1e15
"""An observation past this has diverged. Its square still fits in single precision."""


@kernel
def _tick(
    sizes: Sizes,
    parameters: Array,
    centre: Array,
    limits: Array,
    guard: Array,
    floor: float,
    rows: Array,
    status: IntArray,
) -> bool:
    """Take in the newest observation. End the episode, or choose its action and return True."""
    p, _, d, _, _, _ = sizes
    t = status[LENGTH]
    row, before = rows[t], rows[max(t - 1, 0)]
    size = 0.0
    for j in range(p):
        size += abs(row[j])
    if np.isnan(size + before[-1]):
        status[ENDING] = BROKEN
        return False
    if size > LARGEST or np.isinf(before[-1]):
        status[ENDING] = ESCAPED
        return False
    form_signals(sizes, centre, row, before, t == 0)
    if status[ENDING] == RUNNING and t >= status[CAP]:
        status[ENDING] = CAPPED
    if status[ENDING] == RUNNING and t and len(guard):
        level = 0.0
        for i in range(len(guard)):
            total = 0.0
            for j in range(d):
                total += guard[i, j] * row[p + j]
            level += total * total
        status[ENDING] = ESCAPED if level > 1.0 else SETTLED if level < floor else RUNNING
    if status[ENDING] != RUNNING:
        return False
    choose_action(sizes, parameters, limits, row)
    return True


@entry
def tick(
    sizes: Sizes,
    parameters: Array,
    centre: Array,
    limits: Array,
    guard: Array,
    floor: float,
    tape: Array,
    status: IntArray,
    first: int,
    count: int,
) -> int:
    """Advance these episodes, and return how many go on."""
    running = 0
    for i in range(first, first + count):
        if status[i, ENDING] <= TERMINATED and status[i, ENDING] != CAPPED:
            own = parameters[min(i, len(parameters) - 1)]
            running += _tick(sizes, own, centre, limits, guard, floor, tape[i], status[i])
    return running


@inlined
def play(
    begin: Any,
    advance: Any,
    lift: Any,
    step: Any,
    data: Any,
    starts: Any,
    rng: Any,
    sizes: Sizes,
    parameters: Array,
    centre: Array,
    limits: Array,
    guard: Array,
    floor: float,
    tape: Array,
    status: IntArray,
    allowance: int,
) -> None:
    """Play the episodes one after another, until they end or the allowance of steps does."""
    p, m, d, _, _, _ = sizes
    for i in range(len(tape)):
        rows, line, own = tape[i], status[i], parameters[min(i, len(parameters) - 1)]
        state, t = begin(data, starts, rng, i, rows[0, :p]), 0
        lift(rows[0], p, d)
        while step(sizes, own, centre, limits, guard, floor, rows, line):
            if t == allowance:
                return
            line[LENGTH] = t + 1  # First, so that a step that raises is counted.
            action, seen = rows[t, p + d : p + d + m], rows[t + 1, :p]
            state, rows[t, -1], line[ENDING] = advance(data, state, action, rng, seen)
            t += 1
            lift(rows[t], p, d)
        if line[ENDING] == BROKEN:
            return
        allowance -= t


@entry
def tick_one(
    sizes: Sizes,
    parameters: Array,
    centre: Array,
    limits: Array,
    guard: Array,
    floor: float,
    rows: Array,
    status: IntArray,
) -> bool:
    """Advance one episode from Python."""
    return _tick(sizes, parameters, centre, limits, guard, floor, rows, status)


@kernel
def no_features(row: Array, p: int, d: int) -> None:
    """Leave the signals to the policy."""


LinearData = tuple[Array, Array, Array, Array, Array]
"""`[A B noise]`, `[C sensor noise]`, the stage weight, the initial state's root, and work space."""


@reduction
def _row_times(matrix: Array, row: int, vector: Array, count: int) -> float:
    total = 0.0
    for j in range(count):
        total += matrix[row, j] * vector[j]
    return total


@inlined
def _observe(sensing: Array, work: Array, n: int, rng: Any, seen: Array) -> None:
    for i in range(len(seen)):
        seen[i] = _row_times(sensing, i, work, n)
    for j in range(n, sensing.shape[1]):
        kick = rng.standard_normal()
        for i in range(len(seen)):
            seen[i] += sensing[i, j] * kick


@inlined
def begin_linear(data: LinearData, starts: Any, rng: Any, index: int, seen: Array) -> int:
    """Draw a linear plant's initial state. It lives in the work space."""
    _, sensing, _, root, work = data
    n = len(root)
    work[:n] = 0.0
    for j in range(root.shape[1]):
        kick = starts.standard_normal()
        for i in range(n):
            work[i] += root[i, j] * kick
    _observe(sensing, work, n, rng, seen)
    return 0


@inlined
def advance_linear(
    data: LinearData, state: int, action: Array, rng: Any, seen: Array
) -> tuple[int, float, int]:
    """Step a linear plant."""
    dynamics, sensing, weight, _, work = data
    n, width = dynamics.shape
    for j in range(n, width):
        work[j] = action[j - n] if j < len(weight) else rng.standard_normal()
    cost = 0.0
    for i in range(len(weight)):
        cost += _row_times(weight, i, work, len(weight)) * work[i]
    for i in range(n):
        work[width + i] = _row_times(dynamics, i, work, width)
    for i in range(n):
        work[i] = work[width + i]
    _observe(sensing, work, n, rng, seen)
    return 0, cost, RUNNING


@entry
def play_linear(
    data: LinearData,
    starts: Any,
    rng: Any,
    sizes: Sizes,
    parameters: Array,
    centre: Array,
    limits: Array,
    guard: Array,
    floor: float,
    tape: Array,
    status: IntArray,
    allowance: int,
) -> None:
    """Play episodes of a linear plant, compiled and cached."""
    play(
        begin_linear,
        advance_linear,
        no_features,
        _tick,
        data,
        starts,
        rng,
        sizes,
        parameters,
        centre,
        limits,
        guard,
        floor,
        tape,
        status,
        allowance,
    )

"""Solving and checking a chunk of a stack: eight plants at a time for one shape, or one for any."""

from typing import Any

import numpy as np

from gainsmith.api.lockstep import COUNTS, arrange, solve_and_check, solve_plant
from gainsmith.arrays import Array
from gainsmith.linalg.jit import entry, kernel
from gainsmith.linalg.lanes import WIDTH, blocks, numbers

MAX_STATES = 24
"""Beyond this, a plant's matrices no longer fit the cache eight at a time."""
_ONE, _LIKE_A, _LIKE_B, _LIKE_K, _LIKE_R = ((0,) * count for count in (1, *COUNTS))


@kernel
def _load(
    stack: Array, first: int, stale: bool, factors: Array, offset: float, target: Any
) -> None:
    """Fill a block with `factors * matrix + offset I`. A stack of one serves every plant."""
    if len(stack) == 1 and not stale:
        return
    (rows, columns), flat = target.shape, numbers(target)
    for lane in range(WIDTH):
        matrix = stack[min(first + lane, len(stack) - 1)]
        for i in range(rows):
            for j in range(columns):
                flat[(i * columns + j) * WIDTH + lane] = matrix[i, j]
    for i in range(rows):
        for j in range(columns):
            target[i, j] = target[i, j] * factors[i, j] + (offset if i == j else 0.0)


@kernel
def _store(source: Any, factors: Array, first: int, stack: Array) -> None:
    (rows, columns), flat = source.shape, numbers(source)
    for lane in range(min(WIDTH, len(stack) - first)):
        for i in range(rows):
            for j in range(columns):
                stack[first + lane, i, j] = flat[(i * columns + j) * WIDTH + lane] * factors[i, j]


@entry
def solve_chunk(
    states: Any,
    inputs: Any,
    given: tuple[Array, ...],
    factors: tuple[Array, ...],
    continuous: bool,
    shift: float,
    gains: Array,
    values: Array,
    gaps: Array,
) -> None:
    """Solve (A, B, Q, R, N', initial), each times its factors; K and P leave times the last two.

    `states` and `inputs` are tuples whose lengths are the sizes, so that they are part of the type.
    """
    x, u = states, inputs
    problem, moment, P, K, room = arrange(
        blocks(_LIKE_A, x, x), blocks(_LIKE_B, x, u), blocks(_LIKE_K, u, x), blocks(_LIKE_R, u, u)
    )
    flags, stale = blocks(_ONE, _ONE, _ONE)[0], True
    for first in range(0, len(gains), WIDTH):
        _load(given[0], first, stale, factors[0], -shift, problem[0])
        _load(given[1], first, stale, factors[1], 0.0, problem[1])
        _load(given[2], first, stale, factors[2], 0.0, problem[2])
        _load(given[3], first, stale, factors[3], 0.0, problem[3])
        _load(given[4], first, stale, factors[4], 0.0, problem[4])
        _load(given[5], first, stale, factors[5], 0.0, moment)
        flags[0, 0], _, stale = solve_and_check(problem, moment, continuous, P, K, room)
        _store(K, factors[6], first, gains)
        _store(P, factors[7], first, values)
        for lane in range(min(WIDTH, len(gains) - first)):
            gaps[first + lane] = numbers(flags)[lane]


@entry
def solve_in_turn(
    given: tuple[Array, ...], continuous: bool, K: Array, P: Array, gaps: Array
) -> None:
    """Solve balanced stacks of (A, B, Q, R, N', initial) a plant at a time, of any shape."""
    _, m, n = K.shape
    a, b = np.empty((COUNTS[0], n, n)), np.empty((COUNTS[1], n, m))
    k, r = np.empty((COUNTS[2], m, n)), np.empty((COUNTS[3], m, m))
    _in_turn(given, continuous, (K, P), gaps, (a, b, k, r))


@kernel
def _in_turn(given: Any, continuous: bool, found: Any, gaps: Array, room: Any) -> None:
    # Only a kernel may take views from portable code, as neither counts references to them.
    matrices = arrange(*room)
    for index in range(len(gaps)):
        gaps[index] = solve_plant(given, index, continuous, found, matrices)[0]

"""Solving and checking a chunk of a stack, eight plants at a time, compiled for its shape."""

from typing import Any

from gainsmith.arrays import Array
from gainsmith.certify.lockstep import check, recentre
from gainsmith.exact.lockstep import best_gain, correct, solve, to_discrete
from gainsmith.linalg.jit import entry, kernel, portable
from gainsmith.linalg.lanes import WIDTH, anyone, block, numbers, where

MAX_STATES = 24
"""Beyond this, a plant's matrices no longer fit the cache eight at a time."""
_MAX_CORRECTIONS = 3


@portable
def solve_and_check(problem: Any, moment: Any, continuous: bool, P: Any, K: Any, room: Any) -> Any:
    """Leave the optimum in P and K, and return the proved bound on the cost's gap, or 0."""
    image, near, P_step, K_step, work = room
    if continuous:
        to_discrete(problem, image, work)
    solve(image if continuous else problem, P, K, work)
    for i in range(P.shape[0]):
        for j in range(i):
            P[i, j] = P[j, i]
    best_gain(problem, continuous, P, K, work)
    gap = check(problem, continuous, P, K, P, moment, image, work)
    # An ill-conditioned plant would take a thousand times as long on the single-plant path.
    for _ in range(_MAX_CORRECTIONS):
        unproved = gap <= 0.0
        if not anyone(unproved):
            break
        recentre(problem, continuous, P, K, near, work)
        correct(near, continuous, P_step, K_step, work)
        gap = where(unproved, check(near, continuous, P_step, K_step, P, moment, image, work), gap)
        _add_where(unproved, P, P_step)
        _add_where(unproved, K, K_step)
    return _if_symmetric(problem[3], _if_symmetric(problem[2], gap))


@portable
def _add_where(condition: Any, matrix: Any, step: Any) -> None:
    for i in range(matrix.shape[0]):
        for j in range(matrix.shape[1]):
            matrix[i, j] += where(condition, step[i, j], 0.0)


@portable
def _if_symmetric(weight: Any, proved: Any) -> Any:
    for i in range(weight.shape[0]):
        for j in range(i):
            skew = abs(weight[i, j] - weight[j, i])
            proved = where(skew <= 1e-14 * (abs(weight[i, j]) + abs(weight[i, i])), proved, 0.0)
    return proved


@kernel
def _load(stack: Array, first: int, factors: Array, offset: float, target: Any) -> None:
    """Fill a block with `factors * matrix + offset I`. A stack of one serves every plant."""
    if first and len(stack) == 1:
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
    problem = block(x, x), block(x, u), block(x, x), block(u, u), block(u, x)
    image = block(x, x), block(x, u), block(x, x), block(u, u), block(u, x)
    near = block(x, x), problem[1], block(x, x), block(u, u), block(u, x)
    P, K, moment, flags = block(x, x), block(u, x), block(x, x), block((0,), (0,))
    work = (
        block(x, x),
        block(x, x),
        block(x, x),
        block(x, x),
        block(u, x),
        block(u, x),
        block(u, u),
    )
    room = image, near, block(x, x), block(u, x), work
    for first in range(0, len(gains), WIDTH):
        _load(given[0], first, factors[0], -shift, problem[0])
        _load(given[1], first, factors[1], 0.0, problem[1])
        _load(given[2], first, factors[2], 0.0, problem[2])
        _load(given[3], first, factors[3], 0.0, problem[3])
        _load(given[4], first, factors[4], 0.0, problem[4])
        _load(given[5], first, factors[5], 0.0, moment)
        flags[0, 0] = solve_and_check(problem, moment, continuous, P, K, room)
        _store(K, factors[6], first, gains)
        _store(P, factors[7], first, values)
        for lane in range(min(WIDTH, len(gains) - first)):
            gaps[first + lane] = numbers(flags)[lane]

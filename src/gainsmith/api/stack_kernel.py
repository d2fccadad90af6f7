"""Solving and checking a chunk of a stack, eight plants at a time, compiled for its shape."""

from typing import Any

from gainsmith.arrays import Array
from gainsmith.certify.lockstep import check
from gainsmith.exact.lockstep import best_gain, solve, to_discrete
from gainsmith.linalg.jit import entry, kernel, portable
from gainsmith.linalg.lanes import WIDTH, block, numbers, where

MAX_STATES = 24
"""Beyond this, a plant's matrices no longer fit the cache eight at a time."""


@portable
def solve_and_check(problem: Any, image: Any, continuous: bool, P: Any, K: Any, work: Any) -> Any:
    """Leave the optimum in P and K, and return the proved slack, or 0. `image` is scratch."""
    if continuous:
        to_discrete(problem, image, work)
    solve(image if continuous else problem, P, K, work)
    best_gain(problem, continuous, P, K, work)
    proved = check(problem, continuous, P, K, image[0], image[2], work)
    return _if_symmetric(problem[3], _if_symmetric(problem[2], proved))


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
    slacks: Array,
) -> None:
    """Solve (A, B, Q, R, N'), each times its factors; K and P leave times the last two.

    `states` and `inputs` are tuples whose lengths are the sizes, so that they are part of the type.
    """
    x, u = states, inputs
    problem = block(x, x), block(x, u), block(x, x), block(u, u), block(u, x)
    image = block(x, x), block(x, u), block(x, x), block(u, u), block(u, x)
    P, K, flags = block(x, x), block(u, x), block((0,), (0,))
    work = (
        block(x, x),
        block(x, x),
        block(x, x),
        block(x, x),
        block(u, x),
        block(u, x),
        block(u, u),
    )
    for first in range(0, len(gains), WIDTH):
        _load(given[0], first, factors[0], -shift, problem[0])
        _load(given[1], first, factors[1], 0.0, problem[1])
        _load(given[2], first, factors[2], 0.0, problem[2])
        _load(given[3], first, factors[3], 0.0, problem[3])
        _load(given[4], first, factors[4], 0.0, problem[4])
        flags[0, 0] = solve_and_check(problem, image, continuous, P, K, work)
        _store(K, factors[5], first, gains)
        _store(P, factors[6], first, values)
        for lane in range(min(WIDTH, len(gains) - first)):
            slacks[first + lane] = numbers(flags)[lane]

"""Solving and checking a plant with no branches: the one source for SIMD lanes and for GPUs."""

import math
from typing import Any, NamedTuple

import numpy as np

from gainsmith.arrays import Array
from gainsmith.certify.lockstep import check
from gainsmith.exact.lockstep import best_gain, solve, to_discrete
from gainsmith.linalg.entries import columns, largest, nought, rows, sync
from gainsmith.linalg.jit import portable
from gainsmith.linalg.lane_algebra import assign, squares, symmetric_part, trace
from gainsmith.linalg.lane_products import symmetric_times, times
from gainsmith.linalg.lanes import anyone, where
from gainsmith.linalg.rebase import find_basis, rebase
from gainsmith.problem.regulator import Regulator

COUNTS = (13, 3, 6, 4)
"""How many matrices `arrange` takes that are shaped like A, like B, like K and like R."""
ATTEMPTS = 2
"""The second is in a better basis. The single-plant path would take a thousand times as long."""
_WORST_CONDITION = 1e19  # Of P, overstated. Beyond it, rounding alone may be what reaches a mode.


class Scaling(NamedTuple):
    """Factors for rows and columns, into balanced units with no discount, and back.

    `given` is for (A, B, Q, R, N', initial), and `found` for (K, P). A then loses `shift I`.
    """

    given: tuple[tuple[Array, Array], ...]
    found: tuple[tuple[Array, Array], ...]
    shift: float

    def applied(self, xp: Any, given: Any) -> tuple[Any, ...]:
        """Return balanced, row-major copies of the stacks, in the array library `xp`."""
        pairs = zip(given, self.given, strict=True)
        A, *rest = (
            xp.ascontiguousarray(xp.asarray(stack, np.float64) * _outer(xp, *factors))
            for stack, factors in pairs
        )
        return A - self.shift * xp.eye(A.shape[1]) if self.shift else A, *rest

    def restore(self, xp: Any, K: Any, P: Any) -> None:
        """Put balanced results back in the problem's units."""
        K *= _outer(xp, *self.found[0])
        P *= _outer(xp, *self.found[1])


def _outer(xp: Any, left: Array, right: Array) -> Any:
    return xp.asarray(left)[:, None] * xp.asarray(right)


def scaling_of(problem: Regulator, scale: Array) -> Scaling:
    """Return the factors for the state `scale * x`."""
    ones, inverse = np.ones(len(problem.R)), 1.0 / scale
    ahead = scale if problem.continuous else math.exp(-problem.shift) * scale
    plant = (ahead, inverse), (ahead, ones)
    cost = (inverse, inverse), (ones, ones), (ones, inverse), (scale, scale)
    found = (ones, scale), (scale, scale)
    return Scaling((*plant, *cost), found, problem.shift if problem.continuous else 0.0)


@portable
def arrange(a: Any, b: Any, k: Any, r: Any) -> Any:
    """Return the problem (A, B, Q, R, N'), its moment, P, K, and the room to work in."""
    problem = a[0], b[0], a[1], r[0], k[0]
    image = a[2], b[1], a[3], r[1], k[1]
    work = a[4], a[5], a[6], a[7], k[2], k[3], r[2], r[3]
    trial, basis = (a[8], k[4]), (a[9], a[10], b[2])
    return problem, a[11], a[12], k[5], (image, trial, basis, work)


@portable
def solve_and_check(problem: Any, moment: Any, continuous: bool, P: Any, K: Any, room: Any) -> Any:
    """Leave the optimum in P and K. Return the proved bound on the cost's gap, or 0; and the steps.

    The third result tells that the problem and its moment were overwritten.
    """
    image, (P_trial, K_trial), (U, W, spare), work = room
    valid, gap, steps = _is_symmetric(problem[2]) & _is_symmetric(problem[3]), nought(P), 0
    for attempt in range(ATTEMPTS):
        last = attempt == ATTEMPTS - 1
        if attempt:
            find_basis(P, U, W, work[0])
            rebase(problem, moment, U, W, (spare, image[1]), work)
        if continuous:
            to_discrete(problem, image, work)
        steps = solve(image if continuous else problem, W, K_trial, not last, work)
        symmetric_part(P_trial, W)
        best_gain(problem, continuous, P_trial, K_trial, work)
        found = check(problem, continuous, P_trial, K_trial, moment, last, image, work)
        if attempt:
            found = where(trace(P_trial) * squares(U) * squares(W) < _WORST_CONDITION, found, 0.0)
            times(P_trial, U, work[0])
            symmetric_times(U, work[0], P_trial)
            times(K_trial, U, work[4])
            assign(K_trial, 1.0, work[4])
        unproved = gap <= 0.0
        _take_where(unproved, P, P_trial)
        _take_where(unproved, K, K_trial)
        gap = where(unproved, found, gap)
        if not anyone(gap <= 0.0):
            break
    return where(valid, gap, 0.0), steps, attempt > 0


@portable
def solve_plant(given: Any, index: int, continuous: bool, found: Any, matrices: Any) -> Any:
    """Solve one plant of (A, B, Q, R, N', initial) into (K, P). A stack of one serves all."""
    problem, moment, P, K, room = matrices
    _load(problem[0], given[0], index)
    _load(problem[1], given[1], index)
    _load(problem[2], given[2], index)
    _load(problem[3], given[3], index)
    _load(problem[4], given[4], index)
    _load(moment, given[5], index)
    gap, steps, _ = solve_and_check(problem, moment, continuous, P, K, room)
    assign(found[0][index], 1.0, K)
    assign(found[1][index], 1.0, P)
    return gap, steps


@portable
def _load(matrix: Any, stack: Any, index: int) -> None:
    assign(matrix, 1.0, stack[index if len(stack) > 1 else 0])


@portable
def _take_where(condition: Any, matrix: Any, source: Any) -> None:
    for i in rows(matrix):
        for j in columns(matrix):
            matrix[i, j] = where(condition, source[i, j], matrix[i, j])


@portable
def _is_symmetric(weight: Any) -> Any:
    flawed = nought(weight)
    sync()
    for i in rows(weight):
        for j in columns(weight):
            skew = abs(weight[i, j] - weight[j, i])
            flawed = where(skew <= 1e-14 * (abs(weight[i, j]) + abs(weight[i, i])), flawed, 1.0)
    sync()
    return largest(flawed) <= 0.0

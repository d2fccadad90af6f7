"""The default full-state solver: annealing and Gauss-Newton descent in one compiled loop.

Each step lowers the shift if it can, corrects the cost-to-go P from its residual and takes the
Gauss-Newton step. Residuals are in double precision, so corrections can be loose and, on larger
plants, in single precision. Nothing here is trusted: `certify` checks what comes out.

All state lives in one `work` array, so a long solve can pause for progress and Ctrl-C.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from gainsmith.arrays import Array
from gainsmith.exact import fused_plan as plan
from gainsmith.linalg.balance import SCRATCH_ROWS, balance, rescale
from gainsmith.linalg.dense import (
    accumulate,
    assign,
    cholesky,
    cholesky_solve,
    congruence,
    fill,
    multiply,
    multiply_transposed,
    symmetrise,
    trace,
)
from gainsmith.linalg.doubling import POOL_SIZE, solve_lyapunov
from gainsmith.linalg.jit import entry, kernel
from gainsmith.problem.regulator import Regulator

_PAUSED, _CONVERGED, _GAVE_UP = range(3)
_HEAD = plan.STATE.itemsize // 8
_SQUARES, _WIDES = 6, 4


@dataclass(slots=True)
class Candidate:
    """An unchecked optimum. A row of `trail` is a stage: its shift, its steps and its last gain.

    If the solver gave up, there is no trail, and P is the last that it had.
    """

    trail: Array | None
    P: Array
    scale: Array


def solve(
    problem: Regulator,
    start: Array,
    report: Callable[[float, float], None] | None,
    earlier: Candidate | None = None,
) -> Candidate:
    """Run the solver. `report` hears the shift and the change.

    Given an `earlier` candidate, whose gain is `start`, go on from it in double precision.
    """
    n, m = problem.B.shape
    size = (_SQUARES + POOL_SIZE) * n * n + ((_WIDES + 1) * n + m) * m + SCRATCH_ROWS * (n + m)
    work, P, scale = np.empty(_HEAD + size), np.empty((n, n)), np.empty(n)
    work[0] = 0.0
    capacity = 16 if n * m <= 256 else 1  # Larger plants pause after every step.
    parts, steps = [], 0.0
    if earlier is not None and earlier.trail is not None:
        parts, P, steps = [earlier.trail], earlier.P, earlier.trail[-1, 1]
    while True:
        rows = np.empty((capacity, 2 + n * m))
        status, count = _advance(*problem[:7], start, steps, work, rows, P, scale)
        if status == _GAVE_UP:
            return Candidate(None, P, scale)
        if parts:  # Drop the stages that these continue or replace.
            parts = [kept for part in parts if len(kept := part[: np.sum(part[:, 0] > rows[0, 0])])]
        parts.append(rows[:count])
        if report is not None:
            state = work[:_HEAD].view(plan.STATE)[0]
            report(state["shift"], state["change"])
        if status == _CONVERGED:
            del work
            return Candidate(parts[0] if len(parts) == 1 else np.vstack(parts), P, scale)


@entry
def _advance(
    plant_A: Array,
    plant_B: Array,
    cost_Q: Array,
    R: Array,
    cost_N: Array,
    continuous: bool,
    target: float,
    start: Array,
    earlier_steps: float,
    work: Array,
    trail: Array,
    final_P: Array,
    final_scale: Array,
) -> tuple[int, int]:
    """Take steps until done or until `trail` is full. Return the status and the rows written."""
    n, m = plant_B.shape
    state = work[:_HEAD].view(plan.STATE)[0]
    begin, end = _HEAD, _HEAD + _SQUARES * n * n
    squares = work[begin:end].reshape((_SQUARES, n, n))
    A, Q, P, F = squares[0], squares[1], squares[2], squares[3]
    residual, square = squares[4], squares[5]
    begin, end = end, end + POOL_SIZE * n * n
    pool = work[begin:end].reshape((POOL_SIZE, n, n))
    singles: Any = work[begin:end].view(np.float32)[: pool.size].reshape(pool.shape)
    begin, end = end, end + _WIDES * n * m
    wides = work[begin:end].reshape((_WIDES, m, n))
    K, cross, wide, reach = wides[0], wides[1], wides[2], wides[3]
    B = work[end : end + n * m].reshape((n, m))
    begin, end = end + n * m, end + n * m + m * m
    G, vectors = work[begin:end].reshape((m, m)), work[end:].reshape((SCRATCH_ROWS, n + m))
    scale, inverse, ones, pivots = vectors[0], vectors[1], vectors[2], vectors[3]

    if state.steps == 0.0:  # Copy the problem in, in balanced units.
        plan.begin(state, n, balance(plant_A, plant_B, cost_Q, R, continuous, vectors))
        for i in range(n):
            final_scale[i], inverse[i] = scale[i], 1.0 / scale[i]
            for k in range(m):
                cross[k, i], ones[k] = cost_N[i, k] * inverse[i], 1.0
        fill(P, 0.0)
        rescale(A, plant_A, scale, inverse)
        rescale(B, plant_B, scale, ones)
        rescale(Q, cost_Q, inverse, inverse)
        rescale(K, start, ones, inverse)
        if earlier_steps:
            rescale(P, final_P, inverse, inverse)
            plan.resume(state, target, earlier_steps)

    rows = 0
    while rows < len(trail):
        state.steps += 1.0
        if plan.is_hopeless(state):
            rescale(final_P, P, scale, scale)
            return _GAVE_UP, rows
        assign(F, A, 1.0, 0.0)
        multiply(B, K, F, -1.0, 1.0)
        if state.single:
            has_room = plan.plan_step(state, F, Q, continuous, target, singles, pivots, square)
        else:
            has_room = plan.plan_step(state, F, Q, continuous, target, pool, pivots, square)
        sound, shift, change = has_room, state.next_shift, math.inf
        if sound:
            assign(residual, Q, 1.0, state.padding if shift > target else 0.0)
            assign(wide, cross, -2.0, 0.0)
            multiply(R, K, wide, 1.0, 1.0)
            multiply_transposed(K, wide, residual, 1.0, 1.0)
            guess = P[:0]
            if state.shift == math.inf:
                fill(P, 0.0)
            elif not continuous and plan.rough_residual_will_do(state):
                guess = P
            else:
                _add_bellman_terms(residual, P, F, continuous, shift, square)
            symmetrise(residual)
            center, loose = state.center, plan.solve_tolerance(state)
            if state.single:
                sound = solve_lyapunov(
                    F, continuous, shift, center, residual, guess, loose, singles
                )
            else:
                sound = solve_lyapunov(F, continuous, shift, center, residual, guess, loose, pool)
        if sound:
            change = _correct(P, residual)
            assign(G, R, 1.0, 0.0)
            assign(wide, cross, 1.0, 0.0)
            sound = _gauss_newton(A, B, P, continuous, shift, G, wide, reach)
        if not sound:
            plan.set_back(state, has_room)
            continue
        assign(K, wide, 1.0, 0.0)
        finished = plan.accept(state, change, target)
        rows = _record(trail, rows, state, K, scale)
        if finished:
            rescale(final_P, P, scale, scale)
            return _CONVERGED, rows
    return _PAUSED, rows


@kernel
def _record(trail: Array, rows: int, state: Any, K: Array, scale: Array) -> int:
    """Write this stage over any that it continues or replaces, and return the rows in use."""
    m, n = K.shape
    while rows > 0 and trail[rows - 1, 0] <= state.shift:
        rows -= 1
    trail[rows, 0], trail[rows, 1] = state.shift, state.stage_steps
    for k in range(m):
        for i in range(n):
            trail[rows, 2 + k * n + i] = K[k, i] * scale[i]
    return rows + 1


@kernel
def _add_bellman_terms(
    out: Array, P: Array, F: Array, continuous: bool, shift: float, scratch: Array
) -> None:
    """Turn the stage cost in `out` into the residual of P's Lyapunov equation."""
    if continuous:
        multiply(P, F, out, 2.0, 1.0)
        accumulate(out, P, -2.0 * shift)
    else:
        congruence(F, P, out, math.exp(-2.0 * shift), 1.0, scratch)
        accumulate(out, P, -1.0)


@kernel
def _correct(P: Array, correction: Array) -> float:
    """Add the correction to P and return the largest relative change on its diagonal."""
    symmetrise(correction)
    accumulate(P, correction, 1.0)
    floor = 1e-6 * abs(trace(P)) / len(P) + 1e-300
    change = 0.0
    for i in range(len(P)):
        change = max(change, abs(correction[i, i]) / (abs(P[i, i]) + floor))
    return change


@kernel
def _gauss_newton(
    A: Array, B: Array, P: Array, continuous: bool, shift: float, G: Array, K: Array, scratch: Array
) -> bool:
    """Given R in `G` and N' in `K`, leave the next gain in `K`. False unless G is definite."""
    if continuous:
        multiply_transposed(B, P, K, 1.0, 1.0)
    else:
        multiply_transposed(B, P, scratch, math.exp(-2.0 * shift), 0.0)
        multiply(scratch, B, G, 1.0, 1.0)
        multiply(scratch, A, K, 1.0, 1.0)
    if not cholesky(G):
        return False
    cholesky_solve(G, K)
    return True

"""The compiled solver's run state, and its choices of shift, weight and precision.

The constants were tuned for speed on random, lightly damped and COMPleib plants. A poor choice
costs a retry or the fallback, never a wrong answer.
"""

import math
from typing import Any

import numpy as np

from gainsmith.arrays import Array
from gainsmith.linalg import doubling
from gainsmith.linalg.dense import is_definite, norm, trace
from gainsmith.linalg.jit import kernel
from gainsmith.optim import schedule

STATE = np.dtype(
    [
        (name, np.float64)
        for name in (
            "steps",  # Zero marks a run that has not begun.
            "stage_steps",
            "shift",  # Of the last sound step; infinite when the annealing must begin afresh.
            "next_shift",
            "earlier_shift",  # Of the stage before, to retreat to.
            "center",  # Of the Cayley transform, or zero for none.
            "change",  # The last relative change of P.
            "authority",
            "padding",  # Added to Q's diagonal while annealing.
            "stretch",  # Moves the center outwards while annealing.
            "trust",  # The share of an estimated headroom that is believed.
            "setbacks",
            "single",  # Whether corrections are in single precision.
        )
    ]
)

_TOLERANCE = 1e-6  # On the last relative change of P. Convergence is quadratic.
_SINGLE_FROM = 10  # States from which single precision repays its conversions.
_SHARE = 0.7
_PATIENCE = 8  # Steps, after which rounding is the likely cause of any trouble.
_MAX_STEPS, _MAX_SETBACKS = 120, 6

_first_shift = kernel(schedule.first_shift)
_next_shift = kernel(schedule.next_shift)


@kernel
def begin(state: Any, n: int, authority: float) -> None:
    """Set the state for a new run."""
    state.shift = state.earlier_shift = math.inf
    state.authority, state.single = authority, n >= _SINGLE_FROM
    state.setbacks, state.trust, state.stretch = 0.0, 1.0, 2.5


@kernel
def resume(state: Any, target: float, steps: float) -> None:
    """Set the state to go on from a nearly converged gain."""
    state.shift, state.stage_steps, state.change, state.single = target, steps, 0.0, False


@kernel
def plan_step(
    state: Any,
    F: Array,
    Q: Array,
    continuous: bool,
    target: float,
    pool: Any,
    pivots: Array,
    scratch: Array,
) -> bool:
    """Choose `next_shift` and ready the pool for the loop F. False if F has no headroom."""
    shift, margin, fresh = state.shift, 0.0, state.shift == math.inf
    if fresh:
        shift, margin = _probe(state, F, Q, continuous, target)
    state.center = 0.0
    if continuous or not (fresh or len(F) < _SINGLE_FROM):
        stretch = state.stretch if shift > target else 1.0
        state.center = doubling.prepare(F, continuous, shift, stretch, pool, pivots)
    if shift == target and not fresh:
        state.next_shift = target
        return True
    headroom = doubling.estimate_headroom(F, continuous, shift, state.center, margin, pool)
    if fresh:
        growth = shift - headroom
        margin = max(margin, 0.25 * (growth - target))
        state.next_shift = _first_shift(growth, margin, 0.5 * margin, target)
        state.padding = _padding(Q, growth - target, state.authority, scratch)
    else:
        state.next_shift = _next_shift(shift, state.trust * headroom, _SHARE, _SHARE, target)
    state.change, state.stage_steps = 1.0, 0.0
    return headroom > (-math.inf if fresh and not continuous else 0.0)


@kernel
def _probe(state: Any, F: Array, Q: Array, continuous: bool, target: float) -> tuple[float, float]:
    """Return a shift from which to measure a new gain's growth, and a margin to leave above it."""
    n = len(F)
    size = norm(F)
    cheapness = math.sqrt(abs(trace(Q)) / n * state.authority)
    if not continuous:
        speed = math.sqrt(max(size * size - 2.0 * trace(F) + n, 0.0) / n) + cheapness
        return target, min(0.1, max(0.2 * speed, 1e-8))
    speed = size / math.sqrt(n) + cheapness or 1.0
    # The typical size is the cheaper guess, but only the norm is sure to exceed every eigenvalue.
    return target + 1.5 * speed + (size if state.trust < 1.0 else 0.0), 0.15 * speed


@kernel
def _padding(Q: Array, instability: float, authority: float, scratch: Array) -> float:
    """Every mode must be seen, and weighted enough that each stage moves its pole well inside."""
    weight = abs(trace(Q)) / len(Q)
    needed = (0.4 * min(max(instability, 0.0), 1e100)) ** 2 / authority if authority > 0.0 else 0.0
    padding = max(needed - weight, 0.0)
    return padding if is_definite(Q, scratch) else max(padding, 0.1 * (weight or authority))


@kernel
def solve_tolerance(state: Any) -> float:
    """Return how loosely P may be corrected without slowing the quadratic convergence."""
    expected = state.change**2
    last = 1e-12 / expected if state.single else 0.0  # A last, small correction needs few digits.
    return max(0.05 * min(0.01**state.setbacks, expected), min(last, 1e-3), 1e-6)


@kernel
def rough_residual_will_do(state: Any) -> bool:
    """Return whether P is so far off that its residual can be left to single precision."""
    return bool(state.single and state.change > 0.01)


@kernel
def set_back(state: Any, had_headroom: bool) -> None:
    """After a failed step, retry with more care: from the last shift that held, or afresh."""
    if not (had_headroom and state.next_shift < state.shift):
        state.shift, state.earlier_shift = state.earlier_shift, math.inf
    state.setbacks += 1.0
    state.trust *= 0.4
    state.single = False


@kernel
def is_hopeless(state: Any) -> bool:
    """Return whether to give up. A fresh start late in a run would meet the same rounding again."""
    again = state.shift == math.inf and state.setbacks > 1.0 and state.steps > _PATIENCE
    return bool(again or state.steps > _MAX_STEPS or state.setbacks > _MAX_SETBACKS)


@kernel
def accept(state: Any, change: float, target: float) -> bool:
    """Record a sound step, and return whether P is as good as it will get."""
    noise = 1e-4 if state.stage_steps < _PATIENCE else 0.05
    stagnant = 0.0 < (0.02 if state.single else 0.7) * state.change < change < noise
    finished = change <= _TOLERANCE or (stagnant and not state.single)
    if stagnant:
        state.single = False
    if change < 0.45:  # A slow stage: fast oscillations may hide the headroom from this center.
        state.stretch = min(2.0 * state.stretch, 1e3)
    if state.next_shift < state.shift:
        state.earlier_shift = state.shift
    state.shift, state.change, state.trust = state.next_shift, change, 1.0
    state.stage_steps += 1.0
    return bool(finished and state.shift == target)

"""How episodes are recorded and ended, and the compiled step of a batch that runs in lockstep.

A batch is written to a board, with a block as in `policies/act.py` for each time. Each episode has
a line of `status`: its cap on steps, its length and its ending.
"""

import math

from gainsmith.arrays import Array, IntArray
from gainsmith.linalg.dense import multiply
from gainsmith.linalg.jit import entry, kernel
from gainsmith.policies.act import Layers, Sizes, choose_action, form_signals

CAP, LENGTH, ENDING = range(3)
RUNNING, CAPPED, TRUNCATED, TERMINATED, ESCAPED, SETTLED, BROKEN = range(7)
"""ESCAPED and SETTLED cross a guard's outer and inner levels. BROKEN met a NaN."""

LARGEST = 1e15
"""An observation longer than this has diverged. Its square still fits in single precision."""

Rules = tuple[Sizes, Layers, Array, Array, tuple[Array, float], Array]
"""A policy's sizes, layers, centre and limits; a guard; and rows of work space."""


@kernel
def _squares(rows: Array, out: Array) -> None:
    """Sum the squares in each column. `out` may be the first row."""
    for j in range(len(rows)):
        for e in range(len(out)):
            out[e] = rows[j, e] ** 2 + (out[e] if j else 0.0)


@kernel
def _tick(rules: Rules, board: Array, status: IntArray, t: int) -> int:
    sizes, layers, centre, limits, (guard, floor), work = rules
    (p, m, d, _, _, _), now, before, levels = sizes, board[t], board[max(t - 1, 0)], work[0]
    form_signals(sizes, centre, now, before, t == 0)
    _squares(now[:p], levels)
    costs, running = before[-1], 0
    for e in range(len(status)):
        if status[e, LENGTH] < t:
            now[: p + d, e], costs[e] = 0.0, 0.0
        elif math.isnan(levels[e]) or math.isnan(costs[e]):
            status[e, ENDING] = BROKEN
            return 0
        elif levels[e] > LARGEST**2 or math.isinf(costs[e]):
            status[e, ENDING], now[p : p + d, e] = ESCAPED, 0.0
        elif status[e, ENDING] == RUNNING and t >= status[e, CAP]:
            status[e, ENDING] = CAPPED
    if t and len(guard):
        multiply(guard, now[p : p + d], work[: len(guard)], 1.0, 0.0)
        _squares(work[: len(guard)], levels)
        for e in range(len(status)):
            if status[e, ENDING] == RUNNING and (levels[e] > 1.0 or levels[e] < floor):
                status[e, ENDING] = ESCAPED if levels[e] > 1.0 else SETTLED
    choose_action(sizes, layers, limits, now, work)
    for e in range(len(status)):
        if status[e, ENDING] == RUNNING:
            running += 1
        else:
            now[p + d : p + d + m, e] = 0.0
    return running


@entry
def tick(rules: Rules, board: Array, status: IntArray, t: int) -> int:
    """Take in the observations at time t, and end each episode or choose its action.

    Return how many go on, or 0 after a NaN. What was written for ended episodes is cleared.
    """
    return _tick(rules, board, status, t)

"""One compiled step of every policy, shared by rollouts and by the policy that users call.

A row holds one time step: `[observation | signals | action | noise | cost]`. The signals z are
what the gain multiplies, and the parameters are `[K | u0 | W1 | b1 | W2]` in
`u = u0 - K z + W2 activation(W1 z + b1)`.
"""

import math
from typing import NamedTuple

from gainsmith.arrays import Array
from gainsmith.linalg.jit import entry, kernel

STACKED, SPLIT, GIVEN = range(3)


class Form(NamedTuple):
    """A policy's sizes. Its signals are past steps STACKED, SPLIT by sign, or GIVEN features."""

    observations: int
    inputs: int
    signals: int
    kind: int = STACKED
    hidden: int = 0
    relu: int = 0


Sizes = tuple[int, int, int, int, int, int]
"""A `Form` as a plain tuple, which passes to compiled code faster."""


@kernel
def form_signals(sizes: Sizes, centre: Array, row: Array, before: Array, first: bool) -> None:
    """Write the row's signals. Before the first step, the past is taken to have been at rest."""
    p, m, d, kind, _, _ = sizes
    if kind == GIVEN:
        return
    for j in range(p):
        row[p + j] = row[j] - centre[j]
    if kind == SPLIT:
        for j in range(p):
            row[p + j], row[2 * p + j] = max(row[p + j], 0.0), min(row[p + j], 0.0)
        return
    for j in range(p, d):
        slot = (j - p) % (p + m)
        if first:
            row[p + j] = row[slot] - centre[j] if slot < p else 0.0
        elif j >= 2 * p + m:
            row[p + j] = before[j - m] + (centre[j - p - m] - centre[j])
        else:
            row[p + j] = before[slot if slot < p else d + slot] - centre[j]


@kernel
def choose_action(sizes: Sizes, parameters: Array, limits: Array, row: Array) -> None:
    """Write the row's action: the policy's mean plus the row's noise, within the limits."""
    p, m, d, _, hidden, relu = sizes
    for i in range(m):
        total = parameters[m * d + i] + row[p + d + m + i]
        for j in range(d):
            total -= parameters[i * d + j] * row[p + j]
        row[p + d + i] = total
    inner = m * (d + 1)
    for unit in range(hidden):
        level = parameters[inner + hidden * d + unit]
        for j in range(d):
            level += parameters[inner + unit * d + j] * row[p + j]
        level = max(level, 0.0) if relu else math.tanh(level)
        for i in range(m):
            row[p + d + i] += parameters[inner + hidden * (d + 1 + i) + unit] * level
    for i in range(m):
        row[p + d + i] = min(max(row[p + d + i], limits[0, i]), limits[1, i])


@entry
def act(
    sizes: Sizes,
    parameters: Array,
    centre: Array,
    limits: Array,
    rows: Array,
    before: Array,
    first: bool,
) -> None:
    """Complete each row, given the one before it."""
    for lane in range(len(rows)):
        form_signals(sizes, centre, rows[lane], before[lane], first)
        choose_action(sizes, parameters, limits, rows[lane])

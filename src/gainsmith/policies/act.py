"""The sizes of a policy, and its law for compiled rollouts. `policy.py` has the same in NumPy.

A block holds one time step, with a column for each episode and rows for
`[observation | signals | action | noise | cost]`. The signals z are what the gain multiplies, and
the parameters are `[K | u0 | W1 | b1 | W2]` in `u = u0 - K z + W2 activation(W1 z + b1)`.
"""

import math
from typing import NamedTuple

from gainsmith.arrays import Array
from gainsmith.linalg.dense import multiply
from gainsmith.linalg.jit import kernel

STACKED, SPLIT, GIVEN = range(3)

Layers = tuple[Array, Array, Array, Array, Array]
"""K, u0, W1, b1 and W2."""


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


def layers_of(form: Form, parameters: Array) -> Layers:
    """Return views of the parameters. Any further axis, for variants of them, stays last."""
    (_, m, d, _, h, _), rest = form, parameters.shape[1:]
    inner, outer = m * (d + 1), m * (d + 1) + h * (d + 1)
    return (
        parameters[: m * d].reshape(m, d, *rest),
        parameters[m * d : inner],
        parameters[inner : outer - h].reshape(h, d, *rest),
        parameters[outer - h : outer],
        parameters[outer:].reshape(m, h, *rest),
    )


@kernel
def form_signals(sizes: Sizes, centre: Array, now: Array, before: Array, first: bool) -> None:
    """Write the block's signals. Before the first step, the past is taken to have been at rest."""
    p, m, d, kind, _, _ = sizes
    for j in range(0 if kind == GIVEN else p if kind == SPLIT else d):
        slot, signal = j if j < p else (j - p) % (p + m), now[p + j]
        if j < p or (first and slot < p):
            source, middle = now[slot], centre[j]
        elif first:
            continue
        elif j >= 2 * p + m:
            source, middle = before[j - m], centre[j] - centre[j - p - m]
        else:
            source, middle = before[slot if slot < p else d + slot], centre[j]
        for e in range(len(signal)):
            signal[e] = source[e] - middle
    for j in range(p if kind == SPLIT else 0):
        above, below = now[p + j], now[2 * p + j]
        for e in range(len(above)):
            above[e], below[e] = max(above[e], 0.0), min(above[e], 0.0)


@kernel
def _add_product(weights: Array, rows: Array, sign: float, out: Array) -> None:
    """Add `sign weights rows`. The weights' last axis has one variant, or one for each column."""
    if weights.shape[2] == 1:
        multiply(weights[:, :, 0], rows, out, sign, 1.0)
        return
    for i in range(len(out)):
        for j in range(len(rows)):
            for e in range(out.shape[1]):
                out[i, e] += sign * weights[i, j, e] * rows[j, e]


@kernel
def _set_offsets(offsets: Array, out: Array) -> None:
    shared = offsets.shape[1] == 1
    for i in range(len(out)):
        for e in range(out.shape[1]):
            out[i, e] = offsets[i, 0] if shared else offsets[i, e]


@kernel
def choose_action(sizes: Sizes, layers: Layers, limits: Array, now: Array, work: Array) -> None:
    """Write the block's action: the policy's mean plus the block's noise, within the limits."""
    (p, m, d, _, hidden, relu), (K, trim, W1, b1, W2) = sizes, layers
    signals, action, noise = now[p : p + d], now[p + d : p + d + m], now[p + d + m : -1]
    _set_offsets(trim, action)
    _add_product(K, signals, -1.0, action)
    if hidden:
        levels = work[:hidden]
        _set_offsets(b1, levels)
        _add_product(W1, signals, 1.0, levels)
        for i in range(hidden):
            for e in range(now.shape[1]):
                levels[i, e] = max(levels[i, e], 0.0) if relu else math.tanh(levels[i, e])
        _add_product(W2, levels, 1.0, action)
    for i in range(m):
        low, high = limits[0, i], limits[1, i]
        for e in range(now.shape[1]):
            action[i, e] = min(max(action[i, e] + noise[i, e], low), high)

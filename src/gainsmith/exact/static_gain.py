"""The cost of a static gain and its first two derivatives, compiled, for a stack of plants.

Closing `u = v - K y` gives a new plant from v to y, here put in the Schur coordinates of its
loop F. Derivatives in K are then derivatives at zero gain on that plant, whose matrices are
B, C, D, the cross weight N and the input weight R. With P the cost-to-go, S the state's summed
second moment, and Y and V the moments of the sensor noise with the kick and with itself,

    W = F S C' + Y,    gradient = -2 (N' S C' + B'P W + direct),    E = -(N' + B'P F).

In continuous time F is left out of W and E. Entry (i, j) moves P by the solution X of a Lyapunov
equation with stage cost `C[j]' E[i] + E[i]' C[j]`, so one Schur form serves the whole Hessian.
"""

import math

import numpy as np
from numpy.typing import NDArray

from gainsmith.arrays import Array
from gainsmith.linalg.dense import (
    accumulate,
    assign,
    congruence,
    inner,
    multiply,
    multiply_transposed,
    norm,
)
from gainsmith.linalg.fresh import block, flipped, gram, inverse_of_one_plus, place, times
from gainsmith.linalg.jit import NO, YES, entry, kernel
from gainsmith.linalg.schur import WORK_ROWS, factor, shift_form
from gainsmith.linalg.triangular import TILE, solve_triangular

GRADIENT, METRIC, HESSIAN = range(3)
_ROUNDING_MARGIN = 100.0  # A loop must decay by this many rounding errors to count as stable.
Indices = NDArray[np.intp]


@entry
def close_loops(
    drift: Array, B: Array, C: Array, D: Array, K: Array, continuous: bool, scale: Array
) -> tuple[Array, Array, float]:
    """Return each loop's Schur form and `(I + KD)^-1`, and a bound on the loops' growth rates."""
    count, n, m = B.shape
    forms, relays = np.zeros((count, 3, n, n)), np.empty((count, m, m))
    F, values, work, growth = np.empty((n, n)), np.empty((3, n)), np.empty(WORK_ROWS * n), -math.inf
    for k in range(count):
        assign(relays[k], inverse_of_one_plus(times(K, D[k])), 1.0, 0.0)
        assign(F, drift[k], 1.0, 0.0)
        multiply(B[k], times(times(relays[k], K), C[k]), F, -1.0, 1.0)
        rate, error = factor(F, continuous, scale, forms[k], values, work)
        growth = max(growth, rate + _ROUNDING_MARGIN * error)
    return forms, relays, growth


@entry
def measure(
    plant_B: Array,
    plant_C: Array,
    plant_D: Array,
    K: Array,
    forms: Array,
    relays: Array,
    continuous: bool,
    weight: Array,
    moment: Array,
    direct: Array,
    shift: float,
    rows: Indices,
    columns: Indices,
    order: int,
    apart: bool,
    ceiling: float,
) -> tuple[Array, Array, Array]:
    """Return each plant's cost, the gradient in the given entries, and the metric and Hessian.

    Derivatives go up to `order`, and are averaged over the plants unless kept `apart`.
    A lone plant's are left out if its cost passes the `ceiling`.
    """
    count, n, m = plant_B.shape
    p, free, share = plant_C.shape[1], len(rows), 2.0 if apart else 2.0 / count
    costs, gradients = np.empty(count), np.zeros((count if apart else 1, free))
    curvatures = np.zeros((len(gradients), order, free, free))
    lift, drop = np.zeros((n + m, n + m)), np.zeros((n + p, n + p))
    stage, kick, spare = np.empty(lift.shape), np.zeros(drop.shape), np.empty((n, n))
    T, band, system = np.empty((n, n)), np.empty((min(n, TILE), n)), np.zeros((4, 5))
    adjoint, identity, noiseless = np.empty((n, n)), np.zeros((p, p)), True
    assign(identity, identity, 1.0, 1.0)
    for k in range(count):
        noiseless = noiseless and norm(moment[k, n:]) == 0.0
    g = 1.0 if continuous else math.exp(-shift)
    for k in range(count):
        # The closed plant. `lift` maps (state, v) to (x, u), and `drop` transposed the noises.
        basis, inverse, relay = forms[k, 1], forms[k, 2], relays[k]
        open_B, open_C = times(inverse, plant_B[k]), times(plant_C[k], basis)
        B, C, D, gain, sensing = open_B, open_C, plant_D[k], K, identity
        if norm(D) != 0.0:
            gain = times(relay, K)
            sensing = times(D, gain)
            assign(sensing, sensing, -1.0, 1.0)  # (I + DK)^-1
            B, C, D = times(open_B, relay), times(sensing, open_C), times(D, relay)
        place(lift, 0, 0, basis, 1.0)
        multiply(gain, open_C, lift[n:, :n], -1.0, 0.0)
        place(lift, n, n, relay, 1.0)
        congruence(lift, weight[k], stage, 1.0, 0.0, np.empty(lift.shape))
        pull = direct[k]
        if noiseless:
            kicked = block(moment[k], 0, 0, n, n)
            congruence(flipped(inverse), kicked, kicked, 1.0, 0.0, spare)
            place(kick, 0, 0, kicked, 1.0)
        else:
            place(drop, 0, 0, flipped(inverse), 1.0)
            place(drop, n, 0, flipped(times(open_B, gain)), -1.0)
            place(drop, n, n, flipped(sensing), 1.0)
            congruence(drop, moment[k], kick, 1.0, 0.0, np.empty(drop.shape))
            pull = times(times(block(weight[k], n, n, m, m), gain), block(moment[k], n, n, p, p))
            assign(pull, pull, -1.0, 0.0)
            accumulate(pull, direct[k], 1.0)

        P, S = block(stage, 0, 0, n, n), block(kick, 0, 0, n, n)
        shift_form(forms[k, 0], continuous, shift, NO, T)
        solve_triangular(T, continuous, P, spare, band, system)
        costs[k] = inner(P, S) - inner(gain, direct[k]) - inner(gain, pull)
        if count == 1 and costs[k] > ceiling:
            break
        _reverse(S)
        shift_form(forms[k, 0], continuous, shift, YES, adjoint)
        solve_triangular(adjoint, continuous, S, spare, band, system)
        _reverse(S)

        SC, BP, cross = times(S, flipped(C)), gram(B, P), block(stage, n, 0, m, n)
        W = block(kick, 0, n, n, p)
        accumulate(W, SC, g)
        if not continuous:
            multiply(T, SC, W, g, 1.0)
        slope = times(cross, SC)  # Minus half the gradient.
        if not noiseless:
            multiply(gram(relay, pull), flipped(sensing), slope, 1.0, 1.0)
        multiply(BP, W, slope, 1.0, 1.0)
        slot = k if apart else 0
        for a in range(free):
            gradients[slot, a] -= share * slope[rows[a], columns[a]]
        if order < METRIC:
            continue

        G, noisy = block(stage, n, n, m, m), block(stage, n, n, m, m)
        multiply(BP, B, G, 0.0 if continuous else g * g, 1.0)
        multiply(BP, B, noisy, 1.0, 1.0)
        seen = times(C, SC)
        for a in range(free):
            for b in range(free):
                i, j, r, c = rows[a], columns[a], rows[b], columns[b]
                value = share * (G[i, r] * seen[j, c] + noisy[i, r] * kick[n + j, n + c])
                curvatures[slot, 0, a, b] += value
                if order == HESSIAN:
                    relayed = slope[i, c] * D[j, r] + slope[r, j] * D[c, i]
                    curvatures[slot, 1, a, b] += value + share * relayed
        if order < HESSIAN:
            continue

        accumulate(cross, BP, g)  # Now -E.
        if not continuous:
            multiply(BP, T, cross, g, 1.0)
        XW, moved = np.empty((n, p)), np.empty((m, p))
        for a in range(free):
            i, j = rows[a], columns[a]
            for r in range(n):
                for c in range(n):
                    P[r, c] = C[j, r] * cross[i, c] + cross[i, r] * C[j, c]
            solve_triangular(T, continuous, P, spare, band, system)
            multiply(P, W, XW, 1.0, 0.0)
            multiply_transposed(B, XW, moved, share, 0.0)
            for b in range(free):
                curvatures[slot, 1, a, b] += moved[rows[b], columns[b]]
                curvatures[slot, 1, b, a] += moved[rows[b], columns[b]]
    return costs, gradients, curvatures


@kernel
def _reverse(a: Array) -> None:
    """Reverse the order of the states in a square matrix."""
    entries, last = a.flat, a.size - 1
    for i in range(a.size // 2):
        entries[i], entries[last - i] = entries[last - i], entries[i]

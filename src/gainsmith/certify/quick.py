"""The check of a full-state gain in double precision, compiled. See `bounds` for the proof."""

import math

import numpy as np

from gainsmith.arrays import EPS, Array
from gainsmith.certify.bounds import proven_slack
from gainsmith.linalg import doubling
from gainsmith.linalg.balance import rescale
from gainsmith.linalg.dense import (
    accumulate,
    assign,
    cholesky,
    cholesky_solve,
    congruence,
    fill,
    is_definite,
    multiply,
    multiply_transposed,
    norm,
    symmetrise,
)
from gainsmith.linalg.jit import NO, YES, entry, kernel

_GAIN_ACCURACY = 1e-10  # The most that rounding may move K, relative to its size.
_COST_ACCURACY = 1e-7


@entry
def check(
    A: Array,
    B: Array,
    Q: Array,
    R: Array,
    N: Array,
    continuous: bool,
    shift: float,
    K: Array,
    given_P: Array,
    initial: Array,
    scale: Array,
) -> tuple[float, float, float, bool]:
    """Return the cost, the residual, the gap bound, and whether an unstable mode may be unseen.

    The bound is infinite if double precision cannot prove it. An empty `initial` is the identity.
    """
    n, m = B.shape
    size = n + m
    form, Z = np.empty((size, size)), np.empty((n, size))
    # The Lyapunov solver borrows this memory, at times when its other tenants are idle.
    shared = np.empty(max(2 * form.size + Z.size, (doubling.POOL_SIZE + 1) * n * n))
    forms = shared[: 2 * form.size].reshape((2, size, size))
    change, scratch, XZ = forms[0], forms[1], shared[len(shared) - Z.size :].reshape(Z.shape)
    pool = shared[: (doubling.POOL_SIZE + 1) * n * n].reshape((doubling.POOL_SIZE + 1, n, n))
    P, inputs, vectors = np.empty((n, n)), np.empty((2, m, size)), np.zeros((5, size))
    inverse, reach, noise, decay = vectors[0], vectors[1], vectors[2], vectors[3]
    U, effort = inputs[0], inputs[1]  # The input is U (x, v).

    # Lay out the shifted loop Z = [F B] and the stage cost, in balanced units.
    factor = 1.0 if continuous else math.exp(-shift)
    fill(form, 0.0)
    fill(U, 0.0)
    fill(effort, 0.0)
    fill(Z, 0.0)
    for i in range(n):
        inverse[i] = 1.0 / scale[i]
    rescale(P, given_P, inverse, inverse)
    for i in range(n):
        for j in range(n):
            form[i, j] = Q[i, j] * inverse[i] * inverse[j]
            Z[i, j] = factor * A[i, j] * scale[i] * inverse[j]
        for k in range(m):
            XZ[i, k] = factor * B[i, k] * scale[i]
            U[k, i], effort[k, i] = -K[k, i] * inverse[i], N[i, k] * inverse[i]
        Z[i, i] -= shift if continuous else 0.0
        noise[i] = abs(form[i, i])
    assign(change, form, 1.0, 0.0)
    for k in range(m):
        U[k, n + k] = 1.0
        for j in range(size):
            change[n + k, j] = change[j, n + k] = effort[k, j] if j < n else R[k, j - n]
    definite = is_definite(change, scratch)
    multiply(R, U, effort, 1.0, 2.0)
    multiply_transposed(U, effort, form, 1.0, 1.0)
    symmetrise(form)
    _add_reach(Z, P, reach)
    multiply(XZ[:, :m], U, Z, 1.0, 1.0)
    _add_reach(Z, P, reach)

    terms = 0.0
    for i in range(size):
        own = abs(P[i, i]) if i < n else 0.0
        flow = 2.0 * math.sqrt(reach[i] * own) if continuous else reach[i] + own
        noise[i] += abs(form[i, i]) + flow
        terms += noise[i] if i < n else 0.0
    for i in range(n):
        decay[i] = Q[i, i] * inverse[i] * inverse[i]
        vectors[4, i] = noise[i] + 1e-6 * terms / n + 1e-100
    for i in range(size):
        noise[i] = 2.0 * EPS * math.sqrt(n) * (vectors[4, i] if i < n else noise[i])
    _change_over_a_step(P, Z, continuous, XZ, change)
    residual = _add_change(form, change, P, continuous)

    X, slack = P, math.inf
    if definite:
        slack = proven_slack(form, change, noise, decay, P, X, 1e-60, scratch)
    if slack == math.inf:
        X, decay = np.zeros((n, n)), vectors[4]
        for i in range(n):
            X[i, i] = decay[i]
        if _solve(Z, NO, continuous, X, 1e-3, pool):
            _change_over_a_step(X, Z, continuous, XZ, change)
            slack = proven_slack(form, change, noise, decay, P, X, 1e-60, scratch)
    if slack == math.inf or not _gain_is_sharp(U, form, scratch, P, reach, continuous):
        return math.nan, residual, math.inf, False
    assign(pool[0], X, 1.0, 0.0)
    if not (cholesky(pool[0]) and _cost_is_sharp(P, X, slack, initial, scale)):
        return math.nan, residual, math.inf, False
    cost, spread = _expectation(P, initial, scale), _expectation(X, initial, scale)
    unseen = not definite and _may_hide_mode(Z, form, P, continuous, X, pool)
    return cost, residual, 2.0 * slack * spread, unseen


@kernel
def _add_reach(Z: Array, P: Array, reach: Array) -> None:
    """Add the squared size that P gives each column of Z, had nothing cancelled."""
    for i in range(len(Z)):
        weight = abs(P[i, i])
        for j in range(Z.shape[1]):
            reach[j] += weight * Z[i, j] * Z[i, j]


@kernel
def _change_over_a_step(X: Array, Z: Array, continuous: bool, XZ: Array, out: Array) -> None:
    n = len(X)
    if continuous:
        fill(out[n:], 0.0)
        multiply(X, Z, out[:n], 2.0, 0.0)
    else:
        congruence(Z, X, out, 1.0, 0.0, XZ)
        for i in range(n):
            for j in range(n):
                out[i, j] -= X[i, j]
    symmetrise(out)


@kernel
def _add_change(form: Array, change: Array, P: Array, continuous: bool) -> float:
    """Complete `form`, and return the norm of its state block relative to that block's terms."""
    terms = norm(form[: len(P)]) + norm(change[: len(P)]) + (0.0 if continuous else norm(P))
    accumulate(form, change, 1.0)
    return norm(form[: len(P)]) / (terms + 1e-300)


@kernel
def _gain_is_sharp(
    U: Array, form: Array, factor: Array, P: Array, reach: Array, continuous: bool
) -> bool:
    """Test that K survives the cancellation in B'P and the conditioning of G."""
    n = len(P)
    states = 0.0
    for i in range(n):
        states += abs(P[i, i]) if continuous else reach[i]
    size, doubt = 0.0, 0.0
    for k in range(len(U)):
        G, row = form[n + k, n + k], 0.0
        for i in range(n):
            row += U[k, i] * U[k, i]
        moved = math.sqrt(reach[n + k] * states) + G * math.sqrt(row)
        moved += 0.0 if continuous else reach[n + k] * math.sqrt(row)
        size = max(size, math.sqrt(G * row))
        doubt = max(doubt, math.sqrt(G) * EPS * moved / factor[n + k, n + k] ** 2)
    return doubt <= _GAIN_ACCURACY * size or size == 0.0


@kernel
def _cost_is_sharp(P: Array, X: Array, slack: float, initial: Array, scale: Array) -> bool:
    """Test the bound in the user's units, and in those of the initial state.

    Balancing can shrink to nothing the cost of a stable mode that the inputs barely reach.
    """
    given, expected = 1e-50, 1e-50
    for i in range(len(P)):
        room = (_COST_ACCURACY * abs(P[i, i]) - slack * X[i, i]) * scale[i] * scale[i]
        given += room
        expected += room * initial[i, i] if initial.size else 0.0
    return given >= 0.0 and expected >= 0.0


@kernel
def _expectation(X: Array, initial: Array, scale: Array) -> float:
    total = 0.0
    for i in range(len(X)):
        if initial.size == 0:
            total += X[i, i] * scale[i] * scale[i]
        else:
            for j in range(len(X)):
                total += X[i, j] * scale[i] * scale[j] * initial[i, j]
    return total


@entry
def _solve(
    Z: Array, adjoint: bool, continuous: bool, rhs: Array, tolerance: float, pool: Array
) -> bool:
    """Overwrite `rhs` with the solution of the loop's Lyapunov equation, or the adjoint one."""
    n = len(Z)
    F = pool[doubling.POOL_SIZE]
    for i in range(n):
        for j in range(n):
            F[i, j] = Z[j, i] if adjoint else Z[i, j]
    center = doubling.prepare(F, continuous, 0.0, 1.0, pool, np.empty(n))
    solved = doubling.solve_lyapunov(F, continuous, 0.0, center, rhs, F[:0], tolerance, pool)
    symmetrise(rhs)
    return solved


@entry
def _may_hide_mode(
    Z: Array, form: Array, P: Array, continuous: bool, gramian: Array, pool: Array
) -> bool:
    """Screen for an unstable mode that the cost does not see.

    With Y the loop's controllability Gramian for `B G^-1 B'`, such a mode gives YP eigenvalue 1.
    """
    n, m = len(Z), len(form) - len(Z)
    G, reach = np.empty((m, m)), np.empty((m, n))
    for k in range(m):
        for j in range(m):
            G[k, j] = form[n + k, n + j]
        for i in range(n):
            reach[k, i] = Z[i, n + k]
    cholesky(G)
    cholesky_solve(G, reach)
    multiply(Z[:, n:], reach, gramian, 1.0, 0.0)
    if not _solve(Z, YES, continuous, gramian, 1e-8, pool):
        return True
    multiply(gramian, P, pool[2], 1.0, 0.0)
    return not doubling.estimate_headroom(pool[2], NO, 0.0, 0.0, 1e-5, pool) > 1e-5

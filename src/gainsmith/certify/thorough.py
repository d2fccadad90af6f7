"""The check of a full-state gain in extended precision. See `bounds` for the proof."""

import math

import numpy as np

from gainsmith.arrays import Array
from gainsmith.certify.bounds import Check, proven_slack
from gainsmith.linalg.definite import SINGULAR, inverse_root, weakest_direction
from gainsmith.linalg.extended import WIDE_EPS, Wide, shifted_plant
from gainsmith.linalg.wide_loop import Basis, WideLoop
from gainsmith.problem.regulator import Regulator


def check(problem: Regulator, K: Array, P: Wide, basis: Basis | None) -> Check | None:
    """Check a gain of a well-scaled problem, given its cost-to-go. None if there is no proof."""
    n, m = problem.B.shape
    A, B = shifted_plant(problem.A, problem.B, problem.continuous, problem.shift)
    state, U = np.eye(n, n + m), np.hstack([-K, np.eye(m)])
    Z = A @ state + B @ U
    loop = WideLoop(Z[:, :n], problem.continuous, basis)
    if not loop.rounded.decays(0.0):  # Stands in for X > 0, which rounding can hide.
        return None

    def change_over_a_step(X: Wide) -> Wide:
        if problem.continuous:
            half = Wide.of(state.T) @ (X @ Z)
            return half + half.T
        return Z.T @ (X @ Z) - Wide.of(state.T) @ (Wide.of(state.T) @ X).T

    both = np.vstack([state, U])
    stage, change = Wide.of(both.T) @ (Wide.of(problem.weight) @ both), change_over_a_step(P)
    form = np.ascontiguousarray((stage + change).high)
    if not np.isfinite(form).all() or weakest_direction(form[n:, n:])[0] <= SINGULAR:
        return None

    root = np.sqrt(np.abs(P.high.diagonal()))
    own, moved = root @ state, root @ np.abs(Z.high)
    sizes = (own * moved if problem.continuous else own**2 + moved**2) + np.abs(
        stage.high.diagonal()
    )
    sizes[:n] += 1e-12 * (sizes[:n].max() + np.abs(problem.Q).max()) + 1e-100
    rate = float(np.abs(loop.rounded.poles).max()) if problem.continuous else 1.0
    floor = 1e-12 * float(np.abs(problem.Q).max()) / rate + 1e-60  # P may be zero.

    def gap_bound(X: Wide, decay: Array) -> float:
        step, value, witness = (np.array(x.high, order="C") for x in (change_over_a_step(X), P, X))
        noise = WIDE_EPS * math.sqrt(n) * sizes
        slack = proven_slack(form, step, noise, decay, value, witness, floor, np.empty(form.shape))
        return 2.0 * slack * float(np.vdot(X.high, problem.second_moment))

    gap = math.inf
    if inverse_root(problem.weight) is not None:
        gap = gap_bound(P, problem.Q.diagonal().copy())
    if not gap < math.inf:
        gap = gap_bound(loop.cost_to_go(Wide.of(np.diag(sizes[:n]))).X, sizes)
    if not 0.0 <= gap < math.inf:
        return None
    norm = np.linalg.norm
    terms = (
        norm(stage.high[:n]) + norm(change.high[:n]) + (0 if problem.continuous else norm(P.high))
    )
    return Check(float(norm(form[:n]) / (terms + 1e-300)), gap)

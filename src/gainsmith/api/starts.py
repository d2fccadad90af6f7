"""Where a structured search starts, and how often."""

from typing import NamedTuple

import numpy as np

from gainsmith.api import full_state
from gainsmith.arrays import Array
from gainsmith.exact.search import Goal, Search
from gainsmith.exact.stand_in import random_gain
from gainsmith.linalg.definite import inverse_root
from gainsmith.policies.reduce import Reduced
from gainsmith.problem.regulator import frozen


class Hint(NamedTuple):
    """A first gain, if there is a better one than zero, and whether other starts are needless."""

    K: Array | None
    suffices: bool = False


def default_starts(reduced: Reduced) -> int:
    """Return 16, or fewer as each start grows dear."""
    system, free = reduced.system, len(reduced.choices[0].rows)
    work = len(system.A) * (system.sizes[0] + 12) ** 3 * min(max(free / 8, 1), 8) + free**3 // 30
    most = 16 if work < 2e5 else 8 if work < 1e6 else 4 if work < 3e6 else 1
    return max(min(most, 4), most // len(reduced.choices)) if free else 1


def nth_start(
    search: Search, first: Array | None, seed: int, index: int
) -> tuple[Array, np.random.Generator | None]:
    """Return a start's parameters, and the generator for a detour on every other one."""
    rows, columns = search.entries.rows, search.entries.columns
    if index == 0:
        return np.zeros(len(rows)) if first is None else first[rows, columns], None
    rng = np.random.default_rng([seed, index])
    K = random_gain(search.system, search.stand_in, rng, index // 2)
    return K[rows, columns], rng if index % 2 else None


def state_feedback_hint(reduced: Reduced, goal: Goal) -> Hint:
    """Return the mean plant's full-state gain, which is usually near an optimum even if masked."""
    system, entries = reduced.system, reduced.choices[0]
    mean = system.member(0, 0.0, 1.0)._replace(
        A=frozen(system.A.mean(0)), B=frozen(system.B.mean(0))
    )
    found = full_state.optimum_if_any(mean, goal.limit)
    return Hint(found.K if found else None, entries.unconstrained and len(system.A) == 1)


def observer_hint(reduced: Reduced, goal: Goal, seed: int) -> Hint:
    """Return the LQG controller, cut to size by balancing. Zero would be a stationary point."""
    system, order = reduced.system, reduced.memory.driven
    size, inputs, outputs = system.sizes
    n, m, p = size - order, inputs - order, outputs - order
    control, y = system.member(0, 0.0, 1.0, n, m), slice(size, size + p)
    A, C, D = control.A, system.C[0, :p, :n], system.D[0, :p, :m]
    W, V, cross = (system.moment[0][part] for part in (np.s_[:n, :n], (y, y), np.s_[:n, y]))
    noisy = inverse_root(V) is not None
    if not noisy:  # Without sensor noise the best filter is infinitely fast.
        rate = np.sum(A * A) / n if system.continuous else 1.0
        V = V + 0.01 * np.diag(np.abs(C) ** 2 @ (W.diagonal() + W.trace() / n) + 1e-100) / (
            rate or 1.0
        )
    dual = control._replace(
        A=frozen(A.T), B=frozen(C.T), Q=frozen(W), R=frozen(V), N=frozen(cross), inputs=None
    )
    gain, observer = (
        full_state.optimum_if_any(control, goal.limit),
        full_state.optimum_if_any(dual, goal.limit),
    )
    K = np.zeros((inputs, outputs))
    if gain is None or observer is None:
        return Hint(np.random.default_rng(seed).normal(size=K.shape))
    L, step = observer.K.T, system.dt or 1.0
    drift = control.drift(gain.K) - L @ (C - D @ gain.K)
    into, out_of = _balancing(gain.P, observer.P, order)
    kept = len(into)
    K[:m, p : p + kept] = gain.K @ out_of
    K[m : m + kept, :p] = -into @ L / step
    K[m:, p:] = np.eye(order) * (
        np.abs(np.trace(drift)) / n / step if system.continuous else 0.5 / step
    )
    K[m : m + kept, p : p + kept] = -into @ drift @ out_of / step
    return Hint(K, noisy and order >= n and len(system.A) == 1 and goal.limit == goal.shift == 0.0)


def _balancing(P: Array, S: Array, order: int) -> tuple[Array, Array]:
    """Return maps to and from the states that matter most to both Riccati solutions."""
    unit = np.sqrt(np.sqrt((np.abs(P.diagonal()) + 1e-150) / (np.abs(S.diagonal()) + 1e-150)))
    roots = []
    for matrix in (P / np.outer(unit, unit), S * np.outer(unit, unit)):
        values, vectors = np.linalg.eigh(matrix)
        roots.append(vectors * np.sqrt(np.abs(values)))
    left, sizes, right = np.linalg.svd(roots[0].T @ roots[1])
    kept = min(order, int(np.sum(sizes > 1e-12 * sizes[0])))
    weights = sizes[:kept] ** -0.5
    return (roots[0] @ left[:, :kept] * weights).T * unit, roots[1] @ right[
        :kept
    ].T * weights / unit[:, None]

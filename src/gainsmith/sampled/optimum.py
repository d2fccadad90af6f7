"""The best gain for a fitted model, or for a critic's backup. This takes no simulator steps."""

import math
from contextlib import suppress

import numpy as np

from gainsmith.arrays import Array
from gainsmith.optim.schedule import discount_of
from gainsmith.problem.regulator import Regulator, frozen, zeros
from gainsmith.sampled.critic import Backup, Critic, structured_backup
from gainsmith.sampled.dynamics import Model

LAST_SHIFT = 5e-7
"""A trace of discount stays, so that a goal that never moves does not cost without end."""
FIRST_SHIFT = 25.0
_SHIFTS = (LAST_SHIFT, 1e-4, 1e-3, 1e-2, 0.05, 0.2, 1.0, 5.0, FIRST_SHIFT)

Optimum = tuple[Array, Array, float]


def optimum(model: Model, weight: Array, backup: Backup | None = None) -> Optimum:
    """Return K, P and the shift, at the highest discount that the annealing reaches."""
    n, m = model.B.shape
    if backup is None and model.growing is not None:
        backup = structured_backup(model)
    if backup is not None:
        run = Critic(backup.forms, weight, n, backup.error).optimum(LAST_SHIFT)
        if run.stages:
            return run.point.parameters, run.point.P, run.point.shift
    elif found := _by_doubling(model, weight) or _by_annealing(model, weight):
        return found
    return np.zeros((m, n)), weight[:n, :n], FIRST_SHIFT


def _by_doubling(model: Model, weight: Array) -> Optimum | None:
    """Double the horizon until the end no longer matters. Return None unless that is accurate.

    This serves all but the worst fits, and so spares most runs from loading or compiling code.
    """
    n, step = len(model.A), math.exp(-LAST_SHIFT) * model.step
    A, B, eye = step[:, :n], step[:, n:], np.eye(n)
    with suppress(np.linalg.LinAlgError):
        inverse, cross = np.linalg.inv(weight[n:, n:]), weight[n:, :n]
        K = inverse.dot(cross)
        F, P, reach = A - B.dot(K), weight[:n, :n] - cross.T.dot(K), B.dot(inverse).dot(B.T)
        for _ in range(32):
            damping = np.linalg.inv(eye + reach.dot(P))
            ahead = damping.dot(F)
            P, reach = P + F.T.dot(P).dot(ahead), reach + F.dot(damping).dot(reach).dot(F.T)
            F = F.dot(ahead)
            if not 1e-12 < (left := np.vdot(F, F)) < math.inf:
                break
        P = 0.5 * (P + P.T)
        H = weight + step.T.dot(P).dot(step)
        K = np.linalg.solve(H[n:, n:], H[n:, :n])
        residual, size = H[:n, :n] - H[:n, n:].dot(K) - P, P.diagonal()
        if left <= 1e-12 and (residual**2 < 1e-16 * size * size[:, None]).all() and size[0] > 0.0:
            return K, P, LAST_SHIFT
    return None


def _by_annealing(model: Model, weight: Array) -> Optimum | None:
    from gainsmith.exact import fused  # It is slow to import.

    n, m = model.B.shape
    A, B, Q, R, N = map(frozen, (model.A, model.B, weight[:n, :n], weight[n:, n:], weight[:n, n:]))
    for shift in _SHIFTS:
        problem = Regulator(A, B, Q, R, N, False, shift, discount_of(shift), None, None, None)
        found = fused.solve(problem, zeros(m, n), None)
        if found.trail is not None and np.isfinite(found.P).all():
            return found.trail[-1, 2:].reshape(m, n), found.P, float(found.trail[-1, 0])
    return None

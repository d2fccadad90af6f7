"""The best gain for a fitted model, or for a critic's backup. This takes no simulator steps."""

import numpy as np

from gainsmith.arrays import Array
from gainsmith.exact import fused
from gainsmith.optim.schedule import discount_of
from gainsmith.problem.regulator import Regulator, frozen, zeros
from gainsmith.sampled.critic import Backup, Critic, structured_backup
from gainsmith.sampled.dynamics import Model

LAST_SHIFT = 5e-7
"""A trace of discount stays, so that a goal that never moves does not cost without end."""
FIRST_SHIFT = 25.0
_SHIFTS = (LAST_SHIFT, 1e-4, 1e-3, 1e-2, 0.05, 0.2, 1.0, 5.0, FIRST_SHIFT)


def optimum(
    model: Model, weight: Array, backup: Backup | None = None
) -> tuple[Array, Array, float]:
    """Return K, P and the shift, at the highest discount that the annealing reaches."""
    n, m = model.B.shape
    if backup is None and model.growing is not None:
        backup = structured_backup(model)
    if backup is not None:
        run = Critic(backup.forms, weight, n, backup.error).optimum(LAST_SHIFT)
        if run.stages:
            return run.point.parameters, run.point.P, run.point.shift
    else:
        parts = model.A, model.B, weight[:n, :n], weight[n:, n:], weight[:n, n:]
        A, B, Q, R, N = map(frozen, parts)
        for shift in _SHIFTS:
            problem = Regulator(A, B, Q, R, N, False, shift, discount_of(shift), None, None, None)
            found = fused.solve(problem, zeros(m, n), None)
            if found.trail is not None and np.isfinite(found.P).all():
                return found.trail[-1, 2:].reshape(m, n), found.P, float(found.trail[-1, 0])
    return np.zeros((m, n)), weight[:n, :n], FIRST_SHIFT

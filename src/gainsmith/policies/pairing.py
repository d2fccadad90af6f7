"""Which output each input of a PID controller listens to."""

from itertools import permutations
from typing import Any

import numpy as np

from gainsmith.arrays import Array
from gainsmith.errors import InputError
from gainsmith.problem.inputs import choice, count
from gainsmith.problem.system import System

_ALL_UP_TO = 4  # Loops for which every pairing is tried.
MAX_TRIED = 24


def pairings(pairing: Any, system: System) -> list[Array]:
    """Return the masks, inputs by outputs, of the pairings to try."""
    _, m, p = system.sizes
    if isinstance(pairing, str) or not np.iterable(pairing):
        if choice("pairing", pairing, ("diagonal", "auto", "full")) == "full":
            return [np.ones((m, p))]
        if m != p:
            raise InputError(
                f"pairing={pairing!r} needs as many outputs as inputs, but there are {p} and {m}; "
                "give the plant a C, list an output for each input, or use pairing='full'"
            )
        orders = _promising(system) if pairing == "auto" else [list(range(m))]
    else:
        orders = [[count("an output in pairing", index, 0, p - 1) for index in pairing]]
        if not len(orders[0]) == len(set(orders[0])) == m:
            raise InputError(
                f"pairing is {orders[0]}; expected {m} different outputs, one an input"
            )
    return [np.eye(p)[order] for order in orders]


def _promising(system: System) -> list[list[int]]:
    """Return every pairing, or with many loops the best by relative gain and its neighbours."""
    n, m, _ = system.sizes
    if m <= _ALL_UP_TO:
        return [list(order) for order in permutations(range(m))]
    from scipy.optimize import linear_sum_assignment

    drift = system.A[0] - np.eye(n) * (not system.continuous)
    slow = 1e-6j * (np.linalg.norm(drift) or 1.0)  # Not quite zero, for plants that integrate.
    gain = system.C[0] @ np.linalg.solve(slow * np.eye(n) - drift, system.B[0]) + system.D[0]
    relative = (gain.T * np.linalg.pinv(gain)).real
    badness = np.abs(np.log(np.abs(relative) + 1e-12)) + 30.0 * (relative < 0.0)
    best = linear_sum_assignment(badness)[1].tolist()
    paired, (first, second) = badness[:, best], np.triu_indices(m, 1)
    rises = (paired + paired.T - paired.diagonal() - paired.diagonal()[:, None])[first, second]
    orders = [best]
    for swap in np.argsort(rises, kind="stable")[: MAX_TRIED - 1]:
        i, j = first[swap], second[swap]
        orders.append(best.copy())
        orders[-1][i], orders[-1][j] = best[j], best[i]
    return orders

"""The size of a structured problem, judged from its statement before anything is built."""

import math
from collections.abc import Sequence

import numpy as np

from gainsmith.errors import InputError
from gainsmith.policies.entries import MAX_FREE
from gainsmith.policies.pairing import MAX_TRIED
from gainsmith.policies.reduce import added_states
from gainsmith.policies.structures import PID, FixedOrder, StateFeedback, Structure
from gainsmith.problem.inputs import MAX_NUMBERS, real_array
from gainsmith.problem.plant import Plant


def require_room(plants: Sequence[Plant], structure: Structure, delay_states: int) -> None:
    """Refuse parts that are each within their limits, and together would not fit in memory."""
    (n, _), (m, p) = plants[0].B.shape, _signals(plants[0], structure)
    own, copies = added_states(structure, p), len(plants)
    if isinstance(structure, PID) and str(structure.pairing) == "auto":
        copies *= min(math.factorial(m), MAX_TRIED)
    # A controller's state is a signal too.
    if copies * (side := n + delay_states + 2 * own + m + p) ** 2 > MAX_NUMBERS:
        raise InputError(
            f"the problem has {copies:,} loop{'s' * (copies > 1)} of {side:,} states and signals, "
            f"{delay_states:,} of them for the delay and {2 * own:,} for the controller; "
            f"the limit on loops times that size squared is {MAX_NUMBERS:,}"
        )


def least_free(plant: Plant, structure: Structure) -> int:
    """Return how many free entries K has at the least."""
    m, p = _signals(plant, structure)
    if isinstance(structure, PID):
        return m * (p if str(structure.pairing) == "full" else 1)
    own = added_states(structure, p)
    if isinstance(structure, FixedOrder):
        return (m + structure.order) * (p + own) - m * p
    if (mask := getattr(structure, "mask", None)) is None:
        return m * (p + own)
    return int(np.count_nonzero(real_array("mask", mask)))


def require_searchable(free: int, apart: int) -> None:
    """Refuse too many free entries. `apart` counts the plants that keep a Hessian each."""
    if free > MAX_FREE:
        raise InputError(
            f"K has at least {free:,} free entries; the limit for a structure is {MAX_FREE:,}"
        )
    if apart * free**2 > MAX_NUMBERS:
        raise InputError(
            f"objective='worst' has {apart:,} plants and at least {free:,} free entries; the limit "
            f"on plants times entries squared is {MAX_NUMBERS:,}. Use objective='mean'"
        )


def _signals(plant: Plant, structure: Structure) -> tuple[int, int]:
    n, m = plant.B.shape
    return m, n if plant.C is None or isinstance(structure, StateFeedback) else len(plant.C)

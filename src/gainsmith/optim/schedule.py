"""The discount schedule, shared by the annealing loop and the compiled solver.

Both time bases anneal one `shift`, with `discount = exp(-2 shift)`. A policy has finite cost
while its growth rate is below the shift; the difference is its headroom.
"""

import math


def shift_of(discount: float) -> float:
    """Return the shift that applies a discount."""
    return abs(0.5 * math.log(discount))


def discount_of(shift: float) -> float:
    """Return the discount that a shift applies."""
    return math.exp(-2.0 * shift)


def first_shift(growth: float, margin: float, clearance: float, target: float) -> float:
    """Start at the target if the growth rate is `clearance` below it, else `margin` above that."""
    return target if growth < target - clearance else max(target, growth + margin)


def next_shift(
    shift: float, headroom: float, share: float, last_share: float, target: float
) -> float:
    """Use up a share of the headroom, or go to the target if `last_share` of it reaches there."""
    return target if shift - target <= last_share * headroom else shift - share * headroom

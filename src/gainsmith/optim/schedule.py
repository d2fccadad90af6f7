"""The discount schedule, shared by the annealing loop and the compiled solver.

Both time bases anneal one `shift`, with `discount = exp(-2 shift)`. A policy has finite cost
while its growth rate is below the shift; the difference is its headroom.
"""

import math

# The last stage may use up this share of the headroom, so never starts on the boundary.
_LAST_SHARE = 0.9


def shift_of(discount: float) -> float:
    """Return the shift that applies a discount."""
    return abs(0.5 * math.log(discount))


def discount_of(shift: float) -> float:
    """Return the discount that a shift applies."""
    return math.exp(-2.0 * shift)


def first_shift(growth: float, margin: float, clearance: float, target: float) -> float:
    """Start at the target if the growth rate is `clearance` below it, else `margin` above that."""
    return target if growth < target - clearance else max(target, growth + margin)


def next_shift(shift: float, headroom: float, share: float, target: float) -> float:
    """Use up a share of the headroom, or go to the target once that is safely in reach."""
    return target if shift - target <= _LAST_SHARE * headroom else shift - share * headroom

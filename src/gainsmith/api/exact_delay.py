"""Holding a continuous design, made on a Pade approximant, to the exact delay."""

import numpy as np

from gainsmith.api.structured import Posed
from gainsmith.arrays import Array
from gainsmith.certify.confirm import poles_of
from gainsmith.certify.delay import true_poles_beyond

PADE_ORDERS = (4, 8, 16, 32)
AGREEMENT = 1e-3
"""How far the cost may move when the order is doubled."""


def decays_exactly(posed: Posed, K: Array, line: float) -> bool:
    """Return whether every pole of every loop, with its exact delay, lies left of a line."""
    plants, controller = posed.undelayed, posed.reduced.controller(K)[:4]
    with np.errstate(all="ignore"):
        for index, poles in enumerate(poles_of(posed.reduced.system, K)[0]):
            plant = plants.A[index], plants.B[index], plants.C[index], plants.D[index]
            if true_poles_beyond(
                plant, controller, posed.delays[index], posed.pade_order, poles, line
            ):
                return False
    return True

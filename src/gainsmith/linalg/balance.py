"""Units for the states in which a regulator problem is well scaled."""

import math
from typing import NamedTuple

import numpy as np
import scipy

from gainsmith.arrays import Array
from gainsmith.linalg.jit import entry, kernel, reduction

SCRATCH_ROWS = 6
_MAX_SWEEPS = 100


@reduction
def _couplings(A: Array, weight: Array, inverse: Array, inflow: Array, outflow: Array) -> None:
    """Sum the squared off-diagonal entries of each row and column of the scaled A."""
    n = len(A)
    for i in range(n):
        inverse[i], outflow[i] = 1.0 / weight[i], 0.0
    for i in range(n):
        total = 0.0
        for j in range(n):
            square = (A[i, j] * A[i, j] if i != j else 0.0) * weight[i] * inverse[j]
            total += square
            outflow[j] += square
        inflow[i] = total


@kernel
def _authority(B: Array, Q: Array, R: Array, continuous: bool, out: Array) -> None:
    """Estimate the diagonal of `B G^-1 B'`: how cheaply the inputs move each state."""
    n, m = B.shape
    for i in range(n):
        out[i] = 0.0
    for k in range(m):
        price = abs(R[k, k])
        if not continuous:
            for i in range(n):
                price += B[i, k] ** 2 * abs(Q[i, i])
        if price > 0.0:
            for i in range(n):
                out[i] += B[i, k] ** 2 / price


@kernel
def balance(A: Array, B: Array, Q: Array, R: Array, continuous: bool, scratch: Array) -> float:
    """Leave powers of two in `scratch[0]` such that `z = scratch[0] * x` is well scaled.

    This is Osborne's iteration on the Hamiltonian matrix. Returns the mean scaled authority
    of the inputs, which is then about the mean scaled weight of the states.
    """
    n = len(A)
    weight, authority, inflow, outflow = scratch[0], scratch[1], scratch[2], scratch[3]
    _authority(B, Q, R, continuous, authority)
    drift = 0.0
    for i in range(n):
        drift += (A[i, i] if continuous else A[i, i] - 1.0) ** 2
    # The iteration is slow along chains, so start from the better of Q's units and the user's.
    least = math.inf
    for start in (scratch[5], weight):
        for i in range(n):
            start[i] = 1.0
            if least < math.inf and (Q[i, i] != 0.0 or authority[i] > 0.0):
                start[i] = abs(Q[i, i]) or 1.0 / authority[i]
        _couplings(A, start, scratch[4], inflow, outflow)
        size, seen, driven = 0.0, 0.0, 0.0
        for i in range(n):
            size += inflow[i]
            seen += abs(Q[i, i]) / start[i]
            driven += authority[i] * start[i]
        size += seen * driven / n
        if size > least:
            for i in range(n):
                weight[i] = 1.0
        least = min(size, 1e308)
    for _ in range(_MAX_SWEEPS):
        seen, driven = 0.0, 0.0
        for i in range(n):
            seen += abs(Q[i, i]) / weight[i]
            driven += authority[i] * weight[i]
        common = math.sqrt(seen / driven) if seen > 0.0 and driven > 0.0 else 1.0
        _couplings(A, weight, scratch[4], inflow, outflow)
        typical = drift
        for i in range(n):
            weight[i] *= common
            inflow[i] = 2.0 * inflow[i] + (authority[i] * weight[i]) ** 2
            outflow[i] = 2.0 * outflow[i] + (Q[i, i] / weight[i]) ** 2
            typical += math.sqrt(inflow[i] * outflow[i])
        # A state that nothing drives, or that drives nothing, has no balance of its own.
        typical = typical / n if typical > 0.0 else 1.0
        settled = True
        for i in range(n):
            ratio = (outflow[i] or typical) / (inflow[i] or typical)
            if 0.0 < ratio < math.inf:
                weight[i] *= math.sqrt(math.sqrt(ratio))
                settled = settled and 0.25 < ratio < 4.0
        if settled:
            break
    driven = 0.0
    for i in range(n):
        scale = math.ldexp(0.5, math.frexp(math.sqrt(2.0 * weight[i]))[1])
        scratch[0, i] = scale if 1e-150 < scale < 1e150 else 1.0
        driven += authority[i] * scratch[0, i] ** 2
    return driven / n


class Units(NamedTuple):
    """What `balance` finds: `scale * x` is well scaled, and the inputs have this authority."""

    scale: Array
    authority: float


@entry
def find_units(A: Array, B: Array, Q: Array, R: Array, continuous: bool) -> Units:
    """Balance a problem."""
    scratch = np.empty((SCRATCH_ROWS, len(A)))
    authority = balance(A, B, Q, R, continuous, scratch)
    return Units(scratch[0], authority)


@kernel
def rescale(out: Array, source: Array, rows: Array, columns: Array) -> None:
    """Set `out = diag(rows) source diag(columns)`."""
    for i in range(out.shape[0]):
        factor = rows[i]
        for j in range(out.shape[1]):
            out[i, j] = factor * source[i, j] * columns[j]


def evened(A: Array) -> tuple[Array, Array]:
    """Return A for the state `x / unit`, in which its rows and columns are alike; and that unit."""
    # SciPy's own wrapper casts the units to integers, and warns of those past 2^63.
    balanced, _, _, unit, _ = scipy.linalg.lapack.dgebal(A, scale=1, permute=0)
    return balanced, unit


def is_lost(P: Array, scale: Array, precision: float = 1e-22) -> bool:
    """Return whether the rounding of a balanced cost-to-go would show in the user's units.

    Balancing can shrink to nothing the cost of a stable mode that the inputs barely reach.
    """
    sizes = np.abs(P.diagonal())
    return bool(precision * sizes.max() * scale.max() ** 2 > (sizes * scale**2).max())

"""Growth rates and Lyapunov equations by repeated squaring: matrix products only.

A continuous loop F is first mapped into the unit disc by the Cayley transform
`2 (center - shift) (center I - F)^-1 - I`. One inverse serves every shift below its center.

`pool` holds four n-by-n scratch matrices. Their type sets the working precision.
"""

import math

from gainsmith.arrays import Array
from gainsmith.linalg.dense import (
    accumulate,
    assign,
    multiply_symmetric,
    norm,
    trace,
    trace_of_product,
)
from gainsmith.linalg.inverse import invert
from gainsmith.linalg.jit import kernel, reduction
from gainsmith.linalg.product import multiply

POOL_SIZE = 4
_RESOLVENT = 3
_MAX_SQUARINGS = 40
_OVERFLOW = 1e15  # Its square still fits single precision.


@kernel
def cayley_center(F: Array, shift: float) -> float:
    """Return a center for which the transform of `F - shift I` decays quickly."""
    n = len(F)
    mean = trace(F) / n
    variance = trace_of_product(F, F) / n - mean * mean  # Negative where the poles oscillate.
    damping = abs(shift - mean)
    real = 0.8 * damping * damping / math.sqrt(damping * damping + max(variance, 0.0))
    return shift + math.sqrt(real * real + 1.2 * max(-variance, 0.0))


@kernel
def prepare_cayley(F: Array, center: float, pool: Array, pivots: Array) -> None:
    """Keep `center (center I - F)^-1` in the pool, for the calls below."""
    assign(pool[_RESOLVENT], F, -1.0 / center, 1.0)
    invert(pool[_RESOLVENT], pivots, pool[0], pool[1])


@kernel
def _load(F: Array, continuous: bool, shift: float, center: float, pool: Array) -> None:
    if continuous:
        assign(pool[0], pool[_RESOLVENT], 2.0 * (1.0 - shift / center), -1.0)
    else:
        assign(pool[0], F, math.exp(-shift), 0.0)


@reduction
def _flushed_norm(a: Array) -> float:
    """Return the norm, zeroing entries whose products would be subnormal, and so very slow."""
    entries = a.flat
    zero = total = a.dtype.type(0)
    tiny = a.dtype.type(1e-18 if a.itemsize == 4 else 1e-150)
    for i in range(a.size):
        value = entries[i]
        entries[i] = zero if abs(value) < tiny else value
        total += value * value
    return math.sqrt(total)


@kernel
def estimate_headroom(
    F: Array, continuous: bool, shift: float, center: float, resolution: float, pool: Array
) -> float:
    """Estimate by how much the loop's growth rate lies below `shift`.

    The error is a fraction of the answer. Pass a `resolution` where the answer may be near
    zero: the error is then a fraction of whichever is larger.
    """
    _load(F, continuous, shift, center, pool)
    unit = 0.5 * (center - shift) if continuous else 1.0
    power, spare = pool[0], pool[1]
    size = _flushed_norm(power)
    log_size, exponent, growth = math.log(size), 1.0, -math.inf
    for _ in range(_MAX_SQUARINGS):
        if size == 0.0:
            growth = -math.inf
            break
        multiply(power, power, spare, 1.0 / (size * size), 0.0)
        power, spare = spare, power
        size = _flushed_norm(power)
        # The ratio of two powers' norms cancels the transient that each contains.
        growth = (log_size + math.log(size)) / exponent
        log_size, exponent = 2.0 * log_size + math.log(size), 2.0 * exponent
        if (
            exponent >= (16.0 if resolution else 8.0)
            and not exponent * max(abs(growth), resolution / unit) < 6.0
        ):
            break
    return -2.0 * unit * math.tanh(0.5 * growth) if continuous else -growth


@kernel
def solve_lyapunov(
    F: Array,
    continuous: bool,
    shift: float,
    center: float,
    rhs: Array,
    tolerance: float,
    pool: Array,
) -> bool:
    """Overwrite `rhs` with the cost-to-go of that stage cost. False if the sum diverges."""
    scale = norm(rhs)
    if not 0.0 < scale < math.inf:
        return scale == 0.0
    _load(F, continuous, shift, center, pool)
    power, total, spare, term = pool[0], pool[1], pool[2], pool[_RESOLVENT]
    assign(total, rhs, 1.0 / scale, 0.0)
    if continuous:
        multiply(total, pool[_RESOLVENT], spare, 1.0, 0.0)
        multiply_symmetric(pool[_RESOLVENT], spare, total, 1.0, 0.0)
        scale *= 2.0 * (center - shift) / (center * center)
    for _ in range(_MAX_SQUARINGS):
        size = _flushed_norm(power)
        if not size < _OVERFLOW:
            return False
        multiply(total, power, spare, 1.0, 0.0)
        if size * size < max(1.0, 0.5 * len(F)):
            multiply_symmetric(power, spare, term, 1.0, 0.0)
            accumulate(total, term, 1.0)
            # The next term would be about the square of this one.
            if norm(term) ** 2 <= tolerance * _flushed_norm(total) ** 2:
                assign(rhs, total, scale, 0.0)
                return True
        else:
            multiply_symmetric(power, spare, total, 1.0, 1.0)
        multiply(power, power, spare, 1.0, 0.0)
        power, spare = spare, power
    return False

"""Growth rates and Lyapunov equations by repeated squaring: matrix products only.

The squares are of a contraction C with the same Lyapunov solutions as the loop F. In discrete
time C may be F itself, discounted. In continuous time, and where a short sample time crowds the
poles around 1, it is a Cayley transform `alpha (I - F / center)^-1 - beta I`. One inverse then
serves every shift. A center of zero means no transform.

`pool` holds four n-by-n scratch matrices. Their type sets the working precision.
"""

import math

import numpy as np

from gainsmith.arrays import Array
from gainsmith.linalg.dense import (
    accumulate,
    assign,
    congruence,
    multiply,
    norm,
    trace,
    trace_of_product,
)
from gainsmith.linalg.inverse import invert
from gainsmith.linalg.jit import entry, kernel, reduction

POOL_SIZE = 4
_RESOLVENT = 3
_MAX_SQUARINGS = 40
_CROWDED = 0.25  # Discrete poles this close to the edge repay a transform.
_OVERFLOW = 1e15  # Its square still fits single precision.


@kernel
def prepare(
    F: Array, continuous: bool, shift: float, stretch: float, pool: Array, pivots: Array
) -> float:
    """Choose and return a center, and keep its inverse in the pool for the calls below.

    The center suits the poles' spread; `stretch` moves it out, to favour the fast ones.
    """
    n = len(F)
    edge, mean = shift if continuous else math.exp(shift), trace(F) / n
    damping = abs(edge - mean)
    if not continuous and damping > _CROWDED * edge:
        return 0.0
    variance = trace_of_product(F, F) / n - mean * mean  # Negative where the poles oscillate.
    real = 0.8 * damping * damping / math.sqrt(damping * damping + max(variance, 0.0))
    reach = math.sqrt(real * real + 1.2 * max(-variance, 0.0))
    if not continuous and not max(reach, math.sqrt(abs(variance))) < _CROWDED * edge:
        return 0.0
    center = edge + stretch * reach
    assign(pool[_RESOLVENT], F, -1.0 / center, 1.0)
    invert(pool[_RESOLVENT], pivots, pool[0], pool[1])
    return center


@kernel
def _load(F: Array, continuous: bool, shift: float, center: float, pool: Array) -> float:
    """Put C in `pool[0]`, and return the factor that the transform puts on a stage cost."""
    if center == 0.0:
        assign(pool[0], F, math.exp(-shift), 0.0)
        return 1.0
    if continuous:
        assign(pool[0], pool[_RESOLVENT], 2.0 * (1.0 - shift / center), -1.0)
        return 2.0 * (center - shift) / (center * center)
    pole = math.exp(shift) / center
    assign(pool[0], pool[_RESOLVENT], (1.0 - pole * pole) / pole, -1.0 / pole)
    return 1.0 - pole * pole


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
    zero: the error is then a fraction of whichever is larger. A transform errs on the low side.
    """
    _load(F, continuous, shift, center, pool)
    unit = 1.0  # The headroom for each unit of C's rate of decay.
    if center != 0.0:
        unit = 0.5 * (center - shift) if continuous else math.tanh(0.5 * (math.log(center) - shift))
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
        resolved = not exponent * max(abs(growth), resolution / unit) < 4.0
        if resolved and exponent >= (16.0 if resolution else 8.0):
            break
    return -growth if center == 0.0 else -2.0 * unit * math.tanh(0.5 * growth)


@kernel
def solve_lyapunov(
    F: Array,
    continuous: bool,
    shift: float,
    center: float,
    rhs: Array,
    guess: Array,
    tolerance: float,
    pool: Array,
) -> bool:
    """Overwrite `rhs` with the cost-to-go of that stage cost, less `guess` unless that is empty.

    Returns False if the sum diverges.
    """
    size = norm(rhs)
    if not 0.0 < size < math.inf:
        return size == 0.0 and guess.size == 0
    scale = size * _load(F, continuous, shift, center, pool)
    power, total, spare, term = pool[0], pool[1], pool[2], pool[_RESOLVENT]
    assign(total, rhs, 1.0 / size, 0.0)
    if center != 0.0:
        congruence(pool[_RESOLVENT], total, total, 1.0, 0.0, spare)
    if guess.size:
        assign(term, guess, 1.0 / scale, 0.0)
        accumulate(total, term, -1.0)
        congruence(power, term, total, 1.0, 1.0, spare)
    for _ in range(_MAX_SQUARINGS):
        size = _flushed_norm(power)
        if not size < _OVERFLOW:
            return False
        # A loose sum could look finished while the powers have yet to decay.
        if size * size < max(1.0, 0.5 * len(F)) * (100.0 if tolerance < 1e-3 else 1.0):
            congruence(power, total, term, 1.0, 0.0, spare)
            accumulate(total, term, 1.0)
            # The next term would be about the square of this one.
            if norm(term) ** 2 <= tolerance * _flushed_norm(total) ** 2:
                assign(rhs, total, scale, 0.0)
                return True
        else:
            congruence(power, total, total, 1.0, 1.0, spare)
        multiply(power, power, spare, 1.0, 0.0)
        power, spare = spare, power
    return False


@entry
def solve_stack(F: Array, continuous: bool, shift: float, weights: Array) -> Array:
    """Return the cost-to-go of each loop in a stack, or NaN where its sum diverges."""
    n = F.shape[1]
    X, pool, pivots = weights.copy(), np.empty((POOL_SIZE, n, n)), np.empty(n)
    for k in range(len(F)):
        center = prepare(F[k], continuous, shift, 1.0, pool, pivots)
        if not solve_lyapunov(F[k], continuous, shift, center, X[k], X[k][:0], 1e-16, pool):
            X[k] = np.nan
    return X

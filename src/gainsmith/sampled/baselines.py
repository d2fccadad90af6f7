"""What the estimators take off the costs, to cut their variance.

Arrays here have axes for the term, the time and the episode, so that NumPy's inner loops are long.
"""

import math
from functools import lru_cache

import numpy as np

from gainsmith.arrays import Array
from gainsmith.sampled.episodes import Episodes
from gainsmith.sampled.value_terms import MOST_PAIRED, MOST_WAVES, polynomial, waves

_TRACE = 0.9  # The lambda of LSTD(lambda) and of the generalised advantage.
_TEST_WAVES = 12
_PATTERN = 4.0  # A mean squared t statistic, which chance seldom takes past 3.
_ROWS_A_TERM = 12  # A fit to fewer adds more variance than it takes away.
_BLOCK_STEPS = 64


def excess_returns(episodes: Episodes, returns: Array, weights: Array) -> Array:
    """Return the returns, less a fit to the first state, and then less a weighted mean.

    There is a column for each of the weights'. The fit comes from the other half of the episodes,
    and the mean from the rest of the same half, so there is no bias.
    """
    starts, halves = episodes.signals.T[:, 0], _halves(episodes)
    if _affords_quadratic(len(starts), len(returns)):
        terms = polynomial(starts, np.float64)
    else:
        terms = np.array([np.ones(len(returns)), _sizes(starts[:, None])[0]])
    rows = np.vstack([terms, returns])
    fits = _solved(np.array([terms[:, half] @ rows[:, half].T for half in halves]))
    excess = np.empty(weights.shape)
    for half, fit in zip(halves, fits[::-1], strict=True):
        left, own = returns[half, None] - terms[:, half].T @ fit, weights[half]
        weighted, total = left * own, own.sum(0)
        rest = np.where(total - own > 1e-9 * total, total - own, math.inf)
        excess[half] = left - (weighted.sum(0) - weighted) / rest
    return excess


def excess_costs(episodes: Episodes, weights: Array, discount: float) -> Array:
    """Return the costs from each step on, less their fit to the state and the time that remains.

    Each half of the episodes gets its fit from the other half, so there is no bias.
    """
    ahead, weights = summed_ahead(episodes.charged_costs.T, discount), weights.T
    remaining = np.cumsum(discount ** np.arange(len(ahead)))[::-1, None]
    terms, halves, systems = _state_terms(episodes), _halves(episodes), []
    size = len(terms)
    # Neighbouring steps share most of their later costs, so a fit need not take them all.
    spare = int(episodes.lengths.sum()) // (4 * size * _ROWS_A_TERM)
    times = slice(0, None, max(1, min(spare, int(episodes.lengths.mean()) // 16)))
    for half in halves:
        weight = weights[times, half]
        rows = np.empty((2 * size + 1, *weight.shape))
        np.multiply(terms[:, times, half], weight, out=rows[:size])
        np.multiply(rows[:size], remaining[times], out=rows[size:-1])
        np.multiply(ahead[times, half], weight, out=rows[-1])
        rows = rows.reshape(len(rows), -1)
        systems.append(rows[:-1] @ rows.T)
    values = (_solved(np.array(systems)).reshape(4, size) @ terms.reshape(size, -1)).reshape(
        2, 2, *ahead.shape
    )
    for half, (level, slope) in zip(halves, values[::-1], strict=True):
        ahead[:, half] -= (level + slope * remaining)[:, half]
    return ahead.T


def _halves(episodes: Episodes) -> tuple[slice, slice]:
    return slice(len(episodes) // 2), slice(len(episodes) // 2, None)


def _affords_quadratic(signals: int, rows: int) -> bool:
    return signals <= MOST_PAIRED and rows >= (signals + 1) * (signals + 2) // 2 * _ROWS_A_TERM


def _sizes(signals: Array) -> Array:
    """Return each step's sum of squares, with every signal in a unit of its own."""
    some = signals[:, :: 1 + signals.shape[1] // 8]
    units = 1.0 / (np.einsum("ite,ite->i", some, some) + 1e-100)
    return np.einsum("i,ite,ite->te", units, signals, signals)


def _state_terms(episodes: Episodes) -> Array:
    """Return a quadratic's terms if there are steps enough; else the state's size and last cost."""
    signals = episodes.signals.T[:, :-1]
    if _affords_quadratic(len(signals), int(episodes.lengths.sum())):
        return polynomial(signals, np.float64)
    terms = np.zeros((4, *signals.shape[1:]))
    terms[0], terms[1], terms[2, 1:] = 1.0, _sizes(signals), episodes.costs.T[:-1]
    terms[3, 0] = 1.0  # It stands for the last cost, where there is none.
    return terms


def advantages(episodes: Episodes, discount: float) -> Array:
    """Return each step's generalised advantage, under a value that LSTD fits to the batch.

    The value is a polynomial. Cosines are added for a network, or if its errors show a pattern.
    """
    signals, steps = episodes.signals.T, episodes.live.size
    if not episodes.policy.form.hidden:
        terms = polynomial(signals, np.float32, live=episodes.live.T)
        tests = waves(terms[1 : 1 + len(signals), :-1], _TEST_WAVES).reshape(-1, steps)
        found = _temporal_fit(episodes, terms, discount)
        errors = found / (np.abs(found).max() + 1e-300)
        errors[:-1] -= discount * _TRACE * errors[1:]
        errors = errors.astype(np.float32).ravel()
        if not ((tests @ errors) ** 2 / (tests**2 @ errors**2 + 1e-30)).mean() > _PATTERN:
            return found.T
    count = min(MOST_WAVES, int(episodes.lengths.sum()) // 10)
    terms = polynomial(signals, np.float64, count, episodes.live.T)  # Waves are much alike.
    terms[len(terms) - count :] = waves(terms[1 : 1 + len(signals)], count)
    return _temporal_fit(episodes, terms, discount).T


def _temporal_fit(episodes: Episodes, terms: Array, discount: float) -> Array:
    """Return the advantages, under the value that LSTD(lambda) finds. It overwrites the terms.

    An advantage is the traced cost, less the value, plus a mean of the later values, in which the
    last has all the weight that is left.
    """
    live, size, ends = episodes.live.T, len(terms), episodes.lengths
    last = np.s_[:, ends, np.arange(len(ends))]
    costs = episodes.costs.T.copy()
    costs[ends - 1, last[2]] += episodes.forfeits * (discount / (1.0 - discount))
    costs = summed_ahead(costs, discount * _TRACE).ravel()
    finals = terms[last] * (~episodes.over / (1.0 - _TRACE))
    if not live.all():
        terms[:, 1:] *= live
    terms[last] = finals
    changes = summed_ahead(terms[:, 1:], discount * _TRACE).reshape(size, -1)
    terms[last] = 0.0
    now, unit = terms[:, :-1].reshape(size, -1), np.abs(costs).max() + 1e-300
    changes *= discount * (_TRACE - 1.0)
    changes += now
    system = np.asarray(now @ changes.T, np.float64)
    system.flat[:: size + 1] += 1e-6 * abs(system.trace()) / size + 1e-300
    value = np.linalg.solve(system, now @ (costs / unit).astype(now.dtype))
    return (costs - unit * (value.astype(now.dtype) @ changes)).reshape(live.shape)


def summed_ahead(values: Array, factor: float) -> Array:
    """Return the discounted sum from each time on. Time is the second last axis."""
    powers, steps = _powers(factor, values.dtype), values.shape[-2]
    sums = np.empty(values.shape, values.dtype)
    for stop in range(steps, 0, -_BLOCK_STEPS):
        size = min(stop, _BLOCK_STEPS)
        block = sums[..., stop - size : stop, :]
        np.matmul(powers[:size, :size], values[..., stop - size : stop, :], out=block)
        if stop < steps:
            block += powers[:size, size, None] * sums[..., stop, None, :]
    return sums


@lru_cache(maxsize=8)
def _powers(factor: float, dtype: np.dtype[np.float64]) -> Array:
    times = np.arange(_BLOCK_STEPS + 1)
    powers = np.maximum(factor ** np.abs(times - times[:, None]), 1e-20)  # Subnormals are slow.
    return np.triu(powers).astype(dtype)


def _solved(systems: Array) -> Array:
    """Solve sets of normal equations, whose last columns are the targets, under a slight ridge."""
    sizes = np.sqrt(systems.diagonal(0, 1, 2))[..., None] + 1e-150
    scaled = systems / sizes
    grams = scaled[..., :-1] / sizes.mT + 1e-6 * np.eye(sizes.shape[1])
    return np.linalg.solve(grams, scaled[..., -1:]) / sizes

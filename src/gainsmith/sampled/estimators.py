"""Policy-gradient estimators. Each turns a batch into one sample of the gradient an episode.

A score is the derivative of an action's log density in the parameters. `scores(weights)` takes a
weight for each episode and step, and returns each episode's weighted sum of them.
"""

from collections.abc import Callable

import numpy as np
from scipy import linalg

from gainsmith.arrays import Array, BoolArray, IntArray
from gainsmith.linalg.jit import entry
from gainsmith.sampled.episodes import Episodes
from gainsmith.sampled.regression import solve

Scores = Callable[[Array], Array]
Estimator = Callable[[Episodes, Scores, float], Array]

_TRACE = 0.9  # The lambda of LSTD(lambda) and of the generalised advantage.
_WAVES = 96
_BLOCK_STEPS = 500  # So many steps' traces stay in the cache.


def discounted(costs: Array | BoolArray, discount: float) -> Array:
    """Return each step's cost, weighted by its time."""
    return costs * discount ** np.arange(costs.shape[1])


@entry
def _summed_ahead(values: Array, factor: float) -> Array:
    sums = values.copy()
    for t in range(values.shape[1] - 2, -1, -1):
        for episode in range(len(values)):
            sums[episode, t] += factor * sums[episode, t + 1]
    return sums


def _others_mean(values: Array, weights: Array) -> Array:
    """Return a weighted mean over the other episodes, which is therefore a fair baseline."""
    weighted = values * weights
    rest = weights.sum(0) - weights
    enough = rest > 1e-9 * weights.sum(0)
    return np.where(enough, (weighted.sum(0) - weighted) / np.where(enough, rest, 1.0), 0.0)


def reinforce(episodes: Episodes, scores: Scores, discount: float) -> Array:
    """Return the summed score times the return, less the baseline of least variance."""
    total = scores(np.ones(episodes.live.shape))
    returns = discounted(episodes.charged_costs, discount).sum(1)[:, None]
    return total * (returns - _others_mean(returns, total**2))


def gpomdp(episodes: Episodes, scores: Scores, discount: float) -> Array:
    """Return each score times the later costs, less a baseline in the time and the state.

    This is G(PO)MDP, and equally the policy gradient theorem's estimator. Each half of the
    episodes gets its baseline from the other half, so there is no bias.
    """
    ahead, live = _summed_ahead(episodes.charged_costs, discount), episodes.live
    remaining = _summed_ahead(np.ones((1, live.shape[1])), discount)[..., None]
    weights, baseline = discounted(live, discount), np.zeros(live.shape)
    halves = [_polynomial(episodes.signals[half::2, :-1].copy(), 2, 0) for half in (0, 1)]
    size = halves[0].shape[2]
    for terms in halves:
        np.multiply(terms[..., : size // 2], remaining, out=terms[..., size // 2 :])
    for own, other in ((0, 1), (1, 0)):
        if live[other::2].sum() > 3 * size:
            rows = halves[other].reshape(-1, size), ahead[other::2].reshape(-1, 1)
            found = solve(*rows, weights[other::2].ravel() ** 2, 1e-6)
            baseline[own::2] = halves[own] @ found[:, 0]
    return scores(weights * (ahead - baseline))


def actor_critic(episodes: Episodes, scores: Scores, discount: float) -> Array:
    """Return each score times its generalised advantage, under a critic fitted by LSTD.

    Every step counts alike, so this is the gradient of the discounted cost from every state
    visited. It trades a little bias for much less variance.
    """
    discount = min(discount, 1.0 - 2.0 / max(episodes.horizon, 4))
    live, lengths, costs = episodes.live, episodes.lengths.copy(), episodes.costs.copy()
    terms = _waves(episodes.signals, episodes.signals[:, :-1][live])
    over = np.flatnonzero(episodes.over & (lengths > 0))
    costs[over, lengths[over] - 1] += episodes.forfeits[over] * discount / (1 - discount)
    terms[over, lengths[over]] = 0.0
    system, target = np.zeros((terms.shape[2],) * 2), np.zeros(terms.shape[2])
    stride = max(1, _BLOCK_STEPS // terms.shape[1])
    for part in (slice(first, first + stride) for first in range(0, len(terms), stride)):
        change, traces = _differences_and_traces(terms[part], lengths[part], discount)
        system += traces.T @ change
        target += costs[part][live[part]] @ traces
    system += 1e-6 * np.trace(system) / len(system) * np.eye(len(system))
    values = terms @ linalg.lstsq(system, target, lapack_driver="gelsy")[0]
    costs -= (values[:, :-1] - discount * values[:, 1:]) * live
    return scores(_summed_ahead(costs, discount * _TRACE))


@entry
def _differences_and_traces(
    terms: Array, lengths: IntArray, discount: float
) -> tuple[Array, Array]:
    """Return the terms' temporal differences and eligibility traces, with a row for each step."""
    size, row = terms.shape[2], 0
    change, traces = np.empty((lengths.sum(), size)), np.empty((lengths.sum(), size))
    for episode in range(len(terms)):
        trace = np.zeros(size)
        for t in range(lengths[episode]):
            for j in range(size):
                change[row, j] = terms[episode, t, j] - discount * terms[episode, t + 1, j]
            for j in range(size):
                trace[j] = traces[row, j] = terms[episode, t, j] + discount * _TRACE * trace[j]
            row += 1
    return change, traces


@entry
def _polynomial(signals: Array, copies: int, spare: int) -> Array:
    """Return 1, the signals and their products; or their squares, if there are many.

    Each row has room for so many copies of those terms, and for `spare` more.
    """
    count, steps, size = signals.shape
    few = size <= 12
    width = 1 + size + (size * (size + 1) // 2 if few else size)
    terms = np.empty((count, steps, copies * width + spare))
    for episode in range(count):
        for t in range(steps):
            terms[episode, t, 0], place = 1.0, 1 + size
            for i in range(size):
                terms[episode, t, 1 + i] = signals[episode, t, i]
                for j in range(i, size if few else i + 1):
                    terms[episode, t, place] = signals[episode, t, i] * signals[episode, t, j]
                    place += 1
    return terms


def _waves(signals: Array, visited: Array) -> Array:
    """Return a polynomial's terms, and cosines of fixed random projections."""
    scaled = (signals - visited.mean(0)) / (visited.std(0) + 1e-12 * np.abs(visited).max() + 1e-300)
    rng, size = np.random.default_rng(0), signals.shape[-1]
    count = min(_WAVES, len(visited) // 10)
    frequencies = rng.normal(size=(size, count)) * rng.uniform(0.5, 2.5, count) / np.sqrt(size)
    terms = _polynomial(scaled, 1, count)
    # Any fixed function serves as a term, and single precision's cosine is ten times as fast.
    angles = np.clip(scaled, -1e30, 1e30).astype(np.float32) @ frequencies.astype(np.float32)
    angles += rng.uniform(0.0, 2.0 * np.pi, count).astype(np.float32)
    terms[..., terms.shape[2] - count :] = np.cos(angles, out=angles)
    return terms

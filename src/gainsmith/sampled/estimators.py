"""Policy-gradient estimators. Each turns a batch into one sample of the gradient an episode.

`scores` is the derivative of each action's log density in the parameters, shaped (episodes, steps,
parameters), and zero past an episode's end.
"""

from collections.abc import Callable

import numpy as np
from scipy import linalg, signal

from gainsmith.arrays import Array, BoolArray
from gainsmith.sampled.episodes import Episodes
from gainsmith.sampled.regression import products, solve

Estimator = Callable[[Episodes, Array, float], Array]

_TRACE = 0.9  # The lambda of LSTD(lambda) and of the generalised advantage.
_WAVES = 96


def discounted(costs: Array | BoolArray, discount: float) -> Array:
    """Return each step's cost, weighted by its time."""
    return costs * discount ** np.arange(costs.shape[1])


def _summed_ahead(values: Array, factor: float) -> Array:
    return signal.lfilter([1.0], [1.0, -factor], values[:, ::-1], axis=1)[:, ::-1]


def _others_mean(values: Array, weights: Array) -> Array:
    """Return a weighted mean over the other episodes, which is therefore a fair baseline."""
    weighted = values * weights
    rest = weights.sum(0) - weights
    enough = rest > 1e-9 * weights.sum(0)
    return np.where(enough, (weighted.sum(0) - weighted) / np.where(enough, rest, 1.0), 0.0)


def reinforce(episodes: Episodes, scores: Array, discount: float) -> Array:
    """Return the summed score times the return, less the baseline of least variance."""
    total = scores.sum(1)
    returns = discounted(episodes.charged_costs, discount).sum(1)[:, None]
    return total * (returns - _others_mean(returns, total**2))


def gpomdp(episodes: Episodes, scores: Array, discount: float) -> Array:
    """Return each score times the later costs, less a baseline in the time and the state.

    This is G(PO)MDP, and equally the policy gradient theorem's estimator. Each half of the
    episodes gets its baseline from the other half, so there is no bias.
    """
    ahead, live = _summed_ahead(episodes.charged_costs, discount), episodes.live
    remaining = _summed_ahead(np.ones((1, live.shape[1])), discount)[..., None]
    terms = _polynomial(episodes.signals[:, :-1])
    terms = np.concatenate([terms, terms * remaining], axis=2)
    weights = discounted(live, discount)
    baseline, even = np.zeros(live.shape), np.arange(len(live)) % 2 == 0
    for own in (even, ~even):
        rows = live & ~own[:, None]
        if rows.sum() > 3 * terms.shape[2]:
            found = solve(terms[rows], ahead[rows][:, None], weights[rows] ** 2, 1e-6)
            baseline[own] = terms[own] @ found[:, 0]
    return np.einsum("etp,et->ep", scores, weights * (ahead - baseline))


def actor_critic(episodes: Episodes, scores: Array, discount: float) -> Array:
    """Return each score times its generalised advantage, under a critic fitted by LSTD.

    Every step counts alike, so this is the gradient of the discounted cost from every state
    visited. It trades a little bias for much less variance.
    """
    discount = min(discount, 1.0 - 2.0 / max(episodes.horizon, 4))
    live, count = episodes.live, len(scores)
    terms = _waves(episodes.signals, episodes.signals[:, :-1][live])
    costs, following = episodes.costs.copy(), terms[:, 1:].copy()
    over = np.flatnonzero(episodes.over & (episodes.lengths > 0))
    costs[over, episodes.lengths[over] - 1] += episodes.forfeits[over] * discount / (1 - discount)
    following[over, episodes.lengths[over] - 1] = 0.0
    change = (terms[:, :-1] - discount * following) * live[..., None]
    traces = signal.lfilter([1.0], [1.0, -discount * _TRACE], terms[:, :-1], axis=1)[live]
    system = traces.T @ change[live]
    system += 1e-6 * np.trace(system) / len(system) * np.eye(len(system))
    value = linalg.lstsq(system, traces.T @ costs[live], lapack_driver="gelsy")[0]
    advantages = _summed_ahead(costs - change @ value, discount * _TRACE)
    return np.einsum("etp,et->ep", scores, advantages.reshape(count, -1))


def _polynomial(signals: Array) -> Array:
    """Return 1, the signals and their products; or their squares, if there are many."""
    flat = signals.reshape(-1, signals.shape[-1])
    curved = products(flat) if flat.shape[1] <= 12 else flat**2
    return np.hstack([np.ones((len(flat), 1)), flat, curved]).reshape(*signals.shape[:-1], -1)


def _waves(signals: Array, visited: Array) -> Array:
    """Return a polynomial's terms, and cosines of fixed random projections."""
    scaled = (signals - visited.mean(0)) / (visited.std(0) + 1e-12 * np.abs(visited).max() + 1e-300)
    rng, size = np.random.default_rng(0), signals.shape[-1]
    count = min(_WAVES, len(visited) // 10)
    frequencies = rng.normal(size=(size, count)) * rng.uniform(0.5, 2.5, count) / np.sqrt(size)
    waves = np.cos(scaled @ frequencies + rng.uniform(0.0, 2.0 * np.pi, count))
    return np.concatenate([_polynomial(scaled), waves], axis=2)

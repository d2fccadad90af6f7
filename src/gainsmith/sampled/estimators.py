"""Policy-gradient estimators. Each turns a batch into one sample of the gradient an episode.

A score is the derivative of an action's log density in the parameters. `scores(weights)` takes a
weight for each episode and step, and returns each episode's weighted sum of them.
"""

from collections.abc import Callable

import numpy as np

from gainsmith.arrays import Array, BoolArray
from gainsmith.sampled import baselines
from gainsmith.sampled.episodes import Episodes

Scores = Callable[[Array], Array]
Estimator = Callable[[Episodes, Scores, float], Array]


def discounted(costs: Array | BoolArray, discount: float) -> Array:
    """Return each step's cost, weighted by its time."""
    return costs * (1.0 if discount == 1.0 else discount ** np.arange(costs.shape[1]))


def reinforce(episodes: Episodes, scores: Scores, discount: float) -> Array:
    """Return the summed score times the return, less a baseline in the first state.

    The baseline's constant is that of least variance, for each parameter.
    """
    total = scores(np.ones(episodes.live.shape))
    returns = discounted(episodes.charged_costs, discount).sum(1)
    return total * baselines.excess_returns(episodes, returns, total**2)


def gpomdp(episodes: Episodes, scores: Scores, discount: float) -> Array:
    """Return each score times the later costs, less a baseline in the time and the state.

    This is G(PO)MDP, and equally the policy gradient theorem's estimator.
    """
    weights = discounted(episodes.live, discount)
    return scores(weights * baselines.excess_costs(episodes, weights, discount))


def actor_critic(episodes: Episodes, scores: Scores, discount: float) -> Array:
    """Return each score times its generalised advantage, under a critic fitted by LSTD.

    Every step counts alike, so this is the gradient of the discounted cost from every state
    visited. It trades a little bias for much less variance.
    """
    return scores(
        baselines.advantages(episodes, min(discount, 1.0 - 2.0 / max(episodes.horizon, 4)))
    )

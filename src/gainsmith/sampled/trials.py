"""Comparing policies on the same starts and the same noise."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import scipy

from gainsmith.arrays import Array, BoolArray, IntArray
from gainsmith.policies.policy import Policy
from gainsmith.sampled.episodes import NO_GUARD, Episodes, Guard
from gainsmith.sampled.estimators import discounted
from gainsmith.sampled.runner import OutOfSteps, Runner
from gainsmith.sampled.stepping import ESCAPED, SETTLED
from gainsmith.sampled.synthesis import Design

_SCREENED = 12  # Starts looked at for each one played.
_CONFIDENCE = 0.95


class Draw(NamedTuple):
    """Starts to play: their seed, each one's cap, and its weight in a mean."""

    seed: int
    caps: IntArray
    weights: Array

    @property
    def played(self) -> BoolArray:
        """Which of the starts are played."""
        return self.caps > 0


class Shortcut(NamedTuple):
    """A design whose model and cost are exact within a `level` of its cost-to-go."""

    design: Design
    level: float

    def remainders(self, episodes: Episodes, steps: IntArray) -> Array:
        """Return what the model says that the episodes would cost in so many more steps."""
        found, n = self.design, episodes.policy.K.size
        last = episodes.signals[np.arange(len(steps)), episodes.lengths] @ found.into.T
        gains = episodes.parameters[:, :n].reshape(-1, *episodes.policy.K.shape)
        P = found.costs_to_go(gains, found.cost.form[:-1, :-1])
        costs = np.nan_to_num((last[:, None] @ P @ last[..., None]).ravel(), nan=math.inf)
        return np.minimum(costs, 100.0 * self.level) + steps * found.resting_cost


@dataclass(frozen=True)
class Trials:
    """Plays policies from common starts.

    With a shortcut, episodes stop once they are near the set point, and the hard starts, where
    policies differ, are played more often and weighted less.
    """

    runner: Runner
    shortcut: Shortcut | None = None

    def draw(self, policy: Policy, count: int, length: int) -> Draw:
        """Choose about so many starts."""
        runner, seed, count = self.runner, self.runner.seed(), self.runner.whole(count)
        if self.shortcut is None or runner.source.width > 1:
            return Draw(seed, np.full(count, length), np.ones(count))
        starts = runner.run(policy, np.zeros(_SCREENED * count, int), seed=seed).signals[:, 0]
        values = ((starts @ self.shortcut.design.value_root.T) ** 2).sum(1) + 1e-300
        hardness = (values / values.max()) ** 3
        hardness += 0.1 * hardness.mean()
        chances = np.minimum(count * hardness / hardness.sum(), 1.0)
        played = np.diff(np.floor(np.append(0.0, chances).cumsum() + runner.rng.random())) > 0
        return Draw(seed, length * played, played * played.sum() / (chances * len(chances)))

    def play(self, policy: Policy, draw: Draw, parameters: Array | None = None) -> Episodes:
        """Play a policy, or a variant of its parameters for each start."""
        guard = NO_GUARD
        if self.shortcut is not None:
            guard = Guard(
                self.shortcut.design.value_root / math.sqrt(1e12 * self.shortcut.level), 1e-12
            )
        return self.runner.run(
            policy, draw.caps, seed=draw.seed, parameters=parameters, guard=guard
        )

    def totals(self, episodes: Episodes, draw: Draw, discount: float = 1.0) -> Array:
        """Return the weighted cost of each episode that was played."""
        held = draw.played & ~episodes.fell
        usual = 2 * held.sum() > draw.played.sum() and not (episodes.endings == ESCAPED).any()
        totals = discounted(episodes.costs if usual else episodes.charged_costs, discount).sum(1)
        if self.shortcut is not None:
            rest = self.shortcut.remainders(episodes, draw.caps - episodes.lengths)
            totals += np.where(episodes.endings == SETTLED, rest, 0.0)
        if usual:  # A fall keeps its true cost, so long as it is no saving.
            totals[episodes.fell] = np.maximum(totals[episodes.fell], totals[held].max())
        return (totals * draw.weights)[draw.played]

    def prefers(self, challenger: Policy, holder: Policy, most: int) -> bool:
        """Return whether a challenger costs measurably less, in at most so many paired episodes.

        The episodes come in growing rounds, and end early only on overwhelming evidence.
        """
        savings: list[float] = []
        try:
            while len(savings) < most:
                count = min(max(2, len(savings) // 4), 32)
                draw = self.draw(holder, count, self.runner.horizon)
                old, new = (self.totals(self.play(x, draw), draw) for x in (holder, challenger))
                savings += (old - new).tolist()
                chance = _chance_of_saving(savings)
                if (
                    len(savings) >= (4 if self.shortcut is None else 30)
                    and not 1e-3 < chance < 0.999
                ):
                    break
        except OutOfSteps:
            pass
        return _chance_of_saving(savings) > _CONFIDENCE


def _chance_of_saving(savings: list[float]) -> float:
    """Return one less the p-value of a one-sided t-test; zero if nothing differs."""
    if len(savings) < 2 or not any(savings):
        return 0.0
    count, mean = len(savings), float(np.mean(savings))
    error = np.std(savings, ddof=1) / math.sqrt(count) + 1e-300
    # Hall's correction for skew, as much of a saving or a loss comes from rare falls.
    t, skew = mean / error, np.mean((np.subtract(savings, mean) / error) ** 3) / count**2
    return float(scipy.special.stdtr(count - 1, t + skew * (1 / 6 + t**2 / 3 + skew * t**3 / 27)))

"""Episodes of a Python simulator, one at a time. It follows `stepping.tick`, with nothing compiled.

Every step of a Gymnasium environment comes through here, so tests on a few numbers are made in
Python, which is quicker at them than NumPy, and records that can wait are made at the batch's end.
"""

from array import array
from collections.abc import Callable
from math import hypot, inf, sqrt
from typing import Any

import numpy as np

from gainsmith.arrays import Array
from gainsmith.errors import InputError
from gainsmith.policies.act import STACKED, layers_of
from gainsmith.policies.policy import hidden_term, signals_of
from gainsmith.sampled.episodes import Episodes
from gainsmith.sampled.stepping import (
    BROKEN,
    CAPPED,
    ESCAPED,
    LARGEST,
    RUNNING,
    SETTLED,
    TERMINATED,
    TRUNCATED,
)

STEP = "observation, reward, terminated, truncated, info"


def returned(call: str, values: Any, names: str) -> Any:
    """Return what a call gave, if it is a tuple with so many names."""
    if not isinstance(values, tuple) or len(values) != names.count(",") + 1:
        raise InputError(f"{call} returned {values!r:.80}; expected Gymnasium's ({names})")
    return values


def play_in_turn(
    reset: Callable[[int], Array],
    step: Callable[[Array], Any],
    episodes: Episodes,
    allowance: int,
    dtype: Any = np.float64,
) -> None:
    """Play the episodes until they end or the allowance of steps does.

    `reset` takes an episode's place in its batch. `step` is Gymnasium's, and takes this dtype.
    """
    player, caps = _Player(episodes, step, dtype), episodes.caps.tolist()
    skips = any(caps)  # Otherwise the starts are what is wanted.
    for index, cap in enumerate(caps):
        if skips and not cap:
            episodes.endings[index] = CAPPED
            continue
        episodes.resets += 1
        length, ending = player.play(index, reset(episodes.first + index), cap, allowance)
        if ending in (BROKEN, RUNNING):
            break
        allowance -= length
    player.record()


class _Player:
    """Holds a row for each step, on which one matrix product gives the linear part of the law."""

    def __init__(self, episodes: Episodes, step: Callable[[Array], Any], dtype: Any) -> None:
        self.episodes, self.step, self.dtype = episodes, step, np.dtype(dtype)
        policy, variants = episodes.policy, episodes.parameters
        p, m, d, kind, hidden, _ = policy.form
        # If nothing else needs the signals, the gain acts on the observation itself.
        self.direct = kind == STACKED and d == p and not hidden and not len(episodes.guard.root)
        K, trim = variants[:, : m * d].reshape(-1, m, d), variants[:, m * d : m * (d + 1)]
        self.laws = np.zeros((len(K), m, p + d * (not self.direct) + m))
        self.laws[..., -m - d : -m], self.laws[..., -m:] = -K, np.eye(m)
        self.rows = np.zeros((len(episodes), len(episodes.board), self.laws.shape[2]))
        offsets = trim + K @ policy.centre if self.direct else trim
        np.add(episodes.noise, offsets[:, None], out=self.rows[:, :-1, -m:])
        self.actions, self.rewards = array("d"), array("d")
        low, high = policy.limits.tolist()
        self.within = max(low), min(high)

    def play(self, index: int, observation: Array, cap: int, allowance: int) -> tuple[int, int]:
        """Play one episode, and return its length and ending."""
        episodes, step, lifts, (low, high) = self.episodes, self.step, not self.direct, self.within
        policy, (guard, floor), own = episodes.policy, episodes.guard, index % len(self.laws)
        (p, m, _, _, hidden, _), (lowest, highest) = policy.form, policy.limits
        layers: Any = hidden and layers_of(policy.form, episodes.parameters[own])
        law, room, rows = self.laws[own].dot, min(-low, high), self.rows[index]
        keep_action, keep_reward, few = self.actions.fromlist, self.rewards.append, p <= 16
        dtype, stop = None if self.dtype == np.float64 else self.dtype, min(cap, allowance)
        t, ending, reward, terminated, truncated = 0, RUNNING, 0.0, False, False
        signals: Any = None
        values: Any = None
        try:
            for row, seen in zip(rows, rows[:, :p], strict=True):
                try:
                    seen[...] = observation
                except ValueError:
                    seen[...] = np.ravel(observation)
                size = hypot(*seen.tolist()) if few else sqrt(seen.dot(seen))
                if not (size <= LARGEST and -inf < reward < inf):
                    ending = BROKEN if np.isnan(seen).any() or np.isnan(reward) else ESCAPED
                    break
                if lifts:
                    row[p:-m] = signals = signals_of(policy, seen, (signals, values) if t else None)
                if terminated or truncated or t == cap:
                    ending = TERMINATED if terminated else TRUNCATED if truncated else CAPPED
                    break
                if lifts and t and len(guard):
                    level = hypot(*guard.dot(signals).tolist())
                    if level > 1.0 or level * level < floor:
                        ending = ESCAPED if level > 1.0 else SETTLED
                        break
                if t == stop:
                    break
                action = law(row)
                if hidden:
                    action += hidden_term(policy.form, layers, signals)
                values = action.tolist()
                if hypot(*values) > room and (min(values) < low or max(values) > high):
                    values = (action := np.minimum(np.maximum(action, lowest), highest)).tolist()
                if dtype is not None:
                    values = (action := action.astype(dtype)).tolist()
                keep_action(values)
                t += 1  # First, so that a step that raises is counted.
                outcome = step(action)
                if type(outcome) is not tuple or len(outcome) != 5:
                    returned("step", outcome, STEP)
                observation, reward, terminated, truncated, _ = outcome
                if not isinstance(reward, float):
                    reward = np.asarray(reward).item() + 0.0
                keep_reward(reward)
        finally:
            episodes.status[index, 1:] = t, ending
        return t, ending

    def record(self) -> None:
        """Write what was played to the episodes."""
        episodes, (p, m, d, _, _, _) = self.episodes, self.episodes.policy.form
        board, live = episodes.board, episodes.live
        episodes.actions[live] = np.frombuffer(self.actions).reshape(-1, m)
        episodes.costs[live] = -np.frombuffer(self.rewards)
        board[:, : self.rows.shape[2] - m] = self.rows[..., :-m].transpose(1, 2, 0)
        if self.direct:
            signals = np.subtract(
                board[:, :p], episodes.policy.centre[:, None], board[:, p : p + d]
            )
            # Without a guard, an episode escapes only by an observation that is not to be used.
            ends = episodes.lengths + (episodes.endings != ESCAPED)
            for index in np.flatnonzero(ends < len(board)):
                signals[ends[index] :, :, index] = 0.0

"""Steps as flat rows, from episodes or from a user's log."""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from gainsmith.arrays import Array, BoolArray, IntArray
from gainsmith.errors import InputError
from gainsmith.problem.inputs import MAX_ENTRY, MAX_NUMBERS, declared_shape
from gainsmith.sampled.episodes import Episodes
from gainsmith.sampled.simulator import action_limits
from gainsmith.sampled.sources import Spaces
from gainsmith.sampled.stepping import LARGEST, TERMINATED

MAX_LOG_ROWS = 10_000_000


class Transitions(NamedTuple):
    """A row for each step, in order of time. `age` counts the episode's earlier steps."""

    observations: Array
    actions: Array
    following: Array
    costs: Array
    age: IntArray
    terminal: BoolArray
    dither: Array
    """The part of the action that was random, and so owes nothing to sensor noise."""

    @property
    def starts(self) -> Array:
        """Each episode's first observation."""
        return self.observations[self.age == 0]

    @classmethod
    def of(cls, episodes: Episodes) -> "Transitions":
        """Return the steps of some episodes, but for any that overflowed."""
        seen, taken = episodes.observations, episodes.live
        if not (np.abs(seen).max() <= LARGEST and np.abs(episodes.costs).max() < 1e100):
            taken = (
                taken & (np.abs(seen[:, 1:]).max(2) <= LARGEST) & (np.abs(episodes.costs) < 1e100)
            )
        episode, age = taken.nonzero()
        last = (age + 1) == (episodes.lengths * (episodes.endings == TERMINATED))[episode]
        parts = seen[:, :-1], episodes.actions, seen[:, 1:], episodes.costs, episodes.noise
        observations, actions, following, costs, dither = (part[episode, age] for part in parts)
        return cls(observations, actions, following, costs, age, last, dither)

    @classmethod
    def joined(cls, parts: "list[Transitions]") -> "Transitions":
        """Return the rows of all parts."""
        return cls(*map(np.concatenate, zip(*parts, strict=True)))


@dataclass(frozen=True, init=False, eq=False, repr=False)
class Log:
    """Recorded steps to learn from, with no simulator.

    A row continues an episode if its observation equals the row before's next observation.

    Parameters
    ----------
    observations, actions, next_observations
        A row for each step. Actions are as applied, after any limits.
    costs, rewards
        One number for each step. Give one of the two, or give `learn` a `cost`.
    terminated
        True where an episode was terminated, so that the step's cost may hold a penalty.
    limits
        As for `Simulator`.
    """

    transitions: Transitions
    spaces: Spaces
    priced: bool

    def __init__(
        self,
        observations: ArrayLike,
        actions: ArrayLike,
        next_observations: ArrayLike,
        costs: ArrayLike | None = None,
        *,
        rewards: ArrayLike | None = None,
        terminated: ArrayLike | None = None,
        limits: ArrayLike | None = None,
    ) -> None:
        if costs is not None and rewards is not None:
            raise InputError("costs and rewards are both given; expected one of them")
        seen = _rows("observations", observations, None, None)
        count, p = seen.shape
        applied = _rows("actions", actions, count, None)
        following = _rows("next_observations", next_observations, count, p)
        prices, ended = np.zeros(count), np.zeros(count, bool)
        if costs is not None:
            prices = _rows("costs", costs, count, 1)[:, 0]
        if rewards is not None:
            prices = -_rows("rewards", rewards, count, 1)[:, 0]
        if terminated is not None:
            ended = _rows("terminated", terminated, count, 1)[:, 0] != 0.0
        continues = np.append(False, (seen[1:] == following[:-1]).all(1) & ~ended[:-1])
        index = np.arange(count)
        age = index - np.maximum.accumulate(np.where(continues, 0, index))
        m = applied.shape[1]
        self.__dict__.update(
            transitions=Transitions(seen, applied, following, prices, age, ended, applied),
            spaces=Spaces((p,), (m,), action_limits(limits, m), max(int(age.max()) + 1, 200)),
            priced=costs is not None or rewards is not None,
        )

    def __repr__(self) -> str:
        return f"Log({len(self.transitions.age)} steps)"


def _rows(name: str, value: Any, count: int | None, columns: int | None) -> Array:
    shape = declared_shape(value) or (1,)
    if shape[0] > MAX_LOG_ROWS or math.prod(shape) > MAX_NUMBERS:
        raise InputError(
            f"{name} has shape {shape}; the limit is {MAX_LOG_ROWS:,} rows and "
            f"{MAX_NUMBERS:,} numbers"
        )
    try:
        array = np.asarray(value)
    except ValueError:
        raise InputError(f"{name} is ragged; expected rows of equal length") from None
    if array.dtype.kind not in "biuf" or array.ndim not in (1, 2) or not array.size:
        raise InputError(
            f"{name} has shape {array.shape} and type {array.dtype}; "
            "expected a row of real numbers for each step"
        )
    rows: Array = array.reshape(len(array), -1).astype(np.float64)
    expected = count or len(rows), columns or rows.shape[1]
    if rows.shape != expected:
        raise InputError(f"{name} has shape {array.shape}; expected {expected}, a row a step")
    for i, j in np.argwhere(~(np.abs(rows) <= MAX_ENTRY))[:1]:
        raise InputError(f"{name}[{i}, {j}] is {rows[i, j]}; expected a finite number")
    return rows

"""What every kind of simulator provides, and the two ways in which Python drives one."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from gainsmith.arrays import Array, BoolArray
from gainsmith.errors import InputError
from gainsmith.sampled import stepping
from gainsmith.sampled.episodes import Episodes
from gainsmith.sampled.stepping import ENDING, LENGTH, RUNNING, TERMINATED, TRUNCATED

MAX_SIGNALS = 500
"""The most observations, inputs or features."""


@dataclass(frozen=True, eq=False)
class Spaces:
    """What a simulator takes and gives. The horizon is None where it is not declared."""

    observation_shape: tuple[int, ...]
    action_shape: tuple[int, ...]
    limits: Array
    horizon: int | None
    dt: float | None = None

    def __post_init__(self) -> None:
        for name, size in (("observations", self.observations), ("inputs", self.inputs)):
            if not 0 < size <= MAX_SIGNALS:
                raise InputError(
                    f"the simulator has {size:,} {name}; expected from 1 to {MAX_SIGNALS}"
                )

    @property
    def observations(self) -> int:
        """The length of an observation."""
        return int(np.prod(self.observation_shape))

    @property
    def inputs(self) -> int:
        """The length of an action."""
        return self.limits.shape[1]


class Source(Protocol):
    """A simulator. The same seed and count give the same starts."""

    @property
    def spaces(self) -> Spaces:
        """What it takes and gives."""

    @property
    def width(self) -> int:
        """How many episodes must run together."""

    def fill(self, episodes: Episodes, seed: int, allowance: int) -> None:
        """Play the episodes, within an allowance of steps."""


def generators(seed: int) -> tuple[np.random.Generator, np.random.Generator]:
    """Return streams for the starts and for the steps, so that neither shifts the other."""
    return np.random.default_rng([seed, 0]), np.random.default_rng([seed, 1])


def ending_of(terminated: Any, truncated: Any) -> int:
    """Return the ending that Gymnasium's two flags mean."""
    return TERMINATED if terminated else TRUNCATED if truncated else RUNNING


def feature_writer(features: Callable[[Array], Any] | None) -> Callable[[Array, int, int], None]:
    """Return a function that writes a row's features, if the policy has any."""

    def lift(row: Array, p: int, d: int) -> None:
        if features is not None:
            row[p : p + d] = np.ravel(features(row[:p].copy()))

    return lift


def play_in_python(
    begin: Any, advance: Any, data: Any, episodes: Episodes, seed: int, allowance: int
) -> None:
    """Play episodes one at a time."""
    lift = feature_writer(episodes.policy.features)
    stepping.play.py_func(  # type: ignore[attr-defined]
        *(begin, advance, lift, stepping.tick_one, data, *generators(seed)),
        *(*episodes.arguments(), episodes.tape, episodes.status, allowance),
    )


def play_together(
    advance: Callable[[Array, BoolArray], tuple[Array, Array, BoolArray, BoolArray]],
    episodes: Episodes,
    first: int,
    seen: Array,
    allowance: int,
    idle_lanes_step: bool,
) -> int:
    """Play episodes in lockstep from their first observations, and return the steps taken.

    `advance` takes the actions of the running episodes and where they are, and returns their
    observations, costs, and whether they terminated and were truncated.
    """
    count, (p, m, d) = len(seen), episodes.policy.form[:3]
    tape, status = episodes.tape[first : first + count], episodes.status[first : first + count]
    arguments: Any = (*episodes.arguments(), episodes.tape, episodes.status, first, count)
    features, running, spent, t = episodes.policy.features, np.ones(count, bool), 0, 0
    lift = feature_writer(features)
    tape[:, 0, :p] = seen
    while True:
        for lane in () if features is None else np.flatnonzero(running):
            lift(tape[lane, t], p, d)
        active = stepping.tick(*arguments)
        price = len(seen) if idle_lanes_step else active
        if not active or spent + price > allowance or (status[:, ENDING] == stepping.BROKEN).any():
            return spent
        running = status[:, ENDING] == RUNNING
        lanes: Any = slice(None) if active == count else running
        spent, episodes.idle_steps = spent + price, episodes.idle_steps + price - active
        status[lanes, LENGTH] = t + 1
        following, costs, ended, cut = advance(tape[lanes, t, p + d : p + d + m], running)
        tape[lanes, t + 1, :p], tape[lanes, t, -1] = following, costs
        status[lanes, ENDING] = np.where(ended, TERMINATED, np.where(cut, TRUNCATED, RUNNING))
        t += 1

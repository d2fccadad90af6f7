"""What every kind of simulator provides, and the loop for those that step many episodes at once."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from gainsmith.arrays import Array, BoolArray
from gainsmith.errors import InputError
from gainsmith.policies.policy import Policy, signals_of
from gainsmith.sampled.episodes import Episodes
from gainsmith.sampled.stepping import ENDING, LENGTH, RUNNING, TERMINATED, TRUNCATED, tick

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
        return math.prod(self.observation_shape)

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

    def separable(self, policy: Policy) -> bool:
        """Return whether episodes are played one at a time, each from its own seed."""

    def fill(self, episodes: Episodes, seed: int, allowance: int) -> None:
        """Play the episodes, within an allowance of steps."""


def generators(seed: int) -> tuple[np.random.Generator, np.random.Generator]:
    """Return streams for the starts and for the steps, so that neither shifts the other."""
    return np.random.default_rng([seed, 0]), np.random.default_rng([seed, 1])


def quick_normals(rng: np.random.Generator, shape: tuple[int, ...]) -> Array:
    """Return standard normal draws, by Box and Muller's method in single precision.

    NumPy's vector sines make it four times as fast as its own. No draw passes 6.8.
    """
    size = math.prod(shape)
    bits = rng.bit_generator.random_raw((size + 1) // 2).view(np.uint32)
    lengths, angles = ((bits.astype(np.float32) + 0.5) * 2.0**-32).reshape(2, -1)
    lengths, angles = np.sqrt(-2.0 * np.log(lengths)), math.tau * angles
    draws = np.concatenate([lengths * np.cos(angles), lengths * np.sin(angles)], dtype=np.float64)
    return draws[:size].reshape(shape)


def play_together(
    advance: Callable[[Array, BoolArray], tuple[Array, Array, BoolArray, BoolArray]],
    episodes: Episodes,
    seen: Array,
    allowance: int,
    idle_lanes_step: bool = False,
) -> None:
    """Play episodes in lockstep from their first observations.

    `advance` takes the actions of the running episodes and where they are, and returns their
    observations, costs, and whether they terminated and were truncated.
    """
    policy, rules, tape, status = episodes.policy, episodes.rules(), episodes.tape, episodes.status
    (p, m, d), count = policy.form[:3], len(episodes)
    lanes: Any = slice(None)
    for t in range(tape.shape[1]):
        tape[lanes, t, :p] = seen
        if policy.features is not None:
            tape[lanes, t, p : p + d] = signals_of(policy, tape[lanes, t, :p], None)
        active = tick(rules, episodes.board, status, t)
        price = count if idle_lanes_step else active
        if not active or price > allowance:
            return
        running = status[:, ENDING] == RUNNING
        lanes = slice(None) if active == count else running
        allowance, episodes.idle_steps = allowance - price, episodes.idle_steps + price - active
        status[lanes, LENGTH] = t + 1  # First, so that a step that raises is counted.
        seen, tape[lanes, t, -1], ended, cut = advance(tape[lanes, t, p + d : p + d + m], running)
        status[lanes, ENDING] = np.where(ended, TERMINATED, np.where(cut, TRUNCATED, RUNNING))

"""A simulator made of plain functions."""

import math
from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from gainsmith.arrays import Array, BoolArray
from gainsmith.errors import InputError
from gainsmith.policies.policy import Policy
from gainsmith.problem.inputs import MAX_ENTRY, count, declared_shape, number, real_array
from gainsmith.sampled.episodes import Episodes
from gainsmith.sampled.in_turn import play_in_turn
from gainsmith.sampled.jitted import all_jitted, compiled_player
from gainsmith.sampled.sources import MAX_SIGNALS, Spaces, generators, play_together

MAX_HORIZON = 1_000_000


class Simulator:
    """A simulator made of plain functions. If all are Numba functions, rollouts run compiled.

    Parameters
    ----------
    step
        `step(state, u, rng)` returns `(state, cost)` or `(state, cost, terminated)`.
    reset
        `reset(rng)` returns a state. Draw all noise from `rng`, a NumPy generator.
    observe
        `observe(state, rng)` returns what the policy sees. By default, the state.
    limits
        `(lowest, highest)` action, or one number for plus and minus. Each is a scalar or a vector.
    inputs
        The length of an action, if the limits do not show it. 1 by default.
    horizon
        The steps in a full episode.
    batched
        Whether the functions take and return a row for each of many states. `reset` is then
        `reset(rng, count)`.
    dt
        The time that a step stands for, which is recorded in the result.

    Examples
    --------
    >>> def step(x, u, rng):
    ...     return 1.1 * x + u, x @ x + u @ u
    >>> Simulator(step, lambda rng: rng.normal(size=1), limits=2, horizon=50)
    Simulator(1 input, 50 steps)
    """

    width = 1

    def __init__(
        self,
        step: Callable[..., Any],
        reset: Callable[..., Any],
        *,
        observe: Callable[..., Any] | None = None,
        limits: ArrayLike | None = None,
        inputs: int | None = None,
        horizon: int = 200,
        batched: bool = False,
        dt: float | None = None,
    ) -> None:
        for name, function in (("step", step), ("reset", reset), ("observe", observe or step)):
            if not callable(function):
                raise InputError(f"{name} is {function!r:.60}; expected a function")
        self.step, self.reset, self.observe, self.batched = step, reset, observe, bool(batched)
        self.limits = action_limits(limits, inputs)
        self.horizon = count("horizon", horizon, 1, MAX_HORIZON)
        self.dt = dt and number("dt", dt, "a positive time", 0.0, MAX_ENTRY)
        self._players: dict[Any, Any] = {}

    def __repr__(self) -> str:
        m = self.limits.shape[1]
        return f"Simulator({m} input{'s' * (m != 1)}, {self.horizon} steps)"

    @cached_property
    def spaces(self) -> Spaces:
        """The sizes, which one reset shows."""
        rng = np.random.default_rng(0)
        try:
            state = self.reset(rng, 2) if self.batched else self.reset(rng)
            seen = state if self.observe is None else self.observe(state, rng)
        except TypeError as error:
            expected = "reset(rng, count)" if self.batched else "reset(rng)"
            raise InputError(f"{error}; expected {expected} and observe(state, rng)") from error
        seen = real_array("the first observation", seen)
        if self.batched and seen.shape[:1] != (2,):
            raise InputError(f"reset(rng, 2) gave observations of shape {seen.shape}; expected 2")
        shape = seen.shape[self.batched :]
        return Spaces(shape, self.limits.shape[1:], self.limits, self.horizon, self.dt)

    def separable(self, policy: Policy) -> bool:
        """Return whether episodes run one at a time in Python, and so each from its own seed."""
        return not (
            self.batched or all_jitted(self.step, self.reset, self.observe, policy.features)
        )

    def fill(self, episodes: Episodes, seed: int, allowance: int) -> None:
        """Play the episodes, within an allowance of steps."""
        if self.separable(episodes.policy):
            return self._fill_apart(episodes, seed, allowance)
        episodes.resets += len(episodes)
        if self.batched:
            return self._fill_together(episodes, seed, allowance)
        if (features := episodes.policy.features) not in self._players:
            self._players[features] = compiled_player(self.step, self.reset, self.observe, features)
        self._players[features](episodes, seed, allowance)

    def _fill_apart(self, episodes: Episodes, seed: int, allowance: int) -> None:
        observe, size = self.observe or (lambda state, rng: state), self.spaces.observations
        state: Any = None
        rng: Any = None

        def reset(index: int) -> Array:
            nonlocal state, rng
            state = self.reset(rng := np.random.default_rng([seed, index]))
            return np.ravel(observe(state, rng))

        def step(action: Array) -> tuple[Array, float, bool, bool, None]:
            nonlocal state
            state, cost, ended = _outcome(self.step(state, action, rng))
            seen, costs = np.asarray(observe(state, rng)).ravel(), np.asarray(cost)
            if seen.size != size or costs.size != 1:
                raise InputError(
                    f"step gave an observation of {seen.size} numbers and a cost of "
                    f"{costs.size}; expected {size}, as from reset, and 1"
                )
            return seen, -costs.item(), ended, False, None

        play_in_turn(reset, step, episodes, allowance)

    def _fill_together(self, episodes: Episodes, seed: int, allowance: int) -> None:
        (starts, rng), total = generators(seed), len(episodes)
        states = np.array(self.reset(starts, total), np.float64)

        def observe(states: Array) -> Array:
            seen = states if self.observe is None else self.observe(states, rng)
            return np.reshape(seen, (len(states), -1))

        def advance(actions: Array, running: BoolArray) -> Any:
            following, costs, ended = _outcome(self.step(states[running], actions.copy(), rng))
            shape = len(actions), *states.shape[1:]
            if np.shape(following) != shape or np.size(costs) != len(actions):
                raise InputError(
                    f"step gave states of shape {np.shape(following)} and {np.size(costs)} costs "
                    f"for {len(actions)} actions; expected a state and a cost for each"
                )
            states[running] = following
            return observe(following), np.ravel(costs), np.ravel(ended), False

        play_together(advance, episodes, observe(states), allowance)


def action_limits(limits: Any, inputs: int | None) -> Array:
    """Return the lowest and highest actions as two rows."""
    expected = "one number, or (lowest, highest) with each a number or a vector"
    if math.prod(declared_shape(limits)) > 2 * MAX_SIGNALS:
        raise InputError(f"limits is for more than {MAX_SIGNALS} inputs, which is the limit")
    try:
        pair = limits if np.iterable(limits) else (-np.inf, np.inf) if limits is None else None
        low, high = (-limits, limits) if pair is None else pair
        rows = np.array(np.broadcast_arrays(np.ravel(low), np.ravel(high)), np.float64)
    except (TypeError, ValueError):
        raise InputError(f"limits is {limits!r:.60}; expected {expected}") from None
    if not (rows[0] < rows[1]).all():
        raise InputError(f"limits is {limits!r:.60}; expected {expected}, the lowest first")
    m = rows.shape[1] if inputs is None else count("inputs", inputs, 1, MAX_SIGNALS)
    if rows.shape[1] not in (1, m):
        raise InputError(f"limits has {rows.shape[1]} entries, but there are {m} inputs")
    return rows * np.ones(m)


def _outcome(outcome: Any) -> tuple[Any, Any, Any]:
    if not isinstance(outcome, tuple) or len(outcome) not in (2, 3):
        raise InputError(
            f"step returned {outcome!r:.80}; expected (state, cost) or (state, cost, terminated)"
        )
    return outcome[0], outcome[1], outcome[2] if len(outcome) > 2 else False

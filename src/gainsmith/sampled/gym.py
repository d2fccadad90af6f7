"""Gymnasium environments, single and vector, as sources of episodes."""

from collections.abc import Callable
from typing import Any

import numpy as np

from gainsmith.arrays import Array, BoolArray
from gainsmith.errors import InputError
from gainsmith.extras import optional
from gainsmith.sampled.episodes import Episodes
from gainsmith.sampled.sources import Spaces, ending_of, play_in_python, play_together
from gainsmith.sampled.stepping import CAP

_SEEDS = 2**31  # Some environments hand their seed to a generator that takes no more.


def make(name: str) -> Any:
    """Return the environment that an id names."""
    gymnasium = optional("gymnasium")
    try:
        return gymnasium.make(name)
    except (gymnasium.error.Error, ImportError, ValueError) as error:
        raise InputError(f"the environment {name!r} cannot be made: {error}") from None


def _spaces(env: Any, observation: Any, action: Any, horizon: int | None) -> Spaces:
    if not hasattr(action, "low") or np.dtype(action.dtype).kind != "f":
        raise InputError(
            f"the action space is {action!r:.80}; expected a Box of real numbers. "
            "Discrete actions are not supported"
        )
    if not hasattr(observation, "low"):
        raise InputError(
            f"the observation space is {observation!r:.80}; expected a Box. "
            "gymnasium.wrappers.FlattenObservation makes one"
        )
    limits = np.array([np.ravel(action.low), np.ravel(action.high)], np.float64)
    limits = np.where(np.abs(limits) < 1e30, limits, np.copysign(np.inf, limits))
    dt = getattr(getattr(env, "unwrapped", env), "dt", None)
    dt = float(dt) if isinstance(dt, float) and dt > 0.0 else None
    return Spaces(observation.shape, action.shape, limits, horizon, dt)


def _declared_horizon(env: Any) -> int | None:
    spec = getattr(env, "spec", None)
    declared = getattr(spec, "max_episode_steps", None)
    while declared is None and hasattr(env, "env"):  # A TimeLimit with no registered spec.
        declared, env = vars(env).get("_max_episode_steps"), env.env
    return getattr(spec, "kwargs", {}).get("max_episode_steps", declared)


def _returned(call: str, values: Any, names: str) -> Any:
    if not isinstance(values, tuple) or len(values) != names.count(",") + 1:
        raise InputError(f"{call} returned {values!r:.80}; expected Gymnasium's ({names})")
    return values


def _stepper(env: Any) -> Callable[[Any], Any]:
    names = "observation, reward, terminated, truncated, info"

    def step(action: Any) -> Any:
        values = env.step(action)
        sound = type(values) is tuple and len(values) == 5  # Every step comes here.
        return values if sound else _returned("step", values, names)

    return step


def _reset(env: Any, **keywords: Any) -> Any:
    return _returned("reset", env.reset(**keywords), "observation, info")[0]


class SingleEnvironment:
    """One environment. Each episode has a seed of its own."""

    width = 1

    def __init__(self, env: Any) -> None:
        self._env, self._dtype = env, env.action_space.dtype
        self.spaces = _spaces(env, env.observation_space, env.action_space, _declared_horizon(env))

    def separable(self, policy: Any) -> bool:
        """Return True: any episode can be played apart from the others."""
        return True

    def fill(self, episodes: Episodes, seed: int, allowance: int) -> None:
        """Play the episodes, within an allowance of steps."""
        step, shape, dtype = _stepper(self._env), self.spaces.action_shape, self._dtype
        skips = episodes.status[:, CAP].any()  # Otherwise the starts are what is wanted.

        def begin(data: None, starts: Any, rng: Any, index: int, seen: Array) -> None:
            if skips and not episodes.status[index, CAP]:
                return
            episodes.resets += 1
            observation = np.ravel(_reset(self._env, seed=(seed + index) % _SEEDS))
            if observation.size != seen.size:
                raise InputError(
                    f"reset gave {observation.size} numbers; the observation space has {seen.size}"
                )
            seen[:] = observation

        def advance(data: None, state: None, action: Array, rng: Any, seen: Array) -> Any:
            applied = action.astype(dtype)
            action[:] = applied
            observation, reward, terminated, truncated, _ = step(applied.reshape(shape))
            seen[:] = np.asarray(observation).ravel()
            reward = reward.item() if isinstance(reward, np.ndarray) else reward
            return None, -reward, ending_of(terminated, truncated)

        play_in_python(begin, advance, None, episodes, seed, allowance)


class VectorEnvironment:
    """A vector environment, whose members start together. Their own resets are not used."""

    def __init__(self, env: Any) -> None:
        self._env, self.width = env, env.num_envs
        self._dtype, horizon = env.single_action_space.dtype, _declared_horizon(env)
        if horizon is None and hasattr(env.unwrapped, "get_attr"):
            horizon = getattr(env.unwrapped.get_attr("spec")[0], "max_episode_steps", None)
        self.spaces = _spaces(env, env.single_observation_space, env.single_action_space, horizon)
        mode = env.metadata.get("autoreset_mode")
        self._manual = getattr(mode, "value", mode) == "Disabled"

    def fill(self, episodes: Episodes, seed: int, allowance: int) -> None:
        """Play the episodes, whose count is a multiple of the width, within an allowance."""
        step, width = _stepper(self._env), self.width
        resting = np.clip(0.0, *self.spaces.limits).astype(self._dtype)

        def advance(actions: Array, running: BoolArray) -> Any:
            applied = np.tile(resting, (width, 1))
            applied[running] = actions
            seen, rewards, ended, cut, info = step(applied.reshape(-1, *self.spaces.action_shape))
            seen, over = np.array(seen, np.float64).reshape(width, -1), np.logical_or(ended, cut)
            for lane in np.flatnonzero(over):
                episodes.resets += 1
                if "final_obs" in info:  # It was reset in this same step.
                    seen[lane] = np.ravel(info["final_obs"][lane])
            if self._manual and over.any():
                self._env.reset(options={"reset_mask": over})
            return seen[running], -np.asarray(rewards)[running], ended[running], cut[running]

        for first in range(0, len(episodes.tape), width):
            episodes.resets += width
            seen = np.reshape(_reset(self._env, seed=(seed + first) % _SEEDS), (width, -1))
            allowance -= play_together(advance, episodes, first, seen, allowance, True)
            if not episodes.endings[first : first + width].all():
                return

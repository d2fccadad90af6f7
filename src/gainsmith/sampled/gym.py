"""Gymnasium environments, single and vector, as sources of episodes."""

from typing import Any

import numpy as np

from gainsmith.arrays import Array, BoolArray
from gainsmith.errors import InputError
from gainsmith.extras import optional
from gainsmith.policies.policy import Policy
from gainsmith.sampled.episodes import Episodes
from gainsmith.sampled.in_turn import STEP, play_in_turn, returned
from gainsmith.sampled.sources import Spaces, play_together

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


def _reset(env: Any, seed: int) -> Any:
    return returned("reset", env.reset(seed=seed % _SEEDS), "observation, info")[0]


class SingleEnvironment:
    """One environment. Each episode has a seed of its own."""

    width = 1

    def __init__(self, env: Any) -> None:
        self._env, self._dtype = env, env.action_space.dtype
        self.spaces = _spaces(env, env.observation_space, env.action_space, _declared_horizon(env))

    def separable(self, policy: Policy) -> bool:
        """Return True: any episode can be played apart from the others."""
        return True

    def fill(self, episodes: Episodes, seed: int, allowance: int) -> None:
        """Play the episodes, within an allowance of steps."""
        env, shape, size = self._env, self.spaces.action_shape, self.spaces.observations

        def reset(index: int) -> Array:
            seen = np.ravel(_reset(env, seed + index))
            if seen.size != size:
                raise InputError(
                    f"reset gave {seen.size} numbers; the observation space has {size}"
                )
            return seen

        step = env.step if len(shape) == 1 else lambda action: env.step(action.reshape(shape))
        play_in_turn(reset, step, episodes, allowance, self._dtype)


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

    def separable(self, policy: Policy) -> bool:
        """Return False: the members share their seed."""
        return False

    def fill(self, episodes: Episodes, seed: int, allowance: int) -> None:
        """Play the episodes, whose count is a multiple of the width, within an allowance."""
        env, width, shape = self._env, self.width, self.spaces.action_shape
        resting = np.clip(0.0, *self.spaces.limits).astype(self._dtype)

        def advance(actions: Array, running: BoolArray) -> Any:
            applied = np.tile(resting, (width, 1))
            applied[running] = actions
            seen, rewards, ended, cut, info = returned(
                "step", env.step(applied.reshape(-1, *shape)), STEP
            )
            seen, over = np.array(seen, np.float64).reshape(width, -1), np.logical_or(ended, cut)
            for lane in np.flatnonzero(over):
                episodes.resets += 1
                if "final_obs" in info:  # It was reset in this same step.
                    seen[lane] = np.ravel(info["final_obs"][lane])
            if self._manual and over.any():
                env.reset(options={"reset_mask": over})
            return seen[running], -np.asarray(rewards)[running], ended[running], cut[running]

        for first in range(0, len(episodes), width):
            part = episodes.part(slice(first, first + width))
            try:
                seen = np.reshape(_reset(env, seed + first), (width, -1))
                play_together(advance, part, seen, allowance, idle_lanes_step=True)
            finally:
                episodes.absorb(first, part.board, part.status, width)
                episodes.idle_steps += part.idle_steps
            allowance -= int(part.lengths.sum()) + part.idle_steps
            if not part.endings.all():
                return

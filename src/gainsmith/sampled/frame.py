"""Coordinates for fitting: centred on the operating point, scaled, and free of redundancy."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from gainsmith.arrays import Array, IntArray
from gainsmith.policies.policy import Policy
from gainsmith.sampled.redundancy import clocks, independent
from gainsmith.sampled.regression import quantile
from gainsmith.sampled.transitions import Transitions

_EARLY = 10  # Scales come from these first steps, which the policy has had no time to quieten.


@dataclass(frozen=True)
class Frame:
    """The kept observations, and the centres and scales of all observations and inputs."""

    kept: IntArray
    free: IntArray
    """Dropped observations that may count up for ever: clocks, and positions that do not matter."""
    setpoint: Array
    trim: Array
    scale: Array
    input_scale: Array
    limits: Array
    span: Array
    """The range of each observation in the data."""

    def seen(self, observations: Array) -> Array:
        """Return observations in this frame."""
        return (observations[..., self.kept] - self.setpoint[self.kept]) / self.scale[self.kept]

    def applied(self, actions: Array) -> Array:
        """Return actions in this frame."""
        return (actions - self.trim) / self.input_scale

    def stacked(self, data: Transitions, rows: IntArray, memory: int) -> Array:
        """Return these rows' signals: the observation, then each past observation and action."""
        seen, applied = self.seen(data.observations), self.applied(data.actions)
        past = [part[rows - lag] for lag in range(1, memory + 1) for part in (seen, applied)]
        return np.hstack([seen[rows], *past])

    def raw(self, gain: Array) -> Array:
        """Return what acts on a policy's signals as this matrix acts on the frame's."""
        p, m = len(self.scale), len(self.trim)
        memory = (gain.shape[1] - len(self.kept)) // (len(self.kept) + m)
        step = np.append(self.kept, p + np.arange(m))
        columns = np.concatenate([self.kept, *(p + lag * (p + m) + step for lag in range(memory))])
        scales = np.append(self.scale, np.tile(np.append(self.scale, self.input_scale), memory))
        wide = np.zeros((len(gain), len(scales)))
        wide[:, columns] = gain / scales[columns]
        return wide

    def policy(self, K: Array, state: Array, action: Array) -> Policy:
        """Return `u = action - K (z - state)` in the simulator's units."""
        setpoint, trim = self.setpoint.copy(), self.trim + self.input_scale * action
        setpoint[self.kept] += self.scale[self.kept] * state[: len(self.kept)]
        # Rounding would otherwise show as a set point of 1e-17.
        setpoint[np.abs(setpoint) < 1e-9 * self.scale] = 0.0
        trim[np.abs(trim) < 1e-9 * self.input_scale] = 0.0
        gain = self.input_scale[:, None] * self.raw(K)
        memory = (gain.shape[1] - len(setpoint)) // (len(setpoint) + len(trim))
        centre = np.append(setpoint, np.tile(np.append(setpoint, trim), memory))
        return Policy.affine(gain, trim, centre, len(setpoint), self.limits)


class Bearings(NamedTuple):
    """What a fit takes over from the one before.

    The operating point, whether episodes have failed, and the least scale of each observation.
    """

    setpoint: Array
    trim: Array
    fell: bool = False
    least: Array | float = 0.0


def frame_about(data: Transitions, bearings: Bearings, limits: Array) -> Frame:
    """Return a frame about an operating point, brought within the range of the data."""
    seen = np.vstack([data.observations, data.following])
    setpoint = np.clip(bearings.setpoint, seen.min(0), seen.max(0))
    trim = np.clip(bearings.trim, data.actions.min(0), data.actions.max(0))
    early = data.age < _EARLY
    early |= early.sum() < 3 * _EARLY
    scale = _size(seen[np.tile(early, 2)] - setpoint, seen - setpoint)
    input_scale = _size(data.actions[early] - trim, data.actions - trim)
    scale, free = np.maximum(scale, bearings.least), clocks(data)
    kept = independent(data, setpoint, scale, free)
    return Frame(kept, free, setpoint, trim, scale, input_scale, limits, np.ptp(seen, axis=0))


def _size(early: Array, everything: Array) -> Array:
    typical, largest = quantile(np.abs(early), 0.75), np.abs(everything).max(0)
    return np.where(typical > 1e-6 * largest, typical, np.where(largest > 0.0, largest, 1.0))

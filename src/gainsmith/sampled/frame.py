"""Coordinates for fitting: centred on the operating point, scaled, and free of redundancy."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from gainsmith.arrays import Array, BoolArray, IntArray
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
        seen = (observations - self.setpoint) / self.scale
        return seen if len(self.kept) == len(self.scale) else seen.take(self.kept, -1)

    def applied(self, actions: Array) -> Array:
        """Return actions in this frame."""
        return (actions - self.trim) / self.input_scale

    def signals(self, data: Transitions, rows: IntArray, memory: int) -> Array:
        """Return these rows' observation, then each past observation and action, then action."""
        parts = []
        for lag in range(memory + 1):
            parts += [
                self.seen(data.observations[rows - lag]),
                self.applied(data.actions[rows - lag]),
            ]
        return np.concatenate([parts[0], *parts[2:], parts[1]], axis=1)

    def raw(self, gain: Array) -> Array:
        """Return what acts on a policy's signals as this matrix acts on the frame's."""
        p, m, kept = len(self.scale), len(self.trim), self.kept.tolist()
        memory = (gain.shape[1] - len(kept)) // (len(kept) + m)
        step = [*kept, *range(p, p + m)]
        columns = kept + [p + lag * (p + m) + j for lag in range(memory) for j in step]
        scales = np.concatenate([self.scale, *[self.scale, self.input_scale] * memory])
        wide = np.zeros((len(gain), len(scales)))
        wide[:, columns] = gain
        return wide / scales

    def policy(self, K: Array, state: Array, action: Array) -> Policy:
        """Return `u = action - K (z - state)` in the simulator's units."""
        setpoint, trim = self.setpoint.copy(), self.trim + self.input_scale * action
        setpoint[self.kept] += self.scale[self.kept] * state[: len(self.kept)]
        # Rounding would otherwise show as a set point of 1e-17.
        setpoint[np.abs(setpoint) < 1e-9 * self.scale] = 0.0
        trim[np.abs(trim) < 1e-9 * self.input_scale] = 0.0
        gain = self.input_scale[:, None] * self.raw(K)
        memory = (gain.shape[1] - len(setpoint)) // (len(setpoint) + len(trim))
        centre = np.concatenate([setpoint, *[setpoint, trim] * memory])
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
    # A row for each signal, as NumPy reduces short rows slowly.
    early = data.age < _EARLY
    seen, actions = np.concatenate([data.observations.T, data.following.T], axis=1), data.actions.T
    if np.count_nonzero(early) < 3 * _EARLY:
        early[:] = True
    setpoint, scale, span = _placed(seen, bearings.setpoint, np.concatenate([early, early]))
    trim, input_scale, _ = _placed(actions, bearings.trim, early)
    scale, free = np.maximum(scale, bearings.least), clocks(data)
    kept = independent(data, setpoint, scale, free)
    return Frame(kept, free, setpoint, trim, scale, input_scale, limits, span)


def _placed(values: Array, centre: Array, early: BoolArray) -> tuple[Array, Array, Array]:
    """Return each row's centre, its typical early distance from that, and its range."""
    values = np.ascontiguousarray(values)
    low, high = values.min(1), values.max(1)
    centre = np.minimum(np.maximum(centre, low), high)
    typical = quantile(np.abs(values[:, early].T - centre), 0.75)
    largest = np.maximum(high - centre, centre - low)
    size = np.where(typical > 1e-6 * largest, typical, largest + (largest == 0.0))
    return centre, size, high - low

"""Coordinates for fitting: centred on the operating point, scaled, and free of redundancy."""

from dataclasses import dataclass

import numpy as np

from gainsmith.arrays import Array, IntArray
from gainsmith.policies.policy import Policy
from gainsmith.sampled.regression import mean_square, products, solve, variance
from gainsmith.sampled.transitions import Transitions

_EARLY = 10  # Scales come from these first steps, which the policy has had no time to quieten.
_MAX_ROWS = 600


@dataclass(frozen=True)
class Frame:
    """The kept observations, and the centres and scales of all observations and inputs."""

    kept: IntArray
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


def frame_about(data: Transitions, setpoint: Array, trim: Array, limits: Array) -> Frame:
    """Return a frame about an operating point, brought within the range of the data."""
    seen = np.vstack([data.observations, data.following])
    setpoint = np.clip(setpoint, seen.min(0), seen.max(0))
    trim = np.clip(trim, data.actions.min(0), data.actions.max(0))
    early = data.age < _EARLY
    early |= early.sum() < 3 * _EARLY
    scale = _size(seen[np.tile(early, 2)] - setpoint, seen - setpoint)
    input_scale = _size(data.actions[early] - trim, data.actions - trim)
    sample = seen[:: 1 + len(seen) // _MAX_ROWS]
    kept = _independent(sample, setpoint, scale, int((data.age == 0).sum()))
    return Frame(kept, setpoint, trim, scale, input_scale, limits, np.ptp(seen, axis=0))


def _size(early: Array, everything: Array) -> Array:
    typical, largest = np.quantile(np.abs(early), 0.75, axis=0), np.abs(everything).max(0)
    return np.where(typical > 1e-6 * largest, typical, np.where(largest > 0.0, largest, 1.0))


def _independent(seen: Array, setpoint: Array, scale: Array, episodes: int) -> IntArray:
    """Return observations of which none is constant, or a function of the others."""
    seen = seen[np.unique(seen @ (1.0 / scale), return_index=True)[1]]
    varying = np.ptp(seen, axis=0) > 1e-12 * np.abs(seen).max(0)
    kept = np.flatnonzero(varying).tolist()
    squares = seen**2
    for i in kept.copy():  # Of a cosine and a sine, keep the one that moves with the angle.
        for j in np.flatnonzero(np.abs(squares + squares[:, [i]] - 1.0).max(0) < 1e-5).tolist():
            if i in kept and j in kept and i != j:
                kept.remove(i if abs(setpoint[i]) > abs(setpoint[j]) else j)
    rows = (seen - setpoint) / scale
    weights = 1.0 / (1.0 + (rows**2).sum(1)) ** 2
    ones = np.ones((len(rows), 1))

    def unexplained(index: int, terms: Array) -> float:
        target, X = rows[:, [index]], np.hstack([ones, terms])
        left = mean_square(target - X @ solve(X, target, weights), weights)
        return float(left[0] / (variance(target, weights)[0] + 1e-300))

    def others(index: int) -> Array:
        return rows[:, [j for j in kept if j != index]]

    if len(rows) > len(kept) + 2 and _is_singular(rows[:, kept], weights):
        for index in kept[:0:-1]:
            if unexplained(index, others(index)) < 1e-10:
                kept.remove(index)
    # On few episodes, which are curves, anything is a function of anything.
    while 1 < len(kept) <= 16 and episodes >= 5 and len(rows) >= 10 * len(kept):
        curved = products if len(rows) >= 2 * len(kept) * (len(kept) + 3) else np.square
        shares = [
            unexplained(j, np.hstack([x, curved(x), x**3])) for j in kept for x in [others(j)]
        ]
        index = kept[int(np.argmin(shares))]
        # A state that is merely little excited on its own is explained as well without curvature.
        if min(shares) > min(3e-4, 0.03 * unexplained(index, others(index))):
            break
        kept.remove(index)
    return np.array(kept or [0])


def _is_singular(rows: Array, weights: Array) -> bool:
    centred = (rows - weights @ rows / weights.sum()) * np.sqrt(weights)[:, None]
    values = np.linalg.svd(centred / np.linalg.norm(centred, axis=0), compute_uv=False)
    return bool(values.min(initial=1.0) < 1e-4)

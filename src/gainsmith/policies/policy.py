"""A policy with its numbers: what `learn` improves and returns."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from gainsmith.arrays import Array
from gainsmith.errors import InputError
from gainsmith.policies.act import GIVEN, SPLIT, Form, Layers, layers_of
from gainsmith.policies.reduce import Controller


@dataclass(eq=False, repr=False)
class Policy:
    """A control law. Call it with an observation, or with a row for each of several.

    Attributes
    ----------
    limits
        The lowest and highest actions, as two rows. Actions are clipped to them.
    covariance
        Of the actions that `sample` draws; None unless the policy is Gaussian.
    """

    form: Form
    parameters: Array
    centre: Array
    limits: Array
    features: Callable[[Array], ArrayLike] | None = None
    covariance: Array | None = None
    shapes: tuple[tuple[int, ...], tuple[int, ...]] | None = None
    """Of the simulator's own observation and action, where they are not vectors."""
    _last: tuple[Array, Array] | None = field(default=None, init=False)

    @classmethod
    def affine(cls, K: Array, trim: Array, centre: Array, p: int, limits: Array) -> "Policy":
        """Return `u = trim - K (z - centre)`, for p observations and as much past as K takes."""
        return cls(Form(p, *K.shape), np.append(K, trim), np.array(centre, float), limits)

    @property
    def K(self) -> Array:
        """The gain in `law`."""
        return self.layers()[0].copy()

    @property
    def trim(self) -> Array:
        """The u0 in `law`."""
        return self.layers()[1].copy()

    @property
    def setpoint(self) -> Array:
        """The y0 in `law`."""
        return self.centre[: self.form.observations].copy()

    @property
    def memory(self) -> int:
        """How many past steps the policy uses."""
        p, m, d, kind, _, _ = self.form
        return 0 if kind in (SPLIT, GIVEN) else (d - p) // (p + m)

    @property
    def law(self) -> str:
        """The control law, before the limits."""
        error = "(y - y0)" if self.centre.any() else "y"
        if self.form.kind == GIVEN:
            error = "f(y)"
        elif self.form.kind == SPLIT:
            error = f"[max({error.strip('()')}, 0); min({error.strip('()')}, 0)]"
        elif self.memory:
            error = "(z - z0)" if self.centre.any() else "z"
        law = f"u = {'u0 - ' if self.trim.any() else '-'}K {error}"
        if self.form.hidden:
            law += f" + W2 {'relu' if self.form.relu else 'tanh'}(W1 {error} + b1)"
        if self.memory:
            law += f", where z stacks y and the last {self.memory} of (y, u)"
        return law

    def layers(self) -> Layers:
        """Return K, u0, W1, b1 and W2, as views of the parameters."""
        return layers_of(self.form, self.parameters)

    def reset(self) -> None:
        """Forget the past. Call it as each episode starts, if the policy has `memory`."""
        self._last = None

    def __call__(self, observation: ArrayLike) -> Array:
        """Return the action. For a Gaussian policy, that is the mean."""
        return self._act(observation, None)

    def sample(self, observation: ArrayLike, rng: np.random.Generator) -> Array:
        """Return an action drawn from a Gaussian policy."""
        if self.covariance is None:
            raise InputError("the policy has no covariance; learn it with policy=gs.Gaussian(...)")
        return self._act(observation, rng)

    def _act(self, observation: Any, rng: np.random.Generator | None) -> Array:
        p, m = self.form[:2]
        seen_shape, action_shape = self.shapes or ((p,), (m,))
        try:
            seen = np.asarray(observation, np.float64)
        except (TypeError, ValueError):
            raise InputError(f"the observation is {observation!r:.60}; expected numbers") from None
        single = seen.shape in (seen_shape, (p,)) or seen.size == 1 == p > seen.ndim
        if not (single or seen.shape[1:] in (seen_shape, (p,))):
            raise InputError(f"the observation has shape {seen.shape}; expected {seen_shape}")
        rows, layers = seen.reshape(-1, p), self.layers()
        last = self._last if self._last and len(self._last[0]) == len(rows) else None
        signals = signals_of(self, rows, last)
        actions = layers[1] - signals.dot(layers[0].T)
        if self.form.hidden:
            actions += hidden_term(self.form, layers, signals)
        if rng is not None and self.covariance is not None:
            actions += rng.standard_normal(actions.shape) @ np.linalg.cholesky(self.covariance).T
        actions = np.minimum(np.maximum(actions, self.limits[0]), self.limits[1])
        self._last = signals, actions.copy()
        return actions.reshape(action_shape if single else (-1, *action_shape))

    def controller(self, dt: float) -> Controller:
        """Return a linear policy in state-space form, about its set point and within its limits."""
        p, m, d, kind, hidden, _ = self.form
        if kind or hidden:
            raise InputError("the policy is not linear, so it has no poles or margins")
        K, step = self.K, np.eye(d - p, d, -m)
        if self.memory:
            step[: p + m] = np.vstack([np.eye(p, d), -K])
        return Controller(step[:, p:], step[:, :p], K[:, p:], K[:, :p], dt)

    def jacobian(self, signals: Array) -> Array:
        """Return the derivatives of the mean action, shaped (rows, inputs, parameters)."""
        (_, _, W1, b1, W2), (_, m, _, _, hidden, relu) = self.layers(), self.form
        count, eye = len(signals), np.eye(m)[:, :, None]
        rows = signals[:, None, None, :]
        parts = [-eye * rows, np.broadcast_to(eye, (count, m, m, 1))]
        if hidden:
            level = signals @ W1.T + b1
            active = np.maximum(level, 0.0) if relu else np.tanh(level)
            slope = (W2 * (level > 0.0 if relu else 1.0 - active**2)[:, None, :])[..., None]
            parts += [slope * rows, slope, eye * active[:, None, None, :]]
        return np.concatenate([part.reshape(count, m, -1) for part in parts], axis=2)

    def __repr__(self) -> str:
        return f"Policy({self.law}, K=\n{self.K})"


def signals_of(policy: Policy, seen: Array, last: tuple[Array, Any] | None) -> Array:
    """Return the signals of an observation, or of rows, given the last signals and action.

    With none, the past is taken to have been at rest.
    """
    (p, m, d, kind, _, _), centre = policy.form, policy.centre
    if policy.features is not None:
        rows = [np.ravel(policy.features(row.copy())) for row in seen.reshape(-1, p)]
        return np.array(rows, np.float64).reshape(*seen.shape[:-1], d)
    if d == p:
        return seen - centre
    if kind == SPLIT:
        return np.concatenate([np.maximum(seen - centre, 0.0), np.minimum(seen - centre, 0.0)], -1)
    if last is None:
        past = np.tile(centre, (*seen.shape[:-1], 1))
        for first in (0, *range(p, d, p + m)):
            past[..., first : first + p] = seen
        return past - centre
    past = last[0] + centre
    return np.concatenate([seen, past[..., :p], last[1], past[..., p : -p - m]], -1) - centre


def hidden_term(form: Form, layers: Layers, signals: Array) -> Array:
    """Return what a hidden layer adds to the action."""
    _, _, W1, b1, W2 = layers
    level = signals.dot(W1.T) + b1
    return (np.maximum(level, 0.0) if form.relu else np.tanh(level)).dot(W2.T)

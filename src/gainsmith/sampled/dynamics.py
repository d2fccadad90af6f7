"""Linear predictors of the next observation: from the present, or from the recent past too."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from gainsmith.arrays import Array, BoolArray, IntArray
from gainsmith.sampled.frame import Frame
from gainsmith.sampled.regression import (
    inverse_gram,
    mean_square,
    products,
    quadratic_form,
    semidefinite,
    solve,
    variance,
    with_ones,
)
from gainsmith.sampled.transitions import Transitions
from gainsmith.sampled.weighting import Weights, fitted_weights

_MAX_NOISY_STATES = 20


@dataclass(frozen=True)
class Model:
    """`z+ = Az + Bu + drift + noise`, in a frame, with the rows that it was fitted to.

    The noise has covariance `noise + sum of v_j^2 growing[j]`, where `v = (z, u)`.
    """

    A: Array
    B: Array
    drift: Array
    noise: Array
    memory: int
    rows: IntArray
    signals: Array
    """A row of v for each of `rows`."""
    weights: Weights
    residuals: Array
    growing: Array | None = None
    instrumented: bool = False

    @cached_property
    def step(self) -> Array:
        """`[A B]`."""
        return np.concatenate([self.A, self.B], axis=1)

    @cached_property
    def even(self) -> bool:
        """Whether large steps are predicted about as well as small ones."""
        errors = self.residuals[np.vecdot(self.signals, self.signals).argsort()] ** 2
        near, far = errors[: len(errors) // 2], errors[-len(errors) // 4 :]
        return bool((len(near) * far.sum(0) < 2.0 * len(far) * near.sum(0)).all())

    @property
    def linear(self) -> bool:
        """Whether the errors are only noise or rounding."""
        return self.even or np.abs(self.residuals).max() < 1e-5 * np.abs(self.signals).max()

    @cached_property
    def strides(self) -> list[Array]:
        """A to the powers 1, 2, 4, 8 and 16, with any growth taken out."""
        powers = [self.A / max(1.0, np.abs(np.linalg.eigvals(self.A)).max())]
        while len(powers) < 5:
            powers.append(powers[-1].dot(powers[-1]))
        return powers

    def at_rest(self, seen: Array, applied: Array) -> Array:
        """Return the signals after an observation and an action have lasted for long."""
        return np.concatenate([seen, *[seen, applied] * self.memory], axis=-1)


def fit(data: Transitions, frame: Frame, memory: int, origin: Array | None) -> Model:
    """Fit a predictor. It rests at `origin`, a point (y, u), unless the data say otherwise."""
    rows = np.flatnonzero(data.age >= memory)
    signals, p, m = frame.signals(data, rows, memory), len(frame.kept), len(frame.trim)
    X, change = with_ones(signals), frame.seen(data.following[rows]) - signals[:, :p]
    weights = _weights(X, change, signals[:, :p], signals[:, -m:])
    w, count, lags = weights.robust, len(rows), np.arange(p, signals.shape[1] - m)
    regress = _wary_of_lags(X, change, w, lags) if memory else lambda X: solve(X, change, w)
    found = regress(X)
    residuals = change - X.dot(found)
    if origin is not None:
        rest = np.concatenate([origin[:p], *[origin] * memory, origin[p:]])
        slopes = regress(signals - rest)
        through = np.concatenate([slopes, [-rest.dot(slopes)]])
        tied, spare = change - X.dot(through), w.sum() ** 2 / w.dot(w) - X.shape[1]
        # With too few rows to test by, only a clear misfit counts.
        free = (
            mean_square(residuals, w) if count >= X.shape[1] + 3 else 1e-5 * mean_square(change, w)
        )
        if (mean_square(tied, w) <= free * (1 + 12 / max(spare, 1.0)) + 1e-24).all():
            found, residuals = through, tied
    return _assembled(found, memory, m, rows, signals, weights, residuals)


def _weights(X: Array, change: Array, seen: Array, applied: Array) -> Weights:
    """Weight the steps. Those held by friction get none, as they fit any model with no input."""
    columns = X, change, np.vecdot(seen, seen), np.vecdot(applied, applied)
    moved = np.vecdot(change, change) > 0.0
    if np.count_nonzero(moved) in (0, len(X)):
        return fitted_weights(*columns)
    weights = np.zeros((2, len(X)))
    weights[:, moved] = fitted_weights(*(x[moved] for x in columns))
    return Weights(*weights)


def _wary_of_lags(X: Array, change: Array, w: Array, lags: IntArray) -> Callable[[Array], Array]:
    """Return a regression of the change on X, or on X about another origin.

    Lags are nearly collinear, and would fit nonlinearity with huge coefficients, so each output
    has a ridge to suit its own error. One that the present predicts takes no lags: they would
    turn its slight error into a slow mode, which only an enormous gain could move.
    """
    errors, present_errors = (
        mean_square(change - x @ solve(x, change, w), w) for x in (X, np.delete(X, lags, axis=1))
    )
    ridges = 1e-3 * errors / (mean_square(X[:, : len(errors)], w) + 1e-300)
    lagged = _audible(present_errors, change, w)

    def regress(X: Array) -> Array:
        found, every = np.zeros((X.shape[1], len(ridges))), np.arange(X.shape[1])
        # A triangle stands in for the rows, so that each output's own solve is small.
        rows = np.asarray(np.linalg.qr(np.hstack([X, change]) * np.sqrt(w)[:, None], mode="r"))
        for j, ridge in enumerate(ridges):
            used = every if lagged[j] else np.delete(every, lags)
            output = rows[:, [len(every) + j]]
            found[used, j] = solve(rows[:, used], output, np.ones(len(rows)), ridge)[:, 0]
        return found

    return regress


def _audible(errors: Array, change: Array, w: Array) -> BoolArray:
    """Return which mean square errors are more than a trace of a step's change."""
    return errors > 1e-3 * variance(change, w)


def _assembled(
    found: Array, memory: int, m: int, rows: IntArray, v: Array, w: Weights, residuals: Array
) -> Model:
    """Lay a predictor of the change out as a plant whose state is the signals."""
    p, n = found.shape[1], len(found) - 1 - m
    step = np.zeros((n, n + m + 1))
    step[:p] = found.T + np.eye(p, n + m + 1)
    if memory:
        step[p : 2 * p, :p], step[2 * p : 2 * p + m, n:-1] = np.eye(p), np.eye(m)
        step[2 * p + m :, p : n - p - m] = np.eye(n - 2 * p - m)
    noise = np.zeros((n, n))
    noise[:p, :p] = (residuals.T * w.robust) @ residuals / w.robust.sum()
    return Model(step[:, :n], step[:, n:-1], step[:, -1], noise, memory, rows, v, w, residuals)


def echo(data: Transitions, model: Model) -> Array:
    """Return how each residual correlates with the one before, less three standard errors.

    Sensor noise makes it negative; a hidden state, or nonlinearity, makes it positive.
    """
    later = np.flatnonzero(data.age[model.rows] > model.memory)
    if len(later) < 20:
        return np.zeros(model.residuals.shape[1])
    w, p = model.weights.robust, model.residuals.shape[1]
    change = model.signals.dot(model.step[:p].T) - model.signals[:, :p]
    audible = _audible(mean_square(model.residuals, w), change, w)
    scaled = model.residuals * np.sqrt(w)[:, None]
    now, before = scaled[later].T, scaled[later - 1].T
    both, size = now * before, np.sqrt(np.vecdot(now, now) * np.vecdot(before, before)) + 1e-300
    value, error = np.vecdot(now, before) / size, np.sqrt(np.vecdot(both, both)) / size
    return audible * np.sign(value) * np.maximum(np.abs(value) - 3.0 * error, 0.0)


def instrumented(data: Transitions, frame: Frame, present: Model) -> Model | None:
    """Refit a memoryless model free of the bias from sensor noise, by instrumental variables."""
    p, m, lags = len(frame.kept), len(frame.trim), 4
    rows = np.flatnonzero(data.age >= lags)
    if len(rows) < 5 * lags * (p + m):
        return None
    w, dither = present.weights.robust[rows], data.dither[rows] / frame.input_scale
    tools = with_ones(frame.signals(data, rows, lags)[:, p:-m], dither)
    X = with_ones(present.signals[rows])
    change = frame.seen(data.following[rows]) - X[:, :p]
    found = solve(tools @ solve(tools, X, w), change, w)
    weights = Weights(present.weights.plain[rows], w)
    model = _assembled(found, 0, m, rows, X[:, :-1], weights, change - X @ found)
    return replace(model, instrumented=True)


def with_growing_noise(model: Model) -> Model:
    """Add the noise that grows with a state or an input, where the data show it clearly."""
    (count, size), p, w = model.signals.shape, model.residuals.shape[1], model.weights.plain**2
    if model.memory or p > _MAX_NOISY_STATES or count < 20 * (size + 2):
        return model
    X = with_ones(model.signals**2, np.vecdot(model.signals, model.signals)[:, None] ** 2)
    total = np.vecdot(model.residuals, model.residuals)
    influence = inverse_gram(X, w).dot(X.T * w)
    slopes = influence.dot(total)
    uncertainty = np.sqrt((influence**2).dot((total - X.dot(slopes)) ** 2))
    clear = np.flatnonzero((slopes > np.maximum(4.0 * uncertainty, 0.01))[:size])
    if not len(clear):
        return model
    growing = np.zeros((size, p, p))
    found = solve(X[:, [*clear, -1]], products(model.residuals), w)[:-1]
    for index, upper in zip(clear, quadratic_form(found, p), strict=True):
        growing[index] = semidefinite(2.0 * upper - np.diag(upper.diagonal()))
    return replace(model, growing=growing)

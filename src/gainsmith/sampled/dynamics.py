"""Linear predictors of the next observation: from the present, or from the recent past too."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from gainsmith.arrays import Array, BoolArray, IntArray
from gainsmith.sampled.frame import Frame
from gainsmith.sampled.regression import (
    mean_square,
    products,
    quadratic_form,
    semidefinite,
    solve,
    variance,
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
    def even(self) -> bool:
        """Whether large steps are predicted about as well as small ones."""
        errors = self.residuals[np.argsort((self.signals**2).sum(1))] ** 2
        near, far = (
            part.mean(0) for part in (errors[: len(errors) // 2], errors[-len(errors) // 4 :])
        )
        return bool((far < 2.0 * near).all())

    def at_rest(self, seen: Array, applied: Array) -> Array:
        """Return the signals after an observation and an action have lasted for long."""
        return np.hstack([seen, *[seen, applied] * self.memory])


def fit(data: Transitions, frame: Frame, memory: int, origin: Array | None) -> Model:
    """Fit a predictor. It rests at `origin`, a point (y, u), unless the data say otherwise."""
    rows = np.flatnonzero(data.age >= memory)
    signals = np.hstack([frame.stacked(data, rows, memory), frame.applied(data.actions[rows])])
    p, m, count = len(frame.kept), len(frame.trim), len(rows)
    change = frame.seen(data.following[rows]) - signals[:, :p]
    X = np.hstack([signals, np.ones((count, 1))])
    moved = change.any(1) | (
        not change.any()
    )  # Steps held by friction fit any model with no input.
    sizes = (X[moved, :p] ** 2).sum(1), (signals[moved, -m:] ** 2).sum(1)
    weights = Weights(np.zeros(count), np.zeros(count))
    weights.plain[moved], weights.robust[moved] = fitted_weights(X[moved], change[moved], *sizes)
    w = weights.robust
    lags = np.arange(p, signals.shape[1] - m)
    regress = _wary_of_lags(X, change, w, lags) if memory else lambda X: solve(X, change, w)
    found = regress(X)
    if origin is not None:
        rest = np.concatenate([origin[:p], *[origin] * memory, origin[p:]])
        slopes = regress(signals - rest)
        through = np.vstack([slopes, -rest @ slopes])
        spare = w.sum() ** 2 / w.dot(w) - X.shape[1]
        free, tied = (mean_square(change - X @ c, w) for c in (found, through))
        if count < X.shape[1] + 3:  # Too few rows to test by, so only a clear misfit counts.
            free = 1e-5 * mean_square(change, w)
        if (tied <= free * (1 + 12 / max(spare, 1.0)) + 1e-24).all():
            found = through
    return _assembled(found, memory, m, rows, signals, weights, change - X @ found)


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
    scaled = model.residuals * np.sqrt(model.weights.robust)[:, None]
    now, before = scaled[later], scaled[later - 1]
    size = np.sqrt((now**2).sum(0) * (before**2).sum(0)) + 1e-300
    value, error = (now * before).sum(0) / size, np.linalg.norm(now * before, axis=0) / size
    w, p = model.weights.robust, len(value)
    change = model.signals @ np.hstack([model.A - np.eye(len(model.A)), model.B])[:p].T
    audible = _audible(mean_square(model.residuals, w), change, w)
    return audible * np.sign(value) * np.maximum(np.abs(value) - 3.0 * error, 0.0)


def instrumented(data: Transitions, frame: Frame, present: Model) -> Model | None:
    """Refit a memoryless model free of the bias from sensor noise, by instrumental variables."""
    p, m, lags = len(frame.kept), len(frame.trim), 4
    rows = np.flatnonzero(data.age >= lags)
    if len(rows) < 5 * lags * (p + m):
        return None
    ones, w = np.ones((len(rows), 1)), present.weights.robust[rows]
    dither = data.dither[rows] / frame.input_scale
    tools = np.hstack([frame.stacked(data, rows, lags)[:, p:], dither, ones])
    X = np.hstack([present.signals[rows], ones])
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
    squares, errors = model.signals**2, products(model.residuals)
    X = np.column_stack([squares, squares.sum(1) ** 2, np.ones(count)])
    total = (model.residuals**2).sum(1)
    influence = np.linalg.pinv((X.T * w) @ X, hermitian=True) @ (X.T * w)
    slopes = influence @ total
    uncertainty = np.linalg.norm(influence * (total - X @ slopes), axis=1)
    clear = np.flatnonzero((slopes > np.maximum(4.0 * uncertainty, 0.01))[:size])
    if not len(clear):
        return model
    growing = np.zeros((size, p, p))
    found = solve(X[:, [*clear, -1]], errors, w)[:-1]
    for index, upper in zip(clear, quadratic_form(found, p), strict=True):
        growing[index] = semidefinite(2.0 * upper - np.diag(upper.diagonal()))
    return replace(model, growing=growing)

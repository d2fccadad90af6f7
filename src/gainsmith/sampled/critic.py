"""A quadratic critic as an objective for the two loops.

A *backup* is the linear map from a cost-to-go `z'Pz` to its expected value one step later, a form
in `(z, u)`. LSTDQ regresses it from the data; the structured critic builds it from a predictor and
its noise. Either way, a gain's action value is `H = weight + discount backup(P)`.
"""

import math
from functools import cached_property
from typing import NamedTuple

import numpy as np

from gainsmith.arrays import Array
from gainsmith.optim import directions
from gainsmith.optim.annealing import Annealing, Schedule, anneal
from gainsmith.optim.protocols import Method, Move, Objective, Step
from gainsmith.optim.schedule import discount_of
from gainsmith.sampled.dynamics import Model
from gainsmith.sampled.regression import (
    mean_square,
    nearness,
    pairs,
    products,
    quadratic_form,
    solve,
    variance,
    with_ones,
)

MAX_LSTDQ_SIGNALS = 40


class Backup(NamedTuple):
    """A form for each product of two states, and their sampling error as a share."""

    forms: Array
    error: float = 0.0


def structured_backup(model: Model) -> Backup:
    """Return the backup under a predictor and its growing noise."""
    n, step = len(model.A), model.step
    basis = quadratic_form(np.eye(n * (n + 1) // 2), n)
    forms = step.T @ basis @ step
    if model.growing is not None:
        diagonal = np.arange(step.shape[1])
        forms[:, diagonal, diagonal] += np.einsum("kab,jab->kj", basis, model.growing)
    return Backup(forms)


def lstdq_backup(signals: Array, following: Array) -> Backup | None:
    """Return the backup that least-squares temporal differences give, or None for want of rows."""
    count, size = signals.shape
    terms = (size + 1) * (size + 2) // 2
    if count < terms + 3:
        return None
    X = with_ones(products(signals), signals)
    weights, (i, j) = nearness(signals), pairs(following.shape[1])
    found = solve(X, products(following), weights)
    squares = following**2
    left = mean_square(squares - X @ found[:, i == j], weights).sum()
    share = left / (variance(squares, weights).sum() + 1e-300)
    forms = quadratic_form(found[: -size - 1].T, size)
    return Backup(forms, math.sqrt(share * terms / (count - terms)))


class Critic:
    """The objective: the trace of a gain's cost-to-go, by a `Backup`'s forms and error."""

    def __init__(self, forms: Array, weight: Array, states: int, error: float = 0.0) -> None:
        self.forms, self.weight, self.upper, self.error = forms, weight, pairs(states), error
        self.identity = np.eye(states)
        self.doubled = 2.0 - self.identity[self.upper]
        self._last: Appraisal | None = None

    def at(self, parameters: Array, shift: float, ceiling: float = math.inf) -> "Appraisal":
        """Evaluate a gain. Annealing begins at the point that `first_shift` has just found."""
        last = self._last
        if last is None or last.parameters is not parameters or last.shift != shift:
            self._last = last = Appraisal(self, parameters, shift)
        return last

    def first_shift(self, parameters: Array, target: float) -> float:
        """Return a shift at which this gain has finite cost."""
        point, error = self.at(parameters, target), self.error
        if point.headroom < 1e-3 + error:  # Near the boundary, the error would swamp P.
            point = self.at(parameters, target - point.headroom + 0.05 + error)
        while point.shift < 30.0 and point.cost == math.inf:  # A regression can be indefinite.
            point = self.at(parameters, point.shift + max(point.shift, 0.1))
        return point.shift

    def optimum(self, target: float) -> "Annealing[Appraisal]":
        """Anneal from the zero gain, by Gauss-Newton steps, as finely as the error warrants."""
        states, error = len(self.identity), self.error
        start = np.zeros((len(self.weight) - states, states))
        schedule = Schedule(
            max_steps=200,
            max_stage_steps=5,
            max_stages=40,
            final_tolerance=1e-7 + 0.01 * error**2,
            least_headroom=1e-3 + min(error, 0.1),
        )
        run = anneal(self, start, target, Method(directions.gauss_newton, _iterate), schedule)
        self._last = None  # It refers back, which would keep large arrays alive.
        return run


class Appraisal:
    """One gain at one shift."""

    cost_error = gradient_error = 0.0

    def __init__(self, critic: Critic, K: Array, shift: float) -> None:
        self.parameters, self.shift, self.cost, self._critic = K, shift, math.inf, critic
        forms, n, discount = critic.forms, K.shape[1], discount_of(shift)
        law = np.concatenate([critic.identity, -K])
        self._step = (law.T @ forms @ law)[:, *critic.upper] * (discount * critic.doubled)
        self._stage = law.T.dot(critic.weight).dot(law)
        terms, self.headroom = _summed(self._stage[critic.upper] * critic.doubled, self._step)
        if not self.headroom > 1e-12:
            return
        self.P = quadratic_form(terms, n)
        # Where the data are thin, sampling error leaves a sound critic's P slightly indefinite.
        if np.linalg.eigvalsh(self.P)[0] > -(1e-9 + 3.0 * critic.error) * self.P.trace():
            H = critic.weight + discount * np.einsum("k,kab->ab", terms, forms)
            self.G, self.cost = H[n:, n:], float(self.P.trace())
            self.E = self.G.dot(K) - H[n:, :n]

    @cached_property
    def gradient(self) -> Array:
        """The derivative of the cost in the gain."""
        critic = self._critic
        moment = _summed(critic.identity[critic.upper], self._step.T)[0]
        return 2.0 * self.E @ quadratic_form(moment * critic.doubled, len(self.P))

    def gauss_newton_step(self) -> Array | None:
        """Return `G^-1 E`, or None unless G is positive definite."""
        return self._newton

    @cached_property
    def _newton(self) -> Array | None:
        return np.linalg.solve(self.G, self.E) if np.linalg.eigvalsh(self.G)[0] > 0.0 else None

    @property
    def gap(self) -> float:
        """What one step would save at each time, as a share of the stage cost."""
        step = self._newton
        return math.inf if step is None else float(np.vdot(self.E, step) / self._stage.trace())


def _iterate(
    critic: Objective[Appraisal], point: Appraisal, move: Move, last: Step[Appraisal] | None
) -> Step[Appraisal] | None:
    """Take a step of policy iteration. Sampling error can make a good one raise the cost."""
    for size in (1.0, 0.5, 0.25):
        trial = critic.at(point.parameters + size * move.vector, point.shift)
        if trial.cost < 2.0 * point.cost:
            return Step(move, size, trial)
    return None


def _summed(first: Array, step: Array) -> tuple[Array, float]:
    """Return the sum of `first @ step^k` over all k, and the headroom that the powers show.

    The headroom is positive only if the powers vanish, which proves the second moment bounded.
    """
    total, size = first, float(np.vdot(step, step))
    for length in (2**k for k in range(45)):
        total, step = total + total.dot(step), step.dot(step)
        before, size = size, float(np.vdot(step, step))
        if size < 1e-2:  # Products with a vector finish the sum sooner than squarings would.
            whole = total
            for _ in range(10):
                whole = total + whole.dot(step)
            return whole, 0.25 * math.log(before / size) / length if size else 1.0
        if not size < 1e40:
            return total, min(0.0, 0.25 * (math.log(before) - math.log(size)) / length)
    return total, 0.0

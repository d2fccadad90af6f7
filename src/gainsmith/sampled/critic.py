"""A quadratic critic as an objective for the two loops.

A *backup* is the linear map from a cost-to-go `z'Pz` to its expected value one step later, a form
in `(z, u)`. LSTDQ regresses it from the data; the structured critic builds it from a predictor and
its noise. Either way, a gain's action value is `H = weight + discount backup(P)`.
"""

import math
from functools import cached_property

import numpy as np
from scipy.linalg import lapack

from gainsmith.arrays import Array
from gainsmith.linalg.definite import solve_definite
from gainsmith.optim import directions
from gainsmith.optim.annealing import Annealing, Schedule, anneal
from gainsmith.optim.protocols import Method
from gainsmith.optim.schedule import discount_of, first_shift
from gainsmith.optim.steps import Prescribed
from gainsmith.sampled.dynamics import Model
from gainsmith.sampled.regression import nearness, pairs, products, quadratic_form, solve

MAX_LSTDQ_SIGNALS = 40
_SCHEDULE = Schedule(
    max_steps=200, max_stage_steps=5, max_stages=40, final_tolerance=1e-7, least_headroom=1e-3
)


def _basis(n: int) -> Array:
    """Return the forms of the products of two entries."""
    return quadratic_form(np.eye(n * (n + 1) // 2), n)


def structured_backup(model: Model) -> Array:
    """Return the backup of each product, under a predictor and its growing noise."""
    step, basis = np.hstack([model.A, model.B]), _basis(len(model.A))
    backup = step.T @ basis @ step
    if model.growing is not None:
        diagonal = np.arange(step.shape[1])
        backup[:, diagonal, diagonal] += np.einsum("kab,jab->kj", basis, model.growing)
    return backup


def lstdq_backup(signals: Array, following: Array) -> Array | None:
    """Return the backup that least-squares temporal differences give, or None for want of rows."""
    count, size = signals.shape
    X = np.hstack([products(signals), signals, np.ones((count, 1))])
    if count < X.shape[1] + 3:
        return None
    found = solve(X, products(following), nearness(signals))
    return quadratic_form(found[: -size - 1].T, size)


class Critic:
    """The objective: the trace of a gain's cost-to-go, by a backup."""

    def __init__(self, backup: Array, weight: Array, states: int) -> None:
        self.backup, self.weight, self.upper = backup, weight, pairs(states)
        self.doubled = 2.0 - np.eye(states)[self.upper]
        self._loops: list[_Loop] = []

    def loop(self, K: Array) -> "_Loop":
        """Return a gain's loop. Annealing tries many shifts for one gain, with trials between."""
        known = [loop for loop in self._loops if loop.K is K]
        self._loops = [*(x for x in self._loops if x.K is not K), *(known or [_Loop(self, K)])][-2:]
        return self._loops[-1]

    def at(self, parameters: Array, shift: float, ceiling: float = math.inf) -> "Appraisal":
        """Evaluate a gain."""
        return Appraisal(self, parameters, shift)

    def first_shift(self, parameters: Array, target: float) -> float:
        """Return a shift at which this gain has finite cost."""
        shift = first_shift(-self.at(parameters, 0.0).headroom, 0.05, 1e-3, target)
        while shift < 30.0 and self.at(parameters, shift).cost == math.inf:
            shift += max(shift, 0.1)  # A regressed backup can be indefinite.
        return shift

    def optimum(self, target: float) -> "Annealing[Appraisal]":
        """Anneal from the zero gain, by Gauss-Newton steps."""
        states = self.upper[0][-1] + 1
        start = np.zeros((len(self.weight) - states, states))
        return anneal(self, start, target, Method(directions.gauss_newton, Prescribed()), _SCHEDULE)


class _Loop:
    """What a gain's appraisals share, whatever the shift."""

    def __init__(self, critic: Critic, K: Array) -> None:
        self.K, law = K, np.vstack([np.eye(K.shape[1]), -K])
        self.closed = (law.T @ critic.backup @ law)[:, *critic.upper] * critic.doubled
        self.stage = law.T @ critic.weight @ law

    @cached_property
    def growth(self) -> float:
        return 0.5 * math.log(np.abs(np.linalg.eigvals(self.closed)).max() + 1e-300)


class Appraisal:
    """One gain at one shift."""

    cost_error = gradient_error = 0.0

    def __init__(self, critic: Critic, K: Array, shift: float) -> None:
        self.parameters, self.shift, n = K, shift, K.shape[1]
        self._critic, self._loop, self.cost = critic, critic.loop(K), math.inf
        closed, self._stage = self._loop.closed, self._loop.stage
        self._system = np.eye(len(closed)) - discount_of(shift) * closed
        stage = self._stage[critic.upper] * critic.doubled
        *_, terms, singular = lapack.dgesv(self._system.T, stage)
        self.P = quadratic_form(terms, n)
        if singular or not np.isfinite(terms).all():
            return
        # The growth rate takes far longer than the rest, so its test comes last.
        if np.linalg.eigvalsh(self.P)[0] > -1e-9 * np.trace(self.P) and self.headroom > 1e-12:
            self.H = critic.weight + discount_of(shift) * np.tensordot(terms, critic.backup, 1)
            self.G = self.H[n:, n:]
            self.E = self.G @ K - self.H[n:, :n]
            self.cost = float(np.trace(self.P))

    @property
    def headroom(self) -> float:
        """How far the shift may fall while the second moment stays bounded."""
        return self.shift - self._loop.growth

    @cached_property
    def gradient(self) -> Array:
        """The derivative of the cost in the gain."""
        n, critic = self.parameters.shape[1], self._critic
        moment = np.linalg.solve(self._system, np.eye(n)[critic.upper])
        return 2.0 * self.E @ quadratic_form(moment * critic.doubled, n)

    def gauss_newton_step(self) -> Array | None:
        """Return `G^-1 E`, or None unless G is positive definite."""
        return solve_definite(self.G, self.E)

    @cached_property
    def gap(self) -> float:
        """What one step would save at each time, as a share of the stage cost."""
        step = self.gauss_newton_step()
        return math.inf if step is None else float(np.vdot(self.E, step) / np.trace(self._stage))

"""Lyapunov equations solved to extended precision, by refining a double-precision solver."""

import math
from typing import NamedTuple

import numpy as np
import scipy

from gainsmith.arrays import Array
from gainsmith.linalg.extended import Wide
from gainsmith.linalg.schur import Loop

_MAX_REFINEMENTS = 40


class Basis(NamedTuple):
    """Coordinates `z = forward x`, and the way back."""

    forward: Wide
    back: Wide

    @staticmethod
    def of(value: Array) -> "Basis | None":
        """Return coordinates that make a quadratic form the identity, if it is definite."""
        root, failed = scipy.linalg.lapack.dpotrf(value)
        if failed or not np.isfinite(root).all():
            return None
        inverse = Wide.of(scipy.linalg.lapack.dtrtri(root)[0])
        inverse -= (
            inverse @ root - np.eye(len(root))
        ) @ inverse  # Newton's step doubles its digits.
        return Basis(Wide.of(root), inverse)

    def after(self, first: "Basis | None") -> "Basis":
        """Return the coordinates that `first`, and then these, lead to."""
        return (
            self if first is None else Basis(self.forward @ first.forward, first.back @ self.back)
        )


class Refined(NamedTuple):
    """A solution, its last change relative to its diagonal, and the rounds that it took."""

    X: Wide
    error: float
    rounds: int


class WideLoop:
    """A closed loop F, factored in a basis where rounding does it little harm."""

    def __init__(self, F: Wide, continuous: bool, basis: Basis | None) -> None:
        n = len(F.high)
        self.F, self.continuous, self.basis = F, continuous, basis
        drift = F if continuous else F - np.eye(n)
        if basis is not None:
            drift = basis.forward @ drift @ basis.back
        self.rounded = Loop(np.ascontiguousarray(drift.high), continuous, np.ones(n))

    def transposed(self) -> "WideLoop":
        """Return the loop F', whose cost-to-go is F's second moment."""
        dual = self.basis and Basis(self.basis.back.T, self.basis.forward.T)
        return WideLoop(self.F.T, self.continuous, dual)

    def cost_to_go(self, weight: Wide, tolerance: float = 1e-22) -> Refined:
        """Refine the solution until it meets the tolerance or stops improving."""
        X = self._roughly(weight)
        error, smallest, waited, rounds = math.inf, math.inf, 0, 0
        while error > tolerance and waited < 2 and rounds < _MAX_REFINEMENTS:
            product = X @ self.F
            flow = product + product.T if self.continuous else self.F.T @ product - X
            correction = self._roughly(flow + weight)
            X, rounds = X + correction, rounds + 1
            size = np.abs(X.high.diagonal())
            size = np.sqrt(size + 1e-12 * size.max() + 1e-300)
            error = float((np.abs(correction.high) / size / size[:, None]).max())
            smallest, waited = (error, 0) if error < 0.7 * smallest else (smallest, waited + 1)
        return Refined(X, error, rounds)

    def better_basis(self) -> Basis | None:
        """Return coordinates in which this stable loop is a contraction, and so benign."""
        X = self.cost_to_go(Wide.of(np.eye(len(self.F.high)))).X
        step = Basis.of((X if self.basis is None else self.basis.back.T @ X @ self.basis.back).high)
        return self.basis if step is None else step.after(self.basis)

    def _roughly(self, weight: Wide) -> Wide:
        if self.basis is not None:
            weight = self.basis.back.T @ weight @ self.basis.back
        X = Wide.of(self.rounded.cost_to_go(0.5 * (weight.high + weight.high.T), 0.0))
        return X if self.basis is None else self.basis.forward.T @ X @ self.basis.forward

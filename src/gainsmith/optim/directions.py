"""Directions of descent."""

from typing import Any, Protocol

import numpy as np

from gainsmith.arrays import Array
from gainsmith.optim.protocols import Move, NoisyPoint, Point, Step

_PAIRS_KEPT = 30
_SHORT_STEP = 0.1


class MetricPoint(Point, Protocol):
    """A point that can measure the gradient in the objective's own geometry."""

    def natural_gradient(self) -> Array:
        """Return the gradient under the policy's metric, scaled so that a whole step is safe."""


class CurvedPoint(Point, Protocol):
    """A point that knows the cost's Gauss-Newton curvature."""

    def gauss_newton_step(self) -> Array | None:
        """Return the gradient under the Gauss-Newton curvature; None if that is not positive."""


class NewtonPoint(Point, Protocol):
    """A point that knows its Hessian."""

    @property
    def spectrum(self) -> tuple[Array, Array, Array, float]:
        """The eigenvectors as moves, the eigenvalues' sizes, the slope along each, and their norm.

        In these units a step of 1 about doubles the cost.
        """


class PreconditionedPoint(Point, Protocol):
    """A point with a positive definite stand-in for its Hessian."""

    def precondition(self, vector: Array) -> Array:
        """Apply that matrix's inverse."""


def gradient(point: Point, last: Step[Any] | None) -> Move:
    """Move against the gradient."""
    return Move(-point.gradient)


def natural(point: MetricPoint, last: Step[Any] | None) -> Move:
    """Move against the natural gradient."""
    return Move(-point.natural_gradient())


def scaled_gradient(point: NoisyPoint, last: Step[Any] | None) -> Move:
    """Move against the gradient, with each parameter in its own natural unit."""
    return Move(-point.gradient / point.metric.diagonal())


def gauss_newton(point: CurvedPoint, last: Step[Any] | None) -> Move | None:
    """Move to the minimum of the Gauss-Newton model."""
    step = point.gauss_newton_step()
    return None if step is None else Move(-step)


def newton(point: NewtonPoint, last: Step[Any] | None) -> Move:
    """Take Newton's step with the eigenvalues made positive, within a radius that adapts."""
    radius = 30.0
    if last is not None:
        radius = min(last.move.memory * (4.0 if last.size == 1.0 else 0.5 * last.size), 1e8)
    moves, sizes, slopes, steepness = point.spectrum
    return Move(moves.dot(slopes / (-steepness / radius - sizes)), radius)


def last_newton_step(point: NewtonPoint) -> Array:
    """Return Newton's step, less its parts along valleys so flat that they would be long."""
    moves, sizes, slopes, _ = point.spectrum
    return moves.dot(-slopes / sizes * (np.abs(slopes) < _SHORT_STEP * sizes))


def bfgs(point: PreconditionedPoint, last: Step[Any] | None) -> Move:
    """Take the limited-memory BFGS step, which corrects the point's own metric."""
    pairs: list[tuple[Array, Array, float]] = []
    if last is not None:
        parameters, slope, pairs = last.move.memory
        step, turn = point.parameters - parameters, point.gradient - slope
        if (bend := float(np.vdot(step, turn))) > 0.0:
            pairs = [*pairs[1 - _PAIRS_KEPT :], (step, turn, bend)]
    vector, shares = point.gradient, []
    for step, turn, bend in reversed(pairs):
        shares.append(np.vdot(step, vector) / bend)
        vector = vector - shares[-1] * turn
    vector = point.precondition(vector)
    if pairs:
        _, turn, bend = pairs[-1]
        vector *= bend / (np.vdot(turn, point.precondition(turn)) or bend)
    for (step, turn, bend), share in zip(pairs, reversed(shares), strict=True):
        vector = vector + (share - np.vdot(turn, vector) / bend) * step
    return Move(-vector, (point.parameters, point.gradient, pairs))

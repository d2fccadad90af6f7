"""Directions of descent."""

from typing import Any, Protocol

from gainsmith.arrays import Array
from gainsmith.optim.protocols import Move, Point, Step


class MetricPoint(Point, Protocol):
    """A point that can measure the gradient in the objective's own geometry."""

    def natural_gradient(self) -> Array:
        """Return the gradient under the policy's metric, scaled so that a whole step is safe."""


class CurvedPoint(Point, Protocol):
    """A point that knows the cost's Gauss-Newton curvature."""

    def gauss_newton_step(self) -> Array | None:
        """Return the gradient under the Gauss-Newton curvature; None if that is not positive."""


def gradient(point: Point, last: Step[Any] | None) -> Move:
    """Move against the gradient."""
    return Move(-point.gradient)


def natural(point: MetricPoint, last: Step[Any] | None) -> Move:
    """Move against the natural gradient."""
    return Move(-point.natural_gradient())


def gauss_newton(point: CurvedPoint, last: Step[Any] | None) -> Move | None:
    """Move to the minimum of the Gauss-Newton model."""
    step = point.gauss_newton_step()
    return None if step is None else Move(-step)

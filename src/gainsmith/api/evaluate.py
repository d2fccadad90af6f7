"""`evaluate`: the cost, gradient and stability of any gain."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from gainsmith.arrays import Array, ComplexArray
from gainsmith.errors import InputError, NotFoundError
from gainsmith.exact.full_state import Evaluation, Weighted
from gainsmith.exact.precise import evaluate_precisely
from gainsmith.linalg.balance import find_units
from gainsmith.optim.schedule import discount_of
from gainsmith.problem.cost import Cost
from gainsmith.problem.plant import Plant
from gainsmith.problem.regulator import regulator


@dataclass(frozen=True, eq=False)
class Assessment:
    """A gain's performance under `u = -K x`.

    Attributes
    ----------
    cost
        Infinite unless the discounted loop is stable. The gradient and P are then NaN.
    gradient
        The derivative of the cost in K.
    P
        The cost from state x is `x'Px`.
    stable, poles
        Of the real, undiscounted loop.
    """

    cost: float
    gradient: Array
    P: Array
    stable: bool
    poles: ComplexArray


def evaluate(plant: Plant, cost: Cost, K: ArrayLike, *, discount: float = 1.0) -> Assessment:
    """Return the cost, its gradient and the stability of the loop `u = -K x`.

    Examples
    --------
    >>> import gainsmith as gs
    >>> at = gs.evaluate(gs.Plant(1, 1, dt=1), gs.Cost(1, 1), 0.3, discount=0.9)
    >>> round(at.cost, 6), at.gradient.round(6), at.stable
    (1.949911, array([[-3.321802]]), True)
    """
    problem = regulator(plant, cost, discount)
    if K is None:
        raise InputError("K is None; expected a gain, inputs by states")
    gain = problem.gain("K", K)
    scale = find_units(*problem[:4], problem.continuous).scale
    with np.errstate(all="ignore"):
        point = Evaluation(Weighted(problem, scale), gain, problem.shift)
        stable, poles = point.loop.decays(0.0), point.loop.poles
        if point.cost == math.inf:
            unknown = np.full(problem.A.shape, np.nan)
            return Assessment(math.inf, gain * np.nan, unknown, stable, poles)
        if _is_accurate(point):
            return Assessment(point.cost, point.gradient, point.P, stable, poles)
        precise = evaluate_precisely(problem.in_units(scale), gain / scale)
        if precise is None:
            raise NotFoundError("the loop is too ill-conditioned for its cost to be computed")
        P = precise.P.high * np.outer(scale, scale)
        return Assessment(precise.cost, precise.gradient / scale, P, stable, poles)


def _is_accurate(point: Evaluation) -> bool:
    """Estimate P's error as the correction that its residual calls for."""
    problem, P = point.problem, point.P
    F = problem.A - problem.B @ point.parameters
    if problem.continuous:
        flow = F.T @ P + P @ F - 2.0 * point.shift * P
    else:
        flow = discount_of(point.shift) * F.T @ P @ F - P
    error = point.loop.cost_to_go(flow + problem.stage_weight(point.parameters), point.shift)
    return bool((np.abs(error.diagonal()) <= 1e-10 * np.abs(P.diagonal())).all())

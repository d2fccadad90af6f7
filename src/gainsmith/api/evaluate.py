"""`evaluate`: the cost, gradient and stability of any gain."""

import math
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import ArrayLike

from gainsmith.api.exact_delay import AGREEMENT, PADE_ORDERS, decays_exactly
from gainsmith.api.structured import Posed, pose
from gainsmith.arrays import Array, ComplexArray
from gainsmith.certify.confirm import confirm, poles_of
from gainsmith.errors import InputError, NotFoundError
from gainsmith.exact.full_state import Evaluation, Weighted
from gainsmith.exact.precise import evaluate_precisely
from gainsmith.exact.search import Search
from gainsmith.exact.static_gain import GRADIENT
from gainsmith.optim.schedule import discount_of
from gainsmith.policies.entries import entries_of
from gainsmith.policies.reduce import noise_paths
from gainsmith.policies.structures import Structure
from gainsmith.problem.cost import H2, Cost
from gainsmith.problem.ensemble import Ensemble
from gainsmith.problem.plant import Plant
from gainsmith.problem.regulator import Regulator, regulator

_HOPELESS = "the loop is too ill-conditioned for its cost to be computed"


@dataclass(frozen=True, eq=False)
class Assessment:
    """A gain's performance. For an ensemble, P and the poles have an entry for each plant.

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


def evaluate(
    plant: Plant | Ensemble,
    cost: Cost | H2,
    K: ArrayLike,
    structure: Structure | None = None,
    *,
    discount: float = 1.0,
    sample_time: float | None = None,
) -> Assessment:
    """Return the cost of any gain, its gradient, and the stability of its loop.

    The other arguments are those of `design`. K is laid out as in a result for that structure,
    whose mask and bounds are not applied.

    Examples
    --------
    >>> import gainsmith as gs
    >>> at = gs.evaluate(gs.Plant(1, 1, dt=1), gs.Cost(1, 1), 0.3, discount=0.9)
    >>> round(at.cost, 6), at.gradient.round(6), at.stable
    (1.949911, array([[-3.321802]]), True)
    """
    if K is None:
        raise InputError("K is None; expected a gain")
    plain = isinstance(plant, Plant) and plant.delay is None and sample_time is None
    if plain and isinstance(plant, Plant) and isinstance(cost, Cost) and structure is None:
        problem = regulator(plant, cost, discount)
        return _full_state(problem, problem.gain("K", K))
    stacked = isinstance(plant, Ensemble)
    for order in PADE_ORDERS:
        posed = pose(plant, cost, structure, discount, 0.0, sample_time, order)
        gain = posed.gain("K", K)
        with np.errstate(all="ignore"):
            at = _structured(posed, gain, stacked)
        if not posed.pade_order:
            return at
        finite = decays_exactly(posed, gain, posed.goal.shift)
        at = replace(at, stable=decays_exactly(posed, gain, 0.0) if posed.goal.shift else finite)
        finer = rough_cost(pose(plant, cost, structure, discount, 0.0, None, 2 * order), gain)
        if math.isclose(finer, at.cost, rel_tol=AGREEMENT) and finite == (finer < math.inf):
            return at
    if finite and at.cost < math.inf:
        raise NotFoundError("the delay is too long to approximate; give a sample_time")
    return replace(at, cost=math.inf, gradient=at.gradient * np.nan, P=at.P * np.nan)


def _over_every_entry(posed: Posed, K: Array) -> Search:
    """Return the problem's loops and cost with the structure's mask and bounds lifted."""
    return Search(
        posed.reduced.system, entries_of(K.shape, None, None, None), posed.goal, "auto", 0
    )


def rough_cost(posed: Posed, K: Array) -> float:
    """Return a gain's cost, unconfirmed."""
    system, goal = posed.reduced.system, posed.goal
    search = _over_every_entry(posed, K)
    parameters, term = K.ravel(), search.cost._replace(offset=0.0)
    if not search.loops.close(parameters)[3] < goal.shift:
        return math.inf
    costs = search.loops.measure(parameters, term, goal.shift, GRADIENT, False)[0]
    return goal.combined(costs + system.constant)


def _structured(posed: Posed, K: Array, stacked: bool) -> Assessment:
    system, goal = posed.reduced.system, posed.goal
    search = _over_every_entry(posed, K)
    loops, parameters = search.loops, K.ravel()
    growth = loops.close(parameters)[3]
    if growth == math.inf:
        raise InputError("I + K D is singular, so the loop through the feedthrough has no solution")
    poles, P = poles_of(system, K)[0], np.full(system.A.shape, np.nan)
    value, gradient = math.inf, K * np.nan
    if growth < goal.shift and not noise_paths(system, K != 0.0).any():
        costs, gradients, _ = loops.measure(
            parameters, search.cost, goal.shift, GRADIENT, goal.worst
        )
        costs += system.constant
        confirmed = confirm(system, K, goal.shift, goal.shift, loops.scale, costs)
        if confirmed is None:
            raise NotFoundError(_HOPELESS)
        value, P = goal.combined(confirmed.costs), confirmed.P
        gradient = gradients[costs.argmax() if goal.worst else 0].reshape(K.shape)
    return Assessment(
        value, gradient, P if stacked else P[0], growth < 0.0, poles if stacked else poles[0]
    )


def _full_state(problem: Regulator, gain: Array) -> Assessment:
    scale = problem.units().scale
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
            raise NotFoundError(_HOPELESS)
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

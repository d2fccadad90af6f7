"""`evaluate`: the cost, gradient and stability of any gain."""

import math
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from gainsmith.api.assessment import HOPELESS, Assessment, assess_full_state, stable_loops
from gainsmith.api.exact_delay import AGREEMENT, PADE_ORDERS, decays_exactly
from gainsmith.api.model_policies import ModelPolicy, evaluate_policy, problem_of
from gainsmith.api.structured import Posed, pose
from gainsmith.arrays import Array
from gainsmith.certify.confirm import confirm, poles_of
from gainsmith.errors import InputError, NotFoundError
from gainsmith.exact.search import Search
from gainsmith.exact.static_gain import GRADIENT
from gainsmith.policies.entries import entries_of
from gainsmith.policies.reduce import noise_paths
from gainsmith.policies.structures import Structure
from gainsmith.problem.cost import H2, Cost
from gainsmith.problem.ensemble import Ensemble, as_plant
from gainsmith.problem.plant import Plant
from gainsmith.problem.regulator import regulator


def evaluate(
    plant: Any,
    cost: Cost | H2,
    K: ArrayLike,
    structure: Structure | ModelPolicy | None = None,
    *,
    discount: float = 1.0,
    sample_time: float | None = None,
    noise: ArrayLike | None = None,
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
    plant = as_plant(plant)
    if K is None:
        raise InputError("K is None; expected a gain")
    if isinstance(structure, ModelPolicy) or noise is not None:
        problem = problem_of(plant, cost, structure, discount, noise, sample_time is None)
        return evaluate_policy(problem, K, structure, noise)  # type: ignore[arg-type]
    plain = isinstance(plant, Plant) and plant.delay is None and sample_time is None
    if plain and isinstance(plant, Plant) and isinstance(cost, Cost) and structure is None:
        problem = regulator(plant, cost, discount)
        return assess_full_state(problem, problem.gain("K", K))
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


def _over_every_entry(posed: Posed, K: Array, undriven: bool = False) -> Search:
    """Return the problem's loops and cost with the structure's mask and bounds lifted."""
    entries = entries_of(K.shape, None, None, None)
    return Search(posed.reduced.system, entries, posed.goal, "auto", 0, undriven)


def rough_cost(posed: Posed, K: Array) -> float:
    """Return a gain's cost, unconfirmed."""
    goal, search = posed.goal, _over_every_entry(posed, K)
    parameters, term = K.flatten(), search.cost._replace(offset=0.0)
    if not search.loops.close(parameters)[3] < goal.shift:
        return math.inf
    return goal.combined(search.loops.costs(parameters, term, goal.shift))


def _structured(posed: Posed, K: Array, stacked: bool) -> Assessment:
    system, goal = posed.reduced.system, posed.goal
    if not stacked and system.is_regulator:  # As in `design`, which then goes nearer the edge.
        return assess_full_state(system.member(0, goal.shift, posed.discount), K)
    try:
        return _in_units(posed, K, stacked, _over_every_entry(posed, K))
    except NotFoundError:
        return _in_units(posed, K, stacked, _over_every_entry(posed, K, undriven=True))


def _in_units(posed: Posed, K: Array, stacked: bool, search: Search) -> Assessment:
    system, goal = posed.reduced.system, posed.goal
    loops, parameters = search.loops, K.flatten()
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
            raise NotFoundError(HOPELESS)
        value, P = goal.combined(confirmed.costs), confirmed.P
        gradient = gradients[costs.argmax() if goal.worst else 0].reshape(K.shape)
    stable = growth < 0.0 and all(stable_loops(system, K, loops.scale))
    return Assessment(
        value, gradient, P if stacked else P[0], stable, poles if stacked else poles[0]
    )

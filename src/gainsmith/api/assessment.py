"""The result of `evaluate`, and how it is found for the full state."""

import math
from dataclasses import dataclass

import numpy as np

from gainsmith.arrays import Array, ComplexArray
from gainsmith.certify.confirm import CLEAR_MARGIN, doubts, effective_gain, poles_of
from gainsmith.errors import NotFoundError
from gainsmith.exact.full_state import Evaluation, Weighted
from gainsmith.exact.precise import decays_precisely, evaluate_precisely, swamps_plant
from gainsmith.linalg.balance import is_lost
from gainsmith.linalg.schur import Loop
from gainsmith.optim.schedule import discount_of
from gainsmith.problem.regulator import Regulator
from gainsmith.problem.system import System

HOPELESS = "the loop is too ill-conditioned for its cost to be computed"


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
    covariance_gradient
        The derivative of the cost in a Gaussian policy's covariance, else None.
    """

    cost: float
    gradient: Array
    P: Array
    stable: bool
    poles: ComplexArray
    covariance_gradient: Array | None = None


def assess_full_state(problem: Regulator, gain: Array) -> Assessment:
    """Return a gain's performance, in extended precision where it needs that."""
    scale = problem.units().scale
    with np.errstate(all="ignore"):
        point = Evaluation(Weighted(problem, scale), gain, problem.shift)
        stable, poles = _decays(point.loop, problem, gain, scale), point.loop.poles
        if point.cost < math.inf and _is_accurate(point):
            return Assessment(point.cost, point.gradient, point.P, stable, poles)
        balanced = problem.in_units(scale), gain / scale
        if point.cost == math.inf and not (
            _may_decay(point.loop, *balanced) and decays_precisely(*balanced)
        ):
            unknown = np.full(problem.A.shape, np.nan)
            return Assessment(math.inf, gain * np.nan, unknown, stable, poles)
        precise = evaluate_precisely(*balanced)
        if precise is not None and is_lost(precise.P.high, scale):
            scale, precise = np.ones(len(scale)), evaluate_precisely(problem, gain)
        if precise is None:
            raise NotFoundError(HOPELESS)
        P = precise.P.high * np.outer(scale, scale)
        return Assessment(precise.cost, precise.gradient / scale, P, stable, poles)


def is_stable(problem: Regulator, gain: Array, scale: Array) -> bool:
    """Return whether the real loop is stable, by more than rounding.

    Rounding moves clustered poles by far more than itself. Near the boundary, therefore, the
    test is made in extended precision.
    """
    return _decays(Loop(problem.drift(gain), problem.continuous, scale), problem, gain, scale)


def _decays(loop: Loop, problem: Regulator, gain: Array, scale: Array) -> bool:
    if loop.decays(0.0, CLEAR_MARGIN):
        return True
    definite = problem.in_units(scale)._replace(
        Q=np.eye(len(scale)), R=0.0 * problem.R, N=0.0 * problem.N, shift=0.0
    )
    with np.errstate(all="ignore"):
        return _may_decay(loop, definite, gain / scale) and decays_precisely(definite, gain / scale)


def _may_decay(loop: Loop, problem: Regulator, gain: Array) -> bool:
    """Return whether the poles leave room for decay: not clearly past the shift, nor just on it."""
    shift = problem.shift
    on_it = loop.decays(shift, -1.0) and not (loop.decays(shift) or swamps_plant(problem, gain))
    return loop.decays(shift, -CLEAR_MARGIN) and not on_it


def stable_loops(system: System, K: Array, scale: Array) -> list[bool]:
    """Return whether a structured gain makes each plant's real loop stable."""
    gains = effective_gain(system, K) @ system.C
    with np.errstate(divide="ignore"):
        clearly = poles_of(system, K)[1] < -doubts(system.A - system.B @ gains, scale)
    return [
        clear or is_stable(system.member(k, 0.0, 1.0), gains[k], scale)
        for k, clear in enumerate(clearly.tolist())
    ]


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

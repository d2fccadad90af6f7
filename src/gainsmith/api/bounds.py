"""Agazzi and Chen's lemmas and theorems as functions, with their corrections.

All take a discrete-time plant and a `Cost` with definite Q, R and `initial`, and no N.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from gainsmith.api import full_state
from gainsmith.arrays import Array
from gainsmith.errors import InputError
from gainsmith.exact import methods
from gainsmith.exact.full_state import Evaluation, Weighted
from gainsmith.problem.cost import Cost
from gainsmith.problem.inputs import MAX_ENTRY, number
from gainsmith.problem.plant import Plant
from gainsmith.problem.regulator import regulator, valid_discount


def _norm(matrix: Array) -> float:
    return float(np.linalg.norm(matrix, 2))


def _least(matrix: Array) -> float:
    return float(np.linalg.eigvalsh(matrix)[0])


@dataclass
class _Problem:
    """A problem that meets the paper's assumptions, and its constants."""

    plant: Plant
    cost: Cost
    discount: float

    def __post_init__(self) -> None:
        plant, cost = self.plant, self.cost
        if not (type(plant) is Plant and isinstance(cost, Cost)):
            raise InputError("expected a gs.Plant and a gs.Cost")
        self.problem = problem = regulator(plant, cost, self.discount)
        self.q, self.r, self.mu = map(_least, (problem.Q, problem.R, problem.second_moment))
        if plant.continuous or plant.delay is not None or problem.N.any():
            raise InputError("the theory holds in discrete time, with no delay and no N")
        if min(self.q, self.r, self.mu) <= 0.0:
            raise InputError("the theory needs positive definite Q, R and initial")

    def at(self, K: ArrayLike) -> Evaluation:
        problem = self.problem
        point = Weighted(problem, problem.units().scale).at(problem.gain("K", K), problem.shift)
        if point.cost == math.inf:
            raise InputError(f"the gain has infinite cost at discount {self.discount:g}")
        return point

    def optimum(self) -> Evaluation:
        return self.at(
            full_state.solve(self.problem, self.problem.gain("K", None), None, 0, None).K
        )


def cost_difference(
    plant: Plant, cost: Cost, K: ArrayLike, other: ArrayLike, *, discount: float = 1.0
) -> float:
    """Return `C(other) - C(K)` by the identity `tr(S(other) (2 D'E + D'GD))`: Lemma 2."""
    problem = _Problem(plant, cost, discount)
    here, there = problem.at(K), problem.at(other)
    D = there.parameters - here.parameters
    return float(np.vdot(there.S, 2.0 * D.T @ here.E + D.T @ here.G @ D))


class Domination(NamedTuple):
    """A gain's cost above the optimum, and bounds on it and on the gain.

    Attributes
    ----------
    lower, gap, upper
        Lemma 3: gradient domination.
    certificate
        An upper bound on the gap that needs no optimum.
    gradient_bound, gain_bound
        Lemma 6, corrected: on the gradient's Frobenius norm, and on the gain's spectral norm.
    """

    lower: float
    gap: float
    upper: float
    certificate: float
    gradient_bound: float
    gain_bound: float


def gradient_domination(
    plant: Plant, cost: Cost, K: ArrayLike, *, discount: float = 1.0
) -> Domination:
    """Return how far a gain is from the optimum, and what its gradient says of that."""
    p = _Problem(plant, cost, discount)
    here, best = p.at(K), p.optimum()
    gap = max(here.cost - best.cost, 0.0)
    w = math.sqrt(_norm(here.G) * gap / p.mu)
    return Domination(
        p.mu * float((here.E**2).sum()) / _norm(here.G),
        gap,
        _norm(best.S) * float((here.gradient**2).sum()) / (4.0 * p.r * p.mu**2),
        here.cost * here.gap / (1.0 + here.gap),
        2.0 * here.cost / p.q * w,
        (w + discount * _norm(plant.B.T @ here.P @ plant.A)) / p.r,
    )


class StepBound(NamedTuple):
    """A gradient step that is proved safe, and the most that it multiplies the gap by."""

    step: float
    contraction: float
    iterations: float
    """After which the gap is within the tolerance. For Theorem 1, were the step to stay."""


def _step_bound(p: _Problem, here: Evaluation, step: float, tolerance: float) -> StepBound:
    best = p.optimum()
    tolerance = number("tolerance", tolerance, "a gap above 0", 1e-300, MAX_ENTRY)
    rate = step * p.r * p.mu**2 / _norm(best.S)
    return StepBound(
        step, 1.0 - rate, math.log(max((here.cost - best.cost) / tolerance, 1.0)) / rate
    )


def theorem1(
    plant: Plant, cost: Cost, K: ArrayLike, *, discount: float = 1.0, tolerance: float = 1e-6
) -> StepBound:
    """Return the step of Theorem 1 at this gain.

    Examples
    --------
    >>> round(theorem1(Plant(1, 1, dt=1), Cost(1, 1), 0.3, discount=0.9).step, 8)
    0.0031346
    """
    problem = _Problem(plant, cost, discount)
    with np.errstate(divide="ignore"):
        return _step_bound(problem, here := problem.at(K), methods.theorem1_step(here), tolerance)


def theorem2(
    plant: Plant, cost: Cost, K: ArrayLike, *, discount: float = 1.0, tolerance: float = 1e-6
) -> StepBound:
    """Return a constant step that is safe all the way from this gain: Theorem 2."""
    p = _Problem(plant, cost, discount)
    here, B = p.at(K), _norm(plant.B)
    C, G = here.cost, _norm(p.problem.R) + discount * B * B * here.cost / p.mu
    gradient, loop = 2.0 * C / p.q * math.sqrt(G * C / p.mu), math.sqrt(C / (p.mu * p.q))
    keeps_moment = (p.q * p.mu / C) ** 2 / (
        16.0 * math.sqrt(discount) * B * gradient * (1 + loop) + 1e-300
    )
    return _step_bound(p, here, min(keeps_moment, 3.0 * p.q / (8.0 * C * G)), tolerance)


class StageBound(NamedTuple):
    """Bounds on how often the discount must rise before it is 1.

    Attributes
    ----------
    ideal
        Theorem 3, for a scheme that jumps to each exact optimum. Round it up.
    working
        For the scheme of the named methods.
    estimate
        A sharper figure from the first optimum. It is not a bound.
    """

    ideal: float
    working: int
    estimate: float


def theorem3(plant: Plant, cost: Cost, first_discount: float) -> StageBound:
    """Return bounds on the stages of an annealing from this discount."""
    last, rise = _Problem(plant, cost, 1.0), -math.log(valid_discount(first_discount))
    P, first = last.optimum().P, _Problem(plant, cost, first_discount).optimum()
    working = math.ceil(1.1 * _norm(P) * rise / (0.5 * last.q))
    return StageBound(float(np.trace(P)) * rise / last.q, working, rise / _share(first))


def _share(point: Evaluation) -> float:
    return _least(point.problem.stage_weight(point.parameters)) / _norm(point.P)


class Contraction(NamedTuple):
    """`sqrt(discount)` times the loop's spectral radius; Lemma 8's bound on it, for any gain."""

    ratio: float
    bound: float
    uniform: float
    """A bound for the optimum at every discount."""


def contraction(
    plant: Plant, cost: Cost, K: ArrayLike | None = None, *, discount: float = 1.0
) -> Contraction:
    """Return how far inside the discount's limit a gain's loop is. By default, the optimum's."""
    problem, last = _Problem(plant, cost, discount), _Problem(plant, cost, 1.0)
    point = problem.optimum() if K is None else problem.at(K)
    shares = _share(point), last.q / float(np.trace(last.optimum().P))
    bound, uniform = (math.sqrt(max(1.0 - share, 0.0)) for share in shares)
    return Contraction(math.exp(-point.headroom), bound, uniform)

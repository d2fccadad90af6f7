"""The objective of a structured gain: weighted costs of one loop, over one plant or many."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import scipy

from gainsmith.arrays import Array
from gainsmith.exact.static_gain import GRADIENT, HESSIAN, close_loops, measure
from gainsmith.linalg.spectrum import scaled_spectrum
from gainsmith.optim.schedule import first_shift
from gainsmith.policies.entries import Entries
from gainsmith.problem.system import System


class Term(NamedTuple):
    """One cost of the loop, as in `System`. Its shift is the objective's plus `offset`."""

    weight: Array
    moment: Array
    direct: Array
    constant: float = 0.0
    offset: float = 0.0


class Loops:
    """Closes a system's loops, and remembers the last, since a new shift does not change them."""

    def __init__(self, system: System, entries: Entries, scale: Array) -> None:
        self.entries, self.scale, self.continuous = entries, scale, system.continuous
        self.drift = np.subtract(system.A, np.eye(len(scale)) * (not self.continuous), order="C")
        self.plant = system.B.copy(), system.C.copy(), system.D.copy()
        self._parameters: Array | None = None

    def close(self, parameters: Array) -> tuple[Array, Array, Array, float]:
        """Return the gain, and what `close_loops` returns."""
        if parameters is not self._parameters:
            K = self.entries.gain(parameters)
            closed = close_loops(self.drift, *self.plant, K, self.continuous, self.scale)
            self._parameters, self._closed = parameters, (K, *closed)
        return self._closed

    def measure(
        self,
        parameters: Array,
        term: Term,
        shift: float,
        order: int,
        apart: bool,
        ceiling: float = math.inf,
    ) -> tuple[Array, Array, Array]:
        """Return what `static_gain.measure` returns."""
        K, forms, relays, _ = self.close(parameters)
        where = shift + term.offset, self.entries.rows, self.entries.columns
        return measure(
            *self.plant, K, forms, relays, self.continuous, *term[:3], *where, order, apart, ceiling
        )

    def costs(self, parameters: Array, term: Term, shift: float) -> Array:
        """Return each plant's cost. The loops must decay faster than the shift."""
        return self.measure(parameters, term, shift, GRADIENT, False, -math.inf)[0] + term.constant


@dataclass(frozen=True)
class StructuredCost:
    """`cost + barrier_share * barrier`, where a definite barrier keeps the loop off the boundary.

    Over many plants it is the mean or, given a `power`, that power mean, which nears the worst.
    """

    loops: Loops
    order: int
    cost: Term
    power: float = 1.0
    barrier: Term | None = None
    barrier_share: float = 0.0

    def at(self, parameters: Array, shift: float, ceiling: float = math.inf) -> "StructuredPoint":
        """Evaluate the nearest parameters within the bounds."""
        return StructuredPoint(self, self.loops.entries.clipped(parameters), shift, ceiling)

    def first_shift(self, parameters: Array, target: float) -> float:
        """Return the target if the gain has finite cost there, else a little above its growth."""
        _, forms, _, growth = self.loops.close(parameters)
        if growth < target:
            return target
        # The real parts' median, since a stiff plant's fastest poles would rule a mean.
        rates = np.sort(np.abs(forms[0, 0].diagonal()))
        turning = np.abs(forms[0, 0].diagonal(-1)).sum() / len(rates)
        speed = float(rates[len(rates) // 2] + turning) or 1.0
        margin = 0.1 * (speed if self.loops.continuous else min(speed, 0.5)) + 0.1 * (
            growth - target
        )
        return first_shift(growth, margin, 0.0, target)


class StructuredPoint:
    """One set of parameters at one shift."""

    gradient_error = 0.0

    def __init__(self, objective: StructuredCost, parameters: Array, shift: float, ceiling: float):
        self.parameters, self.shift = parameters, shift
        loops, order, apart = objective.loops, objective.order, objective.power != 1.0
        self.growth = loops.close(parameters)[3]
        self.headroom, self.cost = shift - self.growth, math.inf
        if not self.headroom > 0.0:
            return
        term = objective.cost
        costs, gradients, curvatures = loops.measure(parameters, term, shift, order, apart, ceiling)
        self.costs = costs = costs + term.constant if term.constant else costs
        if len(costs) == 1 and not costs[0] <= ceiling:
            return
        if objective.barrier is not None:
            more = loops.measure(parameters, objective.barrier, shift, order, apart)
            share = objective.barrier_share
            costs = costs + share * more[0]
            gradients, curvatures = gradients + share * more[1], curvatures + share * more[2]
        if apart:
            cost, gradient, curvature = _power_mean(costs, gradients, curvatures, objective.power)
        else:
            cost = float(costs[0] if len(costs) == 1 else costs.mean())
            gradient, curvature = gradients[0], curvatures[0]
        if not -math.inf < cost <= min(ceiling, 1e300):
            return
        if loops.entries.bounds is not None:  # Hold what is pressed against a bound.
            lower, upper = loops.entries.bounds
            free = np.where(gradient > 0.0, parameters > lower, parameters < upper)
            gradient, curvature = gradient * free, curvature * np.outer(free, free)
        self.cost, self.cost_error, self._size = cost, 1e-12 * abs(cost), abs(cost) + 1e-300
        self.gradient, self.curvatures = gradient, curvature
        if order == HESSIAN:
            self.spectrum, self.gap = scaled_spectrum(self._size, gradient, curvature)
        else:
            self.gap = 0.5 * float(gradient @ self.precondition(gradient)) / self._size

    @cached_property
    def _metric(self) -> tuple[Array, Array]:
        metric = self.curvatures[0]
        size = metric.diagonal() + self.gradient**2 / self._size
        unit = np.divide(1.0, np.sqrt(size), out=np.zeros(len(size)), where=size > 0.0)
        scaled = metric * unit * unit[:, None]
        scaled.flat[:: len(unit) + 1] = 1.0 + 1e-9
        factor, failed = scipy.linalg.lapack.dpotrf(scaled.T, overwrite_a=True, clean=False)
        return unit, np.eye(len(unit)) if failed else factor

    def precondition(self, vector: Array) -> Array:
        """Apply the inverse of the Gauss-Newton metric, restricted to the free entries."""
        unit, factor = self._metric
        return unit * scipy.linalg.lapack.dpotrs(factor, unit * vector)[0]


def _power_mean(
    costs: Array, gradients: Array, curvatures: Array, power: float
) -> tuple[float, Array, Array]:
    """Return the power mean of positive costs, with its derivatives."""
    worst = costs.max()
    mean = float(worst * np.mean((costs / worst) ** power) ** (1.0 / power))
    shares = (costs / mean) ** (power - 1.0) / len(costs)
    gradient = shares @ gradients
    deviations = gradients / costs[:, None] - gradient / mean
    spread = (power - 1.0) * (deviations.T * (shares * costs)) @ deviations
    return mean, gradient, np.tensordot(shares, curvatures, 1) + spread

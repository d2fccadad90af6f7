"""The result of a design."""

import math
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.linalg import lapack

from gainsmith.arrays import Array, ComplexArray
from gainsmith.certify.bounds import Check
from gainsmith.exact.full_state import Evaluation, Weighted
from gainsmith.linalg.balance import find_units
from gainsmith.optim.schedule import discount_of
from gainsmith.problem.plant import Plant
from gainsmith.problem.regulator import Regulator


class Stage(NamedTuple):
    """One stage of the annealing, as it ended.

    Attributes
    ----------
    discount, cost
        The stage's discount, and the cost of its last gain under that discount.
    spectral_radius
        Of the real loop. In continuous time, of its flow over one unit of time.
    steps
        The gain updates in this stage.
    shift, growth
        `-log(discount) / 2` and `log(spectral_radius)`, which stay finite on fast plants.
    K
        The stage's last gain.
    """

    discount: float
    cost: float
    spectral_radius: float
    steps: int
    shift: float
    growth: float
    K: Array


@dataclass(eq=False, repr=False)
class Result:
    """A checked optimal controller, `u = -K x`.

    Attributes
    ----------
    K
        The gain, inputs by states.
    P
        The cost from state x is `x'Px`.
    cost
        The expected cost, `trace(P E[x0 x0'])`.
    stable
        Whether the real, undiscounted loop is stable.
    check
        The Riccati residual and the proven bound on the cost gap.
    discount, method, plant
        As given.
    warnings
        The text of each warning that the design raised.
    """

    K: Array
    P: Array
    cost: float
    stable: bool
    check: Check
    discount: float
    method: str
    plant: Plant
    warnings: tuple[str, ...]
    _problem: Regulator = field(repr=False)
    _trail: Array = field(repr=False)
    """A row for each stage: its shift, its steps and its last gain."""

    @cached_property
    def poles(self) -> ComplexArray:
        """The eigenvalues of the real, undiscounted loop `A - BK`."""
        return closed_loop_poles(self.plant, self._trail[-1, 2:].reshape(self.K.shape))

    @property
    def steps(self) -> int:
        """The gain updates in all stages."""
        return int(self._trail[:, 1].sum())

    @cached_property
    def history(self) -> tuple[Stage, ...]:
        """The stages of the annealing, evaluated on first use."""
        return stages(self._problem, self._trail)

    def __repr__(self) -> str:
        return f"Result(u = -K x, cost={self.cost:.9g}, stable={self.stable}, K=\n{self.K})"


def closed_loop_poles(plant: Plant, K: Array) -> ComplexArray:
    """Return the eigenvalues of `A - BK`."""
    # LAPACK directly, since NumPy's wrapper takes longer than a small design's check.
    n = len(plant.A)
    work = 4 * n if n < 64 else int(lapack.dgeev_lwork(n, 0, 0)[0])
    real, imaginary, *_ = lapack.dgeev(plant.A - plant.B.dot(K), 0, 0, work)
    poles: ComplexArray = real.astype(np.complex128)
    poles.imag = imaginary
    return poles


def stages(problem: Regulator, trail: Array) -> tuple[Stage, ...]:
    """Evaluate each stage of a trail."""
    weighted = Weighted(problem, find_units(*problem[:4], problem.continuous).scale)
    found = []
    for row in trail:
        shift, K = float(row[0]), row[2:].reshape(problem.N.T.shape).copy()
        point = Evaluation(weighted, K, shift)
        growth = point.loop.growth
        radius = math.exp(growth) if growth < 700.0 else math.inf
        found.append(Stage(discount_of(shift), point.cost, radius, int(row[1]), shift, growth, K))
    return tuple(found)

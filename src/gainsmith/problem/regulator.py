"""A plant, a cost and a discount, checked against each other and laid out for the solvers."""

from collections.abc import Iterable
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from gainsmith.arrays import Array
from gainsmith.linalg.balance import Units, find_units
from gainsmith.linalg.wide_loop import Basis
from gainsmith.optim.schedule import shift_of
from gainsmith.problem.cost import Cost, square
from gainsmith.problem.inputs import number, real_array, shaped
from gainsmith.problem.plant import Plant


class Regulator(NamedTuple):
    """A full-state problem. Compiled solvers take the first seven fields, in this order."""

    A: Array
    B: Array
    Q: Array
    R: Array
    N: Array
    continuous: bool
    shift: float
    discount: float
    initial: Array | None
    states: tuple[str, ...] | None
    inputs: tuple[str, ...] | None

    @property
    def weight(self) -> Array:
        """The joint weight on (x, u)."""
        return np.block([[self.Q, self.N], [self.N.T, self.R]])

    @property
    def second_moment(self) -> Array:
        """`E[x0 x0']`."""
        return np.eye(len(self.A)) if self.initial is None else self.initial

    def gain(self, name: str, K: ArrayLike | None) -> Array:
        """Return a user's gain, validated; zero for None."""
        n, m = self.B.shape
        if K is None:
            return zeros(m, n)
        return shaped(name, real_array(name, K), (m, n), "inputs by states")

    def drift(self, K: Array) -> Array:
        """Return the closed loop, less the identity in discrete time, where that keeps digits."""
        return (self.A if self.continuous else self.A - np.eye(len(self.A))) - self.B @ K

    def stage_weight(self, K: Array) -> Array:
        """Return M, such that a step under `u = -Kx` costs `x'Mx`."""
        cross = self.N @ K
        return self.Q + K.T @ self.R @ K - cross - cross.T

    def units(self) -> Units:
        """Return units in which the problem is well scaled."""
        return find_units(self.A, self.B, self.Q, self.R, self.continuous)

    def in_units(self, scale: Array) -> "Regulator":
        """Return the same problem for the state `scale * x`."""
        rows, both = scale[:, None], np.outer(scale, scale)
        return self._replace(
            A=self.A * rows / scale,
            B=self.B * rows,
            Q=self.Q / both,
            N=self.N / rows,
            initial=self.second_moment * both,
        )

    def in_basis(self, basis: Basis) -> "Regulator":
        """Return the same problem for the state `basis.forward @ x`, each entry rounded once."""
        forward, back = basis
        Q = (back.T @ self.Q @ back).high
        spread = forward if self.initial is None else forward @ self.initial
        return self._replace(
            A=frozen((forward @ self.A @ back).high),
            B=frozen((forward @ self.B).high),
            Q=frozen(0.5 * (Q + Q.T)),
            N=frozen((back.T @ self.N).high),
            initial=frozen((spread @ forward.T).high),
        )


def valid_discount(discount: float) -> float:
    """Return a user's discount, validated."""
    return number("discount", discount, "a number above 0 and at most 1", 1e-300, 1.0)


def regulator(plant: Plant, cost: Cost, discount: float) -> Regulator:
    """Check that the three fit together, and join them."""
    discount = valid_discount(discount)
    n, m = plant.B.shape
    return Regulator(
        plant.A,
        plant.B,
        square("Q", cost.Q, n, "states"),
        square("R", cost.R, m, "inputs"),
        zeros(n, m) if cost.N is None else shaped("N", cost.N, (n, m), "states by inputs"),
        plant.dt == 0.0,
        shift_of(discount),
        discount,
        None if cost.initial is None else square("initial", cost.initial, n, "states"),
        plant.states,
        plant.inputs,
    )


@lru_cache(maxsize=8)
def zeros(rows: int, columns: int) -> Array:
    """Return a shared, read-only zero matrix."""
    return frozen(np.zeros((rows, columns)))


def frozen(matrix: Array) -> Array:
    """Return a read-only, row-major copy, as the compiled solvers expect of problem data."""
    return np.ndarray(matrix.shape, np.float64, matrix.tobytes())


def name_signals(kind: str, indices: Iterable[int], names: tuple[str, ...] | None) -> str:
    """Return a phrase such as "states 0 (position) and 2 (angle)"."""
    labels = [
        f"{index} ({names[index]})" if names and names[index] else str(index) for index in indices
    ]
    if len(labels) == 1:
        return f"{kind} {labels[0]}"
    if len(labels) > 8:
        labels[7:] = [f"{len(labels) - 7} more"]
    return f"{kind}s {', '.join(labels[:-1])} and {labels[-1]}"

"""Plants and their cost in the one form that every linear structure is reduced to."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from gainsmith.arrays import Array
from gainsmith.errors import InputError
from gainsmith.problem.cost import H2, Cost, square
from gainsmith.problem.inputs import shaped
from gainsmith.problem.plant import Plant, longest_delay
from gainsmith.problem.regulator import Regulator, frozen


@dataclass(frozen=True)
class System:
    """`x+ = Ax + Bu + Bw w` and `y = Cx + Du + Dyw w`, for the law `u = -K y`.

    Every array's first axis counts the plants.

    Attributes
    ----------
    weight
        The stage cost's matrix on (x, u).
    moment
        The second moment of (Bw w, Dyw w). A random initial state is such a kick.
    direct, constant
        `Dzu' Dzw Dyw'` and the squared norm of Dzw: what w costs in the step when it acts.
    plant_order
        How many of the states, from the first, are the plant's own.
    delay
        The longest that the plants were given with, whether or not states stand for it yet.
    """

    A: Array
    B: Array
    C: Array
    D: Array
    weight: Array
    moment: Array
    direct: Array
    constant: float
    dt: float
    plant_order: int
    states: tuple[str, ...] | None
    inputs: tuple[str, ...] | None
    outputs: tuple[str, ...] | None
    delay: float
    notes: tuple[str, ...] = ()
    weight_unit: float = 1.0
    """What a weight of 1 on a further state comes to in one step, once the cost is sampled."""

    @property
    def continuous(self) -> bool:
        """Whether time is continuous."""
        return self.dt == 0.0

    @property
    def sizes(self) -> tuple[int, int, int]:
        """The numbers of states, inputs and outputs."""
        return self.B.shape[1], self.B.shape[2], self.C.shape[1]

    @property
    def is_regulator(self) -> bool:
        """Whether y is the whole state, free of noise, so that `member` says all of a plant."""
        n = self.sizes[0]
        extras = self.constant or self.D.any() or self.moment[:, n:].any()
        return not extras and np.array_equal(self.C[0], np.eye(n))

    def member(
        self, index: int, shift: float, discount: float, n: int = 0, m: int = 0
    ) -> Regulator:
        """Return one plant's full-state problem, in its first n states and m inputs if given."""
        size, inputs, _ = self.sizes
        x, u, W = slice(n or size), slice(size, size + (m or inputs)), self.weight[index]
        blocks = self.A[index, x, x], self.B[index, x, : m or inputs], W[x, x], W[u, u], W[x, u]
        A, B, Q, R, N, initial = map(frozen, (*blocks, self.moment[index, x, x]))
        names = self.states, self.inputs
        return Regulator(A, B, Q, R, N, self.continuous, shift, discount, initial, *names)

    def extended(
        self, dynamics: Array, outputs: Array, applied: Array, kicks: Array, names: Sequence[str]
    ) -> "System":
        """Return the system with further states after x, and new inputs and outputs.

        `dynamics`, `outputs` and `applied` give the next state, the new outputs and the old input
        in terms of (new state, new input). `kicks` maps the old `moment`'s variables to the new.
        """
        (n, m, p), size = self.sizes, dynamics.shape[1]
        old = stack_rows(np.eye(n, dynamics.shape[2]), applied)
        direct = transposed(applied[..., size:]) @ self.direct @ transposed(kicks[..., size:, n:])
        return replace(
            self,
            A=dynamics[..., :size],
            B=dynamics[..., size:],
            C=outputs[..., :size],
            D=outputs[..., size:],
            weight=transposed(old) @ self.weight @ old,
            moment=kicks @ self.moment @ transposed(kicks),
            direct=direct,
            states=(*(self.states or ("",) * n), *names) if names else self.states,
            inputs=self.inputs if dynamics.shape[2] == size + m else None,
            outputs=self.outputs if outputs.shape[1] == p else None,
        )


def transposed(matrices: Array) -> Array:
    """Transpose each matrix of a stack."""
    return matrices.swapaxes(-1, -2)


def stack_rows(*blocks: Array) -> Array:
    """Stack blocks of rows. A plain matrix stands for the same block in every plant."""
    count = max(len(block) if block.ndim == 3 else 1 for block in blocks)
    return np.concatenate([np.broadcast_to(x, (count, *x.shape[-2:])) for x in blocks], axis=1)


def system_of(plants: Sequence[Plant], cost: Cost | H2, measure_state: bool) -> System:
    """Join plants with their cost, leaving delays aside."""
    first = plants[0]
    (n, m), count = first.B.shape, len(plants)
    p = n if measure_state or first.C is None else len(first.C)
    if isinstance(cost, H2):
        if measure_state and cost.Dyw is not None and cost.Dyw.any():
            raise InputError(
                "Dyw is sensor noise, but state feedback has no sensors; "
                "use gs.OutputFeedback() or gs.FixedOrder(k)"
            )
        weight, moment, direct, constant = _h2_terms(cost, n, m, 0 if measure_state else p)
        if measure_state:
            moment, direct = np.pad(moment, (0, n)), np.zeros((m, n))
        if cost.Dzw is not None and constant and first.continuous:
            entry = np.argwhere(np.atleast_2d(cost.Dzw))[0].tolist()
            raise InputError(f"Dzw{entry} passes w straight to z, so the H2 norm is infinite")
    elif isinstance(cost, Cost):
        weight, moment = np.zeros((n + m, n + m)), np.zeros((n + p, n + p))
        weight[:n, :n] = square("Q", cost.Q, n, "states")
        weight[n:, n:] = square("R", cost.R, m, "inputs")
        if cost.N is not None:
            weight[:n, n:] = shaped("N", cost.N, (n, m), "states by inputs")
            weight[n:, :n] = weight[:n, n:].T
        initial = np.ones(()) if cost.initial is None else cost.initial
        moment[:n, :n] = square("initial", initial, n, "states")
        direct, constant = np.zeros((m, p)), 0.0
    else:
        raise InputError(f"cost is a {type(cost).__name__}; expected gs.Cost(...) or gs.H2(...)")

    def gathered(name: str, default: Any) -> Array:
        values = [None if measure_state and name in "CD" else getattr(x, name) for x in plants]
        return np.array([default if value is None else value for value in values])

    return System(
        gathered("A", None),
        gathered("B", None),
        gathered("C", np.eye(n)),
        gathered("D", np.zeros((p, m))),
        weight[None].repeat(count, 0),
        moment[None].repeat(count, 0),
        direct[None].repeat(count, 0),
        constant,
        first.dt,
        n,
        first.states,
        first.inputs,
        first.measured(measure_state),
        longest_delay(plants),
    )


def _h2_terms(cost: H2, n: int, m: int, p: int) -> tuple[Array, Array, Array, float]:
    w = cost.Bw.shape[1] if cost.Bw.ndim == 2 else cost.Bw.size if n == 1 else 1
    z = len(cost.Cz) if cost.Cz.ndim == 2 else cost.Cz.size if n == 1 else 1

    def matrix(name: str, shape: tuple[int, int], meaning: str) -> Array:
        value = getattr(cost, name)
        return (
            np.zeros(shape) if value is None or 0 in shape else shaped(name, value, shape, meaning)
        )

    Bw, Cz = matrix("Bw", (n, w), "states by w"), matrix("Cz", (z, n), "z by states")
    Dzu, Dyw = matrix("Dzu", (z, m), "z by inputs"), matrix("Dyw", (p, w), "outputs by w")
    Dzw = matrix("Dzw", (z, w), "z by w")
    performance, kick = np.hstack([Cz, Dzu]), np.vstack([Bw, Dyw])
    return performance.T @ performance, kick @ kick.T, Dzu.T @ Dzw @ Dyw.T, float(np.sum(Dzw**2))

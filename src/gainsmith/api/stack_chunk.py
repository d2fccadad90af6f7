"""One chunk of a stack: the quick solver for all, and the single-plant path for what it leaves."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from gainsmith.api import full_state
from gainsmith.api.stack_kernel import solve_chunk
from gainsmith.arrays import Array
from gainsmith.errors import GainsmithError
from gainsmith.problem.cost import Cost
from gainsmith.problem.plant import Plant
from gainsmith.problem.regulator import Regulator, regulator


@dataclass(frozen=True)
class Chunk:
    """Some plants. Each of A, B, Q, R, N and initial is a stack, of one matrix if it is shared.

    `stacked` names those that are not shared, which a chunk of one plant could not tell. `scale`
    gives units for the state; None leaves every plant to the single-plant path.
    """

    parts: tuple[Any, ...]
    stacked: frozenset[str]
    count: int
    template: Regulator
    scale: Array | None

    def problem(self, index: int) -> Regulator:
        """Return one plant's problem, validated."""
        A, B, Q, R, N, initial = (x[min(index, len(x) - 1)] for x in self.parts)
        template, plant = self.template, Plant(A, B, dt=float(not self.template.continuous))
        if self.stacked <= {"A", "B"}:
            return template._replace(A=plant.A, B=plant.B)
        own = regulator(plant, Cost(Q, R, N, initial=initial), template.discount)
        return own._replace(states=template.states, inputs=template.inputs)


def solve(
    chunk: Chunk, out: tuple[Any, ...] | None = None
) -> tuple[tuple[Any, ...], dict[int, str]]:
    """Return K, P, cost, gap_bound, stable and status (in `out`), and each failure's cause."""
    template, count, (n, m) = chunk.template, chunk.count, chunk.template.B.shape
    out = out or empty_arrays(count, n, m, lambda name, shape, kind: np.empty(shape, kind))
    K, P, cost, gap, stable, status = out
    gap[:], codes, messages = 0.0, np.zeros(count, np.int8), {}
    with np.errstate(all="ignore"):
        if chunk.scale is not None:
            _quickly(chunk, chunk.scale, K, P, gap)
        rest, moments = np.flatnonzero(gap == 0.0), chunk.parts[5]
        if "initial" in chunk.stacked:
            rest = np.union1d(rest, np.flatnonzero(~_are_moments(moments)))
        cost[:] = (
            np.einsum("...ij,...ij->...", P, moments)
            if len(moments) > 1
            else P.reshape(count, -1) @ moments.ravel()
        )
        for index in rest.tolist():
            try:
                problem = chunk.problem(index)
                found = full_state.solve(problem, problem.gain("start", None), None, 0, None)
                K[index], P[index], cost[index] = found.K, found.P, found.cost
                gap[index] = found.check.gap_bound
            except GainsmithError as error:
                K[index] = P[index] = cost[index] = gap[index] = math.nan
                codes[index], messages[index] = error.exit_code, str(error)
    stable[:] = solved = codes == 0
    if template.shift:
        poles = np.linalg.eigvals((chunk.parts[0] - chunk.parts[1] @ K)[solved])
        stable[solved] = (poles.real if template.continuous else np.abs(poles) - 1.0).max(1) < 0.0
    status[:] = codes  # Last, so that an interrupted chunk claims nothing.
    return out, messages


def empty_arrays(count: int, n: int, m: int, make: Any) -> tuple[Any, ...]:
    """Return a result's arrays, each from `make(name, shape, type)`."""
    shapes = {"K": (count, m, n), "P": (count, n, n), "cost": (count,), "gap_bound": (count,)}
    floats = [make(name, shape, np.float64) for name, shape in shapes.items()]
    return *floats, make("stable", (count,), np.bool_), make("status", (count,), np.int8)


def _are_moments(moments: Any) -> Any:
    values = np.linalg.eigvalsh(np.nan_to_num(moments, posinf=0.0, neginf=0.0))
    return (
        (moments == moments.mT).all((1, 2))
        & (values[:, 0] >= 0.0)
        & (values[:, -1] > 0.0)
        & np.isfinite(moments).all((1, 2))
    )


def _quickly(chunk: Chunk, scale: Array, K: Array, P: Array, gaps: Array) -> None:
    template, (n, m) = chunk.template, chunk.template.B.shape
    A, B, Q, R, N, moments = chunk.parts
    given = tuple(_readable(x) for x in (A, B, Q, R, N.mT, moments))
    continuous, ones, inverse = template.continuous, np.ones(m), 1.0 / scale
    shift, rows = (
        (template.shift, scale) if continuous else (0.0, math.exp(-template.shift) * scale)
    )
    plant = (rows, inverse), (rows, ones)
    cost = (inverse, inverse), (ones, ones), (ones, inverse), (scale, scale)
    factors = tuple(np.outer(*x) for x in (*plant, *cost, (ones, scale), (scale, scale)))
    outputs = map(np.asarray, (K, P, gaps))
    solve_chunk((0,) * n, (0,) * m, given, factors, continuous, shift, *outputs)


def _readable(stack: Any) -> Array:
    """Return a row-major, read-only view or copy, so that the kernel is compiled once."""
    view = np.asarray(np.ascontiguousarray(stack, np.float64)).view()
    view.setflags(write=False)
    return view

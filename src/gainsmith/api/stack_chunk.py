"""One chunk of a stack: the quick solver for all, and the single-plant path for what it leaves."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from gainsmith.api import full_state
from gainsmith.api.assessment import is_stable
from gainsmith.api.gpu_kernels import solve_all
from gainsmith.api.lockstep import scaling_of
from gainsmith.api.stack_kernel import solve_chunk, solve_in_turn
from gainsmith.api.stack_result import loop_poles
from gainsmith.arrays import EPS, Array
from gainsmith.errors import GainsmithError
from gainsmith.problem.cost import Cost
from gainsmith.problem.device import Gpu, on_host
from gainsmith.problem.plant import Plant
from gainsmith.problem.regulator import Regulator, regulator

_LARGEST_GAP = 1e-6
_DOUBT = 1e-6  # How far rounding may move a cluster of poles, relative to the loop.


@dataclass(frozen=True)
class Chunk:
    """Some plants. Each of A, B, Q, R, N and initial is a stack, of one matrix if it is shared.

    `stacked` names those that are not shared, which a chunk of one plant could not tell. `scale`
    gives units for the state; None leaves every plant to the single-plant path. With a `gpu`, the
    work and the results are there.
    """

    parts: tuple[Any, ...]
    stacked: frozenset[str]
    count: int
    template: Regulator
    scale: Array | None
    specialised: bool
    gpu: Gpu | None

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
    xp = chunk.gpu.xp if chunk.gpu else np
    out = out or empty_arrays(count, n, m, lambda name, shape, kind: xp.empty(shape, kind))
    K, P, cost, gap, stable, status = out
    gap[:], codes, messages = 0.0, xp.zeros(count, np.int8), {}
    with np.errstate(all="ignore"):
        if chunk.scale is not None:
            _quickly(chunk, chunk.scale, K, P, gap)
        left, moments = gap == 0.0, xp.asarray(chunk.parts[5], np.float64)
        if "initial" in chunk.stacked:
            left |= ~_are_moments(xp, moments)
        cost[:] = (
            (P * moments).sum((1, 2))
            if len(moments) > 1
            else P.reshape(count, -1) @ moments.ravel()
        )
        if chunk.template.initial is not None:  # The cost may be far smaller than its terms.
            sizes = xp.sqrt(abs(P.diagonal(0, 1, 2) * moments.diagonal(0, 1, 2))).sum(1)
            gap += n * EPS * sizes * sizes
        # Balancing can hide the cost of a stable mode that the inputs barely reach.
        left |= gap > _LARGEST_GAP * abs(cost)
        for index in xp.flatnonzero(left).tolist():
            try:
                problem = chunk.problem(index)
                found = full_state.solve(problem, problem.gain("start", None), None, 0, None)
                K[index], P[index] = xp.asarray(found.K), xp.asarray(found.P)
                cost[index], gap[index] = found.cost, found.check.gap_bound
            except GainsmithError as error:
                K[index] = P[index] = cost[index] = gap[index] = math.nan
                codes[index], messages[index] = error.exit_code, str(error)
    stable[:] = codes == 0
    if template.shift:
        stable[:] = xp.asarray(_are_stable(chunk, on_host(K), on_host(codes)))
    status[:] = codes  # Last, so that an interrupted chunk claims nothing.
    return out, messages


def empty_arrays(count: int, n: int, m: int, make: Any) -> tuple[Any, ...]:
    """Return a result's arrays, each from `make(name, shape, type)`."""
    shapes = {"K": (count, m, n), "P": (count, n, n), "cost": (count,), "gap_bound": (count,)}
    floats = [make(name, shape, np.float64) for name, shape in shapes.items()]
    return *floats, make("stable", (count,), np.bool_), make("status", (count,), np.int8)


def _are_stable(chunk: Chunk, K: Array, codes: Any) -> Any:
    """Return whether each real loop is stable. Near the boundary, it is judged as a single one."""
    A, B = map(on_host, chunk.parts[:2])
    poles, scale = loop_poles(A, B, K, codes), 1.0 if chunk.scale is None else chunk.scale
    growth = (poles.real if chunk.template.continuous else np.abs(poles) - 1.0).max(1)
    stable, units = growth < 0.0, np.divide.outer(scale, scale)
    with np.errstate(all="ignore"):
        doubtful = np.abs(growth) <= _DOUBT * np.abs((A - B @ K) * units).max((1, 2))
    for index in np.flatnonzero(doubtful).tolist():
        problem = chunk.problem(index)
        stable[index] = is_stable(problem, K[index], problem.units().scale)
    return stable


def _are_moments(xp: Any, moments: Any) -> Any:
    finite = xp.isfinite(moments)
    values = xp.linalg.eigvalsh(xp.where(finite, moments, 0.0))
    symmetric = (finite & (moments == moments.mT)).all((1, 2))
    return symmetric & (values[:, 0] >= 0.0) & (values[:, -1] > 0.0)


def _quickly(chunk: Chunk, scale: Array, K: Array, P: Array, gaps: Array) -> None:
    (n, m), continuous = chunk.template.B.shape, chunk.template.continuous
    A, B, Q, R, N, moments = chunk.parts
    given, scaling = (A, B, Q, R, N.mT, moments), scaling_of(chunk.template, scale)
    if chunk.gpu is not None:
        solve_all(chunk.gpu, scaling.applied(chunk.gpu.xp, given), continuous, K, P, gaps)
        scaling.restore(chunk.gpu.xp, K, P)
        return
    K, P, gaps = map(np.asarray, (K, P, gaps))
    if chunk.specialised:
        factors = tuple(np.outer(*x) for x in (*scaling.given, *scaling.found))
        inputs = tuple(map(_readable, given))
        solve_chunk((0,) * n, (0,) * m, inputs, factors, continuous, scaling.shift, K, P, gaps)
    else:
        solve_in_turn(scaling.applied(np, given), continuous, K, P, gaps)
        scaling.restore(np, K, P)


def _readable(stack: Any) -> Array:
    """Return a row-major, read-only view or copy, so that the kernel is compiled once."""
    view = np.asarray(np.ascontiguousarray(stack, np.float64)).view()
    view.setflags(write=False)
    return view

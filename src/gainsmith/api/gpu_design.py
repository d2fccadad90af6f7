"""Full-state problems on their way to the GPU's solvers, and back."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from gainsmith.api.compiled import Solution
from gainsmith.api.gpu_kernels import solve_all, solve_with_blas
from gainsmith.api.lockstep import Scaling, scaling_of
from gainsmith.certify.bounds import Check
from gainsmith.certify.diagnosis import unseen_mode_warning
from gainsmith.errors import InputError
from gainsmith.linalg.definite import inverse_root
from gainsmith.problem.device import Gpu
from gainsmith.problem.regulator import Regulator


def solve_stack(
    gpu: Gpu, given: Any, scaling: Scaling, continuous: bool, K: Any, P: Any, gaps: Any
) -> None:
    """Solve stacks of (A, B, Q, R, N', initial), from either memory, into arrays on the GPU."""
    solve_all(gpu, _balanced(gpu.xp, given, scaling), continuous, K, P, gaps)
    _restore(gpu.xp, (K, P), scaling)


def solve_one(gpu: Gpu, problem: Regulator) -> Solution | None:
    """Return the optimum, found and proved with the GPU's BLAS; or None if it is not proved."""
    xp, (n, m), scale = gpu.xp, problem.B.shape, problem.units().scale
    scaling, parts = scaling_of(problem, scale), (*problem[:4], problem.N.T, problem.second_moment)
    with within_memory():
        given = _balanced(xp, [part[None] for part in parts], scaling)
        K, P = xp.empty((1, m, n)), xp.empty((1, n, n))
        [(gap, steps)] = solve_with_blas(gpu, given, problem.continuous, K, P)
        if not gap > 0.0:
            return None
        cost = float((P * given[5]).sum())
        residual = _residual([part[0] for part in given], problem.continuous, K[0], P[0])
        _restore(xp, (K, P), scaling)
    K, P = K[0].get(), P[0].get()
    definite = inverse_root(problem.weight) is not None
    warning = None if definite else unseen_mode_warning(problem.in_units(scale))
    trail = np.concatenate([[problem.shift, steps], K.ravel()])[None]
    return Solution(K, P, cost, Check(residual, float(gap)), trail, warning)


@contextmanager
def within_memory() -> Iterator[None]:
    """Name the cause when the GPU's memory runs out."""
    try:
        yield
    except MemoryError as error:
        raise InputError(f"the GPU's memory is full ({error}); use device='cpu'") from None


def _balanced(xp: Any, given: Any, scaling: Scaling) -> list[Any]:
    balanced = []
    for stack, (rows, columns) in zip(given, scaling.given, strict=True):
        scaled = xp.asarray(stack, np.float64) * (xp.asarray(rows)[:, None] * xp.asarray(columns))
        balanced.append(xp.ascontiguousarray(scaled))
    if scaling.shift:
        balanced[0] -= scaling.shift * xp.eye(balanced[0].shape[1])
    return balanced


def _restore(xp: Any, found: Any, scaling: Scaling) -> None:
    for stack, (rows, columns) in zip(found, scaling.found, strict=True):
        stack *= xp.asarray(rows)[:, None] * xp.asarray(columns)


def _residual(given: Any, continuous: bool, K: Any, P: Any) -> float:
    """Return the norm of the Riccati residual, relative to the equation's terms."""
    A, B, Q, R, cross, _ = given
    F, effort = A - B @ K, K.T @ (0.5 * R @ K - cross)
    flow = P @ F
    terms = [Q + effort + effort.T, *((flow, flow.T) if continuous else (F.T @ flow, -P))]
    sizes = [math.sqrt(float((x * x).sum())) for x in (terms[0] + terms[1] + terms[2], *terms)]
    return sizes[0] / sum(sizes[1:])

"""One large full-state problem on the GPU."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from gainsmith.api.compiled import Solution
from gainsmith.api.gpu_kernels import solve_with_blas
from gainsmith.api.lockstep import scaling_of
from gainsmith.certify.bounds import Check
from gainsmith.certify.diagnosis import unseen_mode_warning
from gainsmith.errors import InputError
from gainsmith.linalg.definite import inverse_root
from gainsmith.problem.device import Gpu
from gainsmith.problem.regulator import Regulator


def solve_one(gpu: Gpu, problem: Regulator) -> Solution | None:
    """Return the optimum, found and proved with the GPU's BLAS; or None if it is not proved."""
    xp, (n, m), scale = gpu.xp, problem.B.shape, problem.units().scale
    scaling, parts = scaling_of(problem, scale), (*problem[:4], problem.N.T, problem.second_moment)
    with within_memory():
        given = scaling.applied(xp, [part[None] for part in parts])
        K, P = xp.empty((1, m, n)), xp.empty((1, n, n))
        [(gap, steps)] = solve_with_blas(gpu, given, problem.continuous, K, P)
        if not gap > 0.0:
            return None
        cost = float((P * given[5]).sum())
        residual = _residual([part[0] for part in given], problem.continuous, K[0], P[0])
        scaling.restore(xp, K, P)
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


def _residual(given: Any, continuous: bool, K: Any, P: Any) -> float:
    """Return the norm of the Riccati residual, relative to the equation's terms."""
    A, B, Q, R, cross, _ = given
    F, effort = A - B @ K, K.T @ (0.5 * R @ K - cross)
    flow = P @ F
    terms = [Q + effort + effort.T, *((flow, flow.T) if continuous else (F.T @ flow, -P))]
    sizes = [math.sqrt(float((x * x).sum())) for x in (terms[0] + terms[1] + terms[2], *terms)]
    return sizes[0] / sum(sizes[1:])

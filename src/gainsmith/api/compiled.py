"""The compiled full-state solver under its double-precision check, in the given basis or better."""

import math
from dataclasses import dataclass, replace

import numpy as np

from gainsmith.arrays import Array
from gainsmith.certify import quick
from gainsmith.certify.bounds import Check
from gainsmith.certify.diagnosis import unseen_mode_warning
from gainsmith.exact import fused
from gainsmith.exact.fused import Candidate
from gainsmith.io.progress import Report
from gainsmith.linalg.extended import Wide
from gainsmith.linalg.wide_loop import Basis
from gainsmith.problem.regulator import Regulator, frozen, zeros

_IDENTITY = zeros(0, 0)
_MAX_BASES = 5
_MAX_CANCELLATION = 1e3  # In K, on its way back from another basis.


@dataclass(slots=True)
class Solution:
    """A gain that has passed its check, and the trail that led to it.

    It is `usual` if the double-precision check passed in the given basis.
    `restated` is the problem and the gain in another basis, where rounding spares the poles.
    """

    K: Array
    P: Array
    cost: float
    check: Check
    trail: Array
    warning: str | None
    usual: bool = False
    restated: tuple[Regulator, Array] | None = None


def solve_quickly(
    problem: Regulator, start: Array, report: Report | None
) -> tuple[Solution | None, Candidate]:
    """Return the solution if it is proved, and the solver's last candidate."""
    candidate = fused.solve(problem, start, report)
    if (solution := _if_proved(problem, candidate)) or candidate.trail is None:
        return solution, candidate
    # A second, short run mends what single precision left.
    candidate = fused.solve(problem, frozen(last_gain(problem, candidate.trail)), report, candidate)
    return _if_proved(problem, candidate), candidate


def solve_in_better_bases(
    problem: Regulator, candidate: Candidate, report: Report | None
) -> Solution | None:
    """Solve again where the last P is the identity, which cures a plant that is hard to control."""
    basis, (n, m), scale = None, problem.B.shape, candidate.scale
    for _ in range(_MAX_BASES):
        step = _basis_for(candidate.P)
        if step is None:
            return None
        basis = step.after(basis)
        restated = problem.in_basis(basis)
        if candidate.trail is None:
            candidate = fused.solve(restated, zeros(m, n), report)
        else:
            trail = _transformed(candidate.trail, step.back.high)
            earlier = Candidate(trail, np.eye(n), candidate.scale)
            candidate = fused.solve(restated, frozen(last_gain(problem, trail)), report, earlier)
        if candidate.trail is None:
            continue
        root = basis.forward.high
        trail = _transformed(candidate.trail, root)
        K = last_gain(problem, trail)
        candidate.trail[-1, 2:] = (
            Wide.of(K) @ basis.back
        ).high.ravel()  # Prove K as it is rounded.
        if found := _if_proved(restated, candidate):
            terms = np.abs(found.K).max() * np.abs(root / scale).max()
            if not terms <= _MAX_CANCELLATION * np.abs(K / scale).max():
                return None
            P = root.T @ found.P @ root
            return replace(
                found,
                K=K,
                P=0.5 * (P + P.T),
                trail=trail,
                usual=False,
                restated=(restated, found.K),
            )
    return None


def last_gain(problem: Regulator, trail: Array) -> Array:
    """Return a copy of the gain with which a trail ends."""
    return trail[-1, 2:].reshape(problem.B.shape[::-1]).copy()


def _if_proved(problem: Regulator, candidate: Candidate) -> Solution | None:
    trail, P, scale = candidate.trail, candidate.P, candidate.scale
    if trail is None:
        return None
    K, initial = last_gain(problem, trail), problem.initial
    initial = _IDENTITY if initial is None else initial
    cost, residual, gap, unseen = quick.check(*problem[:7], K, P, initial, scale)
    if not gap < math.inf:
        return None
    warning = unseen_mode_warning(problem.in_units(scale)) if unseen else None
    return Solution(K, P, cost, Check(residual, gap), trail, warning, True)


def _basis_for(P: Array) -> Basis | None:
    """Return coordinates in which P's size is even; None if it is already, or P is no guide."""
    size = np.sqrt(np.abs(P.diagonal()))
    unit = P / np.outer(size, size)
    if not np.isfinite(unit).all():
        return None
    basis = Basis.of(P + np.diag(1e-12 * size**2))
    if basis is None:  # Where rounding ruined P, its large directions still hold.
        values, vectors = np.linalg.eigh(unit)
        vectors *= size[:, None]
        basis = Basis.of(vectors * (np.abs(values) + 1e-8 * np.abs(values).max()) @ vectors.T)
    return None if basis is None or (basis.forward.high.diagonal() > 0.5 * size).all() else basis


def _transformed(trail: Array, matrix: Array) -> Array:
    """Return a trail with each gain multiplied by the matrix."""
    gains = trail[:, 2:].reshape(-1, len(matrix)) @ matrix
    return np.hstack([trail[:, :2], gains.reshape(len(trail), -1)])

"""Problems and independent answers that several test files use."""

from pathlib import Path

import mpmath
import numpy as np
import pytest
from hypothesis import strategies
from scipy import linalg

import gainsmith as gs
from gainsmith.problem.examples import EXAMPLES

SHARED = Path(__file__).parents[2] / "shared" / "data"
needs_shared = pytest.mark.skipif(not SHARED.is_dir(), reason="others' data is not in ../shared")
seeds = strategies.integers(0, 2**32 - 1)
time_bases = pytest.mark.parametrize("dt", [0, 1], ids=["continuous", "discrete"])

PAPER = gs.Plant(EXAMPLES["paper"]()["A"], EXAMPLES["paper"]()["B"], dt=1)
UNIT = gs.Cost(1, 1)


def error(found, expected):
    """Return the relative error, or the absolute one where zero is expected."""
    return np.linalg.norm(found - np.asarray(expected)) / (np.linalg.norm(expected) or 1.0)


def random_problem(rng, n=None, m=None):
    """Return A, B, Q, R, N with a positive definite joint weight."""
    n, m = n or int(rng.integers(1, 7)), m or int(rng.integers(1, 4))
    root = rng.normal(size=(n + m + 3, n + m))
    W = root.T @ root
    A = 1.2 * rng.normal(size=(n, n)) / np.sqrt(n)
    return A, rng.normal(size=(n, m)), W[:n, :n], W[n:, n:], W[:n, n:]


def riccati(A, B, Q, R, N, dt, discount=1.0):
    """Return SciPy's K and P."""
    if dt:
        A, B = np.sqrt(discount) * A, np.sqrt(discount) * B
        P = linalg.solve_discrete_are(A, B, Q, R, s=N)
        return np.linalg.solve(R + B.T @ P @ B, B.T @ P @ A + N.T), P
    P = linalg.solve_continuous_are(A + 0.5 * np.log(discount) * np.eye(len(A)), B, Q, R, s=N)
    return np.linalg.solve(R, B.T @ P + N.T), P


def exact_optimum(A, B, Q, R, N, dt, K):
    """Return K and P by Kleinman's iteration at 60 digits, from a stabilising K."""
    n = len(A)
    with mpmath.workdps(60):
        A, B, Q, R, N, K = (np.vectorize(mpmath.mpf, "O")(x) for x in (A, B, Q, R, N, K))
        identity = np.eye(n, dtype=int).astype(object)
        for _ in range(4):
            F, M = (A - B @ K).T, Q + K.T @ R @ K - N @ K - K.T @ N.T
            flow = np.kron(F, identity) + np.kron(identity, F)
            if dt:
                flow = np.kron(F, F) - np.kron(identity, identity)
            P = mpmath.lu_solve(flow.tolist(), (-M).ravel().tolist())
            P = np.array(P.tolist()).reshape(n, n)
            G, reach = (R + B.T @ P @ B, B.T @ P @ A) if dt else (R, B.T @ P)
            K = np.array(mpmath.inverse(G.tolist()).tolist()) @ (reach + N.T)
        return K.astype(float), P.astype(float)


def digits(value, places=6):
    return pytest.approx(value, abs=0.51 * 10.0**-places)

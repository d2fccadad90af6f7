"""Inputs that defeat other solvers, and the DAREX and CAREX collections."""

import json
import warnings
from pathlib import Path

import numpy as np
import pytest
from support import SHARED, error, needs_shared

import gainsmith as gs

CASES = sorted((Path(__file__).parent / "data" / "lqr_cases").glob("*.json"))
MESSAGES = {
    "indefinite_Q": "Q is indefinite.*unbounded below",
    "indefinite_cross_term": "N is so large.*unbounded below",
    "nonholonomic_sideways_mode": "eigenvalue 1, in states 0 and 1, cannot be reached",
    "singular_R_continuous": "input 1 costs nothing",
    "undetectable_marginal_mode": "eigenvalue 0, in state 0, is on the stability boundary",
    "unstabilisable_discrete": "eigenvalue 1.25, in states 0 and 2, cannot be reached",
    "darex_1_02": "unbounded below",
    "darex_1_04": "unbounded below",
    "carex_2_05": "oscillation at 1 rad per unit time is free",
}
WARNED = {"discounted_constant_state", "discounted_optimum_unstable", "undetectable_unstable_mode"}


@pytest.mark.parametrize("path", CASES, ids=lambda path: path.stem)
def test_reported_faults_of_other_solvers(path):
    case = json.loads(path.read_text())
    A, B, Q, R, N = (np.array(case[x], case.get("dtype")) if x in case else None for x in "ABQRN")
    problem, expected = (gs.Plant(A, B, dt=case["dt"]), gs.Cost(Q, R, N)), case["expect"]
    if "refuse" in expected:
        with pytest.raises(gs.InfeasibleError, match=MESSAGES[path.stem]):
            gs.design(*problem)
        return
    with warnings.catch_warnings(record=True, action="always") as caught:
        result = gs.design(*problem, discount=case.get("gamma", 1))
    assert len(caught) == len(result.warnings) == (path.stem in WARNED)
    assert error(result.K, expected["K"]) < 1e-9
    assert error(result.P, expected["P"]) < 1e-9


@needs_shared
@pytest.mark.filterwarnings("ignore::gainsmith.GainsmithWarning")
@pytest.mark.parametrize("path", sorted(SHARED.glob("?arex/*.npz")), ids=lambda path: path.stem)
def test_riccati_collections(path):
    with np.load(path) as file:
        A, B, Q, R, N, X = (file.get(key) for key in "ABQRSX")
    discrete = path.stem.startswith("darex")
    problem = gs.Plant(A, B, dt=int(discrete)), gs.Cost(Q, R, N)
    if path.stem in MESSAGES:
        with pytest.raises(gs.InfeasibleError, match=MESSAGES[path.stem]):
            gs.design(*problem)
        return
    P, N = gs.design(*problem).P, 0 * B if N is None else N
    G, cross = (R + B.T @ P @ B, A.T @ P @ B + N) if discrete else (R, P @ B + N)
    K = np.linalg.solve(G, cross.T)
    terms = [Q, -cross @ K, *((A.T @ P @ A, -P) if discrete else (A.T @ P, P @ A))]
    poles = np.linalg.eigvals(A - B @ K)
    assert np.linalg.norm(sum(terms)) < 1e-8 * sum(map(np.linalg.norm, terms))
    assert np.abs(poles).max() < 1 if discrete else poles.real.max() < 0
    assert X is None or error(P, X) < 1e-8

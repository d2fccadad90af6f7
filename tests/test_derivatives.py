"""Every structure's cost against a plain closed-loop calculation, and its derivatives."""

import numpy as np
import pytest
from hypothesis import given, settings
from scipy import linalg
from support import error, seeds, time_bases

import gainsmith as gs
from gainsmith.api.structured import pose
from gainsmith.exact.search import Search
from gainsmith.exact.static_gain import HESSIAN
from gainsmith.exact.structured import StructuredCost

STRUCTURES = {
    "output": gs.OutputFeedback([[1, 0], [1, 1]], [[0, 0.1], [0, 0]]),
    "state": gs.StateFeedback([[1, 0, 1], [0, 1, 1]]),
    "integral": gs.OutputFeedback(integral=[1]),
    "pid": gs.PID(pairing=[1, 0], filter_time=0.5),
    "full pid": gs.PID(pairing="full", filter_time=0.5),
    "fixed order": gs.FixedOrder(2),
}


def random_plant(rng, dt, delay=None):
    A, B, C, D = (rng.normal(size=shape) for shape in ((3, 3), (3, 2), (2, 3), (2, 2)))
    return gs.Plant(linalg.expm(0.3 * A) if dt else A, B, C, 0.2 * D, dt=dt, delay=delay)


def random_h2(rng, sensor_noise, direct):
    Bw, Cz, Dzu, Dyw, Dzw = (rng.normal(size=s) for s in ((3, 4), (5, 3), (5, 2), (2, 4), (5, 4)))
    return gs.H2(Bw, Cz, Dzu, Dyw=Dyw if sensor_noise else None, Dzw=Dzw if direct else None)


@time_bases
@pytest.mark.parametrize("name", STRUCTURES)
@settings(max_examples=20)
@given(seeds)
def test_gradients_and_hessians_match_finite_differences(dt, name, seed):
    rng = np.random.default_rng(seed)
    plants = [random_plant(rng, dt, rng.choice([0, 1, 1.4], 2)) for _ in range(rng.integers(1, 4))]
    noisy = name != "state" and (dt or name == "fixed order")
    cost = random_h2(rng, noisy, dt) if rng.random() < 0.7 else gs.Cost(1, 2, 0.1 * np.ones((3, 2)))
    posed = pose(gs.Ensemble(plants), cost, STRUCTURES[name], 1.0, 0.0, None)
    search = Search(posed.reduced.system, posed.reduced.choices[0], posed.goal, "newton", 1)
    objective = StructuredCost(
        search.loops, HESSIAN, search.cost, rng.choice([1.0, 8.0]), search.stand_in, 0.3
    )
    center, change = 0.1 * rng.normal(size=(2, len(search.entries.rows)))
    shift = search.loops.close(center)[3] + 0.5
    at = objective.at(center, shift)
    change /= 1 + np.abs(at.gradient).max() / at.cost  # Keeps the third derivative small.
    ahead, behind = (objective.at(center + h * change, shift) for h in (1e-5, -1e-5))
    slope = (ahead.cost - behind.cost) / 2e-5
    assert at.gradient @ change == pytest.approx(slope, rel=1e-5, abs=1e-8 * at.cost)
    assert error(at.curvatures[1] @ change, (ahead.gradient - behind.gradient) / 2e-5) < 1e-5


def h2_norm(plant, cost, controller):
    """Return the squared norm and the poles of the loop, built from the two state-space forms."""
    Ac, Bc, Cc, Dc, dt = controller
    Dyw, Dzw = (np.zeros((k, 4)) if x is None else x for k, x in ((2, cost.Dyw), (5, cost.Dzw)))
    x, xc, w = np.split(np.eye(7 + len(Ac)), [3, 3 + len(Ac)])
    u = -np.linalg.solve(np.eye(2) + Dc @ plant.D, Cc @ xc + Dc @ (plant.C @ x + Dyw @ w))
    y, z = plant.C @ x + plant.D @ u + Dyw @ w, cost.Cz @ x + cost.Dzu @ u + Dzw @ w
    F, G = np.hsplit(np.vstack([plant.A @ x + plant.B @ u + cost.Bw @ w, Ac @ xc + Bc @ y]), [-4])
    S = linalg.solve_discrete_lyapunov(F, G @ G.T) if dt else linalg.solve_lyapunov(F, -G @ G.T)
    return np.trace(z @ linalg.block_diag(S, np.eye(4)) @ z.T), np.linalg.eigvals(F)


@pytest.mark.parametrize(
    ("dt", "structure"),
    [
        (0.5, gs.OutputFeedback()),
        (0.5, gs.PID("PD", "full", filter_time=0.3)),
        (0.5, gs.FixedOrder(2)),
        (0, gs.FixedOrder(2)),
    ],
)
def test_cost_and_controller_agree_with_a_plain_closed_loop(dt, structure):
    rng = np.random.default_rng(4)
    plant, cost = random_plant(rng, dt), random_h2(rng, True, dt)
    result = gs.design(plant, cost, structure, starts=4)
    norm, poles = h2_norm(plant, cost, result.controller)
    assert result.cost == pytest.approx(norm, rel=1e-8)
    assert error(np.poly(result.poles), np.poly(poles)) < 1e-8
    assert gs.evaluate(plant, cost, result.K, structure).cost == pytest.approx(norm, rel=1e-8)
    assert result.lqr_bound < result.cost

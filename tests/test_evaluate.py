import numpy as np
import pytest
from hypothesis import given
from scipy import linalg
from support import UNIT, error, random_problem, riccati, seeds, time_bases

import gainsmith as gs


@time_bases
@given(seeds)
def test_cost_and_gradient(dt, seed):
    rng = np.random.default_rng(seed)
    A, B, Q, R, N = random_problem(rng, int(rng.integers(1, 10)), 3)
    initial = rng.uniform(0.5, 2, len(A))
    plant, cost = gs.Plant(A, B, dt=dt), gs.Cost(Q, R, N, initial=initial)
    K, change = riccati(A, B, 3 * Q, R, N, dt)[0], rng.normal(size=N.T.shape)
    F, M = A - B @ K, Q + K.T @ R @ K - N @ K - K.T @ N.T
    if dt:
        P = linalg.solve_discrete_lyapunov(np.sqrt(0.8) * F.T, M)
    else:
        P = linalg.solve_continuous_lyapunov(F.T + 0.5 * np.log(0.8) * np.eye(len(A)), -M)
    at, ahead, behind = (
        gs.evaluate(plant, cost, K + h * change, discount=0.8) for h in (0, 1e-6, -1e-6)
    )
    assert at.stable
    assert error(at.P, P) < 1e-9
    assert at.cost == pytest.approx(P.diagonal() @ initial)
    assert error(np.poly(at.poles), np.poly(F)) < 1e-9
    slope = (ahead.cost - behind.cost) / 2e-6
    assert np.vdot(at.gradient, change) == pytest.approx(slope, rel=1e-5, abs=1e-7 * at.cost)


@pytest.mark.parametrize(("pole", "dt"), [(2, 1), (1, 1), (-1, 1), (0, 0), (1, 0)])
def test_an_unstable_loop_has_infinite_cost(pole, dt):
    turn = np.linalg.qr(np.random.default_rng(0).normal(size=(3, 3)))[0]
    plant = gs.Plant(turn @ np.diag([pole, -0.5, -0.2]) @ turn.T, np.ones(3), dt=dt)
    at = gs.evaluate(plant, UNIT, np.zeros(3))
    assert (at.cost, at.stable) == (np.inf, False)
    assert np.isnan(at.gradient).all()
    assert gs.evaluate(plant, UNIT, np.zeros(3), discount=0.01).cost < np.inf


def test_an_ill_conditioned_loop_keeps_its_digits():
    plant = gs.Plant(np.eye(30, k=1), np.eye(30)[-1], dt=0)
    result = gs.design(plant, UNIT)
    assert gs.evaluate(plant, UNIT, result.K).cost == pytest.approx(result.cost, rel=1e-12)
    at, ahead, behind = (gs.evaluate(plant, UNIT, result.K * (1.1 + h)) for h in (0, 1e-6, -1e-6))
    assert np.vdot(at.gradient, result.K) == pytest.approx(
        (ahead.cost - behind.cost) / 2e-6, rel=1e-4
    )

import numpy as np
import pytest
from hypothesis import given, settings
from scipy import linalg
from support import (
    PAPER,
    UNIT,
    error,
    exact_optimum,
    random_problem,
    riccati,
    seeds,
    time_bases,
)

import gainsmith as gs
from gainsmith.api import full_state


@time_bases
@pytest.mark.filterwarnings("ignore::gainsmith.GainsmithWarning")
@given(seeds)
def test_agrees_with_scipy_from_any_start(dt, seed):
    rng = np.random.default_rng(seed)
    A, B, Q, R, N = random_problem(rng)
    discount, start = (
        rng.choice([1.0, 0.9, 0.3]),
        rng.normal(size=N.T.shape) * 10 ** rng.uniform(-2, 5),
    )
    initial = np.cov(rng.normal(size=(len(A), 9)))
    cost = gs.Cost(Q, R, N, initial=initial)
    result = gs.design(gs.Plant(A, B, dt=dt), cost, discount=discount, start=start)
    K, P = riccati(A, B, Q, R, N, dt, discount)
    poles = np.linalg.eigvals(A - B @ K)
    assert error(result.K, K) < 1e-7
    assert error(result.P, P) < 1e-7
    assert result.cost == pytest.approx(np.sum(P * initial), rel=1e-7)
    assert result.stable == (np.abs(poles).max() < 1 if dt else poles.real.max() < 0)


@time_bases
@pytest.mark.parametrize(("n", "m"), [(13, 3), (17, 40), (37, 9), (110, 30), (170, 45)])
@pytest.mark.parametrize("rank", ["full", "low"])
def test_larger_plants_need_no_fallback(dt, n, m, rank, monkeypatch):
    monkeypatch.delattr(full_state, "solve_thoroughly")
    rng = np.random.default_rng(n)
    A, B, Q, R, N = random_problem(rng, n, m)
    if rank == "low":
        Q, N = Q[:, : n // 2] @ Q[: n // 2] / n, 0 * N
    result = gs.design(gs.Plant(A, B, dt=dt), gs.Cost(Q, R, N))
    assert error(result.K, riccati(A, B, Q, R, N, dt)[0]) < 1e-8


@pytest.mark.parametrize("dt", [0.1, 1e-3, 1e-5])
def test_lightly_damped_plant_at_short_sample_times(dt):
    springs = 2 * np.eye(8) - np.eye(8, k=1) - np.eye(8, k=-1)
    A = linalg.expm(dt * np.block([[0 * springs, np.eye(8)], [-springs, -1e-3 * springs]]))
    B = dt * np.eye(16)[:, 8::2]
    expected, _ = riccati(A, B, np.eye(16), np.eye(4), 0 * B, dt)
    assert error(gs.design(gs.Plant(A, B, dt=dt), UNIT).K, expected) < 1e-6


@time_bases
@settings(max_examples=500)
@given(seeds)
def test_units_do_not_matter(dt, seed):
    rng = np.random.default_rng(seed)
    A, B, Q, R, N = random_problem(rng, int(rng.integers(1, 9)))
    if rng.random() < 0.5:  # Weigh only some of the states.
        Q, N = np.diag(np.r_[1.0, rng.integers(0, 2, len(A) - 1)]), 0 * N
    x, u = (10 ** rng.uniform(-5, 5, (size, 1)) for size in B.shape)
    money = 10 ** rng.uniform(-10, 10)
    plain = gs.design(gs.Plant(A, B, dt=dt), gs.Cost(Q, R, N))
    scaled = gs.design(
        gs.Plant(x * A / x.T, x * B / u.T, dt=dt),
        gs.Cost(money * Q / x / x.T, money * R / u / u.T, money * N / x / u.T),
    )
    assert error(scaled.K * x.T / u, plain.K) < 1e-6
    assert error(scaled.K, u * plain.K / x.T) < 1e-6


@time_bases
@settings(max_examples=25)
@given(seeds)
def test_extreme_weights_against_60_digits(dt, seed):
    rng = np.random.default_rng(seed)
    A, B, Q, R, N = random_problem(rng, int(rng.integers(1, 5)))
    R, N = R * 10 ** rng.uniform(-13, 13), 0 * N
    result = gs.design(gs.Plant(A, B, dt=dt), gs.Cost(Q, R))
    K, P = exact_optimum(A, B, Q, R, N, dt, result.K)
    assert error(result.K, K) < 1e-8
    assert error(result.P, P) < 1e-8
    assert abs(result.cost - np.trace(P)) <= result.check.gap_bound + 1e-15 * result.cost


@pytest.mark.parametrize("n", [10, 21, 30])
def test_integrator_chain_has_butterworth_poles(n):
    plant = gs.Plant(np.eye(n, k=1), np.eye(n)[-1], dt=0)
    result = gs.design(plant, gs.Cost(np.eye(n)[0], 1))
    angles = np.pi / (2 * n) * np.arange(n)
    assert (
        error(result.K[0], np.cumprod(np.r_[1, np.cos(angles[:-1]) / np.sin(angles[1:])])) < 1e-12
    )


@time_bases
@pytest.mark.parametrize("method", ["auto", "gradient", "natural", "gauss-newton"])
@pytest.mark.parametrize("Q", [[1, 2], [1, 0], [1, -0.05]], ids=["definite", "semi", "indefinite"])
@pytest.mark.parametrize("step", ["auto", "backtracking"])
def test_every_method_on_every_kind_of_cost(dt, method, Q, step):
    A, B = np.array([[0.7, 1.0], [0.4, 0.2]]), np.array([[1.0, 0.2], [0.0, 1.0]])
    step = "auto" if method == "auto" else step
    plant, start = gs.Plant(A, B, dt=dt), [[-3, 1], [2, -4]]
    result = gs.design(plant, gs.Cost(Q, 1), method=method, step=step, start=start)
    assert error(result.K, riccati(A, B, np.diag(Q), np.eye(2), 0 * B, dt)[0]) < 1e-10
    assert len(result.history) > 1


@time_bases
@pytest.mark.parametrize("size", [1e8, 1e30, 1e99])
def test_absurd_starts(dt, size):
    A, B, Q, R, N = random_problem(np.random.default_rng(1), 4, 2)
    result = gs.design(gs.Plant(A, B, dt=dt), gs.Cost(Q, R, N), start=np.full((2, 4), size))
    assert error(result.K, riccati(A, B, Q, R, N, dt)[0]) < 1e-9


@time_bases
def test_nothing_to_do(dt):
    A = np.array([[-0.5, 0.3], [0.0, -0.2]])
    free = gs.design(gs.Plant(A, [1, 1], dt=dt), gs.Cost(0, 1), start=[5, 5])
    assert np.abs(free.K).max() < 1e-20
    helpless = gs.design(gs.Plant(A, [0, 0], dt=dt), UNIT)
    solve = linalg.solve_discrete_lyapunov if dt else linalg.solve_continuous_lyapunov
    assert not helpless.K.any()
    assert error(helpless.P, solve(A.T, np.eye(2) * (1 if dt else -1))) < 1e-10


@time_bases
def test_history_describes_each_stage(dt):
    plant = gs.Plant(PAPER.A, PAPER.B, dt=dt)
    result = gs.design(plant, UNIT, start=np.full((10, 10), 3.0))
    discounts = [stage.discount for stage in result.history]
    assert discounts == sorted(set(discounts))
    assert discounts[0] < discounts[-1] == 1
    assert result.history[-1].cost == pytest.approx(result.cost)
    assert result.steps == sum(stage.steps for stage in result.history)
    for stage in result.history:
        loop = plant.A - plant.B @ stage.K
        radius = np.abs(np.linalg.eigvals(loop if dt else linalg.expm(loop))).max()
        assert stage.spectral_radius == pytest.approx(radius)
        assert stage.growth < stage.shift


def test_changing_the_gain_leaves_the_rest_of_a_result_alone():
    result = gs.design(PAPER, UNIT)
    result.K *= 0
    assert np.abs(result.poles).max() < 1


def test_progress_rises_to_the_end_and_can_stop_the_run():
    A, B, Q, R, _ = random_problem(np.random.default_rng(0), 120, 30)
    plant, cost, seen = gs.Plant(A, B, dt=1), gs.Cost(Q, R), []
    result = gs.design(plant, cost, progress=seen.append)
    assert len(seen) == result.steps
    assert sorted(seen) == seen
    assert seen[-1] == (1.0, 1.0)
    with pytest.raises(ZeroDivisionError):
        gs.design(plant, cost, progress=lambda _: 1 / 0)


def test_progress_bar_goes_to_stderr(monkeypatch, capsys):
    monkeypatch.setattr("gainsmith.io.progress._QUIET_SECONDS", 0.0)
    monkeypatch.setenv("FORCE_COLOR", "1")
    monkeypatch.setenv("TERM", "xterm")
    gs.design(PAPER, UNIT, method="gauss-newton", progress=True)
    printed = capsys.readouterr()
    assert not printed.out
    assert "100%" in printed.err


@pytest.mark.parametrize("dt", [0, 1])
@pytest.mark.parametrize("reach", [1e-3, 1e-6])
@pytest.mark.parametrize("seed", range(3))
def test_a_barely_controllable_plant_is_solved_in_a_better_basis(dt, reach, seed, monkeypatch):
    monkeypatch.setattr(full_state, "solve_thoroughly", lambda *given: pytest.fail("too slow"))
    rng = np.random.default_rng(seed)
    A, B, *weights = random_problem(rng, 4, 1)
    A[0], B[0] = [2.0, 0.0, 0.0, 0.0], reach
    turn = np.linalg.qr(rng.normal(size=(4, 4)))[0]
    A, B, easy = turn @ A @ turn.T, turn @ B, turn[:, 1:]
    r = gs.design(gs.Plant(A, B, dt=dt), gs.Cost(*weights))
    K, P = exact_optimum(A, B, *weights, dt, r.K)
    assert max(error(r.K, K), error(r.P, P)) < 1e-9
    assert abs(r.cost - np.trace(P)) <= r.check.gap_bound < 1e-7 * r.cost
    mirrored = 0.5 if dt else -2.0  # Where the cheapest gain puts a pole that is dear to move.
    assert np.abs(r.poles - mirrored).min() < 1e-3
    np.testing.assert_array_equal(r.history[-1].K, r.K)
    assert np.vdot(P, easy @ easy.T) < 1e-3 * r.cost  # One direction holds nearly all the cost.

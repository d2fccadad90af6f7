"""What `learn` reaches, judged by Riccati solutions and by independent rollouts."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import linalg
from tasks import STANDARD, VARIED, Environment, linear, sensed

import gainsmith as gs
from gainsmith.sampled import explore, optimum, pace

UNSTABLE = gs.Plant([[1.1, 0.3], [0, 1.05]], [0, 0.5], dt=1)
COST = gs.Cost(1, 0.5)
NOISY = gs.PlantSimulator(UNSTABLE, COST, noise=0.01, horizon=50)


def riccati_gain(A, B, Q, R):
    P = linalg.solve_discrete_are(A, B, Q, R)
    return np.linalg.solve(R + B.T @ P @ B, B.T @ P @ A), P


BEST, VALUE = riccati_gain(UNSTABLE.A, UNSTABLE.B, np.eye(2), 0.5 * np.eye(1))


def excess(K):
    return gs.evaluate(UNSTABLE, COST, K).cost / np.trace(VALUE) - 1


def learned(task, budget, seed=0, **keywords):
    env = Environment(task)
    r = gs.learn(env, budget=budget, seed=seed, **{"verify": False, **keywords})
    assert (r.steps, r.resets) == (env.steps, env.resets)
    assert r.resets <= budget >= r.steps
    return r


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(
    ("name", "budget"), [("Laplacian", 3000), ("10x10", 300), ("10x10, noisy", 300)]
)
def test_linear_tasks_come_within_one_percent(name, budget, seed):
    task = STANDARD[name]
    best = 0.137287 if name == "Laplacian" else 128.6167
    assert task.gain_cost(learned(task, budget, seed).K) < 1.01 * best


@pytest.mark.parametrize("seed", range(3))
def test_cartpole_in_200_steps(seed):
    task = STANDARD["cart-pole"]
    assert task.score(learned(task, 200, seed).policy)[0] < 1.05 * 3.1845


@pytest.mark.parametrize("name", VARIED)
def test_traits_of_real_simulators(name):
    task = VARIED[name]
    r = learned(task, 3000, seed=1)
    (cost, falls), (reference, _) = task.score(r.policy, 60), task.score(None, 60)
    # The slide's reference is tuned to its cost of distance, which the critic can only square.
    assert cost < reference + (0.4 if name.startswith("slide") else 0.2) * abs(reference)
    assert not falls


@pytest.mark.parametrize("name", ["cart-pole, positions only", "cart-pole, sensor noise"])
def test_partial_and_noisy_observations(name):
    cost, falls = STANDARD[name].score(learned(STANDARD[name], 5000).policy)
    assert cost < 1.5 * 3.1845
    assert not falls


def drone_step(x, u, rng):
    """A gust moves the speeds alone, and the midpoint rule leaves curvature in the positions."""

    def rates(x):
        lift = u.sum() * np.array([-np.sin(x[2]), np.cos(x[2])]) - [0, 9.8]
        return np.array([*x[3:], *lift, 15 * (u[1] - u[0])])

    cost = x**2 @ [3, 3, 1, 0.4, 0.4, 0.05] + 0.1 * ((u - 4.9) ** 2).sum()
    x = x + 0.02 * rates(x + 0.01 * rates(x))
    x[3:5] += 0.005 * rng.normal(size=2)
    return x, cost, abs(x[2]) > 1.2 or abs(x[:2]).max() > 3


def drone_reset(rng):
    return rng.uniform(-1, 1, 6) * [0.8, 0.8, 0.2, 0.3, 0.3, 0.3]


DRONE = gs.Simulator(drone_step, drone_reset, limits=([0, 0], [10, 10]), horizon=150)


def flight_cost(policy):
    rng, total = np.random.default_rng(0), 0.0
    for _ in range(3):
        x = drone_reset(rng)
        policy.reset()
        for _ in range(150):
            x, cost, crashed = drone_step(x, policy(x), rng)
            total += np.inf if crashed else cost
    return total


@pytest.fixture(scope="module")
def good_flight():
    return flight_cost(
        gs.learn(DRONE, budget=1000, policy=gs.Linear(memory=0), verify=False).policy
    )


@pytest.mark.parametrize("seed", [0, 6, 19])
def test_curvature_is_not_taken_for_a_hidden_state(seed, good_flight):
    r = gs.learn(DRONE, budget=1500, seed=seed, verify=False)
    assert all(update.K.shape == (2, 6) for update in r.history if update.steps > 200)
    assert flight_cost(r.policy) < 1.05 * good_flight


def test_needless_memory_does_no_harm(good_flight):
    r = gs.learn(DRONE, budget=1000, policy=gs.Linear(memory=1), verify=False)
    assert np.abs(r.K).max() < 100
    assert flight_cost(r.policy) < 1.05 * good_flight


@pytest.mark.parametrize("spoilt_from", [200, 990])
@pytest.mark.parametrize("factor", [-1, 1e4])
def test_a_policy_that_holds_is_not_given_up_for_a_bad_fit(
    spoilt_from, factor, good_flight, monkeypatch
):
    def identify(data, *rest, sound=explore.identify):
        found = sound(data, *rest).design
        spoilt = replace(found, K=factor * found.K)
        return explore.Findings(spoilt if len(data.age) >= spoilt_from else found, [])

    monkeypatch.setattr(explore, "identify", identify)
    monkeypatch.setattr(pace, "_SETTLED", -np.inf)
    r = gs.learn(DRONE, budget=1000, verify=False)
    assert r.steps == 1000
    assert flight_cost(r.policy) < 1.05 * good_flight


def test_instruments_give_a_memoryless_gain_under_sensor_noise():
    task = STANDARD["cart-pole, sensor noise"]
    r = learned(task, 5000, policy=gs.Linear(memory=0))
    assert r.K.shape == (1, 4)
    assert "instrumental" in " ".join(r.notes)
    assert task.gain_cost(r.K) < 1.2 * task.gain_cost(task.reference()[0])


@pytest.mark.parametrize("method", ["critic", "lstdq"])
def test_gain_noise_is_mean_square_stable(method):
    task = STANDARD["gain noise"]
    K, A = learned(task, 10_000, method=method).K, task.linearised()[0]
    moment = np.kron(A - K, A - K) + sum(np.kron(*[np.diag(e) @ K] * 2) for e in np.eye(3))
    assert np.abs(np.linalg.eigvals(moment)).max() < 0.8


def test_rollouts_polish_the_wide_cartpole():
    task = STANDARD["wide cart-pole"]
    # On about one seed in ten, the paired episodes cannot show the saving.
    runs = [learned(task, 100_000, horizon=300, seed=seed) for seed in range(3)]
    assert sum("rollouts improved" in " ".join(r.notes) for r in runs) >= 2
    costs = [task.score(r.policy, 2000)[0] for r in runs]
    assert np.median(costs) < 0.9 * task.score(None, 2000)[0]


def test_a_known_cost_needs_only_as_many_steps_as_there_are_unknowns():
    task = STANDARD["10x10"]
    assert task.gain_cost(learned(task, 21, cost=gs.Cost(1, 1)).K) == pytest.approx(128.6167, 1e-5)


@pytest.mark.parametrize("form", ["quadratic", "function"])
def test_a_given_cost_replaces_the_simulators(form):
    task = VARIED["thruster (heavy saturation, free input)"]
    task = replace(task, limits=(-1e3, 1e3))
    given = {"cost": gs.Cost([1, 0], 2), "setpoint": [3, 0], "trim": 0}
    if form == "function":
        given = {"cost": lambda y, u: (y[0] - 3) ** 2 + 2 * u[0] ** 2}
    r = learned(task, 300, **given)
    K, _ = riccati_gain(*task.linearised()[:2], np.diag([1.0, 0]), 2 * np.eye(1))
    np.testing.assert_allclose(r.K, K, rtol=1e-3)
    np.testing.assert_allclose(r.policy([3, 0]), 0, atol=1e-3)


@settings(max_examples=25)
@given(st.integers(0, 10**6))
def test_any_linear_plant_in_any_units_about_any_point(seed):
    rng = np.random.default_rng(seed)
    n, m = rng.integers(1, 5), rng.integers(1, 3)
    A, B = rng.normal(size=(n, n)) * 1.2 / np.sqrt(n), rng.normal(size=(n, m))
    units, input_units = 10 ** rng.uniform(-3, 3, n), 10 ** rng.uniform(-3, 3, m)
    centre, trim = rng.normal(size=n) * 5, rng.normal(size=m)

    def step(y, u, rng):
        x, v = y / units - centre, u / input_units - trim
        return (A @ x + B @ v + centre) * units, x @ x + v @ v

    reset = lambda rng: (centre + rng.normal(size=n)) * units  # noqa: E731
    sim = gs.Simulator(step, reset, limits=(-1e4 * input_units, 1e4 * input_units), horizon=30)
    r = gs.learn(sim, budget=400, seed=seed, verify=False)
    K, _ = riccati_gain(A, B, np.eye(n), np.eye(m))
    np.testing.assert_allclose(r.K * units / input_units[:, None], K, rtol=2e-3, atol=2e-3)
    np.testing.assert_allclose(r.policy(centre * units) / input_units, trim, atol=1e-2)


@pytest.mark.parametrize(
    "method", ["critic", "lstdq", "reinforce", "gpomdp", "natural", "actor-critic", "two-point"]
)
def test_each_method_stabilises_from_zero_and_stops_by_itself(method):
    r = gs.learn(NOISY, method=method)
    assert r.verified
    assert excess(r.K) < 0.05
    assert r.history[-1].discount > 0.999
    if method not in ("critic", "lstdq"):
        assert r.history[0].discount < 1 / 1.1**2


@pytest.mark.parametrize("method", ["critic", "natural"])
def test_any_start(method):
    r = gs.learn(NOISY, method=method, start=[-2, -3], policy="linear", verify=False)
    assert excess(r.K) < 0.05
    assert r.law == "u = -K y"


@pytest.mark.parametrize("method", ["critic", "natural"])
def test_entropy_gives_the_closed_form_covariance(method):
    r = gs.learn(NOISY, policy=gs.Gaussian("linear", entropy=0.4), method=method, verify=False)
    expected = 0.2 / (0.5 + UNSTABLE.B.T @ VALUE @ UNSTABLE.B)
    np.testing.assert_allclose(r.policy.covariance, expected, rtol=0.2)
    draws = r.policy.sample(np.ones((20_000, 2)), np.random.default_rng(0))
    assert draws.var() == pytest.approx(r.policy.covariance.item(), 0.05)
    assert draws.mean() == pytest.approx(r.policy([1, 1]).item(), abs=0.02)


def test_a_fixed_covariance_stays():
    r = gs.learn(NOISY, policy=gs.Gaussian(covariance=0.3), method="gpomdp", verify=False)
    assert r.policy.covariance.item() == pytest.approx(0.3)


def test_piecewise_gains_meet_at_the_linear_optimum():
    sim = gs.PlantSimulator(gs.Plant(1.2, 1, dt=1), gs.Cost(1, 1), horizon=30)
    r = gs.learn(sim, policy="piecewise", method="natural", start=[0.1, 1.8], verify=False)
    K, _ = riccati_gain(*(np.array([[x]]) for x in (1.2, 1.0, 1.0, 1.0)))
    np.testing.assert_allclose(r.K, np.tile(K, 2), atol=0.06)


def test_features_cancel_a_nonlinearity():
    def step(x, u, rng):
        return 0.5 * x + np.sin(3 * x) + u, x @ x

    sim = gs.Simulator(step, lambda rng: rng.uniform(-2, 2, 1), limits=4, horizon=5)
    features = gs.Features(lambda x: [x[0], np.sin(3 * x[0])])
    r = gs.learn(sim, policy=features, budget=60_000, verify=False)
    np.testing.assert_allclose(r.K, [[0.5, 1.0]], atol=0.08)


@pytest.mark.parametrize("activation", ["tanh", "relu"])
def test_a_network_never_ends_worse_than_its_linear_start(activation):
    r = gs.learn(NOISY, policy=gs.Network(8, activation), budget=30_000)
    assert "began from the linear solution" in " ".join(r.notes)
    x = np.random.default_rng(0).normal(size=(50, 2))
    np.testing.assert_allclose(r.policy(x), -x @ BEST.T, rtol=0.03, atol=0.1)


@pytest.mark.parametrize("seed", range(3))
def test_speed_control_lets_the_angle_run(seed):
    def step(x, u, rng):
        return x + 0.02 * np.array([x[1], 20 * u[0] - x[1]]), (x[1] - 10) ** 2

    sim = gs.Simulator(step, lambda rng: np.zeros(2), limits=1, horizon=100)
    r = gs.learn(sim, budget=3000, seed=seed)
    assert r.K[0, 0] == 0
    assert r.policy([123.0, 10.0]).item() == pytest.approx(0.5, 1e-3)


def test_an_earlier_policy_is_a_start():
    task = STANDARD["cart-pole, positions only"]
    first = learned(task, 400).policy
    again = learned(task, 1, start=first).policy
    assert first.memory == 1
    assert (again.parameters == first.parameters).all()


def test_the_same_seed_gives_the_same_result():
    runs = [learned(STANDARD["Laplacian"], 500, seed).K for seed in (3, 3, 4)]
    assert (runs[0] == runs[1]).all()
    assert (runs[0] != runs[2]).any()


def logged(rng, steps=400, noise=1.0, rows=(0, 1)):
    x, seen, actions, costs = rng.normal(size=2), [], [], []
    for _ in range(steps + 1):
        u = -0.7 * BEST @ x + noise * rng.normal(size=1)
        seen, actions, costs = [*seen, x[list(rows)]], [*actions, u], [*costs, x @ x + 0.5 * u @ u]
        x = UNSTABLE.A @ x + UNSTABLE.B @ u
    return seen[:-1], actions[:-1], seen[1:], np.array(costs[:-1])


@pytest.mark.parametrize("method", ["critic", "lstdq"])
def test_a_log_is_enough(method):
    *steps, costs = logged(np.random.default_rng(0))
    r = gs.learn(gs.Log(*steps, rewards=-costs), method=method, verify=False)
    np.testing.assert_allclose(r.K, BEST, rtol=1e-4)
    assert (r.steps, r.verified) == (0, False)
    with pytest.raises(gs.NotFoundError, match="no episodes") as raised:
        gs.learn(gs.Log(*steps), cost=COST)
    np.testing.assert_allclose(raised.value.best.K, BEST, rtol=1e-4)


def test_a_log_of_positions_only():
    r = gs.learn(gs.Log(*logged(np.random.default_rng(0), rows=[0])), verify=False)
    task = replace(linear(UNSTABLE.A, UNSTABLE.B, 1, 0.5, 0, 1e3, 60), observe=sensed([0]))
    assert r.policy.memory == 1
    assert task.score(r.policy)[0] < 2 * np.trace(VALUE)


def test_a_log_with_no_exploration_is_refused():
    with pytest.raises(gs.InputError, match="record with noise"):
        gs.learn(gs.Log(*logged(np.random.default_rng(0), 30, noise=0.0)), verify=False)


def test_lstdq_goes_on_while_its_critic_is_too_noisy_to_anneal():
    rng = np.random.default_rng(1)
    A, B = rng.normal(size=(14, 14)), rng.normal(size=(14, 2)) / 14**0.5
    plant = gs.Plant(0.98 * A / np.abs(np.linalg.eigvals(A)).max(), B, dt=1)
    simulator = gs.PlantSimulator(plant, gs.Cost(1, 1), horizon=100, noise=0.01, limits=5)
    r = gs.learn(simulator, method="lstdq", verify=False, budget=20_000)
    assert not any("annealing stopped" in note for note in r.notes)
    assert gs.evaluate(plant, gs.Cost(1, 1), r.K).cost < 1.05 * gs.design(plant, gs.Cost(1, 1)).cost


def stable_plant(n, seed):
    rng = np.random.default_rng(seed)
    A, B = rng.normal(size=(n, n)), rng.normal(size=(n, 2)) / n**0.5
    return gs.Plant(0.98 * A / np.abs(np.linalg.eigvals(A)).max(), B, dt=1)


def excess_after(plant, method, budget):
    simulator = gs.PlantSimulator(plant, gs.Cost(1, 1), horizon=50, noise=0.01, limits=10)
    r = gs.learn(simulator, method=method, verify=False, budget=budget)
    _, P = riccati_gain(plant.A, plant.B, np.eye(len(plant.A)), np.eye(2))
    return gs.evaluate(plant, gs.Cost(1, 1), r.K).cost / np.trace(P) - 1, r.notes


def test_noisy_states_are_not_taken_for_functions_of_many_others():
    excess, notes = excess_after(stable_plant(20, 0), "critic", 790)
    assert excess < 0.01
    assert not notes


@pytest.mark.parametrize("seed", [0, 6])
def test_a_tempered_gain_holds_starts_harder_than_the_latest(seed):
    task = VARIED["ball and beam (bell-shaped reward, falls)"]
    assert task.score(learned(task, 3000, seed).policy)[1] == 0


@pytest.mark.parametrize("seed", [0, 1])
def test_lstdq_anneals_though_sampling_error_leaves_its_value_indefinite(seed):
    excess, notes = excess_after(stable_plant(16, seed), "lstdq", 1200)
    assert excess < 0.03
    assert not notes


@pytest.mark.parametrize("seed", [11, 15])
def test_a_fixed_start_is_left_though_its_first_costs_are_all_alike(seed):
    r = learned(VARIED["slide (dead band, distance cost, a clock)"], 500, seed)
    assert r.policy.setpoint[0] == pytest.approx(1, abs=0.01)


def test_a_linear_plant_is_refitted_rarely_and_still_stops_early():
    r = gs.learn(NOISY, verify=False)
    assert len(r.history) <= 10
    assert r.steps < 1000
    assert excess(r.K) < 2e-3


def test_a_fit_too_stiff_for_doubling_is_annealed(monkeypatch):
    quick = gs.learn(UNSTABLE, cost=COST, budget=60, verify=False).K
    monkeypatch.setattr(optimum, "_by_doubling", lambda *_: None)
    annealed = gs.learn(UNSTABLE, cost=COST, budget=60, verify=False).K
    np.testing.assert_allclose([quick, annealed], [BEST, BEST], rtol=1e-4)

"""Every kind of simulator, its failures, and the final check."""

import json
import subprocess
import sys
import tracemalloc
from dataclasses import replace

import gymnasium
import numba
import numpy as np
import pytest
from gymnasium.vector import AutoresetMode, SyncVectorEnv
from tasks import CARTPOLE, Environment, linear, unstabilisable

import gainsmith as gs
from gainsmith.cli.main import main
from gainsmith.sampled import shaping, stepping
from gainsmith.sampled.episodes import NO_GUARD, Guard
from gainsmith.sampled.runner import Runner
from gainsmith.sampled.verify import Aim, verify

A, B = np.array([[1.1, 0.3], [0, 1.05]]), np.array([[0], [0.5]])
PLANT, COST = gs.Plant(A, B, dt=1), gs.Cost(1, 0.5)
TASK = linear(A, B, 1, 0.5, 0.0, 50, 30)
BEST = TASK.reference()[0]
gymnasium.register("Unstable-v0", lambda: Environment(TASK), max_episode_steps=30)


def step(x, u, rng):
    return np.array([1.1 * x[0] + 0.3 * x[1], 1.05 * x[1] + 0.5 * u[0]]), (x * x).sum() + u[
        0
    ] ** 2 / 2


def reset(rng):
    return rng.standard_normal(2)


def step_many(x, u, rng):
    return x @ A.T + u @ B.T, (x * x).sum(1) + u[:, 0] ** 2 / 2, np.abs(x).max(1) > 1e3


def boxed(x, u, rng):
    state, cost = step(x["state"], u, rng)
    return {"state": state}, cost


SIMULATORS = {
    "plain": lambda: gs.Simulator(step, reset, horizon=30),
    "compiled": lambda: gs.Simulator(numba.njit(step), numba.njit(reset), horizon=30),
    "batched": lambda: gs.Simulator(
        step_many, lambda rng, count: rng.normal(size=(count, 2)), batched=True, horizon=30
    ),
    "opaque state": lambda: gs.Simulator(
        boxed, lambda rng: {"state": reset(rng)}, observe=lambda x, rng: x["state"], horizon=30
    ),
    "plant": lambda: gs.PlantSimulator(PLANT, COST, horizon=30),
    "id": lambda: "Unstable-v0",
    "vector id": lambda: gymnasium.make_vec("Unstable-v0", 3),
}


@pytest.mark.parametrize("kind", SIMULATORS)
def test_each_kind_of_simulator(kind):
    r = gs.learn(SIMULATORS[kind](), budget=1500)
    np.testing.assert_allclose(r.K, BEST, rtol=1e-4)
    low, high = r.check.interval
    assert r.verified
    assert r.check.episodes >= 20
    assert low < gs.design(PLANT, COST).cost < 2 * high
    assert r.steps <= 1500


def test_compiled_rollouts_equal_plain_ones():
    def features(x):
        return np.array([x[0], x[1], np.tanh(x[0])])

    def fixed_start(rng):  # The two kinds draw their starts from different streams.
        return np.array([1.0, -0.5])

    gains = [
        gs.learn(
            gs.Simulator(wrap(step), wrap(fixed_start), horizon=20),
            policy=gs.Features(wrap(features)),
            method="natural",
            budget=8000,
            verify=False,
        ).K
        for wrap in (lambda f: f, numba.njit)
    ]
    assert np.abs(gains[0]).max() > 0.1
    np.testing.assert_allclose(*gains, rtol=1e-8)


@pytest.mark.parametrize("method", ["natural", "actor-critic", "two-point"])
@pytest.mark.parametrize("varies", [0, 1])
def test_rollouts_learn_where_a_state_always_starts_alike(method, varies):
    def start(rng):
        return np.array([1.0 + varies * rng.standard_normal(), -0.7])

    def cost(K):  # From the mean start.
        x, total = np.array([1.0, -0.7]), 0.0
        for _ in range(20):
            x, own = step(x, -K @ x, None)
            total += own
        return total

    sim = gs.Simulator(step, start, horizon=20)
    r = gs.learn(sim, policy="linear", method=method, budget=30_000, verify=False)
    assert cost(r.K) < 1.2 * cost(BEST) < 0.1 * cost(0 * BEST)


def test_a_compiled_state_that_starts_whole_is_not_rounded():
    def halve(x, u, rng):
        return 0.5 * x, 1.0

    sim = gs.Simulator(numba.njit(halve), numba.njit(lambda rng: 3))
    policy = shaping.blank(gs.Linear(), sim.spaces, None, np.zeros(1))
    episodes = Runner(sim, np.random.default_rng(0), 2).run(policy, np.array([2]))
    assert episodes.observations.ravel().tolist() == [3, 1.5, 0.75]


FAMILIES = [
    gs.Linear(),
    gs.Linear(memory=2),
    gs.Piecewise(),
    gs.Network(3),
    gs.Network(3, "relu"),
    gs.Features(lambda y: [y[0], np.tanh(y[1]), 1.0]),
]


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("guarded", [False, True])
@pytest.mark.parametrize("variants", [1, 40])
def test_episodes_in_turn_equal_episodes_in_lockstep(family, guarded, variants):
    rng = np.random.default_rng(0)
    starts, noise, caps = (
        rng.normal(size=(40, 2)),
        rng.normal(size=(40, 9, 2)),
        rng.integers(1, 10, 40),
    )

    def step_rows(x, u, rng):
        following = np.where(x[:, :1] > 1.5, 1e16, 0.8 * x + 0.3 * u)
        return following, (x * u).sum(1), following[:, 1] < -1.5

    def step_one(x, u, rng):
        return tuple(part[0] for part in step_rows(x[None], u[None], rng))

    queue, limits = iter([starts[0], *starts]), ([-1, 0.1], [2, 3])
    apart = gs.Simulator(step_one, lambda rng: next(queue), limits=limits)
    together = gs.Simulator(step_rows, lambda rng, n: starts[:n], limits=limits, batched=True)
    policy = shaping.blank(family, apart.spaces, None, np.zeros(2))
    policy = replace(policy, centre=0.1 * rng.normal(size=policy.centre.shape))
    parameters = 0.5 * rng.normal(size=(variants, len(policy.parameters)))
    guard = Guard(0.4 * rng.normal(size=(2, policy.form.signals)), 0.02) if guarded else NO_GUARD
    first, second = (
        Runner(x, rng, 9).run(policy, caps, noise=noise, parameters=parameters, guard=guard)
        for x in (apart, together)
    )
    np.testing.assert_array_equal(first.status, second.status)
    np.testing.assert_allclose(first.tape, second.tape, atol=1e-12)
    assert {stepping.CAPPED, stepping.ESCAPED} <= set(first.endings)


@pytest.mark.parametrize("features", [None, lambda y: y])
def test_a_plants_episodes_have_its_moments(features):
    C, W, V, S = np.array([[1, 2], [0, 1], [1, 1]]), np.array([[2, 1], [1, 1]]), [1, 2, 3], [4, 0]
    plant, cost = gs.Plant(A, B, C, dt=1), gs.Cost([[2, 1], [1, 2]], 1, initial=S)
    sim = gs.PlantSimulator(plant, cost, noise=W, sensor_noise=V)
    family = gs.Features(features) if features else gs.Linear()
    policy, count = shaping.blank(family, sim.spaces, None, np.zeros(3)), 10_000
    episodes = Runner(sim, np.random.default_rng(0), 2).run(policy, np.full(count, 2))
    seen, moment = episodes.observations[:, 1], A @ np.diag(S) @ A.T + W
    np.testing.assert_allclose(seen.T @ seen / count, C @ moment @ C.T + np.diag(V), 0.08)
    assert episodes.costs[:, 1].mean() == pytest.approx(np.vdot([[2, 1], [1, 2]], moment), 0.05)


def test_rollouts_on_gymnasium_load_no_compiler():
    script = """
import sys, gainsmith as gs
for method in ("reinforce", "natural", "actor-critic", "two-point"):
    r = gs.learn("Pendulum-v1", method=method, horizon=20, budget=3000, verify=False)
    assert r.history and r.policy([1, 0, 0]).shape == (1,)
assert "numba" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", script], check=True)


@pytest.mark.parametrize("mode", list(AutoresetMode))
def test_vector_environments_under_each_autoreset(mode):
    task = replace(TASK, failed=lambda x: np.abs(x).max(0) > 12, penalty=1e3)
    members = [Environment(task) for _ in range(4)]
    envs = SyncVectorEnv([lambda x=x: x for x in members], autoreset_mode=mode)
    r = gs.learn(envs, budget=2000)
    np.testing.assert_allclose(r.K, BEST, rtol=1e-4)
    assert sum(x.steps for x in members) <= r.steps <= 2000


def test_actions_keep_the_spaces_type_shape_and_limits():
    class Strict(gymnasium.Wrapper):
        def __init__(self):
            super().__init__(Environment(TASK))
            self.action_space = gymnasium.spaces.Box(-7.1, 9.3, (1, 1), np.float32)

        def step(self, action):
            assert self.action_space.contains(action)
            seen, *rest = super().step(action.ravel())
            return seen.astype(np.float32), *rest

    r = gs.learn(Strict(), budget=1000)
    np.testing.assert_allclose(r.K, BEST, rtol=1e-3)
    assert r.policy([100.0, 0.0]) == np.float32([[-7.1]])


def test_termination_is_a_fall_unless_it_is_called_a_goal():
    def arrive(x, u, rng):
        return x + u, float(x @ x + u @ u), abs(x[0] + u[0]) < 1e-2

    sim = gs.Simulator(arrive, lambda rng: rng.uniform(1, 2, 1), limits=2)
    with pytest.raises(gs.NotFoundError, match="termination='goal'"):
        gs.learn(sim, budget=2000)
    r = gs.learn(sim, budget=2000, termination="goal")
    assert r.verified
    assert r.K.item() == pytest.approx(0.618, 1e-2)


def test_rollouts_do_not_learn_to_fall_at_once():
    def risky(x, u, rng):
        return 1.2 * x + u, 5.0 + float(x @ x), abs(x[0]) > 3

    sim = gs.Simulator(risky, lambda rng: rng.uniform(-1, 1, 1), limits=3, horizon=30)
    r = gs.learn(sim, method="natural", budget=30_000)
    assert abs(1.2 - r.K.item()) < 1


@pytest.mark.parametrize("fault", ["raise", "nan", "nan cost", "interrupt"])
def test_a_failing_simulator_loses_nothing(fault):
    calls = []

    def fragile(x, u, rng):
        calls.append(1)
        if len(calls) < 120:
            return step(x, u, rng)
        if fault in ("raise", "interrupt"):
            raise KeyboardInterrupt if fault == "interrupt" else OSError("licence server")
        return (x * np.nan, 0.0) if fault == "nan" else (x, np.nan)

    expected = KeyboardInterrupt if fault == "interrupt" else gs.NotFoundError
    with pytest.raises(expected) as raised:
        gs.learn(gs.Simulator(fragile, reset))
    best = raised.value.best
    assert (best.steps, best.verified) == (120, False)
    np.testing.assert_allclose(best.K, BEST, rtol=1e-4)
    assert fault != "raise" or isinstance(raised.value.__cause__, OSError)


def test_a_budget_that_cannot_pay_for_the_check():
    with pytest.raises(gs.NotFoundError, match="cannot pay") as raised:
        gs.learn(gs.Simulator(step, reset, horizon=500), budget=200)
    np.testing.assert_allclose(raised.value.best.K, BEST, rtol=1e-4)
    assert not gs.learn(gs.Simulator(step, reset), budget=1, verify=False).verified


def test_an_undeclared_horizon_is_found_in_time():
    r = gs.learn(Environment(CARTPOLE), budget=3000)
    assert r.check.episodes >= 3
    assert r.check.fall_rate_bound == pytest.approx(1 - 0.05 ** (1 / r.check.episodes))


@pytest.mark.parametrize("seed", range(24))
def test_a_loop_that_diverges_is_never_verified(seed):
    task, _ = unstabilisable(np.random.default_rng(seed))
    with pytest.raises(gs.NotFoundError, match="not verified") as raised:
        gs.learn(Environment(task), budget=3000, seed=seed)
    assert not raised.value.best.verified


def test_growth_that_only_the_cost_shows():
    plant = gs.Plant(np.diag([0.5, 1.02]), [1, 0], C=[1, 0], dt=1)
    with pytest.raises(gs.NotFoundError, match="grows"):
        gs.learn(plant, cost=gs.Cost(1, 1), budget=3000)


@pytest.mark.parametrize("seed", range(5))
def test_growth_under_sensor_noise(seed):
    plant, cost = gs.Plant(np.diag([1.1, 1.01]), [1, 0], dt=1), gs.Cost(1, 1, initial=[0.3, 0.003])
    sim = gs.PlantSimulator(plant, cost, sensor_noise=0.0025, limits=2, horizon=100)
    with pytest.raises(gs.NotFoundError, match="not verified"):
        gs.learn(sim, budget=3000, seed=seed)


def test_a_pendulum_left_hanging_is_not_verified():
    def weak(x, u, rng):
        return x + 0.05 * np.array([x[1], 10 * np.sin(x[0]) - 2 * x[1] + u[0]]), x @ x

    sim = gs.Simulator(weak, lambda rng: rng.uniform(-0.5, 0.5, 2), limits=0.2, horizon=300)
    with pytest.raises(gs.NotFoundError, match="far from its set point"):
        gs.learn(sim, budget=3000)


def test_memory_does_not_grow_with_the_rollouts():
    peaks, sim = [], gs.PlantSimulator(PLANT, COST, noise=0.01, horizon=50)
    gs.learn(sim, method="reinforce", budget=5000, verify=False)
    for budget in (120_000, 1_200_000):
        tracemalloc.start()
        gs.learn(sim, method="reinforce", budget=budget, verify=False)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] < 4 * peaks[0] < 40e6


def test_progress():
    heard = []
    gs.learn("Unstable-v0", budget=1000, progress=heard.append)
    shares = [x.done for x in heard]
    assert shares == sorted(shares)
    assert 0.5 < shares[-1] <= 1


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: gs.learn("CartPole-v1"), "Discrete actions"),
        (lambda: gs.learn("Nowhere-v0"), "cannot be made"),
        (lambda: gs.learn(step), "gs.Simulator"),
        (lambda: gs.learn(PLANT), "gs.Cost"),
        (lambda: gs.learn(gs.Plant(1, 1, dt=0), cost=COST), "continuous time"),
        (lambda: gs.learn("Unstable-v0", budget=0), "budget is 0"),
        (lambda: gs.learn("Unstable-v0", policy="mlp"), "'network'"),
        (lambda: gs.learn("Unstable-v0", policy="network", method="lstdq"), "linear policies"),
        (lambda: gs.learn("Unstable-v0", policy=gs.Network(10**6)), "hidden is"),
        (lambda: gs.learn("Unstable-v0", policy=gs.Gaussian(covariance=0)), "singular"),
        (lambda: gs.learn("Unstable-v0", cost=gs.Cost([1, 2, 3], 1)), "Q has shape"),
        (lambda: gs.learn("Unstable-v0", cost=gs.Cost(-1, 1)), "semidefinite"),
        (lambda: gs.learn("Unstable-v0", start=[1, 2, 3]), "start has shape"),
        (lambda: gs.learn(gs.Simulator(lambda x, u, rng: x, reset)), r"\(state, cost\)"),
        (lambda: gs.learn(gs.Simulator(lambda x, u, rng: (u, 0), reset)), "expected 2"),
        (lambda: gs.learn(gs.Simulator(step, lambda: 0)), r"reset\(rng\)"),
        (lambda: gs.learn(gs.Simulator(lambda x, u, rng: (x + u, -x @ x), reset)), "sign reversed"),
        (lambda: gs.Simulator(step, reset, limits=(1, -1)), "lowest first"),
        (lambda: gs.Log([1, 2], [1], [1, 2]), "actions has shape"),
        (lambda: gs.Log([1, np.nan], [1, 2], [1, 2]), r"observations\[1, 0\] is nan"),
        (lambda: gs.learn(gs.Log([1, 2], [1, 2], [1, 2])), "no costs"),
        (lambda: gs.learn(gs.Log([1, 2], [1, 3], [1, 2], [0, 1])), "usable steps"),
    ],
)
def test_refusals(call, message):
    with pytest.raises(gs.InputError, match=message):
        call()


def test_the_command(capsys):
    assert main(["learn", "Unstable-v0", "--json"]) == 0
    printed = json.loads(capsys.readouterr().out)
    np.testing.assert_allclose(printed["K"], BEST, rtol=1e-4)
    assert printed["verified"]
    assert main(["learn", "Unstable-v0", "--budget", "40"]) == 4
    out, err = capsys.readouterr()
    assert "NOT VERIFIED" in out
    assert "--no-verify" in err


def test_the_command_reads_a_log(tmp_path, capsys):
    x, u = np.random.default_rng(0).normal(size=(2, 60, 2))
    following, costs, _ = step_many(x, u[:, :1], None)
    np.savez(
        tmp_path / "log.npz",
        observations=x,
        actions=u[:, 0],
        next_observations=following,
        costs=costs,
    )
    assert main(["learn", str(tmp_path / "log.npz"), "--no-verify", "--json"]) == 0
    np.testing.assert_allclose(json.loads(capsys.readouterr().out)["K"], BEST, rtol=1e-4)


@pytest.mark.parametrize("gain", [0 * BEST, 0.05 * BEST, 5 * BEST])
def test_an_unstable_loop_that_starts_at_its_equilibrium_is_not_verified(gain):
    assert np.abs(np.linalg.eigvals(A - B @ gain)).max() > 1
    sim = gs.Simulator(step, lambda rng: np.zeros(2), horizon=60)
    for K, passes in ((gain, False), (BEST, True)):
        policy = shaping.blank(gs.Linear(), sim.spaces, K, np.zeros(2))
        runner = Runner(sim, np.random.default_rng(0), 60)
        assert (verify(runner, policy, Aim()).fault is None) == passes


def levitator(start):
    """Return a magnet that holds a ball at 10 mm with 1 A."""

    def move(x, u, rng):
        fall = 9.81 - 9.81e-4 * u[0] ** 2 / x[0] ** 2
        following = x + 0.002 * np.array([x[1] + 0.001 * fall, fall])
        cost = 1e6 * (x[0] - 0.01) ** 2 + 100 * x[1] ** 2 + (u[0] - 1) ** 2
        return following, cost, not 0.003 < following[0] < 0.02

    return gs.Simulator(move, start, limits=(0, 3), horizon=200)


def test_a_good_policy_is_verified_from_a_start_at_its_set_point():
    r = gs.learn(levitator(lambda rng: np.array([0.01, 0])))
    assert r.verified
    assert r.policy.trim == pytest.approx([1], rel=1e-3)
    assert "every episode starts alike" in r.notes[-1]


def test_a_rollout_method_reports_where_its_loop_rests():
    sim = gs.Simulator(step, lambda rng: rng.normal([3, -2], 0.3), horizon=60)
    r = gs.learn(sim, method="natural", budget=100_000)
    y, u = r.policy.setpoint, r.policy.trim
    np.testing.assert_allclose(A @ y + B @ u, y, atol=1e-3)
    np.testing.assert_allclose(r.policy(np.zeros(2)), u + r.K @ y)

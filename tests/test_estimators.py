"""Sampled gradients against exact ones, and the policies' derivatives against differences."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import linalg, stats

import gainsmith as gs
from gainsmith.optim.schedule import shift_of
from gainsmith.policies.act import Form
from gainsmith.sampled import baselines, estimators, shaping
from gainsmith.sampled.critic import Critic, lstdq_backup
from gainsmith.sampled.metric import Metric
from gainsmith.sampled.regression import quantile
from gainsmith.sampled.rollouts import Rollouts
from gainsmith.sampled.runner import Runner
from gainsmith.sampled.sample import Batch, pooled
from gainsmith.sampled.searched import Searched
from gainsmith.sampled.sensitivities import sensitivities
from gainsmith.sampled.sources import quick_normals
from gainsmith.sampled.trials import Trials

A, B = np.array([[0.9, 0.4], [0, 1.1]]), np.array([[0.1, 0.3], [1, 0]])
K, ROOT = np.array([[0.2, 0.6], [0.3, 0.1]]), np.array([[0.5, 0], [0.2, 0.4]])
PLANT, COST = gs.Plant(A, B, dt=1), gs.Cost(1, 0.5)
NOISE, HORIZON, DISCOUNT, ENTROPY = 0.05, 12, 0.8, 0.3


def exact_cost(parameters, sampled=True):
    """The discounted cost of HORIZON steps, by propagating the state's covariance."""
    gain, root = parameters[:4].reshape(2, 2), np.zeros((2, 2))
    root[np.tril_indices(2)] = parameters[4:]
    V, S, total = sampled * root @ root.T, np.eye(2), 0.0
    bonus = sampled * ENTROPY * 0.5 * np.linalg.slogdet(2 * np.pi * np.e * root @ root.T)[1]
    for t in range(HORIZON):
        total += DISCOUNT**t * (np.trace(S) + 0.5 * np.trace(gain @ S @ gain.T + V) - bonus)
        S = (A - B @ gain) @ S @ (A - B @ gain).T + B @ V @ B.T + NOISE * np.eye(2)
    return total


def differences(function, point):
    nudges = 1e-6 * np.eye(len(point))
    return np.array([function(point + h) - function(point - h) for h in nudges]) / 2e-6


def measured(estimator, effort, learned, horizon=HORIZON, **settings):
    source = gs.PlantSimulator(PLANT, COST, noise=NOISE, horizon=horizon)
    runner = Runner(source, np.random.default_rng(0), horizon)
    policy = gs.Policy.affine(K, np.zeros(2), np.zeros(2), 2, source.spaces.limits)
    searched = Searched(policy, np.arange(4), np.ones(4), ROOT, learned, ENTROPY * learned)
    objective = Rollouts(runner, searched, estimator, Trials(runner), effort=effort, **settings)
    return objective.at(searched.start(), shift_of(DISCOUNT))


def agrees(point, expected, precision):
    assert (np.abs(point.gradient - expected) < 3.5 * point.gradient_error).all()
    assert point.gradient_error.max() < precision * np.abs(expected).max()


START = np.append(K, ROOT[np.tril_indices(2)])


@pytest.mark.parametrize("estimator", [estimators.reinforce, estimators.gpomdp])
def test_score_estimators_are_unbiased(estimator):
    point = measured(estimator, 1000, True)
    agrees(point, differences(exact_cost, START), 0.03)
    assert abs(point.cost - exact_cost(START)) < 3.5 * point.cost_error


def test_each_baseline_cuts_the_variance():
    def centred(episodes, scores, discount):
        returns = episodes.costs @ discount ** np.arange(HORIZON)
        return scores(np.ones(episodes.live.shape)) * (returns - returns.mean())[:, None]

    ladder = centred, estimators.reinforce, estimators.gpomdp
    errors = np.array([measured(x, 50, True).gradient_error for x in ladder])
    assert (errors[1:] < 0.75 * errors[:-1]).all()


def test_two_points_are_unbiased():
    expected = differences(lambda x: exact_cost(x, False), START)[:4]
    agrees(measured(None, 5000, False, probe=1e-4), expected, 0.02)


def test_the_actor_critic_gives_the_gradient_from_every_visited_state():
    F, S, visited = A - B @ K, np.eye(2), 0.0
    for _ in range(HORIZON):
        visited, S = visited + S, F @ S @ F.T + B @ ROOT @ ROOT.T @ B.T + NOISE * np.eye(2)
    P = gs.evaluate(PLANT, COST, K, discount=DISCOUNT).P
    E = (0.5 * np.eye(2) + DISCOUNT * B.T @ P @ B) @ K - DISCOUNT * B.T @ P @ A
    agrees(measured(estimators.actor_critic, 200, False), (2 * E @ visited).ravel(), 0.02)


def test_the_critic_takes_up_cosines_where_a_quadratic_will_not_do():
    def step(x, u, rng):
        return 0.9 * x + 0.1 * u, np.cos(3 * x[:, 0]) + u[:, 0]

    source = gs.Simulator(step, lambda rng, n: rng.uniform(-3, 3, (n, 1)), batched=True, horizon=40)
    policy = gs.Policy.affine(np.zeros((1, 1)), [0.0], np.zeros(1), 1, source.limits)
    episodes = Runner(source, np.random.default_rng(0), 40).run(policy, np.full(60, 40))
    # With no noise, no action has any advantage.
    assert np.abs(baselines.advantages(episodes, 0.9)).max() < 0.05


@pytest.mark.parametrize("steps", [1, 64, 150])
def test_sums_ahead(steps):
    values = np.random.default_rng(0).normal(size=(2, steps, 3))
    expected = np.triu(linalg.toeplitz(0.97 ** np.arange(steps))) @ values
    np.testing.assert_allclose(baselines.summed_ahead(values, 0.97), expected, atol=1e-12)


def test_quick_normals_are_normal_and_independent():
    draws = quick_normals(np.random.default_rng(0), (2, 100_001))
    assert stats.kstest(draws.ravel(), "norm").pvalue > 0.01
    assert abs(np.corrcoef(draws**2)[0, 1]) < 0.01
    assert quick_normals(np.random.default_rng(0), (3,)).shape == (3,)


@pytest.mark.parametrize(("count", "tolerance"), [(20, 1e-9), (300, 0.3)])
def test_pooled_errors(count, tolerance):
    samples = np.random.default_rng(0).normal(size=(7, count, 3)) @ np.tri(3) + 1e4
    found = pooled(Batch(x[:, 0], x[:, 1:], np.eye(2), 1.0, None) for x in samples)
    rows = samples.reshape(-1, 3)
    np.testing.assert_allclose(found.mean, rows.mean(0))
    np.testing.assert_allclose(found.errors.T @ found.errors, np.cov(rows.T) / len(rows), tolerance)


@pytest.mark.parametrize("family", [gs.Linear(), gs.Linear(offset=False)])
def test_a_factored_metric_is_the_whole_one(family):
    source, points = gs.PlantSimulator(PLANT, COST, noise=NOISE, horizon=HORIZON), []
    policy = shaping.blank(family, source.spaces, K, np.zeros(2))
    factored = shaping.searched_from(
        policy, family.offset, np.eye(2), ROOT, np.random.default_rng()
    )
    for searched in (factored, replace(factored, by_input=False)):
        runner = Runner(source, np.random.default_rng(0), HORIZON)
        objective = Rollouts(runner, searched, estimators.gpomdp, Trials(runner))
        points.append(objective.at(searched.start(), 0.1))
    point, whole = points[0], points[1].metric.gram
    np.testing.assert_allclose(np.eye(len(whole)) @ point.metric, whole, atol=1e-4)
    np.testing.assert_allclose(point.metric.diagonal(), whole.diagonal(), 1e-4)
    np.testing.assert_allclose(whole @ point.natural_gradient(), point.gradient, 1e-3)
    noise = np.trace(np.linalg.solve(whole, point.errors.T @ point.errors))
    assert point.signal + 1 == pytest.approx(
        point.gradient @ point.natural_gradient() / noise, 1e-3
    )


def test_a_metric_that_rounding_left_indefinite():
    gram = np.array([[4.0, 2.0], [2.0, 1.0 - 1e-9]])
    metric = Metric(np.eye(1), np.eye(1), gram)
    np.testing.assert_allclose(gram @ metric.moves(metric.whitened(gram[0])), gram[0], 1e-3)


@pytest.mark.parametrize("method", ["reinforce", "two-point"])
def test_many_parameters_get_many_updates(method):
    rng = np.random.default_rng(0)
    A, B = rng.normal(size=(40, 40)), rng.normal(size=(40, 4)) / np.sqrt(40)
    A *= 0.98 / np.abs(np.linalg.eigvals(A)).max()
    source = gs.PlantSimulator(
        gs.Plant(A, B, dt=1), gs.Cost(1, 1), noise=0.01, limits=10, horizon=50
    )
    r = gs.learn(source, method=method, policy="linear", budget=100_000, verify=False)
    cost = linalg.solve_discrete_lyapunov((A - B @ r.K).T, np.eye(40) + r.K.T @ r.K).trace()
    assert len(r.history) > 20
    assert cost < 1.4 * linalg.solve_discrete_are(A, B, np.eye(40), np.eye(4)).trace()


def test_the_lstdq_critic_is_exact_without_noise():
    signals = np.random.default_rng(0).normal(size=(40, 4))
    backup = lstdq_backup(signals, signals @ np.hstack([A, B]).T)
    point = Critic(backup.forms, np.diag([1, 1, 0.5, 0.5]), 2).at(K, shift_of(DISCOUNT))
    exact = gs.evaluate(PLANT, COST, K, discount=DISCOUNT)
    assert point.cost == pytest.approx(exact.cost)
    np.testing.assert_allclose(point.gradient, exact.gradient, rtol=1e-7)


def test_a_critic_that_doubts_stability_gives_no_finite_cost():
    backup = np.zeros((3, 3, 3))
    backup[1, 0, 1] = backup[1, 1, 0] = -1.0  # Only the cross term grows, so P stays definite.
    critic, gain = Critic(backup, np.eye(3), 2), np.zeros((1, 2))
    assert [critic.at(gain, shift).cost for shift in (0.0, 1.0, 0.1)] == [np.inf, 2.0, np.inf]


@settings(max_examples=20)
@given(st.integers(1, 4), st.integers(1, 3), st.integers(0, 5), st.booleans(), st.integers(0, 999))
def test_a_policys_jacobian(p, m, hidden, relu, seed):
    rng = np.random.default_rng(seed)
    parameters = rng.normal(size=m * (p + 1) + hidden * (p + 1 + m))
    limits, seen = np.outer([-np.inf, np.inf], np.ones(m)), rng.normal(size=(3, p))
    policy = gs.Policy(
        Form(p, m, p, hidden=hidden, relu=int(relu)), parameters, np.zeros(p), limits
    )
    expected = differences(lambda x: replace(policy, parameters=x)(seen), parameters)
    np.testing.assert_allclose(policy.jacobian(seen), expected.transpose(1, 2, 0), atol=1e-6)


@pytest.mark.parametrize("hidden", [0, 3])
def test_sensitivities_are_sums_over_the_jacobians_of_the_steps_taken(hidden):
    rng, source = np.random.default_rng(0), gs.PlantSimulator(PLANT, COST)
    parameters = 0.3 * rng.normal(size=6 + 5 * hidden)
    policy = gs.Policy(Form(2, 2, 2, hidden=hidden), parameters, np.zeros(2), source.spaces.limits)
    episodes, free = Runner(source, rng, 5).run(policy, np.array([5, 2, 4])), np.array([0, 2, 3, 5])
    pushes, weights = rng.normal(size=(3, 5, 2)), rng.uniform(size=(3, 5))
    J = np.linalg.inv(ROOT) @ [policy.jacobian(x)[..., free] for x in episodes.signals[:, :-1]]
    J *= episodes.live[..., None, None]
    found = sensitivities(Searched(policy, free, np.ones(4), ROOT), policy, ROOT, episodes)
    summed = np.einsum("et,eti,etip->ep", weights, pushes, J)
    np.testing.assert_allclose(found.summed(pushes, weights), summed)
    np.testing.assert_allclose(found.gram(weights), np.einsum("et,etip,etiq->pq", weights, J, J))


@pytest.mark.parametrize("shape", [1, 2, 7, (40, 3)])
@pytest.mark.parametrize("share", [0, 0.04, 0.5, 0.75, 1])
def test_quantiles_are_numpys(shape, share):
    values = np.random.default_rng(0).normal(size=shape)
    np.testing.assert_array_equal(quantile(values, share), np.quantile(values, share, axis=0))


def test_a_policy_with_memory_follows_its_law():
    rng = np.random.default_rng(0)
    gain, centre, seen = 0.3 * rng.normal(size=(1, 8)), rng.normal(size=8), rng.normal(size=(6, 2))
    centre[7] = centre[4]
    policy = gs.Policy.affine(gain, [0.4], centre, 2, np.array([[-1.0], [1.0]]))
    for _ in range(2):
        past = [seen[0], centre[4:5]] * 2
        for y in seen:
            u = np.clip(0.4 - gain @ (np.concatenate([y, *past]) - centre), -1, 1)
            np.testing.assert_allclose(policy(y), u)
            past = [y, u, *past[:2]]
        policy.reset()

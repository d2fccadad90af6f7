"""The safe-step results: reference values, counterexamples, and promises judged by quadrature."""

import math
import tracemalloc
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import special
from support import digits

import gainsmith as gs
from gainsmith import safe

TASK = safe.Benchmark()
ENDLESS = safe.Benchmark(discount=0.95, horizon=None)
BOUNDS = gs.Bounds(reward=(-4, 0), feature=2)
UNIT_C = safe.Setting(reward=(0, 4), feature=1, sigma=1, discount=0, width=0.1)


def learn(env=TASK, **keywords):
    defaults = {"bounds": BOUNDS, "policy": "linear", "verify": False, "updates": 3}
    return gs.learn(env, method="safe", **defaults | keywords)


def gains(result, task=TASK):
    """The true rise in return at each update, and what was promised."""
    thetas = [np.append(-np.resize(x.K, 2), x.trim) for x in result.history]
    costs = [task.clipped(theta)[0] for theta in [np.zeros(3), *thetas]]
    return -np.diff(costs), np.array([x.promise for x in result.history], float)


def test_constants():
    assert (ENDLESS.setting.c, TASK.setting.c) == digits((71012.922, 9753.231), 3)
    variances = [TASK.setting.variance(x) for x in ("lemma-5.3", "lemma-5.5", "proven")]
    assert variances == digits([98768.33, 21408.42, 30905.86], 2)
    constants = [TASK.setting.smoothness(x) for x in ("2022", "yuan", "span")]
    assert constants == digits([21534.65, 3200, 1600], 2)
    assert safe.cubic_step(1, 1, 1, 1, 1) == digits(0.189398)


def test_the_coordinate_step():
    assert digits(0.280776) == safe.COORDINATE_ACCURACY
    slope = safe.Slope(np.array([0.3, -1.0]), np.array([0.0, safe.COORDINATE_ACCURACY]))
    step = safe.Coordinate()(slope, UNIT_C)
    assert UNIT_C.c == 1
    assert (*step.direction, step.size) == digits((0, -1, 0.157671))
    assert safe.chebyshev_size(5e5, safe.COORDINATE_ACCURACY, 0.5) == pytest.approx(
        12_684_658, abs=1
    )


def test_the_benchmark():
    assert np.hstack(ENDLESS.unclipped(0)) == digits([213.3333, 7726.667], 3)
    assert np.hstack(ENDLESS.clipped(0)) == digits([28.3207, 25.8833], 4)
    assert (TASK.optimum, TASK.clipped(0)[0]) == digits((-0.6503, 12.1444), 4)
    policy = gs.Gaussian(covariance=1)
    at = gs.evaluate(
        gs.Plant(1, 1, dt=1), gs.Cost(0.5, 0.5, initial=4 / 3), 0.3, policy, discount=0.95
    )
    assert np.hstack(ENDLESS.unclipped(-0.3)) == pytest.approx([at.cost, -at.gradient.item()])


def test_corollary_4_4s_first_step():
    path = gs.descend(
        ENDLESS.unclipped, 0, safe.Corollary44(ENDLESS.unclipped_terms), ENDLESS.setting, updates=1
    )
    assert path.sizes.item() == digits(4.33304e-7, 12)


def test_no_guarantee_holds_on_the_unclipped_model():
    with pytest.warns(gs.GainsmithWarning, match="less than it promised"):
        path = gs.descend(ENDLESS.unclipped, 0, "corollary-5.1", ENDLESS.setting, updates=1)
    assert (path.promises.item(), -np.diff(path.costs).item()) == digits((210.18, 135.61), 2)


def test_corollary_5_1_needs_the_mass_beyond_a_narrow_interval():
    setting = replace(UNIT_C, reward=(0, 1))
    slope = math.exp(-0.5) / math.sqrt(math.tau)  # Of the return, which is the normal cdf at 1.
    printed = 0.1 / math.sqrt(math.tau)
    gain = special.ndtr(1 + slope / (2 * printed)) - special.ndtr(1)
    assert (slope**2 / (4 * printed), gain) == digits((0.3669, 0.1586), 4)
    step = safe.Corollary51()(safe.Slope(np.array([slope])), setting)
    assert special.ndtr(1 + step.size * slope) - special.ndtr(1) >= step.promise > 0


def test_theorem_5_2_as_printed_can_go_downhill():
    estimate, truth = np.array([1.1, 0.5]), np.array([0.1, -0.5])
    assert estimate @ truth < 0
    for rule in (safe.Theorem52(), safe.Corollary51()):
        step = rule(safe.Slope(estimate, np.ones(2)), UNIT_C)
        move = step.size * step.direction
        assert move @ truth - np.abs(move).sum() ** 2 >= step.promise - 1e-15 > 0
    assert move == pytest.approx([0.05, 0])


def test_lemma_5_5_fails_for_rewards_of_both_signs():
    rng = np.random.default_rng(0)
    running = rng.standard_normal((2_000_000, 2)).cumsum(1)
    samples = rng.choice([-1, 1], len(running)) * (np.abs(running) @ [1, 0.9])
    setting = safe.Setting(reward=(0, 1), feature=1, sigma=1, discount=0.9, horizon=2)
    assert samples.var() == pytest.approx(4.666, 5e-3)
    assert setting.variance("lemma-5.5") == digits(4.42, 2)
    assert samples.var() < setting.variance("proven")


@pytest.mark.parametrize(
    ("estimator", "theta", "variance"),
    [("reinforce", 0, 7400), ("pgt", 0, 1830), ("reinforce", -0.4, 2950), ("pgt", -0.6, 614)],
)
def test_estimates_match_the_quadrature(estimator, theta, variance):
    found = safe.estimate(TASK, -theta, TASK.setting, 10**6, estimator)
    assert abs(found.gradient + TASK.clipped(theta)[1]) < 3.5 * math.sqrt(variance / 1e6)
    assert found.variance.item() == pytest.approx(variance, 0.03)


def test_any_simulator_gives_the_same_estimate_as_the_fast_path():
    plain = gs.Simulator(TASK.step, TASK.reset, limits=2, horizon=20, batched=True)
    found = safe.estimate(plain, 0.4, TASK.setting, 100_000)
    assert abs(found.gradient + TASK.clipped(-0.4)[1]) < 3.5 * math.sqrt(796 / 1e5)
    assert found.variance.item() == pytest.approx(796, 0.05)


def test_memory_is_constant():
    safe.estimate(TASK, 0, TASK.setting, 10)
    tracemalloc.start()
    safe.estimate(TASK, 0, TASK.setting, 10**6)
    assert tracemalloc.get_traced_memory()[1] < 4e6
    tracemalloc.stop()


@settings(max_examples=40)
@given(
    st.sampled_from(["auto", "smoothness", "coordinate", "theorem-5.2", "corollary-5.1", "cubic"]),
    st.lists(st.floats(-2, 1), min_size=3, max_size=3),
    st.floats(0.5, 3),
    st.sampled_from([(0.3, None), (0.9, None), (0.9, 20), (0.5, 2)]),
)
def test_every_rule_keeps_its_promise_on_exact_gradients(step, theta, sigma, timing):
    task = safe.Benchmark(sigma=sigma, discount=timing[0], horizon=timing[1])
    path = gs.descend(
        task.clipped, theta, step, replace(task.setting, feature=[2, 2, 1]), updates=2
    )
    assert (-np.diff(path.costs) >= path.promises - 1e-12).all()
    assert (path.promises > 0).all()


def test_the_tightest_curvature_holds_for_the_worst_reward_of_one_step():
    # A reward of 1 wherever the score's square exceeds its mean bends most: by 2 phi(1).
    setting = safe.Setting(reward=(0, 1), feature=1, sigma=1, discount=0)
    assert 2 * math.exp(-0.5) / math.sqrt(math.tau) < setting.curvature < setting.smoothness()


@pytest.mark.parametrize("policy", ["linear", "affine", "piecewise"])
def test_sampled_promises_hold(policy):
    for seed in range(3):
        true, promised = gains(learn(policy=policy, updates=20, seed=seed))
        assert len(true) == 20
        assert (true >= promised).all()
        assert (promised > 0).all()


@pytest.mark.parametrize("samples", ["bernstein", "proven", "lemma-5.5", "lemma-5.3"])
@pytest.mark.parametrize("step", ["smoothness", "coordinate", "theorem-5.2", "cubic"])
def test_each_rule_with_each_bound(step, samples):
    true, promised = gains(learn(step=step, samples=samples, updates=1))
    assert true.item() >= promised.item() > 0


@pytest.mark.parametrize("step", [1e-3, safe.Constant(1e-3, decays=True), "corollary-4.4"])
def test_some_steps_promise_nothing(step):
    result = learn(step=step, batch=20_000)
    assert [x.promise for x in result.history] == [None] * 3
    assert (gains(result)[0] > 0).all()


def test_spgs_first_update():
    runs = [learn(step="smoothness", samples="bernstein", updates=1, seed=x) for x in range(20)]
    assert np.median([r.history[0].episodes for r in runs]) == pytest.approx(13_500, abs=1000)
    assert all(np.greater_equal(*gains(r)).all() for r in runs)


def test_a_batch_that_is_too_small_makes_no_update():
    result = learn(step="theorem-5.2", samples="lemma-5.3", batch=10_000)
    assert "raise batch" in result.notes[0]
    assert (result.history, result.K.item(), result.resets) == ((), 0, 10_000)


def test_the_default_rule_takes_a_twentieth_of_corollary_5_1s_updates():
    near = lambda theta: abs(theta[0] - TASK.optimum) <= 0.1  # noqa: E731
    slopes = np.polynomial.Chebyshev.interpolate(
        np.vectorize(lambda x: TASK.clipped(x)[1].item()), 12, (-0.7, 0)
    )
    costs = slopes.integ()
    ours, theirs = (
        gs.descend(
            lambda x: (costs(x), slopes(x)), 0, step, TASK.setting, updates=10**4, until=near
        )
        for step in ("auto", "corollary-5.1")
    )
    assert ours.reached
    assert theirs.updates >= 20 * ours.updates


def test_a_budget_and_the_check():
    result = learn(budget=2_000_000, updates=None, verify=True)
    assert result.verified
    assert 1_900_000 < result.steps <= 2_000_000
    assert result.policy.covariance.item() == 1


def test_a_start_keeps_its_noise():
    first = learn(policy=gs.Gaussian("linear", covariance=0.49))
    again = learn(start=first.policy)
    assert again.policy.covariance.item() == pytest.approx(0.49)
    assert again.K > first.K


def test_several_inputs():
    def step(x, u, rng):
        return np.clip(x + u, -1, 1), (x**2).sum(1)

    sim = gs.Simulator(
        step, lambda rng, n: rng.uniform(-1, 1, (n, 2)), limits=1, inputs=2, horizon=4, batched=True
    )
    K = learn(sim, bounds=gs.Bounds(reward=(-2, 0), feature=1), updates=10).K
    assert (K.diagonal() > 0).all()
    assert np.abs(K - np.diag(K.diagonal())).max() < 0.1 * K.max()


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"bounds": None}, "without bounds"),
        ({"bounds": gs.Bounds(reward=(-3, 0), feature=2)}, r"reward of -4 breaks"),
        ({"bounds": gs.Bounds(reward=(-4, 0), feature=1.5)}, "feature 0 reached 2"),
        ({"bounds": gs.Bounds(reward=(0, -4), feature=2)}, "lowest, highest"),
        ({"bounds": gs.Bounds(reward=(-4, 0), feature=[1, 2])}, "2 bounds"),
        ({"policy": "network"}, "linear in its features"),
        ({"confidence": 95}, "confidence is 95"),
        ({"step": "armijo"}, "'cubic'"),
    ],
)
def test_refusals(keywords, message):
    with pytest.raises(gs.InputError, match=message):
        learn(**keywords)


def test_safe_keywords_need_the_safe_method():
    with pytest.raises(gs.InputError, match="bounds is for method='safe'"):
        gs.learn(TASK, bounds=BOUNDS)

"""The theory as functions, and the exact Gaussian, piecewise and two-feature objectives."""

import math

import numpy as np
import pytest
from hypothesis import given, settings
from scipy import integrate
from support import PAPER, UNIT, digits, random_problem, seeds

import gainsmith as gs
from gainsmith import theory

SCALAR = gs.Plant(1, 1, dt=1)
pytestmark = pytest.mark.filterwarnings("ignore::gainsmith.GainsmithWarning")


def drawn(seed):
    rng = np.random.default_rng(seed)
    A, B, Q, R, _ = random_problem(rng)
    K, root = rng.normal(size=B.T.shape), rng.normal(size=A.shape)
    discount = min(0.99, 0.8 / np.abs(np.linalg.eigvals(A - B @ K)).max() ** 2)
    cost = gs.Cost(Q, R, initial=root @ root.T + 0.1 * np.eye(len(A)))
    return gs.Plant(A, B, dt=1), cost, K, discount, rng


@given(seeds)
def test_inequalities_on_random_plants(seed):
    plant, cost, K, discount, _ = drawn(seed)
    at, best = (
        gs.evaluate(plant, cost, K, discount=discount),
        gs.design(plant, cost, discount=discount),
    )
    slack, gap = 1e-8 * at.cost, at.cost - best.cost
    difference = theory.cost_difference(plant, cost, K, best.K, discount=discount)
    assert difference == pytest.approx(-gap, abs=slack)
    found = theory.gradient_domination(plant, cost, K, discount=discount)
    assert found.lower - slack <= gap <= min(found.upper, found.certificate) + slack
    assert np.linalg.norm(at.gradient) <= found.gradient_bound + slack
    assert np.linalg.norm(K, 2) <= found.gain_bound + slack
    assert np.linalg.norm(at.P, 2) <= at.cost / np.linalg.eigvalsh(cost.initial)[0] + slack
    steps = [f(plant, cost, K, discount=discount) for f in (theory.theorem1, theory.theorem2)]
    assert steps[1].step <= steps[0].step
    for step, contraction, _ in steps:
        after = gs.evaluate(plant, cost, K - step * at.gradient, discount=discount).cost
        assert after - best.cost <= contraction * gap + slack
    ratio, bound, _ = theory.contraction(plant, cost, K, discount=discount)
    assert ratio == pytest.approx(math.sqrt(discount) * np.abs(at.poles).max())
    assert ratio <= bound + 1e-9
    ratio, bound, uniform = theory.contraction(plant, cost, discount=discount)
    assert ratio - 1e-9 <= bound <= uniform + 1e-9


@settings(max_examples=30)
@given(seeds)
def test_stage_bounds_and_the_true_lemma_7(seed):
    plant, cost, K, discount, _ = drawn(seed)
    history = gs.design(plant, cost, start=K, method="gauss-newton").history
    assert len(history) - 1 <= theory.theorem3(plant, cost, history[0].discount).working
    low, high = (gs.design(plant, cost, discount=x) for x in (discount / 2, discount))
    stage = cost.Q + high.K.T @ cost.R @ high.K
    middle = stage + (high.P - stage) / 2
    for difference in (middle - low.P, high.P - middle):
        assert np.linalg.eigvalsh(difference)[0] > -1e-8 * np.trace(high.P)


def test_theorem_2s_iterations_suffice():
    step, _, iterations = theory.theorem2(SCALAR, UNIT, 0.5, discount=0.9, tolerance=1e-3)

    def objective(K):
        at = gs.evaluate(SCALAR, UNIT, K, discount=0.9)
        return at.cost, at.gradient

    near = lambda K: objective(K)[0] < 1.588403 + 1e-3  # noqa: E731
    assert gs.descend(objective, 0.5, step, updates=math.ceil(iterations), until=near).reached


def test_lemma_6_must_add_its_last_term():
    best = gs.design(SCALAR, UNIT, discount=0.9)
    assert -0.9 * best.P.item() < 0 < best.K.item()  # The draft's bound, at no gap.
    assert (
        best.K.item() <= theory.gradient_domination(SCALAR, UNIT, best.K, discount=0.9).gain_bound
    )


def test_algorithm_1_as_printed_starts_at_infinite_cost():
    assert gs.evaluate(gs.Plant(2, 1, dt=1), UNIT, 0, discount=1 / 2**2).cost == math.inf


def test_the_theory_refuses_what_it_does_not_cover():
    with pytest.raises(gs.InputError, match="infinite cost"):
        theory.theorem1(PAPER, UNIT, np.zeros((10, 10)))
    with pytest.raises(gs.InputError, match="discrete time"):
        theory.theorem3(gs.Plant(1, 1, dt=0), UNIT, 0.5)
    with pytest.raises(gs.InputError, match="positive definite"):
        theory.contraction(SCALAR, gs.Cost(0, 1))


def test_gaussian_reference_values():
    at = gs.evaluate(SCALAR, UNIT, 0.3, gs.Gaussian(covariance=0.25), discount=0.9)
    assert (at.cost, at.gradient.item()) == digits((8.837209, -10.795856))
    best = gs.design(SCALAR, UNIT, gs.Gaussian(entropy=1), discount=0.9)
    assert (best.covariance.item(), best.cost, best.K.item()) == digits(
        (0.205798, 0.303311, 0.588403)
    )


def test_entropy_with_the_drafts_sign_is_unbounded_below():
    def drafted(V):
        plain, bonus = (
            gs.evaluate(SCALAR, UNIT, 0.3, gs.Gaussian(covariance=V, entropy=x), discount=0.9).cost
            for x in (0, 1)
        )
        return 2 * plain - bonus

    assert drafted(1e-100) < drafted(1e-10) - 1000 < -1000


def test_proposition_6_normalises_by_the_plain_integral():
    best = gs.design(SCALAR, UNIT, gs.Gaussian(entropy=1), discount=0.9)
    V, soft = best.covariance.item(), lambda u: math.exp(-(u * u + 0.9 * best.P.item() * u * u))
    density = lambda u: math.exp(-u * u / (2 * V)) / math.sqrt(math.tau * V)  # noqa: E731
    plain, drafted = (integrate.quad(f, -9, 9)[0] for f in (soft, lambda u: soft(u) * density(u)))
    assert soft(0.3) / plain == pytest.approx(density(0.3))
    assert soft(0.3) / drafted > 1.5 * density(0.3)


@settings(max_examples=25)
@given(seeds)
def test_the_gaussian_objective_against_sums_and_differences(seed):
    plant, cost, K, discount, rng = drawn(seed)
    discount, (n, m) = min(discount, 0.9), plant.B.shape
    V, W = (x @ x.T + 0.1 * np.eye(len(x)) for x in (rng.normal(size=(k, k)) for k in (m, n)))

    def at(K, V):
        policy = gs.Gaussian(covariance=V, entropy=0.7)
        return gs.evaluate(plant, cost, K, policy, discount=discount, noise=W)

    F, S, total = math.sqrt(discount) * (plant.A - plant.B @ K), cost.initial, 0.0
    bonus = 0.35 * np.linalg.slogdet(math.tau * math.e * V)[1]
    for t in range(400):  # S holds the discount.
        total += np.vdot(cost.Q + K.T @ cost.R @ K, S) + discount**t * (np.vdot(cost.R, V) - bonus)
        S = F @ S @ F.T + discount ** (t + 1) * (plant.B @ V @ plant.B.T + W)
    here, dK, dV = at(K, V), 1e-6 * rng.normal(size=K.shape), 1e-6 * V
    assert here.cost == pytest.approx(total, 1e-7)
    slope = np.vdot(here.gradient, dK) + np.vdot(here.covariance_gradient, dV)
    change = (at(K + dK, V + dV).cost - at(K - dK, V - dV).cost) / 2
    assert change == pytest.approx(slope, 1e-4, 1e-11 * abs(total))
    best = gs.design(plant, cost, gs.Gaussian(entropy=0.7), discount=discount, noise=W)
    there = at(best.K, best.covariance)
    assert there.cost == pytest.approx(best.cost)
    assert np.abs(there.covariance_gradient).max() < 1e-7 * np.linalg.norm(
        np.linalg.inv(best.covariance)
    )


@pytest.mark.parametrize(
    ("K", "expected"),
    [
        ([0.5, 0.2], [2.032867, -0.291363, -3.693485]),
        ([1.5, 0.2], [3.127358, 2.603774, -4.524519]),
        ([0.5, 1.2], [2.055484, -0.301852, 1.490323]),
        ([1.5, 1.2], [3.203952, 2.778312, 2.333421]),
    ],
)
def test_piecewise_reference_values(K, expected):
    at = gs.evaluate(SCALAR, UNIT, K, gs.Piecewise(), discount=0.9)
    assert [at.cost, *at.gradient.flat] == digits(expected)


def test_a_side_that_crosses_still_has_a_future_to_pay_for():
    # Without that future, as in the draft, this gradient would push K1 towards 0.
    plant, K = gs.Plant(-1, 1, dt=1), [-0.2, -1.2]
    assert gs.evaluate(plant, UNIT, K, gs.Piecewise(), discount=0.9).gradient[0, 0] > 0


@settings(max_examples=190)
@given(seeds)
def test_piecewise_descent_reaches_the_linear_optimum(seed):
    rng = np.random.default_rng(seed)
    A, B, start = (
        rng.uniform(-2, 2),
        rng.choice([-1, 1]) * rng.uniform(0.3, 2),
        rng.normal(size=2) * 3,
    )
    plant, policy, discount = (
        gs.Plant(A, B, dt=1),
        gs.Piecewise(rng.uniform(0.1, 0.9)),
        rng.choice([0.7, 1]),
    )
    result = gs.design(plant, UNIT, policy, discount=discount, start=start)
    best = gs.design(plant, UNIT, discount=discount)
    np.testing.assert_allclose(result.history[-1].K, np.tile(best.K, 2), atol=1e-5)
    x, total, K = (
        np.sqrt([policy.above, 1 - policy.above]) * [1, -1],
        0.0,
        best.K.item() + 0.01 * start,
    )
    for t in range(3000):
        u = -np.where(x > 0, K[0], K[1]) * x
        x, total = math.sqrt(discount) * (A * x + B * u), total + x @ x + u @ u
        if t > 5 and not 1e-20 < x @ x < 1e20:
            at = gs.evaluate(plant, UNIT, K, policy, discount=discount)
            assert at.cost == (pytest.approx(total) if x @ x < 1 else math.inf)
            break


def test_the_trap():
    assert theory.trap([0, 0])[0] == pytest.approx(28 / 3)
    assert np.hstack(theory.trap([0, 1])) == digits([11.233188, 11.331156, 3.768266])
    path = gs.descend(theory.trap, [0, 1], 1e-4, updates=8000)
    assert [*path.parameters[-1], path.costs[-1]] == digits([0.001158, 0.991510, 11.223915])
    gentle = gs.descend(lambda theta: theory.trap(theta, 10), [0, 1], 1e-4, updates=20_000)
    assert gentle.costs[-1] < 9.5


def test_the_noisy_two_feature_policy():
    linear = gs.evaluate(SCALAR, UNIT, 0.8, gs.Gaussian(covariance=0.25), discount=0.9)
    cost, gradient = theory.noisy_tanh([-0.8, 0])
    assert (cost, -gradient[0]) == pytest.approx((linear.cost, linear.gradient.item()))
    above, below = (theory.noisy_tanh([-0.8, x])[0] for x in (1e-5, -1e-5))
    assert gradient[1] == pytest.approx((above - below) / 2e-5)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: gs.design(SCALAR, UNIT, gs.Gaussian(covariance=1)), "discount"),
        (lambda: gs.design(SCALAR, UNIT, noise=1), "gs.Gaussian"),
        (lambda: gs.design(PAPER, UNIT, gs.Piecewise()), "one state"),
        (lambda: gs.design(SCALAR, UNIT, observe=print), "method among"),
        (
            lambda: gs.evaluate(SCALAR, UNIT, 1, gs.Gaussian(entropy=1), discount=0.9),
            "must be given",
        ),
        (lambda: gs.descend(theory.trap, [0, 1], "cubic"), "setting"),
    ],
)
def test_refusals(call, message):
    with pytest.raises(gs.InputError, match=message):
        call()

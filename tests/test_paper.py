"""The reference values for Agazzi and Chen's results, with their corrections."""

import math

import numpy as np
import pytest
from hypothesis import given
from support import PAPER, UNIT, digits, error, random_problem, riccati, seeds

import gainsmith as gs
from gainsmith.exact.full_state import Weighted
from gainsmith.exact.methods import theorem1_step
from gainsmith.problem.regulator import regulator

SCALAR = gs.Plant(1, 1, dt=1)
OPTIMUM = 128.616717
unstable_is_fine = pytest.mark.filterwarnings("ignore::gainsmith.GainsmithWarning")


def point_at(plant, cost, K, discount):
    problem = regulator(plant, cost, discount)
    return Weighted(problem, np.ones(len(plant.A))).at(problem.gain("K", K), problem.shift)


def test_scalar_evaluation():
    at, point = gs.evaluate(SCALAR, UNIT, 0.3, discount=0.9), point_at(SCALAR, UNIT, 0.3, 0.9)
    assert (at.cost, at.gradient.item()) == digits((1.949911, -3.321802))
    assert (point.S.item(), point.E.item()) == digits((1.788909, -0.928444))


def test_scalar_optimum():
    result = gs.design(SCALAR, UNIT, discount=0.9)
    assert (result.P.item(), result.K.item()) == digits((1.588403, 0.588403))


def test_discounted_optimum_need_not_stabilise():
    with pytest.warns(gs.GainsmithWarning, match="leaves the real loop unstable"):
        result = gs.design(gs.Plant(2, 1, dt=1), UNIT, discount=0.1)
    assert result.K.item() == digits(0.265564)
    assert not result.stable
    assert result.poles.item() == digits(2 - 0.265564)


def test_lemma_6_needs_its_factor_of_two():
    point = point_at(gs.Plant(0, 1, dt=1), UNIT, 0.1, 1.0)
    drafted = point.cost * math.sqrt(point.G.item() * (point.cost - 1.0))
    assert (point.gradient.item(), drafted) == digits((0.408, 0.206), 3)
    assert drafted < point.gradient.item() <= 2 * drafted


def test_lemma_7_fails_where_the_discount_does_not_matter():
    costs = [gs.design(gs.Plant(0, 1, dt=1), UNIT, discount=value).cost for value in (0.1, 0.9)]
    assert costs == pytest.approx([1.0, 1.0])


def test_theorem_1_step():
    assert theorem1_step(point_at(SCALAR, UNIT, 0.3, 0.9)) == digits(0.00313460, 8)
    point = point_at(PAPER, UNIT, None, 0.05)
    assert point.cost == digits(21.862312)
    assert theorem1_step(point) == digits(1.138e-6, 9)
    B, A, gradient = (np.linalg.norm(x, 2) for x in (PAPER.B, PAPER.A, point.gradient))
    assert 1 / (point.cost**2 * 16 * B * gradient * (1 + A)) == digits(8.720e-8, 11)


@unstable_is_fine
@given(seeds)
def test_bounds_and_steps_on_random_plants(seed):
    rng = np.random.default_rng(seed)
    A, B, Q, R, N = random_problem(rng)
    plant, cost, K = gs.Plant(A, B, dt=1), gs.Cost(Q, R), rng.normal(size=B.T.shape)
    discount = min(1.0, 0.8 / np.abs(np.linalg.eigvals(A - B @ K)).max() ** 2)
    point = point_at(plant, cost, K, discount)
    best = point_at(plant, cost, riccati(A, B, Q, R, 0 * N, 1, discount)[0], discount)
    gap, slack = point.cost - best.cost, 1e-9 * point.cost
    q, r = np.linalg.eigvalsh(Q)[0], np.linalg.eigvalsh(R)[0]
    G, S, squared = np.linalg.norm(point.G, 2), np.linalg.norm(best.S, 2), np.sum(point.gradient**2)
    assert np.sum(point.E**2) / G - slack <= gap <= S * squared / (4 * r) + slack
    assert gap <= point.cost * point.gap / (1 + point.gap) + slack

    def gap_after(step):
        return point_at(plant, cost, K - step, discount).cost - best.cost - slack

    alpha = theorem1_step(point)
    assert np.trace(point.S) <= point.cost / q + slack
    assert gap_after(alpha * point.gradient) <= gap - alpha * squared / 4
    assert gap_after(point.gauss_newton_step()) <= gap * (1 - 1 / S)
    assert gap_after(point.natural_gradient()) <= gap * (1 - r / (G * S))


def test_the_10x10_plant():
    result = gs.design(PAPER, UNIT)
    assert (PAPER.A.sum(), PAPER.B.sum()) == digits((-5.81, 7.91))
    assert np.abs(np.linalg.eigvals(PAPER.A)).max() == digits(3.465483)
    assert (result.cost, np.linalg.eigvalsh(result.P)[-1]) == digits((OPTIMUM, 92.640585))
    assert np.abs(result.poles).max() == digits(0.298961)
    assert math.sqrt(1 - 1 / result.cost) == digits(0.996105)


def test_gauss_newton_stages():
    history = gs.design(PAPER, UNIT, method="gauss-newton").history
    assert [stage.discount for stage in history] == digits(
        [0.07494, 0.122833, 0.203927, 0.395009, 1]
    )
    assert [stage.steps for stage in history] == [2, 1, 1, 2, 4]
    assert (history[-1].cost, history[-1].spectral_radius) == digits((OPTIMUM, 0.298961))


def test_natural_gradient_stages():
    result = gs.design(PAPER, UNIT, method="natural")
    assert [stage.steps for stage in result.history] == [4, 5, 14, 43, pytest.approx(2055, abs=5)]
    assert result.cost == digits(OPTIMUM)


def test_backtracking_stabilises_quickly_and_then_crawls():
    seen = []
    with pytest.raises(gs.NotFoundError, match="raise max_steps") as failure:
        gs.design(PAPER, UNIT, method="gradient", max_steps=8360, progress=seen.append)
    assert sum(progress.discount < 1 for progress in seen) == pytest.approx(360, rel=0.25)
    assert failure.value.best.cost == pytest.approx(128.624, abs=0.005)
    assert gs.evaluate(PAPER, UNIT, failure.value.best.K).stable


def test_theorem_1_step_reaches_the_optimum():
    result = gs.design(SCALAR, UNIT, discount=0.9, start=0.3, method="gradient", step="theorem1")
    assert result.K.item() == digits(0.588403)
    assert result.steps > gs.design(SCALAR, UNIT, discount=0.9, method="gradient").steps


@unstable_is_fine
@pytest.mark.parametrize(
    ("discount", "ratio", "estimate", "updates", "estimated", "uniform"),
    [
        (0.001, 0.1072, 0.1717, 4, 7.1, 888.5),
        (0.01, 0.2720, 0.4763, 3, 6.0, 592.3),
        (0.05, 0.5471, 0.8085, 3, 8.7, 385.3),
        (0.1, 0.6384, 0.9183, 3, 14.7, 296.2),
        (0.25, 0.5427, 0.9778, 2, 31.5, 178.3),
        (0.5, 0.4108, 0.9901, 1, 35.1, 89.2),
        (0.9, 0.3142, 0.9941, 1, 9.0, 13.6),
    ],
)
def test_figure_1(discount, ratio, estimate, updates, estimated, uniform):
    def radius(value):
        return np.abs(gs.design(PAPER, UNIT, discount=value).poles).max()

    result = gs.design(PAPER, UNIT, discount=discount)
    least = np.linalg.eigvalsh(np.eye(10) + result.K.T @ result.K)[0]
    share = least / np.linalg.eigvalsh(result.P)[-1]
    assert math.sqrt(discount) * radius(discount) == digits(ratio, 4)
    assert math.sqrt(1 - share) == digits(estimate, 4)
    assert -math.log(discount) * np.array([1 / share, OPTIMUM]) == digits([estimated, uniform], 1)
    for _ in range(updates):
        assert discount < 1
        discount = min(1.0, radius(discount) ** -2)
    assert discount == 1


def test_a_thousand_starts_reach_the_optimum():
    rng, expected = np.random.default_rng(0), gs.design(PAPER, UNIT).K
    for size in np.logspace(-3, 3, 1000):
        result = gs.design(PAPER, UNIT, start=rng.uniform(-size, size, (10, 10)))
        assert result.cost == digits(OPTIMUM)
        assert error(result.K, expected) < 1e-9

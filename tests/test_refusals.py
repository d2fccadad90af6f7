"""Problems without an optimum, and the check's power to reject a wrong one."""

import numpy as np
import pytest
from hypothesis import given
from support import UNIT, error, random_problem, riccati, seeds, time_bases

import gainsmith as gs
from gainsmith.certify import quick, thorough
from gainsmith.linalg.extended import Wide
from gainsmith.problem.regulator import regulator, zeros


def hidden_block(rng, dt, excess):
    """Return a real, complex, repeated or defective mode, `excess` beyond the boundary."""
    edge, (cos, sin) = dt + excess, (np.cos(0.7), np.sin(0.7))
    pair = edge * np.array([[cos, sin], [-sin, cos]]) if dt else [[edge, 0.7], [-0.7, edge]]
    return np.array([[[edge]], pair, edge * np.eye(2), [[edge, 1], [0, edge]]][rng.integers(4)])


def disguised(rng, block):
    """Return A and B, in mixed and badly scaled states, where no input reaches the block."""
    A, B, *_ = random_problem(rng)
    n, k = len(A), len(block)
    A = np.block([[A, rng.normal(size=(n, k))], [np.zeros((k, n)), block]])
    turn, unit = np.linalg.qr(rng.normal(size=A.shape))[0], 10 ** rng.uniform(-4, 4, (n + k, 1))
    return unit * (turn @ A @ turn.T) / unit.T, unit * (turn[:, :n] @ B), unit[:, 0]


@time_bases
@pytest.mark.parametrize("excess", [0.0, 0.3])
@given(seeds)
def test_unreachable_modes_are_named(dt, excess, seed):
    rng = np.random.default_rng(seed)
    A, B, unit = disguised(rng, hidden_block(rng, dt, excess))
    with pytest.raises(gs.InfeasibleError, match=r"mode .* in states? .* cannot be reached"):
        gs.design(gs.Plant(A, B, dt=dt), gs.Cost(unit**-2, 1))


@time_bases
@given(seeds)
def test_unseen_marginal_modes_are_named(dt, seed):
    rng = np.random.default_rng(seed)
    A, C, unit = disguised(rng, hidden_block(rng, dt, 0.0))
    with pytest.raises(gs.InfeasibleError, match="on the stability boundary and Q does not see"):
        gs.design(gs.Plant(A.T, np.diag(1 / unit), dt=dt), gs.Cost(C @ C.T, 1))


@time_bases
@given(seeds)
def test_unseen_unstable_modes_are_stabilised_with_a_warning(dt, seed):
    rng = np.random.default_rng(seed)
    A, C, unit = disguised(rng, hidden_block(rng, dt, 0.3))
    plant, cost = gs.Plant(A.T, np.diag(1 / unit), dt=dt), gs.Cost(C @ C.T, 1)
    with pytest.warns(gs.GainsmithWarning, match="is unstable and Q does not see it"):
        result = gs.design(plant, cost)
    assert gs.evaluate(plant, cost, result.K).stable


@time_bases
@pytest.mark.parametrize("link", [1e-6, 1e-20])
def test_a_weak_link_is_not_a_missing_one(dt, link):
    A, Q, B = np.array([[1.5, link], [0, 0.5]]), [link**-2, 1], np.array([[0.0], [1.0]])
    expected, _ = riccati(np.array([[1.5, 1], [0, 0.5]]), B, np.eye(2), np.eye(1), 0 * B, dt)
    assert error(gs.design(gs.Plant(A, B, dt=dt), gs.Cost(Q, 1)).K * [link, 1], expected) < 1e-9


@pytest.mark.parametrize("method", ["auto", "gradient"])
def test_messages_use_the_names_given(method):
    plant = gs.Plant(np.diag([0.5, 2]), [1, 0], dt=1, states=["level", "heat"])
    with pytest.raises(
        gs.InfeasibleError, match=r"eigenvalue 2, in state 1 \(heat\),.* discount 0.5"
    ):
        gs.design(plant, UNIT, discount=0.5, method=method)


@pytest.mark.parametrize(
    ("B", "Q", "R", "dt", "message"),
    [
        (np.eye(2), 1, [[1, 1], [1, 1]], 0, "a mix of inputs 0 and 1 costs nothing"),
        (np.eye(2), 1, [1, -1], 0, "input 1 has a negative cost"),
        ([[1, 0], [1, 0]], 1, [1, 0], 1, "input 1 costs nothing and moves nothing"),
        ([[1, 2], [1, 2]], 1, 0, 1, "inputs 0 and 1 costs nothing and moves nothing"),
        (np.eye(2), [1, 0], 0, 1, "costs nothing, and no one stabilising gain is optimal"),
        (np.eye(2), 1, -1, 1, "R is indefinite.*unbounded below"),
        (np.eye(2), 1, -9, 1, "R is indefinite.*unbounded below"),
    ],
)
def test_inputs_without_a_price(B, Q, R, dt, message):
    with pytest.raises(gs.InfeasibleError, match=message):
        gs.design(gs.Plant([[0.5, 1], [0, 0.3]], B, dt=dt), gs.Cost(Q, R))


def test_a_constant_state_is_named_in_the_warning():
    with pytest.warns(gs.GainsmithWarning, match="as any gain must: the mode at eigenvalue 1"):
        gs.design(gs.Plant(np.diag([1, 0.5]), [0, 1], dt=1), UNIT, discount=0.99)


def test_beyond_the_working_precision_is_not_called_impossible():
    with pytest.raises(gs.NotFoundError, match="too ill-conditioned") as failure:
        gs.design(gs.Plant(np.eye(50, k=1), np.eye(50)[-1], dt=0), UNIT)
    assert failure.value.best.K.shape == (1, 50)


def verdicts(plant, cost, K, P):
    problem, K, P = regulator(plant, cost, 1.0), np.array(K, order="C"), np.array(P, order="C")
    gap = quick.check(*problem[:7], K, P, zeros(0, 0), np.ones(len(P)))[2]
    return gap < np.inf, thorough.check(problem, K, Wide.of(P), None) is not None


@time_bases
@pytest.mark.parametrize("Q", [[1, 2, 3], [1, 0, 0]])
def test_both_checks_reject_near_misses(dt, Q):
    A, B, _, R, N = random_problem(np.random.default_rng(3), 3, 2)
    plant, cost = gs.Plant(A, B, dt=dt), gs.Cost(Q, R)
    K, P = riccati(A, B, np.diag(Q), R, 0 * N, dt)
    assert verdicts(plant, cost, K, P) == (True, True)
    assert verdicts(plant, cost, K, P * (1 + 1e-6)) == (False, False)
    assert verdicts(plant, cost, K, P * (1 - 1e-6)) == (False, False)
    assert verdicts(plant, cost, K * 1.01, gs.evaluate(plant, cost, K * 1.01).P) == (False, False)


def test_both_checks_reject_the_riccati_solution_that_does_not_stabilise():
    root = 1 - np.sqrt(2)
    assert verdicts(gs.Plant(1, 1, dt=0), UNIT, [[root]], [[root]]) == (False, False)

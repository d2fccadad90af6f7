import csv
import json
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from scipy import linalg, optimize
from support import SHARED, UNIT, error, needs_shared, random_problem, riccati, seeds, time_bases

import gainsmith as gs
from gainsmith.certify.confirm import confirm
from gainsmith.problem.system import system_of

DATA = Path(__file__).parent / "data"
TANKS = json.loads((DATA / "quadruple_tank.json").read_text())
FAMILY = json.loads((DATA / "cartpole_family.json").read_text())
OSCILLATOR = gs.Plant([[0, 1], [-1, 0]], [0, 1], [0, 1], dt=0)


def family(objective="mean", delay=None):
    pairs = zip(FAMILY["A"], FAMILY["B"], strict=True)
    return gs.Ensemble([gs.Plant(A, B, dt=0.02, delay=delay) for A, B in pairs], objective)


def test_the_closed_form_of_levine_and_athans():
    cost = gs.Cost([1, 0], 1)
    result = gs.design(OSCILLATOR, cost, gs.OutputFeedback())
    assert result.K.item() == pytest.approx(np.sqrt(2 / 3))
    assert (result.optimum, result.law, result.check) == ("local", "u = -K y", None)
    assert result.start_costs == pytest.approx([np.sqrt(6)] * 16)
    assert result.lqr_bound == pytest.approx(gs.design(OSCILLATOR, cost).cost)
    assert result.history[0].discount < result.history[-1].discount == 1
    assert result.history[-1].cost == pytest.approx(result.cost)


@time_bases
def test_many_free_entries_get_newtons_last_digits_from_any_start(dt):
    errors = []
    for rng in map(np.random.default_rng, range(5)):
        A, B, C = rng.normal(size=(8, 8)), rng.normal(size=(8, 4)), rng.normal(size=(8, 8))
        K, P = riccati(A, B, np.eye(8), np.eye(4), np.zeros((8, 4)), dt)[:2]
        found = gs.design(gs.Plant(A, B, C, dt=dt), UNIT, gs.OutputFeedback(), starts=3)
        assert found.start_costs == pytest.approx([P.trace()] * 3)
        errors.append(error(found.K @ C, K))
    assert np.median(errors) < 1e-8


@time_bases
@pytest.mark.parametrize("method", ["newton", "bfgs"])
@settings(max_examples=20)
@given(seeds)
def test_invertible_measurements_recover_the_riccati_gain(dt, method, seed):
    rng = np.random.default_rng(seed)
    A, B, Q, R, N = random_problem(rng, 3, 2)
    C = np.linalg.qr(rng.normal(size=A.shape))[0] * 10 ** rng.uniform(-3, 3, (3, 1))
    plant, cost = gs.Plant(A, B, C, dt=dt), gs.Cost(Q, R, N)
    result = gs.design(plant, cost, gs.OutputFeedback(), starts=1, method=method)
    assert error(result.K @ C, riccati(A, B, Q, R, N, dt)[0]) < 1e-4


@pytest.mark.parametrize("name", TANKS)
def test_tanks_by_mask_and_by_pid(name):
    tank = TANKS[name]
    A, B, C, Q, R = (np.array(tank[key]) for key in "ABCQR")
    mask = np.zeros((2, 4), bool)
    mask[tank["free_rows"], tank["free_cols"]] = True
    masked = gs.design(gs.Plant(A, B, C, dt=0), gs.Cost(Q, R), gs.OutputFeedback(mask=mask))
    pid = gs.PID("PI", "auto" if "swapped" in name else "diagonal", integral_weight=0.001)
    tuned = gs.design(gs.Plant(A[:4, :4], B[:4], C[:2, :4], dt=0), gs.Cost(Q[:4, :4], R), pid)
    for result in (masked, tuned):
        assert (result.cost, result.lqr_bound) == pytest.approx(
            (tank["trace_P"], tank["lqr_bound"])
        )
        assert result.K[mask] == pytest.approx(tank["best_found"], rel=1e-3)
    assert tuned.pid.pairing == ((1, 0) if "swapped" in name else (0, 1))
    assert (tuned.pid.Ti[mask[:, :2]] * tuned.K[:, 2:].sum(1)) == pytest.approx(tuned.pid.Kp.sum(1))


def test_auto_pairing_of_many_loops():
    order = [3, 0, 5, 1, 2, 4]
    plant = gs.Plant(-np.eye(6), np.eye(6)[:, order] + 0.05, np.eye(6), dt=0)
    assert gs.design(plant, UNIT, gs.PID("PI", "auto"), starts=1).pid.pairing == tuple(order)


@pytest.mark.parametrize("dt", [0, 0.1])
def test_pid_gains_give_the_controller_its_response(dt):
    plant = gs.Plant([[0, 1], [2, -1]], [0, -1], [1, 0], dt=0)
    result = gs.design(plant, UNIT, gs.PID(filter_time=0.05), sample_time=dt or None)
    (A, B, C, D, _), (Kp, Ki, Kd, Ti, Td, Tf, _) = result.controller, result.pid
    z = np.exp(0.7j * dt) if dt else 0.7j
    forward, backward = ((z - 1) / dt, (z - 1) / (z * dt)) if dt else (z, z)
    response = C @ np.linalg.solve(z * np.eye(2) - A, B) + D
    assert response == pytest.approx(Kp + Ki / forward + Kd * backward / (Tf * backward + 1))
    assert response == pytest.approx(Kp * (1 + 1 / (Ti * forward) + Td / (Tf + 1 / backward)))
    assert result.stable
    assert Kp < 0


def test_integral_action_on_the_full_state_is_a_global_optimum():
    plant = gs.Plant([[0, 1], [2, -1]], [0, 1], dt=0)
    result = gs.design(plant, UNIT, gs.StateFeedback(integral=[0], integral_weight=3))
    assert result.optimum == "global"
    assert error(result.K, gs.lqr(plant, [1, 1, 3], 1, integral_action=[1, 0])[0]) < 1e-12


@time_bases
@settings(max_examples=15)
@given(seeds)
def test_full_order_matches_the_two_riccati_optimum(dt, seed):
    rng = np.random.default_rng(seed)
    A, B, Q, R, N = random_problem(rng, int(rng.integers(1, 9)))
    _, C, W, V, _ = random_problem(rng, len(A))
    (n, m), p, C = B.shape, len(V), C.T
    K, P = riccati(A, B, Q, R, 0 * N, dt)
    _, S = riccati(A.T, C.T, W, V, 0 * C.T, dt)
    optimum = np.trace(P @ W) + np.trace(K.T @ (R + dt * B.T @ P @ B) @ K @ S)
    kick, z = (linalg.cholesky(linalg.block_diag(*pair)) for pair in ((W, V), (Q, R)))
    cost = gs.H2(kick.T[:n], z[:, :n], z[:, n:], Dyw=kick.T[n:])
    result = gs.design(gs.Plant(A, B, C, dt=dt), cost, gs.FixedOrder(n, direct=not dt))
    assert result.cost == pytest.approx(optimum, rel=1e-6)
    assert [x.shape for x in result.controller[:4]] == [(n, n), (n, p), (m, n), (m, p)]


def test_full_order_is_reached_from_a_poor_start_too():
    plant, cost = (
        gs.Plant(np.eye(2, k=1), [0, 1], [1, 0], dt=0),
        gs.H2([[0, 0], [1, 0]], [[1, 0], [0, 0]], [0, 1], Dyw=[0, 1]),
    )
    result = gs.design(plant, cost, gs.FixedOrder(2), start=np.zeros((3, 3)))
    assert result.cost == pytest.approx(6 * np.sqrt(2), rel=1e-8)


@time_bases
def test_fixed_and_bounded_entries(dt):
    A, B, *_ = random_problem(np.random.default_rng(2), 3, 2)
    plant, free = gs.Plant(A, B, dt=dt), np.array([[1, 1, 0], [1, 1, 1]], bool)
    limit = 0.8 * np.abs(gs.design(plant, UNIT).K).max()
    shape = gs.StateFeedback(free, 0.1 * ~free, (-limit, [[np.inf, limit, None], [limit] * 3]))
    result = gs.design(plant, UNIT, shape)
    gradient, pressed = gs.evaluate(plant, UNIT, result.K).gradient, np.abs(result.K) == limit
    assert result.K[0, 2] == 0.1
    assert pressed.any()
    assert (gradient * result.K)[pressed].max() < 0
    assert np.abs(gradient[free & ~pressed]).max() < 1e-4 * result.cost


@pytest.mark.parametrize("structure", [None, gs.OutputFeedback()])
@pytest.mark.parametrize(("dt", "gain"), [(0, 4.0), (0.5, 1 - np.exp(-1.5))])
def test_margin_is_met_at_the_least_cost(structure, dt, gain):
    plant = gs.Plant(1, 1, dt=dt)
    result = gs.design(plant, UNIT, structure, margin=3)
    assert result.K.item() == pytest.approx(gain, rel=2e-3)
    assert result.per_plant[0].abscissa < -3
    slack = gs.design(plant, UNIT, structure, margin=0.1)
    assert slack.cost == pytest.approx(gs.design(plant, UNIT).cost, rel=1e-9)


def test_no_result_is_stable_only_by_rounding():
    """z does not see the integrator, so the infimum leaves it on the boundary."""
    plant = gs.Plant(np.diag([0, -1]), [1, 1], dt=0)
    result = gs.design(plant, gs.H2(np.eye(2), [[0, 1], [0, 0]], [0, 1]), gs.OutputFeedback())
    assert result.poles.real.max() < -1e-6
    assert "no clear minimum" in result.notes[0]


def test_a_cost_that_can_be_cancelled_entirely():
    plant, cost = gs.Plant([[-1, 0.3], [0, -2]], [1, 1], dt=0), gs.H2([1, 0.7], [0.3, 0.9], 1.1)
    result = gs.design(plant, cost, gs.OutputFeedback())
    assert 0 <= result.cost < 1e-10
    assert result.K[0] == pytest.approx([0.3 / 1.1, 0.9 / 1.1], rel=1e-3)


def test_cartpole_family():
    result = gs.design(family(), UNIT)
    assert result.cost == pytest.approx(FAMILY["mean_trace_P"])
    assert result.K[0] == pytest.approx(FAMILY["best_found"], rel=1e-4)
    alone = [gs.evaluate(plant, UNIT, result.K).cost for plant in family().plants]
    assert [row.cost for row in result.per_plant] == pytest.approx(alone)


def test_cartpole_family_with_a_delay():
    def held(K):
        pairs = zip(FAMILY["A"], FAMILY["B"], strict=True)
        loops = [np.block([[np.array(A), np.array(B)], [-K, 0]]) for A, B in pairs]
        return np.sum(np.abs(np.linalg.eigvals(loops)).max(axis=1) < 1)

    assert held(np.array([FAMILY["best_found"]])) == 40
    assert held(gs.design(family(delay=0.02), UNIT).K) == 50


def test_worst_cost_where_two_plants_tie():
    pairs = [(0.9, 0.5), (0.9, 2.6)]

    def worst(K):
        return max((1 + K**2) / (1 - (a - b * K) ** 2) for a, b in pairs)

    expected = optimize.minimize_scalar(worst, bounds=(0.01, 0.7), options={"xatol": 1e-10})
    plants = gs.Ensemble([gs.Plant(a, b, dt=1) for a, b in pairs], "worst")
    result = gs.design(plants, UNIT)
    assert result.cost == pytest.approx(expected.fun, rel=1e-5)
    assert gs.evaluate(plants, UNIT, result.K).cost == pytest.approx(worst(result.K.item()))


def test_a_seed_repeats_its_result():
    A, B, C, Q, R = (TANKS["non-min-phase/diagonal"][key] for key in "ABCQR")
    problem = gs.Plant(A, B, C, dt=0), gs.Cost(Q, R), gs.OutputFeedback(np.tile(np.eye(2), 2))
    first, again, other = (gs.design(*problem, seed=seed) for seed in (1, 1, 2))
    assert first.start_costs == again.start_costs != other.start_costs


def test_a_discount_may_leave_the_loop_unstable():
    with pytest.warns(gs.GainsmithWarning, match="unstable"):
        result = gs.design(gs.Plant(2, 1, dt=1), UNIT, gs.OutputFeedback(), discount=0.1)
    assert (result.K.item(), result.stable) == (pytest.approx(0.265564, rel=1e-5), False)


def test_an_empty_mask():
    assert gs.design(gs.Plant(-1, 1, dt=0), UNIT, gs.StateFeedback([[0]])).cost == pytest.approx(
        0.5
    )


def test_a_false_claim_is_not_confirmed():
    system, one = system_of([gs.Plant(1, 1, dt=0)], UNIT, True), np.ones(1)
    assert confirm(system, np.array([[2.0]]), 0.0, 0.0, one, 2.5 * one).costs == pytest.approx(2.5)
    assert confirm(system, np.array([[2.0]]), 0.0, 0.0, one, 2.0 * one) is None
    assert confirm(system, np.array([[0.0]]), 0.0, 0.0, one, -0.5 * one) is None


SPLIT = np.diag([-1.0, 2.0, -3.0])


@pytest.mark.parametrize(
    ("plant", "structure", "message"),
    [
        (
            gs.Plant(SPLIT, [1, 0, 1], [1, 1, 1], dt=0),
            gs.FixedOrder(1),
            "2, in state 1, cannot be reached",
        ),
        (gs.Plant(SPLIT, [1, 1, 1], [1, 0, 1], dt=0), gs.OutputFeedback(), "cannot be seen"),
        (
            gs.Plant(SPLIT, np.eye(3)[:, 1:], np.eye(3)[:2], dt=0),
            gs.PID("P"),
            "2, .* is a fixed mode",
        ),
        (gs.Plant([[0, 1], [-1, -1]], [0, 1], [0, 1], dt=0), gs.PID("PI"), "integral of y0"),
        (gs.Ensemble([gs.Plant(1, b, dt=0) for b in (1, 0, 2)]), None, "in plant 1, "),
        (gs.Plant(1, 1, dt=0), gs.StateFeedback([[0]]), "fixed mode"),
    ],
)
def test_proofs_of_infeasibility(plant, structure, message):
    with pytest.raises(gs.InfeasibleError, match=message):
        gs.design(plant, UNIT, structure)


@pytest.mark.parametrize(
    ("plant", "structure", "abscissa"),
    [
        (gs.Plant([[0, 1], [0, 1]], [0, 1], [1, 0], dt=0), gs.OutputFeedback(), 0.5),
        (gs.Ensemble([gs.Plant(1, b, dt=0) for b in (1, -1)]), None, 1.0),
        (gs.Plant(3, 1, dt=0), gs.StateFeedback(bounds=(-1, 1)), 2.0),
    ],
)
def test_a_stalled_search_proves_nothing(plant, structure, abscissa):
    with pytest.raises(gs.NotFoundError, match="best abscissa") as failure:
        gs.design(plant, UNIT, structure)
    assert failure.value.best.abscissa == pytest.approx(abscissa, abs=1e-2)


def test_a_cost_that_is_unbounded_below_gives_no_result():
    with pytest.raises(gs.NotFoundError, match="unbounded below"):
        gs.design(gs.Plant(-1, 1, dt=0), gs.Cost(-4, 1), gs.OutputFeedback(), start=-0.5)


@pytest.mark.parametrize(
    ("cost", "structure", "options", "message"),
    [
        (gs.H2([0, 1], [1, 0], 1, Dyw=1), gs.OutputFeedback(), {}, r"infinite.* through K\[0, 0\]"),
        (gs.H2([0, 1], [1, 0], 1, Dzw=1), gs.FixedOrder(1), {}, r"Dzw\[0, 0\] passes w"),
        (gs.H2([0, 1], [1, 0], 1, Dyw=1), None, {}, "state feedback has no sensors"),
        (gs.H2([0, 1, 1], [1, 0]), None, {}, "Bw has shape"),
        (UNIT, gs.OutputFeedback([1, 1]), {}, r"mask has shape \(2,\); expected \(1, 1\)"),
        (UNIT, gs.OutputFeedback(0.5), {}, "only true and false"),
        (UNIT, gs.OutputFeedback(fixed=2), {}, "that entry is free"),
        (UNIT, gs.OutputFeedback(bounds=(1, 0)), {}, "above its upper bound"),
        (UNIT, gs.OutputFeedback(integral=[1]), {}, "an index in integral is 1"),
        (UNIT, gs.PID("PIDD"), {}, "terms is 'PIDD'"),
        (UNIT, gs.PID(pairing=[0, 0]), {}, "different outputs"),
        (UNIT, gs.PID(integral_weight=0), {}, "integral_weight"),
        (UNIT, gs.FixedOrder(-1), {}, "order is -1"),
        (UNIT, gs.PID, {}, "structure is <class"),
        (UNIT, gs.PID(), {"start": [1, 2]}, r"expected \(1, 3\)"),
        (UNIT, gs.PID(), {"starts": 0}, "starts is 0"),
        (UNIT, None, {"margin": -1}, "margin is -1"),
    ],
)
def test_bad_input_names_its_cause(cost, structure, options, message):
    with pytest.raises(gs.InputError, match=message):
        gs.design(OSCILLATOR, cost, structure, **options)


def test_an_ensemble_needs_alike_plants():
    with pytest.raises(gs.InputError, match=r"plants\[1\] has"):
        gs.Ensemble([gs.Plant(1, 1, dt=0), gs.Plant(1, 1, dt=1)])


def compleib():
    if SHARED.is_dir():
        with (SHARED / "compleib" / "results.csv").open() as file:
            yield from (row for row in csv.DictReader(file) if int(row["states"]) <= 130)


@needs_shared
@pytest.mark.parametrize("row", list(compleib()), ids=lambda row: row["plant"])
def test_compleib(row):
    with np.load(SHARED / "compleib" / f"{row['plant']}.npz") as data:
        A, B, C, Bw, Cz, Dzu = (data[key] for key in ("A", "B", "C", "B1", "C1", "D12"))
    plant = gs.Plant(A, B, C, dt=0)
    if not row["best_lq"]:
        with pytest.raises(gs.InfeasibleError if row["plant"] == "REA4" else gs.NotFoundError):
            gs.design(plant, UNIT, gs.OutputFeedback())
        return
    jobs = [(UNIT, np.eye(len(A)), 1.01 * float(row["best_lq"]))]
    if row["noise_free_h2"] == "1":
        norm = float(row["hifoo_h2"].replace("failed", "inf"))
        jobs.append((gs.H2(Bw, Cz, Dzu), Bw @ Bw.T, (1.01 * norm + 1e-3) ** 2))
    for cost, initial, goal in jobs:
        result = gs.design(plant, cost, gs.OutputFeedback())
        KC = result.K @ C
        z = np.vstack([np.eye(len(A)), KC]) if cost is UNIT else Cz - Dzu @ KC
        P = linalg.solve_continuous_lyapunov((A - B @ KC).T, -z.T @ z)
        assert np.linalg.eigvals(A - B @ KC).real.max() < 0
        assert result.cost == pytest.approx(np.vdot(P, initial), rel=1e-3)
        assert result.cost <= goal

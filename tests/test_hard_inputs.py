"""A share of the generated hard problems, and a plain case of each kind of fault they can show."""

from collections import Counter
from dataclasses import replace
from fractions import Fraction

import numpy as np
import pytest
from hard_inputs import judge
from hard_problems import Problem, generate
from scipy import linalg
from support import UNIT, error, time_bases

import gainsmith as gs

WEAK = np.array([[-1.9, 1.0], [0.0, -0.12]]), np.array([[1.2], [1e-11]])


def test_a_share_of_the_hard_problems():
    verdicts = {seed: judge(generate(seed)) for seed in range(600)}
    assert {seed: verdict.fault for seed, verdict in verdicts.items() if verdict.fault} == {}
    outcomes = Counter(verdict.outcome for verdict in verdicts.values())
    assert outcomes["result"] > 450
    assert outcomes["InfeasibleError"] > 60


@pytest.mark.parametrize(
    ("spoil", "complaint"),
    [
        (lambda r: replace(r, cost=1.001 * r.cost), "the cost is"),
        (lambda r: replace(r, K=-r.K), "infinite"),
        (lambda r: replace(r, K=1.02 * r.K), "not optimal"),
        (lambda r: replace(r, P=1.001 * r.P), "P is not"),
        (lambda r: replace(r, stable=False), "stable is"),
        (lambda r: gs.InputError("A is odd"), "well formed"),
        (lambda r: gs.InfeasibleError("eigenvalue 2, in x, cannot be reached"), "can be reached"),
        (lambda r: gs.InfeasibleError("eigenvalue 2, in x, cannot be seen"), "can be seen"),
        (lambda r: gs.InfeasibleError("eigenvalue 2, in x, is a fixed mode"), "moves the mode"),
        (lambda r: gs.InfeasibleError("eigenvalue 2, in x, is on the boundary"), "sees the mode"),
        (lambda r: RuntimeWarning("overflow"), "overflow"),
    ],
)
def test_the_judge_catches_a_wrong_answer(monkeypatch, spoil, complaint):
    one = np.ones((1, 1))
    plant, cost = {"A": 2 * one, "B": one, "dt": 1.0}, {"Q": one, "R": one, "N": 0 * one}
    problem = Problem(1, "full", set(), [plant], "mean", cost, unit_gain=one)
    answer = spoil(problem.design())

    def design(_):
        if isinstance(answer, Exception):
            raise answer
        return answer

    monkeypatch.setattr(Problem, "design", design)
    assert complaint in judge(problem).fault


def test_sampling_is_the_same_in_any_units():
    A, B = np.array([[0.0, 1, 0], [2, -1, 1], [1, 0, -3]]), np.array([[0.0], [1], [1]])
    x, u = np.array([1e8, 1, 1e-7]), 1e-8
    plain = gs.design(gs.Plant(A, B, dt=0), UNIT, sample_time=0.3)
    plant = gs.Plant(A * x[:, None] / x, B * x[:, None] / u, dt=0)
    scaled = gs.design(plant, gs.Cost(x**-2, u**-2, initial=x**2), sample_time=0.3)
    assert error(scaled.K * x / u, plain.K) < 1e-10
    assert scaled.cost == pytest.approx(plain.cost, rel=1e-10)


@pytest.mark.parametrize("initial", [None, [0, 1]])
def test_a_stable_mode_that_is_barely_reached_has_its_true_cost(initial):
    r = gs.design(gs.Plant(*WEAK, dt=0), gs.Cost(1, 1, initial=initial))
    assert error(r.P, linalg.solve_continuous_are(*WEAK, np.eye(2), 1, balanced=False)) < 1e-7
    assert r.check.gap_bound < 1e-6 * r.cost


def test_so_has_such_a_mode_in_a_stack():
    r = gs.design(gs.Plant(np.broadcast_to(WEAK[0], (1000, 2, 2)), WEAK[1], dt=0), UNIT)
    assert r.cost == pytest.approx(gs.design(gs.Plant(*WEAK, dt=0), UNIT).cost, rel=1e-6)


@time_bases
def test_a_weak_link_is_not_a_fixed_mode(dt):
    plant = gs.Plant(np.diag([-0.5, 1.5]), [1, 1e-14], C=[1, 1], dt=dt)
    with pytest.raises(gs.NotFoundError):
        gs.design(plant, UNIT, gs.OutputFeedback(bounds=(-1, 1)))


def test_a_slow_stable_mode_of_a_stiff_plant_is_not_a_fixed_mode():
    plant = gs.Plant(np.diag([-1e9, -1e-6, 1.0]), [1, 0, 1], dt=0)
    with pytest.raises(gs.NotFoundError):
        gs.design(plant, UNIT, gs.StateFeedback(bounds=(-0.1, 0.1)), starts=1)


def test_a_mode_just_outside_the_circle_is_told_from_one_just_inside():
    with pytest.raises(gs.InfeasibleError, match=r"eigenvalue 1\.000002,"):
        gs.design(gs.Plant(np.diag([1 - 1e-7, 1 + 2e-6]), [0, 0], dt=1e-3), UNIT)


def test_bfgs_takes_an_empty_mask():
    r = gs.design(gs.Plant(-1, 1, dt=0), UNIT, gs.OutputFeedback(mask=False), method="bfgs")
    assert r.cost == pytest.approx(0.5)


def test_rounded_integrators_do_not_set_the_filter_time():
    turn = linalg.expm([[0, 0.7], [-0.7, 0]])
    A = turn @ [[0, 1], [0, 0]] @ turn.T
    r = gs.design(gs.Plant(A, turn[:, 1], C=turn[:, 0], dt=0), UNIT, gs.PID("PD"))
    assert r.pid.filter_time == 0.1


def test_a_wild_start_does_not_hide_that_zero_would_do():
    plant = gs.Plant(-1, 1, C=1, dt=0, delay=0.1)
    wild = gs.design(plant, UNIT, gs.OutputFeedback(), start=1e9, starts=1)
    assert wild.cost == pytest.approx(gs.design(plant, UNIT, gs.OutputFeedback()).cost)


@pytest.mark.parametrize("structure", [None, gs.OutputFeedback(mask=np.zeros((1, 2)))])
def test_a_loop_that_only_rounding_makes_stable_is_not_called_so(structure):
    # Rounding splits the double pole. Where the exact determinant is negative, one half grows.
    found = []
    for angle in np.linspace(0.1, 1.5, 40):
        turn = linalg.expm([[0, angle], [-angle, 0]])
        A = turn @ [[-3e-9, 1], [0, -3e-9]] @ turn.T
        (a, b), (c, d) = np.frompyfunc(Fraction, 1, 1)(A)
        if a * d < b * c:
            at = gs.evaluate(gs.Plant(A, [0, 0], dt=0), UNIT, [0, 0], structure, discount=0.5)
            found.append(at.stable)
    assert found
    assert not any(found)


@pytest.mark.parametrize(
    "seed",
    [
        pytest.param(8367, id="the last Newton step would leave the loop unstable"),
        pytest.param(17541, id="sampling a non-normal plant needs extended precision"),
        pytest.param(40388, id="both solvers would share the rounding of a slow loop"),
        pytest.param(82651, id="balancing hides a part of the cost from the second opinion"),
        pytest.param(106582, id="the loop through D needs extended precision"),
        pytest.param(120800, id="a structure's cost is lost in the usual units"),
        pytest.param(199912, id="balancing hides a state even from extended precision"),
        pytest.param(182831, id="a negative cost with every pole at zero"),
        pytest.param(141271, id="rounding puts a stable loop's poles far to the right"),
        pytest.param(123000, id="and would make its cost infinite"),
        pytest.param(974096, id="refinement on a swamped loop's poles stalls at a wrong cost"),
        pytest.param(997912, id="a swamped loop's poles only seem to lie on the boundary"),
    ],
)
def test_a_generated_problem_is_solved(seed):
    assert judge(generate(seed))[:2] == ("result", None)


def test_a_margin_is_not_met_by_rounding_alone():
    assert judge(generate(173802)).fault is None


def test_the_bound_allows_for_noise_that_the_sensors_see_coming():
    plant, noise = gs.Plant(0, 1, C=1, dt=1), gs.H2([[1, 0]], [1, 0], [0, 0.1], Dyw=[[1, 0.1]])
    r = gs.design(plant, noise, gs.OutputFeedback())
    assert 0.0 < r.lqr_bound <= r.cost < 0.9


def test_a_pole_that_high_gains_drive_to_a_zero_is_not_a_fixed_mode():
    assert judge(generate(241836)).fault is None


@pytest.mark.parametrize("seed", [227711, 270512, 284400, 291402, 360372])
def test_an_answer_that_hangs_on_the_rounding_of_computed_data_is_refused(seed):
    with pytest.raises(gs.NotFoundError, match="hangs on the last digit"):
        generate(seed).design()


@pytest.mark.parametrize("pole", [0, -0.8])
def test_a_repeated_low_pole_has_no_path_between_samples_however_it_is_rounded(pole):
    for angle in np.linspace(0.1, 1.5, 20):
        turn = linalg.expm([[0, angle], [-angle, 0]])
        plant = gs.Plant(turn @ [[pole, 1], [0, pole]] @ turn.T, [0, 1], dt=1, delay=0.5)
        with pytest.raises(gs.InputError, match="no path between samples"):
            gs.design(plant, UNIT)


def test_a_part_of_a_samples_delay_and_the_margins_are_the_same_in_any_units():
    A, B, x = np.array([[0.9, 0.2], [-0.3, 1.1]]), np.array([[0.1], [1.0]]), np.array([1e20, 1e-20])
    plain = gs.design(gs.Plant(A, B, dt=1, delay=0.3), UNIT)
    plant = gs.Plant(A * x[:, None] / x, B * x[:, None], dt=1, delay=0.3)
    scaled = gs.design(plant, gs.Cost(x**-2, 1, initial=x**2))
    assert error(scaled.K * x, plain.K) < 1e-7
    assert scaled.margins.disk == pytest.approx(plain.margins.disk)


@pytest.mark.parametrize("seed", [318409, 322664])
def test_the_judge_sums_a_nilpotent_loop_to_its_end(seed):
    assert judge(generate(seed))[:2] == ("result", None)


def test_a_fast_margin_has_a_history():
    r = gs.design(gs.Plant(-5000, 1, dt=0), UNIT, margin=3000)
    assert r.history[-1].growth < -3000


@pytest.mark.filterwarnings("ignore::gainsmith.GainsmithWarning")
@pytest.mark.parametrize("seed", [1815, 4688, 12725, 3182, 10051, 11371])
def test_a_stack_gives_the_verdict_of_a_single_plant(seed):
    problem = generate(seed)
    (plant,), discount = problem.plants, problem.options.get("discount", 1.0)
    stack = gs.Plant(plant["A"][None], plant["B"], dt=plant["dt"])
    found = gs.design(stack, gs.Cost(**problem.cost), discount=discount, on_failure="return")
    try:
        expected = gs.Status.SOLVED, problem.design().stable
    except gs.InfeasibleError:
        expected = gs.Status.INFEASIBLE, False
    assert (found.status[0], found.stable[0]) == expected


def test_evaluate_goes_as_near_the_boundary_as_design():
    problem = generate(124480)
    with pytest.raises(gs.NotFoundError, match="hangs on the last digit") as caught:
        problem.design()
    best, period = caught.value.best, problem.options["sample_time"]
    at = gs.evaluate(*problem.arguments()[:2], best.K, sample_time=period)
    assert at.cost == pytest.approx(best.cost, rel=1e-6)

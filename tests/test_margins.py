"""Margins against python-control, and against loops that are perturbed until they fail."""

import json
import math
import re

import control
import numpy as np
import pytest
from hypothesis import given, settings
from scipy import linalg, optimize
from support import random_problem, seeds

import gainsmith as gs
from gainsmith.certify import peaks
from gainsmith.cli.main import main

pytestmark = pytest.mark.filterwarnings("ignore:stability_margins", "ignore::RuntimeWarning")


def designed(seed, m, dt):
    rng = np.random.default_rng(seed)
    n = rng.integers(2, 6)
    A, B, C = rng.normal(size=(n, n)) / np.sqrt(n), rng.normal(size=(n, m)), rng.normal(size=(m, n))
    K = (
        control.dlqr(A, B, np.eye(n), np.eye(m))[0]
        if dt
        else control.lqr(A, B, np.eye(n), np.eye(m))[0]
    )
    L = (control.dlqr if dt else control.lqr)(A.T, C.T, np.eye(n), np.eye(m))[0].T
    controller = gs.Controller(A - B @ K - L @ C, L, K, np.zeros((m, m)), dt)
    return (
        gs.Plant(A, B, C, dt=dt),
        controller,
        control.ss(*controller) * control.ss(A, B, C, 0, dt),
    )


def highest(function, loop):
    """Return a function's peak over frequency, by a dense grid and a bounded search."""
    top = math.pi / loop.dt if loop.dt else 1e4
    grid = np.append(0, np.geomspace(1e-3, top, 700))
    best = int(np.argmax(values := [function(w) for w in grid]))
    ends = grid[max(best - 1, 0)], grid[min(best + 1, len(grid) - 1)]
    found = optimize.minimize_scalar(lambda w: -function(w), bounds=ends, options={"xatol": 1e-9})
    return max(-found.fun, values[best])


def sensitivity(loop):
    S = control.feedback(control.ss([], [], [], np.eye(loop.ninputs), loop.dt), loop)
    return lambda w: S(np.exp(1j * w * loop.dt) if loop.dt else 1j * w, squeeze=False)


@settings(max_examples=20)
@given(seeds)
@pytest.mark.parametrize("dt", [0, 0.1])
def test_a_single_loop_agrees_with_python_control(dt, seed):
    plant, controller, loop = designed(seed, 1, dt)
    found, S = gs.check(plant, controller).margins, sensitivity(loop)
    gains, phases, _, _, crossovers, _ = control.stability_margins(loop, True, method="poly")
    true = np.abs(np.abs(loop(np.exp(1j * crossovers * dt) if dt else 1j * crossovers)) - 1) < 1e-4
    phases, crossovers = phases[true], crossovers[true]  # It can report one where |L| only nears 1.
    ends = [-1 / x.real for x in (loop(1 if dt else 0), loop(-1) if dt else 1) if x.real < 0]
    gains = np.append(gains, ends)
    expected = (
        gains[gains < 1].max(initial=0),
        gains[(gains > 1) & (gains < 1e9)].min(initial=np.inf),
    )
    assert found.gain == pytest.approx(expected, 1e-4)
    assert found.phase == pytest.approx(np.abs(phases).min(initial=np.inf), 1e-4)
    assert found.delay == pytest.approx(
        (np.radians(phases % 360) / crossovers).min(initial=np.inf), 1e-4
    )
    assert found.peak_sensitivity == pytest.approx(highest(lambda w: abs(S(w).item()), loop), 1e-4)
    assert 1 / found.disk == pytest.approx(highest(lambda w: abs(S(w).item() - 0.5), loop), 1e-4)


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("dt", [0, 0.1])
def test_two_loops_agree_with_a_search_over_scalings(dt, seed):
    plant, controller, loop = designed(seed, 2, dt)
    found, S = gs.check(plant, controller).margins, sensitivity(loop)

    def mu(w):  # For two blocks the best scaling equalises the off-diagonal entries.
        M = S(w) - 0.5 * np.eye(2)
        ratio = math.sqrt(abs(M[1, 0] / M[0, 1]))
        return np.linalg.norm(M * [[1, ratio], [1 / ratio, 1]], 2)

    assert 1 / found.disk == pytest.approx(highest(mu, loop), 1e-4)
    assert found.peak_sensitivity == pytest.approx(
        highest(lambda w: np.linalg.norm(S(w), 2), loop), 1e-4
    )
    for i, own in enumerate(found.loops):
        for factor, inside in zip(own.gain, (1.001, 0.999), strict=True):
            for nudge, stable in ((inside, True), (1 / inside, False))[
                : 2 * (0 < factor < math.inf)
            ]:
                B = plant.B * np.where(np.arange(2) == i, factor * nudge, 1)
                assert gs.check(gs.Plant(plant.A, B, plant.C, dt=dt), controller).stable == stable


@pytest.mark.parametrize("m", [2, 3, 5])
def test_disk_margins_agree_with_slycot(m):
    pytest.importorskip("slycot")
    plant, controller, loop = designed(7, m, 0)
    theirs = highest(lambda w: 1 / control.disk_margins(loop, np.array([w]))[0], loop)
    assert 1 / gs.check(plant, controller).margins.disk == pytest.approx(theirs, 1e-4)


def test_a_delay_is_exact():
    found = gs.check(gs.Plant(0, 1, dt=0, delay=0.5), 2).margins  # L = 2 exp(-s / 2) / s.
    assert found.gain == pytest.approx((0, math.pi / 2))
    assert (found.phase, found.delay) == pytest.approx((90 - math.degrees(1), math.pi / 4 - 0.5))
    assert not gs.check(gs.Plant(0, 1, dt=0, delay=math.pi / 4 + 1e-3), 2).stable


@settings(max_examples=20)
@given(seeds)
def test_continuous_lqr_has_its_classical_margins(seed):
    A, B, Q, _, _ = random_problem(np.random.default_rng(seed))
    result = gs.design(gs.Plant(A, B, dt=0), gs.Cost(Q, 1))
    assert result.margins.gain[0] <= 0.5 + 1e-6
    assert result.margins.phase >= 60 - 1e-4
    assert result.margins.peak_sensitivity == pytest.approx(1, 1e-5)
    assert not result.fragile


def test_modes():
    (mode,) = gs.check(gs.Plant([[0, 1], [0, 0]], [0, 1], dt=0), [9, 3]).modes
    assert (mode.frequency, mode.damping) == pytest.approx((3, 0.5))


def test_a_learned_policy_with_memory_has_the_poles_of_its_rollouts():
    plant = gs.Plant([[1.1, 0.3], [0, 1.05]], [0, 0.5], [1, 0], dt=1)
    result = gs.learn(plant, cost=gs.Cost(1, 1), budget=400, verify=False)
    x, sizes = np.ones(2), []
    for _ in range(200):
        x = plant.A @ x + plant.B @ result.policy(x[:1])
        sizes.append(np.linalg.norm(x))
    radius = abs(gs.check(plant, result).modes[0].pole)
    assert (sizes[-1] / sizes[49]) ** (1 / 150) == pytest.approx(radius, 0.02)
    assert result.to_control().nstates == 2 * result.policy.memory > 0


def test_the_check_command(tmp_path, capsys):
    def run(*arguments):
        return main(["check", *map(str, arguments)]), capsys.readouterr().out

    for name, a in (("easy", 1), ("hard", 2.9), ("lost", 4)):
        (tmp_path / f"{name}.json").write_text(json.dumps({"A": a, "B": 1, "dt": 0}))
    easy, hard, lost, saved = (tmp_path / f"{x}.json" for x in ("easy", "hard", "lost", "saved"))
    gs.design(gs.Plant(1, 1, dt=0), gs.Cost(3, 1)).save(saved)  # K is 3.
    code, out = run(saved, "--json")
    assert (code, json.loads(out)["margins"]["gain"]) == (0, [pytest.approx(1 / 3), None])
    assert run(saved, hard)[0] == 0
    assert "FRAGILE" in run(saved, hard)[1]
    assert run(saved, hard, "--strict")[0] == run(saved, "--sample-time", 0.8)[0] == 1
    code, out = run(easy, hard, lost, "--K", 3)
    assert (code, "1 of 3 plants" in out) == (1, True)
    assert run("--K", "[9 3]", "--A", "[0 1; 0 0]", "--B", "[0; 1]", "--dt", 0)[0] == 0
    assert run(easy)[0] == 2


@pytest.mark.parametrize("coupling", [1, 1e-6, 0])
def test_the_best_scaling_of_two_inputs_is_the_one_that_a_search_finds(coupling):
    matrices = np.random.default_rng(0).normal(size=(20, 2, 2, 2)) @ [1, 1j]
    matrices[:, 0, 1] *= coupling
    searched = [peaks._least_scaled(matrix, np.zeros(2))[0] for matrix in matrices]
    np.testing.assert_allclose(peaks._least_scaled_pairs(matrices), searched, rtol=1e-4)


def test_wiring_by_name_cannot_make_positive_feedback():
    plant = gs.Plant(-1, 1, 1, dt=0, inputs=["valve"], outputs=["heat"])
    law = gs.design(plant, gs.Cost(1, 1), gs.PID("PI")).to_control()
    assert (law.input_labels, law.output_labels) == (["heat"], ["minus_valve"])


def test_the_damping_of_a_delayed_loop_does_not_depend_on_how_the_delay_is_modelled():
    plant = gs.Plant(-0.1, 1, 1, dt=0, delay=2)
    found = []
    for period in (None, 0.02):
        summary = gs.design(plant, gs.Cost(1, 1), gs.PID("PI"), sample_time=period).summary()
        found.append(float(re.search(r"Least damping +([^,]+)", summary)[1]))
    assert found[0] == pytest.approx(found[1], rel=0.05)


def test_a_short_delay_does_not_hide_a_fast_mode_that_rings():
    A = linalg.block_diag([[0, 1], [-0.1, -0.4]], [[-1.5, 22], [-22, -1.5]])
    r = gs.design(gs.Plant(A, [0, 1, 0, 0.01], dt=0, delay=0.03), gs.Cost(1, 1), starts=1)
    assert "Least damping     0.068, at a frequency of 22.05" in r.summary()

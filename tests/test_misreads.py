"""Inputs that could be taken in two ways give the meant result, or a refusal."""

import json

import control
import numpy as np
import pytest
from results import result_of
from scipy import io, signal

import gainsmith as gs
from gainsmith.cli.main import main

pytestmark = pytest.mark.filterwarnings("ignore::gainsmith.GainsmithWarning")
NAMED = {"A": [[0, 1], [2, -1]], "B": [0, 1], "Q": 1, "R": 1, "dt": 0, "states": ["pos", "vel"]}
PROCESS = {"num": [2], "den": [10, 7, 1], "delay": 2, "dt": 0, "Qy": 1, "R": 0.1}


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)

    def run(command, **files):
        for name, content in files.items():
            text = content if isinstance(content, str) else json.dumps(content)
            (tmp_path / name.replace("_", ".")).write_text(text)
        code = main(command.split() if isinstance(command, str) else command)
        return code, *capsys.readouterr()

    return run


def measure_then_hold(controller, D, steps=3000):
    """Return the last output of dx/dt = u - x, y = x + D u, under code that runs in steps."""
    A, B, C, K, dt = controller
    x, u, memory = 1.0, 0.0, np.zeros(len(A))
    for _ in range(steps):
        y = np.array([x + D * u])
        u, memory = -(C @ memory + K @ y).item(), A @ memory + B @ y
        x = u + (x - u) * np.exp(-dt)
        if abs(x) > 1e6:
            break
    return abs(x)


@pytest.mark.parametrize("gain", [-0.4, 0.5, 1.2, 1.3, 3.0, -4.0])
def test_sampled_feedthrough_shows_the_last_input(gain):
    law = gs.Controller(
        np.empty((0, 0)), np.empty((0, 1)), np.empty((1, 0)), np.eye(1) * gain, 0.01
    )
    found = gs.check(gs.Plant(-1, 1, 1, 0.8, dt=0), law)
    assert found.stable == (measure_then_hold(law, 0.8) < 1e-3)


def test_a_loop_that_leans_on_feedthrough_is_fragile_and_not_exported(tmp_path):
    plant, cost = gs.Plant(-1, 1, 1, 0.8, dt=0), gs.Cost(1, 0.1)
    r = gs.design(plant, cost, gs.PID("PI"))
    assert r.margins.delay == 0
    assert r.fragile
    with pytest.raises(gs.InputError, match="last input"):
        r.to_c("c", tmp_path, sample_time=1e-3)
    sampled = gs.design(plant, cost, gs.PID("PI"), sample_time=0.1)
    assert measure_then_hold(sampled.controller, 0.8) < 1e-6


def test_a_discrete_algebraic_loop_has_no_delay_margin(tmp_path):
    plant = gs.Plant(0.5, 0.1, 1, 0.8, dt=1)
    assert gs.check(plant, 3, gs.OutputFeedback()).margins.delay == 0
    assert not gs.check(gs.Plant(0.5, 0.1, 1, 0.8, dt=1, delay=1), 3, gs.OutputFeedback()).stable
    r = gs.design(plant, gs.Cost(1, 1e-3), gs.OutputFeedback(bounds=(3, 4)))
    with pytest.raises(gs.InputError, match="last input"):
        r.to_c("c", tmp_path)


@pytest.mark.parametrize("kind", [control.tf, signal.lti])
def test_a_gain_acts_on_a_transfer_functions_output(kind):
    assert not gs.check(kind([-10], [1, 1]), 2).stable
    expected = control.margin(control.tf([20], [1, 1]))[1]
    assert gs.check(kind([10], [1, 1]), 2).margins.phase == pytest.approx(expected)
    expected = control.margin(control.tf([20, 5], [1, 1, 0]))[1]
    found = gs.check(kind([10], [1, 1]), kind([2, 0.5], [1, 0]))
    assert found.margins.phase == pytest.approx(expected)


def test_a_gain_that_fits_states_and_outputs_is_refused():
    with pytest.raises(gs.InputError, match="fits both"):
        gs.check(gs.Plant(-1, 1, -10, dt=0), 2)


def test_check_follows_the_structure_that_a_file_states(run):
    pi = PROCESS | {"structure": "pid", "terms": "PI"}
    code, out, _ = run("check p.json --K 2,3", p_json=pi)
    assert (code, "Law" in out) == (1, True)
    assert run("check g.json --K -2", g_json={"num": [10], "den": [1, 1], "dt": 0})[0] == 1
    assert run("check s.json --K 2 --structure output", s_json={**NAMED, "C": [1, 0]})[0] == 1
    assert run("design p.json -o r.json")[0] == run("export r.json --mat r.mat")[0] == 0
    phase = json.loads(run("check r.mat p.json --json")[1])["margins"]["phase"]
    assert phase == pytest.approx(gs.load("r.json").margins.phase)


@pytest.mark.parametrize(
    "command",
    [
        "design p.json --Q m.csv",
        "design p.json --A m.csv",
        "check p.json --K k.csv",
        "check r.json q.json",
    ],
)
def test_names_in_another_order_are_refused(run, command):
    files = {"m_csv": ",vel,pos\nvel,1,0\npos,0,9\n", "k_csv": "vel,pos\n3,9\n"}
    run("design p.json -o r.json", p_json=NAMED, q_json=NAMED | {"states": ["vel", "pos"]}, **files)
    code, _, error = run(command)
    assert (code, "the order is" in error) == (2, True)


@pytest.mark.parametrize(
    ("options", "table", "cause"),
    [
        ("--B m.csv", "0,5\n1,5\n", "decimals or columns"),
        ("--B m.csv", "0,0.5\n1,1.5\n", "index"),
        ("--dt 0.1", "", "give a sample time"),
        ("--Q diag([1,2])", "", "expected numbers"),
        ("--report m.csv", "1", "ends in .html"),
        ("-o q.json", "", "holds a plant"),
    ],
)
def test_refusals(run, options, table, cause):
    code, _, error = run(f"design p.json {options}", p_json=NAMED, q_json=NAMED, m_csv=table)
    assert (code, cause in error) == (2, True)


def test_a_labelled_column_beside_a_file_with_semicolons(run):
    files = {"a_csv": "0;1\n2;-1\n", "q_csv": ",w\npos,100\nvel,1\n"}
    out = run("design p.json --A a.csv --Q q.csv --json", p_json=NAMED, **files)[1]
    K = control.lqr(NAMED["A"], [[0], [1]], np.diag([100, 1]), 1)[0]
    np.testing.assert_allclose(json.loads(out)["K"], K)


def test_matlabs_delays_are_not_dropped(run):
    values = {key: NAMED[key] for key in ("A", "B", "Q", "R", "dt")}
    io.savemat("none.mat", values | {"InputDelay": 0})
    io.savemat("late.mat", values | {"InputDelay": 0.2})
    assert run("design none.mat")[0] == 0
    assert "InputDelay" in run("design late.mat")[2]


def test_export_keeps_others_files_and_a_policys_limits(tmp_path):
    r = result_of("learned")
    (tmp_path / "main.c").write_text("int main;")
    with pytest.raises(gs.InputError, match="did not write"):
        r.to_c("main", tmp_path)
    assert [(x.name, x.read_text()) for x in tmp_path.iterdir()] == [("main.c", "int main;")]
    lowest, highest = r.policy.limits
    assert np.isfinite(lowest).all()
    texts = [
        r.to_c("c", tmp_path, limits=(low, 0.5 * highest))[1].read_text()
        for low in (-np.inf, lowest)
    ]
    assert texts[0] == texts[1]
    assert "NOT VERIFIED" in (tmp_path / "c.h").read_text()


@pytest.mark.parametrize(
    ("f", "u0"),
    [
        (lambda x, u: u - 0.1 * x - 0.5 * np.sign(x), 0),
        (lambda x, u: np.clip(u, 0, 1) - 1 - x, 1),
        (lambda x, u: u - np.abs(x), 0),
    ],
)
def test_linearize_refuses_kinks_and_jumps(f, u0):
    with pytest.raises(gs.InputError, match="kink or jump"):
        gs.linearize(f, 0, u0, dt=0)


def test_linearize_takes_quadratic_drag_at_rest():
    plant = gs.linearize(lambda x, u: u - x - x * np.abs(x), 0, 0, dt=0)
    assert plant.A.item() == pytest.approx(-1, abs=1e-6)


def test_a_workspaces_sample_time_can_be_set_aside(run):
    io.savemat("p.mat", {key: NAMED[key] for key in "ABQR"} | {"Ts": 0.1})
    K = control.lqr(NAMED["A"], [[0], [1]], np.eye(2), 1)[0]
    np.testing.assert_allclose(json.loads(run("design p.mat --dt 0 --json")[1])["K"], K)

import csv
import http.client
import json
import multiprocessing
import os
import signal
import subprocess
import sys
import warnings
from concurrent.futures import Executor, ProcessPoolExecutor
from unittest import mock

import numpy as np
import psutil
import pytest
from scipy import linalg
from support import UNIT, riccati

import gainsmith as gs
from gainsmith.api import sweep as sweeping
from gainsmith.api.outputs.trade_off import plot_trade_off
from gainsmith.cli.main import main
from gainsmith.cli.vary import grid_from
from gainsmith.optim.sharing import valid_executor

VALUES = {"A": [[0, 1], [-1, -0.5]], "B": [[0], [1]], "C": [[1, 0]], "Q": 1, "R": 1, "dt": 0}
PLANT = gs.Plant(VALUES["A"], VALUES["B"], C=VALUES["C"], dt=0)
SPRING = {"spring": (PLANT, UNIT)}
GRID = {"R": [0.1, 1, 10], "structure": ["state", "output", "pid"], "seed": [1, 2]}
VARY = ["--vary", "R=0.1,1,10", "--vary", "structure=state,output,pid", "--vary", "seed=1,2"]
CASES = 18


def saved(folder):
    return {path.name: path.read_bytes() for path in folder.glob("cases/*.json")}


def stamps(folder):
    """A file that is written again has another inode."""
    return {x.name: (x.stat().st_ino, x.stat().st_mtime_ns) for x in folder.glob("cases/*.json")}


def table(folder):
    with (folder / "sweep.csv").open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


@pytest.fixture(scope="module")
def serial(tmp_path_factory):
    gs.sweep(SPRING, GRID, folder := tmp_path_factory.mktemp("serial"))
    assert len(saved(folder)) == CASES
    return folder


@pytest.fixture
def designs():
    with mock.patch.object(sweeping, "design", wraps=gs.design) as spy:
        yield spy


@pytest.fixture
def run(tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "spring.json").write_text(json.dumps(VALUES))

    def run(*options):
        return main(["sweep", "spring.json", "-o", "out", *options]), *capsys.readouterr()

    return run


def test_each_case_is_the_design_of_its_point(tmp_path):
    seen = []
    grid = {"Q": [[1, 1], [10, 1]], "R": np.array([0.5, 2.0])}
    cases = gs.sweep(SPRING, grid, tmp_path, progress=seen.append)
    assert [x.settings["R"] for x in cases] == [0.5, 2.0, 0.5, 2.0]
    assert [x.done for x in seen] == [0.25, 0.5, 0.75, 1.0]
    for case, row in zip(cases, table(tmp_path), strict=True):
        Q, R = np.diag(case.settings["Q"]), np.array([[case.settings["R"]]])
        K, P = riccati(PLANT.A, PLANT.B, Q, R, np.zeros((2, 1)), 0)
        result = gs.load(tmp_path / row["file"])
        np.testing.assert_allclose(result.K, K, rtol=1e-8)
        assert float(row["cost"]) == case.cost == pytest.approx(np.trace(P))
        assert case.disk_margin == pytest.approx(result.margins.disk)


@pytest.mark.parametrize("sample_time", [None, 0.01])
def test_error_and_effort_are_those_of_an_impulse_in_any_structure(sample_time, tmp_path):
    grid = {"structure": ["state", "output"], "sample_time": [sample_time]}
    for case, C in zip(gs.sweep(SPRING, grid, tmp_path), (np.eye(2), PLANT.C), strict=True):
        K, x, sums = gs.load(case.file).K @ C, PLANT.B[:, 0], np.zeros(2)
        flow = linalg.expm(0.01 * (PLANT.A - PLANT.B @ K))
        for _ in range(6000):
            sums, x = sums + 0.01 * np.square([x[0], K[0] @ x]), flow @ x
        assert [case.error, case.effort] == pytest.approx(np.sqrt(sums), rel=0.02)


def test_any_executor_gives_the_same_files(executor, serial, tmp_path):
    gs.sweep(SPRING, GRID, tmp_path, executor=executor)
    assert saved(tmp_path) == saved(serial)
    assert table(tmp_path) == table(serial)


def die_once(marker, function, job):
    try:
        marker.touch(exist_ok=False)
    except FileExistsError:
        return function(job)
    os.kill(os.getpid(), signal.SIGKILL)


class Killing(Executor):
    """Kills the worker that takes the fifth job, the first time."""

    def __init__(self, executor, marker):
        self.inner, self.marker, self.jobs = valid_executor(executor), marker, 0

    def submit(self, function, job):
        self.jobs += 1
        if self.jobs == 5:
            return self.inner.submit(die_once, self.marker, function, job)
        return self.inner.submit(function, job)


def test_a_killed_dask_worker_loses_no_case(cluster, serial, tmp_path):
    before = set(cluster.run(os.getpid).values())
    with mock.patch.dict(os.environ):
        cases = gs.sweep(SPRING, GRID, tmp_path, executor=Killing(cluster, tmp_path / "killed"))
        cluster.wait_for_workers(2, timeout=120)
    assert len(before & set(cluster.run(os.getpid).values())) == 1
    assert {case.status for case in cases} == {"solved"}
    assert saved(tmp_path) == saved(serial)


def test_the_next_run_does_what_a_broken_pool_lost(serial, tmp_path, designs):
    with (
        ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as doomed,
        mock.patch("gainsmith.optim.sharing._MOST_RUNNING", 6),  # Some are not yet submitted.
    ):
        cases = gs.sweep(SPRING, GRID, tmp_path, executor=Killing(doomed, tmp_path / "killed"))
    assert [case.status for case in cases] == ["solved"] * 4 + ["lost"] * (CASES - 4)
    assert "BrokenProcessPool" in cases[-1].message
    assert table(tmp_path)[-1]["file"] == ""
    gs.sweep(SPRING, GRID, tmp_path)
    assert designs.call_count == CASES - 4
    assert saved(tmp_path) == saved(serial)


# The command line, stopped while its sixth case is written but not yet in place.
STOPPED = """
import itertools, os, signal, sys, time
from gainsmith.cli.main import main

def fsync(file, count=itertools.count(1)):
    if next(count) == 6:
        {stop}

signal.signal(signal.SIGINT, signal.default_int_handler)
os.fsync = fsync
sys.exit(main(sys.argv[1:]))
"""


@pytest.mark.parametrize(
    ("stop", "where", "code"),
    [
        ("os.kill(os.getpid(), signal.SIGKILL)", [], -signal.SIGKILL),
        ("os.kill(os.getpid(), signal.SIGKILL)", ["--workers", "2"], -signal.SIGKILL),
        ("os.killpg(os.getpid(), signal.SIGINT); time.sleep(60)", ["--workers", "2"], 130),
    ],
    ids=["killed", "killed with workers", "ctrl-c with workers"],
)
def test_a_stopped_sweep_resumes(stop, where, code, run, serial, tmp_path, designs):
    command = [sys.executable, "-c", STOPPED.format(stop=stop), "sweep", "spring.json", "-o", "out"]
    # The pipes stay open, and this waits, for as long as any worker outlives the sweep.
    stopped = subprocess.run(
        command + VARY + where, capture_output=True, text=True, timeout=300, start_new_session=True
    )
    assert stopped.returncode == code, stopped.stderr
    assert code != 130 or "KeyboardInterrupt" not in stopped.stderr
    before = stamps(tmp_path / "out")
    assert len(before) == 5
    assert run(*VARY)[0] == 0
    assert designs.call_count == CASES - 5
    assert before.items() <= stamps(tmp_path / "out").items()
    assert saved(tmp_path / "out") == saved(serial)


@pytest.mark.parametrize(
    "change",
    [
        {"A": [[0, 1], [-1, np.nextafter(-0.5, 0)]]},
        {"B": [[0], [2]]},
        {"C": [[2, 0]]},
        {"Q": [1, 2]},
        {"R": 2},
        {"N": [[0.1], [0]]},
        {"initial": [1, 2]},
        {"dt": 0.1},
        {"delay": 0.01},
        {"states": ["position", "speed"]},
        {"discount": 0.9},
        {"margin": 0.01},
        {"sample_time": 0.1},
        {"start": [[0.1]]},
        {"starts": 2},
        {"seed": 1},
        {"upper": 0.01},
        {"integral": True},
        {"structure": "state"},
    ],
    ids=lambda change: next(iter(change)),
)
def test_a_changed_problem_never_reuses_a_case(change, tmp_path, designs):
    base = VALUES | {"structure": "output"}
    (old,), (new,) = (gs.sweep({"p": x}, {}, tmp_path) for x in (base, base | change))
    assert designs.call_count == 2
    assert old.file != new.file


def test_another_version_reuses_no_case(tmp_path, designs, monkeypatch):
    gs.sweep(SPRING, {}, tmp_path)
    monkeypatch.setattr("gainsmith.api.sweep_grid.__version__", "99")
    gs.sweep(SPRING, {}, tmp_path)
    assert designs.call_count == 2


def test_a_problem_is_done_once_under_any_name_or_grid(tmp_path, designs):
    gs.sweep(SPRING, {"R": [1, 1.0, 2]}, tmp_path)
    assert designs.call_count == 2
    cases = gs.sweep({"renamed": VALUES}, {"R": [3, 2]}, tmp_path)
    assert designs.call_count == 3
    assert [(x["plant"], x["R"]) for x in table(tmp_path)] == [("renamed", "3"), ("renamed", "2")]
    assert cases[0].cost > cases[1].cost


@pytest.mark.parametrize("damage", ["", '{"format": ', "[]", '{"sweep": {}}', '{"sweep": 1}'])
def test_a_damaged_case_is_done_again(damage, tmp_path):
    (first,) = gs.sweep(SPRING, {}, tmp_path)
    first.file.write_text(damage)
    assert gs.sweep(SPRING, {}, tmp_path) == [first]


@pytest.mark.parametrize("executor", [None, "threads", "pool", "cluster"])
def test_a_failing_case_does_not_stop_the_others(executor, request, tmp_path):
    problem = {"p": {"A": 1.2, "Q": 1, "R": 100, "dt": 1}}
    grid = {"B": [0, 1], "discount": [2, 0.1, 1]}
    executor = executor and request.getfixturevalue(executor)
    filters = list(warnings.filters)
    cases = gs.sweep(problem, grid, tmp_path, executor=executor)
    assert [x.status for x in cases[::3]] == ["invalid"] * 2
    assert [x.status for x in cases[2:]] == ["infeasible", "invalid", "solved", "solved"]
    assert "cannot be reached" in cases[2].message
    assert (cases[4].stable, cases[5].stable) == (False, True)
    assert "unstable" in cases[4].message
    assert table(tmp_path)[2]["cost"] == ""
    assert len(saved(tmp_path)) == 6
    assert warnings.filters == filters


def test_an_unforeseen_error_loses_only_its_case(tmp_path, designs):
    designs.side_effect = [mock.DEFAULT, MemoryError(), mock.DEFAULT, mock.DEFAULT]
    cases = gs.sweep(SPRING, {"R": [1, 2, 3]}, tmp_path)
    assert [x.status for x in cases] == ["solved", "lost", "solved"]
    assert cases[1].message == "MemoryError"
    assert gs.sweep(SPRING, {"R": [1, 2, 3]}, tmp_path)[1].status == "solved"


def test_text_in_the_table_stays_text(tmp_path):
    formulas = ["=1+1", "+1", "-1+1", "@SUM(A1)", "\t=1", "\r=1", " =1"]
    plain = ['a,"b"\n=1', "$x^$", "Ω"]
    problems = dict.fromkeys(formulas + plain, VALUES)
    cases = gs.sweep(problems, {"N": [[[-0.1], [0]]], "lower": [-5.0], "upper": [np.inf]}, tmp_path)
    rows = table(tmp_path)
    assert [row["plant"] for row in rows] == [f"'{x}" for x in formulas] + plain
    assert [rows[0][x] for x in ("N", "lower", "upper")] == ["[[-0.1], [0]]", "-5.0", "inf"]
    gs.sweep(SPRING, {"discount": ["=1+1"]}, tmp_path)
    assert table(tmp_path)[0]["discount"] == "'=1+1"
    plot_trade_off(cases[-2:]).savefig(tmp_path / "names.png")


@pytest.mark.parametrize(
    ("grid", "cause"),
    [
        ([1, 2], "grid is .* expected a dict"),
        ({"r": [1]}, "did you mean 'R'"),
        ({"method": ["newton"]}, "not a key"),
        *(({"R": x}, "expected a list") for x in (1, [], "12", b"12", {1, 2}, np.array(1.0))),
        ({"R": [1, "x"]}, "spring, at R=x: R is 'x'"),
        ({"R": [np.nan]}, "at R=nan"),
        ({"structure": ["lqg"]}, "expected one of 'state'"),
        ({"order": [1]}, "does not apply"),
        ({"seed": [object()]}, "cannot be saved"),
        ({"den": [[1, 2]]}, "would change nothing"),
        ({"R": [np.ones((3, 1, 1))]}, "not a stack"),
        ({"R": range(1, 1001), "seed": range(1000)}, "1,000,000 cases; the limit"),
    ],
)
def test_a_bad_grid_is_refused_before_any_work(grid, cause, tmp_path):
    with pytest.raises(gs.InputError, match=cause):
        gs.sweep(SPRING, grid, tmp_path / "out")
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("problems", "cause"),
    [
        ({}, "expected a dict of problems"),
        ((PLANT, UNIT), "expected a dict of problems"),
        *(({"p": x}, r"p: .* expected \(plant, cost\)") for x in (PLANT, (PLANT,), [PLANT] * 4)),
        ({"p": (PLANT, 1)}, "expected a gs.Cost"),
        ({"p": (PLANT, UNIT, "pid")}, "such as gs.PID"),
        ({"p": (PLANT, UNIT, gs.Gaussian(gs.Piecewise()))}, "linear mean"),
        ({"p": VALUES | {"gamma": 0.9}}, "rename it 'discount'"),
    ],
)
def test_a_bad_problem_is_refused(problems, cause, tmp_path):
    with pytest.raises(gs.InputError, match=cause):
        gs.sweep(problems, {}, tmp_path)


def test_a_key_that_means_nothing_is_named(run, tmp_path):
    with pytest.warns(gs.GainsmithWarning, match="p: ignoring 'colour'") as caught:
        gs.sweep({"p": VALUES | {"colour": 1}}, {}, tmp_path)
    assert caught[0].filename == __file__
    (tmp_path / "spring.json").write_text(json.dumps(VALUES | {"colour": 1}))
    assert run()[::2] == (0, "gainsmith: note: spring.json: ignoring 'colour'\n")


def test_the_command_ends_with_a_table_and_a_plot(run, tmp_path):
    (tmp_path / "other.json").write_text(json.dumps(VALUES | {"B": [[0], [2]]}))
    code, out, err = run("other.json", "--terms", "PI", "--vary", "structure=state,pid")
    assert (code, err, out.count("solved")) == (0, "", 4)
    assert gs.load(tmp_path / "out" / table(tmp_path / "out")[-1]["file"]).K.shape == (1, 2)
    assert (tmp_path / "out" / "sweep.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize(("listed", "failed"), [("-1,1", "1 of 2"), ("-1", "1 of 1")])
def test_the_command_exits_with_4_if_a_case_fails(listed, failed, run):
    code, out, err = run("--vary", f"R={listed}")
    assert code == 4
    assert "infeasible" in out
    assert f"{failed} cases failed; the first: R is not positive" in err


@pytest.mark.parametrize(
    ("text", "grid"),
    [
        ("R=.5, 1e2,inf", {"R": [0.5, 100.0, np.inf]}),
        ("Q=[1,1],[10,1]", {"Q": [[1, 1], [10, 1]]}),
        ("Q=[.5 0; 0 2],3", {"Q": [[[0.5, 0], [0, 2]], 3]}),
        ("sample-time=null,.1", {"sample_time": [None, 0.1]}),
        ("integral=true,false", {"integral": [True, False]}),
        ("structure=state,fixed-order", {"structure": ["state", "fixed-order"]}),
    ],
)
def test_values_as_people_type_them(text, grid):
    assert grid_from([text]) == grid


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--vary", "R"], "such as R=0.1,1,10"),
        (["--vary", "R=1,,2"], "such as R=0.1,1,10"),
        (["--vary", "R=1", "--vary", "R=2"], "each key once"),
        (["--vary", "discout=1"], "did you mean 'discount'"),
        (["--vary", "Q=[1,x]"], "Q"),
        (["--vary", "Q=" + "[" * 10**4], "Q"),
        (["--workers", "0"], "from 1 to"),
        (["--workers", "2", "--scheduler", "tcp://"], "either --workers"),
        (["--scheduler", ""], "--scheduler is empty"),
        (["--scheduler", "nonsense://"], "cannot be reached"),
        (["missing.json"], "missing.json"),
    ],
)
def test_bad_options(options, cause, run):
    code, _, err = run(*options)
    assert code == 2
    assert cause in err


def test_a_missing_extra_is_named(run, monkeypatch):
    monkeypatch.setitem(sys.modules, "distributed", None)
    code, _, err = run("--workers", "2")
    assert code == 2
    assert "`cluster` extra" in err


def test_a_folder_that_cannot_be_written(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(gs.InputError, match="cannot be written"):
        gs.sweep(SPRING, {}, tmp_path / "file")


def test_a_running_scheduler_does_the_work_and_is_left_running(
    cluster, run, serial, tmp_path, designs
):
    assert run(*VARY, "--scheduler", cluster.scheduler.address)[::2] == (0, "")
    assert not designs.called
    assert saved(tmp_path / "out") == saved(serial)
    assert cluster.submit(abs, -1).result() == 1


def test_the_local_cluster_listens_on_loopback_and_has_no_dashboard(cluster):
    for pid in (os.getpid(), *cluster.run(os.getpid).values()):
        sockets = psutil.Process(pid).net_connections()
        assert {x.laddr.ip for x in sockets if x.status == psutil.CONN_LISTEN} == {"127.0.0.1"}
    for server in (cluster.cluster.scheduler.http_server.port, *worker_ports(cluster)):
        connection = http.client.HTTPConnection("127.0.0.1", server)
        connection.request("GET", "/status")
        with connection.getresponse() as response:
            assert response.status == 404
        connection.close()


def worker_ports(cluster):
    return cluster.run(lambda dask_worker: dask_worker.http_server.port).values()


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        *(
            (x, "separated by commas")
            for x in ("Q=[10,1];[1,10]", "Q=[10 1] [1 10]", "R=1:5", "R=1 2", "R=1,2,", "Q=[1][2]")
        ),
        *(
            (x, "decimals or thousands")
            for x in ("R=1,5, 2,5", "R=2,05", "Q=1,000", "Q=[1,000]  ,[1,5 2,5]")
        ),
    ],
)
def test_values_that_could_be_misread_are_refused(run, text, cause):
    code, _, err = run("--vary", text)
    assert (code, cause in err) == (2, True)


def test_quoted_values_are_numbers_and_true_is_not_a_weight():
    assert grid_from(['R="0.1", "1"', "Q=true"]) == {"R": [0.1, 1], "Q": ["true"]}

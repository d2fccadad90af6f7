import io
import json
import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from scipy.io import savemat

import gainsmith as gs
from gainsmith.cli.main import main

PROBLEM = {"A": [[0, 1], [0, 0]], "B": [[0], [1]], "Q": [[1, 0], [0, 1]], "R": 1, "dt": 0}
TEXT, GAIN = json.dumps(PROBLEM, indent=1), [1, np.sqrt(3)]


def npz(**arrays):
    np.savez_compressed(buffer := io.BytesIO(), **arrays)
    return buffer.getvalue()


def changed(**values):
    return json.dumps(PROBLEM | values).encode()


@pytest.fixture
def run(tmp_path, capsys):
    def run(name, content, *options):
        (tmp_path / name).write_bytes(content)
        code = main(["design", str(tmp_path / name), *options])
        return code, *capsys.readouterr()

    return run


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("p.json", TEXT.encode()),
        ("P.JSON", TEXT.replace("\n", "\r\n").encode("utf-8-sig")),
        ("p.json", TEXT.encode("utf-16")),
        ("p.json", changed(B=[0, 1], Q=1, N=None, comment="a double integrator")),
        ("p.npz", npz(**PROBLEM, states=["position", "speed"])),
    ],
    ids=["plain", "windows", "utf-16", "shorthand", "npz"],
)
def test_files_as_people_save_them(run, name, content):
    code, out, _ = run(name, content, "--json")
    assert code == 0
    assert json.loads(out)["K"][0] == pytest.approx(GAIN, rel=1e-10)
    assert json.loads(out)["stable"] is True


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("p.json", b"", "the file is empty"),
        ("p.json", TEXT[:30].encode(), "line 7"),
        ("p.json", b"[1, 2]", "one JSON object"),
        ("p.json", b"[" * 10**5, "not valid JSON"),
        ("p.json", b'{"A": 1, "A": 2}', "'A' appears twice"),
        ("p.json", b'{"note": "\xe9"}', "save the file as UTF-8"),
        ("p.json", changed(dt=None), "dt is missing"),
        ("p.json", changed(Q=None), "Q missing"),
        ("p.json", changed(Q=[1, 2, 3]), "Q has shape (3,)"),
        ("p.json", changed(B=[0, float("nan")]), "B[1] is NaN"),
        ("p.json", changed(gamma=0.9), "rename it 'discount'"),
        ("p.json", changed(Discont=0.9), "rename it 'discount'"),
        ("p.json", changed(discount_factor=0.9), "rename it 'discount'"),
        ("p.json", changed(E=[[1, 0], [0, 2]]), "descriptor system"),
        ("p.json", changed(Bw=[0, 1]), "two costs"),
        ("p.json", changed(terms="PI"), "terms does not apply"),
        ("p.json", changed(structure="fixed-order"), "order missing"),
        ("p.json", changed(B=[[[0], [1]], [[0]]], objective="mean"), "in plant 1, B has shape"),
        ("p.npz", npz(**PROBLEM)[:200], "cannot be read"),
        ("p.npz", npz(A=np.array([print], dtype=object)), "A cannot be read"),
        ("p.txt", b"1", "expected .json, .toml"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_files_exit_2_and_name_the_cause(run, name, content, cause):
    code, out, err = run(name, content)
    assert (code, out) == (2, "")
    assert name in err
    assert cause in err


def test_other_exit_codes(run):
    assert run("p.json", changed(B=[1, 0]))[0] == 3
    assert run("p.json", changed(), "--method", "gradient", "--max-steps", "1")[0] == 4
    assert run("p.json", changed(), "--example", "paper")[0] == 2
    assert main(["design", "--metod", "x"]) == main(["design", "absent.json"]) == 2


def test_an_unstable_optimum_is_flagged(run):
    code, out, err = run("p.json", changed(A=[[2, 1], [0, 0]], dt=1), "--discount", "0.1")
    assert code == 0
    assert "NOT STABLE" in out
    assert "warning: the optimum at discount 0.1" in err


def test_names_stay_text(run):
    _, out, _ = run("p.json", changed(states=["[bold]x", "[/y]"], inputs=[":smile:"]))
    assert all(text in out for text in ("[bold]x", "[/y]", ":smile:", "u = -K x", "1.73205"))


@pytest.mark.parametrize("form", ["json", "npz"])
@pytest.mark.parametrize(
    ("keys", "structure"),
    [
        (
            {"mask": [[False, True]], "fixed": [[2, 0]], "upper": 1},
            gs.StateFeedback([0, 1], [2, 0], (None, 1)),
        ),
        ({"structure": "output", "C": [[1, 1]], "integral": [0]}, gs.OutputFeedback(integral=[0])),
        ({"structure": "pid", "C": [[1, 0]], "filter_time": 0.05}, gs.PID(filter_time=0.05)),
        ({"structure": "fixed-order", "C": [[1, 0]], "order": 1}, gs.FixedOrder(1)),
    ],
)
def test_structures_from_files(run, form, keys, structure):
    values = PROBLEM | keys | {"delay": 0.05, "starts": 2}
    file = f"p.{form}", json.dumps(values).encode() if form == "json" else npz(**values)
    plant = gs.Plant(PROBLEM["A"], PROBLEM["B"], keys.get("C"), dt=0, delay=0.05)
    expected = gs.design(plant, gs.Cost(1, 1), structure, starts=2)
    printed = json.loads(run(*file, "--json")[1], parse_constant=pytest.fail)
    assert printed["K"] == expected.K.tolist()
    assert all(text in run(*file)[1] for text in ("a local optimum", "Pade", "Full-state bound"))


@pytest.mark.parametrize(
    ("name", "shown"),
    [
        ("paper", "128.616717"),
        ("cartpole", "-3.16228"),
        ("tank", "341.04166"),
        ("cartpole-family", "13330.9847"),
    ],
)
def test_examples(name, shown, capsys):
    assert main(["design", "--example", name]) == 0
    assert shown in capsys.readouterr().out


def python(code, **environment):
    command = [sys.executable, "-c", code]
    return subprocess.run(
        command, env=os.environ | environment, capture_output=True, text=True, check=True
    )


def test_a_simple_design_does_not_load_what_it_does_not_use():
    code = "import sys, gainsmith.cli.main as m; m.main(['design', '--example', 'cartpole'])"
    loaded = python(f"{code}; print(*sys.modules)").stdout.split()
    assert not {"scipy.optimize", "scipy.special", "scipy.io", "matplotlib"} & set(loaded)


def test_help_does_not_load_numba():
    code = "import sys, gainsmith.cli.main as m; m.main(['design', '--help']); print(*sys.modules)"
    loaded = python(code).stdout.split()
    assert "cyclopts" in loaded
    assert "numba" not in loaded


def test_a_saved_result_is_read_and_written_without_the_compiler(tmp_path):
    saved, copy = Path(__file__).parent / "data/saved/v1-state.json", tmp_path / "copy.json"
    code = f"import sys, gainsmith as gs; gs.load({str(saved)!r}).save({str(copy)!r})"
    loaded = python(f"{code}; print(*sys.modules)").stdout.split()
    assert not {"numba", "scipy.linalg"} & set(loaded)
    assert json.loads(copy.read_text())["K"] == json.loads(saved.read_text())["K"]


def test_only_the_first_run_compiles_whatever_the_size(tmp_path):
    code = "import gainsmith as gs, numpy; I = numpy.eye({}); gs.{}(I, I, I, I)"
    first = python(code.format(2, "lqr"), NUMBA_CACHE_DIR=str(tmp_path))
    second = python(code.format(200, "dlqr"), NUMBA_CACHE_DIR=str(tmp_path))
    assert (first.stdout, first.stderr.count("the first run compiles")) == ("", 1)
    assert second.stderr == ""


def test_several_files_get_one_controller(tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    plants = [gs.Plant([[0, 1], [a, 0]], [0, 1], dt=0, delay=0.01 * a) for a in (1, 3)]
    for name, plant in zip(("a.mat", "b.mat"), plants, strict=True):
        names = {
            "StateName": np.array(["angle", "rate"], object),
            "InputName": np.array([""], object),
        }
        savemat(name, {"A": plant.A, "B": plant.B, "Ts": 0, "delay": plant.delay, "R": 2} | names)
    assert main(["design", "a.mat", "b.mat", "--Q", "1", "--json", "-o", "r.json"]) == 0
    printed = json.loads(capsys.readouterr().out)
    np.testing.assert_allclose(printed["K"], gs.design(gs.Ensemble(plants), gs.Cost(1, 2)).K)
    assert printed["columns"] == ["angle", "rate"]
    assert main(["check", "r.json", "a.mat", "b.mat"]) == 0
    assert re.search(r"Least damping.*b\.mat.*a\.mat", capsys.readouterr().out, re.DOTALL)
    savemat("c.mat", {"A": np.eye(2), "B": [0, 1], "Ts": 0, "R": 3})
    savemat("d.mat", {"fc": np.array([(np.eye(2), np.ones(2))] * 2, [("A", "O"), ("B", "O")])})
    for files, cause in ((["a.mat", "c.mat"], "R differs"), (["d.mat"], "cat(3, fc.A)")):
        assert main(["design", *files, "--Q", "1"]) == 2
        assert cause in capsys.readouterr().err


@pytest.fixture
def flight(tmp_path, monkeypatch):
    """Write a plant with two inputs and named signals, and return it with a delay on each."""
    monkeypatch.chdir(tmp_path)
    A, names = [[0, 1], [4, 0]], ["roll", "rate"]
    savemat("p.mat", {"A": A, "B": np.eye(2), "Ts": 0, "StateName": np.array(names, object)})
    return gs.Plant(A, np.eye(2), dt=0, states=names, delay=[0.1, 0.25])


def test_a_check_on_the_same_file_keeps_the_designs_delay(flight, capsys):
    def run(line):
        main([*line.split(), "--json"])
        printed = capsys.readouterr()
        return json.loads(printed.out)["margins"]["disk"], printed.err

    designed, _ = run("design p.mat --Q 1 --R 1 --delay 0.1,0.25 --integral roll -o r.json")
    expected = gs.design(flight, gs.Cost(1, 1), gs.StateFeedback(integral=[0]))
    assert designed == pytest.approx(expected.margins.disk)
    checked, note = run("check r.json p.mat")
    assert checked == pytest.approx(designed)
    assert "gets the design's" in note
    prompt = gs.check(gs.Plant(flight.A, flight.B, dt=0), expected).margins.disk
    assert run("check r.json p.mat --delay 0")[0] == pytest.approx(prompt)
    assert prompt > 1.01 * designed


def test_export_takes_negative_limits_and_ignores_no_option(flight, capsys):
    gs.design(flight, gs.Cost(1, 1), starts=1).save("r.json")
    options = "--sample-time", "0.01", "--lowest", "-0.25,-0.5"
    assert main(["export", "r.json", "--c", "c", *options]) == 0
    assert "LOWEST[2] = {-0.25f, -0.5f}" in Path("c.c").read_text()
    assert main(["export", "r.json", "--mat", "r.mat", *options]) == 2
    assert "are for --c" in capsys.readouterr().err


def test_python_reads_a_plants_file(flight):
    plant = gs.load_plant("p.mat", delay=[0.1, 0.25])
    np.testing.assert_equal(vars(plant), vars(flight))
    with pytest.raises(gs.InputError, match=r"gs\.load_plant"):
        gs.load("p.mat")
    with pytest.raises(gs.InputError, match="did you mean 'delay'"):
        gs.load_plant("p.mat", dealy=1)
    with pytest.raises(gs.InputError, match="expected one of 'roll', 'rate'"):
        gs.design(plant, gs.Cost(1, 1), gs.StateFeedback(integral="yaw"))

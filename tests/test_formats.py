"""One problem in every format, as people really save it, and the files that must be refused."""

import json
from pathlib import Path

import control
import h5py
import hdf5storage
import numpy as np
import pytest
import scipy.io
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import linalg, signal, sparse

import gainsmith as gs
from gainsmith.cli.main import main
from gainsmith.io.files import read_values
from gainsmith.io.tables import matrices_from

A, B = np.array([[0, 1, 0], [0, 0, 2], [-1, 3, 0]]), np.array([[0, 0.5], [0, 0], [1.25, -2]])
Q, R = np.diag([4, 1, 2]), 0.5
GAIN = B.T @ linalg.solve_continuous_are(A, B, Q, R * np.eye(2)) / R
VALUES = {"A": A, "B": B, "Q": Q, "R": R, "dt": 0}
BY_MATLAB = Path(scipy.io.matlab.__file__).parent / "tests" / "data"
TOML = """# A comment.
[plant]
A = [[0, 1, 0], [0, 0, 2], [-1, 3, 0]]
B = [[0, 0.5], [0, 0], [1.25, -2],]
Ts = 0
[cost]
max_state = [0.5, 1, 0.7071067811865476]
R = 0.5
"""


@pytest.fixture
def design(capsys):
    def design(*arguments):
        code = main(["design", *map(str, arguments), "--json"])
        out, err = capsys.readouterr()
        return json.loads(out) if code == 0 else (code, err)

    return design


def is_the_gain(printed):
    np.testing.assert_allclose(printed["K"], GAIN, rtol=0, atol=1e-12 * np.abs(GAIN).max())


def v73(path, values):
    hdf5storage.savemat(str(path), values, format="7.3", store_python_metadata=False)


def with_sparse_a(path, values):
    v73(path, {key: x for key, x in values.items() if key != "A"})
    with h5py.File(path, "a") as file:
        group, matrix = file.create_group("A"), sparse.csc_array(A * 1.0)
        group.attrs.update(MATLAB_class=np.bytes_("double"), MATLAB_sparse=np.uint64(3))
        group.update(
            data=matrix.data, ir=matrix.indices.astype("u8"), jc=matrix.indptr.astype("u8")
        )


WORKSPACE = {
    "A": A.astype(np.int8),
    "B": sparse.csc_array(B),
    "Q": Q.astype(np.uint8),
    "R": R,
    "Ts": 0,
}
WORKSPACE |= {
    "K": GAIN,
    "S": Q,
    "E": [[-1], [-2], [-3]],
    "c": 0.1,
    "gamma": 3,
    "x0": [1, 2, 3],
    "N": [],
}
WRITERS = {
    "p.json": lambda path: path.write_text(
        json.dumps({k: np.array(x).tolist() for k, x in VALUES.items()})
    ),
    "p.toml": lambda path: path.write_text(TOML),
    "windows.toml": lambda path: path.write_bytes(TOML.replace("\n", "\r\n").encode("utf-8-sig")),
    "p.npz": lambda path: np.savez(path, **VALUES),
    "v4.mat": lambda path: scipy.io.savemat(path, VALUES, format="4"),
    "v7.mat": lambda path: scipy.io.savemat(path, WORKSPACE, do_compression=True),
    "struct.mat": lambda path: scipy.io.savemat(
        path, {"sys": {"A": A, "B": B, "Ts": 0}, "Q": Q, "R": R}
    ),
    "v73.mat": lambda path: v73(path, VALUES | {"note": "text"}),
    "v73_struct.mat": lambda path: v73(path, {"plant": {"A": A, "B": B, "Ts": 0}, "Q": Q, "R": R}),
    "v73_sparse.mat": lambda path: with_sparse_a(path, VALUES),
}


@pytest.mark.parametrize("name", WRITERS)
def test_every_format_gives_the_same_gain(design, tmp_path, name):
    WRITERS[name](tmp_path / name)
    is_the_gain(design(tmp_path / name))


@pytest.mark.parametrize("write", [scipy.io.savemat, v73])
def test_matlab_stacks_names_and_whole_numbers(design, tmp_path, write):
    names = np.array(["p", "speed", "a"], object)
    more = {"objective": "mean", "states": names, "structure": "output", "starts": 2.0}
    write(str(tmp_path / "p.mat"), VALUES | more | {"B": np.dstack([B, 2 * B, B, B])})
    printed = design(tmp_path / "p.mat")
    family = gs.Ensemble([gs.Plant(A, x * B, dt=0) for x in (1, 2, 1, 1)])
    np.testing.assert_allclose(printed["K"], gs.design(family, gs.Cost(Q, R)).K, rtol=1e-4)
    assert (printed["columns"], len(printed["start_costs"])) == (list(names), 2)


@pytest.mark.skipif(not BY_MATLAB.is_dir(), reason="SciPy's test data are not installed")
def test_files_that_matlab_wrote(design):
    def read(file, name):
        return read_values(BY_MATLAB / f"{file}.mat", [name])[name]

    expected = np.zeros((3, 5))
    expected[0], expected[:, 0] = [1, 2, 3, 4, 5], [1, 2, 3]
    for version in ("4.2c_SOL2", "6.1_SOL2", "7.4_GLNX86"):
        assert (read(f"testmatrix_{version}", "testmatrix") == expected).all()
        assert (read(f"testsparse_{version}", "testsparse").toarray() == expected).all()
        assert read(f"testminus_{version}", "testminus") == -1
    assert read("test3dmatrix_7.4_GLNX86", "test3dmatrix")[1].tolist() == [[7, 9, 11], [8, 10, 12]]
    np.testing.assert_allclose(
        read("testhdf5_7.4_GLNX86", "testdouble"), [np.arange(9) * np.pi / 4]
    )
    assert "ssdata" in design(BY_MATLAB / "testobject_7.4_GLNX86.mat")[1]
    for path in BY_MATLAB.glob("*.mat"):  # None holds a problem, and several are damaged.
        assert design(path)[0] == 2


B_FILES = {
    "plain": "0,0.5\n0,0\n1.25,-2\n",
    "windows": "\ufeff0,0.5\r\n0,0\r\n1.25,-2\r\n\r\n",
    "titled": "Input matrix,\n,\nthrust,flap\n0,0.5\n0,0\n1.25,-2",
    "european": "sep=;\nSchub;Klappe\n0;0,5\n0;0\n1,25;-2\n",
    "quoted": '"0","0,5"\n"0","0"\n"1,25","\N{MINUS SIGN}2"\n',
    "pandas": ",0,1\n0,0.0,0.5\n1,0.0,0.0\n2,1.25,-2.0\n",
    "labelled": ",u,v\np,0,0.5\nq,0,0\nr,1.25,-2\n",
    "tabs": "0\t0.5\t\n0\t0\t\n1.25\t-2\t\n",
    "ascii": "% From MATLAB, 2024\n  0.0e+00  5.0e-01\n  0.0e+00  0.0e+00\n  1.25e+00 -2.0e+00\n",
}


@pytest.mark.parametrize("form", B_FILES)
def test_csv_as_people_save_it(design, tmp_path, form):
    np.savetxt(tmp_path / "a.csv", A, "%g", ",")
    (tmp_path / "b.csv").write_bytes(B_FILES[form].encode())
    is_the_gain(
        design(
            "--A",
            tmp_path / "a.csv",
            "--B",
            tmp_path / "b.csv",
            "--Q",
            "4,1,2",
            "--R",
            R,
            "--dt",
            0,
        )
    )


def test_headers_name_the_gains(design, tmp_path):
    (tmp_path / "b.csv").write_text(B_FILES["labelled"])
    assert design(
        "--A", "[0 1 0; 0 0 2; -1 3 0]", "--B", tmp_path / "b.csv", "--Q", 1, "--R", 1, "--dt", 0
    )["rows"] == ["u", "v"]


def test_a_column_with_decimal_commas_follows_its_sister_file(design, tmp_path):
    (tmp_path / "a.csv").write_text("0;1\n0;0\n")
    (tmp_path / "b.csv").write_text("0,5\n1,5\n")
    printed = design(
        "--A", tmp_path / "a.csv", "--B", tmp_path / "b.csv", "--Q", 1, "--R", 1, "--dt", 0
    )
    np.testing.assert_allclose(
        printed["K"], control.lqr([[0, 1], [0, 0]], [[0.5], [1.5]], np.eye(2), 1)[0]
    )


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "is empty"),
        ("0,0.5\n0\n1.25,-2", "line 2, column 2 is empty"),
        ("0,o.5\n0,0\n1.25,-2", "line 1, column 2 is 'o.5'"),
        ("0,nan\n0,0\n1.25,-2", "B[0, 1] is NaN"),
        ("0,0.5\n0,0\n", "B has shape (2, 2)"),
        ('0,"1,250"\n0,0\n1,2', "decimals or thousands"),
        ("0;0,5\n0;0\n1.250;-2", "decimals or thousands"),
        ("0,1\n0.0,0.5\n1.0,2.0", "header of column numbers"),
        ("#DIV/0!,0.5\n0,0\n1.25,-2", "line 1, column 1 is '#DIV/0!'"),
        ("u,v\n0,\n0,\n1.25,", "line 2, column 2 is empty"),
        (",p,q\nq,0,1\np,1,0", "the order is"),
        ("words only", "no rows of numbers"),
    ],
)
def test_bad_csv(design, tmp_path, content, cause):
    (tmp_path / "b.csv").write_text(content)
    code, err = design(
        "--A", "[0 1 0; 0 0 2; -1 3 0]", "--B", tmp_path / "b.csv", "--Q", 1, "--R", 1, "--dt", 0
    )
    assert (code, "b.csv" in err, cause in err) == (2, True, True), err


CELLS = ["0", "1", "2", "05", "250", "0.0", "1.", "-.5", "+2.5e-3", "1e5", "", "1.2.3", "e", "-"]


@settings(max_examples=300)
@given(st.data(), st.integers(1, 3), st.sampled_from("AB"))
def test_a_bare_csv_file_is_read_as_any_other(tmp_path_factory, data, width, key):
    row = st.lists(st.sampled_from(CELLS[:10] * 5 + CELLS), min_size=width, max_size=width)
    text = "\n".join(map(",".join, data.draw(st.lists(row, min_size=1, max_size=3))))
    path, outcomes = tmp_path_factory.getbasetemp() / "bare.csv", []
    for ending in ("\n", "\n \n"):  # The space keeps it from the quick reader.
        path.write_text(text + ending)
        try:
            outcomes.append(np.asarray(matrices_from({key: str(path)})[key]).tolist())
        except gs.InputError as error:
            outcomes.append(str(error))
    assert outcomes[0] == outcomes[1]


@pytest.mark.parametrize("name", ["p.toml", "p.npz", "v7.mat", "v73.mat", "v4.mat"])
@pytest.mark.parametrize("share", [0, 0.05, 0.5, 0.8])
def test_truncated_files(design, tmp_path, name, share):
    WRITERS[name](path := tmp_path / name)
    content = path.read_bytes()
    path.write_bytes(content[: int(share * len(content) * (0.7 if name == "v7.mat" else 1))])
    code, err = design(path)
    assert (code, name in err) == (2, True)


def test_options_override_a_file_and_dt_is_never_assumed(design, tmp_path):
    scipy.io.savemat(path := tmp_path / "p.mat", {"A": A, "B": B, "max_state": 9, "R": 7})
    assert "dt is missing" in design(path)[1]
    is_the_gain(design(path, "--dt", 0, "--Q", "4,1,2", "--max-input", 2**0.5))


def test_a_mistyped_option_names_the_nearest(capsys):
    assert main(["design", "--example", "tank", "--sample-tme", "1"]) == 2
    assert "--sample-time" in "".join(capsys.readouterr())


def test_systems_of_other_libraries():
    C, D = np.eye(3), np.zeros((3, 2))
    named = control.ss(A, B, C, D, states=["p", "q", "r"], inputs=["u", "v"])
    for system in (named, signal.StateSpace(A, B, C, D)):
        is_the_gain({"K": gs.design(system, gs.Cost(Q, R)).K})
    assert (gs.Plant.of(named).states, gs.Plant.of(named).outputs) == (("p", "q", "r"), None)
    assert gs.Plant.of(signal.dlti([1], [1, -0.5], dt=0.2)).dt == 0.2
    with pytest.raises(gs.InputError, match="dt is unspecified"):
        gs.Plant.of(control.ss(A, B, C, D, True))


def test_a_transfer_function_in_any_form_gives_one_pid(design, tmp_path):
    systems = control.tf([2], [5, 6, 1]), signal.lti([], [-1, -0.2], 0.4)
    results = [gs.design(x, gs.Cost.of_outputs(x, 1, 0.1), gs.PID("PI")) for x in systems]
    (tmp_path / "p.toml").write_text("num = [0, 2]\nden = [5, 6, 1]\ndt = 0\nQy = 1\nR = 0.1")
    printed = design(tmp_path / "p.toml", "--structure", "pid", "--terms", "PI")
    np.testing.assert_allclose([results[1].K, printed["K"]], [results[0].K] * 2, rtol=1e-6)
    loop = control.feedback(systems[0], results[0].to_control())
    np.testing.assert_allclose(np.sort_complex(loop.poles()), np.sort_complex(results[0].poles))


def levitation(x, u):
    return [x[1], 9.81 - 9.81 * (u[0] / 800 * 1e-2 / x[0]) ** 2]


def test_linearize_in_mixed_units():
    plant = gs.linearize(levitation, [0.01, 0], 800, dt=0, output=lambda x, u: [1e3 * x[0]])
    np.testing.assert_allclose(plant.A, [[0, 1], [1962, 0]], rtol=1e-9)
    np.testing.assert_allclose(plant.B, [[0], [-2 * 9.81 / 800]], rtol=1e-9)
    result = gs.design(plant, gs.Cost.bryson([1e-3, np.inf], 200), gs.PID("PD"))
    assert np.hstack(result.operating_point) == pytest.approx([10, 800])
    sampled = gs.linearize(lambda x, u: x + 0.1 * (u - np.sqrt(x)), 4, 2, dt=0.1)
    assert (sampled.A.item(), sampled.B.item()) == pytest.approx((0.975, 0.1))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: gs.linearize(levitation, [0.01, 0], 790, dt=0), "not an equilibrium: state 1"),
        (lambda: gs.linearize(levitation, [0.01, 0], 800, dt=0.1), "next state"),
        (lambda: gs.linearize(levitation, [0.01, 0], 800), "dt is missing"),
        (lambda: gs.linearize(lambda x, u: np.sqrt(x) - u, 0, 0, dt=0), "no finite derivative"),
        (lambda: gs.Cost.bryson(0, 1), "max_state is 0"),
    ],
)
def test_refusals(call, message):
    with pytest.raises(gs.InputError, match=message):
        call()

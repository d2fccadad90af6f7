"""Stacks: one gain for each of many plants. Large stacks have one shape, as each shape compiles."""

import json
import pickle
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.io import savemat
from support import UNIT, error, exact_optimum, random_problem, riccati, seeds, time_bases

import gainsmith as gs
from gainsmith.api import full_state
from gainsmith.api.stack_design import SPECIALISED_FROM
from gainsmith.api.stack_result import ARRAYS
from gainsmith.cli.main import main

STATES, INPUTS = 3, 2
SMALL, LARGE = 17, SPECIALISED_FROM + 25  # The large one ends with a chunk of one plant.
SAMPLE = Path(__file__).parent / "data" / "saved" / "v1-stack.npz"
sizes = pytest.mark.parametrize("count", [SMALL, LARGE], ids=["small", "specialised"])


def problems(count, seed=0):
    """Return stacks of A, B, Q, R and N."""
    rng = np.random.default_rng(seed)
    each = [random_problem(rng, STATES, INPUTS) for _ in range(count)]
    return [np.array(part) for part in zip(*each, strict=True)]


def design(A, B, *weights, dt=1, initial=None, **options):
    cost = gs.Cost(*weights, initial=initial) if weights else UNIT
    return gs.design(gs.Plant(A, B, dt=dt), cost, **options)


def assert_optimal(result, parts, dt, discount=1.0):
    """Compare about twenty solved plants, the last among them, with SciPy."""
    for index in np.flatnonzero(result.status == 0)[:: -1 - len(result) // 20]:
        K, P = riccati(*(x[index] if x.ndim == 3 else x for x in parts), dt, discount)
        assert error(result.K[index], K) < 1e-7
        assert error(result.P[index], P) < 1e-7


def assert_same(found, expected):
    for name in ARRAYS:
        np.testing.assert_array_equal(getattr(found, name), getattr(expected, name), strict=True)
    assert found.messages == expected.messages


def cut_off(A, B, index):
    """Give a plant an unstable mode, in either time base, that no input reaches."""
    A[index, 0], B[index, 0] = [2.0, 0.0, 0.0], 0.0


@sizes
@time_bases
@pytest.mark.parametrize("own", ["AB", "ABQRN", "A", "B", "Q", "R", "N"])
def test_gains_match_scipy_whatever_is_shared(count, dt, own):
    parts = problems(count)
    if own != "ABQRN":  # Weights that stay definite however they are mixed.
        parts[2:] = parts[2] + np.eye(STATES), parts[3] + np.eye(INPUTS), 0.01 * parts[4]
    parts = [x if name in own else x[0] for name, x in zip("ABQRN", parts, strict=True)]
    result = design(*parts, dt=dt)
    assert result.K.shape == (count, INPUTS, STATES)
    assert result.stable.all()
    assert (result.status == gs.Status.SOLVED).all()
    assert result.cost == pytest.approx(np.trace(result.P, axis1=1, axis2=2))
    assert (result.gap_bound <= 1e-6 * result.cost).all()
    assert_optimal(result, parts, dt)


def test_a_stack_of_one_keeps_its_own_weights():
    parts = problems(1)
    assert_optimal(design(*parts), parts, 1)


@sizes
@time_bases
def test_a_discount_may_leave_loops_unstable(count, dt):
    parts = problems(count)
    parts[1] *= 0.1
    result = design(*parts, dt=dt, discount=0.2)
    assert_optimal(result, parts, dt, 0.2)
    growth = np.abs(result.poles) - 1.0 if dt else result.poles.real
    assert (result.stable == (growth.max(1) < 0.0)).all()
    assert 0 < result.stable.sum() < count


@sizes
def test_each_plant_may_have_its_own_initial_state(count):
    A, B, moments, _, _ = problems(count)
    moments[[2, -1]] *= -1.0
    result = design(A, B, 1, 1, initial=moments, on_failure="return")
    assert result.failed.tolist() == [2, count - 1]
    expected = np.einsum("kij,kij->k", result.P, moments)
    assert result.cost == pytest.approx(expected, nan_ok=True)
    shared = design(A, B, 1, 1, initial=[1, 2, 3])
    assert shared.cost == pytest.approx(np.einsum("kii,i->k", shared.P, [1, 2, 3]))


@sizes
@time_bases
def test_no_ordinary_plant_needs_the_single_plant_path(count, dt, monkeypatch):
    calls, solve = [], full_state.solve
    monkeypatch.setattr(full_state, "solve", lambda *given: calls.append(1) or solve(*given))
    design(*problems(count), dt=dt)
    assert not calls


@time_bases
@pytest.mark.parametrize(("n", "m"), [(1, 1), (2, 5), (17, 4), (40, 20), (65, 30)])
def test_small_stacks_of_any_shape(n, m, dt):
    rng = np.random.default_rng(n)
    parts = [np.array(x) for x in zip(*(random_problem(rng, n, m) for _ in range(3)), strict=True)]
    assert_optimal(design(*parts, dt=dt), parts, dt)


@time_bases
@pytest.mark.parametrize("reach", [3e-3, 1e-5])
def test_barely_controllable_plants_are_solved_in_lockstep(dt, reach, monkeypatch):
    A, B, *weights = problems(8)
    cut_off(A, B, slice(None))
    B[:, 0] = reach
    turn = np.linalg.qr(np.random.default_rng(1).normal(size=A.shape))[0]
    parts = turn @ A @ turn.mT, turn @ B, *weights
    monkeypatch.setattr(full_state, "solve", lambda *given: pytest.fail("a plant was left"))
    result = design(*(np.tile(x, (SPECIALISED_FROM // 8, 1, 1)) for x in parts), dt=dt)
    assert result.cost.min() > reach**-2
    for index in range(8):
        K, P = exact_optimum(*(x[index] for x in parts), dt, result.K[index])
        assert error(result.K[index], K) < 1e-7
        assert abs(result.cost[index] - np.trace(P)) <= result.gap_bound[index]


@time_bases
def test_a_change_of_basis_for_one_plant_leaves_shared_matrices_whole(dt):
    A, B, Q, R, N = problems(LARGE)
    A[::50, 0], B[0, 0] = [2.0, 1e-4, 0.0], 0.0
    turn = np.linalg.qr(np.random.default_rng(1).normal(size=A[0].shape))[0]
    parts = turn @ A @ turn.T, turn @ B[0], Q[0], R[0], N[0]
    result = design(*parts, dt=dt, initial=Q[1])
    assert result.cost[::50].min() > 1e6
    assert (result.gap_bound <= 1e-6 * result.cost).all()
    for index in range(1, 24):
        assert error(result.K[index], riccati(parts[0][index], *parts[1:], dt)[0]) < 1e-7


@sizes
@time_bases
def test_failures_are_named_and_spoil_no_other_plant(count, dt):
    A, B, Q, R, _ = parts = problems(count)
    cut_off(A, B, 1)
    A[3, 1, 1], B[4, 0, 0], Q[9, 2, 2] = np.nan, np.inf, np.nan
    Q[10, 0, 1] += 1.0
    R[-1] = -1e3 * np.eye(INPUTS)
    failed = [1, 3, 4, 9, 10, count - 1]
    with pytest.raises(gs.InputError, match=f"index {', '.join(map(str, failed))}\\.") as caught:
        design(*parts, dt=dt)
    result = design(*parts, dt=dt, on_failure="return")
    assert_same(pickle.loads(pickle.dumps(caught.value)).best, result)
    assert result.failed.tolist() == list(result.messages) == failed
    assert result.status[failed[:5]].tolist() == [gs.Status.INFEASIBLE] + [gs.Status.INVALID] * 4
    assert "A[1, 1] is NaN" in result.messages[3]
    assert "Q is not symmetric" in result.messages[10]
    for values in (result.K, result.P, result.cost, result.gap_bound, result.poles):
        assert np.isnan(values[failed]).all()
        assert np.isfinite(np.delete(values, failed, 0)).all()
    assert np.flatnonzero(~result.stable).tolist() == failed
    assert_optimal(result, parts, dt)


def test_unstabilisable_plants_are_infeasible_and_all_listed():
    A, B = problems(LARGE)[:2]
    cut_off(A, B, planted := list(range(5, LARGE, 80)))
    with pytest.raises(gs.InfeasibleError, match=r"13 of 1,025 .* 5, 85, .*, \.\.\.") as caught:
        design(A, B)
    assert caught.value.best.failed.tolist() == planted


@pytest.mark.parametrize("value", [np.nan, np.inf, 1e200])
def test_whole_chunks_may_be_invalid(value):
    A, B = problems(LARGE)[:2]
    A[:200] = value
    result = design(A, B, on_failure="return")
    assert result.status.tolist() == [gs.Status.INVALID] * 200 + [0] * (LARGE - 200)


@sizes
def test_the_result_does_not_depend_on_how_work_is_shared(count):
    parts = problems(count)
    cut_off(*parts[:2], count - 3)
    before = [x.copy() for x in parts]
    alone = design(*parts, threads=1, on_failure="return")
    assert_same(design(*parts, threads=3, on_failure="return"), alone)
    with ThreadPoolExecutor(2) as pool:
        assert_same(design(*parts, executor=pool, on_failure="return"), alone)
    assert all(map(np.array_equal, parts, before))


def test_any_real_type_and_layout_will_do():
    A, B = problems(LARGE)[:2]
    A, B = np.asfortranarray(A, np.float32), np.rint(9 * B).astype(int)[::-1]
    assert_same(design(A, B), design(A.tolist(), B.astype(float)))


def test_files_in_and_files_out(tmp_path):
    A, B = problems(LARGE)[:2]
    np.save(tmp_path / "A.npy", A)
    plant = gs.Plant(np.load(tmp_path / "A.npy", mmap_mode="r"), B, dt=1)
    assert isinstance(plant.A, np.memmap)
    seen, expected = [], design(A, B)
    result = gs.design(plant, UNIT, out=tmp_path / "gains", progress=seen.append)
    assert isinstance(result.K, np.memmap)
    assert seen[-1].done == 1.0
    with pytest.raises(gs.InputError, match="no earlier result"):
        gs.design(plant, UNIT, out=tmp_path / "gains")
    for name in ARRAYS:
        assert np.array_equal(np.load(tmp_path / "gains" / f"{name}.npy"), getattr(expected, name))


def test_a_refused_call_writes_nothing(tmp_path):
    A, B = problems(SMALL)[:2]
    with pytest.raises(gs.InputError, match="progress"):
        design(A, B, out=tmp_path, progress="yes")
    (earlier := tmp_path / "cost.npy").touch()
    with pytest.raises(gs.InputError, match=r"cost\.npy exists"):
        design(A, B, out=tmp_path)
    assert list(tmp_path.iterdir()) == [earlier]


def test_an_interrupted_run_claims_only_the_plants_that_it_solved(tmp_path):
    def interrupt(progress):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        design(*problems(LARGE)[:2], out=tmp_path, threads=1, progress=interrupt)
    status, K = np.load(tmp_path / "status.npy"), np.load(tmp_path / "K.npy")
    assert set(status) == {gs.Status.SOLVED, gs.Status.NOT_FOUND}
    assert ((status == 0) == K.any((1, 2))).all()


def test_save_and_load(tmp_path):
    A, B, Q, _, N = problems(SMALL)
    cut_off(A, B, 6)
    result = design(A, B, Q, 2, 0.01 * N[0], dt=0.1, discount=0.9, on_failure="return")
    result.save(tmp_path / "r.npz")
    loaded = gs.load(tmp_path / "r.npz")
    assert_same(loaded, result)
    assert (loaded.dt, loaded.discount, repr(loaded)) == (0.1, 0.9, repr(result))
    np.testing.assert_equal(loaded.problem, result.problem)
    np.testing.assert_array_equal(loaded.poles, result.poles)
    with pytest.raises(gs.InputError, match=r"saved as \.npz"):
        result.save(tmp_path / "r.json")


@pytest.mark.parametrize("change", [{"status": np.zeros(2, np.int8)}, {"K": 1.0}, {"A": np.eye(5)}])
def test_a_damaged_file_is_refused(tmp_path, change):
    with np.load(SAMPLE) as saved:
        np.savez(tmp_path / "r.npz", **dict(saved) | change)
    with pytest.raises(gs.InputError, match="damaged"):
        gs.load(tmp_path / "r.npz")


def test_the_first_format_still_opens():
    result = gs.load(SAMPLE)
    assert result.status.tolist() == [0, 0, gs.Status.INFEASIBLE]
    assert list(result.messages) == [2]
    assert result.K[0, 0] == pytest.approx([1.0, np.sqrt(3.0)])
    assert (result.poles[:2].real < 0.0).all()


@pytest.fixture
def run(tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return lambda line: (main(line.split()), *capsys.readouterr())


def test_the_command_line_takes_a_file_or_matrices(run):
    A, B = problems(SMALL)[:2]
    expected = design(A, B)
    np.savez("p.npz", A=A, B=B, Q=1, R=1, dt=1)
    Path("p.json").write_text(json.dumps({"A": A.tolist(), "B": B.tolist(), "Q": 1, "R": 1}))
    np.save("a.npy", A)
    np.save("b.npy", B)
    code, out, _ = run("design p.npz -o r.npz")
    assert code == 0
    assert "17 of 17 plants" in out
    assert_same(gs.load("r.npz"), expected)
    assert json.loads(run("design p.json --dt 1 --json")[1])["K"] == expected.K.tolist()
    assert run("design --A a.npy --B b.npy --Q 1 --R 1 --dt 1 -o gains")[0] == 0
    assert np.array_equal(np.load("gains/K.npy"), expected.K)


def test_the_command_line_saves_the_rest_when_a_plant_fails(run):
    A, B = problems(SMALL)[:2]
    cut_off(A, B, 11)
    np.savez("p.npz", A=A, B=B, Q=1, R=1, dt=1)
    code, out, err = run("design p.npz -o r.npz")
    assert code == gs.InfeasibleError.exit_code
    assert "16 of 17 plants" in out
    assert "at index 11" in err
    assert gs.load("r.npz").failed.tolist() == [11]
    code, out, _ = run("design p.npz --on-failure return --json")
    assert (code, json.loads(out)["failed"]) == (0, [11])


@pytest.mark.parametrize("option", ["-o r.json", "--report r.html", "--margin 0.1", "--starts 2"])
def test_the_command_line_refuses_what_a_stack_lacks(run, option):
    A, B = problems(2)[:2]
    np.savez("p.npz", A=A, B=B, Q=1, R=1, dt=1)
    code, _, err = run(f"design p.npz {option}")
    assert code == gs.InputError.exit_code
    assert "a stack" in err


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"structure": gs.OutputFeedback()}, "a stack gets"),
        ({"margin": 0.1}, "a stack gets"),
        ({"sample_time": 0.1}, "a stack gets"),
        ({"start": np.zeros((INPUTS, STATES))}, "a stack gets"),
        ({"method": "gradient"}, "a stack gets"),
        ({"max_steps": 5}, "a stack gets"),
        ({"on_failure": "ignore"}, "on_failure"),
        ({"threads": 0}, "threads"),
        ({"threads": 2, "executor": ThreadPoolExecutor(1)}, "threads or executor"),
        ({"discount": 2}, "discount"),
        ({"out": np.empty(3)}, "path of a folder"),
    ],
)
def test_options_that_do_not_apply_are_refused(options, message):
    with pytest.raises(gs.InputError, match=message):
        design(*problems(2)[:2], **options)


def test_malformed_stacks_are_refused():
    A, B, Q, R, _ = problems(4)
    for message, call in [
        ("numbers of plants differ", lambda: design(A, B[:3])),
        ("numbers of plants differ", lambda: design(A, B, Q[:3], R)),
        ("Q has shape", lambda: design(A, B, R, R)),
        ("Q has shape", lambda: design(A, B, Q[:, :1], R)),
        ("A has shape", lambda: design(A[:0], B[:0])),
        ("real matrices", lambda: design(1j * A, B)),
        ("masked", lambda: design(np.ma.masked_less(A, 0.0), B)),
        ("full state", lambda: gs.Plant(A, B, np.eye(STATES), dt=1)),
        ("for a stack", lambda: design(A[0], B[0], threads=2)),
        ("stack", lambda: gs.dlqr(A, B, 1, 1)),
        ("stack", lambda: gs.check(gs.Plant(A, B, dt=1), B[0].T)),
    ]:
        with pytest.raises(gs.InputError, match=message):
            call()


@pytest.mark.filterwarnings("ignore:the optimum at discount")
@settings(max_examples=10)
@given(seeds, st.sampled_from([0, 1]), st.floats(0.5, 1.0), st.floats(0.0, 3.0))
def test_a_plant_gets_the_same_gain_in_a_stack_as_alone_in_any_units(seed, dt, discount, decades):
    rng = np.random.default_rng(seed)
    A, B, Q, R, N = problems(8, seed)
    units = 10.0 ** rng.uniform(-decades, decades, (STATES, 1))
    parts = units * A / units.T, units * B, Q / (units * units.T), R, N / units
    many = (np.tile(x, (SPECIALISED_FROM // 8, 1, 1)) for x in parts)
    result = design(*many, dt=dt, discount=discount)
    for index in range(8):
        alone = design(*(x[index] for x in parts), dt=dt, discount=discount)
        assert error(result.K[index] * units.T, alone.K * units.T) < 1e-6
        assert result.cost[index] == pytest.approx(alone.cost, rel=1e-6)


def test_a_weight_on_the_outputs_serves_a_stack(run):
    A, B = problems(3)[:2]
    np.savez("p.npz", A=A, B=B, Qy=2, R=1, dt=1)
    costs = json.loads(run("design p.npz --json")[1])["cost"]
    plants = [gs.Plant(a, b, dt=1) for a, b in zip(A, B, strict=True)]
    alone = [gs.design(x, gs.Cost.of_outputs(x, 2, 1)).cost for x in plants]
    np.testing.assert_allclose(costs, alone, rtol=1e-8)


@pytest.mark.parametrize("command", ["check r.npz", "export r.npz --c c"])
def test_other_commands_refuse_a_saved_stack(run, command):
    design(*problems(2)[:2]).save("r.npz")
    code, _, err = run(command)
    assert (code, "stack" in err) == (gs.InputError.exit_code, True)


def test_stack_files_that_could_be_misread_name_the_cause(run):
    A, B = problems(5)[:2]
    plain = {"A": np.moveaxis(A, 0, -1), "Q": 1, "R": 1, "dt": 1}
    savemat("squeezed.mat", plain | {"B": B[:, :, 0].T})
    savemat("shared.mat", plain | {"B": B[:, :, 0].T, "R": np.ones(5)})
    np.savez("axes.npz", B=B[0], **plain)
    np.savez("sensed.npz", **plain | {"A": A, "B": B, "C": np.eye(STATES)})
    np.savez("notes.npz", **plain | {"A": A, "B": B, "notes": {"by": "me"}})
    np.save("cut.npy", A)
    Path("cut.npy").write_bytes(Path("cut.npy").read_bytes()[:-8])
    Path("gap.json").write_text(json.dumps(plain | {"A": [[[1]], [[None]]], "B": 1}))
    for line, code, text in [
        ("squeezed.mat", 2, "3-by-1-by-5"),
        ("shared.mat", 0, "each K 5 by 3"),
        ("axes.npz", 2, "(3, 3, 5); expected square matrices, counted by the first axis"),
        ("sensed.npz", 2, "takes no C"),
        ("notes.npz", 0, "ignoring 'notes'"),
        ("notes.npz --A cut.npy", 2, "cut short"),
        ("notes.npz --A axes.npz", 2, "takes a .csv or .npy file"),
        ("notes.npz --Q 1,000,1", 2, "decimals or thousands"),
        ("gap.json", 2, "A[1, 0, 0] is None"),
    ]:
        found, out, err = run(f"design {line}")
        assert (found, text in out + err) == (code, True), err

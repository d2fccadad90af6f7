"""`device="cuda"`: each test runs on a stand-in, and on a real GPU if there is one."""

import json
import sys
from importlib.util import find_spec
from types import SimpleNamespace

import gpu_stand_in
import numpy as np
import pytest
from support import UNIT, error, exact_optimum, random_problem, riccati, time_bases

import gainsmith as gs
from gainsmith.api import full_state, gpu_kernels, stack_design
from gainsmith.cli.main import main
from gainsmith.linalg import threads
from gainsmith.problem.device import open_gpu

needs_extra = pytest.mark.skipif(
    not find_spec("numba_cuda"), reason="the cuda extra is not installed"
)


@pytest.fixture
def stand_in(monkeypatch):
    for name, module in gpu_stand_in.modules().items():
        monkeypatch.setitem(sys.modules, name, module)
    gpu_stand_in.downloads.clear()
    gpu_kernels._compiled.cache_clear()
    return open_gpu().xp


@pytest.fixture(params=["stand-in", "real"])
def xp(request):
    if request.param == "stand-in":
        return request.getfixturevalue("stand_in")
    gpu_kernels._compiled.cache_clear()
    try:
        return open_gpu().xp
    except gs.InputError:
        pytest.skip("there is no GPU")


@pytest.fixture
def no_cpu(monkeypatch):
    monkeypatch.setattr(full_state, "solve", lambda *given: pytest.fail("a plant went to the CPU"))


def problems(count, n, m):
    rng = np.random.default_rng(n)
    each = [random_problem(rng, n, m) for _ in range(count)]
    return [np.array(part) for part in zip(*each, strict=True)]


def design(A, B, *weights, dt=1, initial=None, **options):
    cost = gs.Cost(*weights or (1, 1), initial=initial)
    return gs.design(gs.Plant(A, B, dt=dt), cost, device="cuda", **options)


def barely_controllable(n):
    A, B, *weights = problems(1, n, 1)
    A[:, 0], B[:, 0] = 2.0 * np.eye(n)[0], 1e-4
    turn = np.linalg.qr(np.random.default_rng(1).normal(size=A.shape))[0]
    return turn @ A @ turn.mT, turn @ B, *weights


@time_bases
@pytest.mark.parametrize(
    ("count", "n", "m"),
    [(70, 2, 1), (3, 3, 4), (1, 9, 5), (2, 130, 40)],
    ids=["threads", "more inputs", "warp", "BLAS"],
)
def test_gains_match_scipy(xp, no_cpu, dt, count, n, m):
    parts = problems(count, n, m)
    result = design(*parts, dt=dt, discount=0.9)
    assert isinstance(result.K, np.ndarray)
    for index in range(count):
        K, P = riccati(*(x[index] for x in parts), dt, 0.9)
        assert error(result.K[index], K) < 1e-7
        assert abs(result.cost[index] - np.trace(P)) <= result.gap_bound[index] < 1e-6 * np.trace(P)


@pytest.mark.parametrize(("n", "dt"), [(3, 0), (3, 1), (7, 0)])
def test_a_barely_controllable_plant_stays_on_the_gpu(xp, no_cpu, n, dt):
    parts = barely_controllable(n)
    result = design(*parts, dt=dt)
    K, P = exact_optimum(*(x[0] for x in parts), dt, result.K[0])
    assert result.cost[0] > 1e8
    assert error(result.K[0], K) < 1e-7
    assert abs(result.cost[0] - np.trace(P)) <= result.gap_bound[0]


def test_a_warp_takes_plants_in_turn_when_they_outgrow_shared_memory(xp, no_cpu, monkeypatch):
    monkeypatch.setattr(gpu_kernels, "_SHARED_BYTES", 0)
    if xp.ndarray is gpu_stand_in.DeviceArray:
        monkeypatch.setattr(gpu_kernels, "_POOL_BYTES", 1)
        monkeypatch.setattr(gpu_kernels, "_FEWEST_BLOCKS", 1)
    parts = problems(2, 7, 3)
    result = design(*parts)
    for index in range(2):
        assert error(result.K[index], riccati(*(x[index] for x in parts), 1)[0]) < 1e-7


def test_the_stand_in_sees_a_missing_barrier(stand_in, monkeypatch):
    sound = threads.in_a_warp
    monkeypatch.setattr(threads, "in_a_warp", lambda *given: sound(*given) | {"sync": lambda: None})
    with pytest.raises(AssertionError, match="race"):
        design(*problems(1, 7, 1))


def test_device_arrays_in_give_device_arrays_out(xp, tmp_path, monkeypatch):
    monkeypatch.setattr(stack_design, "_GPU_CHUNK_NUMBERS", 100)  # Three chunks.
    A, B, moments, _, _ = problems(25, 2, 1)
    A[3], B[3] = np.diag([2.0, 0.5]), [[0.0], [1.0]]
    A[12, 0, 0], moments[24] = np.nan, -np.eye(2)
    A = A.astype(np.float32)
    given = [xp.asarray(x) for x in (A, B, moments)]
    result = design(*given[:2], initial=given[2], on_failure="return")
    expected = gs.design(gs.Plant(A, B, dt=1), gs.Cost(1, 1, initial=moments), on_failure="return")
    assert isinstance(result.K, xp.ndarray)
    assert (result.failed.tolist(), result.messages) == ([3, 12, 24], expected.messages)
    np.testing.assert_array_equal(given[0].get(), A)
    np.testing.assert_allclose(result.poles, expected.poles, atol=1e-7)
    result.save(tmp_path / "r.npz")
    on_disk = design(*given[:2], initial=given[2], on_failure="return", out=tmp_path / "out")
    for name in ("K", "P", "cost", "stable", "status"):
        for other in (gs.load(tmp_path / "r.npz"), on_disk):
            np.testing.assert_allclose(getattr(other, name), getattr(expected, name), rtol=1e-7)
    with pytest.raises(gs.InputError, match="3 of 25 plants failed"):
        design(*given[:2], initial=given[2])
    with pytest.raises(gs.InputError, match="A is on a GPU; pass device='cuda'"):
        gs.design(gs.Plant(*given[:2], dt=1), UNIT)


def test_a_stack_on_the_gpu_does_not_pass_through_the_host(stand_in):
    A, B = problems(100, 2, 1)[:2]
    result = design(stand_in.asarray(A), stand_in.asarray(B))
    assert sum(gpu_stand_in.downloads) <= 9 * (4 + 2)  # The sample that sets the units.
    assert result.stable.all()


@time_bases
@pytest.mark.parametrize("discount", [1.0, 0.95])
def test_one_large_plant(xp, no_cpu, dt, discount):
    A, B, Q, R, N = (x[0] for x in problems(1, 60, 15))
    units = 10.0 ** np.random.default_rng(0).uniform(-3, 3, (60, 1))
    scaled = xp.asarray(units * A / units.T), units * B, Q / (units * units.T), R, N / units
    result = design(*scaled, dt=dt, discount=discount, initial=units.ravel() ** 2)
    K, P = riccati(A, B, Q, R, N, dt, discount)
    assert error(result.K * units.T, K) < 1e-8
    assert abs(result.cost - np.trace(P)) <= result.check.gap_bound < 1e-6 * result.cost
    assert result.check.residual < 1e-10
    assert result.history[-1].cost == pytest.approx(result.cost)
    assert result.stable


def test_one_plant_gets_the_warnings_and_refusals_of_the_cpu(xp):
    with pytest.warns(gs.GainsmithWarning, match="Q does not see it"):
        assert design(np.diag([2.0, 0.5]), [1, 1], [0, 1], 1).stable
    with pytest.raises(gs.InfeasibleError, match="eigenvalue 2"):
        design(np.diag([2.0, 0.5]), [0, 1])
    with pytest.raises(gs.InfeasibleError):
        design(np.diag([0.2, 0.5]), [1, 1], 1, -50)


def test_the_command_line(xp, no_cpu, tmp_path, capsys):
    A, B = problems(3, 2, 1)[:2]
    np.savez(tmp_path / "p.npz", A=A, B=B, Q=1, R=1, dt=0)
    assert main(["design", str(tmp_path / "p.npz"), "--device", "cuda", "--json"]) == 0
    K = riccati(A[2], B[2], np.eye(2), np.eye(1), np.zeros((2, 1)), 0)[0]
    assert error(json.loads(capsys.readouterr().out)["K"][2], K) < 1e-7


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"device": "gpu"}, "expected one of 'cpu', 'cuda'"),
        ({"structure": gs.OutputFeedback()}, "a GPU gets"),
        ({"start": [[1.0]]}, "a GPU gets"),
    ],
)
def test_what_a_gpu_does_not_do_is_refused(options, message):
    with pytest.raises(gs.InputError, match=message):
        gs.design(gs.Plant(1, 1, dt=0), UNIT, **{"device": "cuda"} | options)


def test_what_is_missing_is_named(stand_in, monkeypatch):
    def no_driver():
        raise RuntimeError("cudaErrorInsufficientDriver")

    def full(*given):
        raise MemoryError("out of memory")

    with pytest.raises(gs.InputError, match="threads and executor are for device='cpu'"):
        design(*problems(2, 2, 1), threads=2)
    monkeypatch.setattr(stand_in, "ascontiguousarray", full)
    for given in (problems(2, 2, 1), (1, 1)):
        with pytest.raises(gs.InputError, match="the GPU's memory is full"):
            design(*given)
    monkeypatch.setattr(stand_in.cuda.runtime, "getDeviceCount", no_driver)
    with pytest.raises(gs.InputError, match=r"no GPU answers .* driver"):
        design(1, 1)
    for module in ("numba_cuda", "cupy"):
        monkeypatch.setitem(sys.modules, module, None)
        with pytest.raises(gs.InputError, match=r"pip install .* the `cuda` extra"):
            design(1, 1)


@needs_extra
def test_cupy_has_what_the_stand_in_has():
    import cupy

    for owner, names in ((cupy, "FUNCTIONS"), (cupy.ndarray, "METHODS"), (cupy.linalg, "LINALG")):
        assert all(hasattr(owner, name) for name in getattr(gpu_stand_in, names))


@needs_extra
@pytest.mark.parametrize(("n", "continuous"), [(2, True), (8, False), (30, True)])
def test_the_kernels_compile_without_a_gpu(n, continuous, monkeypatch):
    from numba import cuda, float64, types
    from numba.cuda import dispatcher

    device = SimpleNamespace(compute_capability=(9, 0))
    monkeypatch.setattr(dispatcher, "get_current_device", lambda: device)
    kernel, stack = gpu_kernels.build(cuda, n, 2, continuous), float64[:, :, ::1]
    groups = (stack, 6), (stack, 2), (float64[:, :, :, ::1], 4)
    signature = (float64[::1], *(types.UniTuple(*group) for group in groups))
    assembly = cuda.compile_ptx(kernel, signature[: kernel.__code__.co_argcount], cc=(9, 0))[0]
    assert ("bar.sync" in assembly, "ld.shared" in assembly) == (n > 2, n == 8)

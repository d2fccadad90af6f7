"""CuPy and Numba's CUDA interface on the CPU, strict where a GPU would be silently wrong.

Arrays refuse to mix with the host's. A warp is 32 Python threads, whose memory starts as NaN and
raises if two of them touch an entry between barriers and one of them writes.
"""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from types import SimpleNamespace

import numpy as np

from gainsmith.linalg.lanes import multiply_add

FUNCTIONS = (
    "ascontiguousarray",
    "empty",
    "eye",
    "flatnonzero",
    "isfinite",
    "matmul",
    "sqrt",
    "where",
    "zeros",
)
METHODS = ("all", "diagonal", "item", "max", "ravel", "reshape", "sum", "tolist")
LINALG = ("cholesky", "eigvalsh", "solve")
downloads = []
"""The size of each array that came to the host."""
_local = threading.local()


def _inside(value):
    if isinstance(value, np.ndarray):
        raise TypeError("a host array met a GPU array")
    if isinstance(value, tuple):
        return tuple(map(_inside, value))
    return value.memory if isinstance(value, DeviceArray) else value


def _lifted(function):
    def call(*given, **named):
        found = function(*_inside(given), **{name: _inside(x) for name, x in named.items()})
        return DeviceArray(found) if isinstance(found, np.ndarray | np.generic) else found

    return call


class DeviceArray(np.lib.mixins.NDArrayOperatorsMixin):
    __cuda_array_interface__ = None

    def __init__(self, memory):
        self.memory = memory = np.asarray(memory)
        self.shape, self.ndim, self.size = memory.shape, memory.ndim, memory.size
        self.dtype = memory.dtype

    def __getattr__(self, name):
        if name in ("T", "mT"):
            return DeviceArray(getattr(self.memory, name))
        if name in METHODS:
            return _lifted(getattr(self.memory, name))
        raise AttributeError(name)

    def __array__(self, *given, **named):
        raise TypeError("a GPU array was converted implicitly")

    def __array_ufunc__(self, ufunc, method, *given, **named):
        return _lifted(ufunc)(*given, **named)

    def __getitem__(self, index):
        return DeviceArray(self.memory[_inside(index)])

    def __setitem__(self, index, value):
        self.memory[_inside(index)] = _inside(value)

    def __len__(self):
        return len(self.memory)

    def __bool__(self):
        return bool(self.memory)

    def __float__(self):
        return float(self.memory)

    def get(self):
        downloads.append(self.size)
        return self.memory.copy()


def _asarray(value, dtype=None):
    if isinstance(value, DeviceArray):
        return DeviceArray(np.asarray(value.memory, dtype))
    return DeviceArray(np.array(value, dtype))


def _cholesky(matrix):
    """As in CuPy, a failure passes unseen unless errors are asked for."""
    return np.linalg.cholesky(matrix) if getattr(_local, "raising", False) else np.eye(len(matrix))


@contextmanager
def _errstate(*, linalg):
    _local.raising = linalg == "raise"
    yield
    _local.raising = False


class _Watched:
    """Memory that a warp shares."""

    def __init__(self, memory, visits=None):
        self.memory, self.shape = memory, memory.shape
        self.visits = np.full(memory.shape, None) if visits is None else visits

    def __len__(self):
        return len(self.memory)

    def _visit(self, index, writes):
        assert min(index) >= 0
        if self.visits[index] is None:
            self.visits[index] = {}
        visit = self.visits[index].setdefault(_local.phase, [set(), False])
        visit[0].add(_local.lane)
        visit[1] |= writes
        assert len(visit[0]) == 1 or not visit[1], "threads race for an entry"

    def __getitem__(self, index):
        if isinstance(index, int):
            return _Watched(self.memory[index], self.visits[index])
        self._visit(index, False)
        return self.memory[index]

    def __setitem__(self, index, value):
        self._visit(index, True)
        self.memory[index] = value


class _Cuda:
    fma = staticmethod(multiply_add)
    local = SimpleNamespace(array=lambda shape, dtype: np.full(shape, np.nan))
    threadIdx = property(lambda self: _local.thread)
    blockIdx = property(lambda self: _local.block)

    def __init__(self):
        self.shared = SimpleNamespace(array=self._shared)

    def as_cuda_array(self, array):
        assert array.memory.flags.c_contiguous
        assert array.dtype == np.float64
        return array.memory

    def jit(self, device=False, **options):
        def finish(function):
            if "sqrt" in function.__code__.co_names:  # Python's raises where a GPU gives NaN.
                function.__globals__["sqrt"] = np.sqrt
            return function if device else _Kernel(self, function)

        return finish

    def _shared(self, shape, dtype):
        _local.declared += 1
        key = _local.block.x, _local.declared
        return self.declared.setdefault(key, _Watched(np.full(shape, np.nan)))

    def syncthreads(self):
        _local.phase += 1
        self.barrier.wait()

    def shfl_sync(self, mask, value, source):
        _local.turn ^= 1
        self.passed[_local.turn, _local.lane] = value
        self.barrier.wait()
        return self.passed[_local.turn, source]

    def shfl_xor_sync(self, mask, value, distance):
        return self.shfl_sync(mask, value, _local.lane ^ distance)

    def launch(self, kernel, blocks, block, arguments):
        self.gridDim = SimpleNamespace(x=blocks)
        if isinstance(block, int):
            for index in range(blocks * block):
                _local.block, _local.thread = (SimpleNamespace(x=x) for x in divmod(index, block))
                kernel(*arguments)
            return
        assert block[0] * block[1] == 32
        self.barrier, self.passed, self.declared = (
            threading.Barrier(32, timeout=60),
            np.empty((2, 32)),
            {},
        )
        if len(arguments) > 3:
            pools = [_Watched(np.full_like(pool, np.nan)) for pool in arguments[3]]
            arguments = (*arguments[:3], pools)

        def run(lane):
            _local.lane, _local.phase, _local.turn = lane, 0, 0
            _local.thread = SimpleNamespace(x=lane % block[0], y=lane // block[0])
            try:
                for index in range(min(blocks, len(arguments[0]) + 1)):  # And one with no plant.
                    _local.block, _local.declared = SimpleNamespace(x=index), 0
                    with np.errstate(all="ignore"):
                        kernel(*arguments)
            except threading.BrokenBarrierError:
                return False
            except BaseException:
                self.barrier.abort()
                raise
            return True

        with ThreadPoolExecutor(32) as pool:
            assert all(list(pool.map(run, range(32)))), "threads wait at different barriers"


class _Kernel:
    def __init__(self, cuda, function):
        self.cuda, self.function = cuda, function

    def __getitem__(self, layout):
        return lambda *arguments: self.cuda.launch(self.function, *layout, arguments)


def modules():
    """Return what to put in `sys.modules`."""
    linalg = {name: getattr(np.linalg, name) for name in LINALG} | {"cholesky": _cholesky}
    runtime = SimpleNamespace(getDeviceCount=lambda: 1, deviceSynchronize=lambda: None)
    cupy = SimpleNamespace(
        asarray=_asarray,
        ndarray=DeviceArray,
        cuda=SimpleNamespace(runtime=runtime),
        linalg=SimpleNamespace(**{name: _lifted(function) for name, function in linalg.items()}),
        **{name: _lifted(getattr(np, name)) for name in FUNCTIONS},
    )
    cupyx = SimpleNamespace(errstate=_errstate)
    return {"cupy": cupy, "cupyx": cupyx, "numba_cuda": SimpleNamespace(), "numba.cuda": _Cuda()}

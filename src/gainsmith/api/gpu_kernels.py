"""The lockstep solver on a GPU: a thread for a small plant, a warp for a larger one, then BLAS."""

import math
from functools import cache
from typing import Any

import numpy as np

from gainsmith.api.lockstep import COUNTS, arrange, solve_plant
from gainsmith.linalg import threads, whole
from gainsmith.linalg.code_cache import source_digest
from gainsmith.linalg.retarget import retarget
from gainsmith.problem.device import Gpu

THREAD_UP_TO, WARP_UP_TO = 6, 128
"""The most states or inputs for each."""
_SHARED_BYTES = 48 * 1024  # What every CUDA device lets a block declare.
_LIKE_A, _LIKE_B, _LIKE_K, _LIKE_R = COUNTS
_THREADS = 64
_FEWEST_BLOCKS = 128  # Numba warns of a smaller grid.
_POOL_BYTES = 2**29

# `build` gives each kernel its own values of these.
cuda: Any = None
N, M, CONTINUOUS = 0, 0, False


def _by_threads(gaps: Any, given: Any, found: Any) -> None:
    a = cuda.local.array((_LIKE_A, N, N), np.float64)
    b = cuda.local.array((_LIKE_B, N, M), np.float64)
    k = cuda.local.array((_LIKE_K, M, N), np.float64)
    r = cuda.local.array((_LIKE_R, M, M), np.float64)
    index = cuda.blockIdx.x * _THREADS + cuda.threadIdx.x
    if index < len(gaps):
        gaps[index] = solve_plant(given, index, CONTINUOUS, found, arrange(a, b, k, r))[0]


def _by_warps(gaps: Any, given: Any, found: Any) -> None:
    a = cuda.shared.array((_LIKE_A, N, N), np.float64)
    b = cuda.shared.array((_LIKE_B, N, M), np.float64)
    k = cuda.shared.array((_LIKE_K, M, N), np.float64)
    r = cuda.shared.array((_LIKE_R, M, M), np.float64)
    _warp_loop(gaps, given, found, arrange(a, b, k, r))


def _by_warps_in_pools(gaps: Any, given: Any, found: Any, pools: Any) -> None:
    own = cuda.blockIdx.x
    _warp_loop(
        gaps, given, found, arrange(pools[0][own], pools[1][own], pools[2][own], pools[3][own])
    )


def _warp_loop(gaps: Any, given: Any, found: Any, matrices: Any) -> None:
    for index in range(cuda.blockIdx.x, len(gaps), cuda.gridDim.x):
        gap = solve_plant(given, index, CONTINUOUS, found, matrices)[0]
        if cuda.threadIdx.x == 0 and cuda.threadIdx.y == 0:
            gaps[index] = gap


def _room(n: int, m: int) -> tuple[tuple[tuple[int, ...], ...], int]:
    """Return the shapes of what `arrange` takes, and their size in bytes."""
    sizes = (n, n), (n, m), (m, n), (m, m)
    shapes = tuple((count, *size) for count, size in zip(COUNTS, sizes, strict=True))
    return shapes, 8 * sum(map(math.prod, shapes))


def build(compiler: Any, n: int, m: int, continuous: bool) -> Any:
    """Return the kernel for this shape as a Python function, whose callees are device functions."""
    # Inlining makes the shapes constants, so that a thread's loops unroll.
    finish, size = compiler.jit(device=True, forceinline=True), _room(n, m)[1]
    source: Any = _by_warps if size <= _SHARED_BYTES else _by_warps_in_pools
    source, kind = (
        (_by_threads, threads.alone) if max(n, m) <= THREAD_UP_TO else (source, threads.in_a_warp)
    )
    constants = {"cuda": compiler, "N": n, "M": m, "CONTINUOUS": continuous}
    return retarget(source, kind(compiler, finish) | constants, finish)


@cache
def _compiled(compiler: Any, n: int, m: int, continuous: bool) -> Any:
    kernel = build(compiler, n, m, continuous)
    kernel.__qualname__ += f"_{n}_{m}_{continuous}_{source_digest('api')}"  # It names the cache.
    try:
        return compiler.jit(cache=True)(kernel)
    except RuntimeError:  # No folder is writable.
        return compiler.jit(kernel)


def solve_all(gpu: Gpu, given: Any, continuous: bool, K: Any, P: Any, gaps: Any) -> None:
    """Solve row-major stacks of (A, B, Q, R, N', initial). A gap of 0 marks an unproved plant."""
    count, m, n = K.shape
    if max(n, m) > WARP_UP_TO:
        for index, (gap, _) in enumerate(solve_with_blas(gpu, given, continuous, K, P)):
            gaps[index] = gap
        return
    (shapes, size), arguments = _room(n, m), [given, (K, P)]
    block: Any = threads.WARP
    if max(n, m) <= THREAD_UP_TO:
        count, block = -(-count // _THREADS), _THREADS
    elif size > _SHARED_BYTES:
        count = max(min(count, _POOL_BYTES // size), _FEWEST_BLOCKS)
        arguments.append([gpu.xp.empty((count, *shape)) for shape in shapes])
    kernel, adopt = _compiled(gpu.cuda, n, m, continuous), gpu.cuda.as_cuda_array
    gpu.wait()  # The kernel's stream need not be CuPy's.
    kernel[max(count, _FEWEST_BLOCKS), block](
        adopt(gaps), *(tuple(map(adopt, x)) for x in arguments)
    )
    gpu.wait()


def solve_with_blas(gpu: Gpu, given: Any, continuous: bool, K: Any, P: Any) -> list[Any]:
    """Solve the plants one after another. Return the gap and the steps of each."""
    solve = retarget(solve_plant, whole.primitives(gpu.xp) | {"ATTEMPTS": 1})

    def wrapped(*stacks: Any) -> list[list[whole.Whole]]:
        return [[whole.Whole(matrix) for matrix in stack] for stack in stacks]

    _, m, n = K.shape
    matrices = arrange(*wrapped(*map(gpu.xp.empty, _room(n, m)[0])))
    given, found = wrapped(*given), wrapped(K, P)
    with gpu.raising(), np.errstate(all="ignore"):
        return [solve(given, index, continuous, found, matrices) for index in range(len(K))]

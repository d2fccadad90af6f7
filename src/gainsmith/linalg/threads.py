"""The primitives of `entries` for CUDA kernels: a thread for each plant, or a warp."""

from typing import Any

import numpy as np

WARP = (8, 4)
"""A warp's threads, across and down. Entry (i, j) belongs to thread (j % 8, i % 4) of a block."""
_ACROSS, _DOWN = WARP
_EVERY_THREAD = 0xFFFFFFFF


def alone(cuda: Any, finish: Any) -> dict[str, Any]:
    """Return what `retarget` needs for a thread that has a plant to itself."""

    def nought(matrix: Any) -> float:
        return np.float64(0.0)

    def multiply_add(a: float, b: float, c: float) -> float:
        return cuda.fma(a, b, c)

    return {"nought": finish(nought), "multiply_add": finish(multiply_add)}


def in_a_warp(cuda: Any, finish: Any) -> dict[str, Any]:
    """Return what `retarget` needs for a block of one warp that shares a plant."""

    def rows(matrix: Any) -> Any:
        return range(cuda.threadIdx.y, matrix.shape[0], _DOWN)

    def columns(matrix: Any) -> Any:
        return range(cuda.threadIdx.x, matrix.shape[1], _ACROSS)

    def columns_from(matrix: Any, first: int) -> Any:
        return range(first + ((cuda.threadIdx.x - first) & (_ACROSS - 1)), matrix.shape[1], _ACROSS)

    def diagonal(matrix: Any) -> Any:
        owns = cuda.threadIdx.x & (_DOWN - 1) == cuda.threadIdx.y
        return range(cuda.threadIdx.x, matrix.shape[0] if owns else 0, _ACROSS)

    def sync() -> None:
        cuda.syncthreads()

    # Threads branch on these numbers between barriers, so all take the first thread's, to the bit.
    def total(part: float) -> float:
        for level in range(5):
            part += cuda.shfl_xor_sync(_EVERY_THREAD, part, 1 << level)
        return cuda.shfl_sync(_EVERY_THREAD, part, 0)

    def largest(part: float) -> float:
        for level in range(5):
            part = max(part, cuda.shfl_xor_sync(_EVERY_THREAD, part, 1 << level))
        return cuda.shfl_sync(_EVERY_THREAD, part, 0)

    own = rows, columns, columns_from, diagonal, sync, total, largest
    return alone(cuda, finish) | {function.__name__: finish(function) for function in own}

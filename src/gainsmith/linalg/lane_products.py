"""The lockstep solver's products: tiles for lanes, `product` for arrays, and entries for a GPU."""

from typing import Any

from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, overload

from gainsmith.linalg.dense import multiply, multiply_transposed, symmetrise
from gainsmith.linalg.entries import columns, rows, sync
from gainsmith.linalg.lanes import VECTOR, Block

_TILE = 4  # A tile's sums stay in registers.


def _emit_tile(
    builder: Any,
    kinds: Any,
    values: Any,
    tile: tuple[range, range],
    transposed: bool,
    symmetric: bool,
) -> None:
    (a, b, out), zero = kinds, VECTOR(None)
    places = [(i, j) for i in tile[0] for j in tile[1] if j >= i or not symmetric]
    sums = {place: cgutils.alloca_once_value(builder, zero) for place in places}

    def entry(operand: int, k: Any, stride: int, offset: int) -> Any:
        index = builder.add(builder.mul(k, k.type(stride)), k.type(offset))
        return builder.load(builder.gep(values[operand], [index], inbounds=True))

    with cgutils.for_range(builder, cgutils.intp_t(b.rows)) as loop:
        down, across = (1, a.columns) if transposed else (a.columns, 1)
        right = {j: entry(1, loop.index, b.columns, j) for j in tile[1]}
        left = {i: entry(0, loop.index, across, i * down) for i in tile[0]}
        for (i, j), total in sums.items():
            term = builder.fmul(left[i], right[j], flags=["contract"])
            builder.store(builder.fadd(builder.load(total), term, flags=["contract"]), total)
    for (i, j), total in sums.items():
        for row, column in {(i, j), (j, i)} if symmetric else {(i, j)}:
            offset = cgutils.intp_t(row * out.columns + column)
            builder.store(builder.load(total), builder.gep(values[2], [offset], inbounds=True))


def _product(transposed: bool, symmetric: bool) -> Any:
    def plainly(a: Any, b: Any, out: Any) -> Any:
        sync()
        for i in rows(out):
            for j in columns(out):
                row, column = (j, i) if symmetric and j < i else (i, j)
                value = 0.0
                for k in range(b.shape[0]):
                    value += (a[k, row] if transposed else a[row, k]) * b[k, column]
                out[i, j] = value
        sync()

    @intrinsic
    def tiled(typing_context: Any, a: Any, b: Any, out: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
            for i in range(0, out.rows, _TILE):
                for j in range(i * symmetric, out.columns, _TILE):
                    tile = range(out.rows)[i : i + _TILE], range(out.columns)[j : j + _TILE]
                    _emit_tile(builder, (a, b, out), values, tile, transposed, symmetric)

        return types.void(a, b, out), generate

    dense = multiply_transposed if transposed else multiply

    def choose(a: Any, b: Any, out: Any) -> Any:
        def by_tiles(a: Any, b: Any, out: Any) -> Any:
            tiled(a, b, out)

        def by_rows(a: Any, b: Any, out: Any) -> Any:
            dense(a, b, out, 1.0, 0.0)
            if symmetric:
                symmetrise(out)

        return by_tiles if isinstance(a, Block) else by_rows

    overload(
        plainly, jit_options={"no_cpython_wrapper": True, "no_cfunc_wrapper": True, "_nrt": False}
    )(choose)
    return plainly


times = _product(False, False)
"""`times(a, b, out)` sets `out = a b`."""
transposed_times = _product(True, False)
"""Sets `out = a' b`."""
symmetric_times = _product(True, True)
"""Sets `out = a' b`, which the caller knows to be symmetric."""

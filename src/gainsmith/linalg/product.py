"""Matrix products for compiled code: BLAS, or vector instructions where rows are short.

On small matrices BLAS spends longer on its arguments than on arithmetic, and Numba's loop
vectoriser never starts. One routine for each precision serves every size and layout.
"""

from typing import Any, NamedTuple

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from gainsmith.linalg.fortran import emit_call

_WIDTHS = range(1, 17)
_MAX_ROW_OPERATIONS = 64


class _Operands(NamedTuple):
    """The arguments of `out = factor op(a) b + keep out`. Strides count entries."""

    a: Any
    a_stride: Any
    b: Any
    b_stride: Any
    out: Any
    out_stride: Any
    rows: Any
    inner: Any
    columns: Any
    factor: Any
    keep: Any
    transposed: Any


def _emit_vector_rows(builder: Any, width: int, of: _Operands) -> None:
    vector = ir.VectorType(of.factor.type, width)
    zero, one = ir.Constant(vector, None), cgutils.intp_t(1)
    down = builder.select(of.transposed, one, of.a_stride)
    across = builder.select(of.transposed, of.a_stride, one)

    def spread(value: Any) -> Any:
        first = builder.insert_element(zero, value, cgutils.int32_t(0))
        lanes = ir.Constant(ir.VectorType(cgutils.int32_t, width), None)
        return builder.shuffle_vector(first, first, lanes)

    def row_of(data: Any, index: Any, stride: Any) -> Any:
        return builder.bitcast(builder.gep(data, [builder.mul(index, stride)]), vector.as_pointer())

    def add_product(scalar: Any, row: Any) -> None:
        product = builder.fmul(spread(scalar), builder.load(row, align=1), flags=["contract"])
        builder.store(builder.fadd(builder.load(total), product, flags=["contract"]), total)

    total = cgutils.alloca_once(builder, vector)
    with cgutils.for_range(builder, of.rows) as i:
        builder.store(zero, total)
        with cgutils.for_range(builder, of.inner) as k:
            offset = builder.add(builder.mul(i.index, down), builder.mul(k.index, across))
            add_product(
                builder.load(builder.gep(of.a, [offset])), row_of(of.b, k.index, of.b_stride)
            )
        builder.store(builder.fmul(spread(of.factor), builder.load(total)), total)
        target = row_of(of.out, i.index, of.out_stride)
        # As in BLAS, `keep = 0` ignores what the output held, even NaN.
        with builder.if_then(builder.fcmp_ordered("!=", of.keep, of.keep.type(0))):
            add_product(of.keep, target)
        builder.store(builder.load(total), target, align=1)


def _emit_gemm(builder: Any, routine: str, of: _Operands) -> None:
    # BLAS reads a row-major matrix as its transpose, so the operands change places.
    plain, transposed = (cgutils.intp_t(ord(letter)) for letter in "NT")
    forms = [plain, builder.select(of.transposed, transposed, plain)]
    sources = [of.factor, of.b, of.b_stride, of.a, of.a_stride]
    sizes = [of.columns, of.rows, of.inner]
    emit_call(builder, routine, [*forms, *sizes, *sources, of.keep, of.out, of.out_stride])


def _routine(module: Any, gemm: str, argument_types: list[Any]) -> Any:
    prototype = ir.FunctionType(ir.VoidType(), argument_types)
    function = cgutils.get_or_insert_function(module, prototype, f"gainsmith_product_{gemm}")
    if function.is_declaration:
        function.linkage = "linkonce_odr"
        function.attributes.add("noinline")
        function.attributes.add("optsize")  # Unrolling these loops only costs compile time.
        of = _Operands(*function.args)
        builder = ir.IRBuilder(function.append_basic_block())
        operations = builder.mul(of.rows, of.inner)
        few = builder.icmp_signed("<=", operations, cgutils.intp_t(_MAX_ROW_OPERATIONS))
        large = function.append_basic_block()
        by_width = builder.switch(builder.select(few, of.columns, cgutils.intp_t(0)), large)
        builder.position_at_end(large)
        _emit_gemm(builder, gemm, of)
        builder.ret_void()
        for width in _WIDTHS:
            builder.position_at_end(function.append_basic_block())
            by_width.add_case(width, builder.block)
            _emit_vector_rows(builder, width, of)
            builder.ret_void()
    return function


def _product(transposed: bool) -> Any:
    def define(typing_context: Any, a: Any, b: Any, out: Any, factor: Any, keep: Any) -> Any:
        if not a.dtype == b.dtype == out.dtype:
            return None

        def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
            arguments, shapes = [], []
            for kind, value in zip((a, b, out), values, strict=False):
                array = context.make_array(kind)(context, builder, value)
                stride = builder.extract_value(array.strides, 0)
                arguments += [
                    array.data,
                    builder.udiv(stride, stride.type(kind.dtype.bitwidth // 8)),
                ]
                shapes.append(cgutils.unpack_tuple(builder, array.shape))
            _, (inner, _), (rows, columns) = shapes
            arguments += [rows, inner, columns, *values[3:], cgutils.bool_t(transposed)]
            gemm = "sgemm" if out.dtype == types.float32 else "dgemm"
            builder.call(_routine(builder.module, gemm, [x.type for x in arguments]), arguments)

        return types.void(a, b, out, out.dtype, out.dtype), generate

    return intrinsic(define)


multiply = _product(transposed=False)
multiply_transposed = _product(transposed=True)

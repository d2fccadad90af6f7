"""Arithmetic on eight problems at once, for compiled code.

A *lanes* value holds one number from each problem, and a *block* is a matrix of them whose shape is
part of its type. Source that is written with `where` and `anyone` also runs on plain floats and
arrays, one problem at a time.
"""

import math
import operator
from fractions import Fraction
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import (
    intrinsic,
    lower_builtin,
    models,
    overload,
    overload_attribute,
    register_model,
    type_callable,
)

WIDTH = 8
VECTOR, _FLAGS = (ir.VectorType(kind, WIDTH) for kind in (ir.DoubleType(), ir.IntType(1)))
_CONTRACT = ["contract"]


class _Lanes(types.Type):
    pass


class _Mask(types.Type):
    pass


class Block(types.Type):
    """The type of a row-major matrix of lanes."""

    def __init__(self, rows: int, columns: int) -> None:
        self.rows, self.columns = rows, columns
        super().__init__(f"Block({rows}, {columns})")


LANES, MASK = _Lanes("Lanes"), _Mask("Mask")
for _kind, _stored in ((_Lanes, VECTOR), (_Mask, _FLAGS), (Block, VECTOR.as_pointer())):
    register_model(_kind)(lambda manager, kind, x=_stored: models.PrimitiveModel(manager, kind, x))


def where(condition: Any, chosen: Any, other: Any) -> Any:
    """Return `chosen` in the lanes where the condition holds, and `other` in the rest."""
    return chosen if condition else other


def anyone(condition: Any) -> bool:
    """Return whether the condition holds in any lane."""
    return bool(condition)


def multiply_add(a: Any, b: Any, c: Any) -> Any:
    """Return `a b + c`, rounded once."""
    return float(Fraction(a) * Fraction(b) + Fraction(c)) if math.isfinite(a * b + c) else math.nan


@overload(where)
def _scalar_where(condition: Any, chosen: Any, other: Any) -> Any:
    return where if isinstance(condition, types.Boolean) else None


@overload(anyone)
def _scalar_anyone(condition: Any) -> Any:
    return anyone if isinstance(condition, types.Boolean) else None


def _spread(context: Any, builder: Any, kind: Any, value: Any) -> Any:
    if kind in (LANES, MASK):
        return value
    value, zero = context.cast(builder, value, kind, types.float64), ir.Constant(VECTOR, None)
    first = builder.insert_element(zero, value, cgutils.int32_t(0))
    return builder.shuffle_vector(
        first, zero, ir.Constant(ir.VectorType(cgutils.int32_t, WIDTH), None)
    )


def _define(function: Any, arity: int, leader: Any, result: Any, emit: Any) -> None:
    """Teach Numba a function whose arguments include a `leader`. Numbers spread to every lane."""

    def typed(*given: Any) -> Any:
        fits = all(x in (LANES, MASK) or isinstance(x, types.Number) for x in given)
        return result if fits and leader in given else None

    typers = {1: lambda a: typed(a), 2: lambda a, b: typed(a, b), 3: lambda a, b, c: typed(a, b, c)}
    type_callable(function)(lambda context: typers[arity])

    def lowered(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        pairs = zip(signature.args, values, strict=True)
        return emit(builder, *(_spread(context, builder, kind, value) for kind, value in pairs))

    own = type(leader)
    patterns = [(own, *[types.Any] * (arity - 1)), *[(types.Number, own)] * (arity == 2)]
    for pattern in patterns:
        lower_builtin(function, *pattern)(lowered)


def _call(name: str) -> Any:
    def emit(builder: Any, *values: Any) -> Any:
        prototype = ir.FunctionType(VECTOR, [VECTOR] * len(values))
        routine = cgutils.get_or_insert_function(builder.module, prototype, f"llvm.{name}.v8f64")
        return builder.call(routine, values)

    return emit


for _name, _code in (("add", "fadd"), ("sub", "fsub"), ("mul", "fmul"), ("truediv", "fdiv")):
    for _form in (_name, f"i{_name}"):
        _define(
            getattr(operator, _form),
            2,
            LANES,
            LANES,
            lambda b, x, y, code=_code: getattr(b, code)(x, y, flags=_CONTRACT),
        )
for _name, _code in (("lt", "<"), ("le", "<="), ("gt", ">"), ("ge", ">=")):
    _define(
        getattr(operator, _name),
        2,
        LANES,
        MASK,
        lambda b, x, y, code=_code: b.fcmp_ordered(code, x, y),
    )
_define(operator.and_, 2, MASK, MASK, lambda b, x, y: b.and_(x, y))
_define(operator.or_, 2, MASK, MASK, lambda b, x, y: b.or_(x, y))
_define(operator.neg, 1, LANES, LANES, lambda b, x: b.fneg(x))
_define(abs, 1, LANES, LANES, _call("fabs"))
_define(math.sqrt, 1, LANES, LANES, _call("sqrt"))
_define(multiply_add, 3, LANES, LANES, _call("fma"))
type_callable(multiply_add)(lambda context: lambda a, b, c: a if a == types.float64 else None)
lower_builtin(multiply_add, *[types.float64] * 3)(lambda context, b, signature, x: b.fma(*x))
_define(where, 3, MASK, LANES, lambda b, flags, x, y: b.select(flags, x, y))
_define(
    anyone,
    1,
    MASK,
    types.boolean,
    lambda b, x: cgutils.is_not_null(b, b.bitcast(x, ir.IntType(WIDTH))),
)


@intrinsic
def blocks(typing_context: Any, count: Any, rows: Any, columns: Any) -> Any:
    """Return a tuple of blocks on the caller's stack. The sizes are the lengths of three tuples."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        made = [cgutils.alloca_once(builder, VECTOR, len(rows) * len(columns)) for _ in count]
        return context.make_tuple(builder, signature.return_type, made)

    kind = types.UniTuple(Block(len(rows), len(columns)), len(count))
    return kind(count, rows, columns), generate


@overload_attribute(Block, "shape")
def _shape(matrix: Any) -> Any:
    rows, columns = matrix.rows, matrix.columns

    def shape(matrix: Any) -> Any:
        return rows, columns

    return shape


def _address(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    kinds, place = signature.args[1], cgutils.unpack_tuple(builder, values[1])
    i, j = (
        context.cast(builder, x, kind, types.intp) for x, kind in zip(place, kinds, strict=True)
    )
    offset = builder.add(builder.mul(i, cgutils.intp_t(signature.args[0].columns)), j)
    return builder.gep(values[0], [offset], inbounds=True)


type_callable(operator.getitem)(
    lambda context: lambda a, index: LANES if isinstance(a, Block) else None
)
type_callable(operator.setitem)(
    lambda context: lambda a, index, x: types.void if isinstance(a, Block) else None
)


@lower_builtin(operator.getitem, Block, types.BaseTuple)
def _get(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    return builder.load(_address(context, builder, signature, values))


@lower_builtin(operator.setitem, Block, types.BaseTuple, types.Any)
def _set(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    value = _spread(context, builder, signature.args[2], values[2])
    builder.store(value, _address(context, builder, signature, values))
    return context.get_dummy_value()


@intrinsic
def numbers(typing_context: Any, matrix: Any) -> Any:
    """Return a pointer to a block's numbers: entry by entry, and within an entry lane by lane."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.bitcast(values[0], ir.DoubleType().as_pointer())

    return types.CPointer(types.float64)(matrix), generate

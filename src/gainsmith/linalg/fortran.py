"""Calls from compiled code into the BLAS and LAPACK that SciPy ships.

Numba's own `np.dot` cannot accumulate or work on a block, and a ctypes pointer cannot be
cached on disk. A symbol that is registered by name can do all three.
"""

from typing import Any

from llvmlite import binding, ir
from numba import types
from numba.core import cgutils
from numba.extending import get_cython_function_address, intrinsic

_BLAS = ("sgemm", "dgemm", "strmm", "dtrmm", "dtrsm")
_LAPACK = ("dpotrf", "dgebal", "dgees", "dsyev")


def register_routines() -> None:
    """Tell the linker where the routines are."""
    for module, names in (("cython_blas", _BLAS), ("cython_lapack", _LAPACK)):
        for name in names:
            address = get_cython_function_address(f"scipy.linalg.{module}", name)
            binding.add_symbol(f"gainsmith_{name}", address)


def emit_call(builder: Any, routine: str, arguments: list[Any]) -> None:
    """Emit a call that passes pointers as they are and every other value by reference."""

    def address(value: Any) -> Any:
        if isinstance(value.type, ir.IntType):
            # A character code travels as an int too: its low byte comes first.
            value = builder.trunc(value, cgutils.int32_t)
        if not isinstance(value.type, ir.PointerType):
            value = cgutils.alloca_once_value(builder, value)
        return builder.bitcast(value, cgutils.voidptr_t)

    prototype = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t] * len(arguments))
    function = cgutils.get_or_insert_function(builder.module, prototype, f"gainsmith_{routine}")
    builder.call(function, [address(value) for value in arguments])


@intrinsic(prefer_literal=True)
def call(typing_context: Any, routine: Any, arguments: Any) -> Any:
    """`call("dpotrf", (arguments...))` returns LAPACK's INFO, which the arguments leave out.

    A "?" in the name stands for the precision of the arrays.
    """
    if not isinstance(routine, types.StringLiteral):
        return None

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        passed = [
            context.make_array(kind)(context, builder, value).data
            if isinstance(kind, types.Array)
            else value
            for kind, value in zip(arguments, cgutils.unpack_tuple(builder, values[1]), strict=True)
        ]
        info = cgutils.alloca_once_value(builder, cgutils.int32_t(0))
        single = any(getattr(kind, "dtype", None) == types.float32 for kind in arguments)
        name = routine.literal_value.replace("?", "s" if single else "d")
        emit_call(builder, name, [*passed, info] if name in _LAPACK else passed)
        return builder.load(info)

    return types.int32(routine, arguments), generate

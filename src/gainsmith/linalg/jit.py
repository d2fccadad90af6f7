"""How gainsmith's functions are compiled.

Numba takes longer to import than most designs take to run, and much work needs none of it. So
these decorators leave it alone until a function is called or compiled.
"""

from collections.abc import Callable
from functools import partial, update_wrapper
from operator import attrgetter
from pkgutil import resolve_name
from typing import Any, TypeVar, cast

import numpy as np

Function = TypeVar("Function", bound=Callable[..., Any])

# Numba would compile a function once more for each literal True or False passed to it.
YES: Any = np.True_
NO: Any = np.False_

_OPTIONS: dict[str, Any] = {"error_model": "numpy", "no_cfunc_wrapper": True}
# Without reference counts a matrix view is free, which halves the time on small plants.
_KERNEL_OPTIONS = {**_OPTIONS, "no_cpython_wrapper": True, "_nrt": False}


class _Deferred:
    """Stands in for one of Numba's functions, which is made on first use."""

    __call__ = property(attrgetter("made"))  # A method would slow every call.

    def __init__(self, make: Callable[[], Any]) -> None:
        self._make = make

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        if name == "made":  # Of threads that race here, all keep the first one's.
            return vars(self).setdefault(name, self._make())
        return getattr(self.made, name)

    def __reduce__(self) -> str:
        return str(self.__qualname__)

    @property
    def _numba_type_(self) -> Any:
        from numba.core.registry import cpu_target

        made, context = self.made, cpu_target.typing_context
        context.refresh()  # Making it may have taught Numba something.
        return context.resolve_value_type(made)


def _compiled(function: Any, cached: bool, options: dict[str, Any]) -> Any:
    from numba import njit

    from gainsmith.linalg.code_cache import cache_for

    compiled = njit(**options)(function)
    if cached:
        compiled._cache = cache_for(function)
    return compiled


def _deferred(function: Function, cached: bool = False, **options: Any) -> Function:
    deferred = _Deferred(partial(_compiled, function, cached, options))
    return cast(Function, update_wrapper(deferred, function))


def entry(function: Function) -> Function:
    """Compile a function that Python calls, and cache it on disk."""
    return _deferred(function, cached=True, nogil=True, **_OPTIONS)


def kernel(function: Function) -> Function:
    """Compile a function that only compiled code calls. It cannot allocate."""
    return _deferred(function, **_KERNEL_OPTIONS)


def reduction(function: Function) -> Function:
    """Compile a kernel whose sums may be reordered, so that they vectorise."""
    return _deferred(function, fastmath={"reassoc", "contract"}, **_KERNEL_OPTIONS)


def allocating(function: Function) -> Function:
    """Compile a function that only compiled code calls, and that may allocate."""
    return _deferred(function, no_cpython_wrapper=True, **_OPTIONS)


def inlined(function: Function) -> Function:
    """Compile a function into each caller, which may then pass it functions and still be cached."""
    return _deferred(function, inline="always", nogil=True, **_OPTIONS)


def portable(function: Function) -> Function:
    """Let compiled code call a function that stays plain Python too. It cannot allocate."""
    from numba.extending import register_jitable

    return cast(Function, register_jitable(**_KERNEL_OPTIONS)(function))


def primitive(name: str) -> Any:
    """Return `module:name`, from a module that emits machine code and so must import Numba."""
    return _Deferred(partial(resolve_name, f"gainsmith.linalg.{name}"))

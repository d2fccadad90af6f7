"""How gainsmith's functions are compiled and cached."""

import hashlib
import sys
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, TypeVar, cast

import numpy as np
from numba import njit
from numba.core import event
from numba.extending import register_jitable

Function = TypeVar("Function", bound=Callable[..., Any])

# Numba would compile a function once more for each literal True or False passed to it.
YES: Any = np.True_
NO: Any = np.False_

_PACKAGE = Path(__file__).parent.parent
_SHARED_SOURCE = ("arrays.py", "linalg/*.py", "optim/schedule.py")

_ALSO_CALLS = {"sampled": ("policies",), "api": ("exact", "certify")}

_OPTIONS = {"error_model": "numpy", "no_cfunc_wrapper": True}
# Without reference counts a matrix view is free, which halves the time on small plants.
_KERNEL_OPTIONS = {**_OPTIONS, "no_cpython_wrapper": True, "_nrt": False}


def kernel(function: Function) -> Function:
    """Compile a function that only compiled code calls. It cannot allocate."""
    return cast(Function, njit(**_KERNEL_OPTIONS)(function))


def reduction(function: Function) -> Function:
    """Compile a kernel whose sums may be reordered, so that they vectorise."""
    return cast(Function, njit(fastmath={"reassoc", "contract"}, **_KERNEL_OPTIONS)(function))


def allocating(function: Function) -> Function:
    """Compile a function that only compiled code calls, and that may allocate."""
    return cast(Function, njit(no_cpython_wrapper=True, **_OPTIONS)(function))


def portable(function: Function) -> Function:
    """Let compiled code call a function that stays plain Python too. It cannot allocate."""
    return cast(Function, register_jitable(**_KERNEL_OPTIONS)(function))


def inlined(function: Function) -> Function:
    """Compile a function into each caller, which may then pass it functions and still be cached."""
    return cast(Function, njit(inline="always", nogil=True, **_OPTIONS)(function))


@cache
def _source_digest(layer: str) -> str:
    """Return a digest of all the source that a layer's compiled code may call."""
    shared = [path for pattern in _SHARED_SOURCE for path in sorted(_PACKAGE.glob(pattern))]
    own = [
        path
        for folder in (layer, *_ALSO_CALLS.get(layer, ()))
        for path in sorted((_PACKAGE / folder).glob("*.py"))
        if b"linalg.jit" in path.read_bytes()
    ]
    return hashlib.sha256(b"".join(path.read_bytes() for path in shared + own)).hexdigest()[:12]


def entry(function: Function) -> Function:
    """Compile a function that Python calls, and cache it on disk."""
    # Numba names the cache after the function and watches only its file, not those it calls.
    function.__qualname__ += f"_{_source_digest(function.__module__.split('.')[1])}"
    try:
        return cast(Function, njit(cache=True, nogil=True, **_OPTIONS)(function))
    except RuntimeError:  # No folder is writable, so each process compiles for itself.
        return cast(Function, njit(nogil=True, **_OPTIONS)(function))


class _CompileNotice(event.Listener):
    """Explains the pause, once in a process that finds no cached code."""

    given = False

    def on_start(self, started: Any) -> None:
        module = started.data["dispatcher"].py_func.__module__ or ""
        if module.startswith("gainsmith.") and not self.given:
            self.given = True
            print("gainsmith: the first run compiles; later runs use the cache.", file=sys.stderr)

    def on_end(self, ended: Any) -> None:
        pass


event.register("numba:compile", _CompileNotice())

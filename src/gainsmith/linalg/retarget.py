"""Copies of portable functions that run on other primitives."""

from collections.abc import Callable, Mapping
from types import FunctionType
from typing import Any


def retarget(
    function: Any, primitives: Mapping[str, Any], finish: Callable[[Any], Any] = lambda copy: copy
) -> Any:
    """Return a copy in which the global names in `primitives` have those values, at any depth.

    Each other function that it calls is copied likewise, and passed through `finish`.
    """
    finished: dict[Any, Any] = {}

    def copy(original: FunctionType) -> FunctionType:
        scope = dict(original.__globals__)
        for name in original.__code__.co_names:
            if name in primitives:
                scope[name] = primitives[name]
            elif isinstance(called := scope.get(name), FunctionType):
                if called not in finished:
                    finished[called] = finish(copy(called))
                scope[name] = finished[called]
        return FunctionType(original.__code__, scope, closure=original.__closure__)

    return copy(function)

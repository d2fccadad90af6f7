"""Turning what a user passes into arrays and numbers, or saying what is wrong with it."""

import math
import struct
from collections.abc import Iterable, Sequence
from itertools import islice
from numbers import Integral, Real
from typing import Any

import numpy as np

from gainsmith.arrays import Array
from gainsmith.errors import InputError
from gainsmith.problem.device import on_host

MAX_SIZE = 10_000
MAX_ENTRY = 1e100
MAX_NUMBERS = 200_000_000
"""The most numbers in one working array whose size is a product of several arguments."""
_DOUBLE = np.dtype(np.float64)
_SCALARS = (float, int)
_NESTED, _MAX_AXES = (list, tuple, range), 8


def real_array(name: str, value: Any) -> Array:
    """Return a finite, read-only float64 copy with at most two axes."""
    if type(value) is not np.ndarray or value.dtype is not _DOUBLE:
        if type(value) in _SCALARS and abs(value) <= MAX_ENTRY:
            return np.ndarray((), _DOUBLE, struct.pack("d", value))
        if not _is_short(value):
            require_matrix(name, value)
        value = _real_values(name, value)
        check_shape(name, value.shape)
        value = value.astype(_DOUBLE)
    size, shape = value.size, value.shape
    if len(shape) > 2 or not 0 < size <= MAX_SIZE:
        check_shape(name, shape)
    # An array over bytes is a row-major copy that nothing can change.
    array: Array = np.ndarray(shape, _DOUBLE, value.tobytes())
    # The norm screens NaN, infinity and size at once. On small plants NumPy's overhead shows.
    norm = math.hypot(*array.ravel().tolist()) if size <= 25 else np.vdot(array, array) ** 0.5
    if not norm <= MAX_ENTRY:
        _check_entries(name, array)
    return array


def _is_short(value: Any) -> bool:
    """Spare a small list of numbers the slower look at its shape."""
    if type(value) is list and 0 < len(value) <= 100:
        value = value[0]
        if type(value) is list and 0 < len(value) <= 100:
            value = value[0]
    return type(value) in _SCALARS


def _real_values(name: str, value: Any) -> Any:
    if hasattr(value, "toarray"):  # Sparse.
        value = value.toarray()
    value = on_host(value)
    if hasattr(value, "mask") and np.ma.is_masked(value):
        raise InputError(f"{name} has masked entries; expected a number in every entry")
    try:
        array = np.asarray(value)
    except ValueError:
        raise InputError(f"{name} is ragged; expected rows of equal length") from None
    if array.dtype.kind == "c":
        if array.imag.any():
            index = np.argwhere(np.atleast_1d(array.imag))[0]
            raise InputError(
                f"{_entry(name, index, array.ndim)} is complex; expected a real number"
            )
        return array.real
    if array.dtype.kind in "biuf":
        return array
    return real_entries(name, value)


def real_entries(name: str, value: Any) -> Any:
    """Return an array of objects that are all real numbers, or name one that is not."""
    entries = np.asarray(value, dtype=object)
    for position, entry in np.ndenumerate(entries):
        try:
            float(None if isinstance(entry, str | bytes) else entry)  # type: ignore[arg-type]
        except (TypeError, ValueError, OverflowError):
            where = _entry(name, position, entries.ndim)
            raise InputError(f"{where} is {entry!r:.60}; expected a real number") from None
    return entries


def declared_shape(value: Any) -> tuple[int, ...]:
    """Return the shape that a value would have as an array, without making one.

    A sparse matrix, a broadcast array, a range or a list of one row many times can be vast.
    """
    shape: tuple[int, ...] = ()
    while isinstance(value, _NESTED) and len(shape) < _MAX_AXES:
        shape, value = (*shape, len(value)), value[0] if value else None
    own = getattr(value, "shape", ())
    return shape + own if isinstance(own, tuple) else shape


def require_matrix(name: str, value: Any) -> None:
    """Refuse a value that would be empty as an array, or larger than a matrix may be."""
    check_shape(name, declared_shape(value))


def check_shape(name: str, shape: tuple[int, ...]) -> None:
    """Refuse a shape that no matrix may have."""
    if len(shape) > 2:
        raise InputError(f"{name} has shape {shape}; expected a matrix, with two axes")
    if 0 in shape:
        raise InputError(f"{name} is empty, with shape {shape}; expected at least one entry")
    if max(shape, default=1) > MAX_SIZE:
        raise InputError(f"{name} has shape {shape}; the limit is {MAX_SIZE:,} rows or columns")


def _check_entries(name: str, array: Array) -> None:
    for index in np.argwhere(~(np.abs(np.atleast_1d(array)) <= MAX_ENTRY))[:1]:
        entry = np.atleast_1d(array)[tuple(index)]
        raise InputError(
            f"{_entry(name, index, array.ndim)} is {'NaN' if np.isnan(entry) else entry}; "
            f"expected a finite number of size at most {MAX_ENTRY:g}"
        )


def _entry(name: str, index: Any, axes: int) -> str:
    return f"{name}[{', '.join(map(str, index))}]" if axes else name


def shaped(name: str, array: Array, shape: tuple[int, int], meaning: str) -> Array:
    """Return `array` in the given shape. A single row or column may be flat."""
    if array.shape == shape:
        return array
    if array.ndim < 2 and 1 in shape and array.size == shape[0] * shape[1]:
        return array.reshape(shape)
    hint = "; it may be transposed" if array.shape == shape[::-1] else ""
    raise InputError(f"{name} has shape {array.shape}; expected {shape}, {meaning}{hint}")


def number(name: str, value: Any, expected: str, low: float, high: float) -> float:
    """Return a real scalar that lies between `low` and `high`, inclusive."""
    is_real = isinstance(value, (float, int))  # The usual types skip the slower tests.
    if not is_real:
        value = value.item() if isinstance(value, np.ndarray) and value.size == 1 else value
        is_real = isinstance(value, Real)
    if not (is_real and low <= value <= high):
        raise InputError(f"{name} is {value!r:.60}; expected {expected}")
    return float(value)


def count(name: str, value: Any, low: int, high: int) -> int:
    """Return a whole number between `low` and `high`, inclusive."""
    if isinstance(value, bool) or not isinstance(value, Integral) or not low <= int(value) <= high:
        raise InputError(f"{name} is {value!r:.60}; expected a whole number from {low} to {high:,}")
    return int(value)


def choice(name: str, value: Any, options: Sequence[str]) -> str:
    """Return `value` if it is one of the options."""
    if not isinstance(value, str) or value not in options:
        listed = ", ".join(map(repr, options))
        raise InputError(f"{name} is {value!r:.60}; expected one of {listed}")
    return value


def signal_names(name: str, value: Any, length: int) -> tuple[str, ...] | None:
    """Return one name for each of `length` signals, or None if none were given."""
    if value is None:
        return None
    listed = np.iterable(value) and not isinstance(value, str)
    names = tuple(islice(value, length + 1)) if listed else (value,)
    if len(names) != length or not all(isinstance(item, str) for item in names):
        raise InputError(f"{name} is {value!r:.80}; expected a list of {length} names")
    return tuple(map(str, names))


SIGNALS = ("states", "inputs", "outputs")


def require_one_order(lists: Iterable[Any]) -> None:
    """Refuse lists of the same names in different orders. Anything else among them is skipped."""
    orders: dict[frozenset[str], list[str]] = {}
    for given in lists:
        names = [str(name) for name in given] if isinstance(given, list | tuple) else []
        if (other := orders.setdefault(frozenset(names), names)) != names:
            raise InputError(
                f"the order is {names}, but elsewhere it is {other}; list the states, inputs and "
                "outputs in one order in every file, plant and controller"
            )

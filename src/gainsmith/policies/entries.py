"""Which entries of a static gain are free, and within what bounds."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gainsmith.arrays import Array
from gainsmith.errors import InputError
from gainsmith.problem.inputs import MAX_ENTRY, real_array, require_matrix, shaped

MAX_FREE = 5_000


@dataclass(frozen=True)
class Entries:
    """A gain as a function of its parameters, which are its free entries row by row."""

    fixed: Array
    rows: NDArray[np.intp]
    columns: NDArray[np.intp]
    bounds: tuple[Array, Array] | None

    @property
    def unconstrained(self) -> bool:
        """Whether every entry is free and unbounded."""
        return len(self.rows) == self.fixed.size and self.bounds is None

    def gain(self, parameters: Array) -> Array:
        """Return the gain that has these free entries."""
        if len(parameters) == self.fixed.size:
            return parameters.reshape(self.fixed.shape)
        K = self.fixed.copy()
        K[self.rows, self.columns] = parameters
        return K

    def clipped(self, parameters: Array) -> Array:
        """Return the nearest parameters within the bounds."""
        return parameters if self.bounds is None else parameters.clip(*self.bounds)


def entries_of(shape: tuple[int, int], mask: Any, fixed: Any, bounds: Any) -> Entries:
    """Validate a user's mask, fixed values and bounds for a gain of this shape."""
    free = (
        np.ones(shape)
        if mask is None
        else shaped("mask", real_array("mask", mask), shape, "like K")
    )
    if mask is not None and not ((free == 0.0) | (free == 1.0)).all():
        raise InputError("mask must hold only true and false, or 1 and 0; values go in fixed=")
    values = np.zeros(shape)
    if fixed is not None:
        given = shaped("fixed", real_array("fixed", fixed), shape, "like K")
        for entry in np.argwhere(given * free)[:1].tolist():
            raise InputError(f"fixed{entry} is set, but that entry is free; make mask{entry} false")
        values += given
    rows, columns = map(np.ascontiguousarray, np.nonzero(free))
    if bounds is None:
        return Entries(values, rows, columns, None)
    if not isinstance(bounds, tuple | list) or len(bounds) != 2:
        raise InputError(f"bounds is {bounds!r:.60}; expected (lower, upper)")
    lower = _bound("the lower bound", bounds[0], -np.inf, shape)
    upper = _bound("the upper bound", bounds[1], np.inf, shape)
    for entry in np.argwhere((lower > upper) * free)[:1].tolist():
        raise InputError(f"the lower bound of K{entry} is above its upper bound")
    return Entries(values, rows, columns, (lower[rows, columns], upper[rows, columns]))


def _bound(name: str, value: Any, open_end: float, shape: tuple[int, int]) -> Array:
    require_matrix(name, value)
    given = np.asarray(value, dtype=object)
    is_open = np.equal(given, None) | np.equal(given, open_end)  # type: ignore[call-overload]
    bound = real_array(name, np.where(is_open, np.sign(open_end) * MAX_ENTRY, given).tolist())
    return shaped(name, bound, shape, "like K") if bound.ndim else np.full(shape, bound)

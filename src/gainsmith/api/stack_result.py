"""The result of designing a stack."""

import json
from dataclasses import dataclass, field
from enum import IntEnum
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from gainsmith import __version__
from gainsmith.arrays import Array, BoolArray, ComplexArray, IntArray
from gainsmith.errors import InputError
from gainsmith.io.writing import FORMAT_VERSION, Place, replacing
from gainsmith.problem.device import on_host

STACK_FORMAT = "gainsmith stack"
ARRAYS = ("K", "P", "cost", "gap_bound", "stable", "status")


class Status(IntEnum):
    """How one plant of a stack ended. A failure's number is the exit code of its error."""

    SOLVED = 0
    INVALID = 2
    INFEASIBLE = 3
    NOT_FOUND = 4


@dataclass(eq=False, repr=False)
class StackResult:
    """A gain for each plant, for `u = -K x`. Every array's first axis counts the plants.

    If a stack was given on a GPU, the arrays are CuPy's, but for `failed` and `poles`.

    Attributes
    ----------
    K, P, cost, gap_bound
        As for one plant; NaN where the status is a failure.
    stable
        Whether the real, undiscounted loop is stable. False for a failure.
    status
        A `Status` for each plant.
    messages
        The cause of each failure, by index, for the first 1,000.
    problem
        A, B, Q, R and any N and initial, as they were given.
    """

    K: Array
    P: Array
    cost: Array
    gap_bound: Array
    stable: BoolArray
    status: Any
    messages: dict[int, str]
    dt: float
    discount: float
    problem: dict[str, Any] = field(repr=False)
    law: str = "u = -K x"

    def __len__(self) -> int:
        return len(self.K)

    @property
    def failed(self) -> IntArray:
        """The indices of the plants that have no gain."""
        return np.flatnonzero(on_host(self.status))

    @cached_property
    def poles(self) -> ComplexArray:
        """A row for each loop; NaN for a failure."""
        return loop_poles(self.problem["A"], self.problem["B"], self.K, self.status)

    def save(self, path: Place) -> None:
        """Write an .npz file that `load` reads back. A failed write leaves an earlier one whole."""
        if Path(path).suffix.lower() != ".npz":
            raise InputError(f"{path}: a stack is saved as .npz")
        head: dict[str, Any] = {
            "format": STACK_FORMAT,
            "format_version": FORMAT_VERSION,
            "gainsmith": __version__,
        }
        head |= {"law": self.law, "dt": self.dt, "discount": self.discount}
        arrays = {name: getattr(self, name) for name in ARRAYS} | self.problem
        head |= {name: on_host(array) for name, array in arrays.items()}
        with replacing(path) as file:
            np.savez(file, messages=json.dumps(self.messages), **head)

    def __repr__(self) -> str:
        return f"StackResult({self.law}, {len(self):,} plants, {len(self.failed):,} failed)"


def loop_poles(A: Any, B: Any, K: Any, status: Any) -> ComplexArray:
    """Return a row of poles for each plant, on the host; NaN for a failure."""
    loops, solved = on_host(A) - on_host(B) @ on_host(K), on_host(status) == 0
    poles = np.full(loops.shape[:2], np.nan, complex)
    poles[solved] = np.linalg.eigvals(loops[solved])
    return poles


def stack_from(values: dict[str, Any]) -> StackResult:
    """Return the result that a saved file's values stand for."""
    K, P, cost, gap_bound, stable, status = (values[name] for name in ARRAYS)
    messages = {int(index): str(text) for index, text in json.loads(values["messages"]).items()}
    problem: dict[str, Any] = {
        name: values[name] for name in ("A", "B", "Q", "R", "N", "initial") if name in values
    }
    count, m, n = np.shape(K)
    shapes = [np.shape(x) for x in (P, cost, gap_bound, stable, status)]
    plants = [np.shape(problem[name])[-2:] for name in "AB"]
    if shapes != [(count, n, n), *[(count,)] * 4] or plants != [(n, n), (n, m)]:
        raise InputError("the result is damaged: the shapes of its arrays do not agree")
    timing = float(values["dt"]), float(values["discount"])
    return StackResult(K, P, cost, gap_bound, stable, status, messages, *timing, problem)

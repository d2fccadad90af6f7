"""Who handles which entry of a matrix, so that one source serves every kind of hardware.

Here one worker handles them all. A GPU replaces these functions (see `retarget`): a warp shares a
matrix's entries among its threads, and `whole` takes them all in one array operation. So source
that uses them keeps three rules:

- It writes an entry only in a loop over `rows` and `columns`, or over `diagonal`.
- There it may read the same entry of any matrix. To read another, it calls `sync` before, and again
  before that one is next written. Products and factorisations do so themselves.
- A number that such a loop gathers is one worker's part, until `total` or `largest` joins them.
"""

from typing import Any

from gainsmith.linalg.jit import portable
from gainsmith.linalg.lanes import where


@portable
def rows(matrix: Any) -> Any:
    """Return this worker's rows."""
    return range(matrix.shape[0])


@portable
def columns(matrix: Any) -> Any:
    """Return this worker's columns."""
    return range(matrix.shape[1])


@portable
def columns_from(matrix: Any, first: int) -> Any:
    """Return this worker's columns, from `first` on."""
    return range(first, matrix.shape[1])


@portable
def diagonal(matrix: Any) -> Any:
    """Return the indices of this worker's entries on the diagonal."""
    return range(matrix.shape[0])


@portable
def sync() -> None:
    """Wait until the other workers have come this far."""


@portable
def total(part: Any) -> Any:
    """Return the sum of the workers' parts."""
    return part


@portable
def largest(part: Any) -> Any:
    """Return the largest of the workers' parts."""
    return part


@portable
def nought(matrix: Any) -> Any:
    """Return zero, as a number of the matrix's kind."""
    return where(matrix[0, 0] < 0.0, 0.0, 0.0)

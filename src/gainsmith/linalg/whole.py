"""The primitives of `entries` for one large plant: each loop is one array operation, on BLAS."""

from typing import Any

import numpy as np

_ROW, _COLUMN, _DIAGONAL = "row", "column", "diagonal"


class Whole:
    """A matrix whose indices stand for every row, every column or the whole diagonal."""

    def __init__(self, array: Any) -> None:
        self.array, self.shape = array, array.shape

    def __getitem__(self, index: tuple[str, str]) -> Any:
        i, j = index
        if i != j:
            return self.array if i == _ROW else self.array.T
        diagonal = self.array.reshape(-1)[:: self.shape[1] + 1]
        return diagonal[:, None] if i == _ROW else diagonal

    def __setitem__(self, index: tuple[str, str], value: Any) -> None:
        self[index][...] = value


def primitives(xp: Any) -> dict[str, Any]:
    """Return what `retarget` needs, for the array library `xp`.

    Its factorisations must raise LinAlgError when they fail. No pivots are left behind.
    """

    def where(condition: Any, chosen: Any, other: Any) -> Any:
        if isinstance(condition, bool | np.bool_):
            return chosen if condition else other
        return xp.where(condition, chosen, other)

    def symmetric_times(a: Whole, b: Whole, out: Whole) -> None:
        product = a.array.T @ b.array
        out.array[...] = 0.5 * (product + product.T)

    def eliminate(a: Whole, rhs: Whole) -> None:
        try:
            rhs.array[...] = xp.linalg.solve(a.array, rhs.array)
        except np.linalg.LinAlgError:
            rhs.array[...] = np.nan

    def is_positive(a: Whole) -> bool:
        try:  # Not every LAPACK reports a NaN.
            return bool(xp.isfinite(xp.linalg.cholesky(a.array.T).diagonal()).all())
        except np.linalg.LinAlgError:
            return False

    return {
        "rows": lambda matrix: (_ROW,),
        "columns": lambda matrix: (_COLUMN,),
        "columns_from": lambda matrix, first: (_COLUMN,),  # Its callers gain only time by less.
        "diagonal": lambda matrix: (_DIAGONAL,),
        "total": lambda part: np.float64(part.sum().item()),
        "largest": lambda part: np.float64(part.max().item()),
        "nought": lambda matrix: np.float64(0.0),
        "sqrt": lambda value: value**0.5,
        "where": where,
        "times": lambda a, b, out: xp.matmul(a.array, b.array, out=out.array),
        "transposed_times": lambda a, b, out: xp.matmul(a.array.T, b.array, out=out.array),
        "symmetric_times": symmetric_times,
        "weighted_column": lambda weight, a, j: abs(weight[j, j]) @ (a.array * a.array),
        "eliminate": eliminate,
        "is_positive": is_positive,
    }

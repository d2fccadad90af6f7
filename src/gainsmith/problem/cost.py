"""The costs: quadratic from a random initial state, or the H2 norm."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from gainsmith.arrays import Array
from gainsmith.errors import InputError
from gainsmith.problem.inputs import real_array

_ROUNDING = 1e-6  # Lets through matrices that were computed in single precision.


@dataclass(frozen=True, init=False, eq=False)
class Cost:
    """The sum, or integral, of `x'Qx + u'Ru + 2x'Nu` from a random initial state.

    Parameters
    ----------
    Q, R
        Symmetric matrices, their diagonals, or scalars that multiply the identity.
    N
        The cross weight, shape (n, m). Zero by default.
    initial
        The second moment `E[x0 x0']`, in the same forms as Q. The identity by default.

    Examples
    --------
    >>> Cost(Q=[10, 1], R=0.1).Q
    array([10.,  1.])
    """

    Q: Array
    R: Array
    N: Array | None = None
    initial: Array | None = None

    def __init__(
        self,
        Q: ArrayLike,
        R: ArrayLike,
        N: ArrayLike | None = None,
        *,
        initial: ArrayLike | None = None,
    ) -> None:
        fields = self.__dict__  # Faster than the frozen class's own way to set fields.
        fields["Q"], fields["R"] = _symmetric("Q", Q), _symmetric("R", R)
        if N is not None:
            fields["N"] = real_array("N", N)
        if initial is not None:
            fields["initial"] = _second_moment(initial)


@dataclass(frozen=True, init=False, eq=False)
class H2:
    """The squared H2 norm from a disturbance w to a performance output z.

    w enters the state through `Bw w` and the measurements through `Dyw w`, and
    `z = Cz x + Dzu u + Dzw w`. The three D matrices are zero by default.

    Examples
    --------
    >>> H2(Bw=[[1, 0]], Cz=[[1], [0]], Dzu=[[0], [1]], Dyw=[[0, 0.1]]).Dyw
    array([[0. , 0.1]])
    """

    Bw: Array
    Cz: Array
    Dzu: Array | None = None
    Dyw: Array | None = None
    Dzw: Array | None = None

    def __init__(
        self,
        Bw: ArrayLike,
        Cz: ArrayLike,
        Dzu: ArrayLike | None = None,
        *,
        Dyw: ArrayLike | None = None,
        Dzw: ArrayLike | None = None,
    ) -> None:
        self.__dict__.update(Bw=real_array("Bw", Bw), Cz=real_array("Cz", Cz))
        for name, value in (("Dzu", Dzu), ("Dyw", Dyw), ("Dzw", Dzw)):
            if value is not None and ((matrix := real_array(name, value)).ndim or matrix):
                self.__dict__[name] = matrix


def _symmetric(name: str, value: ArrayLike) -> Array:
    matrix = real_array(name, value)
    if matrix.ndim < 2 or matrix.size == 1:
        return matrix
    if len(matrix) ** 2 != matrix.size:
        if 1 in matrix.shape:
            return matrix.ravel()
        raise InputError(
            f"{name} has shape {matrix.shape}; expected a square matrix, its diagonal or a scalar"
        )
    if matrix.tobytes() == matrix.tobytes("F"):  # The quickest exact comparison.
        return matrix
    size = np.sqrt(np.abs(matrix.diagonal()))
    allowed = _ROUNDING * (np.outer(size, size) + np.abs(matrix)) + 1e-14 * size.max() ** 2
    for i, j in np.argwhere(np.abs(matrix - matrix.T) > allowed)[:1]:
        raise InputError(
            f"{name} is not symmetric: {name}[{i}, {j}] is {matrix[i, j]:.9g} "
            f"but {name}[{j}, {i}] is {matrix[j, i]:.9g}"
        )
    return real_array(name, 0.5 * (matrix + matrix.T))


def _second_moment(value: ArrayLike) -> Array:
    moment = _symmetric("initial", value)
    values = np.linalg.eigvalsh(moment) if moment.ndim == 2 else moment
    if values.min() < -_ROUNDING * values.max() or not values.any():
        raise InputError(
            f"initial has eigenvalue {values.min():.6g}; expected E[x0 x0'], "
            "which is positive semidefinite and not zero"
        )
    return moment


def square(name: str, weight: Array, size: int, signals: str) -> Array:
    """Return a weight as a read-only matrix, from any of its three forms."""
    if weight.shape == (size, size):
        return weight
    if weight.shape not in ((), (size,)):
        raise InputError(
            f"{name} has shape {weight.shape}; expected ({size}, {size}) to match the plant's "
            f"{signals}, or a diagonal of length {size}, or a scalar"
        )
    matrix = np.zeros((size, size))
    matrix.ravel()[:: size + 1] = weight
    matrix.setflags(write=False)
    return matrix


def covariance_root(name: str, value: ArrayLike, size: int, signals: str) -> Array:
    """Return L, with as few columns as will do, such that `LL'` is the covariance."""
    matrix = square(name, real_array(name, value), size, signals)
    scale = np.sqrt(np.abs(matrix.diagonal())) + ~matrix.diagonal().astype(bool)
    values, vectors = np.linalg.eigh(matrix / np.outer(scale, scale))
    if values[0] < -1e-6 or not np.allclose(matrix, matrix.T, atol=0.0):
        raise InputError(f"{name} is not a covariance; expected symmetric positive semidefinite")
    kept = values > 1e-14
    return scale[:, None] * vectors[:, kept] * np.sqrt(values[kept])

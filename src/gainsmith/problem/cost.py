"""The costs: quadratic from a random initial state, or the H2 norm."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from gainsmith.arrays import Array
from gainsmith.errors import InputError
from gainsmith.problem.inputs import real_array, require_matrix
from gainsmith.problem.plant import Plant
from gainsmith.problem.stack import stacked

_ROUNDING = 1e-6  # Lets through matrices that were computed in single precision.


@dataclass(frozen=True, init=False, eq=False)
class Cost:
    """The sum, or integral, of `x'Qx + u'Ru + 2x'Nu` from a random initial state.

    For a stack, any argument may have a further axis in front, with a matrix for each plant.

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

    @property
    def stacked(self) -> bool:
        """Whether some weight has a matrix for each plant."""
        if self.N is None and self.initial is None:
            return self.Q.ndim == 3 or self.R.ndim == 3
        return any(x.ndim == 3 for x in vars(self).values())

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
            fields["N"] = _matrix_or_stack("N", N)
        if initial is not None:
            fields["initial"] = _second_moment(initial)

    @classmethod
    def bryson(cls, max_state: ArrayLike, max_input: ArrayLike, **more: Any) -> "Cost":
        """Return the cost that weighs each signal by its largest acceptable value.

        Infinity leaves a signal free. Other keywords are those of `Cost`.

        Examples
        --------
        >>> Cost.bryson([0.5, float("inf")], 10).Q
        array([4., 0.])
        """
        return cls(
            bryson_weight("max_state", max_state), bryson_weight("max_input", max_input), **more
        )

    @classmethod
    def of_outputs(
        cls, plant: Any, Qy: ArrayLike, R: ArrayLike, *, initial: ArrayLike | None = None
    ) -> "Cost":
        """Return `y'Qy y + u'Ru` for a plant, by default after a unit impulse in each input.

        That does not depend on the choice of state, so it suits a transfer function.
        """
        plant = plant if isinstance(plant, Plant) else Plant.of(plant)
        n, m = plant.B.shape[-2:]
        C = np.eye(n) if plant.C is None else plant.C
        D = np.zeros((len(C), m)) if plant.D is None else plant.D
        Qy, R = (
            square("Qy", _symmetric("Qy", Qy), len(C), "outputs"),
            square("R", _symmetric("R", R), m, "inputs"),
        )
        initial = plant.B @ plant.B.mT if initial is None else initial
        return cls(
            C.T @ Qy @ C, R + D.T @ Qy @ D, C.T @ Qy @ D if D.any() else None, initial=initial
        )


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


def bryson_weight(name: str, largest: Any) -> Array:
    """Return the diagonal of a weight, from the largest acceptable values."""
    require_matrix(name, largest)
    try:
        sizes = np.asarray(largest, np.float64).squeeze()
    except (TypeError, ValueError):
        sizes = np.zeros(())
    if sizes.ndim > 1 or not (sizes >= 1e-50).all():
        raise InputError(f"{name} is {largest!r:.60}; expected a size above 0, or one for each")
    return sizes**-2.0


def _matrix_or_stack(name: str, value: ArrayLike) -> Array:
    stack = stacked(name, value)
    return real_array(name, value) if stack is None else stack


def _symmetric(name: str, value: ArrayLike) -> Array:
    try:
        matrix = real_array(name, value)
    except InputError:
        return _matrix_or_stack(name, value)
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
    if moment.ndim == 3:
        return moment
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
    if size == 1:
        return weight.reshape(1, 1)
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

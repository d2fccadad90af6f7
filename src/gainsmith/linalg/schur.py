"""A closed loop in Schur form: its poles, and its Lyapunov equations at any shift."""

import math

import numpy as np

from gainsmith.arrays import EPS, Array, ComplexArray
from gainsmith.linalg.dense import call, congruence, norm, symmetrise
from gainsmith.linalg.jit import entry, kernel
from gainsmith.linalg.triangular import TILE, solve_triangular

WORK_ROWS = 80  # Lets LAPACK use its blocked code.
_SCALE, _VECTORS, _UNSORTED = (ord(letter) for letter in "SVN")


@kernel
def _growth(continuous: bool, real: float, imaginary: float) -> float:
    if continuous:
        return real
    if abs(real) + abs(imaginary) < 0.5:
        return 0.5 * math.log1p(real * (2.0 + real) + imaginary * imaginary)
    return math.log(math.hypot(1.0 + real, imaginary))


@entry
def decompose(drift: Array, continuous: bool, scale: Array) -> tuple[Array, Array, float, float]:
    """Return the form and the values that `factor` fills in, and what it returns."""
    n = len(drift)
    form, values = np.zeros((3, n, n)), np.zeros((3, n))
    growth, error = factor(drift, continuous, scale, form, values, np.empty(WORK_ROWS * n))
    return form, values, growth, error


@kernel
def factor(
    drift: Array, continuous: bool, scale: Array, form: Array, values: Array, work: Array
) -> tuple[float, float]:
    """Fill in (T, L, L^-1) with `drift = L T L^-1`, and T's eigenvalues' real and imaginary parts.

    `scale * x` should be a well-scaled state. Returns the growth rate, which is infinite if
    LAPACK fails, and its rounding error.
    """
    n = len(drift)
    T, basis, inverse = form[0], form[1], form[2]
    for i in range(n):
        for j in range(n):
            basis[j, i] = drift[i, j] * scale[i] / scale[j]  # LAPACK reads columns.
    if not norm(basis) < math.inf:
        return math.inf, 0.0
    call("dgebal", (_SCALE, n, basis, n, 0, 0, values[2]))
    # Unsorted, dgees touches neither its selector (0) nor its last work array (0).
    shape = (_VECTORS, _UNSORTED, 0, n, basis, n, 0, values[0], values[1], inverse, n)
    if call("dgees", shape + (work, len(work), 0)) != 0:  # noqa: RUF005
        return math.inf, 0.0
    growth = -math.inf
    for i in range(n):
        growth = max(growth, _growth(continuous, values[0, i], values[1, i]))
        for j in range(n):
            T[i, j] = basis[j, i]
    for j in range(n):
        unit = values[2, j] / scale[j]
        for i in range(n):
            basis[j, i] = inverse[i, j] * unit
            inverse[i, j] /= unit
    error = 4.0 * EPS * (norm(T) if continuous else (1.0 + norm(T)) * math.exp(-max(growth, 0.0)))
    return growth, error


@kernel
def shift_form(T: Array, continuous: bool, shift: float, adjoint: bool, out: Array) -> None:
    """Write the shifted loop's T, or its transpose with the states in reverse order."""
    n = len(T)
    gain, offset = (1.0, -shift) if continuous else (math.exp(-shift), math.expm1(-shift))
    for i in range(n):
        for j in range(n):
            out[i, j] = gain * (T[n - 1 - j, n - 1 - i] if adjoint else T[i, j])
        out[i, i] += offset


@entry
def solve(form: Array, continuous: bool, shift: float, adjoint: bool, rhs: Array) -> Array:
    """Solve the loop's Lyapunov equation, or the adjoint one, for a symmetric right side."""
    n = len(rhs)
    shifted, X, scratch = form.copy(), np.empty((n, n)), np.empty((n, n))
    shift_form(form[0], continuous, shift, adjoint, shifted[0])
    for i in range(n if adjoint else 0):
        for j in range(n):
            shifted[1, i, j], shifted[2, i, j] = form[2, n - 1 - j, i], form[1, j, n - 1 - i]
    congruence(shifted[1], rhs, X, 1.0, 0.0, scratch)
    solve_triangular(
        shifted[0], continuous, X, scratch, np.empty((min(n, TILE), n)), np.zeros((4, 5))
    )
    congruence(shifted[2], X, X, 1.0, 0.0, scratch)
    symmetrise(X)
    return X


class Loop:
    """A closed loop F, given by its `drift`: F in continuous time and F - I in discrete time.

    Attributes
    ----------
    growth
        The largest real part of a pole, or in discrete time the log of the largest modulus.
    """

    def __init__(self, drift: Array, continuous: bool, scale: Array) -> None:
        self.continuous = continuous
        self._form, self._values, self.growth, self._error = decompose(drift, continuous, scale)

    @property
    def poles(self) -> ComplexArray:
        """The eigenvalues of F."""
        return self._values[0] + (not self.continuous) + 1j * self._values[1]

    def decays(self, shift: float, roundings: float = 1.0) -> bool:
        """Whether the growth rate is below `shift` by more than so many rounding errors."""
        return self.growth < shift - roundings * self._error

    def cost_to_go(self, weight: Array, shift: float) -> Array:
        """Return the discounted sum, or integral, of `F'^t weight F^t`."""
        return solve(self._form, self.continuous, shift, False, np.array(weight, order="C"))

    def moment(self, initial: Array, shift: float) -> Array:
        """Return the discounted sum, or integral, of `F^t initial F'^t`."""
        return solve(self._form, self.continuous, shift, True, np.array(initial, order="C"))

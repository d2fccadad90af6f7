"""A plant and a controller, closed: the poles, and the sensitivity at the plant's inputs."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import scipy

from gainsmith.arrays import EPS, Array, ComplexArray
from gainsmith.certify.delay import pade, true_poles_beyond
from gainsmith.errors import InputError
from gainsmith.linalg.balance import evened
from gainsmith.linalg.jit import entry
from gainsmith.policies.reduce import Controller
from gainsmith.problem.cost import Cost
from gainsmith.problem.plant import Plant
from gainsmith.problem.system import system_of
from gainsmith.problem.timing import timed

_PADE_ORDER = 8


@dataclass(frozen=True)
class ClosedLoop:
    """The loop's matrices, from a disturbance added to the controller's output.

    `C, D` give that sum, and `sensed` gives the measurements from (state, disturbance). A delay in
    continuous time is a Pade approximant here, which `stable` and `sensitivity` correct for.
    """

    A: Array
    B: Array
    C: Array
    D: Array
    sensed: Array
    controller: Controller
    model: tuple[Array, Array, Array, Array]
    delays: Array | None

    @property
    def dt(self) -> float:
        """The sample time, or 0."""
        return self.controller.dt

    @cached_property
    def _schur(self) -> tuple[ComplexArray, ComplexArray, ComplexArray]:
        balanced, scale = evened(self.A)
        T, Z = scipy.linalg.schur(balanced, check_finite=False)
        T, Z = scipy.linalg.rsf2csf(T, Z, check_finite=False)
        B, C = Z.conj().T @ (self.B / scale[:, None]), self.C * scale @ Z
        return np.ascontiguousarray(T), np.ascontiguousarray(B), np.ascontiguousarray(C)

    @cached_property
    def poles(self) -> ComplexArray:
        """The loop's poles."""
        poles = self._schur[0].diagonal().copy()
        poles.imag[np.abs(poles.imag) < 100.0 * EPS * np.abs(poles)] = 0.0
        return poles

    @cached_property
    def stable(self) -> bool:
        """Whether every pole decays by more than rounding, under the exact delay."""
        poles, rounding = self.poles, 10.0 * EPS * float(np.abs(self._schur[0]).max())
        if not (np.abs(poles) - 1.0 if self.dt else poles.real).max() < -rounding:
            return False
        if self.delays is None:
            return True
        with np.errstate(all="ignore"):
            return not true_poles_beyond(
                self.model, self.controller[:4], self.delays, _PADE_ORDER, poles, 0.0
            )

    def sensitivity(self, frequencies: Array) -> ComplexArray:
        """Return `(I + L)^-1` at each frequency, in radians per unit of time."""
        points: Any = np.exp(1j * frequencies * self.dt) if self.dt else 1j * frequencies
        S: Any = _respond(*self._schur, points) + self.D
        if self.delays is None:
            return S
        lag: Any = points[:, None, None] * self.delays
        return np.linalg.solve(
            S + (np.eye(len(self.D)) - S) * np.exp(-lag) / pade(lag, _PADE_ORDER), S
        )


def close(
    plant: Plant, controller: Controller, measures_state: bool, causal: bool = False
) -> ClosedLoop:
    """Close the loop. A sampled controller holds its output on a continuous plant.

    If `causal`, a discrete plant's feedthrough shows the last input, as code that runs would see.
    """
    Ac, Bc, Cc, Dc, dt = controller
    held = plant.continuous and dt > 0.0
    if not held and abs(dt - plant.dt) > 1e-9 * plant.dt:
        raise InputError(f"the controller's dt is {dt:g}, but the plant's is {plant.dt:g}")
    (n, m), C, D = plant.B.shape, plant.C, plant.D
    C = np.eye(n) if measures_state or C is None else C
    model = plant.A, plant.B, C, np.zeros((len(C), m)) if measures_state or D is None else D
    if Dc.shape != (m, len(C)):
        raise InputError(
            f"the controller has {Dc.shape[1]} measurements and {len(Dc)} inputs, but the plant "
            f"has {len(C)} {'states' if measures_state else 'outputs'} and {m} inputs"
        )
    A, B, C, D = model
    if held or plant.delay is not None:
        delays = np.zeros((1, m)) if plant.delay is None else plant.delay[None]
        system = system_of([plant], Cost(1.0, 1.0), measures_state)
        system = timed(system, delays, dt if held else None, 0.0, _PADE_ORDER)
        A, B, C, D = system.A[0], system.B[0], system.C[0], system.D[0]
    if causal and D.any():
        A, B = scipy.linalg.block_diag(A, np.zeros((m, m))), np.vstack([B, np.eye(m)])
        C, D = np.hstack([C, D]), 0.0 * D
    n, size = len(A), len(A) + len(Ac)
    try:
        applied = np.linalg.solve(np.eye(m) + Dc @ D, np.hstack([-Dc @ C, -Cc, np.eye(m)]))
    except np.linalg.LinAlgError:
        raise InputError("I + K D is singular, so the loop has no solution") from None
    sensed, step = D @ applied, np.zeros((size, size + m))
    sensed[:, :n] += C
    step[:n], step[n:] = B @ applied, Bc @ sensed
    step[:n, :n] += A
    step[n:, n:size] += Ac
    parts = step[:, :size], step[:, size:], applied[:, :size], applied[:, size:]
    return ClosedLoop(*parts, sensed, controller, model, None if dt else plant.delay)


@entry
def _respond(
    T: ComplexArray, B: ComplexArray, C: ComplexArray, points: ComplexArray
) -> ComplexArray:
    """Return `C (point - T)^-1 B` for a triangular T. Points lie along the inner loop."""
    (n, m), count = B.shape, len(points)
    out = np.empty((count, len(C), m), np.complex128)
    real, imaginary = np.empty((n, count)), np.empty((n, count))
    for column in range(m):
        for i in range(n + len(C)):
            row = n - 1 - i
            weights, first = (T[row], row + 1) if i < n else (C[i - n], 0)
            start = B[row, column] if i < n else 0j
            a, b = np.full(count, start.real), np.full(count, start.imag)
            for j in range(first, n):
                x, y, c, d = real[j], imaginary[j], weights[j].real, weights[j].imag
                for k in range(count):
                    a[k] += c * x[k] - d * y[k]
                    b[k] += c * y[k] + d * x[k]
            for k in range(count):
                if i < n:
                    value = complex(a[k], b[k]) / (points[k] - T[row, row])
                    real[row, k], imaginary[row, k] = value.real, value.imag
                else:
                    out[k, i - n, column] = complex(a[k], b[k])
    return out

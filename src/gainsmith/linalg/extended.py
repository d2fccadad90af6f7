"""Matrices in about twice double precision, for residuals that rounding would swamp."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from gainsmith.arrays import Array
from gainsmith.linalg.jit import entry, primitive

WIDE_EPS = 2.0**-104
_fused_multiply_add = primitive("lanes:multiply_add")


@entry
def _product(a: Array, b: Array) -> Array:
    """Multiply with exact products and compensated sums (Ogita, Rump and Oishi's Dot2)."""
    out = np.zeros((2, a.shape[1], b.shape[2]))
    for i in range(a.shape[1]):
        high, low = out[0, i], out[1, i]
        for k in range(a.shape[2]):
            a_high, a_low, b_high, b_low = a[0, i, k], a[1, i, k], b[0, k], b[1, k]
            if a_high == 0.0:
                continue
            for j in range(len(high)):
                term = a_high * b_high[j]
                lost = _fused_multiply_add(a_high, b_high[j], -term)
                total = high[j] + term
                kept = total - high[j]
                lost += (high[j] - (total - kept)) + (term - kept)
                low[j] += lost + (a_high * b_low[j] + a_low * b_high[j])
                high[j] = total
    return out


def _exact_sum(a: Array, b: Array) -> tuple[Array, Array]:
    total = a + b
    kept = total - a
    return total, (a - (total - kept)) + (b - kept)


@dataclass(frozen=True)
class Wide:
    """The unevaluated sum of two matrices. `high` is that sum, rounded."""

    high: Array
    low: Array

    @staticmethod
    def of(value: "Wide | Array") -> "Wide":
        """Return `value`, widened if need be."""
        return value if isinstance(value, Wide) else Wide(value, np.zeros(value.shape))

    @property
    def T(self) -> "Wide":
        """The transpose."""
        return Wide(self.high.T, self.low.T)

    def __getitem__(self, index: Any) -> "Wide":
        return Wide(self.high[index], self.low[index])

    def __neg__(self) -> "Wide":
        return Wide(-self.high, -self.low)

    def __add__(self, other: "Wide | Array") -> "Wide":
        other = Wide.of(other)
        total, lost = _exact_sum(self.high, other.high)
        return Wide(*_exact_sum(total, lost + (self.low + other.low)))

    def __sub__(self, other: "Wide | Array") -> "Wide":
        return self + -other

    def __matmul__(self, other: "Wide | Array") -> "Wide":
        left, right = (np.array([x.high, x.low], order="C") for x in (self, Wide.of(other)))
        return Wide(*_exact_sum(*_product(left, right)))


def shifted_plant(A: Array, B: Array, continuous: bool, shift: float) -> tuple[Wide, Wide]:
    """Return the plant whose undiscounted cost is the given plant's discounted cost."""
    if not shift:
        return Wide.of(A), Wide.of(B)
    identity = np.eye(len(A))
    if continuous:
        return Wide.of(A) - shift * identity, Wide.of(B)
    factor = Wide.of(math.expm1(-shift) * identity) + identity
    if abs(shift) > 0.5:
        factor = Wide.of(math.exp(-shift) * identity)
    return factor @ A, factor @ B

"""The structures as users state them. `reduce` turns each into a static gain."""

from collections.abc import Sequence
from dataclasses import dataclass

from numpy.typing import ArrayLike

Bounds = tuple[ArrayLike | None, ArrayLike | None]


@dataclass(frozen=True, eq=False)
class _StaticFeedback:
    mask: ArrayLike | None = None
    fixed: ArrayLike | None = None
    bounds: Bounds | None = None
    integral: bool | Sequence[int | str] = False
    integral_weight: ArrayLike = 1.0


class OutputFeedback(_StaticFeedback):
    """The static law `u = -K y`.

    Parameters
    ----------
    mask
        Shaped like K: true where an entry is free. All are free by default.
    fixed
        Shaped like K: the values of the entries that are not free. Zero by default.
    bounds
        `(lower, upper)` for the free entries: scalars or matrices, None or infinite for no bound.
    integral
        Outputs whose integrals are fed back too, as further columns of K: indices or names.
        True means all.
    integral_weight
        The cost's weight on the square of each integral: one for all, or one for each.
    """


class StateFeedback(_StaticFeedback):
    """The static law `u = -K x`. The parameters are those of `OutputFeedback`."""


@dataclass(frozen=True, eq=False)
class PID:
    """The law `u = -(Kp y + Ki integral(y) + Kd dy/dt)`, with a filtered derivative.

    Parameters
    ----------
    terms
        "P", "PI", "PD" or "PID".
    pairing
        "diagonal", "auto" to try pairings, "full" to feed every output to every input, or a
        list that gives each input's output.
    filter_time
        The time constant of the derivative's filter. By default a tenth of the delay and a lag.
    integral_weight
        The cost's weight on the square of each integral: one for all, or one for each. By default
        the output's weight over the square of the plant's lags and delay; a note gives it.
    bounds
        `(lower, upper)`: scalars, or matrices shaped like K, which is `[Kp Ki Kd]`.
    """

    terms: str = "PID"
    pairing: str | Sequence[int] = "diagonal"
    filter_time: float | None = None
    integral_weight: ArrayLike | None = None
    bounds: Bounds | None = None


@dataclass(frozen=True, eq=False)
class FixedOrder:
    """A controller with `order` states of its own, from the outputs to the inputs.

    Parameters
    ----------
    direct
        Whether y may also act on u at once. Entries that would make an H2 norm infinite never do.
    integral, integral_weight
        As for `OutputFeedback`. The integrators do not count towards the order.
    """

    order: int
    direct: bool = True
    integral: bool | Sequence[int | str] = False
    integral_weight: ArrayLike = 1.0


Structure = OutputFeedback | StateFeedback | PID | FixedOrder

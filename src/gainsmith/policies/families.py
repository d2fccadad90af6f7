"""The families of policy that `learn` searches, as users state them."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from numpy.typing import ArrayLike

from gainsmith.arrays import Array


@dataclass(frozen=True, kw_only=True)
class Linear:
    """The law `u = u0 - K (y - y0)`.

    Parameters
    ----------
    offset
        Whether to learn the trim u0 and the set point y0. Without it, both are zero.
    memory
        How many past observations and actions K also multiplies. By default the structured
        critic chooses, and the other methods use none.
    """

    offset: bool = True
    memory: int | None = None


@dataclass(frozen=True)
class Features:
    """The law `u = -K f(y)`, where `function` maps one observation to a vector of features."""

    function: Callable[[Array], ArrayLike]


@dataclass(frozen=True)
class Piecewise:
    """The law `u = u0 - K1 max(y - y0, 0) - K2 min(y - y0, 0)`, with `K = [K1 K2]`.

    For `design` and `evaluate`, `above` is the share of `E[x0^2]` that lies above zero.
    """

    above: float = 0.5


@dataclass(frozen=True)
class Network:
    """A linear law plus one hidden layer of `hidden` units, each "tanh" or "relu".

    With `warm`, it starts from the linear solution wherever that holds its set point.
    """

    hidden: int = 24
    activation: str = "tanh"
    warm: bool = True


Mean = Linear | Features | Piecewise | Network


@dataclass(frozen=True, eq=False)
class Gaussian:
    """Actions drawn from a normal distribution about another policy.

    Parameters
    ----------
    mean
        The policy that gives the mean.
    covariance
        A matrix, its diagonal or a scalar. By default it is chosen from the limits and the data.
    learned
        Whether the covariance is optimised too. By default, only if `entropy` is positive.
    entropy
        The weight of the policy's entropy, which is subtracted from each step's cost.
    """

    mean: Any = "affine"
    covariance: ArrayLike | None = None
    learned: bool | None = None
    entropy: float = 0.0


Family = Mean | Gaussian

NAMED: dict[str, Family] = {
    "affine": Linear(),
    "linear": Linear(offset=False),
    "piecewise": Piecewise(),
    "network": Network(),
    "gaussian": Gaussian(),
}

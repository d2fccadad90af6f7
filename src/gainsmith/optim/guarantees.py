"""The constants and sample sizes behind guaranteed steps.

After Pirotta, Restelli and Bascetta (2013) and Papini, Pirotta and Restelli (2017, 2022), for a
Gaussian policy whose mean is linear in bounded features.
"""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from gainsmith.arrays import Array
from gainsmith.errors import InputError

_MAX_FEATURES = 10_000
ROOT_TAU = math.sqrt(math.tau)
CLIP = 5.0
"""For the Bernstein bound, samples are clipped to so many times `Setting.scale`."""


@dataclass(frozen=True, eq=False, kw_only=True)
class Setting:
    """What the guarantees assume.

    Parameters
    ----------
    reward
        `(lowest, highest)` reward of a step.
    feature
        The largest size of a feature: one for all, or one for each.
    sigma
        The standard deviation of the actions.
    discount, horizon
        Of the return. Without a horizon it runs for ever.
    width
        The length of the interval that actions are clipped to.

    Examples
    --------
    >>> setting = Setting(reward=(-4, 0), feature=2, sigma=1, discount=0.9, width=4)
    >>> round(setting.c, 3), round(setting.smoothness())
    (9753.231, 1600)
    """

    reward: tuple[float, float]
    feature: Any
    sigma: float
    discount: float
    horizon: int | None = None
    width: float = math.inf

    def __post_init__(self) -> None:
        if math.prod(getattr(self.feature, "shape", ())) > _MAX_FEATURES:
            raise InputError(f"feature has too many bounds; the limit is {_MAX_FEATURES:,}")
        try:
            (low, high), sizes = map(float, self.reward), np.asarray(self.feature, np.float64)
        except (TypeError, ValueError):
            raise InputError(
                f"the bounds are reward={self.reward!r:.40}, feature={self.feature!r:.40}; "
                "expected (lowest, highest), and a number or a vector"
            ) from None
        faults = {
            "reward": not -math.inf < low < high < math.inf and "finite (lowest, highest)",
            "feature": not (sizes.size and ((sizes > 0) & (sizes < math.inf)).all()) and "above 0",
            "sigma": not 0.0 < self.sigma < math.inf and "above 0",
            "width": not self.width > 0.0 and "above 0",
            "horizon": not (self.horizon is None or self.horizon >= 1) and "1 or more",
            "discount": not (0.0 <= self.discount < 1.0 or (self.horizon and self.discount == 1.0))
            and "from 0 to below 1; or 1, with a horizon",
        }
        for name, expected in faults.items():
            if expected:
                raise InputError(f"{name} is {getattr(self, name)!r:.60}; expected {expected}")

    @property
    def span(self) -> float:
        """The highest reward less the lowest."""
        return self.reward[1] - self.reward[0]

    @property
    def R(self) -> float:
        """The largest reward in size; or the span, if rewards take both signs."""
        return max(abs(self.reward[0]), abs(self.reward[1]), self.span)

    @cached_property
    def M(self) -> float:
        """The bound on every feature."""
        return float(np.max(self.feature))

    @property
    def reach(self) -> float:
        """`1 / (1 - discount)`, which the 2013 bounds need to be finite."""
        if self.discount == 1.0:
            raise InputError("this rule needs a discount below 1")
        return 1.0 / (1.0 - self.discount)

    @cached_property
    def mass(self) -> float:
        """The first term of c. Its floor allows for Gaussian mass beyond a narrow interval."""
        if self.width == math.inf:
            raise InputError("this rule needs one action, with limits, whose `width` is known")
        return max(self.width / (ROOT_TAU * self.sigma), 0.25)

    @cached_property
    def c(self) -> float:
        """Corollary 5.1's constant: a step d gains at least `g.d - c |d|_1^2`."""
        scale = self.R * (self.M * self.reach / self.sigma) ** 2
        return scale * (self.mass + 0.5 * self.discount * self.reach)

    def sizes(self, count: int) -> Array:
        """Return a bound for each of so many parameters: the features', for each action."""
        sizes = np.ravel(self.feature).astype(np.float64)
        if count % len(sizes):
            raise InputError(f"feature has {len(sizes)} bounds, but there are {count} parameters")
        return np.tile(sizes, count // len(sizes))

    def smoothness(self, kind: str = "span", features: int = 1) -> float:
        """Return a Lipschitz constant of the gradient: "2022" is L, "yuan" L*, and "span" Ls."""
        M2 = float((self.sizes(max(features, np.size(self.feature))) ** 2).sum()) / self.sigma**2
        largest = max(map(abs, self.reward))
        factors = {
            "2022": largest * (2.0 + 4.0 / math.pi * self.discount * self.reach),
            "yuan": 2.0 * largest,
            "span": self.span,
        }
        if kind not in factors:
            raise InputError(f"kind is {kind!r:.60}; expected one of {', '.join(factors)}")
        return factors[kind] * M2 * self.reach**2

    @cached_property
    def curvature(self) -> float:
        """The most that the return bends along a move that changes the mean action by 1.

        Step t's reward bends by `E[r (s^2 - V)]`, where s sums t + 1 scores and V their
        conditional variances, each at most `1 / sigma^2`. `s^2 - V` is a martingale, so r may be
        centred; and its squared increments sum to at most `2 (t + 1)^2 / sigma^4`. Cauchy-Schwarz
        then gives Ls over the root of 2, cut to the horizon.
        """
        total = self.reach**2 if self.horizon is None else self._summed(1.0)
        return math.sqrt(0.5) * self.span * total / self.sigma**2

    def _summed(self, power: float) -> float:
        if self.horizon is None:
            raise InputError("horizon is None; sample sizes need the steps of a trajectory")
        t = np.arange(self.horizon)
        return float((self.discount**t * (t + 1.0) ** power).sum())

    def scale(self, centred: bool = False) -> float:
        """Return w, the sub-Gaussian scale of a PGT sample for the largest feature.

        `centred` is for rewards less their middle, which leaves the gradient unchanged.
        """
        size = 0.5 * self.span if centred else max(map(abs, self.reward))
        return size * self.M / self.sigma * self._summed(0.5)

    def variance(self, bound: str = "proven") -> float:
        """Return a bound on the variance of one trajectory's gradient, in each component.

        "lemma-5.3" is for REINFORCE. "lemma-5.5" and "proven" are for PGT; the lemma's proof has
        a gap.
        """
        f, H, g = (self.R * self.M / self.sigma) ** 2, self.horizon or 0, self.discount
        total = self._summed(0.0)
        if bound == "lemma-5.3":
            return f * H * total**2
        if bound == "lemma-5.5":
            squares = (1.0 - g ** (2 * H)) * self.reach / (1.0 + g)
            return f * self.reach**2 * (squares + H * g ** (2 * H) - 2.0 * g**H * total)
        if bound != "proven":
            raise InputError(f"bound is {bound!r:.60}; expected lemma-5.3, lemma-5.5 or proven")
        return self.scale() ** 2


def _require(delta: float, **positive: Any) -> None:
    if not 0.0 < delta < 1.0:
        raise InputError(f"delta is {delta!r}; expected a chance between 0 and 1")
    for name, value in positive.items():
        if not np.all(np.greater(value, 0.0)):
            raise InputError(f"{name} is {value!r:.60}; expected a number above 0")


def chebyshev_size(variance: float, error: float, delta: float) -> int:
    """Return the trajectories for an error that fails with chance delta: Theorems 5.4 and 5.6."""
    _require(delta, variance=variance, error=error)
    return math.ceil(variance / (delta * error**2))


def bernstein_error(variance: Any, scale: Any, count: int, delta: float) -> Any:
    """Return the error of a mean of samples clipped to 5 scales, which fails with chance delta.

    `variance` is the sample variance. Split delta among components before calling.
    """
    _require(delta, scale=scale, **{"count less 1": count - 1})
    log = math.log(4.0 / delta)
    spread = np.sqrt(2.0 * variance * log / count)
    return spread + scale * (14.0 * CLIP * log / (3.0 * (count - 1)) + 1.5e-6)


def bernstein_size(variance: float, scale: float, error: float, delta: float) -> int:
    """Return the fewest trajectories for which `bernstein_error` is within an error."""
    if not error > 1.5e-6 * scale:
        raise InputError(f"error is {error:g}; the bias from clipping alone is {1.5e-6 * scale:g}")
    low, high = 1, 2**62
    while high - low > 1:
        middle = (low + high) // 2
        enough = bernstein_error(variance, scale, middle, delta) <= error
        low, high = (low, middle) if enough else (middle, high)
    return high

"""The scalar benchmark of the safe-step papers: a simulator, and its exact cost."""

import math
from functools import cache, cached_property
from typing import Any

import numpy as np
import scipy
from numpy.polynomial import chebyshev, legendre
from numpy.typing import ArrayLike

from gainsmith.arrays import Array
from gainsmith.errors import InputError
from gainsmith.linalg.jit import entry, inlined
from gainsmith.optim.guarantees import ROOT_TAU, Setting
from gainsmith.policies.act import SPLIT
from gainsmith.policies.policy import Policy
from gainsmith.sampled.simulator import Simulator

_EDGE = 2.0
_NODES, _ACTIONS = 14, 24  # States in each half, and actions in each smooth stretch.


def _plain_step(state: Any, action: Any) -> tuple[Any, Any]:
    action = np.minimum(np.maximum(action, -_EDGE), _EDGE)
    following = np.minimum(np.maximum(state + action, -_EDGE), _EDGE)
    return following, 0.5 * (state * state + action * action)


_step = inlined(_plain_step)


class Benchmark(Simulator):
    """`s+ = s + a`, at a cost of `(s^2 + a^2) / 2`, from s uniform in [-2, 2].

    Actions and states are clipped to [-2, 2]. Pass it to `learn` as a simulator. Its methods take
    the papers' theta, which is -K: one number, or `(above 0, below 0, constant)`.

    Examples
    --------
    >>> cost, gradient = Benchmark(discount=0.95, horizon=None).clipped(0.0)
    >>> round(cost, 4), gradient.round(4)
    (28.3207, array([25.8833]))
    """

    def __init__(self, *, sigma: float = 1.0, discount: float = 0.9, horizon: int | None = 20):
        self.setting = Setting(
            reward=(-4.0, 0.0),
            feature=_EDGE,
            sigma=sigma,
            discount=discount,
            horizon=horizon,
            width=4.0,
        )
        super().__init__(
            lambda states, actions, rng: _plain_step(states, actions),
            lambda rng, count: rng.uniform(-_EDGE, _EDGE, (count, 1)),
            limits=_EDGE,
            horizon=horizon or 200,
            batched=True,
        )

    def columns(
        self, policy: Policy, kicks: Array, sigma: float, offset: bool, rng: np.random.Generator
    ) -> tuple[Array, Array] | None:
        """Return `Runner.columns` from compiled code, where the policy allows."""
        if policy.features is not None or policy.memory or policy.centre.any():
            return None
        steps, _, count = kicks.shape
        split = policy.form.kind == SPLIT
        features, costs = np.empty((steps, 1 + split + offset, count)), np.empty((steps, count))
        theta = -policy.parameters[0], -policy.parameters[int(split)], policy.parameters[-1]
        starts = rng.uniform(-_EDGE, _EDGE, (count,))
        _play(starts, kicks, theta, float(sigma), split, features, costs)
        features[:, 1 + split :] = 1.0
        return features, costs

    def clipped(self, theta: ArrayLike) -> tuple[float, Array]:
        """Return the expected discounted cost and its gradient, by quadrature."""
        point = np.ravel(theta).astype(np.float64)
        if len(point) not in (1, 3):
            raise InputError(f"theta has {len(point)} entries; expected 1 or 3")
        nudges = 1e-5 * np.eye(len(point))
        slopes = [(self._cost(point + h) - self._cost(point - h)) / 2e-5 for h in nudges]
        return self._cost(point), np.array(slopes)

    def _cost(self, theta: Array) -> float:
        states, chances, actions, weights, costs, lookup = _quadrature()
        above, below, constant = theta if len(theta) == 3 else (theta[0], theta[0], 0.0)
        sigma, discount, horizon = self.setting.sigma, self.setting.discount, self.setting.horizon
        mean = np.where(states > 0.0, above, below) * states + constant
        scores = (actions - mean[:, None]) / sigma
        mass = weights * np.exp(-0.5 * scores**2) / (ROOT_TAU * sigma)
        mass[:, -2:] = scipy.special.ndtr(scores[:, -2:] * [1.0, -1.0])
        step, eye = discount * np.einsum("sa,sat->st", mass, lookup), np.eye(len(states))
        tail = 0.0 if horizon is None else np.linalg.matrix_power(step, horizon)
        return float(chances @ np.linalg.solve(eye - step, (eye - tail) @ (mass * costs).sum(1)))

    def unclipped(self, theta: ArrayLike) -> tuple[float, Array]:
        """Return the cost and gradient with no clipping or horizon, where no bound holds."""
        t, g = np.asarray(theta).item(), self.setting.discount
        if not g * (1.0 + t) ** 2 < 1.0:
            return math.inf, np.array([math.nan])
        p, h, floor, m2 = self._unclipped_terms(t)
        return 4.0 / 3.0 * p + floor / g, np.array([2.0 * (h * t + g * p) * m2 / (1.0 - g)])

    def _unclipped_terms(self, theta: float) -> tuple[float, float, float, float]:
        g, noise = self.setting.discount, self.setting.sigma**2
        room = 1.0 - g * (1.0 + theta) ** 2
        p = 0.5 * (1.0 + theta * theta) / room
        h = 0.5 + g * p
        return p, h, g * noise * h / (1.0 - g), (4.0 * (1.0 - g) / 3.0 + g * noise) / room

    def unclipped_terms(self, theta: Array, direction: Array) -> tuple[float, float]:
        """Return what `Corollary44` needs, for the unclipped model."""
        t, g, noise = theta.item(), self.setting.discount, self.setting.sigma**2
        (p, h, floor, m2), b2 = self._unclipped_terms(t), (1.0 + t) ** 2
        m4 = (3.2 * (1.0 - g) + g * (6.0 * b2 * noise * m2 + 3.0 * noise**2)) / (1.0 - g * b2 * b2)
        expectation = 4.0 * direction.item() ** 2 * (h * m4 + (4.0 * h / 3.0 + floor) * m2)
        return expectation, 4.0 + 16.0 * g * p + floor

    @cached_property
    def optimum(self) -> float:
        """The best single theta of the clipped model."""
        from scipy.optimize import brentq

        return float(brentq(lambda theta: self.clipped(theta)[1].item(), -4.0, 0.0, xtol=1e-9))


@cache
def _quadrature() -> tuple[Array, Array, Array, Array, Array, Array]:
    """Return states and their chances; and each one's actions, weights, costs and successors.

    The value has a kink only at 0, so it is a polynomial on each half. The last two actions are
    the limits, which hold the mass beyond them.
    """
    nodes, shares = legendre.leggauss(_NODES)
    states, (points, widths) = np.append(nodes - 1.0, nodes + 1.0), legendre.leggauss(_ACTIONS)
    cuts = np.sort(np.clip(np.array([-4.0, -2.0, 0.0, 2.0, 4.0]) - states[:, None], -_EDGE, _EDGE))
    half = 0.5 * np.diff(cuts)[..., None]
    inside = (cuts[:, :-1, None] + half * (points + 1.0)).reshape(len(states), -1)
    actions = np.hstack([inside, np.tile([-_EDGE, _EDGE], (len(states), 1))])
    weights = np.hstack([(half * widths).reshape(inside.shape), np.zeros((len(states), 2))])
    following, costs = _plain_step(states[:, None], actions)
    upper = (following > 0.0)[..., None]
    local = chebyshev.chebvander(following - np.where(upper[..., 0], 1.0, -1.0), _NODES - 1)
    local = local @ np.linalg.inv(chebyshev.chebvander(nodes, _NODES - 1))
    lookup = np.concatenate([local * ~upper, local * upper], axis=2)
    return states, np.tile(shares, 2) / 4.0, actions, weights, costs, lookup


@entry
def _play(
    states: Array,
    kicks: Array,
    theta: tuple[float, float, float],
    sigma: float,
    split: bool,
    features: Array,
    costs: Array,
) -> None:
    for t in range(len(costs)):
        kick, cost, first, second = kicks[t, 0], costs[t], features[t, 0], features[t, int(split)]
        for e in range(len(states)):
            first[e] = max(states[e], 0.0) if split else states[e]
        for e in range(len(states) * split):
            second[e] = min(states[e], 0.0)
        for e in range(len(states)):
            mean = (theta[0] if states[e] > 0.0 else theta[1]) * states[e] + theta[2]
            states[e], cost[e] = _step(states[e], mean + sigma * kick[e])

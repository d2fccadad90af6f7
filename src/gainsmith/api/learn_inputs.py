"""The arguments of `learn`, validated: where the steps come from, the cost, and the policy."""

from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace
from typing import Any

import numpy as np

from gainsmith.api.learning import CRITICS
from gainsmith.arrays import Array
from gainsmith.errors import InputError
from gainsmith.policies.families import NAMED, Family, Gaussian, Linear, Mean
from gainsmith.policies.policy import Policy
from gainsmith.problem.cost import Cost, covariance_root, square
from gainsmith.problem.inputs import MAX_ENTRY, MAX_NUMBERS, choice, number, real_array, shaped
from gainsmith.problem.plant import Plant
from gainsmith.sampled import gym, search
from gainsmith.sampled.critic import MAX_LSTDQ_SIGNALS
from gainsmith.sampled.linear_source import PlantSimulator
from gainsmith.sampled.simulator import Simulator
from gainsmith.sampled.sources import Source, Spaces

METHODS = ("auto", *CRITICS, *search.METHODS, "pgt", "safe")
MAX_POLICY_SIGNALS = 5_000

StageCost = Callable[[Array, Array], Array]


def source_of(env: Any, cost: Any, stack: ExitStack) -> Source:
    """Return a source of episodes. An environment made here is closed with the stack."""
    if isinstance(env, str):
        env = gym.make(env)
        stack.callback(env.close)
    if isinstance(env, Plant):
        return PlantSimulator(env, cost)
    if isinstance(env, Simulator | PlantSimulator):
        return env
    if hasattr(env, "num_envs") and hasattr(env, "single_action_space"):
        return gym.VectorEnvironment(env)
    like_gym = all(hasattr(env, x) for x in ("step", "reset", "action_space", "observation_space"))
    if like_gym and not isinstance(env, type) and not hasattr(env, "num_envs"):
        return gym.SingleEnvironment(env)
    raise InputError(
        f"env is {env!r:.60}; expected a Gymnasium environment, vector environment or id, "
        "a gs.Simulator, a gs.Plant or a gs.Log"
    )


def known_cost(
    cost: Any, setpoint: Any, trim: Any, spaces: Spaces
) -> tuple[Array | None, StageCost | None]:
    """Return a given cost's form in `(y, u, 1)`, if it is quadratic, and the cost of rows."""
    p, m = spaces.observations, spaces.inputs
    if not isinstance(cost, Cost):
        if setpoint is not None or trim is not None:
            raise InputError("setpoint and trim centre a gs.Cost; give one, or leave them out")
        if cost is not None and not callable(cost):
            raise InputError(f"cost is {cost!r:.60}; expected a gs.Cost or a function of (y, u)")
        return None, cost and _by_rows(cost)
    N = (
        np.zeros((p, m))
        if cost.N is None
        else shaped("N", cost.N, (p, m), "observations by inputs")
    )
    Q, R = square("Q", cost.Q, p, "observations"), square("R", cost.R, m, "inputs")
    weight, errors = np.block([[Q, N], [N.T, R]]), np.eye(p + m, p + m + 1)
    covariance_root("the cost's weight", weight, p + m, "signals")
    if setpoint is not None:
        errors[:p, -1:] = -shaped("setpoint", real_array("setpoint", setpoint), (p, 1), "a vector")
    if trim is not None:
        errors[p:, -1:] = -shaped("trim", real_array("trim", trim), (m, 1), "a vector")

    def priced(observations: Array, actions: Array) -> Array:
        rows = np.hstack([observations, actions]) + errors[:, -1]
        return ((rows @ weight) * rows).sum(1)

    return errors.T @ weight @ errors, priced


def _by_rows(cost: Callable[[Array, Array], Any]) -> StageCost:
    def priced(observations: Array, actions: Array) -> Array:
        values = [cost(y, u) for y, u in zip(observations, actions, strict=True)]
        if any(np.size(value) != 1 or np.isnan(value).any() for value in values):
            raise InputError("the cost function returned NaN or an array; expected one number")
        return np.ravel(values).astype(np.float64)

    return priced


def family_of(policy: Any, inputs: int) -> tuple[Mean, Gaussian | None, Array | None]:
    """Return the mean's family, any Gaussian settings, and the root of a given covariance."""
    family = _named("policy", policy)
    if not isinstance(family, Gaussian):
        return family, None, None
    mean, root = _named("mean", family.mean), None
    if isinstance(mean, Gaussian):
        raise InputError("a Gaussian policy's mean is Gaussian; expected another kind of policy")
    entropy = number("entropy", family.entropy, "a weight of 0 or more", 0.0, MAX_ENTRY)
    if family.covariance is not None:
        root = covariance_root("covariance", family.covariance, inputs, "inputs")
        if root.shape[1] < inputs:
            raise InputError("covariance is singular; expected a positive definite one")
        root = np.asarray(np.linalg.cholesky(root @ root.T))
    learned = entropy > 0.0 if family.learned is None else family.learned
    return mean, replace(family, entropy=entropy, learned=learned), root


def _named(name: str, policy: Any) -> Family:
    if isinstance(policy, Family):
        return policy
    if isinstance(policy, str):
        return NAMED[choice(name, policy, tuple(NAMED))]
    raise InputError(
        f"{name} is {policy!r:.60}; expected a name such as 'affine', or a gs.Linear, "
        "gs.Features, gs.Piecewise, gs.Network or gs.Gaussian"
    )


def require_room(policy: Policy, horizon: int | None) -> None:
    """Refuse a policy and a horizon that are each allowed, and together too large."""
    p, m, signals = policy.form[:3]
    if signals > MAX_POLICY_SIGNALS:
        raise InputError(
            f"with its memory the policy has {signals:,} signals; the limit is "
            f"{MAX_POLICY_SIGNALS:,}"
        )
    if (horizon or 0) * (width := p + signals + 2 * m) > MAX_NUMBERS:
        raise InputError(
            f"an episode has {horizon:,} steps of {width:,} numbers; the limit is "
            f"{MAX_NUMBERS:,} numbers. Give a shorter horizon"
        )


def method_for(method: Any, mean: Mean, gaussian: Gaussian | None, spaces: Spaces) -> str:
    """Return the method to run. It stays "auto" where the critic only gives rollouts a start."""
    method = {"pgt": "gpomdp"}.get(choice("method", method, METHODS), method)
    learned = gaussian is not None and gaussian.learned
    if method == "auto" and isinstance(mean, Linear):
        return "natural" if gaussian and learned and not gaussian.entropy else "critic"
    if method in CRITICS and not isinstance(mean, Linear):
        raise InputError(f"method={method!r} learns linear policies only; leave method out")
    if method in CRITICS and gaussian and learned and not gaussian.entropy:
        raise InputError(f"method={method!r} learns a covariance only with entropy above 0")
    if method == "two-point" and learned:
        raise InputError("method='two-point' adds no noise to actions, so it learns no covariance")
    if method == "lstdq" and (size := spaces.observations + spaces.inputs) > MAX_LSTDQ_SIGNALS:
        raise InputError(
            f"there are {size} observations and inputs; the limit for method='lstdq' is "
            f"{MAX_LSTDQ_SIGNALS}. Leave method out"
        )
    return str(method)

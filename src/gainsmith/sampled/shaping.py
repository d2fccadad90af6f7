"""The policy that a search starts from, for each family."""

from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike

from gainsmith.arrays import Array
from gainsmith.errors import InputError
from gainsmith.policies.act import GIVEN, SPLIT, Form
from gainsmith.policies.families import Features, Linear, Mean, Network, Piecewise
from gainsmith.policies.policy import Policy
from gainsmith.problem.inputs import choice, count, real_array, shaped
from gainsmith.sampled.searched import Searched
from gainsmith.sampled.sources import MAX_SIGNALS, Spaces

MAX_MEMORY, MAX_HIDDEN, MAX_PARAMETERS = 32, 256, 2000


def blank(family: Mean, spaces: Spaces, start: ArrayLike | Policy | None, seen: Array) -> Policy:
    """Return the family's policy with the gain `start`, or zero. `seen` is any observation."""
    p, m, (low, high) = spaces.observations, spaces.inputs, spaces.limits
    form, features, trim = Form(p, m, p), None, np.zeros(m)
    if isinstance(family, Linear):
        memory = count("memory", family.memory or 0, 0, MAX_MEMORY)
        form = Form(p, m, p + memory * (p + m))
    elif isinstance(family, Piecewise):
        form = Form(p, m, 2 * p, SPLIT)
    elif isinstance(family, Network):
        relu = choice("activation", family.activation, ("tanh", "relu")) == "relu"
        form = Form(p, m, p, hidden=count("hidden", family.hidden, 1, MAX_HIDDEN), relu=int(relu))
    else:
        if not callable(features := family.function):
            raise InputError(f"the features are {features!r:.60}; expected a function")
        size = real_array("the features", features(seen.copy())).size
        form = Form(p, m, count("the number of features", size, 1, MAX_SIGNALS), GIVEN)
    if isinstance(start, Policy):
        any_memory = isinstance(family, Linear) and family.memory is None
        if start.form != (form._replace(signals=start.form.signals) if any_memory else form):
            raise InputError("start is a policy of another kind or size; give the same policy=")
        return replace(start, limits=spaces.limits, features=features, covariance=None, shapes=None)
    if has_offset(family):  # With zero at or beyond a limit, half of all noise would be clipped.
        outside, bounded = (low >= 0.0) | (high <= 0.0), np.isfinite(high - low)
        middle = np.add(low, high, out=2.0 * np.clip(trim, low, high), where=bounded) / 2.0
        trim = np.where(outside, middle, 0.0)
    K = np.zeros((m, form.signals))
    if start is not None:
        K = shaped("start", real_array("start", start), K.shape, "inputs by signals")
    parameters = np.concatenate([K.ravel(), trim, np.zeros(form.hidden * (p + 1 + m))])
    centre = np.zeros(p if form.kind else form.signals)
    return Policy(form, parameters, centre, spaces.limits, features)


def require_few(parameters: int) -> None:
    """Refuse more parameters than a rollout method can search."""
    if parameters > MAX_PARAMETERS:
        raise InputError(
            f"the policy has at least {parameters:,} parameters; the limit for rollout methods is "
            f"{MAX_PARAMETERS:,}"
        )


def has_offset(family: Mean) -> bool:
    """Return whether a family has a trim and a set point."""
    return family.offset if isinstance(family, Linear) else not isinstance(family, Features)


def like(policy: Policy, linear: Policy, observations: Array) -> Policy:
    """Return the member of a policy's family that acts as a memoryless linear one does."""
    shaped = replace(policy, parameters=0.0 * policy.parameters)
    K, trim = shaped.layers()[:2]
    if policy.features is not None:
        signals = np.array([np.ravel(policy.features(seen.copy())) for seen in observations])
        K[:] = -np.linalg.lstsq(signals, linear(observations).reshape(len(signals), -1))[0].T
        return shaped
    K[:], trim[:] = np.tile(linear.K, 1 + (policy.form.kind == SPLIT)), linear.trim
    return replace(shaped, centre=linear.centre)


def centred(policy: Policy, setpoint: Array) -> Policy:
    """Return a policy whose gain is zero, with its signals centred on an observation."""
    centre = np.tile(np.append(setpoint, policy.trim), policy.memory)
    return replace(policy, centre=np.append(setpoint, centre))


def resting_at(policy: Policy, family: Mean, setpoint: Array) -> Policy:
    """Return the same affine law, written about the observation at which its loop rests."""
    if not (isinstance(family, Linear) and family.offset) or policy.memory:
        return policy
    trim = policy.trim - policy.K @ (setpoint - policy.setpoint)
    return replace(policy, parameters=np.append(policy.K, trim), centre=setpoint)


def searched_from(
    policy: Policy, offset: bool, signals: Array, root: Array, rng: np.random.Generator
) -> Searched:
    """Return what to search, given typical signals and noise. A blank hidden layer is drawn."""
    policy = replace(policy, parameters=policy.parameters.copy())
    size, noise = np.sqrt((signals**2).mean(0)), np.linalg.norm(root, axis=1)
    size = np.where(size > 1e-9 * size.max(), size, size.max() or 1.0)
    _, _, W1, b1, _ = policy.layers()
    if not W1.any():
        W1[:], b1[:] = (
            rng.normal(size=W1.shape) / size / np.sqrt(len(size)),
            rng.normal(0, 0.5, len(b1)),
        )
    units = replace(policy, parameters=np.ones(len(policy.parameters)))
    K, trim, W1, _, W2 = units.layers()
    K[:], trim[:], W1[:], W2[:] = noise[:, None] / size, noise * offset, 1.0 / size, noise[:, None]
    free, linear = np.flatnonzero(units.parameters), not policy.form.hidden
    require_few(len(free))
    if linear and offset:
        free = np.column_stack([free[: K.size].reshape(K.shape), free[K.size :]]).ravel()
    return Searched(policy, free, units.parameters[free], root, by_input=linear)

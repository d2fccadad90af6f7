"""Improving the critic's policy on the true cost, by two-point differences."""

import contextlib
import math
from dataclasses import replace

import numpy as np

from gainsmith.arrays import Array
from gainsmith.optim import directions
from gainsmith.optim.descent import descend
from gainsmith.optim.protocols import Method
from gainsmith.optim.trust import Trusted
from gainsmith.policies.policy import Policy
from gainsmith.sampled.identify import is_quiet, start_moment
from gainsmith.sampled.rollouts import Rollouts
from gainsmith.sampled.runner import OutOfSteps, Runner
from gainsmith.sampled.sample import Sample
from gainsmith.sampled.searched import Searched
from gainsmith.sampled.synthesis import Design
from gainsmith.sampled.transitions import Transitions
from gainsmith.sampled.trials import Shortcut, Trials

_SEARCH_SHARE = 0.72  # The rest of the steps compare the outcome with the start.
_MAX_PARAMETERS = 60
_LEAST_EPISODES = 60
_LOOKS = 3


def _is_linear(found: Design, data: Transitions) -> bool:
    """Return whether the model's errors do not grow with size, and no start saturates."""
    (low, high), actions = found.frame.limits, found.policy(data.starts)
    found.policy.reset()
    linear = found.model.linear and not found.model.instrumented
    return linear and bool(((low < actions) & (actions < high)).all())


def _metric(found: Design, moment: Array, root: Array, horizon: int) -> Array:
    """Return the Fisher metric of a step on the fitted model, for the gain and the trim."""
    F, visited = found.model.A - found.model.B @ found.K, moment + 1e-3 * np.eye(len(moment))
    for _ in range(math.ceil(math.log2(horizon + 1))):
        visited, F = visited + F @ visited @ F.T, F @ F
    back, precision = found.back, np.linalg.inv(root @ root.T)
    gain = np.kron(precision, back @ visited @ back.T / horizon)
    corner = np.zeros((len(gain), len(root)))
    return np.block([[gain, corner], [corner.T, precision]])


def _shortcut(found: Design, level: float) -> Shortcut:
    """Trust the model below a level of cost-to-go, once the gain asks for little over the limits.

    Adding that demand to P also makes the starts that saturate count as hard, and be played most.
    """
    room = 3.0 * np.abs(found.frame.applied(found.frame.limits) - found.action).min(0)
    demand = found.K / (room[:, None] + 1e-6)
    return Shortcut(replace(found, P=found.P + level * demand.T @ demand), level)


def polished(runner: Runner, found: Design, data: Transitions, offset: bool) -> Policy | None:
    """Return a policy that is measurably better than the design's, or None."""
    policy, frame, horizon = found.policy, found.frame, runner.horizon
    moment = start_moment(data, found, horizon)
    typical = float(np.vdot(found.P, moment))
    if found.cost.exact and _is_linear(found, data):
        return None
    exact = found.cost.exact and is_quiet(data, found)
    used = frame.raw(np.ones(found.K.shape))
    units = np.append(frame.input_scale[:, None] * used, frame.input_scale * (offset and not exact))
    free = np.flatnonzero(units)
    if len(free) > _MAX_PARAMETERS or runner.left < _LEAST_EPISODES * horizon or not typical > 0.0:
        return None
    if not found.stabilises:  # The model says nothing to start from.
        return None
    flat = len(np.unique(data.costs[~data.terminal])) < 2  # Then only falls can be improved on.
    if flat and not runner.run(policy, np.full(runner.whole(3), horizon), partial=True).fell.any():
        return None
    searching, judging = (
        Trials(runner, _shortcut(found, near * typical) if exact else None) for near in (0.5, 0.1)
    )
    # Under this noise, a divergence of 1 would double the cost on the fitted model.
    spread = np.linalg.cholesky(np.linalg.inv(found.G) * typical / (2.0 * horizon))
    searched = Searched(policy, free, 1e3 * units[free], frame.input_scale[:, None] * spread)
    objective = Rollouts(runner, searched, None, searching, probe=0.1, effort=2.5)
    objective.metric = searched.damped(
        _metric(found, moment, searched.root, horizon)[np.ix_(free, free)]
    )
    path: list[Array] = []
    rule = Trusted(-math.inf, radius=0.02, smallest=0.005, largest=0.05, max_effort=2.5)
    method: Method[Sample] = Method(directions.natural, rule)
    with runner.sharing(_SEARCH_SHARE), contextlib.suppress(OutOfSteps):
        start = searched.start()
        # Where the model holds, the slope is tiny beside the cost. It may fail at rare starts.
        looks = (objective.at(start, 0.0) for _ in range(_LOOKS))
        least = (0.02 * typical) ** 2
        if point := next((x for x in looks if x.gradient @ x.natural_gradient() > least), None):
            keep = lambda point: path.append(point.parameters)  # noqa: E731
            descend(objective, point, method, tolerance=-math.inf, max_steps=100, observe=keep)
    if not path:
        return None
    candidate = searched.unpack(np.mean(path[len(path) // 2 :], axis=0))[0]
    return candidate if judging.prefers(candidate, policy, 400) else None

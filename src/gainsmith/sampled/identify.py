"""The critic's work on stored data: choose a model and a cost, and design for them."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from gainsmith.arrays import Array
from gainsmith.errors import InputError
from gainsmith.policies.families import Linear
from gainsmith.sampled import dynamics, stage_cost
from gainsmith.sampled.critic import lstdq_backup
from gainsmith.sampled.dynamics import Model
from gainsmith.sampled.frame import Bearings, Frame, frame_about
from gainsmith.sampled.memory import useful_memory
from gainsmith.sampled.operating_point import design
from gainsmith.sampled.optimum import FIRST_SHIFT
from gainsmith.sampled.regression import nearness, solve, with_ones
from gainsmith.sampled.saturation import tempered
from gainsmith.sampled.synthesis import Design
from gainsmith.sampled.transitions import Transitions

_SIMPLER_IF_WITHIN = 0.3


@dataclass(frozen=True)
class Brief:
    """What is known besides the data. `weight` is the cost's form in `(y, u, 1)`, if given."""

    family: Linear
    limits: Array
    horizon: int
    weight: Array | None = None
    lstdq: bool = False


class Findings(NamedTuple):
    """The chosen design, and others that the data do not rule out."""

    design: Design
    rivals: list[Design]


def start_centre(data: Transitions) -> Array:
    """Return the mean first observation, with zero where it may well be zero."""
    starts = data.starts
    mean = starts.sum(0) / len(starts)
    error = ((starts - mean) ** 2).sum(0) / (len(starts) * max(len(starts) - 3, 0.1))
    return np.where(mean**2 > 3.5**2 * error, mean, 0.0)


def start_errors(data: Transitions, found: Design) -> Array:
    """Return each episode's first signals, less their value at the set point."""
    p, m = len(found.frame.kept), len(found.action)
    starts = found.frame.seen(data.starts) - found.state[:p]
    return found.model.at_rest(starts, np.zeros((len(starts), m)))


def start_moment(data: Transitions, found: Design, horizon: int) -> Array:
    """Return the second moment of what an episode starts from and is driven by."""
    starts = start_errors(data, found)
    return starts.T @ starts / len(starts) + horizon * found.model.noise


def is_quiet(data: Transitions, found: Design) -> bool:
    """Return whether the starts, and not noise, account for nearly all of the cost."""
    driven, still = (np.vdot(found.P, start_moment(data, found, steps)) for steps in (200, 0))
    return bool(still > 0.9 * driven)


def identify(data: Transitions, brief: Brief, bearings: Bearings) -> Findings:
    """Fit about an operating point, and design."""
    findings = _in_frame(data, brief, bearings, frame_about(data, bearings, brief.limits))
    found, frame = findings.design, findings.design.frame
    loose = found.unseen & (np.abs(found.model.A.diagonal()[: len(frame.kept)] - 1.0) < 1e-3)
    if not loose.any() or loose.all():
        return findings
    # Holding an integrator that the cost ignores would forbid any speed that the cost wants.
    frame = replace(frame, kept=frame.kept[~loose], free=np.append(frame.free, frame.kept[loose]))
    freed = _in_frame(data, brief, bearings, frame)
    saving = found.resting_cost - freed.design.resting_cost
    return freed if saving > 0.2 * data.costs[~data.terminal].std() else findings


def bearings_after(found: Design, fell: bool) -> Bearings:
    """Return what the next fit should start from.

    A state that always resets to one value barely moves in the first steps. Scaled by that, it
    would be held so tightly that it never moved more; so its scale is what the inputs could do.
    """
    frame, reach = found.frame, found.model.B.dot(found.model.B.T)
    for stride in found.model.strides:
        reach = reach + stride.dot(reach).dot(stride.T)
    least = np.zeros(len(frame.scale))
    least[frame.kept] = 0.05 * np.sqrt(reach.diagonal()[: len(frame.kept)])
    least = np.where(least < 1e6, least * frame.scale, 0.0)  # Beyond that, the fit is wild.
    return Bearings(found.policy.setpoint, found.policy.trim, fell, least)


def _in_frame(data: Transitions, brief: Brief, bearings: Bearings, frame: Frame) -> Findings:
    origin = np.concatenate([frame.seen(0.0 * frame.setpoint), frame.applied(0.0 * frame.trim)])
    inside = not brief.family.offset or np.abs(origin).max() < 3.0
    rest = origin if inside else None

    def designed(model: Model) -> Design:
        return _designed(data, brief, frame, model, origin, bearings)

    memory = brief.family.memory
    if memory and (data.age >= memory).sum() > (memory + 1) * len(origin):
        return Findings(designed(dynamics.fit(data, frame, memory, rest)), [])
    present = dynamics.fit(data, frame, 0, rest)
    if brief.lstdq:
        return Findings(_by_lstdq(data, designed(present)), [])
    echo = dynamics.echo(data, present)
    noisy = echo.min() < -0.05
    unbiased = dynamics.instrumented(data, frame, present) if noisy else None
    white = np.abs(echo).max() < 0.1
    simple = designed(unbiased or (dynamics.with_growing_noise(present) if white else present))
    memory = useful_memory(data, frame, present) if memory is None else 0
    if not memory:
        return Findings(simple, [])
    rich = designed(dynamics.fit(data, frame, memory, rest))
    if rich.excess(simple.policy, start_moment(data, rich, brief.horizon)) < _SIMPLER_IF_WITHIN:
        return Findings(simple, [rich])
    return Findings(rich, [simple])


def identify_log(data: Transitions, brief: Brief) -> Findings:
    """Fit again and again, so that the operating point can move to where the cost is least."""
    bearings = Bearings(
        np.median(data.observations, 0), np.median(data.actions, 0), bool(data.terminal.any())
    )
    for _ in range(4):
        findings = identify(data, brief, bearings)
        policy, model = findings.design.policy, findings.design.model
        bearings = bearings_after(findings.design, bearings.fell)
    (count, size), m = model.signals.shape, len(policy.trim)
    if count <= size or not np.isfinite(policy.parameters).all():
        raise InputError(f"the log has {count} usable steps; expected more than {size}")
    past = with_ones(model.signals[:, :-m])
    actions, ones = model.signals[:, -m:], np.ones(count)
    free = actions - past @ solve(past, actions, ones)
    if np.linalg.svd(free, compute_uv=False)[-1] < 1e-5 * np.sqrt(count):
        raise InputError(
            "the log's actions are constant, or a linear function of its observations, so it "
            "cannot show what other actions would do; record with noise added to each action"
        )
    return findings


def _designed(
    data: Transitions, brief: Brief, frame: Frame, model: Model, origin: Array, bearings: Bearings
) -> Design:
    if brief.weight is None:
        cost = stage_cost.fitted(data, frame, model)
    else:
        cost = stage_cost.given(brief.weight, data, frame, model)
    p, m = len(frame.kept), len(frame.trim)
    anchor = np.concatenate([frame.seen(start_centre(data)), np.zeros(m)])
    if np.abs(origin[p:]).max() < 0.5:
        anchor[p:] = origin[p:]
    if stage_cost.EXACT < cost.unexplained < 1.0:  # The surrogate only damps the set point's moves.
        anchor[:p] *= cost.form.diagonal()[:p] < 1e-3 * np.trace(cost.form[:-1, :-1])
    found = design(frame, model, cost, anchor, bearings.fell)
    if not brief.family.offset:
        found = replace(found, state=model.at_rest(origin[:p], origin[p:]), action=origin[p:])
    elif p < len(frame.scale):  # Report the set point of the dropped observations too.
        X = with_ones(frame.seen(data.observations) - found.state[:p])
        setpoint = solve(X, data.observations, nearness(X[:, :-1]) ** 4)[-1]
        setpoint[frame.kept] = frame.setpoint[frame.kept]
        found = replace(found, frame=replace(frame, setpoint=setpoint))
    # Where the cost is a guess and a fall is possible, allow for harder starts than those seen.
    starts = start_errors(data, found) * (2.0 if bearings.fell and not cost.exact else 1.0)
    return found if brief.lstdq else tempered(found, starts, brief.horizon)


def _by_lstdq(data: Transitions, found: Design) -> Design:
    """Keep a design's operating point and cost, and find its gain with no model."""
    signals = found.model.signals - np.append(found.state, found.action)
    backup = lstdq_backup(signals, found.frame.seen(data.following) - found.state)
    if backup is None:
        return replace(found, K=0.0 * found.K, shift=FIRST_SHIFT)
    return found.reweighted(found.weight, backup)

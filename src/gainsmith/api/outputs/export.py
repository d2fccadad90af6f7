"""From a result to C: sample it, round it, check it again, and write it."""

import warnings
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from gainsmith.api.check import verdict
from gainsmith.api.full_state import optimum_if_any
from gainsmith.api.learned import Learned
from gainsmith.api.outputs.facts import margins_are_quick
from gainsmith.api.result import Result
from gainsmith.arrays import Array
from gainsmith.errors import GainsmithWarning, InputError
from gainsmith.io import c_source
from gainsmith.io.c_linear import Sampled
from gainsmith.io.c_policy import policy_program
from gainsmith.io.c_source import Program, quoted, rounded
from gainsmith.io.writing import Place, make_folder, write_text
from gainsmith.policies.reduce import Controller, sampled
from gainsmith.problem.cost import Cost
from gainsmith.problem.ensemble import members
from gainsmith.problem.inputs import choice
from gainsmith.problem.plant import Plant
from gainsmith.problem.regulator import regulator
from gainsmith.problem.timing import valid_sample_time
from gainsmith.sampled.simulator import action_limits

_TEST_STEPS = 40


def to_c(
    result: Result | Learned,
    name: str,
    folder: Place,
    sample_time: Any,
    precision: str,
    limits: Any,
) -> list[Path]:
    """Write the header, the source and the test, and return their paths."""
    name, real = c_source.valid_name(name), choice("precision", precision, ("float", "double"))
    sample_time = valid_sample_time(sample_time)
    build = _learned if isinstance(result, Learned) else _designed
    texts = c_source.files(build(result, sample_time, real, limits), name, real)  # type: ignore[arg-type]
    place = make_folder(folder)
    files = {place / file: text for file, text in texts.items()}
    for path in files:
        if path.is_file() and b"written by gainsmith" not in path.read_bytes():
            raise InputError(f"{path} exists, and gainsmith did not write it; choose another name")
    for path, text in files.items():
        write_text(path, text)
    return list(files)


def _warn(message: str) -> None:
    warnings.warn(message, GainsmithWarning, stacklevel=5)


def _designed(result: Result, sample_time: float | None, real: str, limits: Any) -> Program:
    if not (result.dt or sample_time):
        raise InputError("the design is in continuous time; give the sample_time it will run at")
    A, B, C, D, dt = sampled(result.controller, sample_time)
    drift, B, C, D = (rounded(x, real) for x in (A - np.eye(len(A)), B, C, D))
    if not all(np.isfinite(x).all() for x in (drift, B, C, D)):
        raise InputError(f"the gains overflow a {real}; use precision='double', or other units")
    running = Controller(np.eye(len(A)) + drift, B, C, D, dt)
    found = verdict(result.plant, running, result.measures_state, causal=True)
    if not found.stable and result.stable and _feeds_through(result):
        raise InputError(
            "the loop is unstable as code would run it, where the plant's D shows the last input "
            "and not the next. Design with a sample_time, or with a delay of one sample"
        )
    if not found.stable:
        remedy = (
            "use precision='double'" if result.dt else "sample faster, or design with sample_time"
        )
        cause = remedy if result.stable else "the design itself is unstable"
        raise InputError(f"run every {dt:g} in {real}, the loop is unstable; {cause}")
    about = [f"Law: {result.law}, about the operating point."]
    if margins_are_quick(result):
        margins = found.margins
        about.append(
            f"As sampled and rounded: peak sensitivity {margins.peak_sensitivity:.3g}, "
            f"disk margin {margins.disk:.3g}."
        )
        if found.fragile:
            _warn(f"the exported loop is fragile. {about[-1]}")
    setpoint, trim = (rounded(x, real) for x in result.operating_point)
    bounds = rounded(action_limits(limits, len(D)), real)
    if not ((bounds[0] <= trim) & (trim <= bounds[1])).all():
        raise InputError(f"the limits exclude the operating point's input, {trim.tolist()}")
    law = Sampled(drift, B, C, D, rounded(_tracking(drift, C), real), setpoint, trim, bounds)
    plant = members(result.plant)[0]
    for letter, names in (("y", plant.measured(result.measures_state)), ("u", plant.inputs)):
        about += [f"{letter}[{index}] is {quoted(x)}" for index, x in enumerate(names or ())]
    vectors = _vectors(law.run, np.abs(D).sum(0) + np.abs(C @ B).sum(0), setpoint, bounds, real)
    derivative = result.pid is not None and result.pid.filter_time is not None
    return replace(law.program(derivative), about=about, vectors=vectors, dt=dt)


def _feeds_through(result: Result) -> bool:
    return not result.measures_state and any(np.any(x.D) for x in members(result.plant))


def _tracking(drift: Array, C: Array) -> Array:
    """Return a gain on the saturation that keeps a controller's unstable states bounded."""
    tracking, own = np.zeros(C.T.shape), np.flatnonzero(drift.any(1))
    A = np.eye(len(own)) + drift[np.ix_(own, own)]
    if len(own) and np.abs(np.linalg.eigvals(A)).max() >= 1.0:
        weight = 1e-6 / (np.square(C[:, own]).sum() + 1e-300)
        dual = optimum_if_any(
            regulator(Plant(A.T, C[:, own].T, dt=1.0), Cost(weight, 1.0), 1.0), 0.0
        )
        tracking[own] = 0.0 if dual is None else dual.K.T
    return tracking


def _learned(result: Learned, sample_time: float | None, real: str, limits: Any) -> Program:
    if sample_time and result.dt and abs(sample_time - result.dt) > 1e-9 * result.dt:
        raise InputError(f"the policy was learned at dt = {result.dt:g}, and must run at that")
    policy = replace(result.policy, shapes=None)
    if limits is not None:
        given = action_limits(limits, policy.form.inputs)
        bounds = action_limits(
            tuple(np.where(np.isinf(given), policy.limits, given)), given.shape[1]
        )
        policy = replace(policy, limits=bounds)
    changed = not np.array_equal(policy.limits, result.policy.limits)
    exact = {x: rounded(getattr(policy, x), real) for x in ("parameters", "centre", "limits")}
    policy = replace(policy, **exact)  # type: ignore[arg-type]
    if not result.verified:
        _warn("the policy is not verified, and there is no plant to check it against")
    elif changed:
        _warn(f"the policy was verified with other limits, {result.policy.limits.tolist()}")
    checked = (
        "Verified by sampling before export."
        if result.verified and not changed
        else "NOT VERIFIED."
    )
    sizes = np.abs(policy.K).sum(0)[: policy.form.observations] if policy.features is None else 1.0
    vectors = _vectors(
        lambda rows: np.array([policy(y) for y in rows]),
        sizes,
        policy.setpoint,
        policy.limits,
        real,
    )
    about = [f"Law: {result.law}.", checked]
    return replace(
        policy_program(policy, real), about=about, vectors=vectors, dt=result.dt or sample_time
    )


def _vectors(run: Any, gains: Any, setpoint: Array, limits: Array, real: str) -> dict[str, Array]:
    """Return measurements that grow until the inputs saturate, and what they should give."""
    reach = np.diff(limits, axis=0).min()
    sizes = (
        (reach if reach < np.inf else 1.0)
        / np.where(gains > 0.0, gains, 1.0)
        * np.ones(len(setpoint))
    )
    ramp = np.geomspace(0.03, 1.0, _TEST_STEPS)[:, None]
    kicks = np.random.default_rng(0).normal(0.3, 1.0, (_TEST_STEPS, len(setpoint)))
    measured = rounded(setpoint + ramp * sizes * kicks, real)
    expected = run(measured)
    size = np.abs(expected).max(0) + (reach if reach < np.inf else 1.0)
    return {
        "MEASURED": measured,
        "EXPECTED": expected,
        "TOLERANCE": size * (1e-4 if real == "float" else 1e-10),
    }

"""A closed loop's responses in time, until its slowest mode has died away."""

import math
from typing import NamedTuple

import numpy as np
import scipy

from gainsmith.arrays import Array
from gainsmith.certify.loop import ClosedLoop
from gainsmith.certify.margins import rates
from gainsmith.policies.reduce import settled_states

_SAMPLES = 400


class Response(NamedTuple):
    """Times, and a row for each of what the controller measures and what it commands."""

    times: Array
    measured: Array
    commands: Array


def after_load(loop: ClosedLoop) -> Response:
    """Return the response to a unit load on every input."""
    rest = np.zeros(len(loop.A))
    response = _follow(loop, rest, np.ones(len(loop.D)), rest)
    return response._replace(commands=response.commands - 1.0)


def after_set_point(loop: ClosedLoop) -> Response:
    """Return a PID loop's response to a unit step in every set point.

    As in the exported C, the derivative sees only the measurement: its filter moves with the step.
    """
    A, B, _, D, dt = loop.controller
    rest, change = np.zeros(len(loop.A) - len(A)), -B.sum(1)
    settled = -settled_states(A - np.eye(len(A)) * bool(dt), B).sum(1)
    return _follow(loop, np.append(rest, settled), D.sum(1), np.append(rest, change))


def _follow(loop: ClosedLoop, start: Array, load: Array, push: Array) -> Response:
    """Follow the loop under a steady load on its inputs and a steady push on its state."""
    n, speeds = len(loop.A), rates(loop.poles, loop.dt)
    end = 6.0 / max(abs(speeds.real.max()), 1e-4 * np.abs(speeds).max(), 1e-12)
    drive = np.column_stack([loop.A, loop.B @ load + push])
    joint = np.vstack([drive, np.eye(1, n + 1, n) * bool(loop.dt)])
    interval, count = end / _SAMPLES, _SAMPLES
    if loop.dt:
        stride = math.ceil(interval / loop.dt)
        interval, step = stride * loop.dt, np.linalg.matrix_power(joint, stride)
        count = max(math.ceil(end / interval), 12)
    else:
        step = scipy.linalg.expm(joint * interval)
    rows = [np.append(start, 1.0)]
    for _ in range(count):
        rows.append(step @ rows[-1])
    signals = np.hstack([np.array(rows)[:, :n], np.tile(load, (count + 1, 1))])
    return Response(
        np.linspace(0.0, interval * count, count + 1),
        signals @ loop.sensed.T,
        signals @ np.hstack([loop.C, loop.D]).T,
    )

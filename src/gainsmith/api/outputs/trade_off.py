"""How the cases of a sweep trade regulation against effort and robustness."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import scipy

from gainsmith.api.outputs.cases import Case
from gainsmith.api.result import Result
from gainsmith.io.figures import label, marker, panels
from gainsmith.linalg.balance import evened
from gainsmith.problem.ensemble import members

_MAX_GROUPS = 12


def error_and_effort(result: Result) -> dict[str, float]:
    """Return the error and the effort. Of many plants, each is the root of the mean square."""
    if not (result.stable and result.verdict.stable):
        return {}
    sums = []
    for plant, loop in zip(members(result.plant), result.verdict._loops, strict=True):
        # Gains of very different sizes would otherwise make the equation look singular.
        A, scale = evened(loop.A)
        B, outputs = loop.B / scale[:, None], np.eye(len(plant.A), len(A))
        if loop.dt:
            moment = scipy.linalg.solve_discrete_lyapunov(A, B @ B.T / loop.dt, method="bilinear")
        else:
            moment = scipy.linalg.solve_continuous_lyapunov(A, -B @ B.T)
        outputs = outputs if plant.C is None else plant.C @ outputs
        sums.append([np.vdot(x @ moment, x) for x in (outputs * scale, loop.C * scale)])
    error, effort = np.sqrt(np.abs(np.mean(sums, axis=0))).tolist()
    return {"error": error, "effort": effort}


def plot_trade_off(cases: Sequence[Case]) -> Any:
    """Return a figure with a series for each plant and each setting that is a word."""
    figure, (effort, margin) = panels(1, 2)
    groups: dict[str, list[Case]] = {}
    for case in cases:
        if case.stable:
            words = [x for x in case.settings.values() if isinstance(x, str)]
            groups.setdefault(" " + ", ".join(words).replace("$", r"\$"), []).append(case)
    for index, (name, group) in enumerate(groups.items()):
        style = {"linestyle": "none", "label": name if index < _MAX_GROUPS else None} | marker(
            index
        )
        effort.plot([x.effort for x in group], [x.error for x in group], **style)
        margin.plot([x.disk_margin for x in group], [x.error for x in group], **style)
    scale = "log" if any(x.stable and min(x.error, x.effort) > 0.0 for x in cases) else "linear"
    label(effort, "After an impulse in each input", "effort", "error", xscale=scale, yscale=scale)
    label(margin, "Against robustness", "disk margin", "error", yscale=scale)
    return figure

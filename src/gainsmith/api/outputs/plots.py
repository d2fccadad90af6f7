"""A result's pictures."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from gainsmith.api.learned import Learned
from gainsmith.api.outputs.facts import margins_are_quick
from gainsmith.api.outputs.responses import Response, after_load, after_set_point
from gainsmith.api.result import Result
from gainsmith.certify.loop import ClosedLoop
from gainsmith.certify.margins import FRAGILE_PEAK, frequency_grid, lasting, rates
from gainsmith.certify.peaks import largest_gain
from gainsmith.io.figures import label, marker, panels
from gainsmith.problem.ensemble import members
from gainsmith.problem.plant import longest_delay

_MAX_LINES = 7


def plot(result: Result | Learned, figure: Any = None) -> Any:
    """Draw on a Matplotlib figure, and return it."""
    if isinstance(result, Learned):
        figure, (panel,) = panels(1, 1, figure)
        steps, gains = (
            [x.steps for x in result.history],
            [x.K[0, :_MAX_LINES] for x in result.history],
        )
        for j in range(min(result.K.shape[1], _MAX_LINES)):
            panel.plot(
                steps, [row[j] if j < len(row) else np.nan for row in gains], label=f"K[0, {j}]"
            )
        label(panel, "Gains as they were learned", "simulator steps", "gain", xscale="log")
        return figure
    figure, axes = panels(2, 3 if result.pid is None else 4, figure)
    loops, index = result.verdict._loops, 0
    if len(loops) > 1:
        sizes, worst = [row.cost for row in result.per_plant], "dearest"
        if margins_are_quick(result):
            sizes = [row.margins.peak_sensitivity for row in result.verdict.per_plant]
            worst = "most sensitive"
        index = int(np.argmax(sizes))
        figure.suptitle(
            f"The responses and the sensitivity are those of plant {index}, the {worst}"
        )
    if result.pid is not None:
        _responses(axes[0], axes[1], result, after_set_point(loops[index]), "a unit set point")
    outputs, inputs, poles, sensitivity, path, starts = axes[-6:]
    _responses(outputs, inputs, result, after_load(loops[index]), "a unit load on each input")
    _pole_map(poles, result)
    _sensitivity(sensitivity, loops[index])
    _annealing(path, result)
    _starts(starts, result)
    return figure


def _names(given: Sequence[str] | None, letter: str, count: int) -> list[str]:
    """Return labels in which a dollar sign stays text, and that the legend does not skip."""
    names = given or [f"{letter}{index}" for index in range(count)]
    return [" " + name.replace("$", r"\$") for name in names[:_MAX_LINES]]


def _responses(outputs: Any, inputs: Any, result: Result, response: Response, cause: str) -> None:
    plant, state = members(result.plant)[0], result.measures_state
    for panel, values, named, letter, title in (
        (outputs, response.measured, plant.measured(state), "x" if state else "y", "Measurements"),
        (inputs, response.commands, plant.inputs, "u", "Commands"),
    ):
        style = "steps-post" if result.dt else "default"
        for name, line in zip(_names(named, letter, values.shape[1]), values.T, strict=False):
            panel.plot(response.times, line, label=name, drawstyle=style)
        label(panel, f"{title} after {cause}", "time", "deviation")


def _pole_map(panel: Any, result: Result) -> None:
    plants = members(result.plant)
    before = np.concatenate([np.linalg.eigvals(plant.A) for plant in plants[:200]])
    if result.dt:
        before = np.exp(before * result.dt) if plants[0].continuous else before
        circle = np.exp(1j * np.linspace(0.0, math.tau, 200))
        panel.plot(circle.real, circle.imag, color="0.6", linestyle="-", linewidth=0.8)
        panel.set_aspect("equal", "datalim")
    else:
        panel.axvline(0.0, color="0.6", linewidth=0.8)
    panel.plot(before.real, before.imag, "o", color="0.45", fillstyle="none", label="plant")
    after = result.poles.ravel()
    if not result.dt:  # A Pade approximant's far poles would squash the rest.
        near = np.abs(after) <= 1.5 * np.abs(before).max()
        after = after[near | lasting(after, 0.0, longest_delay(plants))]
    panel.plot(after.real, after.imag, "x", color="#0072b2", label="closed loop")
    panel.locator_params(axis="x", nbins=6)
    label(panel, "Poles", "real part", "imaginary part")


def _sensitivity(panel: Any, loop: ClosedLoop) -> None:
    if loop.stable:
        grid, sizes = frequency_grid(loop)[1:], np.abs(rates(loop.poles, loop.dt))
        grid = grid[(grid > 0.03 * min(sizes.min(), grid[-1])) & (grid < 30.0 * sizes.max())]
        S = loop.sensitivity(grid)
        panel.plot(grid, largest_gain(S), label="S")
        panel.plot(grid, largest_gain(np.eye(len(loop.D)) - S), label="T = I - S")
        panel.axhline(FRAGILE_PEAK, color="0.5", linestyle=":", label="fragile above")
    title = "Sensitivity at the inputs" if loop.stable else "An unstable loop has no sensitivity"
    label(
        panel,
        title,
        "frequency (rad per unit of time)",
        "gain",
        xscale="log",
        yscale="log",
        ylim=(0.01, None),
    )


def _annealing(panel: Any, result: Result) -> None:
    steps, unit = np.cumsum([stage.steps for stage in result.history]), result.dt or 1.0
    panel.plot(
        steps,
        [x.shift / unit for x in result.history],
        label="what the discount allows",
        **marker(0),
    )
    panel.plot(
        steps, [x.growth / unit for x in result.history], label="the real loop's", **marker(1)
    )
    panel.axhline(0.0, color="0.6", linewidth=0.8)
    label(panel, "The annealing path", "steps", "growth rate")


def _starts(panel: Any, result: Result) -> None:
    costs = np.sort(result.start_costs or [result.cost])
    reached = costs[costs < math.inf]
    panel.plot(
        np.arange(1, len(reached) + 1),
        reached,
        "o",
        label=f"{len(reached)} of {len(costs)} confirmed",
    )
    if result.check is None and result.lqr_bound is not None:
        panel.axhline(result.lqr_bound, color="0.5", linestyle=":", label="full-state bound")
    panel.xaxis.get_major_locator().set_params(integer=True, min_n_ticks=1)
    title = "The spread over starts" if result.check is None else "One start, proved optimal"
    wide = reached[-1] > 20.0 * reached[0] > 0.0
    label(panel, title, "start, in order of cost", "cost", yscale="log" if wide else "linear")

"""Descent on the piecewise-linear policy, from each of its four regimes."""

from typing import Any

import numpy as np

import gainsmith as gs
from gainsmith.arrays import Array
from gainsmith.experiments.run import Row
from gainsmith.io.figures import label, marker, panels

_STARTS = {
    "neither side crosses": (0.5, 0.2),
    "above crosses": (1.5, 0.2),
    "below crosses": (0.5, 1.2),
    "both cross": (1.5, 1.2),
}


def run(quick: bool) -> tuple[list[Row], Any]:
    """Return the table and the figure."""
    figure, (plane, gaps) = panels(1, 2)
    plant, cost, rows = gs.Plant(1, 1, dt=1), gs.Cost(1, 1), []

    def objective(K: Array) -> tuple[float, Array]:
        at = gs.evaluate(plant, cost, K, gs.Piecewise(), discount=0.9)
        return at.cost, at.gradient

    best, grid = gs.design(plant, cost, discount=0.9), np.linspace(0.05, 1.7, 30 if quick else 80)
    costs = [[objective(np.array([x, y]))[0] for x in grid] for y in grid]
    plane.contour(grid, grid, np.log(costs), 14, colors="0.8", linewidths=0.6)
    plane.axvline(1.0, color="0.4", linewidth=0.8)
    plane.axhline(1.0, color="0.4", linewidth=0.8)
    for index, (name, start) in enumerate(_STARTS.items()):
        path = gs.descend(objective, start, 0.05, updates=120)
        plane.plot(*path.parameters.T, label=name, markevery=[0], **marker(index))
        gaps.plot(np.maximum(path.costs - best.cost, 1e-15), label=name)
        for k, K in enumerate(path.parameters):
            value, slope = objective(K)
            values = dict(zip(("K1", "K2", "dC/dK1", "dC/dK2"), [*K, *slope.flat], strict=True))
            rows.append({"regime": name, "step": k, "cost": value} | values)
    plane.plot(*np.tile(best.K, 2).T, "k*", markersize=11, label="$K_1 = K_2 = K^*$")
    label(plane, "Paths; a gain above 1 crosses zero", "$K_1$", "$K_2$")
    label(gaps, "Cost above the linear optimum", "step", "cost gap", yscale="log")
    return rows, figure

"""A policy that is linear in its parameters, and yet traps gradient descent."""

from collections.abc import Callable
from typing import Any

import numpy as np

import gainsmith as gs
from gainsmith.arrays import Array
from gainsmith.experiments.run import Row, thinned
from gainsmith.io.figures import label, panels


def run(quick: bool) -> tuple[list[Row], Any]:
    """Return the table and the figure."""
    figure, (landscape, section, trapped, tent) = panels(2, 2)
    path = gs.descend(gs.theory.trap, [0.0, 1.0], 1e-4, updates=8000)
    end, size = path.parameters[-1], 45 if quick else 140
    rows = [_row("path", path.parameters[k]) | {"step": k} for k in thinned(8001)]
    nudges = 1e-6 * np.eye(2)
    hessian = [(gs.theory.trap(end + h)[1] - gs.theory.trap(end - h)[1]) / 2e-6 for h in nudges]
    rows[-1] |= dict(
        zip(("least_curvature", "most_curvature"), np.linalg.eigvalsh(hessian), strict=True)
    )
    rows.append(_row("global minimum", np.zeros(2)))
    for offset in np.random.default_rng(0).uniform(-1, 1, (0 if quick else 40, 2)) * [0.003, 0.01]:
        nearby = gs.descend(gs.theory.trap, end + offset, 1e-4, updates=8000)
        rows.append(_row("end from a nearby start", nearby.parameters[-1]))
    firsts, seconds = np.linspace(-0.3, 0.3, size), np.linspace(-0.3, 1.3, size)
    costs = [[gs.theory.trap([x, y])[0] for x in firsts] for y in seconds]
    shading = landscape.contourf(
        firsts, seconds, costs, np.linspace(9.3, 18.3, 19), cmap="Greys", extend="max"
    )
    figure.colorbar(shading, label="cost")
    landscape.plot(0, 0, "k*", markersize=11, label="global minimum")
    landscape.plot(*end, "wo", markeredgecolor="k", label="spurious minimum")
    label(landscape, "The landscape", r"$\theta_1$", r"$\theta_2$")
    firsts, seconds = np.linspace(-0.006, 0.012, size), np.linspace(0.97, 1.005, size)
    costs = [[gs.theory.trap([x, y])[0] for x in firsts] for y in seconds]
    levels = path.costs[-1] + np.geomspace(3e-4, 0.3, 9)
    section.contour(firsts, seconds, costs, levels, colors="0.65", linewidths=0.7)
    section.plot(*path.parameters.T, label="descent from (0, 1)")
    section.plot(*end, "wo", markeredgecolor="k", label="its end")
    label(section, "The trapped path", r"$\theta_1$", r"$\theta_2$")
    _cobweb(trapped, lambda x: end[0] * x + end[1] * gs.theory.trap_feature(x), 3.0, (-1.2, 3.2))
    label(trapped, "The loop at the spurious minimum", "$x_t$", "$x_{t+1}$")
    _cobweb(tent, lambda x: 2.0 - 2.0 * np.abs(x - 1.0), 0.23, (0.0, 2.0))
    label(tent, "The tent map", "$x_t$", "$x_{t+1}$", ylim=(-0.7, 2.1))
    return rows, figure


def _row(table: str, theta: Array) -> Row:
    cost, gradient = gs.theory.trap(theta)
    names = "theta1", "theta2", "cost", "gradient1", "gradient2"
    return {"table": table} | dict(zip(names, [*theta, cost, *gradient], strict=True))


def _cobweb(
    panel: Any, step: Callable[[Any], Any], start: float, ends: tuple[float, float]
) -> None:
    grid, states = np.linspace(*ends, 800), [start]
    for _ in range(7):
        states.append(float(step(states[-1])))
    corners = np.repeat(states, 2)
    panel.plot(grid, step(grid), label="the map")
    panel.plot(corners[1:-1], corners[2:], label=f"seven steps from {start:g}", linewidth=1.1)
    panel.plot(grid, grid, color="0.5", linestyle=":", label="$x_{t+1} = x_t$")

"""Agazzi and Chen's Figure 1 on their 10x10 plant, and how the three methods converge on it."""

import contextlib
import warnings
from typing import Any

import numpy as np

import gainsmith as gs
from gainsmith.experiments.run import Row, thinned
from gainsmith.io.figures import label, marker, panels
from gainsmith.problem.examples import paper

_TABLE = (0.001, 0.01, 0.05, 0.1, 0.25, 0.5, 0.9)


def run(quick: bool) -> tuple[list[Row], Any]:
    """Return the table and the figure."""
    figure, (ratios, stages, descents) = panels(1, 3)
    plant, cost = gs.Plant(paper()["A"], paper()["B"], dt=1), gs.Cost(1, 1)
    discounts = sorted({*_TABLE, *([] if quick else np.geomspace(0.001, 0.99, 60).tolist())})
    rows = [_figure_1(plant, cost, discount) for discount in discounts]
    for panel, lines in (
        (ratios, {"ratio": "measured", "ratio_bound": "Lemma 8", "uniform_bound": "uniform bound"}),
        (
            stages,
            {"stages": "measured", "stages_estimate": "estimate", "stages_bound": "Theorem 3"},
        ),
    ):
        for key, name in lines.items():
            panel.plot(discounts, [row[key] for row in rows], label=name)
    label(ratios, "Improvement ratio", "discount", r"$\sqrt{discount}\;\rho(A-BK^*)$", xscale="log")
    label(stages, "Stages to discount 1", "first discount", "stages", xscale="log", yscale="log")
    best = gs.design(plant, cost).cost
    for index, method in enumerate(("gauss-newton", "natural", "gradient")):
        path: list[gs.Stage] = []
        with contextlib.suppress(gs.NotFoundError):
            steps = 2500 if quick else 30_000
            gs.design(plant, cost, method=method, max_steps=steps, observe=path.append)
        final = [k for k in thinned(len(path), 90) if path[k].discount == 1.0]
        gaps = [max(path[k].cost / best - 1.0, 1e-15) for k in final]
        descents.plot(np.add(final, 1), gaps, label=method, markevery=0.15, **marker(index))
        rows += [
            {"table": method, "discount": path[k].discount, "step": k + 1, "cost": path[k].cost}
            for k in thinned(len(path))
        ]
    title = "Convergence, once the discount is 1"
    label(descents, title, "steps from K = 0", "relative cost gap", xscale="log", yscale="log")
    return rows, figure


def _figure_1(plant: gs.Plant, cost: gs.Cost, discount: float) -> Row:
    ratio, bound, uniform = gs.theory.contraction(plant, cost, discount=discount)
    bounds, reached, stages = gs.theory.theorem3(plant, cost, discount), discount, 0
    with warnings.catch_warnings(action="ignore", category=gs.GainsmithWarning):
        while reached < 1.0:  # The idealised scheme, which jumps to each exact optimum.
            radius = np.abs(gs.design(plant, cost, discount=reached).poles).max()
            reached, stages = min(1.0, radius**-2), stages + 1
    return {
        "table": "figure-1",
        "discount": discount,
        "ratio": ratio,
        "ratio_bound": bound,
        "uniform_bound": uniform,
        "stages": stages,
        "stages_estimate": bounds.estimate,
        "stages_bound": bounds.ideal,
    }

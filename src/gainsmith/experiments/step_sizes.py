"""Updates to the optimum against the policy's noise, for each step rule, with exact gradients."""

import math
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.interpolate import CubicSpline

import gainsmith as gs
from gainsmith import safe
from gainsmith.arrays import Array
from gainsmith.experiments.run import Row
from gainsmith.io.figures import label, marker, panels

_SIGMAS = (0.5, 0.75, 1.0, 1.25, 1.5, 1.75, 2.0, 5.0, 7.5)
_SHOWN, _CAP = 1.75, 30_000


def run(quick: bool) -> tuple[list[Row], Any]:
    """Return the table and the figure."""
    figure, (unclipped, clipped, sizes, returns) = panels(2, 2)
    rows: list[Row] = []
    for sigma in (1.25, _SHOWN, 2.0) if quick else _SIGMAS:
        task = safe.Benchmark(sigma=sigma, discount=0.95, horizon=None)
        rules = {f"1e-{k}": safe.Constant(10.0**-k) for k in (6, 5, 4, 3)}
        rules |= {f"1e-{k}/t": safe.Constant(10.0**-k, decays=True) for k in (5, 4)}
        proven = {"Cor 4.4": safe.Corollary44(task.unclipped_terms), "Cor 5.1": safe.Corollary51()}
        skipped = ("1e-5/t", "1e-4/t") if quick else ()
        for name, rule in {k: v for k, v in (rules | proven).items() if k not in skipped}.items():
            path = _descend(task.unclipped, rule, task, -0.603732, _CAP)
            rows.append(_row("unclipped", name, sigma, path))
            if sigma == _SHOWN and name in ("1e-6", "1e-5", *proven):
                sizes.plot(np.arange(1, path.updates + 1), path.sizes, label=name)
                returns.plot(np.arange(1, path.updates + 2), -path.costs, label=name)
        if sigma > 2.0:
            continue
        bounded = {
            "Cor 5.1": "corollary-5.1",
            "1/L*": safe.Smoothness("yuan"),
            "1/Ls": "smoothness",
        }
        for name, step in ({k: rules[k] for k in ("1e-4", "1e-3", "1e-4/t")} | bounded).items():
            if name not in skipped:
                cap = 10**6 if name in bounded else _CAP
                path = _descend(_tabulated(task), step, task, task.optimum, cap)
                rows.append(_row("clipped", name, sigma, path) | {"optimum": task.optimum})
    for panel, model in ((unclipped, "unclipped"), (clipped, "clipped")):
        done = [x for x in rows if x["model"] == model and isinstance(x["updates"], int)]
        for index, name in enumerate(dict.fromkeys(x["step"] for x in done)):
            points = [(x["sigma"], x["updates"]) for x in done if x["step"] == name]
            panel.plot(*zip(*points, strict=True), label=name, **marker(index))
        panel.set_xlim(right=1.35 * max(x["sigma"] for x in done))  # Room for the legend.
        label(panel, f"The {model} model: runs that arrive", r"$\sigma$", "updates", yscale="log")
    title = rf"unclipped, at $\sigma$ = {_SHOWN}"
    label(sizes, f"Step size, {title}", "update", "step size", xscale="log", yscale="log")
    label(returns, f"Return, {title}", "update", "return", xscale="log")
    return rows, figure


def _descend(function: Any, step: Any, task: safe.Benchmark, best: float, cap: int) -> gs.Path:
    near = lambda theta: abs(theta[0] - best) <= 0.01  # noqa: E731
    with warnings.catch_warnings(action="ignore", category=gs.GainsmithWarning):
        return gs.descend(function, 0.0, step, task.setting, updates=cap, until=near)


def _tabulated(task: safe.Benchmark) -> Callable[[Array], tuple[float, Array]]:
    """Interpolate the quadrature, which 100,000 updates would otherwise repeat."""
    knots = np.linspace(-1.3, 0.05, 28)
    exact = CubicSpline(knots, [np.append(*task.clipped(theta)) for theta in knots])
    grid = np.linspace(knots[0], knots[-1], 2000)
    costs, slopes = exact(grid).T.copy()
    return lambda theta: (np.interp(theta[0], grid, costs), np.interp(theta, grid, slopes))


def _row(model: str, step: str, sigma: float, path: gs.Path) -> Row:
    updates = path.updates if path.reached else "max" if path.costs[-1] < math.inf else "div"
    return {"model": model, "step": step, "sigma": sigma, "updates": updates}

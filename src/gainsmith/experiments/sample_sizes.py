"""The trajectories that each bound asks for, and where a fixed batch stalls."""

import math
from typing import Any

import numpy as np
from scipy.optimize import brentq

from gainsmith import safe
from gainsmith.experiments.run import Row
from gainsmith.io.figures import label, marker, panels

_DELTA = 0.05
_CHEBYSHEV = {"lemma-5.3": "Lemma 5.3", "lemma-5.5": "Lemma 5.5", "proven": "proven PGT bound"}


def run(quick: bool) -> tuple[list[Row], Any]:
    """Return the table and the figure."""
    figure, (needs, variances, stalls) = panels(1, 3)
    task, thetas = safe.Benchmark(), [0.0, -0.1, -0.2, -0.3, -0.4, -0.5, -0.6]
    rows = [_needs(task, theta, 200_000 if quick else 5_000_000) for theta in thetas]
    bounds = [*(f"Chebyshev, {x}" for x in _CHEBYSHEV.values()), "empirical Bernstein", "normal"]
    for index, key in enumerate(bounds):
        name = key.replace("normal", "normal (no guarantee)")
        needs.plot(thetas, [row[key] for row in rows], label=name, **marker(index))
    label(needs, "For an error of 0.28 of the gradient", r"$\theta$", "trajectories", yscale="log")
    for index, (name, bound) in enumerate((("REINFORCE", "lemma-5.3"), ("PGT", "lemma-5.5"))):
        variances.plot(thetas, [x[f"{name} variance"] for x in rows], label=name, **marker(index))
        level = [task.setting.variance(bound)] * len(thetas)
        variances.plot(thetas, level, label=f"its bound, {_CHEBYSHEV[bound]}")
    label(variances, "Variance of one trajectory", r"$\theta$", "variance", yscale="log")
    batches = sorted({10_000, 100_000, 500_000, *np.geomspace(1e3, 1e8, 16).astype(int).tolist()})
    for bound, name in _CHEBYSHEV.items():
        ends = [_stall(task, bound, batch) for batch in batches]
        stalls.plot(batches, ends, label=name)
        rows += [
            {"table": f"stall, {name}", "theta": theta, "batch": batch}
            for batch, theta in zip(batches, ends, strict=True)
        ]
    stalls.axhline(task.optimum, color="0.5", linewidth=0.8, label=r"$\theta^*$")
    label(
        stalls, "Where Theorem 5.2 stalls", "trajectories in each batch", r"$\theta$", xscale="log"
    )
    return rows, figure


def _needs(task: safe.Benchmark, theta: float, episodes: int) -> Row:
    setting, gradient = task.setting, -task.clipped(theta)[1].item()
    error = safe.COORDINATE_ACCURACY * abs(gradient)
    row: Row = {"table": "needs", "theta": theta, "gradient": gradient}
    for name in ("REINFORCE", "PGT"):
        variance = safe.estimate(task, -theta, setting, episodes, name.lower()).variance.item()
        row[f"{name} variance"] = variance
    for bound, name in _CHEBYSHEV.items():
        row[f"Chebyshev, {name}"] = safe.chebyshev_size(setting.variance(bound), error, _DELTA)
    row["empirical Bernstein"] = safe.bernstein_size(variance, setting.scale(), error, _DELTA)
    return row | {"normal": math.ceil(1.96**2 * variance / error**2)}


def _stall(task: safe.Benchmark, bound: str, batch: int) -> float:
    """Return the theta at which the gradient is as small as the batch's error bound."""
    error = math.sqrt(task.setting.variance(bound) / (_DELTA * batch))

    def sure(theta: float) -> float:
        return float(task.clipped(theta)[1].item() - error)

    return float(brentq(sure, task.optimum, 0.0, xtol=1e-5)) if sure(0.0) > 0.0 else 0.0

"""Descent on Gaussian policies, with and without entropy; and the appendix's three energies."""

import math
from typing import Any

import numpy as np

import gainsmith as gs
from gainsmith.arrays import Array
from gainsmith.experiments.run import Row, thinned
from gainsmith.io.figures import label, panels

_DISCOUNT = 0.9


def run(quick: bool) -> tuple[list[Row], Any]:
    """Return the table and the figure."""
    figure, (values, gaps, energies) = panels(1, 3)
    rows = [row for entropy in (0.0, 1.0) for row in _descent(entropy, values, gaps)]
    label(values, "Parameters, with their closed forms", "step", "value")
    label(gaps, "Cost above the closed form", "step", "cost gap", yscale="log")
    return rows + _flow(energies, 1500 if quick else 4000), figure


def _descent(entropy: float, values: Any, gaps: Any) -> list[Row]:
    """Descend on K, and with entropy on the variance V too."""
    plant, cost = gs.Plant(1, 1, dt=1), gs.Cost(1, 1)

    def objective(parameters: Array) -> tuple[float, Any]:
        K, V = parameters
        if V <= 0.0:
            return math.inf, parameters
        at = gs.evaluate(
            plant, cost, K, gs.Gaussian(covariance=V, entropy=entropy), discount=_DISCOUNT
        )
        return at.cost, np.append(at.gradient, np.array(at.covariance_gradient) * (entropy > 0.0))

    best = gs.design(plant, cost, gs.Gaussian(covariance=0.25, entropy=entropy), discount=_DISCOUNT)
    path = gs.descend(objective, [0.3, 0.5 if entropy else 0.25], updates=40)
    name, closed = f"entropy {entropy:g}", np.append(best.K, np.array(best.covariance))
    for index, letter in enumerate("KV" if entropy else "K"):
        values.plot(path.parameters[:, index], label=f"{letter}, {name}")
        values.axhline(closed[index], color="0.6", linewidth=0.7)
    gaps.plot(np.maximum(path.costs - best.cost, 1e-15), label=name)
    rows = [{"table": name, "step": k, "K": K, "V": V} for k, (K, V) in enumerate(path.parameters)]
    rows = [row | {"cost": float(value)} for row, value in zip(rows, path.costs, strict=True)]
    return [
        *rows,
        {"table": f"{name}, closed form", "K": closed[0], "V": closed[1], "cost": best.cost},
    ]


def _flow(panel: Any, steps: int) -> list[Row]:
    """Follow the gradient flow of `u ~ N(theta1 x + theta2 tanh x, 0.25)` by small steps."""
    size = 0.01
    best = np.append(-gs.design(gs.Plant(1, 1, dt=1), gs.Cost(1, 1), discount=_DISCOUNT).K, 0.0)
    path = gs.descend(gs.theory.noisy_tanh, [-1.2, 0.9], size, updates=steps)
    states, weights = np.polynomial.hermite_e.hermegauss(40)
    features, least = np.column_stack([states, np.tanh(states)]), gs.theory.noisy_tanh(best)[0]
    rows: list[Row] = []
    for k in thinned(steps + 1, 120):
        error, (cost, gradient) = (
            path.parameters[k] - best,
            gs.theory.noisy_tanh(path.parameters[k]),
        )
        energies = {
            "parameter_energy": error @ error,
            "policy_energy": weights @ (features @ error) ** 2 / weights.sum(),
            "cost_gap": cost - least,
            "gradient_norm": np.linalg.norm(gradient),
        }
        rows.append({"table": "energies", "step": k} | energies)
    names = r"$|\theta-\theta^*|^2$", "mean squared policy error", "cost gap", "gradient norm"
    for key, name in zip(energies, names, strict=True):
        panel.plot([size * row["step"] for row in rows], [row[key] for row in rows], label=name)
    label(panel, "Energies along the gradient flow", "time", "energy", yscale="log")
    return rows

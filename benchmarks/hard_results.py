"""How a result is judged."""

import math
import re
from dataclasses import replace
from functools import partial
from itertools import permutations
from types import SimpleNamespace
from typing import Any

import numpy as np
from hard_model import (
    MP,
    close,
    cost_to_go,
    decays,
    exponential,
    model,
    precise,
    require,
    solved,
    true_cost,
)
from hard_problems import Problem

import gainsmith as gs

AGREEMENT = 1e-5
"""Between a reported cost and the judge's, which starts again from the unrounded problem."""
ROUGH_AGREEMENT = 1e-3
"""The same, where the judge shows that rounding the data once forbids better. Counted apart."""


def check_result(problem: Problem, result: gs.Result, tolerance: float, number: Any) -> None:
    orders = re.findall(r"Pade approximant of order (\d+)", " ".join(result.notes))
    pade, K, costs, terms = int(orders[0]) if orders else 0, number(result.K), [], 0.0
    filter_time, stable = result.pid and result.pid.filter_time, True
    for index in range(len(problem.plants)):
        system = model(problem, index, number, pade, filter_time)
        cost, size, P = true_cost(problem, system, K)
        require(cost < math.inf, "the cost is infinite")
        if problem.limit < problem.shift:
            require(decays(problem, system, K, problem.limit), "the margin is not met")
        if problem.limit > 0.0:  # A loop that is stable only by rounding may be called unstable.
            speed = 1.0 if problem.period else np.abs(result.poles).max()
            speed = max(speed, 1e-7 * np.abs(problem.plants[index]["A"].diagonal()).max())
            stable &= decays(problem, system, K, 0.0 if result.stable else -1e-7 * speed)
        if result.optimum == "global":
            _check_optimal(problem, system, K, P, result.P, tolerance)
        costs, terms = [*costs, cost], max(terms, size)
    require(stable == result.stable or (pade and stable), f"stable is {result.stable}")
    cost = max(costs) if problem.objective == "worst" else np.mean(costs)
    require(
        abs(cost - result.cost) <= tolerance * abs(cost) + 1e-11 * terms + 1e-50,
        f"the cost is {cost:.9g}, not {result.cost:.9g}",
    )


def _check_optimal(
    problem: Problem, system: Any, K: Any, P: Any, reported: Any, tolerance: float
) -> None:
    """Require that a step of policy iteration gains nothing, from any state."""
    u, closed = system.u, close(system, K)[:, system.x]
    B, F, discrete = system.flow[:, u], system.flow @ closed, bool(problem.period)
    pull = B.T @ P * exponential(-2 * problem.shift, P) if discrete else B.T @ P
    G, E = system.weight[u, u] + pull @ B * discrete, system.weight[u] @ closed
    E = E + (pull @ F if discrete else pull)
    require(least_eigenvalue(G) > -1e-14, "the cost has no minimum in the input")
    gained = cost_to_go(F, E.T @ solved(G, E), discrete, problem.shift)
    sizes = np.abs(closed.T) @ np.abs(system.weight) @ np.abs(closed)
    speed = 1.0 if discrete else np.abs(np.linalg.eigvals(F.astype(float))).max() or 1.0
    allowed = tolerance * np.abs(P.diagonal()) + 1e-11 * sizes.diagonal() / speed
    allowed = allowed + 1e-16 * np.abs(P).max() + 1e-50
    require((gained.diagonal() <= allowed).all(), "the gain is not optimal")
    allowed = allowed + (1e-7 if tolerance == AGREEMENT else tolerance) * np.abs(P).max()
    require((np.abs((P - reported).diagonal()) <= allowed).all(), "P is not the cost-to-go")


def least_eigenvalue(matrix: Any) -> float:
    matrix = np.asarray(matrix, float)
    unit = np.sqrt(np.abs(matrix.diagonal()))
    unit[unit == 0.0] = 1.0
    return np.linalg.eigvalsh(matrix / unit / unit[:, None])[0]


def feels_rounding(problem: Problem, result: gs.Result) -> bool:
    """Whether the last bit of what must be computed first moves the cost by a tenth of AGREEMENT.

    That is an H2 cost's weights, and all the matrices of a sampled plant.
    """
    held, rng = "sample_time" in problem.options, np.random.default_rng(0)
    for index in range(len(problem.plants) if held or "Bw" in problem.cost else 0):
        system = model(problem, index, precise, 4, result.pid and result.pid.filter_time)
        cost, _, P = true_cost(problem, system, precise(result.K))
        for _ in range(4):
            flow, weight = (
                2.0**-53 * rng.choice([-1, 1], x.shape) * x for x in (system.flow, system.weight)
            )
            moved = {
                "flow": system.flow + held * flow,
                "weight": system.weight + (weight + weight.T) / 2,
            }
            other, _, X = true_cost(
                problem, SimpleNamespace(**vars(system) | moved), precise(result.K)
            )
            if abs(other - cost) > 0.1 * AGREEMENT * abs(cost):
                return True
            if np.abs(X - P).max() > 0.1 * AGREEMENT * np.abs(P).max():
                return True
    return False


def free_entries(problem: Problem) -> list[Any]:
    """Return the mask of K, or one for each pairing that may be chosen."""
    shape, (rows, columns) = problem.structure, problem.unit_gain.shape
    mask = np.array(shape.get("mask", np.ones((rows, columns), bool)))
    if problem.kind == "order":
        p, m = problem.plants[0]["D"].shape
        mask[:m, :p] = shape["direct"]
        if "Dyw" in problem.cost and not problem.period:
            priced = problem.cost["Dzu"].any(axis=0)
            mask[:m, :p] &= ~priced[:, None]
    if (pairing := shape.get("pairing", "full")) == "full":
        return [mask]
    named = {"diagonal": [range(rows)], "auto": permutations(range(rows))}
    orders = named[pairing] if isinstance(pairing, str) else [pairing]
    return [np.tile(np.eye(rows, dtype=bool)[list(x)], columns // rows) for x in orders]


def check_shape(problem: Problem, K: Any) -> None:
    lower, upper = problem.structure.get("bounds", (-np.inf, None))
    within = (lower <= K) & ((np.inf if upper is None else upper) >= K)
    kept = problem.structure.get("fixed", 0.0) == K
    allowed = (np.where(mask, within, kept).all() for mask in free_entries(problem))
    require(np.isfinite(K).all() and any(allowed), "K breaks the mask or the bounds")


def check_exact_delay(problem: Problem, result: gs.Result) -> None:
    """Take the poles of a fine approximant, and look for a true one past the limit near each."""
    limit = min(problem.limit, 0.0) if result.stable else problem.limit
    filter_time = result.pid and result.pid.filter_time
    for index, plant in enumerate(problem.plants):
        fine = model(problem, index, np.array, 20, filter_time)
        poles = np.linalg.eigvals(fine.flow @ close(fine, result.K)[:, fine.x])
        for pole in poles[(poles.real > limit) & (poles.imag >= 0.0)]:
            prompt = replace(problem, plants=[plant | {"delay": 0.0 * plant["delay"]}])
            bare = model(prompt, 0, precise, 0, filter_time)
            determinant = partial(_characteristic, bare, result.K, plant["delay"])
            root = MP.findroot(determinant, (pole, pole * 1.0001), verify=False)
            found = abs(determinant(root)) < 1e-30 * abs(determinant(pole * 1.01))
            require(not found or root.real < limit, f"the exact loop has the pole {complex(root)}")


def _characteristic(system: Any, K: Any, delays: Any, s: Any) -> Any:
    n, size = system.x.stop, system.u.stop
    loop = np.vstack([system.flow, -K @ system.y])[:, :size]
    loop[:, n : n + len(delays)] *= [MP.exp(-s * delay) for delay in delays]
    return MP.det(MP.matrix(loop.tolist()) - MP.diag([s] * n + [1] * (size - n)))


def check_extras(problem: Problem, result: gs.Result) -> None:
    """Use what a result works out on demand, and have `evaluate` assess its gain."""
    str(result), result.history, result.per_plant, result.controller, result.steps
    if (bound := result.lqr_bound) is not None and not problem.traits & {"indefinite"}:
        require(bound <= result.cost * 1.002 + 1e-50 or result.cost < 1e-9, "lqr_bound is too high")
    plant, cost, structure = problem.arguments()
    options = {k: x for k, x in problem.options.items() if k in ("discount", "sample_time")}
    try:
        at = gs.evaluate(plant, cost, result.K, structure, **options)
    except gs.NotFoundError:
        return
    close_enough = math.isclose(at.cost, result.cost, rel_tol=2e-3, abs_tol=1e-9)
    require(close_enough, f"evaluate gives {at.cost:.9g} for a cost of {result.cost:.9g}")

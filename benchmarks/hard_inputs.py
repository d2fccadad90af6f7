"""Hard problems from a seed, and a judge of gainsmith's answers that uses none of its solvers.

    python benchmarks/hard_inputs.py 0 100000      # seeds from, and up to
    python benchmarks/hard_inputs.py --seeds 17 42

The judge builds each loop from the manual's definitions, in double precision and, where that
disagrees with gainsmith, in 100 digits. It takes a refusal only with a witness of its own.
"""

import argparse
import faulthandler
import math
import re
import signal
import sys
import time
import traceback
import warnings
from collections import Counter
from dataclasses import dataclass, field, replace
from functools import cache, partial
from itertools import pairwise, permutations
from types import SimpleNamespace
from typing import Any, NamedTuple

import mpmath
import numpy as np
from scipy import linalg
from scipy.signal import besselap

import gainsmith as gs

KINDS = {"full": 0.4, "state": 0.15, "output": 0.19, "pid": 0.13, "order": 0.13}
TRAITS = {
    "stiff": 0.2,
    "non-normal": 0.15,
    "defective": 0.15,
    "marginal": 0.12,
    "weak input": 0.15,
    "weak sensor": 0.06,
    "scaled": 0.3,
    "extreme weights": 0.15,
    "semidefinite": 0.2,
    "zero B": 0.03,
    "idle input": 0.05,
    "zero A": 0.02,
    "malformed": 0.005,
}
AGREEMENT = 1e-5
"""Between a reported cost and the judge's, which starts again from the unrounded problem."""
ROUGH_AGREEMENT = 1e-3
"""The same, where the judge shows that rounding the data once forbids better. Counted apart."""
HIDDEN = 1e-8
"""The relative change of each entry that may be needed to make a refusal's cause exact."""
MP = mpmath.mp.clone()
MP.dps = 100


@dataclass
class Problem:
    """The keywords of each part of a call of `design`."""

    seed: int
    kind: str
    traits: set[str]
    plants: list[dict[str, Any]] = field(default_factory=list)
    objective: str = "mean"
    cost: dict[str, Any] = field(default_factory=dict)
    structure: dict[str, Any] = field(default_factory=dict)
    options: dict[str, Any] = field(default_factory=dict)
    unit_gain: Any = None
    """Shaped like K: the size of an ordinary gain, in the problem's units."""

    def arguments(self) -> tuple[Any, Any, Any]:
        """Return the plant, the cost and the structure."""
        plants = [gs.Plant(**plant) for plant in self.plants]
        shapes = {"state": gs.StateFeedback, "output": gs.OutputFeedback, "pid": gs.PID}
        return (
            plants[0] if len(plants) == 1 else gs.Ensemble(plants, self.objective),
            (gs.H2 if "Bw" in self.cost else gs.Cost)(**self.cost),
            None if self.kind == "full" else shapes.get(self.kind, gs.FixedOrder)(**self.structure),
        )

    def design(self) -> gs.Result:
        """Ask gainsmith."""
        return gs.design(*self.arguments(), **self.options)

    @property
    def period(self) -> float:
        """The controller's sample time."""
        return self.options.get("sample_time") or self.plants[0]["dt"]

    @property
    def shift(self) -> float:
        """The growth rate, per step or unit of time, at which the cost becomes infinite."""
        per_step = self.options.get("sample_time", 1.0)
        return -0.5 * math.log(self.options.get("discount", 1.0)) * per_step

    @property
    def limit(self) -> float:
        """The growth rate that a result must stay below."""
        margin = self.options.get("margin")
        return -margin * (self.period or 1.0) if margin else self.shift


# The generator


def generate(seed: int) -> Problem:
    rng = np.random.default_rng(seed)
    kind = str(rng.choice(list(KINDS), p=list(KINDS.values())))
    traits = {name for name, share in TRAITS.items() if rng.random() < share}
    problem = Problem(seed, kind, traits)
    n = int(rng.choice([1, 2, 3, 4, 5, 8] if kind == "full" else [1, 2, 2, 3, 3, 5]))
    m, p = (int(size) for size in rng.choice([1, 1, 2, 3], 2))
    p = n if kind in ("full", "state") else m if kind == "pid" and rng.random() < 0.85 else p
    dt = 0.0 if rng.random() < 0.55 else float(10.0 ** rng.integers(-3, 1))
    spread = rng.choice([2, 4, 8]) * ("scaled" in traits)
    x, u, y = (10.0 ** rng.uniform(-spread, spread, size) for size in (n, m, p))
    y = x if kind in ("full", "state") else y
    rate, worth = 10.0 ** rng.uniform(-spread, spread, 2)
    rate = 1.0 if dt else rate**0.5
    A, B, C, turn = _dynamics(rng, traits, n, m, p, dt)
    D = rng.normal(size=(p, m)) * 0.3 * (rng.random() < 0.12)
    count = rng.integers(2, 4) if rng.random() < 0.06 else 1
    problem.objective = str(rng.choice(["mean", "worst"], p=[0.7, 0.3]))
    for index in range(count):
        vary = 1.0 + 10.0 ** rng.uniform(-3, -0.5) * rng.normal(size=(n, n + m)) * (index > 0)
        plant = {"A": rate * A * vary[:, :n] * x[:, None] / x, "dt": dt}
        plant["B"] = rate * B * vary[:, n:] * x[:, None] / u
        if kind not in ("full", "state"):
            plant |= {"C": C * y[:, None] / x, "D": D * y[:, None] / u}
        problem.plants.append(plant)
    _add_timing(rng, problem, rate)
    _add_cost(rng, problem, turn, (x, u, y), worth)
    _add_structure(rng, problem, u, y, (1.0 / rate, worth))
    if "malformed" in traits:
        plant = problem.plants[-1]
        plant["B"] = [np.full((n, m), np.nan), np.ones((n + 1, m + 1)), 1j + B][rng.integers(3)]
    return problem


def _dynamics(rng: Any, traits: set[str], n: int, m: int, p: int, dt: float) -> tuple[Any, ...]:
    """Return A, B and C, made in triangular form, and the rotation that disguises it."""
    direct = dt == 1.0  # Poles placed in the disc, also at and below zero; else a sampled plant.
    poles = rng.uniform(-1.3, 1.3, n) if direct else rng.normal(size=n) - 0.5
    sizes = 10.0 ** rng.uniform(-4, 4, n) if "stiff" in traits else np.ones(n)
    if "stiff" in traits:
        poles = np.where(sizes > 10.0, -np.abs(poles), poles) * sizes
        poles = np.exp(np.minimum(0.1 * poles, 1.0)) if direct else poles
    if "marginal" in traits:
        poles[rng.random(n) < 0.6] = rng.choice([1.0, -1.0, 0.0]) if direct else 0.0
    if "defective" in traits:
        poles[rng.integers(max(n - 1, 1)) :] = poles[-1]
    A = np.triu(rng.normal(size=(n, n)) * (rng.random((n, n)) < rng.choice([0.3, 1.0])), 1)
    A += np.eye(n, k=1) * ("defective" in traits)
    A = A * 10.0 ** (rng.uniform(1, 3) * ("non-normal" in traits)) + np.diag(poles)
    for i in range(0, n - 1, 2) if "defective" not in traits else ():
        if rng.random() < 0.3:
            speed = rng.uniform(0.1, 3.0)
            pair = np.array([[poles[i], speed * sizes[i]], [-speed * sizes[i], poles[i]]])
            angle = np.array([[np.cos(speed), np.sin(speed)], [-np.sin(speed), np.cos(speed)]])
            A[i : i + 2, i : i + 2] = poles[i] * angle if direct else pair
    B, C = rng.normal(size=(n, m)), rng.normal(size=(p, n))
    if rng.random() < 0.2:
        B, C = B * (rng.random(B.shape) < 0.6), C * (rng.random(C.shape) < 0.6)
    faint = [0.0, 0.0, *10.0 ** rng.uniform(-16, -3, 4)]
    B[-1] *= rng.choice(faint) if "weak input" in traits else 1.0
    C[:, 0] *= rng.choice(faint) if "weak sensor" in traits else 1.0
    if "idle input" in traits:
        B[:, -1] = B[:, 0] * rng.integers(2)
    A, B = A * ("zero A" not in traits), B * ("zero B" not in traits)
    if dt and not direct:
        step = linalg.expm(dt * np.block([[A, B], [np.zeros((m, n + m))]]))
        A, B = step[:n, :n], step[:n, n:]
    turn = np.linalg.qr(rng.normal(size=(n, n)))[0] if rng.random() < 0.5 else np.eye(n)
    return turn @ A @ turn.T, turn @ B, C @ turn.T, turn


def _add_timing(rng: Any, problem: Problem, rate: float) -> None:
    options, dt, m = problem.options, problem.plants[0]["dt"], problem.plants[0]["B"].shape[1]
    if not dt and rng.random() < 0.2:
        options["sample_time"] = 10.0 ** rng.uniform(-4, 0.3) / rate
    if rng.random() < 0.2:
        options["discount"] = max(math.exp(-rate * 10.0 ** rng.uniform(-6, 0.5)), 1e-200)
    if rng.random() < 0.05:
        options["margin"] = 10.0 ** rng.uniform(-3, 0) * rate
    if rng.random() < 0.05:
        period, whole = problem.period, rng.random() < (0.8 if dt else 0.4)
        for plant in problem.plants:
            lags = rng.integers(0, 3, m) if whole else rng.uniform(0.05, 2.0, m)
            plant["delay"] = lags * (period or 10.0 ** rng.uniform(-4, -0.3) / rate)


def _add_cost(rng: Any, problem: Problem, turn: Any, units: tuple[Any, ...], worth: float) -> None:
    (x, u, y), traits, dt = units, problem.traits, problem.plants[0]["dt"]
    n, m, p = len(x), len(u), len(y)
    Cz = np.eye(n) if rng.random() < 0.6 else rng.normal(size=(n, n))
    if "semidefinite" in traits:
        Cz = Cz * (rng.random(n) < 0.6)
    prices = np.ones(m)
    if "extreme weights" in traits:
        Cz, prices = Cz * 10.0 ** rng.uniform(-3, 3, (n, 1)), 10.0 ** rng.uniform(-5, 5, m)
    prices[0] *= rng.random() > 0.03
    Dzu = np.vstack([rng.normal(size=(n, m)) * (rng.random() < 0.12), np.eye(m)]) * prices
    Cz, Dzu = (
        np.vstack([Cz @ turn.T, np.zeros((m, n))]) / x * worth**0.5,
        Dzu / u * worth**0.5,
    )
    Bw = rng.normal(size=(n, rng.integers(1, n + 2))) * x[:, None]
    if rng.random() < 0.25:
        problem.cost = {"Bw": Bw, "Cz": Cz, "Dzu": Dzu}
        allowed = problem.kind == "order" or (dt and problem.kind in ("output", "pid"))
        if allowed and "sample_time" not in problem.options and rng.random() < 0.7:
            Dyw = np.hstack([np.zeros((p, Bw.shape[1])), np.diag(y * 10.0 ** rng.uniform(-3, 1))])
            problem.cost |= {"Bw": np.hstack([Bw, np.zeros((n, p))]), "Dyw": Dyw}
        if dt and rng.random() < 0.2:
            problem.cost["Dzw"] = rng.normal(size=(n + m, problem.cost["Bw"].shape[1])) * worth**0.5
        return
    problem.cost = {"Q": Cz.T @ Cz, "R": Dzu.T @ Dzu, "N": Cz.T @ Dzu}
    if rng.random() < 0.04 and len(problem.plants) == 1:
        traits.add("indefinite")
        problem.cost["Q"][0, 0] *= -(10.0 ** rng.uniform(-3, 0))
    if rng.random() < 0.5:
        problem.cost["initial"] = Bw @ Bw.T if rng.random() < 0.4 else np.diag(x * x)


def _add_structure(rng: Any, problem: Problem, u: Any, y: Any, units: tuple[float, float]) -> None:
    (span, worth), kind, shape, m, p = units, problem.kind, problem.structure, len(u), len(y)
    rows, columns = u, y
    if kind == "pid":
        shape["terms"] = terms = str(rng.choice(["P", "PI", "PD", "PID"]))
        pairings = ["diagonal", "full", "auto" if m < 3 else rng.permutation(p).tolist()]
        shape["pairing"] = pairings[rng.integers(3)] if m == p else "full"
        if rng.random() < 0.3:
            shape["filter_time"] = span * 10.0 ** rng.uniform(-4, 0)
        columns = np.concatenate([y * {"P": 1.0, "I": span, "D": 1.0 / span}[t] for t in terms])
        if rng.random() < 0.7:
            shape["integral_weight"] = worth / (y * span) ** 2
    elif kind != "full" and rng.random() < 0.15:
        shape["integral"] = chosen = rng.permutation(p)[: rng.integers(1, m + 1)].tolist()
        shape["integral_weight"] = worth / (y[chosen] * span) ** 2
        columns = np.append(y, y[chosen] * span)
    if kind == "order":
        shape |= {"order": int(rng.choice([0, 1, 1, 1, 2])), "direct": bool(rng.random() < 0.8)}
        rows = np.append(u, np.full(shape["order"], 1.0 / span))
        columns = np.append(columns, np.ones(shape["order"]))
    problem.unit_gain = unit = rows[:, None] / columns
    if kind in ("state", "output") and rng.random() < (0.85 if kind == "state" else 0.4):
        shape["mask"] = rng.random(unit.shape) < rng.choice([0.0, 0.5, 0.5, 0.8, 0.8, 0.8])
        if rng.random() < 0.2:
            shape["fixed"] = rng.normal(size=unit.shape) * unit * ~shape["mask"]
    if kind in ("state", "output", "pid") and rng.random() < 0.1:
        shape["bounds"] = [(0.0, None), (-3.0 * unit, 3.0 * unit), (unit, unit)][rng.integers(3)]
    if rng.random() < 0.25:
        problem.options["start"] = rng.normal(size=unit.shape) * unit * 10.0 ** rng.uniform(-3, 8)
    problem.options |= {"starts": int(rng.choice([1, 1, 1, 1, 2])), "seed": problem.seed}
    if kind in ("output", "pid", "order") and rng.random() < 0.05:
        problem.options["method"] = "bfgs"
    # A few slow descents would otherwise take most of a run's time.
    if (kind not in ("full", "state") or len(problem.plants) > 1) and rng.random() < 0.9:
        problem.options["max_steps"] = 150


# The judge's model. Arrays hold doubles, or mpmath's numbers as objects.


class Fault(Exception):
    """gainsmith's answer is not borne out."""


def require(condition: Any, complaint: str) -> None:
    if not condition:
        raise Fault(complaint)


def _precise(values: Any) -> Any:
    return np.frompyfunc(MP.mpf, 1, 1)(np.asarray(values, float))


def _solve(matrix: Any, rhs: Any) -> Any:
    if matrix.dtype != object:
        return np.linalg.solve(matrix, rhs)
    return np.array(MP.inverse(MP.matrix(matrix.tolist())).tolist()) @ rhs


def _exp(exponent: Any, like: Any) -> Any:
    return MP.exp(exponent) if like.dtype == object else np.exp(exponent)


def _hold(joint: Any, weight: Any, span: float, shift: float) -> tuple[Any, Any]:
    """Return the step on (x, u) under a held input, and its cost, by series and doubling."""
    n, size = joint.shape
    working = object if joint.dtype == object else np.longdouble
    rates = np.vstack([joint, 0 * weight[n:]]).astype(working) - shift * np.eye(size)
    balanced = linalg.matrix_balance(rates.astype(float), permute=False)[0]
    terms, spare = (24, 10) if joint.dtype == object else (12, 3)
    halvings = max(math.frexp(np.abs(balanced).sum() * span)[1], 0) + spare
    rates, part = rates * math.ldexp(span, -halvings), weight * math.ldexp(span, -halvings)
    move, power, cost = rates, rates, part
    for k in range(2, terms + size):
        power, part = power @ rates / k, (part @ rates + rates.T @ part) / k
        move, cost = move + power, cost + part
    for _ in range(halvings):
        step = move + np.eye(size)
        move, cost = move @ move + 2 * move, cost + step.T @ cost @ step
    step = (move + np.eye(size)) * _exp(rates.dtype.type(shift) * span, joint)
    return step.astype(joint.dtype), cost.astype(joint.dtype)


def _power(matrix: Any, exponent: float) -> Any:
    if matrix.dtype != object:
        return linalg.fractional_matrix_power(matrix, exponent).real
    power = MP.powm(MP.matrix(matrix.tolist()), exponent)
    return np.frompyfunc(MP.re, 1, 1)(np.array(power.tolist()))


@cache
def _pade_poles(order: int) -> list[complex]:
    return [2.0 * pole for pole in besselap(order, norm="delay")[1] if pole.imag > 0.0]


def model(problem: Problem, index: int, number: Any, pade: int, filter_time: Any) -> Any:
    """Return one plant with its delays and the controller's states, for a static `u = -K y`.

    Every signal is a matrix on (state, input, disturbance). `flow` is the state's next value or
    its rate, `y` what K multiplies, `weight` the stage cost and `initial` the state's first moment.
    """
    plant, cost, shape = problem.plants[index], problem.cost, problem.structure
    (n, m), period, held = plant["B"].shape, problem.period, "sample_time" in problem.options
    A, B, C = (number(plant.get(name, np.eye(n))) for name in "ABC")
    p, w = len(C), cost["Bw"].shape[1] if "Bw" in cost else 0
    D, Dyw = number(plant.get("D", np.zeros((p, m)))), number(cost.get("Dyw", np.zeros((p, w))))
    lags = plant.get("delay", np.zeros(m)) / (period or 1.0)
    lags = np.where(np.abs(lags - lags.round()) < 1e-9, lags.round(), lags) if period else lags
    seen = np.floor(lags) + 1 if held and D.any() else np.ceil(lags)
    depths = seen.astype(int) if period else pade * (lags > 0)
    terms, order = shape.get("terms", ""), shape.get("order", 0)
    integrated = list(range(p)) if "I" in terms else shape.get("integral", [])
    sizes = [n, depths.sum(), len(integrated), p * ("D" in terms), order, m, order, w]
    slots, size = number(np.eye(sum(sizes))), sum(sizes[:5])
    x, waiting, integrals, filters, own, u, driving, noise = np.split(slots, np.cumsum(sizes)[:-1])
    lines = [np.vstack(x) for x in zip(u, np.split(waiting, np.cumsum(depths)[:-1]), strict=True)]
    if period:
        flows = [line[:-1] for line in lines]
        applied, sensed = (
            np.array([line[int(lag)] for line, lag in zip(lines, ages, strict=True)])
            for ages in (np.ceil(lags), seen)
        )
    else:
        flows, applied = [], u.copy()
        for k, line in enumerate(lines):  # All-pass sections in series.
            for j, pole in enumerate(_pade_poles(pade) if lags[k] else []):
                first, second = line[1 + 2 * j : 3 + 2 * j]
                speed, damping = abs(pole) / lags[k], -2.0 * pole.real / lags[k]
                flows.append([speed * second, damping * (applied[k] - second) - speed * first])
                applied[k] = applied[k] - 2 * second
        sensed = applied
    joint, signals = np.hstack([A, B]), np.vstack([x, applied])
    if w:
        Z = number(np.hstack([cost["Cz"], cost["Dzu"]]))
        z = Z @ signals + number(cost.get("Dzw", np.zeros((len(Z), w)))) @ noise
        W, weight, initial = Z.T @ Z, z.T @ z, 0 * A
    else:
        W = number(np.block([[cost["Q"], cost["N"]], [cost["N"].T, cost["R"]]]))
        weight, initial = signals.T @ W @ signals, number(cost.get("initial", np.eye(n)))
    motion = joint @ signals
    if held or (period and (lags % 1).any()):
        motion, weight = x, 0 * weight if held else weight
        for begin, end in pairwise(sorted({0.0, 1.0, *(lags % 1)})):
            ages = np.ceil(lags - (begin + end) / 2).astype(int)
            both = np.vstack([motion, *(line[age] for line, age in zip(lines, ages, strict=True))])
            if held:
                step, accrued = _hold(joint, W, (end - begin) * period, problem.shift / period)
                weight = weight + both.T @ accrued @ both * math.exp(-2 * problem.shift * begin)
            else:
                step = _power(np.vstack([joint, number(np.eye(m, n + m, n))]), end - begin)
            motion = step[:n] @ both
    motion = motion + number(cost["Bw"]) @ noise if w else motion
    y = C @ x + D @ sensed + Dyw @ noise
    slopes = (y - filters) / (filter_time + period) if "D" in terms else filters
    rates, memory = np.vstack([y[integrated], slopes, driving]), slots[n + depths.sum() : size]
    parts = {"P": y, "I": integrals, "D": slopes}
    prices = shape.get("integral_weight", 1.0) * np.ones(len(integrals)) if integrated else []
    return SimpleNamespace(
        flow=np.vstack([motion, *flows, memory + period * rates if period else rates]),
        y=np.vstack([parts[term] for term in terms] or [y, integrals, own]),
        weight=weight + integrals.T * number(prices) @ integrals * (period if held else 1),
        initial=(x.T @ initial @ x + integrals.T @ integrals)[:size, :size],
        x=slice(size),
        u=slice(size, size + m + order),
        w=slice(size + m + order, None),
    )


def close(system: Any, K: Any) -> Any:
    """Return (state, input, disturbance) in terms of (state, disturbance)."""
    slots = np.eye(system.flow.shape[1]).astype(system.flow.dtype)
    free = np.vstack([slots[system.x], slots[system.w]]).T
    free[system.u] = -_solve(np.eye(len(K)) + K @ system.y[:, system.u], K @ system.y @ free)
    return free


def cost_to_go(F: Any, stage: Any, discrete: bool, shift: float) -> Any:
    """Solve a loop's Lyapunov equation; None if it grows as fast as the shift."""
    eye = np.eye(len(F))
    F = F * _exp(-shift, F) if discrete else F - shift * eye
    balanced, (unit, _) = linalg.matrix_balance(F.astype(float), permute=False, separate=True)
    F, stage = F * unit / unit[:, None], stage * unit * unit[:, None]
    if F.dtype != object:
        poles = np.linalg.eigvals(F)
        if not (np.abs(poles).max() < 1.0 if discrete else poles.real.max() < 0.0):
            return None
        solver = linalg.solve_discrete_lyapunov if discrete else linalg.solve_continuous_lyapunov
        return solver(F.T, stage if discrete else -stage) / unit / unit[:, None]
    if not discrete:  # Cayley's transform, about a point that is no pole.
        speed = 1.2345 * np.abs(np.linalg.eigvals(balanced)).max() or 1.0
        inverse = _solve(speed * eye - F, eye)
        F, stage = (speed * eye + F) @ inverse, 2 * speed * inverse.T @ stage @ inverse
    for _ in range(120):
        if not 1e-30 < (size := np.abs(F).max()) < 1e45:
            return stage / unit / unit[:, None] if size < 1 else None
        F, stage = F @ F, stage + F.T @ stage @ F
    return None


def true_cost(problem: Problem, system: Any, K: Any) -> tuple[float, float, Any]:
    """Return a gain's cost, the size of the terms that may cancel in it, and its cost-to-go."""
    closed, x, w = close(system, K), system.x, slice(system.x.stop, None)
    flow, weight = system.flow @ closed, closed.T @ system.weight @ closed
    P = cost_to_go(flow[:, x], weight[x, x], bool(problem.period), problem.shift)
    if P is None:
        return math.inf, 0.0, None
    moment = system.initial + flow[:, w] @ flow[:, w].T
    if not problem.period and np.trace(weight[w, w]) > 1e-20 * np.abs(P * moment).sum():
        return math.inf, 0.0, None
    speed = 1.0 if problem.period else np.abs(np.linalg.eigvals(flow[:, x].astype(float))).max()
    terms = np.abs(P * moment).sum() + np.abs(system.weight[x, x] * moment).sum() / (speed or 1.0)
    return float((P * moment).sum() + np.trace(weight[w, w])), float(terms), P


def decays(problem: Problem, system: Any, K: Any, limit: float) -> bool:
    F = system.flow @ close(system, K)[:, system.x]
    return cost_to_go(F, 0 * F, bool(problem.period), limit) is not None


def in_either_precision(check: Any, *arguments: Any) -> None:
    try:
        check(*arguments, lambda values: np.asarray(values, float))
    except (Fault, ValueError, ArithmeticError):
        check(*arguments, _precise)


# Results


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
    pull = B.T @ P * _exp(-2 * problem.shift, P) if discrete else B.T @ P
    G, E = system.weight[u, u] + pull @ B * discrete, system.weight[u] @ closed
    E = E + (pull @ F if discrete else pull)
    require(_least_eigenvalue(G) > -1e-14, "the cost has no minimum in the input")
    gained = cost_to_go(F, E.T @ _solve(G, E), discrete, problem.shift)
    sizes = np.abs(closed.T) @ np.abs(system.weight) @ np.abs(closed)
    speed = 1.0 if discrete else np.abs(np.linalg.eigvals(F.astype(float))).max() or 1.0
    allowed = tolerance * np.abs(P.diagonal()) + 1e-11 * sizes.diagonal() / speed
    allowed = allowed + 1e-20 * np.abs(P).max() + 1e-50
    require((gained.diagonal() <= allowed).all(), "the gain is not optimal")
    allowed = allowed + (1e-7 if tolerance == AGREEMENT else tolerance) * np.abs(P).max()
    require((np.abs((P - reported).diagonal()) <= allowed).all(), "P is not the cost-to-go")


def _least_eigenvalue(matrix: Any) -> float:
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
        system = model(problem, index, _precise, 4, result.pid and result.pid.filter_time)
        cost, _, P = true_cost(problem, system, _precise(result.K))
        for _ in range(4):
            flow, weight = (
                2.0**-53 * rng.choice([-1, 1], x.shape) * x for x in (system.flow, system.weight)
            )
            moved = {
                "flow": system.flow + held * flow,
                "weight": system.weight + (weight + weight.T) / 2,
            }
            other, _, X = true_cost(
                problem, SimpleNamespace(**vars(system) | moved), _precise(result.K)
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
            bare = model(prompt, 0, _precise, 0, filter_time)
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


# Refusals


def is_hidden(M: Any, size: Any, n: int, named: complex, onto: Any) -> bool:
    """Look for v and a value, near the named one, with `(M - value I) v = 0` to within HIDDEN.

    I is the identity on the first n rows and columns, `size` holds the entries' sizes before any
    cancellation, and `onto` moves a value to where the refusal needs it to be.
    """
    eye = linalg.block_diag(np.eye(n), np.zeros((len(M) - n, M.shape[1] - n)))
    square = M[:n, :n]
    if M.shape[1] > n:  # The input that makes the stage cost least.
        unit = np.sqrt(np.abs(M[2 * n :, n:].diagonal()))[:, None] + 1e-150
        law = np.linalg.lstsq(M[2 * n :, n:] / unit / unit.T, M[2 * n :, :n] / unit)[0] / unit
        square = square - M[:n, n:] @ law
    values = np.linalg.eigvals(square)
    values = values[np.argsort(np.abs(values - named))]
    means = np.cumsum(values) / np.arange(1, n + 1)
    guesses = sorted({*values, *means}, key=lambda value: abs(value - named))[:4]
    for start in (_balancing_columns(size + eye * abs(named)), np.ones(M.shape[1])):
        for value in (*guesses, named):
            columns = start
            for _ in range(6):
                value = onto(value)
                rows = (size + abs(value) * eye) @ columns + 1e-300
                scaled = (M - value * eye) * columns / rows[:, None]
                left, sizes, right = np.linalg.svd(scaled, full_matrices=False)
                shares = right[-1].conj()
                for noise in (1e-6, 1e-9, 1e-13, 0.0):
                    v = np.where(np.abs(shares) > noise, shares, 0.0) * columns
                    allowed = HIDDEN * (size + abs(value) * eye) @ np.abs(v)
                    if (np.abs((M - value * eye) @ v) <= allowed).all():
                        return True
                slope = np.vdot(left[:, -1], eye @ v / rows)
                if sizes[-1] < 1e-3 * abs(slope * named):
                    value = value + sizes[-1] / slope
                columns = columns * np.maximum(np.abs(shares), 1e-5)
    return False


def _balancing_columns(size: Any) -> Any:
    """Return column scales that bring the non-zero entries of each row near to one size."""
    present, logs = size > 0.0, np.log(size + (size == 0.0))
    columns = np.zeros(size.shape[1])
    for _ in range(12):
        rows = ((logs + columns) * present).sum(1) / np.maximum(present.sum(1), 1)
        columns = ((rows[:, None] - logs) * present).sum(0) / np.maximum(present.sum(0), 1)
    return np.exp(columns)


def check_infeasible(problem: Problem, message: str, number: Any) -> None:
    where = re.match(r"in plant (\d+)", message)
    filter_time = problem.structure.get("filter_time", 1.0)
    system = model(problem, int(where[1]) if where else 0, number, 4, filter_time)
    x, u, both, n = system.x, system.u, slice(system.u.stop), system.x.stop
    flow, y, W = (np.asarray(z[:, both], float) for z in (system.flow, system.y, system.weight))
    A, B, W = flow[:, x], flow[:, u], W[both]
    if not (mode := re.search(r"eigenvalue (\S+?)(?: \+/- (\S+)j)?, in", message)):
        return _check_bad_cost(problem, message, flow, W)
    named = complex(float(mode[1]), float(mode[2] or 0.0))

    def onto(value: complex) -> complex:
        growth = math.log(abs(value) + 1e-300) if problem.period else value.real
        if growth >= problem.limit and "boundary" not in message:
            return value
        change = problem.limit - growth
        return value * math.exp(change) if problem.period else complex(problem.limit, value.imag)

    def unseen(F: Any, size: Any, C: Any) -> bool:
        return is_hidden(np.vstack([F, C]), np.vstack([size, np.abs(C)]), n, named, onto)

    if "cannot be reached" in message:
        return require(unseen(A.T, np.abs(A.T), B.T), "the mode can be reached")
    if "cannot be seen" in message:
        return require(unseen(A, np.abs(A), y[:, x]), "the mode can be seen")
    if "boundary" in message:
        M = np.vstack([flow, W[:, both]])
        return require(is_hidden(M, np.abs(M), n, named, onto), "the cost sees the mode")
    # A mode is fixed if, at a random gain, each free entry's input or output misses it.
    rng = np.random.default_rng(problem.seed)
    for mask in free_entries(problem):
        drawn = 0.3 * problem.unit_gain * rng.normal(size=mask.shape)
        K = np.where(mask, drawn, problem.structure.get("fixed", 0.0))
        relay = np.linalg.inv(np.eye(len(K)) + K @ y[:, u])
        F, size = A - B @ relay @ K @ y[:, x], np.abs(A) + abs(B) @ abs(relay @ K) @ abs(y[:, x])
        into, out_of = B @ relay, y[:, x] - y[:, u] @ relay @ K @ y[:, x]
        reach = [not unseen(F.T, size.T, b[None]) for b in into.T[mask.any(1)]]
        heard = out_of[mask[mask.any(1)][reach].any(0)]
        fixed = all(unseen(F, size, c[None]) for c in heard) and unseen(F, size, out_of[:0])
        require(fixed, "a free entry moves the mode")


def _check_bad_cost(problem: Problem, message: str, flow: Any, W: Any) -> None:
    n = len(flow)
    B, R = flow[:, n:], W[n:, n:]
    if motion := re.search(r"oscillation at (\S+) rad|holding a steady state", message):
        costs = []
        for frequency in float(motion[1] or 0.0) * np.linspace(0.9995, 1.0005, 21):
            point = problem.shift + 1j * frequency
            pencil = flow - (np.exp(point) if problem.period else point) * np.eye(*flow.shape)
            columns = _balancing_columns(np.abs(pencil))
            rows = np.abs(pencil) @ columns + 1e-300
            V = linalg.null_space(pencil * columns / rows[:, None]) * columns[:, None]
            unit = np.sqrt((abs(V.T) @ abs(W) @ abs(V)).diagonal()) + 1e-150
            costs.append(np.linalg.eigvalsh(V.conj().T @ W @ V / unit / unit[:, None])[0])
        return require(min(costs) < HIDDEN * ("is free" in message), "no such motion is so cheap")
    if "moves nothing" in message:
        reach = B * _balancing_columns(np.abs(B.T))[:, None]
        unit = np.abs(reach.T @ reach).max() / (np.abs(R).max() or 1.0) or 1.0
        return require(_least_eigenvalue(R * unit + reach.T @ reach) < HIDDEN, "every input acts")
    require("R is" in message and not problem.period, "the cause is unknown to the judge")
    require(_least_eigenvalue(R) < HIDDEN * ("singular" in message), "R is definite")


def check_input_error(problem: Problem, message: str) -> None:
    plants = problem.plants
    if "malformed" in problem.traits:
        return require(message.startswith("B"), "the wrong argument is blamed")
    if "no path between samples" in message:
        poles = np.concatenate([np.linalg.eigvals(plant["A"]) for plant in plants])
        return require((np.abs(np.angle(poles - 1e-9)) > 3.14).any(), "no pole is that low")
    require("overflows" in message, "the input is well formed")
    growth = max(np.linalg.eigvals(plant["A"]).real.max() for plant in plants)
    require(growth * problem.period > 50.0, "the plant does not overflow")


def is_easy(problem: Problem) -> bool:
    """Whether a search should not fail: nothing is hard, or doing nothing would be an answer."""
    if "indefinite" in problem.traits or {"bounds", "fixed"} & set(problem.structure):
        return False
    systems = [model(problem, k, np.array, 4, 1.0) for k in range(len(problem.plants))]
    plain = len(systems) == 1 and "margin" not in problem.options
    if problem.kind == "full" and plain and "delay" not in problem.plants[0]:
        return not problem.traits - {"scaled"}
    limit = problem.limit - 1e-6
    return all(decays(problem, x, 0.0 * problem.unit_gain, limit) for x in systems)


# Running


class Verdict(NamedTuple):
    """An outcome, what was wrong with it if anything, and gainsmith's processor time."""

    outcome: str
    fault: str | None
    seconds: float


def judge(problem: Problem, time_limit: float | None = None) -> Verdict:
    """Pose a problem and judge the answer. A time limit needs the main thread of a Unix process."""
    began = time.process_time()
    answer: Any = None
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("error")
            warnings.simplefilter("ignore", gs.GainsmithWarning)
            if time_limit:
                signal.setitimer(signal.ITIMER_PROF, time_limit)
            try:
                answer = problem.design()
            except gs.GainsmithError as error:
                answer = error
            finally:
                seconds = time.process_time() - began
                if time_limit:
                    signal.setitimer(signal.ITIMER_PROF, 0.0)
            if isinstance(answer, gs.Result) and problem.seed % 8 == 0:
                check_extras(problem, answer)
    except Fault as fault:
        return Verdict("result", str(fault), seconds)
    except Exception:
        return Verdict("crash", " ".join(traceback.format_exc(-2).split())[-420:], seconds)
    outcome = type(answer).__name__.replace("Result", "result")
    with warnings.catch_warnings(action="ignore"):
        try:
            return Verdict(outcome + _examine(problem, answer), None, seconds)
        except Exception as fault:  # A judge that breaks has confirmed nothing.
            said = "" if outcome == "result" else f" [{answer}]"
            return Verdict(outcome, f"{fault!r}{said}", seconds)


def _examine(problem: Problem, answer: Any) -> str:
    """Raise a Fault, or return a remark on the outcome."""
    if isinstance(answer, gs.InputError):
        check_input_error(problem, str(answer))
        return ""
    require("malformed" not in problem.traits, "malformed input was accepted")
    if isinstance(answer, gs.NotFoundError):
        sorts = {"no optimum": "full state", "no gain": "not stabilised", "no res": "unconfirmed"}
        sort = next((x for start, x in sorts.items() if str(answer).startswith(start)), "other")
        return f" ({sort}{', easy' * is_easy(problem)})"
    if isinstance(answer, gs.InfeasibleError):
        in_either_precision(check_infeasible, problem, str(answer))
        return ""
    check_shape(problem, answer.K)
    if not problem.period and "delay" in problem.plants[0]:
        check_exact_delay(problem, answer)
    try:
        in_either_precision(check_result, problem, answer, AGREEMENT)
    except Fault:
        if not feels_rounding(problem, answer):
            raise
        check_result(problem, answer, ROUGH_AGREEMENT, _precise)
        return " (limited by rounded data)"
    return ""


def _time_is_up(*_: Any) -> None:
    raise TimeoutError("the time limit has passed")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("range", nargs="*", type=int, default=[0, 1000], help="from, and up to")
    parser.add_argument("--seeds", nargs="+", type=int, help="in place of a range")
    parser.add_argument("--limit", type=float, default=60.0, help="processor seconds a problem")
    parser.add_argument("--show", help="also list the seeds whose outcome has this text")
    arguments = parser.parse_args()
    signal.signal(signal.SIGPROF, _time_is_up)
    for seed in range(70):  # Compile, off the clock.
        judge(generate(seed))
    counts: Counter[tuple[str, str]] = Counter()
    longest, total, began = (0.0, 0), 0.0, time.process_time()
    for seed in arguments.seeds or range(*arguments.range):
        # A signal cannot interrupt compiled code.
        faulthandler.dump_traceback_later(10.0 * arguments.limit, exit=True)
        problem = generate(seed)
        outcome, fault, seconds = judge(problem, arguments.limit)
        counts["FAULT" if fault else outcome, problem.kind] += 1
        longest, total = max(longest, (seconds, seed)), total + seconds
        if seed % 5000 == 0:
            print(f"at seed {seed}", file=sys.stderr)
        if fault or seconds > 2.0 or (arguments.show and arguments.show in outcome):
            traits = sorted(problem.traits)
            print(seed, problem.kind, traits, outcome, f"{seconds:.1f} s", fault or "", flush=True)
    faulthandler.cancel_dump_traceback_later()
    print(f"{'':40}", *(f"{kind:>7}" for kind in (*KINDS, "all")))
    for outcome in sorted({outcome for outcome, _ in counts}):
        row = [counts[outcome, kind] for kind in KINDS]
        print(f"{outcome:40}", *(f"{count:7}" for count in (*row, sum(row))))
    print(f"longest {longest[0]:.2f} s (seed {longest[1]}); gainsmith {total:.0f} s", end=" ")
    print(f"of {time.process_time() - began:.0f} s")
    return any(outcome == "FAULT" for outcome, _ in counts)


if __name__ == "__main__":
    sys.exit(main())

"""The judge's own model of a loop. Arrays hold doubles, or mpmath's numbers as objects."""

import math
from functools import cache
from itertools import pairwise
from types import SimpleNamespace
from typing import Any

import mpmath
import numpy as np
from hard_problems import Problem
from scipy import linalg
from scipy.signal import besselap

MP = mpmath.mp.clone()
MP.dps = 100


class Fault(Exception):
    """gainsmith's answer is not borne out."""


def require(condition: Any, complaint: str) -> None:
    if not condition:
        raise Fault(complaint)


def precise(values: Any) -> Any:
    return np.frompyfunc(MP.mpf, 1, 1)(np.asarray(values, float))


def solved(matrix: Any, rhs: Any) -> Any:
    if matrix.dtype != object:
        return np.linalg.solve(matrix, rhs)
    return np.array(MP.inverse(MP.matrix(matrix.tolist())).tolist()) @ rhs


def exponential(exponent: Any, like: Any) -> Any:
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
    step = (move + np.eye(size)) * exponential(rates.dtype.type(shift) * span, joint)
    return step.astype(joint.dtype), cost.astype(joint.dtype)


def _power(matrix: Any, exponent: float) -> Any:
    if matrix.dtype != object:
        return linalg.fractional_matrix_power(matrix, exponent).real
    try:
        power = MP.powm(MP.matrix(matrix.tolist()), exponent)
    except MP.NoConvergence:  # Far from normal, where the poles are distinct all the same.
        values, vectors = MP.eig(MP.matrix(matrix.tolist()))
        power = vectors * MP.diag([value**exponent for value in values]) * vectors**-1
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
    free[system.u] = -solved(np.eye(len(K)) + K @ system.y[:, system.u], K @ system.y @ free)
    return free


def cost_to_go(F: Any, stage: Any, discrete: bool, shift: float) -> Any:
    """Solve a loop's Lyapunov equation; None if it grows as fast as the shift."""
    eye = np.eye(len(F))
    F = F * exponential(-shift, F) if discrete else F - shift * eye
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
        inverse = solved(speed * eye - F, eye)
        F, stage = (speed * eye + F) @ inverse, 2 * speed * inverse.T @ stage @ inverse
    for _ in range(120):
        if not np.abs(F).max() < 1e45:
            return None
        # Balancing shrinks a nilpotent loop to nothing, and swells its weights to match.
        if max(np.abs(F).max(), np.abs(F * unit[:, None] / unit).max()) <= 1e-30:
            return stage / unit / unit[:, None]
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
    # The input may be a sum that cancels to its last digit.
    lost, price = 1e-15 * np.abs(K) @ np.abs(system.y[:, x]), system.weight[system.u, system.u]
    noise = (lost.T @ np.abs(price) @ lost * np.abs(moment)).sum() / (speed or 1.0)
    terms += 1e13 * noise + 2e11 * (noise * np.abs(P * moment).sum()) ** 0.5
    if not problem.cost.get("Q", problem.cost.get("Cz")).any():  # The optimum may be zero.
        terms += 1e-21 * np.abs(P).max() * np.abs(moment).max()
    return float((P * moment).sum() + np.trace(weight[w, w])), float(terms), P


def decays(problem: Problem, system: Any, K: Any, limit: float) -> bool:
    F = system.flow @ close(system, K)[:, system.x]
    return cost_to_go(F, 0 * F, bool(problem.period), limit) is not None


def in_either_precision(check: Any, *arguments: Any) -> None:
    try:
        check(*arguments, lambda values: np.asarray(values, float))
    except (Fault, ValueError, ArithmeticError):
        check(*arguments, precise)

"""How a refusal is judged: it needs a witness that the judge finds for itself."""

import math
import re
from contextlib import suppress
from typing import Any

import numpy as np
from hard_model import decays, model, require
from hard_problems import Problem
from hard_results import free_entries, least_eigenvalue
from scipy import linalg

HIDDEN = 1e-8
"""The relative change of each entry that may be needed to make a refusal's cause exact."""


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
    if own := re.search(r"eigenvalue (\S+), in states? \d+ \(filtered", message):  # It was chosen.
        pole = float(own[1])
        chosen = problem.period * pole / (1.0 - pole) if problem.period else -1.0 / pole
        filter_time = problem.structure.get("filter_time", chosen)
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
            bases = [V]
            with suppress(np.linalg.LinAlgError):  # One motion for each input, in its own units.
                bases.append(np.vstack([-np.linalg.solve(pencil[:, :n], B), np.eye(len(R))]))
            for V in bases:
                unit = np.sqrt((abs(V.T) @ abs(W) @ abs(V)).diagonal()) + 1e-150
                costs.append(np.linalg.eigvalsh(V.conj().T @ W @ V / unit / unit[:, None])[0])
        return require(min(costs) < HIDDEN * ("is free" in message), "no such motion is so cheap")
    if "moves nothing" in message:
        reach = B * _balancing_columns(np.abs(B.T))[:, None]
        unit = np.abs(reach.T @ reach).max() / (np.abs(R).max() or 1.0) or 1.0
        return require(least_eigenvalue(R * unit + reach.T @ reach) < HIDDEN, "every input acts")
    require("R is" in message and not problem.period, "the cause is unknown to the judge")
    require(least_eigenvalue(R) < HIDDEN * ("singular" in message), "R is definite")


def check_input_error(problem: Problem, message: str) -> None:
    plants = problem.plants
    if "malformed" in problem.traits:
        return require(message.startswith("B"), "the wrong argument is blamed")
    if "no path between samples" in message:
        poles = np.concatenate([np.linalg.eigvals(plant["A"]) for plant in plants])
        # Rounding scatters a repeated zero, and swamps the logarithm of a nearly singular A.
        scattered = any(np.linalg.cond(linalg.matrix_balance(x["A"])[0]) > 1e6 for x in plants)
        low = (np.abs(np.angle(poles - 1e-9)) > 3.1).any()
        return require(low or scattered, "no pole is that low")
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

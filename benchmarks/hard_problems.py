"""Hard problems, each made from a seed."""

import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from scipy import linalg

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

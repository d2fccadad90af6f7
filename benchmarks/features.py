"""The rows of `everything.py`. Each function makes fresh inputs in the present folder."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import linear_env
import numpy as np
import peers
import safe_steps
import stacks
from margins import lagged_loop
from scipy import io, linalg

import gainsmith as gs
from gainsmith.io.problem_file import problem_from
from gainsmith.io.problem_values import read_problem
from gainsmith.io.tables import matrices_from

UNIT = {"Q": 1, "R": 1}
BUDGET, RATES = 100_000, (0.03, 0.1, 0.3)


@dataclass
class Case:
    """One job, done four ways. `agrees` compares our answer with the peer's."""

    ours: Callable
    peer: partial
    agrees: Callable
    command: str | None = None
    script: partial | None = None
    """What the peer's script does, if not `peer`."""


def no_dearer(ours, theirs):
    return ours.cost <= theirs["cost"] * (1 + 1e-4)


def inputs_for(n):
    return 1 if n <= 4 else 2 if n <= 20 else 4


def unstable(rng, n):
    A = rng.normal(size=(n, n)) / np.sqrt(n)
    A -= (np.linalg.eigvals(A).real.max() - 0.5) * np.eye(n)
    return A, rng.normal(size=(n, max(1, n // 4)))


def sensed(rng, n, dt, pushed=1.2):
    """Return a stable plant, pushed by an output feedback until it is unstable if `pushed` > 1."""
    A, B = rng.normal(size=(n, n)) / np.sqrt(n), rng.normal(size=(n, inputs_for(n))) / np.sqrt(n)
    C, poles = B.T + 0.3 * rng.normal(size=B.T.shape) / np.sqrt(n), np.linalg.eigvals(A)
    A = 0.8 * A / np.abs(poles).max() if dt else A - (poles.real.max() + 0.3) * np.eye(n)
    for push in np.geomspace(0.01, 100, 60) if pushed else ():
        poles = np.linalg.eigvals(A + push * B @ C)
        if (np.abs(poles).max() - 1 if dt else poles.real.max()) > 0:
            return {"A": A + pushed * push * B @ C, "B": B, "C": C}
    return {"A": A, "B": B, "C": C}


def designing(values, peer, structure=None, **options):
    """Return a design from arrays; the command has the same problem in a file."""
    plant = {key: values[key] for key in (*"ABC", "dt") if key in values}
    np.savez("problem.npz", **UNIT | values | options)
    ours = lambda: gs.design(gs.Plant(**plant), gs.Cost(1, 1), structure, **options)  # noqa: E731
    return Case(ours, peer, no_dearer, "design problem.npz --json")


def full_state(rng, n):
    A, B = unstable(rng, n)
    return designing({"A": A, "B": B, "dt": 0}, partial(peers.riccati, A=A, B=B))


def output_feedback(rng, n):
    plant = sensed(rng, n, 0)
    values, peer = plant | {"dt": 0, "structure": "output"}, partial(peers.output_feedback, **plant)
    return designing(values, peer, gs.OutputFeedback(), starts=1)


def masked(rng, n):
    """Control a chain of masses, each from its neighbours alone."""
    stretch, one = np.eye(n // 2 + 1, n // 2) - np.eye(n // 2 + 1, n // 2, -1), np.eye(n // 2)
    springs = stretch.T * rng.uniform(0.5, 2, len(stretch)) @ stretch
    A, B = np.block([[0 * one, one], [-springs, 0 * one]]), np.vstack([0 * one, one])
    mask = np.hstack([one, springs]) != 0
    peer = partial(peers.masked, A=A, B=B, mask=mask, start=np.tile(one, 2))
    values = {"A": A, "B": B, "dt": 0, "mask": mask}
    return designing(values, peer, gs.StateFeedback(mask), starts=1)


def pid(rng, n):
    plant, shape = sensed(rng, n, 0, pushed=0), {"filter_time": 0.1, "integral_weight": 1.0}
    values, peer = (
        plant | shape | {"dt": 0, "structure": "pid"},
        partial(peers.pid, **plant, **shape),
    )
    return designing(values, peer, gs.PID(**shape), starts=1)


def fixed_order(rng, n):
    plant = sensed(rng, n, 1)
    values = plant | {"dt": 1, "structure": "fixed-order", "order": 2}
    return designing(
        values, partial(peers.fixed_order, **plant, order=2), gs.FixedOrder(2), starts=1
    )


def ensemble(rng, count):
    """Balance cart-poles whose rods and bobs vary."""
    length, mass = rng.uniform(0.4, 0.8, count), rng.uniform(0.05, 0.5, count)
    rates = np.tile(np.diag([1.0, 0, 1, 0], 1), (count, 1, 1))
    rates[:, 1, 2], rates[:, 1, 4] = -9.81 * mass, 1
    rates[:, 3, 2], rates[:, 3, 4] = 9.81 * (1 + mass) / length, -1 / length
    A, B = (x.copy() for x in np.split(linalg.expm(0.02 * rates)[:, :4], [4], 2))
    values = {"A": A, "B": B, "dt": 0.02}
    case = designing(values | {"objective": "mean"}, partial(peers.ensemble, **values), starts=1)
    case.ours = lambda: gs.design(
        gs.Ensemble([gs.Plant(a, b, dt=0.02) for a, b in zip(A, B, strict=True)]),
        gs.Cost(1, 1),
        starts=1,
    )
    return case


def stack(rng, count):
    A, B = stacks.random_plants(count, 4, 1, 0, rng.integers(2**31))
    np.savez("problem.npz", A=A, B=B, dt=0, **UNIT)
    script = peers.stack_by_loop if count < 50_000 else peers.stack_by_jax  # JAX starts slowly.
    return Case(
        partial(stacks.design, A, B, 0, threads=1),
        partial(peers.stack_by_jax, A=A, B=B),
        lambda ours, theirs: np.mean(stacks.errors(ours.K, theirs["K"]) < 1e-6) > 0.95,
        "design problem.npz -o result.npz --on-failure return",
        partial(script, A=A, B=B),
    )


def learning(rng, n, method, budget):
    """Return a plant, the options of `learn`, and its command."""
    A, B = rng.normal(size=(n, n)), rng.normal(size=(n, inputs_for(n))) / np.sqrt(n)
    A *= 0.98 / np.abs(np.linalg.eigvals(A)).max()
    np.savez("problem.npz", A=A, B=B)
    options = {
        "method": method,
        "policy": "linear",
        "budget": budget,
        "seed": int(rng.integers(99)),
    }
    words = " ".join(f"--{key} {value}" for key, value in options.items())
    command = f"learn linear_env:Linear-v0 {words} --no-verify --json"
    return A, B, options | {"verify": False}, command


def nearly_as_good(A, B):
    cost = partial(linear_env.expected_cost, A, B)
    return lambda ours, theirs: cost(ours.K) <= 1.05 * cost(theirs["K"])


def by_critic(method, peer, rng, n):
    """Give the peer as many steps of the same environment as `learn` took."""
    A, B, options, command = learning(rng, n, method, 3000)
    ours = lambda: gs.learn(linear_env.make(A, B), **options)  # noqa: E731
    peer = partial(peer, A=A, B=B, steps=ours().steps, seed=options["seed"])
    return Case(ours, peer, nearly_as_good(A, B), command)


def by_rollouts(method, rng, n):
    """Give the peer as many steps as `learn` took, and the best of several step sizes."""
    A, B, options, command = learning(rng, n, method, BUDGET)
    settings = {"noise": linear_env.NOISE**2, "limits": linear_env.LIMIT}
    plant = gs.Plant(A, B, dt=1), gs.Cost(1, 1)
    simulator = gs.PlantSimulator(*plant, horizon=linear_env.HORIZON, **settings)
    ours = partial(gs.learn, simulator, **options)
    task = {"A": A, "B": B, "method": method, "seed": options["seed"], "steps": ours().steps}
    runs = [partial(peers.rollouts, **task, rate=rate) for rate in RATES]
    peer = min(runs, key=lambda run: linear_env.expected_cost(A, B, run()["K"]))
    return Case(ours, peer, nearly_as_good(A, B), command, partial(peer, in_turn=True))


def safe(rng, episodes):
    """Estimate one gradient. The command line has no safe method."""
    task = safe_steps.TASK

    def agrees(ours, sums):
        error = np.sqrt(2 * ours.variance.item() / episodes)
        return abs(ours.gradient.item() + sums[0] / episodes) < 5 * error

    ours = partial(gs.safe.estimate, task, 0.3, task.setting, episodes, seed=rng.integers(2**31))
    return Case(ours, partial(safe_steps.with_numpy, episodes, 10_000), agrees)


def margins(rng, n):
    A, B, K = lagged_loop(rng, n - inputs_for(n), inputs_for(n))
    np.savez("problem.npz", A=A, B=B, K=K, dt=0)
    return Case(
        lambda: gs.check(gs.Plant(A, B, dt=0), K).margins,
        partial(peers.margins, A=A, B=B, K=K),
        lambda ours, theirs: same_disk(ours.disk, theirs),
        "check problem.npz --json",
    )


def same_disk(ours, theirs):
    return abs(float(ours) / theirs["disk"] - 1) < 0.01


def load_problem(kind, rng, n):
    """Read a plant. The command and the script go on to design for it."""
    A, B = unstable(rng, n)
    io.savemat("problem.mat", {"A": A, "B": B, "dt": 0} | UNIT)
    for name, matrix in (("A", A), ("B", B)):
        np.savetxt(f"{name}.csv", matrix, delimiter=",")
    read, source = {
        "mat": (lambda: read_problem(Path("problem.mat"))[0], "problem.mat"),
        "csv": (
            lambda: matrices_from({"A": "A.csv", "B": "B.csv"}) | UNIT | {"dt": 0},
            "--A A.csv --B B.csv --Q 1 --R 1 --dt 0",
        ),
    }[kind]
    return Case(
        lambda: problem_from(read()).plant,
        partial(getattr(peers, f"read_{kind}")),
        lambda ours, theirs: np.array_equal(ours.A, theirs["A"]),
        f"design {source} --json",
        partial(peers.design_from, reader=f"read_{kind}"),
    )


def saved(rng, n):
    """Save a design, and return a function that gives a copy with nothing yet worked out."""
    A, B = sensed(rng, n, 0)["A"], rng.normal(size=(n, inputs_for(n))) / np.sqrt(n)
    np.savez("problem.npz", A=A, B=B, dt=0, **UNIT)
    result = gs.design(gs.Plant(A, B, dt=0), gs.Cost(1, 1))
    blank = dict(vars(result))
    result.save("result.json")
    return partial(gs.Result, **blank), {"A": A, "B": B, "K": result.K}


def load_result(rng, n):
    saved(rng, n)
    return Case(
        partial(gs.load, "result.json"),
        partial(peers.read_result),
        lambda ours, theirs: np.array_equal(ours.P, theirs["P"]),
        "export result.json --mat result.mat",
        partial(peers.result_to_mat),
    )


def written(file, pattern):
    return lambda ours, theirs: same_disk(re.search(pattern, Path(file).read_text())[1], theirs)


def report(rng, n):
    result, loop = saved(rng, n)
    return Case(
        lambda: result().report("report.html"),
        partial(peers.report, **loop),
        written("report.html", r"Disk margin</th><td[^>]*>([\d.]+)"),
        "design problem.npz --report report.html",
        partial(peers.report, A=loop["A"], B=loop["B"]),
    )


def export(rng, n):
    result, loop = saved(rng, n)
    return Case(
        lambda: result().to_c("ours", sample_time=0.01),
        partial(peers.export, sample_time=0.01, **loop),
        written("ours.h", r"disk margin (\d+(?:\.\d+)?)"),
        "export result.json --c ours --sample-time 0.01",
        partial(peers.export, sample_time=0.01),
    )


STATES, FEWER = (4, 20, 200), (3, 10, 100)
# By name: the function, its sizes and their unit, and the peer. A baseline has a star.
FEATURES = {
    "full-state": (full_state, STATES, "states", "Slycot"),
    "output": (output_feedback, FEWER, "states", "SciPy"),
    "mask": (masked, STATES, "states", "SciPy"),
    "pid": (pid, FEWER, "states", "SciPy"),
    "fixed-order": (fixed_order, (3, 6, 60), "states", "SciPy"),
    "ensemble": (ensemble, (3, 30, 300), "plants", "SciPy"),
    "stack": (stack, (100, 10_000, 100_000), "plants", "JAX"),
    "critic": (partial(by_critic, "critic", peers.least_squares), (2, 4, 40), "states", "SciPy*"),
    "lstdq": (partial(by_critic, "lstdq", peers.lstdq), (1, 2, 20), "states", "NumPy*"),
    **{
        method: (partial(by_rollouts, method), (2, 4, 40), "states", "NumPy*")
        for method in ("reinforce", "gpomdp", "natural", "actor-critic", "two-point")
    },
    "safe": (safe, (10**4, 10**5, 10**6), "episodes", "NumPy"),
    "margins": (margins, STATES, "states", "control"),
    "load-csv": (partial(load_problem, "csv"), STATES, "states", "NumPy*"),
    "load-mat": (partial(load_problem, "mat"), STATES, "states", "SciPy*"),
    "load-result": (load_result, STATES, "states", "json*"),
    "report": (report, STATES, "states", "control"),
    "export": (export, STATES, "states", "control*"),
}

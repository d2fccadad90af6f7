"""Oversized input is refused before memory is taken. Run this file to see how long each takes."""

import contextlib
import io
import itertools
import json
import os
import subprocess
import sys
import tempfile
import time
import zipfile
from pathlib import Path

import numpy as np
import pytest
from scipy import sparse

import gainsmith as gs
from gainsmith.cli.main import main

CAP = 2 * 10**9
COST = gs.Cost(1, 1)
TINY = gs.Plant(0.5, 1, dt=1)
BOUNDS = gs.Bounds(reward=(-1, 0), feature=1)


def vast(*shape, value=0.5):
    return np.broadcast_to(value, shape)


def plant(n, m=1, p=None, **more):
    return gs.Plant(vast(n, n), vast(n, m), p and vast(p, n), **{"dt": 1} | more)


def many(count, one, objective="mean"):
    return gs.Ensemble([one] * count, objective)


def design(plant, structure=None, **options):
    return gs.design(plant, COST, structure, **options)


def simulator(observations=1, **more):
    return gs.Simulator(lambda x, u, rng: (x, 0.0), lambda rng: vast(observations), **more)


def safely(**options):
    return gs.learn(TINY, cost=COST, method="safe", bounds=BOUNDS, **options)


def setting(**more):
    return gs.safe.Setting(reward=(-1, 0), feature=1, sigma=1, discount=0.9, **more)


def command(line):
    Path("tiny.json").write_text(json.dumps({"A": 0.5, "B": 1, "Q": 1, "R": 1, "dt": 1}))
    with contextlib.redirect_stderr(io.StringIO()) as messages:
        if main(line.split()) == 2:
            raise gs.InputError(messages.getvalue())


def hollow(name):
    """Return a file of 5 GiB that takes no room on the disk."""
    with open(name, "wb") as file:
        file.truncate(5 * 2**30)
    return name


def boastful_archive():
    """Return an archive whose one array has a header for 8 TB, and no data."""
    with zipfile.ZipFile("boast.npz", "w") as archive, archive.open("A.npy", "w") as member:
        header = {"descr": "<f8", "fortran_order": False, "shape": (10**6, 10**6)}
        np.lib.format.write_array_header_1_0(member, header)
    return "boast.npz"


def sparse_workspace():
    from scipy.io import savemat

    savemat("sparse.mat", {"A": sparse.eye(10**5, format="csc"), "B": 1, "Q": 1, "R": 1, "dt": 1})
    return "sparse.mat"


M = 10**6
HUNDRED = ",".join(map(str, range(1, 101)))
CASES = {
    "broadcast A": lambda: plant(M),
    "broadcast B": lambda: plant(2, M**2),
    "broadcast C": lambda: plant(2, 1, M**2),
    "sparse A": lambda: gs.Plant(sparse.coo_array((M, M)), 1, dt=1),
    "complex A": lambda: gs.Plant(vast(M, M, value=1 + 0j), 1, dt=1),
    "text A": lambda: gs.Plant(vast(M, M, value="1"), 1, dt=1),
    "repeated rows": lambda: gs.Plant([[0.0] * 10**5] * 10**5, 1, dt=1),
    "range": lambda: gs.Cost(range(M**2), 1),
    "broadcast Q": lambda: gs.Cost(vast(M, M), 1),
    "broadcast initial": lambda: gs.Cost(1, 1, initial=vast(M, M)),
    "bryson": lambda: gs.Cost.bryson(vast(M**2), 1),
    "H2": lambda: gs.H2(vast(1, M**2), 1),
    "names": lambda: gs.Plant(1, 1, dt=1, states=itertools.repeat("x")),
    "start": lambda: design(TINY, start=vast(M, M)),
    "gain": lambda: gs.evaluate(TINY, COST, vast(M, M)),
    "linearize": lambda: gs.linearize(lambda x, u: x, vast(M**2), 0, dt=0),
    "integral_action": lambda: gs.lqr(1, 1, 1, 1, integral_action=vast(10_000, 1)),
    "mask": lambda: design(TINY, gs.OutputFeedback(mask=vast(M, M, value=True))),
    "bounds": lambda: design(TINY, gs.OutputFeedback(bounds=(vast(M, M), None))),
    "integral": lambda: design(TINY, gs.OutputFeedback(integral=range(M**2))),
    "order": lambda: design(TINY, gs.FixedOrder(M)),
    "free entries": lambda: design(plant(1, 6000, 6000), gs.OutputFeedback()),
    "free entries of a controller": lambda: design(plant(1, 1, 9000), gs.FixedOrder(1)),
    "free entries with a margin": lambda: design(plant(2, 9000), margin=1),
    "starts": lambda: design(TINY, gs.OutputFeedback(), starts=M),
    "max_steps": lambda: design(TINY, gs.OutputFeedback(), max_steps=M**2),
    "delay": lambda: design(plant(1, delay=M)),
    "delay in tiny samples": lambda: design(plant(1, dt=1e-300, delay=1e100)),
    "delay over sample_time": lambda: design(plant(1, dt=0, delay=1), sample_time=1e-9),
    "approximated delays": lambda: design(plant(1, 4000, dt=0, delay=1)),
    "endless ensemble": lambda: gs.Ensemble(itertools.repeat(TINY)),
    "many large plants": lambda: design(many(100_000, plant(500))),
    "many large plants, assessed": lambda: gs.evaluate(many(10_000, plant(500)), COST, 0),
    "many long delays": lambda: design(many(10_000, plant(1, delay=2000))),
    "many large controllers": lambda: design(many(100_000, TINY), gs.FixedOrder(60)),
    "many Hessians": lambda: design(many(10_000, plant(20, 50), "worst")),
    "many PID loops": lambda: design(plant(1, 5000, 5000), gs.PID()),
    "many pairings": lambda: design(plant(1, 1000, 1000), gs.PID("PI", "auto")),
    "stack": lambda: gs.Plant(vast(10**11, 2, 2), [0, 1], dt=1),
    "stack of large plants": lambda: gs.Plant(vast(2, M, M), 1, dt=1),
    "stack of large weights": lambda: gs.design(TINY, gs.Cost(vast(2, M, M), 1)),
    "stack as a list": lambda: gs.Plant([np.zeros((300, 300))] * M, np.ones(300), dt=1),
    "stack's result": lambda: design(gs.Plant(vast(10**10, 2, 2), [0, 1], dt=1)),
    "threads": lambda: design(gs.Plant(vast(2, 1, 1), 1, dt=1), threads=M),
    "sweep": lambda: gs.sweep({"a": (TINY, COST)}, {"Q": range(1, M), "R": range(1, M)}, "out"),
    "sweep of large plants": lambda: gs.sweep(
        {"a": (plant(1000), COST)}, {"R": range(1, 100_000)}, "out"
    ),
    "budget": lambda: gs.learn(simulator(), budget=10**15),
    "horizon": lambda: gs.learn(simulator(), horizon=10**9),
    "simulator's horizon": lambda: simulator(horizon=10**9),
    "simulator's inputs": lambda: simulator(inputs=10**9),
    "simulator's limits": lambda: simulator(limits=vast(2, M**2)),
    "observations": lambda: gs.learn(simulator(5000)),
    "simulated plant": lambda: gs.learn(plant(1, 9000), cost=COST),
    "hidden": lambda: gs.learn(simulator(), policy=gs.Network(M)),
    "memory": lambda: gs.learn(simulator(), policy=gs.Linear(memory=M)),
    "features": lambda: gs.learn(simulator(), policy=gs.Features(lambda y: vast(5000))),
    "parameters": lambda: gs.learn(simulator(500), policy=gs.Network(256, warm=False)),
    "wide memory": lambda: gs.learn(simulator(500, inputs=500), policy=gs.Linear(memory=32)),
    "long, wide episodes": lambda: gs.learn(simulator(500, inputs=500), horizon=M),
    "lstdq": lambda: gs.learn(simulator(100), method="lstdq"),
    "long log": lambda: gs.Log(vast(10**9, 1), vast(10**9, 1), vast(10**9)),
    "wide log": lambda: gs.Log(vast(M, M), vast(M, 1), vast(M)),
    "long, wide log": lambda: gs.Log(vast(10**7, 500), vast(10**7, 1), vast(10**7)),
    "batch": lambda: safely(batch=M**2),
    "updates": lambda: safely(updates=M**2),
    "episodes": lambda: gs.safe.estimate(simulator(), 0, setting(), 10**15),
    "setting's horizon": lambda: gs.safe.estimate(simulator(), 0, setting(horizon=M**2), 2),
    "estimate's episodes": lambda: gs.safe.estimate(
        simulator(500, inputs=500), vast(500, 500), setting(horizon=M), 2
    ),
    "setting's features": lambda: gs.safe.Setting(
        reward=(-1, 0), feature=vast(M**2), sigma=1, discount=0.9
    ),
    "benchmark's horizon": lambda: gs.safe.Benchmark(horizon=M**2),
    "descend": lambda: gs.descend(lambda x: (0.0, x), [1.0], step=0.1, updates=M**2),
    "--order": lambda: command("design tiny.json --structure fixed-order --order 1000000"),
    "--starts": lambda: command("design tiny.json --structure pid --starts 1000000"),
    "--max-steps": lambda: command("design tiny.json --structure pid --max-steps 1000000000000"),
    "--delay": lambda: command("design tiny.json --delay 1000000"),
    "--vary": lambda: command(
        f"sweep tiny.json -o out --vary Q={HUNDRED} --vary R={HUNDRED} --vary A={HUNDRED}"
    ),
    "--workers": lambda: command("sweep tiny.json -o out --vary R=1,2 --workers 1000000"),
    "--budget": lambda: command("learn Pendulum-v1 --budget 1000000000000000"),
    "--horizon": lambda: command("learn Pendulum-v1 --horizon 1000000000"),
    "JSON file": lambda: command(f"design {hollow('big.json')}"),
    "MAT file": lambda: command(f"design {hollow('big.mat')}"),
    "CSV file": lambda: command(f"design tiny.json --A {hollow('big.csv')}"),
    "log file": lambda: command(f"learn {hollow('big.csv')}"),
    "saved result": lambda: gs.load(hollow("big.json")),
    "saved stack": lambda: gs.load(hollow("big.npz")),
    "NPZ header": lambda: command(f"design {boastful_archive()}"),
    "sparse MAT": lambda: command(f"design {sparse_workspace()}"),
}


def refuse_all():
    """Print a line of JSON for each case, from a process that has only CAP bytes."""
    import resource
    import signal

    def give_up(*_):
        raise TimeoutError

    resource.setrlimit(resource.RLIMIT_AS, (CAP, CAP))
    signal.signal(signal.SIGALRM, give_up)
    for name in sys.argv[1:] or CASES:
        signal.alarm(20)
        began, outcome = time.perf_counter(), "accepted"
        try:
            CASES[name]()
        except Exception as error:
            outcome = f"{type(error).__name__}: {error}"
        print(json.dumps([name, round(time.perf_counter() - began, 3), outcome[:250]]), flush=True)


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces RLIMIT_AS")
def test_oversized_input_is_refused_in_little_memory(tmp_path):
    # Each thread of BLAS reserves address space.
    environment = os.environ | {"OPENBLAS_NUM_THREADS": "1", "PYTHONWARNINGS": "error"}
    run = subprocess.run(
        [sys.executable, __file__], cwd=tmp_path, env=environment, capture_output=True, text=True
    )
    outcomes = {name: outcome for name, _, outcome in map(json.loads, run.stdout.splitlines())}
    assert list(outcomes) == list(CASES), run.stderr
    assert {k: x for k, x in outcomes.items() if not x.startswith("InputError")} == {}


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        refuse_all()

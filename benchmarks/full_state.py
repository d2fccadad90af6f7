"""Full-state design against other Riccati solvers: `python benchmarks/full_state.py [sizes]`."""

import measure  # isort: skip

import os
import subprocess
import sys
import tempfile
import time
from statistics import median

import control
import numpy as np
import quantecon
from scipy import linalg

import gainsmith as gs

try:
    from pydrake import math as drake
except ImportError:
    drake = None

SIZES = (4, 12, 50, 200, 400, 1000)
PEERS = ("SciPy", "Slycot", "QuantEcon")


def random_unstable(rng, n, discrete):
    while True:
        A = rng.normal(size=(n, n)) / np.sqrt(n) * (1.2 if discrete else 1.0)
        poles = np.linalg.eigvals(A)
        if (np.abs(poles).max() > 1.0) if discrete else (poles.real.max() > 0.0):
            return A, rng.normal(size=(n, max(1, n // 4)))


def lightly_damped(rng, n, discrete):
    """Return a chain of masses and springs with a force on every other mass."""
    masses, m = n // 2, max(1, n // 4)
    springs = rng.uniform(0.5, 2.0, masses + 1)
    stretch = np.eye(masses + 1, masses) - np.eye(masses + 1, masses, k=-1)
    stiffness = stretch.T @ (springs[:, None] * stretch)
    A = np.block([[0 * stiffness, np.eye(masses)], [-stiffness, -0.01 * stiffness]])
    B = np.eye(n)[:, masses::2][:, :m].copy()
    if discrete:
        step = linalg.expm(0.1 * np.block([[A, B], [np.zeros((m, n + m))]]))
        A, B = step[:n, :n].copy(), step[:n, n:].copy()
    return A, B


def contestants(A, B, discrete):
    Q, R = np.eye(len(A)), np.eye(B.shape[1])
    scipy = linalg.solve_discrete_are if discrete else linalg.solve_continuous_are
    calls = {
        "design": lambda: gs.design(gs.Plant(A, B, dt=int(discrete)), gs.Cost(Q, R)),
        "lqr": lambda: (gs.dlqr if discrete else gs.lqr)(A, B, Q, R),
        "Slycot": lambda: (control.dlqr if discrete else control.lqr)(A, B, Q, R, method="slycot"),
    }
    if len(A) <= 400:  # Beyond that it takes minutes, and it is never the fastest.
        calls["SciPy"] = lambda: scipy(A, B, Q, R)
    if discrete:
        calls["QuantEcon"] = lambda: quantecon.solve_discrete_riccati(A, B, Q, R)
    if drake and len(A) <= 50:
        name = "Discrete" if discrete else "Continuous"
        calls["Drake"] = lambda: getattr(drake, f"{name}AlgebraicRiccatiEquation")(A, B, Q, R)
    return calls


def compare(family, n, discrete):
    rng = np.random.default_rng([n, 2027])
    count = 25 if n <= 12 else 9 if n <= 50 else 3 if n <= 400 else 1
    runs = []
    for _ in range(count):
        calls = contestants(*family(rng, n, discrete), discrete)
        runs.append(measure.side_by_side(calls, seconds=0.005))
    times = {name: median(run[name] for run in runs if name in run) for name in runs[0]}
    peer = min((name for name in PEERS if name in times), key=times.get)

    def ratios(ours):
        return [min(run[name] for name in PEERS if name in run) / run[ours] for run in runs]

    measure.row(
        n,
        family.__name__.replace("_", " "),
        measure.duration(times["design"]),
        f"{peer} {measure.duration(times[peer])}",
        f"**{median(ratios('design')):.1f}**",
        f"{median(ratios('lqr')):.1f}",
        measure.duration(times["Drake"]) if "Drake" in times else "",
        f"{measure.peak_bytes(calls['design']) / (8 * n * n):.1f}" if n >= 50 else "",
    )


def command_line():
    command = [sys.executable, "-m", "gainsmith", "design", "--example", "cartpole"]
    with tempfile.TemporaryDirectory() as cache:
        times = []
        for _ in range(6):
            begin = time.perf_counter()
            environment = os.environ | {"NUMBA_CACHE_DIR": cache}
            subprocess.run(command, env=environment, check=True, capture_output=True)
            times.append(time.perf_counter() - begin)
    print(f"\nCommand line: first run {times[0]:.1f} s, then {median(times[1:]):.2f} s.")


if __name__ == "__main__":
    gs.lqr(1, 1, 1, 1)
    for discrete in (True, False):
        print("\nDiscrete time" if discrete else "\nContinuous time")
        measure.header(
            "states",
            "plants",
            "`design`",
            "fastest peer",
            "ratio",
            "`lqr` ratio",
            "Drake",
            "memory",
        )
        for size in map(int, sys.argv[1:] or SIZES):
            for plants in (random_unstable, lightly_damped):
                compare(plants, size, discrete)
    command_line()

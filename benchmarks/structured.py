"""Structured design against SciPy: `python benchmarks/structured.py [small h2 many large]`.

All parts but `many` read COMPleib from ../shared/data/compleib.
"""

import measure  # isort: skip

import csv
import sys
import time
import tracemalloc
import warnings
from pathlib import Path
from statistics import geometric_mean

import numpy as np
import recipes

import gainsmith as gs
from gainsmith.problem.examples import cartpole_plants

COMPLEIB = Path(__file__).parents[2] / "shared" / "data" / "compleib"
UNIT = gs.Cost(1, 1)


def collection(fewest, most):
    with (COMPLEIB / "results.csv").open() as file:
        for row in csv.DictReader(file):
            if fewest <= int(row["states"]) <= most:
                with np.load(COMPLEIB / f"{row['plant']}.npz") as data:
                    yield row, dict(data)


def timed(call, *args, **keywords):
    """Return a call's value, infinite for a refusal, and its least time; slow calls run once."""
    times = []
    while len(times) < 5 and sum(times) < 0.3:
        begin = time.perf_counter()
        try:
            value = call(*args, **keywords)
        except gs.GainsmithError:
            value = np.inf
        times.append(time.perf_counter() - begin)
    return value, min(times)


def ours(data, cost=UNIT, mask=None, **options):
    plant = gs.Plant(data["A"], data["B"], data["C"], dt=0)
    return gs.design(plant, cost, gs.OutputFeedback(mask), **options).cost


def small():
    reached, ratios, seconds = [], [], []
    for row, data in collection(1, 130):
        cost, spent = timed(ours, data)
        if not row["best_lq"]:
            print(f"{row['plant']}: cost {cost} after {measure.duration(spent)}")
            continue
        one, quick = timed(ours, data, starts=1)
        (theirs, _), slow = timed(recipes.output_feedback, data["A"], data["B"], data["C"])
        reached.append(np.array([cost, one, theirs]) / float(row["best_lq"]))
        seconds.append((spent, quick, slow))
        ratios += [slow / quick] if abs(one / theirs - 1) < 1e-3 else []
    measure.header("", "stabilised", "within 1% of the best known", "median time")
    for index, name in enumerate(("default", "`starts=1`", "SciPy recipe")):
        shares, typical = np.array(reached)[:, index], np.median(seconds, axis=0)[index]
        measure.row(name, np.sum(shares < 1e9), np.sum(shares < 1.01), measure.duration(typical))
    print(f"\n`starts=1` is {geometric_mean(ratios):.1f}x as fast, on {len(ratios)} plants.")


def h2():
    measure.header("plant", "sensor noise", "H2 norm", "HIFOO", "within 1%")
    for row, data in collection(1, 130):
        if row["hifoo_h2"] and not data["D11"].any():
            cost = gs.H2(data["B1"], data["C1"], data["D12"], Dyw=data["D21"])
            mask = ~np.outer(data["D12"].any(axis=0), data["D21"].any(axis=1))
            norm = timed(ours, data, cost, mask)[0] ** 0.5
            good = norm < 1.01 * float(row["hifoo_h2"].replace("failed", "inf")) + 1e-3
            measure.row(row["plant"], data["D21"].any(), f"{norm:.6g}", row["hifoo_h2"], good)


def large():
    measure.header("plant", "states", "cost", "best known", "time", "recipe's cost", "ratio", "MB")
    for row, data in collection(160, 600):
        tracemalloc.start()
        (cost, quick), name = timed(ours, data), row["plant"]
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        if cost == np.inf:  # The recipe's ten restarts would take many minutes.
            measure.row(
                name, row["states"], "not found", "", measure.duration(quick), "", "", peak >> 20
            )
            continue
        (theirs, _), slow = timed(recipes.output_feedback, data["A"], data["B"], data["C"])
        speed = measure.duration(quick), f"{theirs:.7g}", f"{slow / quick:.1f}"
        measure.row(name, row["states"], f"{cost:.7g}", row["best_lq"], *speed, peak >> 20)


def many():
    springs, near = 2 * np.eye(100) - np.eye(100, k=1) - np.eye(100, k=-1), np.eye(100) > 0
    A = np.block([[0 * springs, np.eye(100)], [-springs, 0 * springs]])
    B, band = np.eye(200)[:, 100:], np.tile(near | (springs < 0), 2)
    family = cartpole_plants(40, 25)
    middle = gs.design(gs.Ensemble(family[::111]), gs.Cost(1, 10)).K
    problems = {
        "100 masses, banded gain": ([gs.Plant(A, B, dt=0)], band, np.tile(np.eye(100), 2)),
        "1,000 cart-poles": (family, np.ones((1, 4), bool), middle),
    }
    measure.header("problem", "cost", "time", "L-BFGS cost", "L-BFGS time", "ratio")
    for name, (plants, mask, start) in problems.items():
        cost, quick = timed(
            lambda: gs.design(gs.Ensemble(plants), UNIT, gs.StateFeedback(mask)).cost  # noqa: B023
        )
        stacks = [plant.A for plant in plants], [plant.B for plant in plants]
        (theirs, _), slow = timed(
            recipes.from_a_stable_start, *stacks, mask, start, plants[0].dt > 0
        )
        times = measure.duration(quick), f"{theirs:.7g}", measure.duration(slow)
        measure.row(name, f"{cost:.7g}", *times, f"{slow / quick:.1f}")


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    gs.design(gs.Plant(1, 1, dt=0), UNIT, margin=2)  # Loads the compiled code.
    for part in (small, h2, many, large):
        if part.__name__ in sys.argv or not sys.argv[1:]:
            if part is many or COMPLEIB.is_dir():
                part()
            else:
                print(f"Skipping {part.__name__}: {COMPLEIB} is missing.")

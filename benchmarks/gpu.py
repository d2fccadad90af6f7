"""`device="cuda"` against JAX on the same GPU: `python benchmarks/gpu.py`.

It needs the `cuda` extra, and JAX with CUDA. The large plant's CPU time uses every core.
"""

import os
from functools import partial
from itertools import product

os.environ.pop("OPENBLAS_CORETYPE", None)
os.environ.pop("OPENBLAS_L2_SIZE", None)
os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"  # Else JAX takes most of the memory.

import numpy as np
import scipy.linalg  # noqa: F401  Both BLAS libraries load before `measure` limits their threads.

import gainsmith as gs
from gainsmith.problem.device import open_gpu

import measure  # isort: skip
from stacks import design, errors, jax_solver, random_plants  # isort: skip

STACKS = ((4, 1, 10**6), (4, 2, 10**6), (12, 3, 10**5), (24, 6, 10**4), (50, 12, 2000))
LARGE = 4000


def stacks(gpu):
    from jax import device_put

    def ours(A, B, dt):
        result = design(A, B, dt, device="cuda")
        gpu.wait()
        return result

    columns = "time, shape of B, on the GPU, JAX, ratio, with transfers, JAX, ratio, failed, differ"
    measure.header(*columns.split(", "))
    for (n, m, count), dt in product(STACKS, (1, 0)):
        host, peer = random_plants(count, n, m, dt), jax_solver(dt, "cuda")
        calls = {
            "resident": partial(ours, *map(gpu.xp.asarray, host), dt),
            "JAX resident": partial(peer, *map(device_put, host)),
            "transfers": partial(ours, *host, dt),
            "JAX transfers": lambda peer=peer, host=host: np.asarray(peer(*host)),
        }
        warm = {name: call() for name, call in calls.items()}
        times, cells = measure.side_by_side(calls, seconds=0.2), []
        for name in ("resident", "transfers"):
            own, jax = times[name] / count, times[f"JAX {name}"] / count
            cells += [f"{1e9 * own:.3g} ns", f"{1e9 * jax:.3g} ns", f"{jax / own:.1f}x"]
        result = warm["transfers"]
        differ = np.nanmedian(errors(warm["JAX transfers"], result.K))
        time = "discrete" if dt else "continuous"
        measure.row(time, (n, m), *cells, len(result.failed), f"{differ:.0e}")


def one_large_plant():
    measure.header("time", "states", "GPU, with transfers", "CPU", "ratio", "differ")
    for dt in (1, 0):
        A, B = (x[0] for x in random_plants(1, LARGE, LARGE // 4, dt))
        run = partial(gs.design, gs.Plant(A, B, dt=dt), gs.Cost(1, 1))
        calls = {device: partial(run, device=device) for device in ("cuda", "cpu")}
        differ = errors(*(call().K for call in calls.values()))
        own, cpu = measure.side_by_side(calls, rounds=2).values()
        times = *map(measure.duration, (own, cpu)), f"{cpu / own:.1f}x"
        measure.row("discrete" if dt else "continuous", LARGE, *times, f"{differ:.0e}")


if __name__ == "__main__":
    stacks(open_gpu())
    one_large_plant()

"""What the benchmarks share. Import this first: it sets BLAS to one thread and its own kernels."""

import os
import statistics
import time
import tracemalloc

os.environ.pop("OPENBLAS_CORETYPE", None)
os.environ.pop("OPENBLAS_L2_SIZE", None)
for _variable in ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"):
    os.environ[_variable] = "1"


def side_by_side(calls, seconds=0.02, rounds=3, clock=time.perf_counter):
    """Return each call's median warm time. Turns alternate, so that drift hits all alike.

    A call that raises is left out, and one that is far slower than the rest runs only once.
    """
    times = {name: [] for name in calls}
    for _ in range(rounds):
        for name, call in calls.items():
            if name not in times or _outclassed(times, name):
                continue
            end = time.perf_counter() + seconds
            try:
                while True:
                    begin = clock()
                    call()
                    times[name].append(clock() - begin)
                    if time.perf_counter() > end:
                        break
            except Exception:
                del times[name]
    return {name: statistics.median(values) for name, values in times.items()}


def _outclassed(times, name):
    fastest = sorted(min(values) for values in times.values() if values)[:3]
    return bool(times[name]) and min(times[name]) > max(1.0, 2.0 * fastest[-1])


def peak_bytes(call):
    """Return the most memory that a call holds at once, Numba's allocations included."""
    tracemalloc.start()
    call()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak


def duration(seconds):
    for unit, size in (("s", 1.0), ("ms", 1e-3), ("us", 1e-6)):
        if seconds >= size or unit == "us":
            return f"{seconds / size:.3g} {unit}"


def row(*cells):
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def header(*cells):
    print()
    row(*cells)
    row(*["---"] * len(cells))

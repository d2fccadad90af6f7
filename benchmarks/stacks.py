"""Stacks of plants: `python benchmarks/stacks.py [speed [sizes] | threads | accuracy | memory]`.

With no argument, every part runs, each in a process of its own. Linux only.
"""

import measure  # isort: skip

import os
import resource
import subprocess
import sys
import time
from contextlib import suppress
from functools import partial
from itertools import product

import mpmath
import numpy as np
from scipy import linalg

import gainsmith as gs

PLANTS = {2: 100_000, 4: 50_000, 8: 10_000, 12: 5000, 24: 1000, 50: 100}
SHAPES = ((2, 1), (4, 1), (4, 2), (8, 2), (12, 3), (24, 6), (50, 12))
JAX_BATCHES = (100, 1000, 10_000)
SCIPY_PLANTS = 100
AGREEMENT = 1e-6


def random_plants(count, n, m, dt, seed=0):
    """Return mostly unstable plants. With one input, a few are barely controllable."""
    rng = np.random.default_rng([n, seed])
    A = rng.normal(scale=(1.2 if dt else 1.0) / np.sqrt(n), size=(count, n, n))
    return A, rng.normal(size=(count, n, m))


def design(A, B, dt, **options):
    return gs.design(gs.Plant(A, B, dt=dt), gs.Cost(1, 1), on_failure="return", **options)


def errors(found, expected):
    return np.linalg.norm(found - expected, axis=(-2, -1)) / np.linalg.norm(expected, axis=(-2, -1))


def gain(xp, A, B, P, dt):
    return xp.linalg.solve(xp.eye(B.shape[-1]) + B.mT @ P @ B, B.mT @ P @ A) if dt else B.mT @ P


def jax_solver(dt, platform="cpu"):
    """Return structure-preserving doubling for Q = R = I, over a stack. It checks nothing."""
    import jax
    from jax import numpy as jnp

    jax.config.update("jax_enable_x64", True)
    jax.config.update("jax_platforms", platform)

    def double(state):
        F, G, H, _, steps = state
        both = jnp.linalg.solve(jnp.eye(len(F)) + G @ H, jnp.hstack([F, G]))
        WF, WG = jnp.hsplit(both, 2)
        term = F.T @ H @ WF
        change = jnp.linalg.norm(term) / jnp.linalg.norm(H + term)
        return F @ WF, G + F @ WG @ F.T, H + term, change, steps + 1

    def solve(A, B):
        I = jnp.eye(len(A))
        F, G, H = A, B @ B.T, I
        if not dt:  # The Cayley transform.
            c = 1.0 + jnp.linalg.norm(A) / np.sqrt(len(A))
            T = jnp.linalg.inv(A - c * I)
            W = 2.0 * c * jnp.linalg.inv(A - c * I + G @ T.T)
            F, G, H = I + W, W @ G @ T.T, W.T @ T
        # Convergence is quadratic, so a last change of 1e-6 leaves about 1e-12.
        state = jax.lax.while_loop(
            lambda state: (state[3] > 1e-6) & (state[4] < 40), double, (F, G, H, 1.0, 0)
        )
        return gain(jnp, A, B, state[2], dt)

    compiled = jax.jit(jax.vmap(solve))
    return lambda A, B: compiled(A, B).block_until_ready()


def scipy_gains(A, B, dt):
    """Return SciPy's gains, with NaN where it refuses."""
    solve = linalg.solve_discrete_are if dt else linalg.solve_continuous_are
    Q, R, K = np.eye(B.shape[1]), np.eye(B.shape[2]), np.full(B.mT.shape, np.nan)
    for index, (a, b) in enumerate(zip(A, B, strict=True)):
        with suppress(ValueError):  # LinAlgError is one.
            K[index] = gain(np, a, b, solve(a, b, Q, R), dt)
    return K


def speed(*sizes):
    """Time one core. JAX gets its data in place, and the best of several batch sizes."""
    os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})  # Before JAX starts its threads.
    from jax import device_put

    columns = "time, shape of B, plants, `design`, JAX, ratio, SciPy, ratio, failed, differ"
    measure.header(*columns.split(", "))
    for (n, m), dt in product([x for x in SHAPES if not sizes or str(x[0]) in sizes], (1, 0)):
        A, B = random_plants(count := PLANTS[n], n, m, dt)
        peer, few = jax_solver(dt), min(count, SCIPY_PLANTS)
        calls = {
            ("design", count): partial(design, A, B, dt, threads=1),
            ("SciPy", few): partial(scipy_gains, A[:few], B[:few], dt),
        }
        for batch in sorted({min(x, count) for x in JAX_BATCHES}):
            calls["JAX", batch] = partial(peer, device_put(A[:batch]), device_put(B[:batch]))
        warm = {key: call() for key, call in calls.items()}
        times = measure.side_by_side(calls, seconds=0.1)
        own, jax, scipy = (
            min(seconds / plants for (who, plants), seconds in times.items() if who == name)
            for name in ("design", "JAX", "SciPy")
        )
        result = warm["design", count]
        differ = np.nanmedian(errors(np.asarray(warm["JAX", batch]), result.K[:batch]))
        measure.row(
            "discrete" if dt else "continuous",
            (n, m),
            f"{count:,}",
            measure.duration(own),
            measure.duration(jax),
            f"{jax / own:.1f}x",
            measure.duration(scipy),
            f"{scipy / own:.0f}x",
            len(result.failed),
            f"{differ:.0e}",
        )
    print("\nTimes are for each plant. `differ` is the median relative distance to JAX's gain.")


def threads():
    measure.header("shape of B", "plants", "one thread", "two threads", "ratio")
    for n, m, count in ((4, 1, 500_000), (4, 2, 500_000), (12, 3, 50_000)):
        A, B = random_plants(count, n, m, 1)
        design(A[:1000], B[:1000], 1)
        calls = {x: partial(design, A, B, 1, threads=x) for x in (1, 2)}
        one, two = (x / count for x in measure.side_by_side(calls, rounds=15).values())
        measure.row((n, m), f"{count:,}", *map(measure.duration, (one, two)), f"{one / two:.2f}x")


def eigenvector_gains(A, B, dt):
    """Return gains from the stable eigenvectors of the Hamiltonian, or of the symplectic matrix."""
    n, G = A.shape[1], B @ B.mT
    I = np.broadcast_to(np.eye(n), A.shape)
    if dt:
        pencil = np.block([[I, G], [0 * I, A.mT]]), np.block([[A, 0 * I], [-I, I]])
        values, vectors = np.linalg.eig(np.linalg.solve(*pencil))
    else:
        values, vectors = np.linalg.eig(np.block([[A, -G], [-I, -A.mT]]))
    order = np.argsort(np.abs(values) if dt else values.real)
    stable = np.take_along_axis(vectors, order[:, None, :n], 2)
    return gain(np, A, B, np.linalg.solve(stable[:, :n].mT, stable[:, n:].mT).real, dt)


def precise_gain(A, B, dt):
    """Return the same gain at 60 digits. It takes nothing from either party to a dispute."""
    n = len(A)
    with mpmath.workdps(60):
        A, B, I = (np.vectorize(mpmath.mpf, "O")(x) for x in (A, B, np.eye(n)))

        def inverse(matrix):
            return np.array(mpmath.inverse(matrix.tolist()).tolist())

        H = np.block([[A, -B @ B.T], [-I, -A.T]])
        if dt:
            H = inverse(np.block([[I, B @ B.T], [0 * I, A.T]])) @ np.block([[A, 0 * I], [-I, I]])
        values, vectors = mpmath.eig(mpmath.matrix(H.tolist()))
        order = np.argsort([float(abs(x) if dt else x.real) for x in values])
        stable = np.array(vectors.tolist())[:, order[:n]]
        P = stable[n:] @ inverse(stable[:n])
        K = inverse(I[: B.shape[1], : B.shape[1]] + B.T @ P @ B) @ B.T @ P @ A if dt else B.T @ P
        return K.astype(complex).real


def accuracy(count=10**6, planted=100):
    """Compare every gain with an independent one. Disputes start at a tenth of the tolerance."""
    count, planted, sound = int(count), int(planted), True
    measure.header(
        "time", "plants", "planted named", "others failed", "disputes", "wrong", "largest error"
    )
    for dt in (1, 0):
        A, B = random_plants(count, 4, 1, dt, seed=1)
        rng = np.random.default_rng(2)
        bad = rng.choice(count, planted, replace=False)
        A[bad, 0], B[bad, 0] = [1.5, 0, 0, 0], 0
        turn = np.linalg.qr(rng.normal(size=(planted // 2, 4, 4)))[0]
        hidden = bad[: planted // 2]  # Half show no zeros.
        A[hidden], B[hidden] = turn @ A[hidden] @ turn.mT, turn @ B[hidden]
        result = design(A, B, dt)
        solved = np.flatnonzero(result.status == 0)
        distances = np.concatenate(
            [
                errors(result.K[part], eigenvector_gains(A[part], B[part], dt))
                for part in np.array_split(np.setdiff1d(solved, bad), 1 + count // 10_000)
            ]
        )
        disputes = np.flatnonzero(~(distances <= 0.1 * AGREEMENT))
        for place, index in zip(disputes, np.setdiff1d(solved, bad)[disputes], strict=True):
            distances[place] = errors(result.K[index], precise_gain(A[index], B[index], dt))
        named = np.isin(bad, result.failed).sum()
        infeasible = (result.status[bad] == gs.Status.INFEASIBLE).sum()
        wrong = (~(distances <= AGREEMENT)).sum()
        sound &= named == planted and not wrong
        measure.row(
            "discrete" if dt else "continuous",
            f"{count:,}",
            f"{named} of {planted} ({infeasible} as infeasible)",
            len(result.failed) - named,
            len(disputes),
            wrong,
            f"{distances.max():.1e}",
        )
    if not sound:
        sys.exit("some plants have a wrong answer")


def memory(count=10**7):
    """Report the process's peak resident memory, with the interpreter and its libraries."""
    A, B = random_plants(int(count), 4, 1, 1)
    design(A[:1000], B[:1000], 1)
    begin = time.perf_counter()
    result = design(A, B, 1)
    seconds = time.perf_counter() - begin
    peak = 1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    inputs = A.nbytes + B.nbytes
    outputs = sum(x.nbytes for x in vars(result).values() if isinstance(x, np.ndarray))
    measure.header("plants", "failed", "time", "inputs", "outputs", "peak", "beyond them")
    sizes = (f"{x / 1e6:,.0f} MB" for x in (inputs, outputs, peak, peak - inputs - outputs))
    measure.row(f"{len(result):,}", len(result.failed), measure.duration(seconds), *sizes)


PARTS = {part.__name__: part for part in (speed, threads, accuracy, memory)}

if __name__ == "__main__":
    if len(sys.argv) == 1:
        for name in PARTS:
            subprocess.run([sys.executable, __file__, name], check=True)
    elif sys.argv[1] in PARTS:
        PARTS[sys.argv[1]](*sys.argv[2:])
    else:
        sys.exit(__doc__)

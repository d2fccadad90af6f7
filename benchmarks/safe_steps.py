"""The safe method on the clipped benchmark: its promises, its appetite and its speed."""

import measure  # isort: skip

import numpy as np

import gainsmith as gs
from gainsmith import safe

TASK = safe.Benchmark()
SETTINGS = {"method": "safe", "bounds": gs.Bounds(reward=(-4, 0), feature=2), "verify": False}


def promises():
    measure.header("Policy", "Runs", "Runs with a broken promise", "Least gain over promise")
    for policy, runs in (("linear", 200), ("piecewise", 50)):
        ratios = []
        for seed in range(runs):
            history = gs.learn(TASK, policy=policy, updates=20, seed=seed, **SETTINGS).history
            thetas = [np.zeros(3), *(np.append(-np.resize(x.K, 2), x.trim) for x in history)]
            gains = -np.diff([TASK.clipped(theta)[0] for theta in thetas])
            ratios.append((gains / [x.promise for x in history]).min())
        measure.row(policy, runs, sum(x < 1 for x in ratios), f"{min(ratios):.2f}")


def near(theta):
    return abs(theta[0] - TASK.optimum) <= 0.1


def projected_theorem_5_2(delta_of):
    """Follow the exact gradient, with the batch that gains most for each trajectory."""
    theta, total, update, variance = np.zeros(1), 0, 0, TASK.setting.variance("lemma-5.5")
    while not near(theta):
        update, gradient = update + 1, TASK.clipped(theta)[1]
        error = safe.COORDINATE_ACCURACY * abs(gradient.item())
        total += safe.chebyshev_size(variance, error, delta_of(update))
        theta = theta - safe.Theorem52()(safe.Slope(gradient, error), TASK.setting).size * gradient
    return update, total


def appetite():
    measure.header("Sampled, to within 0.1", "Updates", "Trajectories", "Ratio")
    runs = [gs.learn(TASK, policy="linear", updates=450, seed=x, **SETTINGS) for x in range(5)]
    hits = [
        next((k, x.steps // 20) for k, x in enumerate(r.history, 1) if near(-x.K[0])) for r in runs
    ]
    updates, ours = np.median(hits, axis=0)
    measure.row("default, median of 5", f"{updates:.0f}", f"{ours:.3g}", 1)
    count, total = projected_theorem_5_2(lambda update: 0.05)
    for name, needed in (("0.05 at each update", total), ("0.05 in all", total * count)):
        measure.row(f"Theorems 5.2 and 5.6, {name}", count, f"{needed:.3g}", f"{needed / ours:.3g}")
    measure.header(
        "Exact, to within 0.1",
        "Updates, sampled setting",
        "Ratio",
        "Updates, discount 0.95",
        "Ratio",
    )
    endless, counts = safe.Benchmark(discount=0.95, horizon=None), {}
    for step in ("auto", "smoothness", "corollary-5.1"):
        counts[step] = [
            gs.descend(
                task.clipped,
                0,
                step,
                task.setting,
                updates=10**5,
                until=lambda theta, task=task: abs(theta[0] - task.optimum) <= 0.1,
            ).updates
            for task in (TASK, endless)
        ]
    for step, row in counts.items():
        pairs = zip(row, counts["auto"], strict=True)
        measure.row(
            step, *(cell for count, best in pairs for cell in (count, f"{count / best:.1f}"))
        )


def with_numpy(episodes, chunk):
    rng, sums = np.random.default_rng(0), np.zeros(2)
    for _ in range(episodes // chunk):
        states, scores, samples = rng.uniform(-2, 2, chunk), np.zeros(chunk), np.zeros(chunk)
        for t in range(20):
            kicks = rng.standard_normal(chunk)
            scores += kicks * states
            actions = np.clip(kicks - 0.3 * states, -2, 2)
            samples += 0.5 * 0.9**t * (states * states + actions * actions) * scores
            states = np.clip(states + actions, -2, 2)
        sums += samples.sum(), samples @ samples
    return sums


def speed():
    calls = {"gainsmith": lambda: safe.estimate(TASK, 0.3, TASK.setting, 10**6)}
    calls |= {size: lambda size=size: with_numpy(10**6, size) for size in (10**4, 10**5, 10**6)}
    calls["gainsmith"]()
    times = measure.side_by_side(calls, 0.5, 5)
    ours = times.pop("gainsmith")
    peaks = (
        measure.peak_bytes(lambda n=n: safe.estimate(TASK, 0.3, TASK.setting, n))
        for n in (10**5, 10**7)
    )
    measure.header(
        "A million trajectories", "NumPy, at its best chunk", "Ratio", "Memory at 1e5", "At 1e7"
    )
    best = min(times.values())
    measure.row(
        *map(measure.duration, (ours, best)),
        f"{best / ours:.1f}",
        *(f"{x / 1e6:.1f} MB" for x in peaks),
    )


if __name__ == "__main__":
    promises()
    appetite()
    speed()

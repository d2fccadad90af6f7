"""`gs.learn` beside its peers. Name sections to run only those."""

import measure  # isort: skip

import importlib.util
import statistics
import sys
import time
import warnings
from dataclasses import dataclass

import gymnasium
import learners
import numba
import numpy as np
from tasks import STANDARD, VARIED, Environment, random_linear, unstabilisable

import gainsmith as gs

SEEDS = range(20)
PEER_SECONDS = 40


def mean_return(name, policy, episodes):
    env, total = gymnasium.make(name), 0.0
    for episode in range(episodes):
        seen, over = env.reset(seed=10_000 + episode)[0], False
        getattr(policy, "reset", lambda: None)()
        while not over:
            seen, reward, ended, cut, _ = env.step(policy(seen))
            total, over = total + reward, ended or cut
    return total / episodes


@dataclass
class Goal:
    """A task, its budget, and the cost or return to reach. `kept` lists its true states."""

    name: str
    budget: int
    level: float
    kept: tuple = ()

    def make(self):
        """Return a new environment."""
        return gymnasium.make(self.name) if self.kept else Environment(STANDARD[self.name])

    def weights(self):
        """Return Q, R and the states, for those that are given the cost."""
        env = self.make()
        kept = list(self.kept or range(env.observation_space.shape[0]))
        q, r = (1, 1) if self.kept else STANDARD[self.name].weights
        return q * np.eye(len(kept)), r * np.eye(env.action_space.shape[0]), kept

    def met(self, policy):
        """Judge a gain or a policy."""
        K = policy if isinstance(policy, np.ndarray) else None
        act = policy if K is None else lambda seen: -seen @ K.T
        if self.kept:
            return all(mean_return(self.name, act, count) >= self.level for count in (1, 5))
        task = STANDARD[self.name]
        if self.name.startswith("cart"):
            return task.score(act)[0] <= self.level
        if K is None and not (isinstance(policy, gs.Policy) and not policy.memory):
            return task.score(act)[0] <= 1.01 * task.score()[0]
        return task.gain_cost(policy.K if K is None else K) <= self.level


GOALS = [
    Goal("Laplacian", 3000, 1.01 * 0.137287),
    Goal("10x10", 300, 1.01 * 128.6167),
    Goal("10x10, noisy", 300, 1.01 * 128.6167),
    Goal("cart-pole", 200, 1.05 * 3.1845),
    Goal("InvertedPendulum-v5", 100, 950, (0, 1, 2, 3)),
    Goal("InvertedDoublePendulum-v5", 100, 9100, (0, 1, 2, 5, 6, 7)),
]


def budgets():
    measure.header("Task", "Budget", "Seeds that reach it", "CPU time, worst seed", "Most resets")
    for goal in GOALS:
        gs.learn(goal.make(), budget=goal.budget, verify=False)
        passed, slowest, resets = 0, 0.0, 0
        for seed in SEEDS:
            env, begin = goal.make(), time.process_time()
            r = gs.learn(env, budget=goal.budget, seed=seed, verify=False)
            slowest, resets = max(slowest, time.process_time() - begin), max(resets, r.resets)
            passed += goal.met(r.policy)
        measure.row(goal.name, goal.budget, f"{passed} of 20", measure.duration(slowest), resets)


def ours(goal, seed, **keywords):
    for budget in np.unique(np.geomspace(3, 3 * goal.budget, 60).astype(int)):
        yield (
            budget,
            gs.learn(goal.make(), budget=budget, seed=seed, verify=False, **keywords).policy,
        )


def first_hit(goal, run, seconds=PEER_SECONDS):
    """Return the steps at which a learner first meets the goal; negative if it ran out of time."""
    end, due = time.perf_counter() + seconds, 0
    for steps, policy in run:
        if steps >= due:
            if goal.met(policy):
                return steps
            due = 1.05 * steps
        if time.perf_counter() > end:
            break
    return -steps


def median_hit(goal, learner, seeds):
    hits = [first_hit(goal, learner(seed)) for seed in range(seeds)]
    middle = statistics.median_high(hit if hit > 0 else np.inf for hit in hits)
    return f"{middle:,}" if middle < np.inf else f"not in {-max(x for x in hits if x < 0):,}"


def contenders(goal, has_ppo):
    """Return each learner, as a function of the seed, and how many seeds it gets."""
    Q, R, kept = goal.weights()
    wide = np.zeros(goal.make().observation_space.shape[0])
    wide[kept] = Q.diagonal()
    sigma = {"Laplacian": 0.03, "cart-pole": 10.0}.get(goal.name, 0.5)
    return [
        (lambda seed: ours(goal, seed), 11),
        (lambda seed: ours(goal, seed, cost=gs.Cost(wide, R)), 11),
        (lambda seed: learners.least_squares_lqr(goal.make(), Q, R, kept, seed), 11),
        (lambda seed: learners.cma_es(goal.make(), sigma, 1 if goal.kept else 4, seed), 1),
        *[(lambda seed: learners.ppo(goal.make(), seed), 1)] * has_ppo,
    ]


def steps():
    has_ppo = importlib.util.find_spec("stable_baselines3") is not None
    names = "gainsmith", "gainsmith, given the cost", "Least squares + LQR", "CMA-ES"
    measure.header("Task", *names, *["PPO"] * has_ppo)
    for goal in GOALS:
        measure.row(goal.name, *(median_hit(goal, *run) for run in contenders(goal, has_ppo)))


def mean_square_stable(K):
    A = STANDARD["gain noise"].linearised()[0]
    moment = np.kron(A - K, A - K) + sum(np.kron(*[np.diag(e) @ K] * 2) for e in np.eye(3))
    return np.abs(np.linalg.eigvals(moment)).max() < 1


def policies(task, budget):
    return (gs.learn(Environment(task), budget=budget, seed=x, verify=False).policy for x in SEEDS)


def hard():
    measure.header("Task", "Budget", "Test", "Seeds of 20", "Median cost")
    task = STANDARD["gain noise"]
    stable = sum(mean_square_stable(x.K) for x in policies(task, 10_000))
    measure.row("gain noise", 10_000, "mean-square stable", stable, "")
    stable = 0
    for seed in SEEDS:
        run = learners.least_squares_lqr(
            Environment(task), np.eye(3), 0.01 * np.eye(3), [0, 1, 2], seed
        )
        stable += mean_square_stable(next(K for steps, K in run if steps == 10_000))
    measure.row("gain noise, by least squares + LQR", 10_000, "mean-square stable", stable, "")
    for name in ("cart-pole, positions only", "cart-pole, sensor noise"):
        costs, falls = np.array([STANDARD[name].score(x) for x in policies(STANDARD[name], 5000)]).T
        measure.row(name, 5000, "no fall in 200", (falls == 0).sum(), f"{np.median(costs):.3f}")
    task = STANDARD["wide cart-pole"]
    costs = np.array([task.score(x)[0] for x in policies(task, 100_000)])
    reached = (costs <= 1.05 * 10.36).sum()
    measure.row("wide cart-pole", 100_000, "within 5% of 10.36", reached, f"{np.median(costs):.2f}")


def varied():
    measure.header("Task", "Median", "Worst", "Seeds with a fall")
    for name, task in VARIED.items():
        costs, falls = np.array([task.score(x) for x in policies(task, 3000)]).T
        reference = task.score()[0]
        excess = (costs - reference) / abs(reference)
        measure.row(name, f"{np.median(excess):+.1%}", f"{excess.max():+.1%}", (falls > 0).sum())


def swing_up():
    measure.header("Annealing", "Mean return, by seed", "Steps, by seed")
    for name, anneal in (("default", None), ("on", True), ("off", False)):
        settings = {"policy": "network", "budget": 500_000, "anneal": anneal, "verify": False}
        runs = [gs.learn("Pendulum-v1", seed=seed, **settings) for seed in range(5)]
        returns = (f"{mean_return('Pendulum-v1', r.policy, 100):.0f}" for r in runs)
        used = (f"{r.steps // 1000}k" for r in runs)
        measure.row(name, ", ".join(returns), ", ".join(used))


def verification():
    counts = {(stable, verified): 0 for stable in (True, False) for verified in (True, False)}
    for seed in range(200):
        rng = np.random.default_rng(seed)
        task = unstabilisable(rng)[0] if seed % 2 else random_linear(rng)
        try:
            r = gs.learn(Environment(task), seed=seed)
        except gs.NotFoundError as error:
            r = error.best
        long = type(task)(**vars(task) | {"horizon": 3000})
        stable = seed % 2 == 0 and long.score(r.policy, 10)[0] < 1e3 * task.score(r.policy, 10)[0]
        counts[bool(stable), r.verified] += 1
    measure.header("True loop", "Verified", "Not verified")
    for stable in (True, False):
        measure.row("stable" if stable else "diverges", counts[stable, True], counts[stable, False])


def rollouts():
    from gainsmith.sampled.runner import Runner

    A, B, _, _ = STANDARD["cart-pole"].linearised()
    K = STANDARD["cart-pole"].reference()[0]

    def step(x, u, rng):
        return A @ x + B @ u, x @ x + 0.1 * u @ u

    def python_loop(episodes=5):
        rng = np.random.default_rng(0)
        for _ in range(episodes):
            x, total = rng.standard_normal(4), 0.0
            for _ in range(200):
                x, cost = step(x, -K @ x + 0.1 * rng.standard_normal(1), rng)
                total += cost

    @numba.njit
    def compiled_step(x, u, rng):
        following = np.empty(4)
        for i in range(4):
            following[i] = A[i, 0] * x[0] + A[i, 1] * x[1] + A[i, 2] * x[2] + A[i, 3] * x[3]
            following[i] += B[i, 0] * u[0]
        return following, x[0] ** 2 + x[1] ** 2 + x[2] ** 2 + x[3] ** 2 + 0.1 * u[0] ** 2

    def play(source, episodes):
        runner = Runner(source, np.random.default_rng(0), 200)
        policy = gs.Policy.affine(K, np.zeros(1), np.zeros(4), 4, source.spaces.limits)
        for count in runner.chunks(policy, episodes, 200):
            noise = 0.1 * runner.rng.standard_normal((count, 200, 1))
            runner.run(policy, np.full(count, 200), noise=noise).costs.sum()

    reset = lambda rng: rng.standard_normal(4)  # noqa: E731
    plant = gs.PlantSimulator(gs.Plant(A, B, dt=0.02), gs.Cost(1, 0.1))
    jitted = gs.Simulator(compiled_step, numba.njit(reset))
    runs = {
        "Python loop": (python_loop, 5),
        "Plant": (lambda: play(plant, 1000), 1000),
        "Numba functions": (lambda: play(jitted, 1000), 1000),
    }
    times = measure.side_by_side({name: call for name, (call, _) in runs.items()}, 0.5, 5)
    rates = {name: 200 * runs[name][1] / seconds for name, seconds in times.items()}
    measure.header("Rollouts", "Steps a second", "Ratio")
    for name, rate in rates.items():
        measure.row(name, f"{rate:,.0f}", f"{rate / rates['Python loop']:.0f}")
    measure.header("Episodes", "Peak memory")
    for count in (1000, 100_000):
        peak = measure.peak_bytes(lambda count=count: play(plant, count))
        measure.row(f"{count:,}", f"{peak / 1e6:.1f} MB")


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    sections = [budgets, steps, hard, varied, swing_up, verification, rollouts]
    for section in sections:
        if section.__name__ in sys.argv[1:] or not sys.argv[1:]:
            section()

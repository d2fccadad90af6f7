"""Peers of `gs.learn`. Each yields its steps so far and its policy, for as long as it is asked."""

import numpy as np
from scipy import linalg


def least_squares_lqr(env, Q, R, kept, seed):
    """Fit a linear model to short dithered episodes, and solve its Riccati equation.

    It is given the cost, and which observations make up the state.
    """
    rng, high = np.random.default_rng(seed), env.action_space.high.astype(float)
    K, before, after = np.zeros((len(high), len(kept))), [], []
    env.reset(seed=seed)
    while True:
        x, size = env.reset()[0][kept], high * 10 ** rng.uniform(-2, 0)
        reach = 3 * max(np.linalg.norm(x), 1.0)
        for _ in range(10):
            u = np.clip(-K @ x + size * rng.uniform(-1, 1, len(high)), -high, high)
            seen, _, ended, cut, _ = env.step(u)
            before.append(np.append(x, u))
            after.append(x := seen[kept])
            if len(before) < 60 or len(before) % 10 == 0:
                A, B = np.hsplit(np.linalg.lstsq(before, after)[0].T, [len(kept)])
                try:
                    P = linalg.solve_discrete_are(A, B, Q, R)
                    K = np.linalg.solve(R + B.T @ P @ B, B.T @ P @ A)
                except (ValueError, linalg.LinAlgError):
                    pass
            wide = np.zeros((len(high), env.observation_space.shape[0]))
            wide[:, kept] = K
            yield len(before), wide
            if ended or cut or np.linalg.norm(x) > reach:
                break


def cma_es(env, sigma, episodes, seed):
    """Search linear gains by CMA-ES, with common starts within a generation."""
    import cma

    shape, steps = (env.action_space.shape[0], env.observation_space.shape[0]), 0
    search = cma.CMAEvolutionStrategy(
        np.zeros(np.prod(shape)), sigma, {"seed": seed + 1, "verbose": -9}
    )
    while True:
        gains, scores = search.ask(), []
        for gain in gains:
            total = 0.0
            for episode in range(episodes):
                seen, over = env.reset(seed=search.countiter * episodes + episode)[0], False
                while not over:
                    action = np.clip(
                        -gain.reshape(shape) @ seen, env.action_space.low, env.action_space.high
                    )
                    seen, reward, ended, cut, _ = env.step(action)
                    total, steps, over = total - reward, steps + 1, ended or cut
            scores.append(total)
        search.tell(gains, scores)
        yield steps, search.mean.reshape(shape)


def ppo(env, seed):
    """Train Stable-Baselines3's PPO with its defaults."""
    import stable_baselines3
    import torch

    torch.set_num_threads(1)
    model = stable_baselines3.PPO("MlpPolicy", env, seed=seed, device="cpu")
    while True:
        model.learn(4096, reset_num_timesteps=False)
        yield model.num_timesteps, lambda seen: model.predict(seen, deterministic=True)[0]

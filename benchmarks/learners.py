"""Peers of `gs.learn`. Each yields its steps so far and its policy, for as long as it is asked."""

import numpy as np


def least_squares_lqr(env, Q, R, kept, seed, due=lambda steps: steps < 60 or steps % 10 == 0):
    """Fit a linear model to short dithered episodes, and solve its Riccati equation when `due`.

    It is given the cost, and which observations make up the state.
    """
    from scipy import linalg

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
            if due(len(before)):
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


def policy_iteration(env, Q, R, steps, seed):
    """Return the gain that LSTDQ finds from random actions. Zero must be a stabilising gain."""
    rng, n, m = np.random.default_rng(seed), len(Q), len(R)
    actions, states, after = rng.standard_normal((steps, m)), [], []
    x = env.reset(seed=seed)[0]
    for u in actions:
        states.append(x)
        x, _, _, cut, _ = env.step(u)
        after.append(x)
        x = env.reset()[0] if cut else x
    states, after, (i, j) = np.array(states), np.array(after), np.triu_indices(n + m)

    def terms(x, u):
        both = np.hstack([x, u])
        return np.column_stack([both[:, i] * both[:, j], np.ones(steps)])

    now, K, H = terms(states, actions), np.zeros((m, n)), np.zeros((n + m, n + m))
    gram = now.T @ now
    costs = now.T @ ((states @ Q * states).sum(1) + (actions @ R * actions).sum(1))
    for _ in range(30):
        following = terms(after, -after @ K.T)
        following[:, -1] = 0  # The constant then stands for the mean cost.
        H[i, j] = np.linalg.solve(gram - now.T @ following, costs)[:-1]
        K, last = np.linalg.solve((H + H.T)[n:, n:], (H + H.T)[n:, :n]), K
        if np.linalg.norm(K - last) < 1e-3 * np.linalg.norm(K):
            break
    return K


def policy_gradient(play, shape, horizon, method, rate, seed, episodes=50, sigma=0.5):
    """Descend by a textbook estimator, in normalised steps that shrink from `rate`.

    `play(gains, noise, seed)` returns states and costs, by episode and time.
    """
    rng, K, steps = np.random.default_rng(seed), np.zeros(shape), 0
    for update in range(1, 10**9):
        if method == "two-point":
            moves = rng.standard_normal((episodes // 2, *shape))
            moves *= 0.05 / np.linalg.norm(moves, axis=(1, 2), keepdims=True)
            calm = np.zeros((len(moves), horizon, shape[0]))
            high, low = (play(K + x, calm, update)[1].sum(1) for x in (moves, -moves))
            slope = np.tensordot(high - low, moves, 1)
        else:
            kicks = rng.standard_normal((episodes, horizon, shape[0]))
            states, costs = play(K, sigma * kicks, update)
            x = states[:, :-1].reshape(-1, shape[1])
            weights = ADVANTAGES[method](states, costs)
            slope = -(kicks * weights[..., None]).reshape(len(x), -1).T @ x
            if method in ("natural", "actor-critic"):
                slope = np.linalg.solve(x.T @ x, slope.T).T
        K = K - rate / np.sqrt(update) * slope / np.linalg.norm(slope)
        steps += episodes * horizon
        yield steps, K


def _returns(states, costs):
    return costs.sum(1, keepdims=True) - costs.sum(1).mean()


def _costs_ahead(states, costs):
    ahead = costs[:, ::-1].cumsum(1)[:, ::-1]
    return ahead - ahead.mean(0)


def _temporal_differences(states, costs, discount=0.96):
    n = states.shape[2]
    i, j = np.triu_indices(n) if n <= 12 else np.diag_indices(n)
    terms = np.dstack([states[..., i] * states[..., j], np.ones(states.shape[:2])])
    now = terms[:, :-1].reshape(costs.size, -1)
    change = now - discount * terms[:, 1:].reshape(now.shape)
    value = np.linalg.solve(now.T @ change, now.T @ costs.ravel())
    return costs - (change @ value).reshape(costs.shape)


ADVANTAGES = {
    "reinforce": _returns,
    "gpomdp": _costs_ahead,
    "natural": _costs_ahead,
    "actor-critic": _temporal_differences,
}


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

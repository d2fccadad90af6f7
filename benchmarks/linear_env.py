"""A noisy linear plant under unit weights, as a Gymnasium environment that is quick to step.

`gainsmith learn linear_env:Linear-v0` takes A and B from problem.npz in the present folder.
"""

import gymnasium
import numpy as np

HORIZON, NOISE, LIMIT = 50, 0.1, 10.0


class Linear(gymnasium.Env):
    """Starts are standard normal."""

    def __init__(self, A=None, B=None):
        if A is None:
            with np.load("problem.npz") as file:
                A, B = file["A"], file["B"]
        self.A, self.B = A, B
        self.observation_space = gymnasium.spaces.Box(-np.inf, np.inf, (len(A),), np.float64)
        self.action_space = gymnasium.spaces.Box(-LIMIT, LIMIT, B.shape[1:], np.float64)

    def reset(self, *, seed=None, options=None):
        """Start an episode."""
        super().reset(seed=seed)
        self.x = self.np_random.standard_normal(len(self.A))
        return self.x, {}

    def step(self, u):
        """Take a step."""
        x = self.x
        self.x = self.A.dot(x) + self.B.dot(u) + self.np_random.normal(0, NOISE, len(x))
        return self.x, -float(x.dot(x) + u.dot(u)), False, False, {}


gymnasium.register("Linear-v0", Linear, max_episode_steps=HORIZON)


def make(A, B):
    return gymnasium.make("Linear-v0", A=A, B=B)


def play_in_turn(env, gains, noise, seed):
    """Return the states and costs of episodes, stepped one at a time."""
    count, n = len(noise), gains.shape[-1]
    states, costs = np.empty((count, HORIZON + 1, n)), np.empty((count, HORIZON))
    for i, K in enumerate(np.broadcast_to(gains, (count, *gains.shape[-2:]))):
        x = states[i, 0] = env.reset(seed=seed * count + i)[0]
        for t in range(HORIZON):
            x, reward, *_ = env.step(np.minimum(np.maximum(noise[i, t] - K.dot(x), -LIMIT), LIMIT))
            states[i, t + 1], costs[i, t] = x, -reward
    return states, costs


def play_together(A, B, gains, noise, seed):
    """Return the same from NumPy, with all episodes in each call."""
    states = np.random.default_rng(seed).standard_normal((HORIZON + 1, len(noise), len(A)))
    states[1:] *= NOISE
    actions = noise.swapaxes(0, 1).copy()
    for x, u, following in zip(states, actions, states[1:], strict=False):
        u -= x @ gains.T if gains.ndim == 2 else (gains @ x[..., None])[..., 0]
        following += x @ A.T + np.minimum(np.maximum(u, -LIMIT), LIMIT, out=u) @ B.T
    costs = sum(np.einsum("tei,tei->et", x, x) for x in (states[:-1], actions))
    return states.swapaxes(0, 1), costs


def expected_cost(A, B, K):
    """Return an episode's exact mean cost, without the limits."""
    F, moment, total = A - B @ K, np.eye(len(A)), 0.0
    for _ in range(HORIZON):
        total += np.trace(moment) + np.trace(K @ moment @ K.T)
        moment = F @ moment @ F.T + NOISE**2 * np.eye(len(A))
    return total

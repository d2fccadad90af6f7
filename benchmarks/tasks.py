"""Regulation tasks for `gs.learn`, as Gymnasium environments with a reference controller each.

A task's functions take states as columns, so that one call can step many.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

import gymnasium
import numpy as np
from scipy import linalg, optimize

from gainsmith.problem.examples import paper


@dataclass(frozen=True)
class Task:
    """Dynamics `f(x, u, rng)` and a cost. The reference is LQR at the set point, with `weights`."""

    f: Callable
    cost: Callable
    centre: tuple
    spread: tuple
    limits: tuple
    horizon: int
    weights: tuple
    setpoint: tuple | float = 0.0
    observe: Callable = lambda x, rng: x
    failed: Callable = lambda x: np.zeros(x.shape[1:], bool)
    penalty: float | None = None
    normal: bool = False
    trim: float | None = None
    """The input to linearise at, if not the equilibrium's. The reference then has no trim."""

    @property
    def bounds(self):
        """The lowest and highest actions."""
        return np.array(self.limits, float).reshape(2, -1)

    def start(self, rng, count=()):
        """Draw states."""
        shape = (*count, len(self.spread))
        draws = rng.normal(size=shape) if self.normal else rng.uniform(-1, 1, shape)
        return (self.centre + draws * self.spread).T

    def step(self, x, u, rng):
        """Return the next state, the cost and whether the task failed."""
        u = np.clip(u.T, *self.bounds).T
        following, cost = self.f(x, u, rng), self.cost(x, u)
        failed = self.failed(following)
        return following, np.where(failed, self.penalty or cost, cost), failed

    def linearised(self):
        """Return A, B, the set point and the trim."""
        x, m = np.zeros(len(self.spread)) + self.setpoint, self.bounds.shape[1]
        mean = lambda x, u: self.f(x, u, _Quiet())  # noqa: E731
        guess = np.nan_to_num(self.bounds.clip(-1e9, 1e9).mean(0))
        u = np.zeros(m)
        if self.trim is None:
            u = optimize.least_squares(lambda u: mean(x, u) - x, guess, gtol=None, xtol=1e-14).x
        point = np.append(x, u if self.trim is None else self.trim)
        nudges = np.diag(1e-6 * (np.abs(point) + 1))
        slopes = [
            (mean(*np.split(point + h, [-m])) - mean(*np.split(point - h, [-m]))) / (2 * h.sum())
            for h in nudges
        ]
        return *np.hsplit(np.array(slopes).T, [-m]), x, u

    def reference(self):
        """Return the reference controller's gain, set point and trim."""
        A, B, x, u = self.linearised()
        q, r = self.weights
        Q, R = np.array(q) if np.ndim(q) == 2 else np.eye(len(A)) * q, np.eye(len(u)) * r
        A, B = np.sqrt(1 - 1e-6) * A, np.sqrt(1 - 1e-6) * B
        P = linalg.solve_discrete_are(A, B, Q, R)
        return np.linalg.solve(R + B.T @ P @ B, B.T @ P @ A), x, u

    def score(self, policy=None, count=200):
        """Return the mean cost from fixed starts, and the failures. None is the reference."""
        rng, sensor = np.random.default_rng(99), np.random.default_rng(98)
        x, total, alive = self.start(rng, (count,)), 0.0, np.ones(count, bool)
        if policy is None:
            K, setpoint, trim = self.reference()
        getattr(policy, "reset", lambda: None)()
        with np.errstate(all="ignore"):
            for _ in range(self.horizon):
                u = policy(self.observe(x, sensor).T) if policy else trim - (x.T - setpoint) @ K.T
                following, cost, failed = self.step(x, u.T, rng)
                total, x = total + np.where(alive, cost, 0.0), np.where(alive, following, x)
                alive &= ~failed
        return float(np.mean(total)), int((~alive).sum())

    def gain_cost(self, K):
        """Return tr P of a gain on the linearised task."""
        A, B, _, _ = self.linearised()
        F, (q, r) = A - B @ K, self.weights
        if np.abs(np.linalg.eigvals(F)).max() >= 1:
            return np.inf
        return np.trace(linalg.solve_discrete_lyapunov(F.T, q * np.eye(len(A)) + r * K.T @ K))


class _Quiet:
    def normal(self, size):
        return np.zeros(size)


class Environment(gymnasium.Env):
    """A task behind Gymnasium's interface. It counts its calls, and declares no horizon."""

    def __init__(self, task):
        self.task, self.steps, self.resets = task, 0, 0
        seen = task.observe(task.start(np.random.default_rng(0)), np.random.default_rng(0))
        self.observation_space = gymnasium.spaces.Box(-np.inf, np.inf, seen.shape, np.float64)
        self.action_space = gymnasium.spaces.Box(*task.bounds, dtype=np.float64)

    def reset(self, *, seed=None, options=None):
        """Start an episode."""
        super().reset(seed=seed)
        self.x, self.time, self.resets = self.task.start(self.np_random), 0, self.resets + 1
        return self.task.observe(self.x, self.np_random), {}

    def step(self, action):
        """Take a step."""
        self.x, cost, failed = self.task.step(self.x, action, self.np_random)
        self.time, self.steps = self.time + 1, self.steps + 1
        over = self.time >= self.task.horizon or bool(np.abs(self.x).max() > 1e6)
        return self.task.observe(self.x, self.np_random), -float(cost), bool(failed), over, {}


def linear(A, B, q, r, noise, limit, horizon):
    n, m = np.shape(B)
    return Task(
        lambda x, u, rng: A @ x + B @ u + noise * rng.normal(size=x.shape),
        lambda x, u: q * (x * x).sum(0) + r * (u * u).sum(0),
        *((0,) * n, (1,) * n, ((-limit,) * m, (limit,) * m), horizon, (q, r)),
        normal=True,
    )


def euler(rates, dt, noise=0.0):
    return lambda x, u, rng: (
        x + dt * np.array(rates(*x, *u)) + (noise * rng.normal(size=x.shape).T).T
    )


def sensed(rows, noise=0.0):
    return lambda x, rng: x[rows] + (noise * rng.normal(size=x[rows].shape).T).T


def tridiagonal(diagonal):
    return diagonal * np.eye(3) + 0.01 * (np.eye(3, k=1) + np.eye(3, k=-1))


def cartpole_rates(p, v, th, w, force):
    sin, cos = np.sin(th), np.cos(th)
    push = (force + 0.05 * w * w * sin) / 1.1
    turn = (9.8 * sin - push * cos) / (0.5 * (4 / 3 - 0.1 * cos * cos / 1.1))
    return v, push - 0.05 * turn * cos / 1.1, w, turn


CARTPOLE = Task(
    euler(cartpole_rates, 0.02),
    lambda x, u: 0.02 * ((x * x).sum(0) + 0.1 * u[0] ** 2),
    *((0, 0, 0, 0), (1, 0.5, 0.4, 0.5), (-10, 10), 300, (1, 0.1)),
    failed=lambda x: (np.abs(x[2]) > np.pi / 2) | (np.abs(x[0]) > 10),
    penalty=100.0,
)
_TEN = np.array(paper()["A"]), np.array(paper()["B"])

# The tasks that the headline figures are stated for.
STANDARD = {
    "Laplacian": linear(tridiagonal(1.01), np.eye(3), 0.001, 1, 0.1, 1, 200),
    "10x10": linear(*_TEN, 1, 1, 0.0, 20, 20),
    "10x10, noisy": linear(*_TEN, 1, 1, 0.1, 20, 20),
    "cart-pole": CARTPOLE,
    "wide cart-pole": replace(CARTPOLE, spread=(1, 0.5, 0.62, 0.5)),
    "cart-pole, positions only": replace(CARTPOLE, observe=sensed([0, 2])),
    "cart-pole, sensor noise": replace(CARTPOLE, observe=sensed([0, 1, 2, 3], 0.05)),
    "gain noise": replace(
        linear(tridiagonal(1.2), np.eye(3), 1, 0.01, 0.0, 3, 200),
        f=lambda x, u, rng: tridiagonal(1.2) @ x + (1 + rng.normal(size=u.shape)) * u,
    ),
}


def _tanks(upper, lower, pump):
    fall, drain = np.sqrt(np.maximum(upper, 0)), np.sqrt(np.maximum(lower, 0))
    return pump - 0.4 * fall, 0.4 * fall - 0.3 * drain


def _quadrotor(x, z, tilt, vx, vz, spin, left, right):
    lift = left + right
    return vx, vz, spin, -lift * np.sin(tilt), lift * np.cos(tilt) - 9.81, 8 * (right - left)


def _reactor(concentration, temperature, coolant):
    rate = 7.2e10 * np.exp(-8750 / temperature) * concentration
    return 1 - concentration - rate, 350 - temperature + 209 * rate + 2.09 * (coolant - temperature)


def _springs(p, v, q, w, waiting, force):
    return v, waiting - 2 * (p - q) - 0.05 * v, w, 2 * (p - q), (force - waiting) / 0.1


def _squares(weights, centre=0.0):
    return lambda x, u: (np.concatenate([x, u]).T - centre) ** 2 @ np.array(weights, float)


_PENDULUM = euler(lambda th, w, u: (w, 10 * np.sin(th) - 0.1 * w + 3 * u), 0.05)
_MASS = euler(lambda p, v, u: (v, u), 0.1)
_HOVER = 1, 2, 0, 0, 0, 0

# Each has traits of real simulators, named beside it.
VARIED = {
    "two tanks (set point, one-sided pump, noise)": Task(
        euler(_tanks, 0.5, 0.005),
        _squares((0, 1, 0.1), (0, 3, 0.3 * 3**0.5)),
        *((1, 1.5), (0.5, 0.5), (0, 1.5), 200, ((0, 1), 0.1), (27 / 16, 3)),
    ),
    "quadrotor (trim, rates reset to zero, crashes)": Task(
        euler(_quadrotor, 0.02),
        _squares((1, 1, 1, 0.1, 0.1, 0.1, 0.1, 0.1), (*_HOVER, 4.905, 4.905)),
        (0.5, 1.5, 0, 0, 0, 0),
        (0.5, 0.5, 0.2, 0, 0, 0),
        *(((0, 0), (10, 10)), 250, ((1, 1, 1, 0.1, 0.1, 0.1), 0.1), _HOVER),
        failed=lambda x: (x[1] < 0) | (np.abs(x[2]) > 1.2),
        penalty=500.0,
    ),
    "levitation (mixed units, trim, crashes)": Task(
        euler(lambda gap, v, mA: (v, 9.81 - 9.81 * (mA / 800 * 0.01 / gap) ** 2), 0.001),
        _squares((1e6, 100, 1e-5), (0.01, 0, 800)),
        *((0.0105, 0), (0.0015, 0), (0, 2000), 300, ((1e6, 100), 1e-5), (0.01, 0)),
        failed=lambda x: (x[0] < 0.003) | (x[0] > 0.02),
        penalty=2000.0,
    ),
    "reactor (unstable set point, kelvin)": Task(
        euler(_reactor, 0.02),
        _squares((100, 0.04, 0.002), (0.5, 350, 300)),
        *((0.5, 348), (0.05, 4), (270, 330), 200, ((100, 0.04), 0.002), (0.5, 350)),
        failed=lambda x: x[1] > 400,
        penalty=1000.0,
    ),
    "leaning pendulum (cosine and sine, absolute cost)": Task(
        _PENDULUM,
        lambda x, u: np.abs(x[0] - 0.6) + 0.1 * np.abs(x[1]),
        *((0.3, 0), (0.3, 0.3), (-5, 5), 200, ((1, 0.02), 0.003), (0.6, 0)),
        observe=lambda x, rng: np.array([np.cos(x[0]), np.sin(x[0]), x[1]]),
    ),
    "ball and beam (bell-shaped reward, falls)": Task(
        euler(lambda p, v, th, w, u: (v, 0.71 * (p * w * w - 9.81 * np.sin(th)), w, u), 0.05),
        lambda x, u: -np.exp(-((x[0] - 0.2) ** 2) / 0.1 - x[2] ** 2) + 0.002 * u[0] ** 2,
        *((0, 0, 0, 0), (0.4, 0, 0.05, 0), (-5, 5), 200, ((10, 0, 1, 0), 0.05), (0.2, 0, 0, 0)),
        failed=lambda x: np.abs(x[0]) > 1,
    ),
    "oven (slow, far set point, sensor noise)": Task(
        euler(lambda coil, air, W: (W / 400 - (coil - air) / 15, (coil + 293 - 2 * air) / 60), 1),
        _squares((0, 1, 1e-5), (0, 330, 0)),
        *((293, 293), (0, 2), (0, 3000), 400, ((0, 1), 1e-5), (367, 330)),
        observe=sensed([0, 1], 0.2),
    ),
    "two masses (positions only, delay)": Task(
        euler(_springs, 0.1),
        _squares((1, 0, 1, 0, 0, 0.1)),
        *((0,) * 5, (1, 0, 1, 0, 0), (-5, 5), 150, ((1, 0, 1, 0, 0), 0.1)),
        observe=sensed([0, 2]),
    ),
    "servo (noisy position only, set point)": Task(
        euler(lambda p, v, u: (v, 2 * u - 0.5 * v - 1), 0.05, np.array([0, 0.01])),
        _squares((1, 0.1, 0.05), (2, 0, 0.5)),
        *((0, 0), (1, 0), (-3, 3), 200, ((1, 0.1), 0.05), (2, 0)),
        observe=sensed([0], 0.02),
    ),
    "reach (a new goal each episode)": Task(
        euler(lambda p, v, goal, u: (v, u, 0 * goal), 0.1),
        lambda x, u: (x[0] - x[2]) ** 2 + 0.1 * u[0] ** 2,
        *((0, 0, 0), (1, 0, 2), (-4, 4), 100, (np.outer((1, 0, -1), (1, 0, -1)), 0.1)),
    ),
    "cluttered (copies, energy, a constant, pure noise)": Task(
        _PENDULUM,
        _squares((1, 0.1, 0.01)),
        *((0, 0), (0.4, 0.4), (-4, 4), 200, ((1, 0.1), 0.01)),
        observe=lambda x, rng: np.array(
            [
                x[1] ** 2 / 2 + 10 * np.cos(x[0]),
                *(x[0], x[1], 57.3 * x[0], x[0] - x[1], 0 * x[0] + 7),
                rng.normal(size=x[0].shape),
            ]
        ),
    ),
    "barge (no limits, forces in thousands, noise)": Task(
        euler(lambda p, v, u: (v, (u - 3e3) / 2e4 - 0.05 * v), 0.5, np.array([0, 0.005])),
        _squares((1, 1, 1e-7), (0, 0, 3e3)),
        *((0, 0), (5, 0.2), (-np.inf, np.inf), 200, ((1, 1), 1e-7)),
    ),
    "thruster (heavy saturation, free input)": Task(
        _MASS, _squares((1, 0, 0)), *((0, 0), (5, 1), (-1, 1), 200, ((1, 1.0), 0.1))
    ),
    "balance (reward for staying up, tight track)": replace(
        CARTPOLE,
        cost=lambda x, u: -np.ones(x.shape[1:]),
        centre=(0.5, 0, 0, 0),
        spread=(0.05,) * 4,
        failed=lambda x: (np.abs(x[2]) > 0.21) | (np.abs(x[0]) > 2.4),
        penalty=None,
        horizon=500,
    ),
    "cart-pole (angle in the cost, short track)": replace(
        CARTPOLE,
        cost=_squares((0, 0, 1, 0, 0.001)),
        spread=(0.5, 0.3, 0.1, 0.3),
        weights=((0.003, 0, 1, 0), 0.001),
        failed=lambda x: (np.abs(x[2]) > 1) | (np.abs(x[0]) > 2.4),
    ),
    "quadrotor (always the same start)": Task(
        euler(_quadrotor, 0.02),
        _squares((1, 1, 1, 0.1, 0.1, 0.1, 0.1, 0.1), (*_HOVER, 4.905, 4.905)),
        *((0, 1, 0, 0, 0, 0), (0,) * 6, ((0, 0), (10, 10)), 250),
        *(((1, 1, 1, 0.1, 0.1, 0.1), 0.1), _HOVER),
    ),
    "slide (dead band, distance cost, a clock)": Task(
        euler(lambda p, v, t, u: (v, 20 * (u - np.clip(u, -0.15, 0.15)) - 2 * v, t**0), 0.02),
        lambda x, u: np.abs(x[0] - 1),
        *((0, 0, 0), (0, 0, 0), (-1, 1), 100, ((1, 0.005, 0), 0.001), (1, 0, 0)),
        trim=0.5,
    ),
    "cart-pole (noisy positions only)": replace(
        CARTPOLE, spread=(1, 0.2, 0.2, 0.2), observe=sensed([0, 2], 0.003)
    ),
}


def random_linear(rng, stuck=None):
    """Return a random linear task, with a mode at `stuck` that no input reaches if one is given."""
    n, m = rng.integers(2, 6), rng.integers(1, 3)
    A, B = rng.normal(size=(n, n)), rng.normal(size=(n, m))
    A *= rng.uniform(0.8, 1.4) / np.abs(np.linalg.eigvals(A)).max()
    if stuck is not None:
        A[-1], A[-1, -1], B[-1] = 0, stuck, 0
    turn = np.linalg.qr(rng.normal(size=(n, n)))[0]
    noise, limit, horizon = rng.choice([0, 0.01, 0.1]), rng.choice([30, 300]), rng.choice([50, 200])
    return linear(turn @ A @ turn.T, turn @ B, 1, 1, noise, limit, horizon)


def unstabilisable(rng):
    """Return a task that every policy loses, slowly or fast, and the mode to blame."""
    mode = rng.choice([1, 1, -1]) * (1 + 10 ** rng.uniform(-3, -0.5))
    return random_linear(rng, mode), mode

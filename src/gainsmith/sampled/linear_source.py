"""A linear plant as a simulator, with compiled rollouts."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from gainsmith.arrays import Array, BoolArray, IntArray
from gainsmith.errors import InputError
from gainsmith.linalg.dense import multiply
from gainsmith.linalg.jit import NO, YES, allocating, entry, kernel
from gainsmith.policies.policy import Policy
from gainsmith.problem.cost import Cost, covariance_root
from gainsmith.problem.inputs import count
from gainsmith.problem.plant import Plant
from gainsmith.problem.regulator import regulator
from gainsmith.sampled.episodes import Episodes
from gainsmith.sampled.simulator import MAX_HORIZON, action_limits
from gainsmith.sampled.sources import Spaces, play_together
from gainsmith.sampled.stepping import ENDING, LENGTH, RUNNING, Rules, tick

_Model = tuple[Array, Array, Array, Array, Array, Array]
"""`[A B]`, C, the stage weight, and the roots of the noise, the sensor noise and the start."""


class PlantSimulator:
    """A discrete-time plant under a quadratic cost, from normal initial states.

    Parameters
    ----------
    plant, cost
        As for `design`. The policy sees `y = Cx`.
    noise, sensor_noise
        The covariances of what is added to the state and to y at each step: matrices, their
        diagonals, or scalars.
    limits, horizon
        As for `Simulator`.
    """

    width = 1

    def __init__(
        self,
        plant: Plant,
        cost: Cost,
        *,
        noise: ArrayLike = 0.0,
        sensor_noise: ArrayLike = 0.0,
        limits: ArrayLike | None = None,
        horizon: int = 200,
    ) -> None:
        if type(plant) is not Plant or not isinstance(cost, Cost):
            raise InputError("a plant is simulated with a gs.Plant and its gs.Cost; give both")
        if plant.continuous or plant.D is not None or plant.delay is not None:
            raise InputError(
                "the plant has continuous time, a feedthrough D or a delay; expected a "
                "discrete-time plant with neither. gs.design handles all three"
            )
        (n, m), steps = plant.B.shape, count("horizon", horizon, 1, MAX_HORIZON)
        p = n if plant.C is None else len(plant.C)
        self.spaces = Spaces((p,), (m,), action_limits(limits, m), steps, plant.dt)
        problem, C = regulator(plant, cost, 1.0), np.eye(n) if plant.C is None else plant.C
        matrices = (
            np.hstack([plant.A, plant.B]),
            C,
            problem.weight,
            covariance_root("noise", noise, n, "states"),
            covariance_root("sensor_noise", sensor_noise, p, "outputs"),
            covariance_root("initial", problem.second_moment, n, "states"),
        )
        self._model: Any = tuple(map(_packed, matrices))

    def separable(self, policy: Policy) -> bool:
        """Return False: the episodes of a batch share their seed."""
        return False

    def fill(self, episodes: Episodes, seed: int, allowance: int) -> None:
        """Play the episodes, within an allowance of steps."""
        episodes.resets += len(episodes)
        model, rng, (p, m) = self._model, np.random.default_rng(seed), episodes.policy.form[:2]
        work = np.zeros((2, max(p, model[0].shape[1]), len(episodes)))
        if episodes.policy.features is None:
            rules = episodes.rules()
            return _play(model, rng, work, rules, episodes.board, episodes.status, allowance)
        seen, inputs, costs = (np.zeros((size, len(episodes))) for size in (p, m, 1))

        def advance(actions: Array, running: BoolArray) -> Any:
            inputs[:, running] = actions.T
            _advance(model, rng, work, inputs, costs[0], seen)
            return seen.T[running], costs[0, running], False, False

        _begin(model, rng, work, seen)
        play_together(advance, episodes, seen.T, allowance)


def _packed(matrix: Array) -> Array:
    """Return a diagonal matrix as one row, which is quicker to apply; and any other as it is."""
    diagonal = np.array_equal(matrix, np.diag(matrix.diagonal()))
    return np.array(matrix.diagonal()[None] if diagonal else matrix, order="C")


@kernel
def _apply(matrix: Array, rows: Array, out: Array, adds: bool) -> None:
    """Write or add a packed matrix's product with the first rows."""
    if len(matrix) == len(out):
        multiply(matrix, rows[: matrix.shape[1]], out, 1.0, 1.0 if adds else 0.0)
        return
    for i in range(len(out)):
        factor = matrix[0, i]
        for e in range(out.shape[1]):
            out[i, e] = factor * rows[i, e] + (out[i, e] if adds else 0.0)


@allocating
def _add_noise(root: Array, rng: Any, spare: Array, out: Array) -> None:
    for j in range(root.shape[1]):
        for e in range(out.shape[1]):
            spare[j, e] = rng.standard_normal()
    if root.shape[1]:
        _apply(root, spare, out, YES)


@entry
def _begin(model: _Model, rng: Any, work: Array, seen: Array) -> None:
    """Draw the initial states. `work[0]` holds the states and the inputs; the rest is spare."""
    dynamics, C, _, _, sensor_noise, start = model
    _add_noise(start, rng, work[1], work[0][: len(dynamics)])
    _apply(C, work[0], seen, NO)
    _add_noise(sensor_noise, rng, work[1], seen)


@entry
def _advance(
    model: _Model, rng: Any, work: Array, inputs: Array, costs: Array, seen: Array
) -> None:
    """Step every episode. Those that have ended draw noise too, so that no other's is shifted."""
    (dynamics, C, weight, noise, sensor_noise, _), lanes = model, range(len(costs))
    (n, size), both, spare = dynamics.shape, work[0], work[1]
    for i in range(size - n):
        for e in lanes:
            both[n + i, e] = inputs[i, e]
    _apply(weight, both, spare[:size], NO)
    costs[:] = 0.0
    for i in range(size):
        for e in lanes:
            costs[e] += both[i, e] * spare[i, e]
    _apply(dynamics, both, spare[:n], NO)
    for i in range(n):
        for e in lanes:
            both[i, e] = spare[i, e]
    _add_noise(noise, rng, spare, both[:n])
    _apply(C, both, seen, NO)
    _add_noise(sensor_noise, rng, spare, seen)


@entry
def _play(
    model: _Model, rng: Any, work: Array, rules: Rules, board: Array, status: IntArray, steps: int
) -> None:
    p, m, d, _, _, _ = rules[0]
    _begin(model, rng, work, board[0][:p])
    for t in range(len(board)):
        running = tick(rules, board, status, t)
        if not running or running > steps:
            return
        steps -= running
        _advance(model, rng, work, board[t][p + d : p + d + m], board[t][-1], board[t + 1][:p])
        for e in range(len(status)):
            status[e, LENGTH] += status[e, ENDING] == RUNNING

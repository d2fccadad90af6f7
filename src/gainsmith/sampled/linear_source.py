"""A linear plant as a simulator, with compiled rollouts."""

import numpy as np
from numpy.typing import ArrayLike

from gainsmith.errors import InputError
from gainsmith.problem.cost import Cost, covariance_root
from gainsmith.problem.inputs import count
from gainsmith.problem.plant import Plant
from gainsmith.problem.regulator import regulator
from gainsmith.sampled import stepping
from gainsmith.sampled.episodes import Episodes
from gainsmith.sampled.simulator import MAX_HORIZON, action_limits
from gainsmith.sampled.sources import Spaces, generators, play_in_python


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
        self._matrices = (
            np.hstack([plant.A, plant.B, covariance_root("noise", noise, n, "states")]),
            np.hstack([C, covariance_root("sensor_noise", sensor_noise, len(C), "outputs")]),
            problem.weight,
            covariance_root("initial", problem.second_moment, n, "states"),
        )

    def fill(self, episodes: Episodes, seed: int, allowance: int) -> None:
        """Play the episodes, within an allowance of steps."""
        episodes.resets += len(episodes.tape)
        data = (*map(np.ascontiguousarray, self._matrices), np.empty(sum(self._matrices[0].shape)))
        if episodes.policy.features is not None:
            begin, advance = stepping.begin_linear, stepping.advance_linear
            return play_in_python(begin, advance, data, episodes, seed, allowance)
        arguments = *episodes.arguments(), episodes.tape, episodes.status, allowance
        stepping.play_linear(data, *generators(seed), *arguments)  # type: ignore[arg-type]

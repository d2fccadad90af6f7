"""The general loops, driven by a sampled objective that knows no matrices."""

import math
from dataclasses import dataclass

import numpy as np
import pytest
from support import UNIT

import gainsmith as gs
from gainsmith.optim import directions
from gainsmith.optim.annealing import Schedule, anneal
from gainsmith.optim.descent import Outcome
from gainsmith.optim.protocols import Method
from gainsmith.optim.steps import Backtracking

PLANT = gs.Plant([[1.3, 0.5], [0.0, 0.8]], [0.3, 1.0], dt=1)


@dataclass
class Sample:
    parameters: np.ndarray
    shift: float
    cost: float
    cost_error: float
    gradient: np.ndarray
    gradient_error: np.ndarray
    headroom: float
    gap: float = math.inf  # Unknown, so the step rule decides when to stop.


class TwoPoint:
    """Estimates the gradient from rollouts of perturbed gains, with common initial states."""

    def __init__(self, seed):
        self.rng = np.random.default_rng(seed)
        self.starts = self.rng.normal(size=(2000, 2))

    def rollouts(self, gains, shift):
        x, total = self.starts, 0.0
        with np.errstate(over="ignore", invalid="ignore"):
            for _ in range(60):
                u = -np.sum(gains * x, axis=1, keepdims=True)
                total += np.sum(x**2, axis=1) + u[:, 0] ** 2
                x = math.exp(-shift) * (x @ PLANT.A.T + u @ PLANT.B.T)
            return total, (np.sum(x**2) / np.sum(self.starts**2)) ** (1 / 120)

    def at(self, K, shift, ceiling=math.inf):
        costs, decay = self.rollouts(K, shift)
        if not decay < 0.97:
            return Sample(K, shift, math.inf, 0.0, 0 * K, 0 * K, 0.0)
        probes = self.rng.normal(size=self.starts.shape)
        ahead, behind = (self.rollouts(K + h * probes, shift)[0] for h in (1e-4, -1e-4))
        slopes, root = probes * (ahead - behind)[:, None] / 2e-4, math.sqrt(len(costs))
        errors = slopes.std(axis=0) / root
        gradient = slopes.mean(axis=0, keepdims=True)
        # Common initial states cancel most of the noise in a difference of costs.
        noise = 1e-3 * costs.std() / root
        return Sample(K, shift, costs.mean(), noise, gradient, errors, -math.log(decay))

    def first_shift(self, K, target):
        return next(s for s in np.arange(target, 50, 0.2) if self.rollouts(K, s)[1] < 0.9)


@pytest.mark.parametrize("start", [[0.0, 0.0], [-4.0, 3.0]])
def test_a_sampled_objective_anneals_to_near_the_optimum(start):
    method = Method(directions.gradient, Backtracking(sufficient=0.1))
    run = anneal(TwoPoint(0), np.array([start]), 0.0, method, Schedule(max_stage_steps=10))
    assert run.outcome is Outcome.STALLED
    assert run.stages[0].shift > run.stages[-1].shift == 0
    assert gs.evaluate(PLANT, UNIT, run.point.parameters).cost < 1.01 * gs.design(PLANT, UNIT).cost


def test_running_out_of_steps_keeps_the_last_good_point():
    method = Method(directions.gradient, Backtracking(sufficient=0.1))
    run = anneal(TwoPoint(0), np.zeros((1, 2)), 0.0, method, Schedule(max_steps=2))
    assert run.outcome is Outcome.OUT_OF_STEPS
    assert run.point.cost < math.inf
    assert sum(stage.steps for stage in run.stages) == 2

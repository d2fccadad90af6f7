"""A step rule for sampled gradients that adapts its own length and sample size."""

import math
from dataclasses import dataclass
from typing import Any, Protocol, TypeVar

from gainsmith.arrays import Array
from gainsmith.optim.protocols import Move, NoisyPoint, Step

N = TypeVar("N", bound=NoisyPoint)
N_co = TypeVar("N_co", bound=NoisyPoint, covariant=True)

_RETRIES = 3
_CLEARLY_WORSE = 3.0


class SampledObjective(Protocol[N_co]):
    """An objective whose `effort` multiplies its sample size."""

    effort: float

    def at(self, parameters: Array, shift: float, ceiling: float = math.inf) -> N_co:
        """Evaluate a policy on fresh samples."""


@dataclass
class Trusted:
    """Move the policy by a divergence that grows while the next gradient agrees, else shrinks.

    A gradient that is lost in noise raises the sample size, and at `max_effort` and the
    `last_shift` it ends the descent. This is a heuristic; the rules of `safe.py` carry guarantees.
    """

    last_shift: float
    radius: float = 0.02
    smallest: float = 1e-3
    largest: float = 0.5
    max_effort: float = 8.0

    def __call__(
        self, objective: Any, point: N, move: Move, last: Step[N] | None
    ) -> Step[N] | None:
        """Return the step, or None if none is known to help."""
        sampler: SampledObjective[N] = objective
        vector = move.vector
        divergence = 0.5 * float(vector @ point.metric @ vector)
        if not 0.0 < divergence < math.inf:
            return None
        final = point.shift <= self.last_shift
        if point.signal < 0.5:
            if final and sampler.effort >= self.max_effort:
                return None
            sampler.effort = min(1.5 * sampler.effort, self.max_effort)
        for _ in range(_RETRIES):
            size = math.sqrt(self.radius / divergence)
            trial = sampler.at(point.parameters + size * vector, point.shift)
            # A policy that has begun to diverge must not excuse itself by its own spread.
            noise = math.hypot(point.cost_error, min(trial.cost_error, 5.0 * point.cost_error))
            if trial.cost <= point.cost + _CLEARLY_WORSE * noise:
                slope = float(trial.gradient @ vector)
                error = math.sqrt(abs(float(vector @ trial.gradient_covariance @ vector)))
                factor = 1.6 if slope < -error else 0.4 if slope > 0.0 else 1.0
                self.radius = min(max(factor * self.radius, self.smallest), self.largest)
                return Step(move, size, trial)
            self.radius = max(0.25 * self.radius, self.smallest)
        return Step(move, 0.0, sampler.at(point.parameters, point.shift))  # It was a lucky batch.

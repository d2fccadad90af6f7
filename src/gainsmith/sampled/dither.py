"""The noise that the critic adds to its actions."""

import math

import numpy as np

from gainsmith.arrays import Array
from gainsmith.sampled.synthesis import Design

SEGMENT = 10  # The dither keeps one amplitude for so many steps.
_GOLDEN = (math.sqrt(5.0) - 1.0) / 2.0


class Dither:
    """White noise plus a held part, which stirs slow plants, at amplitudes that span a range."""

    def __init__(self, limits: Array) -> None:
        self._half_range = 0.5 * (limits[1] - limits[0])
        self._highest = np.where(self._half_range < math.inf, self._half_range, 1.0)
        self._lowest, self._segments = 0.01 * self._highest, 0
        self.steady = False
        """Whether the range was left about as it was when last adapted."""
        self._bold = False

    def draw(self, rng: np.random.Generator, count: int, steps: int, quiet: bool) -> Array:
        """Return the noise for so many episodes."""
        m, segments = len(self._highest), count * -(-steps // SEGMENT)
        levels = (0.7 + _GOLDEN * np.arange(self._segments, self._segments + segments)) % 1.0
        levels = 0.4 * levels if quiet else levels**0.15 if self._bold else levels
        self._segments += segments
        sizes = self._lowest * (self._highest / self._lowest) ** levels[:, None, None]
        draws = rng.uniform(-1.0, 1.0, (segments, 1 + SEGMENT, m))
        return (sizes * (draws[:, 1:] + 0.4 * draws[:, :1])).reshape(count, -1, m)[:, :steps]

    def adapt(self, found: Design, moment: Array, may_shrink: bool) -> None:
        """Keep in proportion to the starts' `moment`, where the limits say little of that."""
        model, p, before = found.model, len(found.frame.kept), self._highest
        spread = np.sqrt(moment.diagonal()[:p])
        spread = np.where(spread > 0.05, spread, np.inf if spread.max() > 0.05 else 1.0)
        F, responses = model.A - model.B.dot(found.K), [model.B]
        while len(responses) < SEGMENT:
            responses.append(F.dot(responses[-1]) + model.B)
        peak = np.abs(np.array(responses)[:, :p] / spread[:, None]).max((0, 1))
        natural = found.frame.input_scale / np.fmax(peak, 1e-12)
        wanted = (60.0 * natural).clip((0.1 if may_shrink else 1.0) * before, 5.0 * before)
        self._highest = np.minimum(self._half_range, wanted)
        self._lowest = (0.1 * natural).clip(1e-3 * self._highest, 0.01 * self._highest)
        self.steady = np.abs(np.log(self._highest / before)).max() < 1.0
        # While large steps fit as well as small ones, they teach the most.
        self._bold = model.even and found.cost.unexplained < 1e-3

"""Stability margins at the plant's inputs, all read from the sensitivity S.

With the other loops closed, loop i has `1 + L = 1 / S[i, i]`. S is smooth wherever the closed
loop has no pole, so a grid that follows those poles finds every crossing and peak.
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from gainsmith.arrays import Array, ComplexArray
from gainsmith.certify.loop import ClosedLoop
from gainsmith.certify.peaks import largest_gain, peak, structured_peak

FRAGILE_PEAK, FRAGILE_DISK = 2.0, 0.4
_AROUND = np.array([-5.0, -2.5, -1.4, -0.8, -0.4, 0.0, 0.4, 0.8, 1.4, 2.5, 5.0])


class Mode(NamedTuple):
    """A pole, with its natural frequency in radians per unit of time, and its damping ratio."""

    pole: complex
    frequency: float
    damping: float


class LoopMargins(NamedTuple):
    """What one input can bear while the other loops stay as they are.

    Attributes
    ----------
    gain
        The factors between which the gain may lie.
    phase, crossover
        In degrees, and the frequency where that is least. Infinite and NaN with no crossover.
    delay
        The further delay that would make the loop unstable, as a time.
    peak
        Of this loop's own sensitivity.
    """

    gain: tuple[float, float]
    phase: float
    crossover: float
    delay: float
    peak: float


class Margins(NamedTuple):
    """The margins of a loop. An unstable one has none: they are 0, or factors of 1.

    Attributes
    ----------
    gain, phase, delay
        The worst of `loops`.
    peak_sensitivity, peak_frequency
        The largest singular value of S, and where it occurs.
    disk
        The symmetric disk margin, for changes in all inputs at once.
    loops
        An entry for each input.
    """

    gain: tuple[float, float]
    phase: float
    delay: float
    peak_sensitivity: float
    peak_frequency: float
    disk: float
    loops: tuple[LoopMargins, ...]

    @property
    def disk_gain(self) -> tuple[float, float]:
        """The factors between which every input's gain may lie at once."""
        low = max((2.0 - self.disk) / (2.0 + self.disk), 0.0) if self.disk < math.inf else 0.0
        return low, 1.0 / low if low else math.inf

    @property
    def disk_phase(self) -> float:
        """The degrees by which every input's phase may shift at once."""
        return math.degrees(2.0 * math.atan(0.5 * self.disk))

    @property
    def fragile(self) -> bool:
        """Whether a sensitivity peaks above 2, the disk is below 0.4, or any delay is too much."""
        return (
            max(loop.peak for loop in self.loops) > FRAGILE_PEAK * (1 + 1e-6)
            or self.disk < FRAGILE_DISK
            or self.delay == 0.0
        )


def rates(poles: ComplexArray, dt: float) -> ComplexArray:
    """Return poles as continuous-time ones."""
    return np.log(np.where(poles == 0.0, 1e-300, poles).astype(complex)) / dt if dt else poles


def modes(poles: ComplexArray, dt: float) -> tuple[Mode, ...]:
    """Return one of each pair of poles, the slowest to decay first."""
    poles = poles[poles.imag >= 0.0].astype(complex)
    s = rates(poles, dt)
    damping = -s.real / np.maximum(np.abs(s), 1e-300)
    order = np.argsort(-s.real)
    return tuple(map(Mode, *(x[order].tolist() for x in (poles, np.abs(s), damping))))


def lasting(poles: ComplexArray, dt: float, delay: float) -> Any:
    """Return which poles shape a response. A delay adds others without end, fast and soon gone."""
    turns = rates(poles, dt) * delay
    return (np.abs(turns) < math.pi) | (turns.real > -1.0) | (turns.real == turns.real.max())


def frequency_grid(loop: ClosedLoop) -> Array:
    """Return frequencies from 0 to the Nyquist frequency, or to far beyond the fastest pole."""
    s = rates(loop.poles, loop.dt)
    top = math.pi / loop.dt if loop.dt else 1e4 * np.abs(s).max()
    lowest = max(1e-3 * min(np.abs(s).min(), top), 1e-14 * top)
    sharp = s[s.imag > -2.0 * s.real]
    parts = [
        [0.0],
        np.geomspace(lowest, top, int(20 * math.log10(top / lowest))),
        (sharp.imag[:, None] + sharp.real[:, None] * _AROUND).ravel(),
        np.linspace(0.0, top, 60 + min(len(s), 500)) if loop.dt else [],
        [] if loop.delays is None else np.arange(0.0, 80.0, 0.2) / loop.delays.max(),
    ]
    return np.unique(np.clip(np.concatenate(parts), 0.0, top))


def margins(loop: ClosedLoop) -> Margins:
    """Return a loop's margins."""
    m = len(loop.D)
    if not loop.stable:
        none = LoopMargins((1.0, 1.0), 0.0, math.nan, 0.0, math.inf)
        return Margins((1.0, 1.0), 0.0, 0.0, math.inf, math.nan, 0.0, (none,) * m)
    grid = frequency_grid(loop)
    S, half = loop.sensitivity(grid), 0.5 * np.eye(m)
    highest, where = peak(loop.sensitivity, largest_gain, grid, largest_gain(S))
    mu = structured_peak(lambda points: loop.sensitivity(points) - half, grid, S - half)[0]
    with np.errstate(all="ignore"):
        loops = _each_loop(loop, grid, S.diagonal(0, 1, 2), highest)
    return Margins(*_tightest(loops), highest, where, 1.0 / mu if mu else math.inf, loops)


def _tightest(rows: Sequence[LoopMargins | Margins]) -> tuple[tuple[float, float], float, float]:
    gain = max(row.gain[0] for row in rows), min(row.gain[1] for row in rows)
    return gain, min(row.phase for row in rows), min(row.delay for row in rows)


def worst(each: Sequence[Margins]) -> Margins:
    """Return, for every margin, the worst among several plants."""
    highest = max(each, key=lambda row: row.peak_sensitivity)
    loops = []
    for rows in zip(*(row.loops for row in each), strict=True):
        (gain, phase, delay), least = _tightest(rows), min(rows, key=lambda row: row.phase)
        loops.append(LoopMargins(gain, phase, least.crossover, delay, max(x.peak for x in rows)))
    disk = min(row.disk for row in each)
    return Margins(*_tightest(each), *highest[3:5], disk, tuple(loops))


def _crossings(loop: ClosedLoop, grid: Array, own: ComplexArray) -> tuple[Any, ...]:
    """Return each crossing's kind (0 where |L| is 1, 1 where L is real), loop, frequency and S."""

    def misses(S: ComplexArray) -> Array:
        return np.array([S.real - 0.5, S.imag])

    signed = misses(own)
    kind, index, channel = np.nonzero(signed[:, :-1] * signed[:, 1:] < 0.0)
    a, b, fa, fb = (
        grid[index],
        grid[index + 1],
        signed[kind, index, channel],
        signed[kind, index + 1, channel],
    )
    # Of the many crossings that a flexible plant has, only each loop's nearest few can matter.
    L = 1.0 / (own[index, channel] + fa / (fa - fb) * np.diff(own, axis=0)[index, channel]) - 1.0
    size = np.log(np.abs(L))
    ranks = np.where(kind, np.where(L.real < 0.0, np.abs(size), np.inf), 0.0)
    order = np.lexsort((ranks, group := 4 * channel + 2 * kind + kind * (size > 0.0)))
    place = np.arange(len(order)) - np.searchsorted(group[order], group[order])
    kept = order[((place < 3) | (kind[order] == 0)) & (ranks[order] < np.inf)]
    kind, channel, a, b, fa, fb = (x[kept] for x in (kind, channel, a, b, fa, fb))
    rows, found = np.arange(len(kept)), own[:0, 0]
    for _ in range(5 * bool(len(kept))):  # Anderson and Bjorck's false position.
        c = np.where(fa == fb, b, (a * fb - b * fa) / (fb - fa))
        found = loop.sensitivity(c)[rows, channel, channel]
        fc = misses(found)[kind, rows]
        shrink = np.where(np.abs(fc) < np.abs(fb), 1.0 - fc / fb, 0.5)
        crossed = fc * fb < 0.0
        a, fa, b, fb = np.where(crossed, b, a), np.where(crossed, fb, fa * shrink), c, fc
    return kind, channel, b, found


def _each_loop(
    loop: ClosedLoop, grid: Array, own: ComplexArray, highest: float
) -> tuple[LoopMargins, ...]:
    kind, channel, frequency, found = _crossings(loop, grid, own)
    loops = []
    for i, column in enumerate(own.T):
        last = column[-1] if loop.dt else loop.D[i, i]
        real = np.append(found[(kind == 1) & (channel == i)], [column[0], last]).real
        factors = real / (real - 1.0)
        low = factors[(factors > 1e-9) & (factors < 1.0)].max(initial=0.0)
        high = factors[(factors > 1.0) & (factors < 1e9)].min(initial=math.inf)
        crossed = (kind == 0) & (channel == i)
        at, lead = frequency[crossed], np.angle(1.0 - 1.0 / found[crossed])
        phase, crossover, delay = math.inf, math.nan, math.inf
        if len(at):
            phase, crossover = math.degrees(np.abs(lead).min()), float(at[np.abs(lead).argmin()])
            delay = float((lead % math.tau / at).min())
        if loop.D[i, i] < 0.5 or (last.real < 0.5 and not len(at)):  # The gain stays above 1.
            delay = 0.0
        size = np.abs(column)
        if own.shape[1] > 1:
            highest = float(size.max())
            if highest > 0.9 * FRAGILE_PEAK or own.shape[1] <= 4:
                highest = peak(loop.sensitivity, lambda S, i=i: np.abs(S[:, i, i]), grid, size)[0]  # type: ignore[misc]
        loops.append(LoopMargins((float(low), float(high)), phase, crossover, delay, highest))
    return tuple(loops)

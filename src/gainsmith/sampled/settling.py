"""Whether the loop in some full-length episodes settles, grows, or cannot be told to do either."""

from enum import Enum

import numpy as np

from gainsmith.arrays import Array

_DRAWS = 200
_LAGS = 3
_BLOCKS = 5  # In half an episode.
_MAX_COLUMNS = 40


class Trend(Enum):
    """What episodes show of a loop."""

    SETTLES = "settles"
    GROWS = "grows"
    STRAYS = "ends far from its set point, at a higher cost than it began"
    UNCLEAR = "neither clearly settles nor clearly grows"


def trend(seen: Array, costs: Array) -> Trend:
    """Judge observations, shaped (episodes, time, observations), and the costs beside them.

    A linear recurrence is fitted to the closed loop. It must be stable beyond its own
    uncertainty: no sign of growth is not enough, as slow growth hides in noise.
    """
    half = seen.shape[1] // 2
    reach = np.ptp(seen, axis=1).max(0)
    seen = seen / np.where(reach > 0.0, reach, np.inf)
    late = seen[:, half:]
    if _drifts(costs[:, half:, None], rising=True).mean() > 0.5 or _explodes(costs):
        return Trend.GROWS
    if np.ptp(late, axis=1).max() < 1e-7:
        return Trend.SETTLES
    low, high, exact = _radius(late, _LAGS)
    if low > 1.0 + 1e-6:
        return Trend.GROWS
    if (exact and high < 1.0 - 1e-6) or np.ptp(late[:, half // 2 :], axis=1).max() < 1e-5:
        return Trend.SETTLES
    if _drifts(late, rising=False).any() or min(high, _radius(seen, _LAGS)[1]) >= 1.0 - 1e-6:
        return Trend.UNCLEAR
    # Sensor noise makes a fit look stable. Means over blocks of time are nearly free of it.
    block = max(half // _BLOCKS, 1)
    means = seen[:, seen.shape[1] % block :].reshape(len(seen), -1, block, seen.shape[2]).mean(2)
    coarse = [_radius(part, 1, 1.5) for part in (means[:, means.shape[1] // 2 :], means)]
    if coarse[0][0] < 1.0 and min(x[1] for x in coarse) < 1.0:
        return Trend.SETTLES
    return Trend.UNCLEAR


def strays(errors: Array, tolerance: Array) -> bool:
    """Return whether most episodes end further from a set point than they begin, noise aside."""
    late, begun = errors[:, -max(errors.shape[1] // 4, 3) :], np.abs(errors[:, 0])
    far = np.sqrt((late**2).mean(1)) > np.quantile(begun, 0.75, axis=0) + tolerance
    steps = np.diff(late, axis=1)
    smooth = ((steps[:, 1:] * steps[:, :-1]).sum(1) >= 0.5 * (steps**2).sum(1)).all(1)[:, None]
    biased = np.abs(late.mean(1)) > 5.0 * late.std(1)
    return bool((far & (smooth | biased)).any(1).mean() > 0.6)


def _explodes(costs: Array) -> bool:
    """Return whether the cost ends far above anything in the first half of any episode."""
    early = costs[:, : max(costs.shape[1] // 2, 1)]
    return bool(
        (costs[:, -1] - early.max() > 100.0 * np.ptp(early) + 1e-9 * np.abs(early).max()).any()
    )


def _drifts(values: Array, rising: bool) -> Array:
    """Return, for each episode, whether some signal moves smoothly one way and does not slow."""
    count, length, width = values.shape
    if length < 8:
        return np.zeros(count)
    time = np.vander(np.linspace(-1.0, 1.0, length), 4)
    flat = values.transpose(1, 0, 2).reshape(length, -1)
    cubic = np.linalg.lstsq(time, flat)[0]
    first, last = (3 * cubic[0] + sign * 2 * cubic[1] + cubic[2] for sign in (-1, 1))
    rise = flat[-1] - flat[0]
    smooth = np.abs(rise) > 30.0 * (flat - time @ cubic).std(0) + 1e-4 * np.abs(flat).max(0)
    onward = (first * rise > 0.0) & (last * rise >= 0.99 * first * rise)
    return (smooth & onward & ((rise > 0.0) | (not rising))).reshape(count, width).any(1) * 1.0


def _radius(seen: Array, most_lags: int, margin: float = 3.0) -> tuple[float, float, bool]:
    """Return an interval for the spectral radius of the recurrence that the episodes follow.

    The last value says whether they follow it exactly.
    """
    count, length, _ = seen.shape
    moving = np.ptp(seen, axis=1).max(0) > 1e-7
    if not moving.any():
        return 0.0, 0.0, True
    fixed = np.column_stack([np.ones(count), seen[:, 0, ~moving]])
    seen, width = seen[:, :, moving], int(moving.sum())
    lags = int(
        max(1, min(most_lags, count * length // (12 * width), _MAX_COLUMNS // width, length // 4))
    )
    stack = np.concatenate([seen[:, lag : length - lags + lag + 1] for lag in range(lags)], axis=2)
    steps = stack.shape[1] - 1
    # A level of its own for each episode would bias a noisy fit towards stability.
    for levels in (np.eye(count), fixed):
        basis, sizes, _ = np.linalg.svd(levels, full_matrices=False)
        basis = basis[:, sizes > 1e-10 * sizes[0]]
        now, then = (
            (part - (basis @ (basis.T @ part.mean(1)))[:, None]).reshape(count * steps, -1)
            for part in (stack[:, :-1], stack[:, 1:])
        )
        now, sizes, axes = np.linalg.svd(now, full_matrices=False)
        kept = sizes > max(1e-6 * sizes[0], 1e-8 * np.sqrt(len(now)))
        now, then = now[:, kept], then @ axes[kept].T / sizes[kept]
        loop = now.T @ then
        residuals, spare = then - now @ loop, len(now) - len(loop) - basis.shape[1]
        if exact := bool(spare > 2 and np.linalg.norm(residuals * sizes[kept]) < 1e-4 * sizes[0]):
            break
    if spare < 3 or not len(loop):
        return 0.0, np.inf, False
    noise = np.linalg.qr(residuals, "r") / np.sqrt(spare)
    draws = np.random.default_rng(0).standard_normal(
        (_DRAWS if len(loop) < 20 else 40, *loop.shape)
    )
    radii = np.abs(np.linalg.eigvals(loop + draws @ noise)).max(1)
    own, spread = float(np.abs(np.linalg.eigvals(loop)).max()), float(radii.std())
    return own - margin * spread, float(radii.mean()) + margin * spread, exact

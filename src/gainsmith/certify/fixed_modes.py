"""Modes that no controller of a given structure can move."""

from collections.abc import Sequence

import numpy as np
from scipy import linalg

from gainsmith.arrays import Array
from gainsmith.certify.diagnosis import describe, unreachable_mode
from gainsmith.certify.modes import Mode, Pair, Region, growth_rates, least_visible_mode
from gainsmith.policies.entries import Entries
from gainsmith.problem.system import System

_HIDDEN = 1e-12


def immovable_mode(
    system: System, index: int, choices: Sequence[Entries], limit: float, scale: Array
) -> str | None:
    """Describe a mode of one plant that grows at the limit or faster whatever the gain."""
    problem = system.member(index, limit, 1.0).in_units(scale)
    A, C = problem.A, system.C[index] / scale
    if (mode := unreachable_mode(problem)) and mode.visibility <= _HIDDEN:
        return f"{describe(problem, mode)} cannot be reached from the inputs"
    pair = Pair(A, C, np.abs(A), np.abs(C))
    mode = least_visible_mode(pair, system.continuous, limit, Region.NOT_INSIDE)
    if mode and mode.visibility <= _HIDDEN:
        return f"{describe(problem, mode)} cannot be seen in the outputs"
    plant = A, problem.B, C, system.D[index]
    modes = [_fixed_mode(plant, entries, system.continuous, limit) for entries in choices]
    if modes[0] is not None and all(modes):
        return f"{describe(problem, modes[0])} is a fixed mode: no free entry of K moves it"
    return None


def _fixed_mode(
    plant: tuple[Array, Array, Array, Array], entries: Entries, continuous: bool, limit: float
) -> Mode | None:
    """Return a mode that stays put under random gains of many sizes.

    `det(F - value)` is a polynomial in the free entries, so if it vanishes at random points it
    vanishes everywhere (Davison's test).
    """
    A, B, C, D = plant
    n, rng = len(A), np.random.default_rng(0)
    speed = float(np.linalg.norm(A - np.eye(n) * (not continuous))) / np.sqrt(n) or 1.0
    reach = np.linalg.norm(B, axis=0)[entries.rows] * np.linalg.norm(C, axis=1)[entries.columns]
    loops = []
    for size in (0.3, 1.0, 30.0, 1000.0):
        K = entries.gain(size * speed * rng.normal(size=len(reach)) / (reach + (reach == 0.0)))
        loops.append(A - B @ np.linalg.lstsq(np.eye(len(K)) + K @ D, K @ C)[0])
    values, vectors = linalg.eig(loops[0])
    growths = growth_rates(values, continuous)
    suspects = growths >= limit - 1e-13 * (speed if continuous else 1.0)
    for F in loops[1:]:
        moved = np.abs(values[:, None] - np.linalg.eigvals(F)).min(axis=1)
        suspects &= moved <= 1e-11 * speed + 1e-14 * np.linalg.norm(F)
    for i in np.flatnonzero(suspects)[:1]:
        value = complex(values[i]) if abs(values[i]) > 1e-13 * speed else 0j
        return Mode(value, vectors[:, i], 0.0)
    return None

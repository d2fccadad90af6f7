"""Modes that no controller of a given structure can move."""

from collections.abc import Sequence

import numpy as np
import scipy

from gainsmith.arrays import Array
from gainsmith.certify.diagnosis import describe, unreachable_mode
from gainsmith.certify.modes import Mode, Pair, Region, growth_rates, least_visible_mode, mode_near
from gainsmith.policies.entries import Entries
from gainsmith.problem.system import System

_HIDDEN = 1e-12
_MAX_SUSPECTS = 4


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
    vanishes everywhere (Davison's test). A weak link also moves a mode very little, so each free
    entry's input or output must then be shown to miss it.
    """
    A, B, C, D = plant
    n, rng = len(A), np.random.default_rng(0)
    speed = float(np.linalg.norm(A - np.eye(n) * (not continuous))) / np.sqrt(n) or 1.0
    reach = np.linalg.norm(B, axis=0)[entries.rows] * np.linalg.norm(C, axis=1)[entries.columns]
    loops = []
    for size in (0.0, 1000.0, 30.0, 1.0, 0.3):
        K = entries.gain(size * speed * rng.normal(size=len(reach)) / (reach + (reach == 0.0)))
        relay, singular = scipy.linalg.lapack.dgesv(np.eye(len(K)) + K @ D, np.eye(len(K)))[2:]
        if singular or not np.isfinite(loop := A - B @ relay @ K @ C).all():
            return None
        loops.append(loop)
    values = np.linalg.eigvals(F := loops.pop())
    suspects = growth_rates(values, continuous) >= limit - 1e-13 * (speed if continuous else 1.0)
    # Poles that high gains drive to a zero stay put as well, but are absent with no free gain.
    # That loop's poles are often repeated, and so known only roughly.
    own = np.linalg.eigvals(loops[0])
    rough = 1e-5 * np.abs(own - (not continuous)).max() + 1e-8 * speed
    suspects &= np.abs(values[:, None] - own).min(axis=1) <= rough
    for other in loops[1:]:
        moved = np.abs(values[:, None] - np.linalg.eigvals(other)).min(axis=1)
        suspects &= moved <= 1e-11 * speed + 1e-14 * np.linalg.norm(other)
    feedback = relay @ K @ C
    sizes = np.abs(A) + np.abs(B) @ np.abs(relay @ K) @ np.abs(C)
    inputs, outputs = (B @ relay).T, C - D @ feedback

    def missed(value: complex, M: Array, M_size: Array, rows: Array) -> Mode | None:
        pair = Pair(M, rows, M_size, np.abs(rows))
        mode = mode_near(pair, value, continuous, limit, Region.NOT_INSIDE)
        return mode if mode and mode.visibility <= _HIDDEN else None

    for value in values[suspects & (values.imag >= 0.0)][:_MAX_SUSPECTS].astype(complex):
        reaching = [i for i in set(entries.rows) if not missed(value, F.T, sizes.T, inputs[[i]])]
        heard = set(entries.columns[np.isin(entries.rows, reaching)])
        mode = missed(value, F, sizes, 0.0 * outputs[:1])
        if mode and all(missed(value, F, sizes, outputs[[j]]) for j in heard):
            return mode
    return None

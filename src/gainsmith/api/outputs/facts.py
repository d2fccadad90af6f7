"""What a summary says, as plain text and tables, for the terminal, the report and the notebook."""

import math
from collections.abc import Iterator, Sequence
from itertools import compress
from typing import NamedTuple

import numpy as np

from gainsmith.api.check import Verdict
from gainsmith.api.learned import Learned
from gainsmith.api.result import Result
from gainsmith.arrays import Array
from gainsmith.certify.margins import Margins, Mode, lasting
from gainsmith.policies.reduce import DYNAMIC_LAW
from gainsmith.problem.ensemble import members
from gainsmith.problem.plant import Plant, longest_delay

_MAX_ROWS, _MAX_MODES = 40, 6
_MAX_MARGIN_WORK = 3e6

Fact = tuple[str, str]


class Table(NamedTuple):
    """Text in rows, whose first cells name them; and a remark to follow."""

    headings: list[str]
    rows: list[list[str]]
    remark: str = ""


class Summary(NamedTuple):
    """Labelled lines, and tables."""

    facts: list[Fact]
    tables: list[Table]


def margins_are_quick(result: Result) -> bool:
    """Return whether margins take no more than about a second, and so belong in a summary."""
    n, m = result.P.shape[-1], len(result.controller.D)
    return len(members(result.plant)) * (n * n * m + 10 * m**3 + 2500) <= _MAX_MARGIN_WORK


def summary_of(result: Result | Learned, most_plants: int = 10) -> Summary:
    """Return a result's summary."""
    if isinstance(result, Learned):
        policy = result.policy
        letter = "y" if policy.form.signals == policy.form.observations else "z"
        names = [_numbered(x, n) for x, n in zip(("u", letter), result.K.shape, strict=True)]
        return Summary(list(_learned_facts(result)), [_matrix("K", result.K, *names)])
    verdict = result.verdict if margins_are_quick(result) else None
    tables = _gains(result)
    if len(result.per_plant) > 1:
        tables.append(
            plant_table(
                verdict,
                [x.cost for x in result.per_plant],
                [x.stable for x in result.per_plant],
                most_plants,
            )
        )
    return Summary(list(_design_facts(result, verdict)), tables)


def _numbered(letter: str, count: int) -> list[str]:
    return [f"{letter}{index}" for index in range(count)]


def _listed(values: Array) -> str:
    return ", ".join(f"{value:.6g}" for value in values)


def word_for(stable: bool, verdict: Verdict | None) -> str:
    """Return the verdict on a loop in a few words."""
    if not stable:
        return "NOT STABLE"
    if verdict is None or not verdict.fragile:
        return "stable"
    return "stable but FRAGILE: a small change in gain, phase or delay would make it unstable"


def _changes(gain: tuple[float, float], phase: float) -> str:
    return f"gain x{gain[0]:.3g} to x{gain[1]:.3g}, phase {phase:.3g} deg"


def margin_facts(margins: Margins) -> Iterator[Fact]:
    """Yield the lines on margins."""
    each = ", one input at a time" * (len(margins.loops) > 1)
    yield "Margins", f"{_changes(margins.gain, margins.phase)}, delay {margins.delay:.3g}{each}"
    yield "Disk margin", f"{margins.disk:.3g}: {_changes(margins.disk_gain, margins.disk_phase)}"
    yield "Peak sensitivity", f"{margins.peak_sensitivity:.3g}"


def pole_label(pole: complex) -> str:
    """Return a pole, or a pair of them."""
    return f"{pole.real:.6g}" + (f" +/- {pole.imag:.6g}j" if pole.imag else "")


def mode_facts(modes: Sequence[Mode], dt: float, plants: Sequence[Plant]) -> Iterator[Fact]:
    """Yield the lines on poles and damping."""
    labels = [pole_label(mode.pole) for mode in modes[:_MAX_MODES]]
    yield "Slowest poles", ", ".join(labels) + ", ..." * (len(modes) > _MAX_MODES)
    kept = lasting(np.array([mode.pole for mode in modes]), dt, longest_delay(plants))
    least = min(compress(modes, kept), key=lambda mode: mode.damping)
    yield "Least damping", f"{least.damping:.3g}, at a frequency of {least.frequency:.4g}"


def _design_facts(result: Result, verdict: Verdict | None) -> Iterator[Fact]:
    yield "Plant", result.plant.describe()
    yield "Law", result.law + (f", sampled every {result.dt:g}" if result.dt else "")
    setpoint, trim = result.operating_point
    if setpoint.any() or trim.any():
        yield "Operating point", f"measured from {_listed(setpoint)}; u from {_listed(trim)}"
    discounted = f" at discount {result.discount:g}" if result.discount < 1.0 else ""
    yield "Cost", f"{result.cost:.9g}{discounted}, a {result.optimum} optimum"
    yield "Loop", word_for(result.stable, verdict)
    if verdict is None:
        yield "Margins", "slow to find at this size; `gainsmith check`, or r.margins, finds them"
    elif result.stable:
        yield from margin_facts(verdict.margins)
    yield from mode_facts(result.modes, result.dt, members(result.plant))
    if result.check is not None:
        residual, gap = result.check
        yield "Check", f"within {gap:.1e} of the optimum; Riccati residual {residual:.1e}"
    else:
        reached = [cost for cost in result.start_costs if cost < math.inf]
        best = sum(cost <= result.cost + 1e-3 * abs(result.cost) for cost in reached)
        rest = f"{len(reached)} were confirmed, the worst at {max(reached):.6g}"
        yield "Starts", f"{best} of {len(result.start_costs)} reached this cost; {rest}"
        if result.lqr_bound is not None:
            yield "Full-state bound", f"{result.lqr_bound:.9g}"
    yield "Search", f"{result.steps} steps, method {result.method}"
    for note in result.notes:
        yield "Note", note


def _learned_facts(result: Learned) -> Iterator[Fact]:
    policy, check = result.policy, result.check
    yield "Law", result.law
    if policy.centre.any() or policy.trim.any():
        yield "Set point y0", _listed(policy.setpoint)
        yield "Trim u0", _listed(policy.trim)
    verdict = "verified by sampling" if result.verified else "NOT VERIFIED"
    if check is None:
        yield "Check", f"{verdict}: no episodes were played"
    else:
        low, high = check.interval
        yield "Check", f"{verdict}: {check.falls} of {check.episodes} fresh episodes fell"
        yield "Cost", f"{check.cost:.6g} an episode, 95% interval {low:.6g} to {high:.6g}"
        yield "Return", f"{-check.cost:.6g}"
    yield "Search", f"{result.steps:,} steps and {result.resets:,} resets, method {result.method}"
    for note in result.notes:
        yield "Note", note
    if policy.form.hidden:
        yield "Note", "the network's weights are in the JSON"


def _matrix(title: str, K: Array, rows: Sequence[str], columns: Sequence[str]) -> Table:
    if max(K.shape) > _MAX_ROWS:
        return Table([], [], f"{title} is {len(rows)} by {len(columns)}; --json prints it.")
    cells = [[name, *(f"{x:.6g}" for x in row)] for name, row in zip(rows, K, strict=True)]
    return Table([title, *columns], cells)


def _gains(result: Result) -> list[Table]:
    rows, columns = (
        result.rows or _numbered("u", len(result.K)),
        result.columns or _numbered("x", result.K.shape[1]),
    )
    if result.law == DYNAMIC_LAW:
        parts = zip("ABCD", result.controller[:4], strict=True)
        return [
            _matrix(name, x, *(_numbered("", n) for n in x.shape)) for name, x in parts if x.size
        ]
    if (pid := result.pid) is None:
        extra = (
            []
            if result.covariance is None
            else [_matrix("covariance", result.covariance, rows, rows)]
        )
        return [_matrix("K", result.K, rows, columns), *extra]
    loops = enumerate(pid.pairing) if pid.pairing else np.ndindex(pid.Kp.shape)
    cells = [
        [f"{rows[i]} from {columns[j][3:]}", *(f"{x[i, j]:.5g}" for x in pid[:5])] for i, j in loops
    ]
    remark = (
        ""
        if pid.filter_time is None
        else f"The derivative's filter has time constant {pid.filter_time:.5g}."
    )
    return [Table(["Loop", "Kp", "Ki", "Kd", "Ti", "Td"], cells, remark)]


def plant_table(
    verdict: Verdict | None,
    costs: Sequence[float] | None,
    stable: Sequence[bool],
    most: int,
    names: Sequence[str] = (),
) -> Table:
    """Return a row for each of the worst plants: the dearest, or without costs the most fragile."""
    columns: dict[str, list[str]] = {"Plant": [*names] or _numbered("", len(stable))}
    ranks = costs or []
    if costs is not None:
        columns["cost"] = [f"{cost:.6g}" for cost in costs]
    columns["stable"] = ["yes" if each else "NO" for each in stable]
    if verdict is not None:
        margins = [row.margins for row in verdict.per_plant]
        columns["disk margin"] = [f"{x.disk:.3g}" for x in margins]
        columns["peak sensitivity"] = [f"{x.peak_sensitivity:.3g}" for x in margins]
        ranks = ranks or [-x.disk for x in margins]
    order = np.argsort(np.negative(ranks), kind="stable")[:most]
    remark = f"These are the worst {most} of {len(stable)}; --json prints all." * (
        len(stable) > most
    )
    return Table(list(columns), [[cells[i] for cells in columns.values()] for i in order], remark)

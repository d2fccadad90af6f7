"""Structured design: reduce to a static gain, search from several starts, confirm the results."""

import math
from collections.abc import Callable, Iterator
from concurrent.futures import Executor
from dataclasses import dataclass
from itertools import cycle, product
from typing import Any, NamedTuple

import numpy as np

from gainsmith.api.starts import Hint, default_starts, nth_start
from gainsmith.api.structured_limits import least_free, require_room, require_searchable
from gainsmith.arrays import Array
from gainsmith.certify.confirm import Confirmed, confirm, poles_of
from gainsmith.certify.fixed_modes import immovable_mode
from gainsmith.errors import InfeasibleError, InputError, NotFoundError
from gainsmith.exact.search import METHODS, Attempt, Goal, Search
from gainsmith.linalg.definite import weakest_direction
from gainsmith.optim.protocols import Point
from gainsmith.optim.schedule import shift_of
from gainsmith.optim.sharing import in_order
from gainsmith.policies.pid_defaults import integral_weights_for
from gainsmith.policies.reduce import Reduced, reduce, require_finite_norm
from gainsmith.policies.structures import PID, StateFeedback, Structure
from gainsmith.problem.ensemble import Ensemble, members
from gainsmith.problem.inputs import MAX_ENTRY, choice, number, real_array, shaped
from gainsmith.problem.plant import Plant
from gainsmith.problem.regulator import valid_discount
from gainsmith.problem.system import System, system_of
from gainsmith.problem.timing import delay_states, timed, valid_sample_time

MAX_STARTS = 10_000
_RESCUE_STARTS = 4  # By default, tried on a large problem until one succeeds.
_MAX_DIAGNOSED = 20


@dataclass(frozen=True)
class Posed:
    """A structured problem, validated and reduced to a static gain."""

    reduced: Reduced
    goal: Goal
    discount: float
    margin: float
    undelayed: System
    delays: Array
    pade_order: int
    """Zero unless a delay is approximated."""

    def gain(self, name: str, K: Any) -> Array:
        """Return a user's gain, validated."""
        shape = self.reduced.choices[0].fixed.shape
        return shaped(name, real_array(name, K), shape, f"for the law {self.reduced.law}")


class Unstabilised(NamedTuple):
    """The nearest that a failed search came: a gain and its real loop's growth rate."""

    K: Array
    abscissa: float


class Found(NamedTuple):
    """The best confirmed attempt, and every start's confirmed cost; infinite where it failed."""

    attempt: Attempt
    confirmed: Confirmed
    start_costs: list[float]
    search: Search


def pose(
    plant: Any,
    cost: Any,
    structure: Any,
    discount: float,
    margin: float,
    sample_time: Any,
    pade_order: int = 4,
    to_search: bool = False,
) -> Posed:
    """Validate the parts of a structured problem and put them together."""
    structure = StateFeedback() if structure is None else structure
    if not isinstance(structure, Structure):
        raise InputError(
            f"structure is {structure!r:.60}; expected gs.OutputFeedback(), gs.StateFeedback(), "
            "gs.PID(), gs.FixedOrder(k), gs.Gaussian() or gs.Piecewise()"
        )
    discount = valid_discount(discount)
    margin = number("margin", margin, "a decay rate of 0 or more", 0.0, MAX_ENTRY)
    sample_time = valid_sample_time(sample_time)
    plants = members(plant)
    require_room(plants, structure, 0)
    delays = np.zeros((len(plants), plants[0].B.shape[1]))
    for index, member in enumerate(plants):
        if member.delay is not None:
            delays[index] = member.delay
    if delays.any():  # An approximant is always checked against one of twice its first order.
        period = plants[0].dt or sample_time or 0.0
        require_room(plants, structure, delay_states(delays, period, max(pade_order, 8)))
    worst = isinstance(plant, Ensemble) and plant.objective == "worst" and len(plants) > 1
    measures_state = isinstance(structure, StateFeedback)
    plain = measures_state and isinstance(plant, Plant) and not (margin or delays.any())
    if to_search and not plain:
        require_searchable(least_free(plants[0], structure), len(plants) * worst)
    system = system_of(plants, cost, measures_state)
    shift = shift_of(discount)
    unweighted = isinstance(structure, PID) and structure.integral_weight is None
    usual = integral_weights_for(system) if unweighted else None
    reduced = reduce(timed(system, delays, sample_time, shift, pade_order), structure, usual)
    shift *= sample_time or 1.0
    limit = -margin * (reduced.system.dt or 1.0) if margin else shift
    pade_order *= bool(reduced.system.continuous and delays.any())
    return Posed(reduced, Goal(shift, limit, worst), discount, margin, system, delays, pade_order)


def solve(
    posed: Posed,
    hint: Hint,
    method: str,
    starts: int | None,
    seed: int,
    max_steps: int,
    report: Callable[[float, float], None] | None,
    executor: Executor | None,
) -> Found:
    """Return the best confirmed result over all starts and pairings."""
    reduced, goal = posed.reduced, posed.goal
    system, choices = reduced.system, reduced.choices
    method = choice("method", method, METHODS)
    planned = starts or (1 if hint.suffices else default_starts(reduced))
    searches = [Search(system, entries, goal, method, max_steps) for entries in choices]
    best: tuple[float, Attempt, Confirmed, Search] | None = None
    failures: list[Attempt] = []
    costs: list[float] = []

    def observe(point: Point) -> None:
        if report is not None:
            report(point.shift, min(len(costs) / (planned * len(searches)), 1.0))

    def jobs(indices: range, first: Array | None, undriven: bool) -> Iterator[tuple[Any, ...]]:
        for index, search in product(indices, searches):
            if executor is not None:  # A search keeps work space, which threads must not share.
                search = Search(system, search.entries, goal, method, max_steps, undriven)
            yield posed, search, first, seed, index, None if executor else report and observe

    def rounds() -> Iterator[tuple[range, Array | None, bool]]:
        yield range(planned), hint.K, False
        for index in range(planned, _RESCUE_STARTS if starts is None else 0):
            yield range(index, index + 1), None, False
        if hint.K is not None and hint.K.any():  # A wild start must not hide that zero would do.
            yield range(1), None, False
        if any(attempt.costs is not None for attempt in failures):  # Stable, but not confirmed.
            yield range(1), None, True

    for indices, first, undriven in rounds():
        if best is not None:
            break
        if undriven:
            searches = [Search(system, x, goal, method, max_steps, undriven) for x in choices]
        for search, (attempt, confirmed) in zip(
            cycle(searches), in_order(executor, _run_start, jobs(indices, first, undriven))
        ):
            costs.append(math.inf if confirmed is None else goal.combined(confirmed.costs))
            if confirmed is None:
                failures.append(attempt)
            elif best is None or costs[-1] < best[0] - 1e-9 * abs(best[0]):
                best = costs[-1], attempt, confirmed, search
            if best is None and len(costs) == len(searches):
                _refuse_immovable_modes(posed, failures[-1].K, searches[0].loops.scale)
            if executor is not None and report is not None:
                report(goal.shift, min(len(costs) / (planned * len(searches)), 1.0))
    if best is None:
        raise _not_found(posed, failures)
    return Found(best[1], best[2], costs, best[3])


def _run_start(
    posed: Posed, search: Search, hint: Array | None, seed: int, index: int, observe: Any
) -> tuple[Attempt, Confirmed | None]:
    system, goal = posed.reduced.system, posed.goal
    with np.errstate(all="ignore"):
        attempt = search.run(*nth_start(search, hint, seed, index), index == 0, observe)
        if attempt.costs is None or not (attempt.settled or _bounded_below(posed)):
            return attempt, None
        scale = search.loops.scale
        return attempt, confirm(system, attempt.K, goal.shift, goal.limit, scale, attempt.costs)


def require_tractable(posed: Posed) -> None:
    """Refuse a problem that no search should be started on."""
    require_finite_norm(posed.reduced)
    require_searchable(len(posed.reduced.choices[0].rows), len(posed.delays) * posed.goal.worst)
    if posed.goal.worst and not _bounded_below(posed):
        raise InputError("objective='worst' needs a positive semidefinite cost")


def _bounded_below(posed: Posed) -> bool:
    return weakest_direction(posed.undelayed.weight[0])[0] > -1e-6


def _refuse_immovable_modes(posed: Posed, K: Array, scale: Array) -> None:
    system, limit = posed.reduced.system, posed.goal.limit
    for index in _worst_first(posed, K):
        if cause := immovable_mode(system, index, posed.reduced.choices, limit, scale):
            if "(integral of" in cause and "reached" in cause:
                cause += ": the plant cannot hold that output at a set point"
            where = f"in plant {index}, " if len(system.A) > 1 else ""
            raise InfeasibleError(
                f"{where}{cause}, so no controller of this structure {_aim(posed)}"
            )


def _worst_first(posed: Posed, K: Array) -> Iterator[int]:
    system = posed.reduced.system
    try:
        order = np.argsort(-poles_of(system, K)[1])
    except np.linalg.LinAlgError:
        order = np.arange(len(system.A))
    return map(int, order[:_MAX_DIAGNOSED])


def _aim(posed: Posed) -> str:
    if posed.margin:
        return f"meets margin={posed.margin:g}"
    if posed.discount < 1.0:
        return f"has finite cost at discount {posed.discount:g}"
    return "stabilises the loop"


def _not_found(posed: Posed, failures: list[Attempt]) -> NotFoundError:
    system, nearest = posed.reduced.system, min(failures, key=lambda attempt: attempt.growth)
    best = Unstabilised(nearest.K, nearest.growth / (system.dt or 1.0))
    tried = f"{len(failures)} start{'s' * (len(failures) > 1)}"
    if nearest.costs is not None:
        cause = "may be unbounded below" if not _bounded_below(posed) else "is lost in rounding"
        return NotFoundError(f"no result of {tried} could be confirmed: the cost {cause}", best)
    radius = "" if system.continuous else f" (spectral radius {np.exp(nearest.growth):.6g})"
    return NotFoundError(
        f"no gain that {_aim(posed)} was found in {tried}; the best abscissa reached was "
        f"{best.abscissa:.6g}{radius}. This proves nothing: {_advice(posed, best.K)}",
        best,
    )


def _advice(posed: Posed, K: Array) -> str:
    entries, remarks = posed.reduced.choices[0], []
    if (
        entries.bounds is not None
        and np.equal(K[entries.rows, entries.columns], entries.bounds).any()
    ):
        remarks.append("a gain is at its bound, so widen the bounds or check their sign")
    if len(posed.delays) > 1:
        hardest = ", ".join(map(str, list(_worst_first(posed, K))[:2]))
        remarks.append(f"the plants may conflict, the hardest being {hardest}")
    if posed.delays.any():
        remarks.append("the delay may be too long")
    return "; ".join(
        [*remarks, "try more starts, more free entries or outputs, or gs.FixedOrder(k)"]
    )

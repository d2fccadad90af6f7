"""Every linear structure as a static gain on an augmented plant."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from gainsmith.arrays import Array
from gainsmith.errors import InputError
from gainsmith.policies.entries import Entries, entries_of
from gainsmith.policies.pairing import pairings
from gainsmith.policies.pid_defaults import filter_time_for
from gainsmith.policies.structures import PID, FixedOrder, StateFeedback, Structure
from gainsmith.problem.inputs import MAX_ENTRY, choice, count, number, real_array
from gainsmith.problem.system import System, stack_rows

MAX_ORDER = 200
DYNAMIC_LAW = "u = -(C xc + D y), where xc follows A xc + B y"


class Controller(NamedTuple):
    """A controller: `xc+ = A xc + B y`, or `dxc/dt` if dt is 0, and `u = -(C xc + D y)`."""

    A: Array
    B: Array
    C: Array
    D: Array
    dt: float


def sampled(controller: Controller, sample_time: float | None) -> Controller:
    """Return a controller that runs at this period. A continuous one is mapped by Tustin's rule."""
    A, B, C, D, dt = controller
    if sample_time is None or abs(sample_time - dt) <= 1e-9 * dt:
        return controller
    if dt:
        raise InputError(
            f"the controller's dt is {dt:g}; to run every {sample_time:g}, design again"
        )
    lag = np.linalg.inv(np.eye(len(A)) - 0.5 * sample_time * A)
    step, B = sample_time * A @ lag, sample_time * lag @ B
    return Controller(np.eye(len(A)) + step, B, C @ lag, D + 0.5 * C @ B, sample_time)


def settled_states(drift: Array, B: Array) -> Array:
    """Return where a PID controller's filters rest for each steady y. Integrators get zero."""
    settled, own = np.zeros(B.shape), drift.any(1)
    settled[own] = -np.linalg.solve(drift[np.ix_(own, own)], B[own])
    return settled


class _Memory(NamedTuple):
    """A controller's states xc: their rates of change, and the signals that K multiplies.

    Both are matrices on (xc, y). The last `driven` states' rates are further inputs.
    """

    rates: Array
    signals: Array
    driven: int = 0


@dataclass(frozen=True)
class Reduced:
    """A structure on a given plant: find the entries of K for `u = -K y` on `system`.

    `choices` holds one set of entries, or one for each pairing to try.
    """

    system: System
    choices: list[Entries]
    law: str
    signals: tuple[str, ...]
    """What each column of K multiplies."""
    memory: _Memory
    filter_time: float | None = None

    def controller(self, K: Array) -> Controller:
        """Return the controller that a gain stands for."""
        (rates, signals, driven), dt = self.memory, self.system.dt
        order, m = len(rates), len(K) - driven
        law, flow = K @ signals, rates.copy()
        flow[order - driven :] -= law[m:]
        if dt:
            flow = np.eye(*flow.shape) + dt * flow
        return Controller(flow[:, :order], flow[:, order:], law[:m, :order], law[:m, order:], dt)


def reduce(system: System, structure: Structure, usual_weights: Array | None = None) -> Reduced:
    """Augment a system with the states and signals that a structure adds.

    `usual_weights` has one for each output's integral, for a PID controller that states none.
    """
    _, m, p = system.sizes
    letter = "x" if isinstance(structure, StateFeedback) else "y"
    names = system.outputs or tuple(f"{letter}{index}" for index in range(p))
    if isinstance(structure, PID):
        return _pid(system, structure, names, usual_weights)
    integrated, order = _indices(structure.integral, names), _order(structure)
    own = [f"integral of {names[i]}" for i in integrated] + [f"xc{i}" for i in range(order)]
    slots, rates = np.eye(len(own) + p), np.zeros((len(own), len(own) + p))
    for row, index in enumerate(integrated):
        rates[row, len(own) + index] = 1.0
    memory = _Memory(rates, np.concatenate([slots[len(own) :], slots[: len(own)]]), order)
    system = _augmented(system, memory, own, len(integrated), structure.integral_weight)
    shape = m + order, p + len(own)
    if isinstance(structure, FixedOrder):
        mask = ~_noisy_entries(system)
        mask[:m, :p] &= bool(structure.direct)
        entries, law = entries_of(shape, mask, None, None), DYNAMIC_LAW
    else:
        law = f"u = -K [{letter}; integrals]" if own else f"u = -K {letter}"
        try:
            entries = entries_of(shape, structure.mask, structure.fixed, structure.bounds)
        except InputError as error:
            raise InputError(f"{error}; this structure's law is {law}") from None
    return Reduced(system, [entries], law, (*names, *own), memory)


def added_states(structure: Structure, outputs: int) -> int:
    """Return the most states that a structure adds to a plant with so many outputs."""
    terms = _terms(structure) if isinstance(structure, PID) else "P"
    integrated = _listed(getattr(structure, "integral", False), outputs)
    return outputs * (len(terms) - 1) + len(integrated) + _order(structure)


def _order(structure: Structure) -> int:
    return count("order", structure.order, 0, MAX_ORDER) if isinstance(structure, FixedOrder) else 0


def _terms(pid: PID) -> str:
    return choice("terms", pid.terms, ("P", "PI", "PD", "PID"))


def _pid(system: System, pid: PID, names: tuple[str, ...], usual_weights: Array | None) -> Reduced:
    _, m, p = system.sizes
    terms, masks = _terms(pid), pairings(pid.pairing, system)
    used = np.flatnonzero(masks[0].any(axis=0)).tolist()
    integrated, filtered = (used if term in terms else [] for term in "ID")
    own = [f"integral of {names[i]}" for i in integrated]
    own += [f"filtered {names[i]}" for i in filtered]
    slots = np.eye(len(own) + p)
    integrals, filters, y = np.split(slots, [len(integrated), len(own)])
    filter_time, slopes = None, filters
    if filtered:
        filter_time = filter_time_for(system) if pid.filter_time is None else pid.filter_time
        least = 0.0 if system.dt else 1.0 / MAX_ENTRY
        filter_time = number("filter_time", filter_time, "a positive time", least, MAX_ENTRY)
        slopes = (y[filtered] - filters) / (filter_time + system.dt)  # Backward Euler if sampled.
    spread = np.eye(p)[:, used]
    blocks = {"P": y, "I": integrals, "D": slopes}
    signals = [y if term == "P" else spread @ blocks[term] for term in terms]
    memory = _Memory(np.vstack([y[integrated], slopes]), np.vstack(signals))
    weights = 1.0 if pid.integral_weight is None else pid.integral_weight
    if usual_weights is not None and integrated:
        weights = usual_weights[integrated]
        note = f"by default, integral_weight is {', '.join(f'{x:g}' for x in weights)}"
        system = replace(system, notes=(*system.notes, note))
    system = _augmented(system, memory, own, len(integrated), weights)
    shape = m, p * len(terms)
    choices = [entries_of(shape, np.tile(mask, len(terms)), None, pid.bounds) for mask in masks]
    parts = {"P": "Kp y", "I": "Ki integral(y)", "D": "Kd dy/dt"}
    law = f"u = -({' + '.join(parts[term] for term in terms)})"
    labels = tuple(f"K{term.lower()} {name}" for term in terms for name in names)
    return Reduced(system, choices, law, labels, memory, filter_time)


def _listed(integral: Any, p: int) -> list[Any]:
    if isinstance(integral, bool | np.bool_):
        return list(range(p)) if integral else []
    many = np.iterable(integral) and not isinstance(integral, str)
    return list(islice(integral, p + 1)) if many else [integral]


def _indices(integral: Any, names: Sequence[str]) -> list[int]:
    indices = [
        names.index(choice("a name in integral", x, names))
        if isinstance(x, str)
        else count("an index in integral", x, 0, len(names) - 1)
        for x in _listed(integral, len(names))
    ]
    if len(set(indices)) < len(indices):
        raise InputError(f"integral is {indices}; expected each index at most once")
    return indices


def _augmented(
    system: System, memory: _Memory, names: Sequence[str], integrals: int, integral_weight: Any
) -> System:
    """Append a controller's states. Integrators are weighted, and start with unit variance."""
    if not names:
        return system
    (n, m, p), order, step = system.sizes, len(names), system.dt or 1.0
    size = n + order
    slots = np.eye(size + m + memory.driven)
    x, xc, u, driving = np.split(slots, [n, size, size + m])
    known = stack_rows(xc, system.C @ x + system.D @ u)
    flow = step * (memory.rates @ known)
    flow[:, order - memory.driven :] += step * driving
    dynamics = stack_rows(system.A @ x + system.B @ u, flow + xc if system.dt else flow)
    kicks = np.zeros((size + len(memory.signals), n + p))
    kicks[:n, :n] = np.eye(n)
    kicks[n:, n:] = np.vstack([step * memory.rates[:, order:], memory.signals[:, order:]])
    result = system.extended(dynamics, memory.signals @ known, u, kicks, names)
    weights = real_array("integral_weight", integral_weight).ravel()
    if integrals and (weights.size not in (1, integrals) or weights.min() <= 0.0):
        raise InputError(
            f"integral_weight is {weights}; expected a positive number, or {integrals} of them"
        )
    if integrals:
        own = np.arange(n, n + integrals)
        result.weight[:, own, own] += weights * system.weight_unit
        result.moment[:, own, own] += 1.0
    return replace(result, outputs=None)


def _noisy_entries(system: System) -> Any:
    """Return where K would pass white sensor noise straight to a weighted input."""
    n = system.sizes[0]
    weighted, noisy = (x[:, n:, n:].any(axis=(0, 1)) for x in (system.weight, system.moment))
    return np.outer(weighted, noisy) & system.continuous


def noise_paths(system: System, used: Any) -> Any:
    """Return the entries through which a gain with these non-zeros makes the H2 norm infinite."""
    reach, feedthrough = used, system.D.any(axis=0)
    for _ in range(len(used) if feedthrough.any() else 0):  # Noise can go round through D.
        reach = reach | (reach @ feedthrough @ used)
    return reach & _noisy_entries(system)


def require_finite_norm(reduced: Reduced) -> None:
    """Refuse a structure whose feedthrough makes a continuous H2 norm infinite."""
    system = reduced.system
    if not (system.continuous and system.moment[:, system.sizes[0] :].any()):
        return
    used = np.logical_or.reduce([x.gain(np.ones(len(x.rows))) != 0.0 for x in reduced.choices])
    if culprits := np.argwhere(noise_paths(system, used)).tolist():
        listed = ", ".join(f"K{entry}" for entry in culprits[:8]) + ", ..." * (len(culprits) > 8)
        raise InputError(
            f"the H2 norm is infinite, because sensor noise (Dyw) passes straight to a weighted "
            f"input (Dzu) through {listed}. Design in discrete time, use gs.FixedOrder(k), which "
            "filters the noise, or mask those entries of a static gain"
        )

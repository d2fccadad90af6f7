"""`check`: the stability and margins of any controller, on any plant or set of plants."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from gainsmith.arrays import Array, ComplexArray
from gainsmith.certify import margins as measuring
from gainsmith.certify.loop import ClosedLoop, close
from gainsmith.certify.margins import Margins, Mode
from gainsmith.errors import InputError
from gainsmith.policies.policy import Policy
from gainsmith.policies.reduce import Controller, reduce, sampled
from gainsmith.policies.structures import OutputFeedback, StateFeedback, Structure
from gainsmith.problem.cost import Cost
from gainsmith.problem.ensemble import Ensemble, as_plant, members
from gainsmith.problem.inputs import (
    SIGNALS,
    real_array,
    require_one_order,
    shaped,
)
from gainsmith.problem.plant import Plant
from gainsmith.problem.system import system_of
from gainsmith.problem.systems import is_system, system_values
from gainsmith.problem.timing import valid_sample_time


class Loop(NamedTuple):
    """How a controller fares on one plant."""

    stable: bool
    poles: ComplexArray
    margins: Margins


@dataclass(frozen=True, eq=False, repr=False)
class Verdict:
    """A controller's stability and margins. For many plants, each figure is the worst of them."""

    _loops: tuple[ClosedLoop, ...]
    law: str = ""

    @property
    def stable(self) -> bool:
        """Whether every loop is stable."""
        return all(loop.stable for loop in self._loops)

    @cached_property
    def per_plant(self) -> tuple[Loop, ...]:
        """A row for each plant."""
        return tuple(Loop(x.stable, x.poles, measuring.margins(x)) for x in self._loops)

    @cached_property
    def margins(self) -> Margins:
        """The margins at the plant's inputs."""
        return measuring.worst([row.margins for row in self.per_plant])

    @property
    def fragile(self) -> bool:
        """Whether a small change could make a loop unstable, or one already is."""
        return self.margins.fragile

    @cached_property
    def modes(self) -> tuple[Mode, ...]:
        """The poles of all loops, with their frequency and damping, the slowest first."""
        return measuring.modes(np.concatenate([x.poles for x in self._loops]), self._loops[0].dt)

    def __repr__(self) -> str:
        return f"Verdict(stable={self.stable}, fragile={self.fragile}, {self.margins})"


def verdict(
    plant: Any, controller: Controller, measures_state: bool, law: str = "", causal: bool = False
) -> Verdict:
    """Close each plant's loop."""
    return Verdict(tuple(close(x, controller, measures_state, causal) for x in members(plant)), law)


def check(
    plant: Any,
    controller: Any,
    structure: Structure | None = None,
    *,
    sample_time: float | None = None,
) -> Verdict:
    """Return the stability, poles and margins of any controller on a plant or a set of plants.

    Parameters
    ----------
    plant
        A `Plant`, an `Ensemble` or list of plants, or a system of python-control or SciPy.
    controller
        A result of `design` or `learn`; a `Controller`, or a system whose output is `-u`; or a
        gain K, for `u = -K x` or `u = -K y`, whichever its columns fit.
    structure
        What a gain's columns mean, as in `design`. Needed if they fit both.
    sample_time
        Run the controller at this period, with its output held, on a continuous plant.

    Examples
    --------
    >>> import gainsmith as gs
    >>> found = gs.check(gs.Plant(1, 1, dt=0), 2)
    >>> found.stable, found.margins.gain, round(found.margins.phase, 6)
    (True, (0.5, inf), 60.0)
    """
    given = plant if isinstance(plant, list | tuple) else [plant]
    if structure is None and any(is_system(x) and not hasattr(x, "A") for x in given):
        structure = OutputFeedback()  # A transfer function's states are arbitrary.
    plant = Ensemble(plant) if given is plant else as_plant(plant)
    sample_time = valid_sample_time(sample_time)
    controller, state, law = _understood(controller, members(plant), structure, sample_time)
    return verdict(plant, sampled(controller, sample_time), state, law)


def _understood(
    given: Any, plants: Sequence[Plant], structure: Structure | None, sample_time: float | None
) -> tuple[Controller, bool, str]:
    """Return any kind of controller as matrices, whether it measures the state, and its law."""
    dt, state = plants[0].dt, isinstance(structure, StateFeedback)
    if hasattr(given, "plant"):
        known = members(given.plant)[0], *plants
        require_one_order(getattr(x, names) for x in known for names in SIGNALS)
    if hasattr(given, "measures_state"):
        return given.controller, given.measures_state, given.law
    law = getattr(given, "law", "the given controller, whose output is -u")
    if isinstance(policy := getattr(given, "policy", given), Policy):
        if not (dt or sample_time):
            raise InputError("a learned policy runs in steps; give their length as sample_time")
        return policy.controller(sample_time or dt), state, law
    if is_system(given):
        timeless = given.dt is None and not hasattr(given, "to_discrete")
        values = system_values(given, dt if timeless else None)
        given = Controller(*(values[name] for name in (*"ABCD", "dt")))
    if isinstance(given, Controller):
        parts = zip("ABCD", given[:4], strict=True)
        matrices = [np.atleast_2d(real_array(x, y)) if np.size(y) else y for x, y in parts]
        return Controller._make([*matrices, given.dt]), state, law
    if hasattr(given, "Kp"):
        raise InputError(
            "controller is a result's pid; expected the result itself, or K with gs.PID()"
        )
    K = real_array("K", given)
    structure = _fitting(K, plants[0]) if structure is None else structure
    if not isinstance(structure, Structure):
        raise InputError(f"structure is {structure!r:.60}; expected one such as gs.PID()")
    state = isinstance(structure, StateFeedback)
    reduced = reduce(system_of(plants, Cost(1.0, 1.0), state), structure)
    K = shaped("K", K, reduced.choices[0].fixed.shape, f"for the law {reduced.law}")
    return reduced.controller(K), state, reduced.law


def _fitting(K: Array, plant: Plant) -> Structure:
    """Return the one structure that a bare gain's size allows."""
    if plant.C is None:
        return StateFeedback()
    if K.size != plant.B.size:
        return OutputFeedback()
    n = len(plant.A)
    if len(plant.C) == n and (np.any(plant.D) or not np.array_equal(plant.C, np.eye(n))):
        raise InputError("K fits both the states and the outputs; say which, with the structure")
    return StateFeedback()

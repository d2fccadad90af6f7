"""Many plants that must share one controller."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from gainsmith.errors import InputError
from gainsmith.problem.inputs import choice
from gainsmith.problem.plant import Plant, Stack
from gainsmith.problem.systems import is_system

MAX_PLANTS = 100_000


@dataclass(frozen=True, init=False, eq=False, repr=False)
class Ensemble:
    """Plants of the same shape and sample time, to be held by one controller.

    Parameters
    ----------
    objective
        Minimise their "mean" cost or their "worst".

    Examples
    --------
    >>> Ensemble([Plant(a, 1, dt=0) for a in (1, 2, 3)], objective="worst")
    Ensemble(worst of 3 plants: 1 state, 1 input, continuous time)
    """

    plants: tuple[Plant, ...]
    objective: str

    def __init__(self, plants: Iterable[Plant], objective: str = "mean") -> None:
        if not isinstance(plants, Iterable):
            raise InputError(f"plants is a {type(plants).__name__}; expected a list of gs.Plant")
        given = tuple(
            Plant.of(plant) if is_system(plant) else plant
            for _, plant in zip(range(MAX_PLANTS + 1), plants, strict=False)
        )
        if not 0 < len(given) <= MAX_PLANTS:
            raise InputError(f"an ensemble needs from 1 to {MAX_PLANTS:,} plants")
        for index, plant in enumerate(given):
            if type(plant) is not Plant:
                raise InputError(f"plants[{index}] is a {type(plant).__name__}; expected gs.Plant")
            if _signature(plant) != _signature(given[0]):
                raise InputError(
                    f"plants[{index}] has (states, inputs, outputs, dt) = {_signature(plant)}; "
                    f"expected {_signature(given[0])}, like plants[0]"
                )
        objective = choice("objective", objective, ("mean", "worst"))
        self.__dict__.update(plants=given, objective=objective)

    def describe(self) -> str:
        """Return the ensemble's size and objective in words."""
        kinds = dict.fromkeys(plant.describe() for plant in self.plants)
        shape = next(iter(kinds))
        if len(kinds) > 1:
            shape = shape.partition(", delay")[0] + ", various delays"
        return f"{self.objective} of {len(self.plants)} plants: {shape}"

    def __repr__(self) -> str:
        return f"Ensemble({self.describe()})"


def as_plant(plant: Any) -> Plant | Ensemble:
    """Return a user's plant, which may be a system of python-control or SciPy."""
    if isinstance(plant, Stack):
        raise InputError("plant is a stack, which only gs.design takes; see also gs.Ensemble")
    if isinstance(plant, Plant | Ensemble):
        return plant
    if not is_system(plant):
        raise InputError(
            f"plant is a {type(plant).__name__}; expected gs.Plant(A, B, dt=...), "
            "gs.load_plant(path), gs.Ensemble(plants), or a linear system of python-control or "
            "scipy.signal"
        )
    return Plant.of(plant)


def members(plant: Plant | Ensemble) -> tuple[Plant, ...]:
    """Return an ensemble's plants, or the one plant."""
    return plant.plants if isinstance(plant, Ensemble) else (plant,)


def _signature(plant: Plant) -> tuple[float, ...]:
    return (*plant.B.shape, len(plant.A if plant.C is None else plant.C), plant.dt)

"""`descend`: any cost with an exact gradient, under any step rule."""

import math
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from gainsmith.arrays import Array
from gainsmith.errors import GainsmithWarning, InputError
from gainsmith.optim import descent, directions
from gainsmith.optim.guarantees import Setting
from gainsmith.optim.protocols import Method
from gainsmith.optim.safe import Constant, Guaranteed, Slope, deferred, rule_for
from gainsmith.optim.steps import Backtracking
from gainsmith.problem.inputs import count, real_array

Function = Callable[[Array], tuple[float, ArrayLike]]


class Path(NamedTuple):
    """A descent: a row for the start and for each update, and an entry for each update.

    Attributes
    ----------
    sizes, promises
        Each step's size, and the fall in cost that its rule promised. NaN where there is none.
    reached
        Whether `until` was met.
    """

    parameters: Array
    costs: Array
    sizes: Array
    promises: Array
    reached: bool

    @property
    def updates(self) -> int:
        """The steps taken."""
        return len(self.costs) - 1


class _Point(NamedTuple):
    parameters: Array
    cost: float
    gradient: Array
    gap: float
    shift: float = 0.0
    cost_error: float = 0.0


@dataclass(frozen=True)
class _Objective:
    function: Function
    until: Callable[[Array], bool] | None

    def at(self, parameters: Array, shift: float, ceiling: float = math.inf) -> Any:
        returned = self.function(parameters)
        if not isinstance(returned, tuple) or len(returned) != 2:
            raise InputError(f"the function gave {returned!r:.60}; expected (cost, gradient)")
        cost, gradient = returned
        if not isinstance(cost, float):
            if np.size(cost) != 1:
                raise InputError(f"the cost has {np.size(cost)} entries; expected one number")
            cost = float(np.ravel(cost)[0])
        done = not cost < math.inf or (self.until is not None and self.until(parameters))
        return _Point(parameters, cost, np.ravel(gradient), 0.0 if done else 1.0)

    def first_shift(self, parameters: Array, target: float) -> float:
        return target


def descend(
    function: Function,
    start: ArrayLike,
    step: Any = "backtracking",
    setting: Setting | None = None,
    *,
    updates: int = 1000,
    until: Callable[[Array], bool] | None = None,
) -> Path:
    """Minimise a cost by gradient steps, and return the whole path.

    Parameters
    ----------
    function
        Takes a vector of parameters, and returns the cost and its gradient. An infinite cost
        ends the path, or is rejected by backtracking.
    step
        "backtracking", a constant size, or a safe rule by name or from `gs.safe`.
    setting
        What a safe rule assumes.
    updates, until
        The most steps to take, and a test of the parameters that ends the path sooner.

    Examples
    --------
    >>> descend(lambda x: (x @ x, 2 * x), [1.0], 0.25, updates=2).parameters.ravel()
    array([1.  , 0.5 , 0.25])
    """
    if not callable(function) or not (until is None or callable(until)):
        raise InputError("function and until must be functions of the parameters")
    objective, updates = _Objective(function, until), count("updates", updates, 0, 10**8)
    points = [objective.at(real_array("start", start).flatten(), 0.0)]
    if points[0].gradient.shape != points[0].parameters.shape:
        raise InputError(
            f"the gradient has {points[0].gradient.size} entries; expected as in start"
        )
    safe, method = None, Method[Any](directions.gradient, Backtracking())
    if not isinstance(step, str) or step != "backtracking":
        safe = Guaranteed(
            rule_for(step), setting, lambda x, t: Slope(x.gradient, 0.0, x.parameters, t)
        )
        if not isinstance(safe.rule, Constant) and not isinstance(setting, Setting):
            raise InputError("a safe rule needs its assumptions; give setting=gs.safe.Setting(...)")
        method = Method(deferred, safe)
    descent.descend(
        objective, points[0], method, tolerance=0.5, max_steps=updates, observe=points.append
    )
    parameters, costs = np.array([x.parameters for x in points]), np.array([x.cost for x in points])
    if safe is None:
        lengths = np.linalg.norm([x.gradient for x in points], axis=1)[:-1]
        sizes = np.linalg.norm(np.diff(parameters, axis=0), axis=1) / lengths
        promises = sizes * math.nan
    else:
        sizes, promises = np.array([x[1:] for x in safe.proposals], float).reshape(-1, 2).T
    with np.errstate(invalid="ignore"):
        broken = np.flatnonzero(-np.diff(costs) < promises - 1e-9 * np.abs(costs[:-1]))
    if len(broken):
        message = f"update {broken[0] + 1} gained less than it promised: the setting does not hold"
        warnings.warn(message, GainsmithWarning, stacklevel=2)
    return Path(
        parameters, costs, sizes, promises, points[-1].gap == 0.0 and bool(costs[-1] < math.inf)
    )

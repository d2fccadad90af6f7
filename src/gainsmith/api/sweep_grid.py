"""The cases of a sweep: each problem at each point of the grid, named by its whole content."""

import hashlib
import itertools
import json
import math
import warnings
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, get_args

from gainsmith import __version__
from gainsmith.errors import GainsmithWarning, InputError
from gainsmith.io.plain import plain
from gainsmith.io.problem_file import KNOWN, overridden, problem_from, require_known, values_of
from gainsmith.policies.families import Gaussian, Linear, Piecewise
from gainsmith.policies.structures import Structure
from gainsmith.problem.cost import H2, Cost
from gainsmith.problem.inputs import MAX_NUMBERS, declared_shape
from gainsmith.problem.plant import Stack

MAX_CASES = 100_000

Values = dict[str, Any]


def cases_of(
    problems: Mapping[str, Any], grid: Mapping[str, Sequence[Any]]
) -> Iterator[tuple[Values, str, Values]]:
    """Yield each case's settings, file name and values. A malformed one stops the sweep at once."""
    if not (isinstance(problems, Mapping) and problems):
        raise InputError(f"problems is {problems!r:.60}; expected a dict of problems by name")
    _require_grid(grid)
    if (total := len(problems) * math.prod(map(len, grid.values()))) > MAX_CASES:
        raise InputError(f"the sweep has {total:,} cases; the limit is {MAX_CASES:,}")
    for title, problem in problems.items():
        try:
            base = _values(problem)
        except InputError as error:
            raise InputError(f"{title}: {error}") from None
        if total * (size := math.prod(declared_shape(base.get("A")))) > MAX_NUMBERS:
            raise InputError(
                f"{title}: the sweep has {total:,} cases with {size:,} numbers in A; the limit on "
                f"their product is {MAX_NUMBERS:,}"
            )
        for point in itertools.product(*grid.values()):
            settings = dict(zip(grid, point, strict=True))
            try:
                values = _at(base, settings)
                name = _file_name(values)
            except InputError as error:
                at = ", ".join(f"{key}={plain(x, True)!s:.60}" for key, x in settings.items())
                raise InputError(f"{title}{', at ' * bool(at)}{at}: {error}") from None
            yield {"plant": title} | settings, name, values
        if ignored := ", ".join(repr(key) for key in base if key not in KNOWN):
            warnings.warn(f"{title}: ignoring {ignored:.200}", GainsmithWarning, stacklevel=3)


def _require_grid(grid: Any) -> None:
    if not isinstance(grid, Mapping):
        raise InputError(f"grid is {grid!r:.60}; expected a dict such as {{'R': [0.1, 1, 10]}}")
    for key, choices in grid.items():
        require_known(key)
        listed = isinstance(choices, Sequence) and not isinstance(choices, str | bytes)
        if not ((listed or getattr(choices, "ndim", 0) > 0) and len(choices)):
            raise InputError(f"the grid's {key} is {choices!r:.60}; expected a list of values")


def _values(problem: Any) -> Values:
    """Return a user's problem as the keys of a problem file."""
    if isinstance(problem, Mapping):
        return dict(problem)
    if not (isinstance(problem, tuple | list) and len(problem) in (2, 3)):
        raise InputError(
            f"the problem is {problem!r:.60}; expected (plant, cost), (plant, cost, structure), "
            "or a dict of a problem file's keys"
        )
    plant, cost, structure = (*problem, None)[:3]
    if not isinstance(cost, Cost | H2):
        raise InputError(f"cost is {cost!r:.60}; expected a gs.Cost or a gs.H2")
    if structure is not None and type(structure) not in (*get_args(Structure), Gaussian, Piecewise):
        raise InputError(f"structure is {structure!r:.60}; expected one such as gs.PID()")
    mean = getattr(structure, "mean", "linear")  # A problem file has no key for it.
    if not isinstance(mean, Linear) and mean not in ("affine", "linear"):
        raise InputError("a Gaussian policy has an exact cost only about a linear mean")
    return values_of(plant, cost, structure, {})


def _at(base: Values, settings: Values) -> Values:
    """Return the problem at a point of the grid, in one form however it was written."""
    if base.get("A") is not None and settings.keys() & {"num", "den"}:
        raise InputError("num and den would change nothing, as the problem has an A")
    plant, cost, structure, options, _ = problem_from(overridden(base, settings, lenient=True))
    if isinstance(plant, Stack) or getattr(cost, "stacked", False):
        raise InputError("a case is one design, not a stack; for many plants, give an objective")
    return values_of(plant, cost, structure, options)


def _file_name(values: Values) -> str:
    def refuse(value: Any) -> None:
        raise InputError(f"{value!r:.60} cannot be saved; expected numbers, words or lists")

    text = json.dumps([__version__, plain(values, lossless=True)], sort_keys=True, default=refuse)
    return f"{hashlib.sha256(text.encode()).hexdigest()[:24]}.json"

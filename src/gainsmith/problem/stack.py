"""Many plants of one shape, each to get a gain of its own."""

import math
from typing import Any

import numpy as np

from gainsmith.errors import InputError
from gainsmith.extras import optional
from gainsmith.problem.device import is_on_gpu
from gainsmith.problem.inputs import MAX_NUMBERS, check_shape, declared_shape, real_entries

MAX_STACK = 10**10
COUNTING = "counted by the first axis, or in a .mat file by the last"


def stacked(name: str, value: Any) -> Any:
    """Return a three-axis array as it is, so that one on disk or on a GPU stays there; else None.

    Its entries are checked plant by plant, when they are solved.
    """
    if len(shape := declared_shape(value)) != 3:
        return None
    check_shape(f"each {name}", shape[1:])
    if isinstance(value, list | tuple) and math.prod(shape) > MAX_NUMBERS:
        raise InputError(
            f"{name} is a list of shape {shape}; the limit is {MAX_NUMBERS:,} numbers. "
            "Give an array, which is not copied and may be on disk"
        )
    xp = optional("cupy") if is_on_gpu(value) else np
    try:
        array = value if isinstance(value, np.ndarray) else xp.asarray(value)
    except ValueError:
        return None
    if array.ndim != 3:
        return None
    if array.dtype.kind in "OU" and xp is np:  # Name the entry that is no number.
        array = real_entries(name, value).astype(np.float64)
    if array.dtype.kind not in "biuf" or not 0 < len(array) <= MAX_STACK or not array[0].size:
        raise InputError(
            f"{name} has shape {array.shape} and type {array.dtype}; expected a stack of from 1 "
            f"to {MAX_STACK:,} real matrices"
        )
    if xp is np and np.ma.is_masked(array):
        raise InputError(f"{name} has masked entries; expected a number in every entry")
    return array


def common_count(stacks: dict[str, Any]) -> int:
    """Return how many matrices each stack has."""
    counts = {name: len(stack) for name, stack in stacks.items()}
    if len(set(counts.values())) > 1:
        raise InputError(f"the numbers of plants differ: {counts}, {COUNTING}")
    return next(iter(counts.values()))

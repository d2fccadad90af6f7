"""The keywords of `design` that steer a solver, as the user gave them."""

from dataclasses import dataclass
from typing import Any


@dataclass(slots=True)
class Options:
    """See `design`."""

    start: Any
    method: str
    step: str
    max_steps: int | None
    starts: int | None
    seed: int
    progress: Any
    observe: Any = None
    executor: Any = None
    gpu: Any = None

"""Progress of a long design, as calls to a function or as a bar on stderr."""

import math
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any, NamedTuple

from gainsmith.errors import InputError
from gainsmith.optim.schedule import discount_of

_QUIET_SECONDS = 0.5
_CLOSED = 1e-6  # About the gap at which the solvers stop.


class Progress(NamedTuple):
    """Where a design stands: its present discount, and a rough share of the work that is done."""

    discount: float
    done: float


Report = Callable[[float, float], None]
"""Told the shift after a step; and the share that is done, or the gap that is left."""


@contextmanager
def reporting(progress: Any) -> Iterator[Report | None]:
    """Yield a function of the shift and the share that is done, or None if nobody listens."""
    if not callable(progress) and progress not in (True, False, None):
        raise InputError(f"progress is {progress!r:.60}; expected True, False or a function")
    with ExitStack() as stack:
        show = progress if callable(progress) else _Bar(stack)

        def report(shift: float, done: float) -> None:
            show(Progress(discount_of(max(shift, 0.0)), float(done)))

        yield report if progress else None


def annealing_progress(report: Report, target: float) -> Report:
    """Return a function of the shift and the stage's gap, which guesses the share that is done."""
    highest, done = target, 0.0

    def guess(shift: float, gap: float) -> None:
        nonlocal highest, done
        highest = max(highest, shift)
        if shift > target:
            done = max(done, 0.5 * (highest - shift) / (highest - target))
        else:
            closed = math.log(gap + 1e-300) / math.log(_CLOSED) if 0.0 <= gap < 1.0 else 0.0
            done = max(done, 0.5 + 0.5 * min(closed, 1.0))
        report(shift, done)

    return guess


class _Bar:
    """A bar that appears only once a run has proved to be long."""

    def __init__(self, stack: ExitStack) -> None:
        self._stack, self._due = stack, time.monotonic() + _QUIET_SECONDS
        self._bar: Any = None

    def __call__(self, progress: Progress) -> None:
        if time.monotonic() < self._due:
            return
        if self._bar is None:
            from rich import console
            from rich import progress as bars

            bar = bars.Progress(console=console.Console(stderr=True), transient=True)
            self._bar, self._task = self._stack.enter_context(bar), bar.add_task("", total=1.0)
        text = f"discount {progress.discount:<10.6g}" if progress.discount < 1.0 else ""
        self._bar.update(self._task, completed=progress.done, description=text)

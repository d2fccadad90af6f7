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


@contextmanager
def reporting(progress: Any, target: float) -> Iterator[Callable[[float, float], None] | None]:
    """Yield a function of the shift and the stage's gap, or None if nobody listens."""
    if not callable(progress) and progress not in (True, False, None):
        raise InputError(f"progress is {progress!r:.60}; expected True, False or a function")
    highest, done = target, 0.0

    def report(shift: float, gap: float) -> None:
        nonlocal highest, done
        nearness = min(math.log(gap + 1e-300) / math.log(_CLOSED), 1.0) if 0.0 <= gap < 1.0 else 0.0
        highest = max(highest, shift)
        annealed = 1.0 if shift <= target else (highest - shift) / (highest - target)
        done = max(done, 0.5 * annealed + (0.5 * nearness if shift <= target else 0.0))
        show(Progress(discount_of(shift), float(done)))

    with ExitStack() as stack:
        show = progress if callable(progress) else _Bar(stack)
        yield report if progress else None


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
        text = f"discount {progress.discount:<10.6g}"
        self._bar.update(self._task, completed=progress.done, description=text)

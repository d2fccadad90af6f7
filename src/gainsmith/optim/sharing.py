"""Sharing jobs out to any executor."""

import pickle
from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import (
    FIRST_COMPLETED,
    BrokenExecutor,
    CancelledError,
    Executor,
    Future,
    wait,
)
from typing import Any, TypeVar

from gainsmith.errors import InputError, NotFoundError

T = TypeVar("T")

_AHEAD = 64  # Jobs in flight, which bounds the memory that their data take.
_MOST_RUNNING = 256


def valid_executor(executor: Any) -> Executor | None:
    """Return a user's executor. A Dask client gives its own."""
    if hasattr(executor, "get_executor"):
        return executor.get_executor(pure=False)
    if executor is not None and not isinstance(executor, Executor):
        raise InputError(
            f"executor is {executor!r:.60}; expected a concurrent.futures.Executor or a Dask client"
        )
    return executor


def in_order(
    executor: Executor | None, function: Callable[..., T], jobs: Iterable[tuple[Any, ...]]
) -> Generator[T, None, None]:
    """Yield the function's value for each job's arguments. With no executor, work them out here."""
    if executor is None:
        yield from (function(*job) for job in jobs)
        return
    pending: deque[Future[T]] = deque()
    try:
        for job in jobs:
            pending.append(executor.submit(function, *job))
            if len(pending) >= _AHEAD:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    except Exception as error:
        if _is_loss(error):
            raise NotFoundError(f"the executor lost a worker: {error!r:.200}") from error
        if _is_refusal_to_copy(error):
            cause = error.__cause__ if isinstance(error.__cause__, TypeError) else error  # Dask's.
            raise InputError(
                f"the work cannot be copied to a worker ({cause!s:.200}); "
                "define functions at the top of a module, and keep locks and open files out of them"
            ) from error
        raise
    finally:
        for future in pending:
            future.cancel()


def as_they_end(
    executor: Executor | None, function: Callable[[Any], T], jobs: Iterable[tuple[str, Any]]
) -> Generator[tuple[str, T | BaseException], None, None]:
    """Yield each named job's value, or what it or its worker raised. No job stops another."""
    waiting, running = iter(jobs), dict[Future[T], str]()
    try:
        while True:
            for name, job in waiting:
                outcome: T | BaseException
                try:
                    if executor is not None:
                        running[executor.submit(function, job)] = name
                        if len(running) >= _MOST_RUNNING:
                            break
                        continue
                    outcome = function(job)
                except Exception as error:  # A pool that has lost a worker takes no more jobs.
                    outcome = error
                yield name, outcome
            if not running:
                return
            for future in wait(running, return_when=FIRST_COMPLETED).done:
                failure = CancelledError() if future.cancelled() else future.exception()
                yield running.pop(future), future.result() if failure is None else failure
    finally:
        for future in running:
            future.cancel()


def _is_loss(error: Exception) -> bool:
    """Dask's error is known by its name, since Dask is optional."""
    return isinstance(error, BrokenExecutor | CancelledError) or (
        type(error).__name__ == "KilledWorker"
    )


def _is_refusal_to_copy(error: Exception) -> bool:
    """Pickle has no one type of error for what it cannot take."""
    return isinstance(error, pickle.PicklingError) or (
        isinstance(error, AttributeError | TypeError)
        and any(x in str(error) for x in ("pickle", "local object", "Could not serialize"))
    )

"""Sharing jobs out to any executor, with results in the order of the jobs."""

import pickle
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import BrokenExecutor, Executor, Future
from typing import Any, TypeVar

from gainsmith.errors import InputError, NotFoundError

T = TypeVar("T")

_AHEAD = 64  # Jobs in flight, which bounds the memory that their data take.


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
) -> Iterator[T]:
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
    except BrokenExecutor as error:
        raise NotFoundError(f"the executor lost a worker: {error}") from error
    except (pickle.PicklingError, AttributeError, TypeError) as error:
        if "pickle" not in f"{error!r}".lower():
            raise
        raise InputError(
            f"the work cannot be sent to another process ({error}); define functions at the top "
            "of a module, or use Dask"
        ) from error
    finally:
        for future in pending:
            future.cancel()

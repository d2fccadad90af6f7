"""Designing a stack: cutting it into chunks, sharing them out, and reporting what failed."""

from collections.abc import Iterator
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial
from os import PathLike
from os.path import exists
from pathlib import Path
from typing import Any

import numpy as np
from numba import config

from gainsmith.api import stack_chunk
from gainsmith.api.gpu_design import within_memory
from gainsmith.api.stack_chunk import Chunk
from gainsmith.api.stack_kernel import MAX_STATES
from gainsmith.api.stack_result import ARRAYS, StackResult, Status
from gainsmith.errors import InfeasibleError, InputError, NotFoundError
from gainsmith.io.progress import reporting
from gainsmith.io.writing import Place, make_folder
from gainsmith.optim.sharing import in_order
from gainsmith.problem.cost import Cost
from gainsmith.problem.device import Gpu, is_on_gpu, on_host
from gainsmith.problem.inputs import MAX_ENTRY, choice, count
from gainsmith.problem.plant import Plant
from gainsmith.problem.regulator import frozen, regulator
from gainsmith.problem.stack import common_count

SPECIALISED_FROM = 1000
"""Plants, from which a solver is compiled for the stack's shape."""
_IN_TURN_UP_TO = 64  # States or inputs. Beyond, the single-plant solver is the quicker.
_CHUNK_NUMBERS, _GPU_CHUNK_NUMBERS = (3200, 2**19), 2**25
_MAX_MESSAGES, _MAX_LISTED = 1000, 10
_ADVICE = (
    ". The error's best has the others, and best.failed lists these; on_failure='return' returns it"
)


def design_stack(
    plant: Any,
    cost: Cost,
    discount: float,
    on_failure: str,
    out: Place | None,
    threads: int | None,
    executor: Executor | None,
    progress: Any,
    gpu: Gpu | None,
) -> StackResult:
    """Return a gain for each plant. Chunks are the same however they are shared out."""
    raises = choice("on_failure", on_failure, ("raise", "return")) == "raise"
    if threads is not None and executor is not None:
        raise InputError("give threads or executor, not both; an executor has its own workers")
    if gpu is not None:
        if threads is not None or executor is not None:
            raise InputError("threads and executor are for device='cpu'")
        threads = 1
    threads = config.NUMBA_NUM_THREADS if threads is None else count("threads", threads, 1, 1024)
    given = {"A": plant.A, "B": plant.B} | {x: getattr(cost, x) for x in ("Q", "R", "N", "initial")}
    given = {name: value for name, value in given.items() if value is not None}
    stacks = {name: value for name, value in given.items() if value.ndim == 3}
    resident = [name for name, value in stacks.items() if is_on_gpu(value)]
    if resident and gpu is None:
        raise InputError(f"{resident[0]} is on a GPU; pass device='cuda', or copy it to the host")
    total, (n, m) = common_count(stacks), plant.B.shape[-2:]
    # Stand-ins of the same shapes let the single-plant checks judge all that is shared.
    blanks = given | {name: np.eye(*value.shape[1:]) for name, value in stacks.items()}
    single = Plant(
        blanks.pop("A"), blanks.pop("B"), dt=plant.dt, states=plant.states, inputs=plant.inputs
    )
    template = regulator(single, Cost(**blanks), discount)
    shared = zip(
        ("A", "B", "Q", "R", "N", "initial"), (*template[:5], template.second_moment), strict=True
    )
    parts = [stacks.get(name, matrix[None]) for name, matrix in shared]
    for name, stack in stacks.items():
        if stack.shape[1:] != (shape := getattr(template, name).shape):
            raise InputError(f"{name} has shape {stack.shape}; expected {(total, *shape)}")
    specialised = total >= SPECIALISED_FROM and max(n, m) <= MAX_STATES
    quick = gpu is not None or max(n, m) <= _IN_TURN_UP_TO
    size = _chunk_size(total, (n + m) ** 2, gpu is not None)
    xp = gpu.xp if gpu is not None and resident and out is None else np
    in_place = executor is None and (gpu is None or xp is not np)

    def jobs() -> Iterator[tuple[Any, ...]]:
        for first in range(0, total, size):
            own = tuple(x if len(x) == 1 else x[first : first + size] for x in parts)
            own = tuple(x if is_on_gpu(x) else np.asarray(x) for x in own)
            scale = _units(own, template) if quick else None
            chunk = Chunk(
                own, frozenset(stacks), min(size, total - first), template, scale, specialised, gpu
            )
            yield chunk, tuple(x[first : first + size] for x in arrays) if in_place else None

    messages: dict[int, str] = {}
    with ExitStack() as stack:
        show = stack.enter_context(reporting(progress))
        arrays = _result_arrays(total, n, m, xp, out)
        if gpu is not None:
            stack.enter_context(within_memory())
        pool = executor or (
            stack.enter_context(ThreadPoolExecutor(threads)) if threads > 1 else None
        )
        for index, (found, causes) in enumerate(in_order(pool, stack_chunk.solve, jobs())):
            for array, part in () if in_place else zip(arrays, found, strict=True):
                array[index * size : (index + 1) * size] = on_host(part)
            room = _MAX_MESSAGES - len(messages)
            messages |= {index * size + own: text for own, text in list(causes.items())[:room]}
            if show is not None:
                show(template.shift, min((index + 1) * size / total, 1.0))
    K, P, costs, gaps, stable, status = arrays
    result = StackResult(
        K, P, costs, gaps, stable, status, messages, plant.dt, template.discount, given
    )
    if messages and raises:
        raise failure(result, _ADVICE)
    return result


def _chunk_size(total: int, numbers: int, on_gpu: bool) -> int:
    """Return how many plants, of about so many numbers each, go in a chunk."""
    if on_gpu:
        return max(1, _GPU_CHUNK_NUMBERS // numbers)
    fewest, most = (limit // numbers for limit in _CHUNK_NUMBERS)
    return 8 * max(1, min(max(total // 16, fewest), most) // 8)


def _units(parts: tuple[Any, ...], template: Any) -> Any:
    """Return units for a chunk, from the typical size of each entry."""
    typical = {}
    for name, part in zip("ABQR", parts, strict=False):
        sizes = np.abs(on_host(part[:: 1 + len(part) // 9]).astype(float))
        typical[name] = frozen(np.median(np.where(sizes <= MAX_ENTRY, sizes, 0.0), axis=0))
    return template._replace(**typical).units().scale


def _result_arrays(total: int, n: int, m: int, xp: Any, out: Place | None) -> tuple[Any, ...]:
    """Return the result's arrays, with every plant unsolved until its chunk says otherwise."""
    if not isinstance(out, str | PathLike | None):
        raise InputError(f"out is {out!r:.60}; expected the path of a folder")
    for name in () if out is None else ARRAYS:
        if exists(path := Path(out or "", f"{name}.npy")):
            raise InputError(f"{path} exists; give out a folder with no earlier result")
    arrays = stack_chunk.empty_arrays(total, n, m, partial(_array, xp, out))
    arrays[-1][:] = int(Status.NOT_FOUND)
    return arrays


def _array(xp: Any, out: Place | None, name: str, shape: tuple[int, ...], kind: Any) -> Any:
    try:
        if out is None:
            return xp.empty(shape, kind)
        return np.lib.format.open_memmap(make_folder(out) / f"{name}.npy", "w+", kind, shape)
    except OSError as error:
        raise InputError(f"{out} cannot be written: {error.strerror}") from None
    except MemoryError:
        raise InputError(f"{name} does not fit in memory; give out, a folder for it") from None


def failure(result: StackResult, advice: str = "") -> InputError | InfeasibleError | NotFoundError:
    """Return the error for a stack's failures. It carries the result as `best`."""
    failed, kinds = result.failed, set(np.unique(on_host(result.status)).tolist()) - {Status.SOLVED}
    listed = ", ".join(map(str, failed[:_MAX_LISTED])) + ", ..." * (len(failed) > _MAX_LISTED)
    message = (
        f"{len(failed):,} of {len(result):,} plants failed, at index {listed}. In plant "
        f"{failed[0]}, {result.messages[int(failed[0])]}{advice}"
    )
    if Status.INVALID in kinds:
        return InputError(message, result)
    return (InfeasibleError if kinds == {Status.INFEASIBLE} else NotFoundError)(message, result)

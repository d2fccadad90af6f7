"""The GPU, and arrays that live on it."""

from collections.abc import Callable
from functools import partial
from importlib import import_module
from typing import Any, NamedTuple

from gainsmith.errors import InputError
from gainsmith.extras import optional


class Gpu(NamedTuple):
    """CuPy, Numba's CUDA compiler, a wait for all queued work, and a context for factorisations.

    Outside that context, CuPy does not report one that fails.
    """

    xp: Any
    cuda: Any
    wait: Callable[[], None]
    raising: Callable[[], Any]


def open_gpu() -> Gpu:
    """Return the current CUDA device's libraries, or say what is missing."""
    cupy = optional("cupy")
    optional("numba_cuda")  # It takes the place of `numba.cuda`.
    try:
        cupy.cuda.runtime.getDeviceCount()
    except RuntimeError as error:
        raise InputError(
            f"device is 'cuda', but no GPU answers ({error}); it takes an NVIDIA GPU with a "
            "driver for CUDA 12 or later installed. Or use device='cpu'"
        ) from None
    raising = partial(import_module("cupyx").errstate, linalg="raise")
    return Gpu(cupy, import_module("numba.cuda"), cupy.cuda.runtime.deviceSynchronize, raising)


def is_on_gpu(value: Any) -> bool:
    """Return whether this is a GPU array of CuPy, PyTorch, JAX, Numba or the like."""
    try:
        return hasattr(value, "__cuda_array_interface__")
    except (RuntimeError, TypeError) as error:  # PyTorch, of a tensor that tracks gradients.
        raise InputError(f"a GPU array cannot be read: {error}") from None


def on_host(value: Any) -> Any:
    """Return a copy of a GPU array in the host's memory, and anything else as it is."""
    return optional("cupy").asarray(value).get() if is_on_gpu(value) else value

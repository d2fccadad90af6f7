"""The optional packages, which load on first use."""

from importlib import import_module
from typing import Any

from gainsmith.errors import InputError

_CUDA = '"cupy-cuda12x[ctk]" "numba-cuda[cu12]<0.31" "numpy<2.5"'
_EXTRAS = {
    "control": ("python-control", "control", "control"),
    "cupy": ("CuPy", _CUDA, "cuda"),
    "distributed": ("Dask", "distributed", "cluster"),
    "gymnasium": ("Gymnasium", "gymnasium", "gym"),
    "h5py": ("h5py", "h5py", "matlab"),
    "matplotlib": ("Matplotlib", "matplotlib", "plot"),
    "numba_cuda": ("Numba-CUDA", _CUDA, "cuda"),
}


def optional(module: str, advice: str = "") -> Any:
    """Return a module that an extra provides, or say how to install it."""
    try:
        return import_module(module)
    except ImportError as error:
        package = module.partition(".")[0]
        name, requirement, extra = _EXTRAS[package]
        absent = (error.name or "").partition(".")[0] == package
        cause = "is not installed" if absent else f"does not load ({error})"
        remedy = f"add it with `pip install {requirement}`, or the `{extra}` extra"
        raise InputError(f"{name} {cause}; {remedy}{advice}") from None

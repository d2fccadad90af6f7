"""MATLAB's .mat files: SciPy reads them up to v7, and h5py reads v7.3."""

import warnings
from collections.abc import Callable, Collection
from pathlib import Path
from typing import Any

import numpy as np
from scipy import io, sparse

from gainsmith.errors import InputError
from gainsmith.extras import optional
from gainsmith.problem.inputs import MAX_SIZE


class Unreadable:
    """A variable that holds an object, such as an `ss` model, which only MATLAB can open."""


def read_mat(path: Path, wanted: Collection[str], limit: Callable[[int], None]) -> dict[str, Any]:
    """Return the wanted variables and any structs, as Python holds them; None for the others."""
    try:
        with path.open("rb") as file, warnings.catch_warnings(action="ignore"):
            if io.matlab.matfile_version(file)[0] == 2:
                return _read_hdf5(file, wanted, limit)
            return _read_classic(file, wanted, limit)
    except InputError:
        raise
    except Exception as error:  # Both readers raise many kinds on a damaged file.
        if getattr(error, "errno", None) and not isinstance(error, EOFError):
            raise
        raise InputError(
            f"not a whole MATLAB file ({error or type(error).__name__}); "
            "in MATLAB or Octave, use save -v7"
        ) from None


def _read_classic(
    file: Any, wanted: Collection[str], limit: Callable[[int], None]
) -> dict[str, Any]:
    try:
        listing = io.whosmat(file)
        names = [
            name for name, _, kind in listing if name in wanted or kind in ("struct", "object")
        ]
        limit(sum(8 * int(np.prod(x[1])) for x in listing if x[0] in names and x[2] != "sparse"))
    except TypeError:  # SciPy cannot list a file that holds an object of a modern class.
        listing, names = [], None
    values: dict[str, Any] = {name: None for name, _, _ in listing}
    for name, value in io.loadmat(file, variable_names=names).items():
        if not name.startswith("__"):
            values[name] = _from_scipy(value)
    return values


def _from_scipy(value: Any) -> Any:
    if isinstance(value, io.matlab.MatlabOpaque | io.matlab.MatlabObject):
        return Unreadable()
    if sparse.issparse(value):
        return value
    if not isinstance(value, np.ndarray) or isinstance(value, io.matlab.MatlabFunction):
        return None
    if value.dtype.names:
        if value.size == 1:
            return {x: _from_scipy(value.flat[0][x]) for x in value.dtype.names}
        return [dict.fromkeys(value.dtype.names)] if "A" in value.dtype.names else None
    if value.dtype.kind == "O":
        return [_from_scipy(item) for item in value.ravel("F")]
    if value.dtype.kind == "U":
        texts = [str(text).rstrip() for text in value.flat]
        return texts[0] if len(texts) == 1 else texts or ""
    return _numbers(value)


def _numbers(array: Any) -> Any:
    """MATLAB has no scalars, writes [] for nothing, and stacks matrices on the last axis."""
    if array.size <= 1:
        return array.item() if array.size else None
    return np.moveaxis(array, -1, 0) if array.ndim == 3 else array


def _read_hdf5(file: Any, wanted: Collection[str], limit: Callable[[int], None]) -> dict[str, Any]:
    h5py = optional("h5py", ". A v7.3 file needs it; or save with -v7")

    def child(group: Any, name: str) -> Any:
        if not isinstance(group.get(name, getlink=True), h5py.HardLink):
            raise InputError(f"{name} is a link, which MATLAB does not write")
        return group[name]

    def data(node: Any) -> Any:
        if node.external or node.is_virtual:
            raise InputError(f"{node.name} is stored in another file, which MATLAB does not do")
        limit(node.nbytes)
        array = node[()]
        return array["real"] + 1j * array["imag"] if array.dtype.names else array

    def convert(node: Any, depth: int) -> Any:
        kind = np.bytes_(node.attrs.get("MATLAB_class", b"")).decode()
        if "MATLAB_object_decode" in node.attrs:
            return Unreadable() if kind != "function_handle" else None
        if "MATLAB_sparse" in node.attrs:
            parts: list[Any] = [
                data(child(node, x)) if x in node else [] for x in ("data", "ir", "jc")
            ]
            shape = min(int(node.attrs["MATLAB_sparse"]), MAX_SIZE + 1), len(parts[2]) - 1
            matrix = sparse.csc_array((parts[0], *(np.asarray(x, int) for x in parts[1:])), shape)
            matrix.check_format()
            return matrix
        if depth > 3 or node.attrs.get("MATLAB_empty"):
            return None
        if isinstance(node, h5py.Group):
            return {x: convert(child(node, x), depth + 1) for x in node if x in wanted}
        array = data(node).T  # HDF5 lists the axes in reverse.
        if kind == "cell":
            return [convert(node.file[reference], depth + 1) for reference in array.ravel("F")]
        if kind == "char":
            texts = [row.astype("<u2").tobytes().decode("utf-16-le").rstrip() for row in array]
            return texts[0] if len(texts) == 1 else texts
        return _numbers(array)

    with h5py.File(file, "r") as root:
        nodes = {name: child(root, name) for name in root if not name.startswith("#")}
        return {
            name: convert(node, 0)
            if name in wanted
            or isinstance(node, h5py.Group)
            or "MATLAB_object_decode" in node.attrs
            else None
            for name, node in nodes.items()
        }

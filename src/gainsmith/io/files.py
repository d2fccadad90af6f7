"""Reading a problem file into named values."""

import json
import zipfile
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from gainsmith.errors import InputError

MAX_BYTES = 2**32


def read_values(path: Path) -> dict[str, Any]:
    """Return what a file holds, by name. Nothing in it is unpickled or run."""
    reader = _READERS.get(path.suffix.lower())
    try:
        size = path.stat().st_size
        if reader is None:
            raise InputError(f"the file's type is unknown; expected {' or '.join(_READERS)}")
        if not size:
            raise InputError("the file is empty")
        _limit(size)
        return reader(path)
    except OSError as error:
        raise InputError(f"cannot be read: {error.strerror or error}") from None


def _limit(size: int) -> None:
    if size > MAX_BYTES:
        raise InputError(
            f"the file holds {size / 2**30:.1f} GiB; the limit is {MAX_BYTES >> 30} GiB"
        )


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    values: dict[str, Any] = {}
    for key, value in pairs:
        if key in values:
            raise InputError(f"the key {key!r} appears twice; keep one")
        values[key] = value
    return values


def _read_json(path: Path) -> dict[str, Any]:
    try:
        values = json.loads(path.read_bytes(), object_pairs_hook=_without_repeats)
    except InputError:
        raise
    except UnicodeDecodeError as error:
        raise InputError(f"byte {error.start} is not valid text; save the file as UTF-8") from None
    except (ValueError, RecursionError) as error:
        raise InputError(f"not valid JSON: {error}") from None
    if not isinstance(values, dict):
        raise InputError('expected one JSON object, such as {"A": ..., "B": ...}')
    return values


def _read_npz(path: Path) -> dict[str, Any]:
    values, key = {}, "the archive"
    try:
        with zipfile.ZipFile(path) as archive:
            _limit(sum(member.file_size for member in archive.infolist()))
            for name in archive.namelist():
                key = name.removesuffix(".npy")
                with archive.open(name) as member:
                    array = np.lib.format.read_array(member, allow_pickle=False)
                values[key] = array.tolist() if array.dtype.kind == "U" or not array.ndim else array
    except InputError:
        raise
    except (
        ValueError,
        EOFError,
        MemoryError,
        RuntimeError,
        zipfile.BadZipFile,
        zlib.error,
    ) as error:
        raise InputError(
            f"{key} cannot be read ({error}); expected plain arrays, saved by numpy.savez"
        ) from None
    return values


_READERS: dict[str, Callable[[Path], dict[str, Any]]] = {".json": _read_json, ".npz": _read_npz}

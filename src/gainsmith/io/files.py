"""Reading a problem file into named values."""

import json
import os
import tomllib
import zipfile
import zlib
from collections.abc import Callable, Collection
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from gainsmith.errors import InputError

MAX_BYTES = 2**32


def read_values(path: Path, wanted: Collection[str] = ()) -> dict[str, Any]:
    """Return what a file holds, by name. Nothing in it is unpickled or run.

    Of a MATLAB workspace, only the `wanted` variables are read.
    """
    readers: dict[str, Callable[[Path], dict[str, Any]]] = {
        ".json": _read_json,
        ".toml": _read_toml,
        ".npz": partial(_read_npz, wanted=wanted),
        ".mat": partial(_read_mat, wanted=wanted),
    }
    checked_size(path)
    if (reader := readers.get(path.suffix.lower())) is None:
        raise InputError(
            f"the file's type is unknown; expected {', '.join(readers)}. "
            "A CSV file holds one matrix, and goes after an option such as --A"
        )
    try:
        return reader(path)
    except OSError as error:
        raise InputError(f"cannot be read: {error.strerror or error}") from None


def checked_size(path: Path) -> None:
    """Refuse a file that is missing, empty or too large."""
    if os.path.isdir(path):
        raise InputError("this is a folder; expected a file. Read a stack's .npy files with NumPy")
    try:
        with path.open("rb") as file:
            size = os.fstat(file.fileno()).st_size
    except OSError as error:
        raise InputError(f"cannot be read: {error.strerror or error}") from None
    if not size:
        raise InputError("the file is empty")
    _limit(size)


def _read_mat(path: Path, wanted: Collection[str]) -> dict[str, Any]:
    from gainsmith.io.matlab import read_mat

    return read_mat(path, wanted, _limit)


def _read_toml(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(path.read_text("utf-8-sig"))
    except UnicodeDecodeError as error:
        raise InputError(f"byte {error.start} is not valid text; save the file as UTF-8") from None
    except (ValueError, RecursionError) as error:
        raise InputError(f"not valid TOML: {error}") from None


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


def _read_npz(path: Path, wanted: Collection[str]) -> dict[str, Any]:
    values, key = {}, "the archive"
    try:
        with zipfile.ZipFile(path) as archive:
            _limit(sum(member.file_size for member in archive.infolist()))
            for name in archive.namelist():
                key = name.removesuffix(".npy")
                with archive.open(name) as member:
                    try:
                        array = np.lib.format.read_array(member, allow_pickle=False)
                    except ValueError:
                        if key in wanted or not wanted:
                            raise
                        array = np.array("unread")  # Such as a pickled dict of notes.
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
            f"{key} cannot be read ({error}); expected whole, plain arrays from numpy.savez"
        ) from None
    return values

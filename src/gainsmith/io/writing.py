"""Writing a file so that a failure leaves the earlier one whole."""

import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from gainsmith.errors import InputError

FORMAT_VERSION = 1
"""Of every saved result."""

Place = str | os.PathLike[str]


@contextmanager
def replacing(place: Place) -> Iterator[BinaryIO]:
    """Yield a new file, which takes this one's place once it is complete."""
    path = Path(place).resolve()
    draft = path.with_name(f".{path.name[:80]}.{secrets.token_hex(4)}.part")
    try:
        if path.exists() and not path.is_file():
            raise InputError(f"{place} cannot be written: it is not a plain file")
        try:
            with draft.open("xb") as file:
                if path.exists():
                    shutil.copymode(path, draft)
                yield file
                file.flush()
                os.fsync(file.fileno())
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)
    except OSError as error:
        raise InputError(f"{place} cannot be written: {error.strerror or error}") from None


def write_text(place: Place, text: str) -> None:
    """Write UTF-8 text."""
    with replacing(place) as file:
        file.write(text.encode("utf-8", "backslashreplace"))


def make_folder(place: Place) -> Path:
    """Return a folder, made with its parents if need be."""
    try:
        (path := Path(place)).mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"{place} cannot be written: {error.strerror}") from None
    return path

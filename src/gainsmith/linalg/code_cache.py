"""The cache of compiled code on disk."""

import hashlib
import pickle
import sys
import uuid
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import numba
import numpy as np
from numba.core import caching, serialize
from numba.core.runtime import rtsys

from gainsmith.linalg.fortran import register_routines

_PACKAGE = Path(__file__).parent.parent
_SHARED_SOURCE = ("arrays.py", "linalg/*.py", "optim/schedule.py")
_ALSO_CALLS = {"sampled": ("policies",), "api": ("exact", "certify")}

register_routines()  # Cached code calls them too.


@cache
def source_digest(layer: str) -> str:
    """Return a digest of all the source that a layer's compiled code may call."""
    shared = [path for pattern in _SHARED_SOURCE for path in sorted(_PACKAGE.glob(pattern))]
    own = [
        path
        for folder in (layer, *_ALSO_CALLS.get(layer, ()))
        for path in sorted((_PACKAGE / folder).glob("*.py"))
        if b"linalg.jit" in path.read_bytes()
    ]
    return hashlib.sha256(b"".join(path.read_bytes() for path in shared + own)).hexdigest()[:12]


def cache_for(function: Callable[..., Any]) -> Any:
    """Return what keeps a function's compiled code."""
    try:
        return _Cache(function)
    except RuntimeError:  # Numba found no folder that it can write.
        return _NoCache()


@cache
def _say_once(text: str) -> None:
    print(f"gainsmith: {text}.", file=sys.stderr)


def _say_uncached(cause: str) -> None:
    _say_once(f"compiled code cannot be cached ({cause}); set NUMBA_CACHE_DIR to a writable folder")


class _NoCache(caching.NullCache):
    """Leaves each process to compile for itself."""

    def load_overload(self, signature: Any, context: Any) -> None:
        _say_uncached("no folder is writable")


class _Cache(caching.FunctionCache):
    """Numba's choice of folder, with files of our own. A failure costs only a compile."""

    def __init__(self, function: Callable[..., Any]) -> None:
        digest = source_digest(function.__module__.split(".")[1])
        # Numba names code after the function, and watches only its file, not those it calls.
        function.__qualname__ = f"{function.__name__}_{digest}"
        super().__init__(function)
        self._cache_file = _Files(Path(self.cache_path), function, digest)

    def load_overload(self, signature: Any, context: Any) -> Any:
        rtsys.initialize(context)  # Numba would import its whole compiler: a fifth of a short run.
        loaded = self._load_overload(signature, context)
        if loaded is None:
            _say_once("the first run compiles; later runs use the cache")
        return loaded

    def save_overload(self, signature: Any, compiled: Any) -> None:
        try:
            super().save_overload(signature, compiled)
        except OSError as error:
            _say_uncached(error.strerror or str(error))


class _Files:
    """One file for each signature, named by what was compiled and led by a checksum.

    Numba numbers its files in an index that it does not lock. Two processes can give one number to
    different signatures, and every later process then runs the wrong code.
    """

    def __init__(self, folder: Path, function: Callable[..., Any], digest: str) -> None:
        self.folder, self.function, self.suffix = folder, function, f".{digest}.jit"

    def path(self, key: Any) -> Path:
        versions = sys.version, numba.__version__, np.__version__
        identity = repr((self.function.__module__, self.function.__qualname__, key, versions))
        name = hashlib.sha256(identity.encode()).hexdigest()[:24]
        return self.folder / f"{self.function.__name__}.{name}{self.suffix}"

    def load(self, key: Any) -> Any:
        try:
            content = self.path(key).read_bytes()
        except OSError:
            return None
        checksum, payload = content[:32], content[32:]
        if hashlib.sha256(payload).digest() != checksum:
            return None
        saved_key, code = pickle.loads(payload)
        return code if saved_key == key else None  # Two types may print alike.

    def save(self, key: Any, code: Any) -> None:
        # A folder serves one folder of source, so any other digest there is out of date.
        for path in self.folder.glob("*.jit"):
            if not path.name.endswith(self.suffix):
                with suppress(OSError):
                    path.unlink()
        payload = serialize.dumps((key, code))
        partial = self.folder / f"{uuid.uuid4().hex}{self.suffix}"
        try:
            partial.write_bytes(hashlib.sha256(payload).digest() + payload)
            partial.replace(self.path(key))
        finally:
            partial.unlink(missing_ok=True)

"""Whatever happens to the cache of compiled code, the answer is right."""

import errno
import os
import types
from pathlib import Path

import numba
import numpy as np
import pytest
from numba.core import caching

from gainsmith.linalg import code_cache, jit

FLOATS, INTEGERS = np.array([0.5, 2.0]), np.array([3, 4])


def add(x):
    return x[0] + x[1]


def restarted():
    """Return `add` as a new process finds it: with nothing compiled in memory."""
    function = types.FunctionType(add.__code__, globals())
    function.__module__ = jit.__name__
    return jit.entry(function)


def compiles(x):
    function = restarted()
    assert function(x) == add(x)
    return bool(function.stats.cache_misses)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))
    code_cache._say_once.cache_clear()
    return Path(restarted().stats.cache_path)


def test_processes_that_save_different_signatures_at_once_lose_neither(folder, tmp_path):
    assert compiles(FLOATS)
    aside = folder.rename(tmp_path / "aside")  # Neither process sees the other's files.
    assert compiles(INTEGERS)
    for path in aside.iterdir():
        path.replace(folder / path.name)
    assert not compiles(FLOATS)
    assert not compiles(INTEGERS)


def test_the_code_of_another_signature_is_never_run(folder):
    assert compiles(FLOATS)
    (first,) = folder.iterdir()
    assert compiles(INTEGERS)
    (second,) = set(folder.iterdir()) - {first}
    second.replace(first)
    assert compiles(FLOATS)


@pytest.mark.parametrize(
    "damage",
    [lambda x: b"", lambda x: x[: len(x) // 2], lambda x: x[:600] + bytes(200) + x[800:]],
    ids=["empty", "truncated", "zeroed"],
)
def test_a_damaged_file_is_replaced(folder, damage):
    assert compiles(FLOATS)
    for path in folder.iterdir():
        path.write_bytes(damage(path.read_bytes()))
    assert compiles(FLOATS)
    assert not compiles(FLOATS)


def test_a_full_disk_costs_only_a_compile(folder, monkeypatch, capsys):
    def fill(path, content):
        path.touch()
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(Path, "write_bytes", fill)
    assert compiles(FLOATS)
    assert compiles(FLOATS)
    assert capsys.readouterr().err.count(os.strerror(errno.ENOSPC)) == 1
    assert not list(folder.iterdir())


def test_with_no_writable_folder_no_cache_is_promised(monkeypatch, capsys):
    monkeypatch.setattr(caching.CacheImpl, "_locator_classes", [])
    assert compiles(FLOATS)
    assert compiles(FLOATS)
    (notice,) = capsys.readouterr().err.splitlines()
    assert "set NUMBA_CACHE_DIR" in notice


def test_new_source_compiles_again_and_removes_only_the_old_code(folder, monkeypatch):
    assert compiles(FLOATS)
    (old,) = folder.iterdir()
    (bytecode := folder / "example.pyc").touch()
    monkeypatch.setattr(code_cache, "source_digest", lambda layer: "edited")
    assert compiles(FLOATS)
    assert (old.exists(), bytecode.exists()) == (False, True)


@pytest.mark.parametrize("package", [numba, np])
def test_environments_that_share_a_checkout_each_keep_their_code(package):
    assert compiles(FLOATS)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(package, "__version__", f"{package.__version__}.post1")
        assert compiles(FLOATS)
    assert not compiles(FLOATS)

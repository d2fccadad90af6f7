"""What the keys of a log file mean."""

from inspect import signature
from pathlib import Path

from gainsmith.errors import InputError
from gainsmith.io.files import read_values
from gainsmith.sampled.transitions import Log

_KEYS = tuple(signature(Log).parameters)
_REQUIRED = _KEYS[:3]


def read_log(path: Path) -> tuple[Log, list[str]]:
    """Return the log that a file holds, and the keys that mean nothing."""
    values = read_values(path, [*_KEYS, "terminals"])
    if "terminals" in values:  # The name that offline data sets use.
        values.setdefault("terminated", values.pop("terminals"))
    if missing := [key for key in _REQUIRED if key not in values]:
        raise InputError(
            f"{', '.join(missing)} missing; a log holds {', '.join(_REQUIRED)} and costs or "
            f"rewards, but this has {', '.join(map(repr, values)):.200}"
        )
    log = Log(**{key: value for key, value in values.items() if key in _KEYS})
    return log, [key for key in values if key not in _KEYS]

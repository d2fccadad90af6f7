"""The three errors, and the warning, that gainsmith raises."""

from typing import Any


class GainsmithError(Exception):
    """Base of every error that gainsmith raises.

    Attributes
    ----------
    best
        The best attempt before the failure, or None. It has not passed the checks.
    """

    exit_code = 1

    def __init__(self, message: str, best: Any = None) -> None:
        super().__init__(message)
        self.best = best


class InputError(GainsmithError, ValueError):
    """The input is malformed."""

    exit_code = 2


class InfeasibleError(GainsmithError):
    """The problem provably has no answer, to within the rounding of its data."""

    exit_code = 3


class NotFoundError(GainsmithError):
    """The search ended without an answer, which proves nothing."""

    exit_code = 4


class GainsmithWarning(UserWarning):
    """The result is right, but may not be what was wanted."""

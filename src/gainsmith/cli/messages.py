"""Messages go to stderr, so that stdout holds only data."""

import re
import sys


def say(message: str) -> None:
    """Print a message."""
    print(f"gainsmith: {message}", file=sys.stderr)


def as_options(message: str) -> str:
    """Return advice that names Python keywords as the options that they are here."""
    message = message.replace("verify=False", "--no-verify")
    message = message.replace("use gs.Ensemble, or in a file set objective", "add --objective mean")
    return re.sub(r"\b(termination|policy|precision|device)='(\w+)'", r"--\1 \2", message)

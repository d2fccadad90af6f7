"""Messages go to stderr, so that stdout holds only data."""

import sys


def say(message: str) -> None:
    """Print a message."""
    print(f"gainsmith: {message}", file=sys.stderr)

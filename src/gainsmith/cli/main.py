"""The command line. Each command imports the library itself, so that `--help` starts at once."""

import atexit
import gc
import os
import sys

from cyclopts import App, CycloptsError, Parameter

from gainsmith import __version__
from gainsmith.cli.check import check
from gainsmith.cli.design import design
from gainsmith.cli.export import export
from gainsmith.cli.learn import learn
from gainsmith.cli.messages import as_options, say
from gainsmith.cli.reproduce import reproduce
from gainsmith.cli.sweep import sweep
from gainsmith.errors import GainsmithError, InputError

_YOUNG_OBJECTS = 50_000  # At Python's default, the imports set off hundreds of collections.

app = App(
    name="gainsmith",
    help="Design optimal feedback controllers, from any start, and check them.",
    version=__version__,
    default_parameter=Parameter(negative=()),
)
for command in (design, learn, check, export, sweep, reproduce):
    app.command(command)


def main(arguments: list[str] | None = None) -> int:
    """Run a command and return its exit code."""
    if arguments is None:  # The process is ours. Collecting garbage would slow its start and end.
        gc.set_threshold(_YOUNG_OBJECTS)
        atexit.register(gc.freeze)
    try:
        code = app(arguments, exit_on_error=False, result_action="return_value")
        sys.stdout.flush()
    except CycloptsError:  # It has printed the cause.
        return InputError.exit_code
    except GainsmithError as error:
        say(f"error: {as_options(str(error))}")
        return error.exit_code
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:  # The reader has left; keep Python from flushing to it again.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    return code or 0

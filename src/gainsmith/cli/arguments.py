"""What several commands take: a plant from a file and from options, and places to write."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

from cyclopts import Parameter

from gainsmith.cli.messages import say
from gainsmith.errors import InputError
from gainsmith.extras import optional

Output = Annotated[Path | None, Parameter(name=["--output", "-o"])]


def matrix(name: str) -> Parameter:
    """Return an option that keeps its capitals, and takes a CSV file or typed numbers."""
    return Parameter(name=f"--{name}", allow_leading_hyphen=False)


@Parameter(name="*", group="Plant")
@dataclass(frozen=True, kw_only=True)
class PlantOptions:
    """Parts of a plant, which override a file's.

    Parameters
    ----------
    A
        A .csv or .npy file, or numbers such as "[0 1; 2 0]". So are the other matrices.
    B
        States by inputs.
    C
        Outputs by states.
    D
        Outputs by inputs.
    dt
        The sample time, or 0 for continuous time.
    delay
        The time that the inputs take to act: one for all, or one for each, such as 0.1,0.3.
    """

    A: Annotated[str | None, matrix("A")] = None
    B: Annotated[str | None, matrix("B")] = None
    C: Annotated[str | None, matrix("C")] = None
    D: Annotated[str | None, matrix("D")] = None
    dt: float | None = None
    delay: str | None = None


MATRICES = (*"ABCDQRNK", "delay", "Qy", "mask", "max_state", "max_input")


def overrides(*groups: Any) -> dict[str, Any]:
    """Return the options that were given, as a file's values."""
    from gainsmith.io.tables import matrices_from

    given = {key: x for group in groups for key, x in vars(group).items() if x is not None}
    if "integral" in given:
        words = given["integral"].split(",")
        given["integral"] = [int(x) if x.strip().isdecimal() else x.strip() for x in words]
    return given | matrices_from({key: x for key, x in given.items() if key in MATRICES})


@contextmanager
def naming(source: Any, *groups: Any) -> Iterator[None]:
    """Put the file to blame before an input error: a matrix's own, or else the source."""
    try:
        yield
    except InputError as error:
        key = str(error).split()[0].partition("[")[0]
        own = next((x for group in groups if (x := getattr(group, key, None)) is not None), None)
        place = source if own is None else own if Path(str(own)[:200]).is_file() else None
        raise InputError(f"{place}: {error}" if place else str(error)) from None


def note_ignored(source: Any, ignored: list[str]) -> None:
    """Say which of a file's keys meant nothing."""
    if ignored:
        more = f" and {len(ignored) - 12} more" * (len(ignored) > 12)
        say(f"note: {source}: ignoring {', '.join(map(repr, ignored[:12]))}{more}")


def require_writable(
    output: Path | None, report: Path | None, *sources: Path, stack: bool = False
) -> None:
    """Refuse, before any work, outputs that could not be written or would replace the input."""
    from gainsmith.api.outputs.saving import require_savable

    if output is not None and not stack:
        require_savable(output)
    if report is not None:
        if report.suffix.lower() not in (".html", ".htm"):
            raise InputError(f"--report is {report}; expected a name that ends in .html")
        optional("matplotlib.figure")
    if stack and (report or (output and output.suffix.lower() not in ("", ".npz"))):
        raise InputError("a stack has no report, and its -o is an .npz file or a folder")
    written = [path.resolve() for path in (output, report) if path is not None]
    if len(set(written) - {path.resolve() for path in sources}) < len(written):
        raise InputError("an output would replace the input, or the other output; rename it")
    for path in (output, report):
        if path is not None and not path.resolve().parent.is_dir():
            raise InputError(f"{path} cannot be written: its folder does not exist")
    if output is not None and output.is_file() and _holds_a_problem(output):
        raise InputError(f"{output} holds a plant, and no result; choose another name")


def _holds_a_problem(path: Path) -> bool:
    from gainsmith.io.problem_values import read_gain

    try:
        names = read_gain(path).keys()
    except InputError:
        return False
    return "format_version" not in names and bool({"A", "num"} & names)


def deliver(result: Any, output: Path | None, report: Path | None, as_json: bool) -> None:
    """Save a result and print it. It is printed even if it cannot be saved."""
    from gainsmith.cli.summary import print_result

    try:
        if output is not None:
            result.save(output)
    finally:
        print_result(result, as_json)
    if report is not None:
        result.report(report)

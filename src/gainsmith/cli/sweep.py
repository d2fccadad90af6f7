"""`gainsmith sweep`."""

import json
import logging
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Annotated, Any

from cyclopts import Parameter

from gainsmith.cli import arguments
from gainsmith.cli.arguments import PlantOptions
from gainsmith.cli.design import ControllerOptions, CostOptions
from gainsmith.cli.messages import say
from gainsmith.errors import InputError

_MAX_WORKERS, _MAX_SHOWN = 1024, 40


def sweep(
    *files: Path,
    output: Annotated[Path, Parameter(name=["--output", "-o"])],
    vary: Annotated[list[str] | None, Parameter(json_list=False)] = None,
    workers: int | None = None,
    scheduler: str | None = None,
    plant: PlantOptions = PlantOptions(),  # noqa: B008
    cost: CostOptions = CostOptions(),  # noqa: B008
    controller: ControllerOptions = ControllerOptions(),  # noqa: B008
) -> int:
    """Design over a grid. Run it again to resume. Exit with 4 if any case has no result.

    Parameters
    ----------
    files
        Problem files. Each is designed at every point of the grid.
    output
        The folder for sweep.csv, sweep.png and each case's result.
    vary
        A key and its values, such as R=0.1,1,10 or Q=[1,1],[10,1] or structure=state,pid.
    workers
        Start a Dask cluster of so many processes, on this machine's loopback.
    scheduler
        The address of a running Dask scheduler.
    """
    if not files:
        raise InputError("give at least one problem file")

    from gainsmith.api.outputs.facts import Summary, Table
    from gainsmith.api.outputs.trade_off import plot_trade_off
    from gainsmith.api.sweep import sweep as run
    from gainsmith.cli.summary import show
    from gainsmith.io.figures import panels
    from gainsmith.io.problem_file import overridden
    from gainsmith.io.problem_values import read_problem
    from gainsmith.io.writing import replacing

    panels(1, 1)
    grid, given, problems = _grid(vary or []), arguments.overrides(plant, cost, controller), {}
    for file in files:
        with arguments.naming(file):
            problems[str(file)] = overridden(read_problem(file)[0], given)
    with _client(workers, scheduler) as client:
        cases = run(problems, grid, output, executor=client, progress=sys.stderr.isatty())
    with replacing(output / "sweep.png") as picture:
        plot_trade_off(cases).savefig(picture, format="png", dpi=110)
    rows = [
        [
            " ".join(
                f"{k}={x}" if k != "plant" else x
                for k, x in list(case.settings.items())[len(files) == 1 and bool(grid) :]
            ),
            case.status,
            *(f"{x:.4g}" for x in (case.cost, *case[4:7])),
        ]
        for case in cases[:_MAX_SHOWN]
    ]
    facts = [("Table", str(output / "sweep.csv")), ("Plot", str(output / "sweep.png"))]
    remark = f"These are the first {_MAX_SHOWN} of {len(cases):,}." * (len(cases) > _MAX_SHOWN)
    show(
        Summary(facts, [Table(["Case", "status", "cost", "error", "effort", "disk"], rows, remark)])
    )
    if failed := [case for case in cases if case.status != "solved"]:
        say(f"{len(failed):,} of {len(cases):,} cases failed; the first: {failed[0].message}")
    return 4 * bool(failed)


def _grid(varied: list[str]) -> dict[str, list[Any]]:
    grid: dict[str, list[Any]] = {}
    for text in varied:
        key, _, listed = (x.strip() for x in text.partition("="))
        if not listed or (key := key.replace("-", "_")) in grid:
            raise InputError(f"--vary is {text!r}; expected each key once, such as R=0.1,1,10")
        try:
            grid[key] = json.loads(f"[{listed}]")
        except ValueError:
            grid[key] = [_word_or_number(word.strip()) for word in listed.split(",")]
    return grid


def _word_or_number(word: str) -> Any:
    try:
        return float(word)
    except ValueError:
        return word


@contextmanager
def _client(workers: int | None, scheduler: str | None) -> Iterator[Any]:
    """Yield a Dask client, or None to work here."""
    if workers is None and scheduler is None:
        yield None
        return
    if workers is not None and (scheduler is not None or not 0 < workers <= _MAX_WORKERS):
        raise InputError(f"give either --workers, from 1 to {_MAX_WORKERS}, or --scheduler")
    try:
        from distributed import Client, LocalCluster
    except ImportError:
        raise InputError(
            "Dask is not installed; add it with `pip install distributed`, or the `cluster` extra"
        ) from None
    with ExitStack() as stack:
        address: Any = scheduler
        if workers is not None:
            quiet = {"dashboard_address": None, "silence_logs": logging.CRITICAL}
            quiet["scheduler_kwargs"] = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}  # type: ignore[assignment]
            address = stack.enter_context(
                LocalCluster(n_workers=workers, threads_per_worker=1, host="127.0.0.1", **quiet)
            )
        try:
            client = stack.enter_context(Client(address, timeout=10, set_as_default=False))
        except (OSError, ValueError) as error:
            raise InputError(f"the scheduler at {scheduler} cannot be reached: {error}") from None
        yield client

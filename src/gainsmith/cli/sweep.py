"""`gainsmith sweep`."""

import logging
import math
import signal
import sys
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Annotated, Any

from cyclopts import Parameter

from gainsmith.cli import arguments
from gainsmith.cli.arguments import PlantOptions
from gainsmith.cli.design import ControllerOptions, CostOptions
from gainsmith.cli.messages import say
from gainsmith.cli.vary import grid_from
from gainsmith.errors import GainsmithWarning, InputError
from gainsmith.extras import optional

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

    from gainsmith.api.outputs.trade_off import plot_trade_off
    from gainsmith.api.sweep import sweep as run
    from gainsmith.io.problem_file import KNOWN, overridden
    from gainsmith.io.problem_values import read_problem
    from gainsmith.io.writing import replacing

    optional("matplotlib")  # Without Matplotlib, fail before the work and not after it.
    grid, given, problems = grid_from(vary or []), arguments.overrides(plant, cost, controller), {}
    for file in files:
        with arguments.naming(file):
            values, extra = read_problem(file)
        arguments.note_ignored(file, extra + [key for key in values if key not in KNOWN])
        problems[str(file)] = overridden(values, given)
    with (
        _client(workers, scheduler) as client,
        warnings.catch_warnings(action="ignore", category=GainsmithWarning),
    ):
        try:
            cases = run(problems, grid, output, executor=client, progress=sys.stderr.isatty())
        except KeyboardInterrupt:
            say("interrupted; the finished cases are saved, and the same command resumes")
            raise
    with replacing(output / "sweep.png") as picture:
        plot_trade_off(cases).savefig(picture, format="png", dpi=110)
    _show(cases, output, named=len(problems) > 1 or not grid)
    if warned := [case for case in cases if case.status == "solved" and case.message]:
        say(f"warning: in {len(warned):,} of {len(cases):,} cases; the first: {warned[0].message}")
    if failed := [case for case in cases if case.status != "solved"]:
        say(f"{len(failed):,} of {len(cases):,} cases failed; the first: {failed[0].message}")
    if lost := sum(case.status == "lost" for case in cases):
        say(f"run the same command again to try the {lost:,} lost")
    return 4 * bool(failed)


def _show(cases: list[Any], output: Path, named: bool) -> None:
    from gainsmith.api.outputs.facts import Summary, Table
    from gainsmith.api.outputs.text import show

    rows = []
    for case in cases[:_MAX_SHOWN]:
        name, *point = case.settings.values()
        words = [name] * named + [f"{x!s:.40}".replace(", ", ",") for x in point]
        figures = case.cost, case.error, case.effort, case.disk_margin
        rows.append(
            ["  ".join(words), case.status, *("" if math.isnan(x) else f"{x:.4g}" for x in figures)]
        )
    headings = [", ".join(list(cases[0].settings)[not named :]), "status", "cost"]
    facts = [("Table", str(output / "sweep.csv")), ("Plot", str(output / "sweep.png"))]
    remark = f"These are the first {_MAX_SHOWN} of {len(cases):,}." * (len(cases) > _MAX_SHOWN)
    show(Summary(facts, [Table([*headings, "error", "effort", "disk"], rows, remark)]))


@contextmanager
def _client(workers: int | None, scheduler: str | None) -> Iterator[Any]:
    """Yield a Dask client, or None to work here."""
    if workers is None and scheduler is None:
        yield None
        return
    if workers is not None and (scheduler is not None or not 0 < workers <= _MAX_WORKERS):
        raise InputError(f"give either --workers, from 1 to {_MAX_WORKERS}, or --scheduler")
    if scheduler is not None and not scheduler.strip():
        raise InputError("--scheduler is empty; expected an address such as tcp://host:8786")
    distributed = optional("distributed")
    with ExitStack() as stack:
        address: Any = scheduler
        if workers is not None:
            with _ignoring_interrupts():
                cluster = distributed.LocalCluster(
                    n_workers=workers,
                    threads_per_worker=1,
                    host="127.0.0.1",
                    memory_limit=0,  # Dask's default is one core's share, however few the workers.
                    silence_logs=logging.CRITICAL,
                    dashboard_address=None,
                    # With no dashboard, the scheduler would still serve HTTP on every interface.
                    scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
                )
                address = stack.enter_context(cluster)
        try:
            client = stack.enter_context(
                distributed.Client(address, timeout=10, set_as_default=False)
            )
        except (OSError, ValueError) as error:
            raise InputError(f"the scheduler at {scheduler} cannot be reached: {error}") from None
        if workers is None and not client.nthreads():
            say("the scheduler has no workers; waiting for some")
        yield client


@contextmanager
def _ignoring_interrupts() -> Iterator[None]:
    """Have processes that start meanwhile ignore Ctrl-C for good, and leave it to the sweep."""
    earlier = signal.signal(signal.SIGINT, signal.SIG_IGN)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, earlier)

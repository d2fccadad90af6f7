"""`gainsmith reproduce`."""

from pathlib import Path
from typing import Annotated, Literal, get_args

from cyclopts import Parameter

Experiment = Literal[
    "annealing", "gaussian", "piecewise", "local-minimum", "step-sizes", "sample-sizes"
]


def reproduce(
    name: Literal[Experiment, "all"],
    /,
    *,
    output: Annotated[Path, Parameter(name=["--output", "-o"])] = Path(),
    quick: bool = False,
) -> None:
    """Run one of the papers' experiments, and write NAME.csv and NAME.png.

    Parameters
    ----------
    name
        The experiment.
    output
        The folder to write to.
    quick
        Use coarser grids and fewer samples, to finish in seconds.
    """
    from gainsmith.experiments import run

    for experiment in get_args(Experiment) if name == "all" else [name]:
        print(*run.reproduce(experiment, output, quick), sep="\n", flush=True)

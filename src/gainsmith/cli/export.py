"""`gainsmith export`."""

import warnings
from pathlib import Path
from typing import Annotated, Literal

from cyclopts import Parameter

from gainsmith.cli.messages import say
from gainsmith.errors import GainsmithWarning, InputError


def export(
    result: Path,
    /,
    *,
    c: Annotated[Path | None, Parameter(name="--c")] = None,
    mat: Path | None = None,
    sample_time: float | None = None,
    precision: Literal["float", "double"] = "float",
    lowest: Annotated[str | None, Parameter(allow_leading_hyphen=True)] = None,
    highest: Annotated[str | None, Parameter(allow_leading_hyphen=True)] = None,
) -> None:
    """Write a saved result as C99, checked again as sampled and rounded; or for MATLAB.

    Parameters
    ----------
    result
        A .json file from -o or r.save.
    c
        NAME, or FOLDER/NAME, for NAME.h, NAME.c and NAME_test.c.
    mat
        A .mat file to write.
    sample_time
        The period to run at. A continuous design needs one.
    precision
        The C type.
    lowest
        The inputs' lower limits: one number, or one for each, such as -1,0.
    highest
        The inputs' upper limits.
    """
    if c is None and mat is None:
        raise InputError("give --c NAME, or --mat FILE.mat")
    if c is None and (sample_time is not None or lowest or highest):
        raise InputError(
            "--sample-time and the limits are for --c; --mat writes the design as it is"
        )
    if mat is not None and mat.suffix.lower() != ".mat":
        raise InputError(f"--mat is {mat}; expected a name that ends in .mat")

    from gainsmith.api.load import load
    from gainsmith.api.stack_result import StackResult
    from gainsmith.io.tables import matrices_from

    loaded, limits = load(result), None
    if isinstance(loaded, StackResult):
        raise InputError(f"{result} holds a stack; to export a gain, design that plant alone")
    if lowest or highest:
        values = matrices_from({"lowest": lowest or "-inf", "highest": highest or "inf"})
        limits = values["lowest"], values["highest"]
    if c is not None:
        with warnings.catch_warnings(
            record=True, action="always", category=GainsmithWarning
        ) as raised:
            paths = loaded.to_c(
                c.name, c.parent, sample_time=sample_time, precision=precision, limits=limits
            )
        print(*paths, sep="\n")
        for warning in raised or ():
            say(f"warning: {warning.message}")
    if mat is not None:
        loaded.save(mat)
        print(mat)

"""`gainsmith check`."""

from pathlib import Path
from typing import Annotated, Any, Literal

from gainsmith.cli import arguments
from gainsmith.cli.arguments import PlantOptions, matrix
from gainsmith.cli.messages import say
from gainsmith.errors import InputError


def check(
    result: Path | None = None,
    /,
    *plants: Path,
    K: Annotated[str | None, matrix("K")] = None,
    structure: Literal["state", "output", "pid"] | None = None,
    sample_time: float | None = None,
    strict: bool = False,
    json: bool = False,
    plant: PlantOptions = PlantOptions(),  # noqa: B008
) -> int:
    """Find the stability, poles and margins of any controller. Exit with 1 if it is unstable.

    Parameters
    ----------
    result
        A saved result, or any file that holds a gain K and perhaps its structure and its plant.
    plants
        Files of plants to check on, in place of the one in that file.
    K
        A gain, as a CSV file or as numbers. All files are then plants.
    structure
        What a gain's columns mean. By default, what its file says, or else the plant's.
    sample_time
        Run the controller at this period, with its output held, on a continuous plant.
    strict
        Exit with 1 if the loop is fragile, too.
    json
        Print one JSON object in place of the summary.
    """
    from gainsmith.api.check import check as run
    from gainsmith.api.outputs import facts
    from gainsmith.api.outputs.text import show
    from gainsmith.cli.summary import print_json
    from gainsmith.io.problem_file import overridden, structure_from

    if result is None and K is None:
        raise InputError("give a result file, or a gain with --K")
    files, given = [x for x in (result, *plants) if x is not None], arguments.overrides(plant)
    controller, shaping, labels = _gain(K) if K else _controller(files[0])
    given["labels"] = [*given.get("labels", ()), *labels]
    files = files[1:] if plants and not K else files
    sources: list[Path | None] = [*files] or [None]
    read = [_plants(file, given, plant, _delay_of(controller)) for file in sources]
    with arguments.naming(sources[0]):
        stated = [x for x in (shaping, *(values for _, values in read)) if x] or [{}]
        if structure is not None:
            stated = [overridden(stated[0], {"structure": structure})]
        shape = next(filter(None, map(structure_from, stated)), None)
    if shape is None and any("A" not in values and "num" in values for _, values in read):
        shape = structure_from({"structure": "output"})
    every = [x for members, _ in read for x in members]
    found = run(every, controller, shape, sample_time=sample_time)
    if json:
        names = "law", "stable", "fragile", "margins", "modes", "per_plant"
        print_json({name: getattr(found, name) for name in names})
    else:
        stable = [row.stable for row in found.per_plant]
        count = f" on {stable.count(False)} of {len(stable)} plants" * (
            len(stable) > 1 and not all(stable)
        )
        lines = [("Plant", every[0].describe())] * (len(every) == 1) + [("Law", found.law)]
        lines.append(("Loop", facts.word_for(found.stable, found) + count))
        lines += [
            *(facts.margin_facts(found.margins) if found.stable else ()),
            *facts.mode_facts(found.modes, found._loops[0].dt, every),
        ]
        titles = [str(file) for file in sources] if len(sources) == len(every) else []
        table = facts.plant_table(found, None, stable, 10, titles)
        show(facts.Summary(lines, [table] * (len(stable) > 1)))
    return int(not found.stable or (strict and found.fragile))


def _gain(text: str) -> tuple[Any, dict[str, Any], list[Any]]:
    from gainsmith.io.tables import matrices_from

    values = matrices_from({"K": text})
    return values["K"], {}, values.get("labels", [])


def _controller(file: Path) -> tuple[Any, dict[str, Any], list[Any]]:
    """Return a controller, the values that may state its structure, and its signals' names."""
    from gainsmith.api.load import is_result, result_from
    from gainsmith.api.outputs.saving import controller_from_matlab
    from gainsmith.io.problem_values import read_gain
    from gainsmith.problem.inputs import SIGNALS

    if file.suffix.lower() in (".csv", ".txt"):
        return _gain(str(file))
    with arguments.naming(file):
        values = read_gain(file)
        if is_result(values):
            return result_from(values), {}, []
        if "measures_state" in values:
            return controller_from_matlab(values), {}, []
        if values.get("K") is None:
            raise InputError("there is no gain K; give a saved result, or the gain with --K")
        return values["K"], values, [values.get(key) for key in SIGNALS]


def _delay_of(controller: Any) -> list[float] | None:
    """Return the longest delay of each input that a result was designed for, if any."""
    from gainsmith.problem.ensemble import members

    plants = members(controller.plant) if hasattr(controller, "plant") else ()
    delays = [x.delay.tolist() for x in plants if x.delay is not None]
    return [max(each) for each in zip(*delays, strict=True)] or None


def _plants(
    file: Path | None, given: dict[str, Any], options: PlantOptions, delay: list[float] | None
) -> tuple[Any, Any]:
    from gainsmith.io.problem_file import overridden, plant_from
    from gainsmith.io.problem_values import read_problem
    from gainsmith.problem.ensemble import members

    with arguments.naming(file, options):
        values = (
            read_problem(file)[0] if file and file.suffix.lower() not in (".csv", ".txt") else {}
        )
        stated = overridden(values, given)
        if delay and stated.get("delay") is None:
            stated["delay"] = delay
            say(f"note: {file or 'the plant'} has no delay, so it gets the design's; see --delay")
        return members(plant_from(stated, "mean")), values

"""What every result can do: be saved, drawn, reported and exported."""

from pathlib import Path
from typing import Any

from numpy.typing import ArrayLike

from gainsmith.extras import optional
from gainsmith.io.writing import Place, write_text
from gainsmith.policies.reduce import Controller


class Presentable:
    """The outputs of a result. Their code loads on first use."""

    def save(self: Any, path: Place) -> None:
        """Write a .json file that `load` reads back, or a .mat file for MATLAB.

        If the write fails, an earlier file of that name stays whole.
        """
        from gainsmith.api.outputs.saving import save

        save(self, path)

    def summary(self: Any) -> str:
        """Return the text that the command prints: the verdict, the margins and the gains."""
        from gainsmith.api.outputs.facts import summary_of
        from gainsmith.api.outputs.text import as_plain_text

        return as_plain_text(summary_of(self))

    def plot(self: Any, figure: Any = None) -> Any:
        """Draw on a Matplotlib figure, by default a new one of pyplot's, and return it."""
        from gainsmith.api.outputs.plots import plot
        from gainsmith.io.figures import pyplot_figure

        return plot(self, figure or pyplot_figure())

    def report(self: Any, path: Place) -> None:
        """Write one self-contained HTML page."""
        from gainsmith.api.outputs.page import report

        write_text(path, report(self))

    def _repr_html_(self: Any) -> str:
        from gainsmith.api.outputs.page import fragment

        return fragment(self)

    def to_c(
        self: Any,
        name: str = "controller",
        folder: Place = ".",
        *,
        sample_time: float | None = None,
        precision: str = "float",
        limits: ArrayLike | None = None,
    ) -> list[Path]:
        """Write `name.h`, `name.c` and `name_test.c`, in C99, and return their paths.

        Parameters
        ----------
        sample_time
            The period to run at. A continuous design needs one.
        precision
            "float" or "double".
        limits
            On the inputs: `(lowest, highest)`, or one number for plus and minus.

        Raises
        ------
        InputError
            Among other causes, the sampled and rounded controller does not stabilise the plant.
        """
        from gainsmith.api.outputs.export import to_c

        return to_c(self, name, folder, sample_time, precision, limits)


def control_system(controller: Controller, measured: Any, inputs: Any) -> Any:
    """Return a controller as python-control's state-space system, for negative feedback."""
    control = optional("control")

    def labels(names: Any) -> Any:  # It forbids dots, and merges signals of one name.
        fit = names and len(set(names)) == len(names) and not any("." in x or not x for x in names)
        return list(names) if fit else None

    # `interconnect` joins signals of one name, which here would be positive feedback.
    negated = [f"minus_{name}" for name in labels(inputs) or ()]
    names = {"inputs": labels(measured), "outputs": negated}
    return control.ss(*controller, **{key: x for key, x in names.items() if x})

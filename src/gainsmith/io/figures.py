"""Matplotlib, loaded on first use, in a style that survives greyscale."""

from typing import Any

from gainsmith.extras import optional

_COLOURS = ("#000000", "#0072b2", "#d55e00", "#009e73", "#cc79a7", "#7f7f7f", "#e69f00")
_DASHES = ("-", "--", "-.", ":", (0, (6, 1, 1, 1, 1, 1)), (0, (1, 3)), (0, (8, 3)))
_MARKERS = "os^DvPX"
_WIDTH, _HEIGHT = 4.6, 3.6  # Of a panel, in inches.


def pyplot_figure() -> Any:
    """Return a figure that `pyplot.show` will show."""
    panels(1, 1)
    from matplotlib import pyplot

    return pyplot.figure()


def panels(rows: int, columns: int, figure: Any = None) -> tuple[Any, list[Any]]:
    """Return a figure and its axes. One made here is unknown to pyplot, and needs no screen."""
    figures = optional("matplotlib.figure")
    from cycler import cycler

    figure = figure or figures.Figure()
    figure.set(size_inches=(_WIDTH * columns, _HEIGHT * rows), layout_engine="constrained")
    axes = list(figure.subplots(rows, columns, squeeze=False).flat)
    for panel in axes:
        panel.set_prop_cycle(cycler(color=_COLOURS, linestyle=_DASHES))
        panel.grid(alpha=0.25)
    return figure, axes


def fix_layout(figure: Any) -> None:
    """Give a figure that will not be resized fixed margins, which halves the time to draw it."""
    figure.set_layout_engine(None)
    rows, columns = figure.axes[0].get_gridspec().get_geometry()
    left, bottom, top = 1.05 / _WIDTH, 0.55 / _HEIGHT, 0.45 / _HEIGHT  # Room for labels, in inches.
    heading = 0.6 * top if figure.get_suptitle() else 0.0
    figure.subplots_adjust(
        left=left / columns,
        right=1.0 - 0.03 / columns,
        bottom=bottom / rows,
        top=1.0 - (top + heading) / rows,
        wspace=left / (1.0 - left),
        hspace=(top + bottom) / (1.0 - top - bottom - heading / rows),
    )
    for panel in figure.axes:  # Matplotlib would measure every tick to place these.
        panel.set_title(panel.get_title(), y=1.06)  # Above any power of ten on the axis.
        panel.xaxis.set_label_coords(0.5, -0.12)


def marker(index: int) -> dict[str, Any]:
    """Return the keywords of a marker that tells this line from the others."""
    return {"marker": _MARKERS[index % len(_MARKERS)], "markersize": 4.5}


def label(panel: Any, title: str, x: str, y: str, **scales: Any) -> None:
    """Name a panel and its axes, and give it a legend if it has named lines."""
    panel.set(title=title, xlabel=x, ylabel=y, **scales)
    if panel.get_legend_handles_labels()[0]:
        panel.legend(fontsize="small")

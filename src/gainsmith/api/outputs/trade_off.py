"""A sweep's picture: regulation against effort, and against robustness."""

from collections.abc import Sequence
from typing import Any

from gainsmith.api.sweep import Case
from gainsmith.io.figures import label, marker, panels

_MAX_GROUPS = 12


def plot_trade_off(cases: Sequence[Case]) -> Any:
    """Return a figure with a series for each plant and each setting that is a word."""
    figure, (effort, margin) = panels(1, 2)
    groups: dict[str, list[Case]] = {}
    for case in cases:
        if case.stable:
            words = [x for x in case.settings.values() if isinstance(x, str)]
            groups.setdefault(" " + ", ".join(words).replace("$", r"\$"), []).append(case)
    for index, (name, group) in enumerate(groups.items()):
        style = {"linestyle": "none", "label": name if index < _MAX_GROUPS else None} | marker(
            index
        )
        effort.plot([x.effort for x in group], [x.error for x in group], **style)
        margin.plot([x.disk_margin for x in group], [x.error for x in group], **style)
    scale = "log" if any(x.stable and min(x.error, x.effort) > 0.0 for x in cases) else "linear"
    label(effort, "After an impulse in each input", "effort", "error", xscale=scale, yscale=scale)
    label(margin, "Against robustness", "disk margin", "error", yscale=scale)
    return figure

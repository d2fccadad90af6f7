"""A result as HTML: a fragment for notebooks, and a report that stands alone."""

import base64
import io
from html import escape

from gainsmith import __version__
from gainsmith.api.learned import Learned
from gainsmith.api.outputs.facts import Fact, Table, pole_label, summary_of
from gainsmith.api.outputs.plots import plot
from gainsmith.api.result import Result
from gainsmith.io.figures import fix_layout

_MAX_PLANTS, _MAX_MODES = 1000, 20
_STYLE = """
body { font: 15px/1.45 system-ui, sans-serif; color: #1b1f24; max-width: 72rem; margin: 2rem auto;
  padding: 0 1rem; }
h1 { font-size: 1.4rem; } h2 { font-size: 1.1rem; margin-top: 1.8rem; }
.verdict { padding: .7rem 1rem; border-left: 6px solid; font-weight: 600; }
.good { background: #e6f4ea; border-color: #1e7e34; }
.fragile { background: #fff4dd; border-color: #b26a00; }
.bad { background: #fdeaea; border-color: #b3261e; }
.parts { display: flex; flex-wrap: wrap; gap: 1rem 3rem; align-items: flex-start; }
.parts > div { max-width: 100%; overflow-x: auto; }
table { border-collapse: collapse; font-variant-numeric: tabular-nums; }
th, td { padding: .15rem .7rem; border-bottom: 1px solid #e1e4e8; vertical-align: top; }
img { max-width: 100%; } footer { color: #57606a; margin-top: 2rem; }
"""


def _row(cells: list[str], tag: str, side: str) -> str:
    rest = "".join(f'<{tag} style="text-align:{side}">{escape(cell)}</{tag}>' for cell in cells[1:])
    return f'<tr><th style="text-align:left">{escape(cells[0])}</th>{rest}</tr>'


def _table(table: Table, side: str = "right") -> str:
    head = _row(table.headings, "th", side) if table.headings else ""
    body = "\n".join(_row(cells, "td", side) for cells in table.rows)
    remark = f"<p>{escape(table.remark)}</p>" if table.remark else ""
    return f"<div><table>{head}\n{body}</table>{remark}</div>\n"


def fragment(result: Result | Learned) -> str:
    """Return the summary's facts and tables."""
    return _summary(*summary_of(result))


def _summary(facts: list[Fact], tables: list[Table]) -> str:
    return _table(Table([], [list(x) for x in facts]), "left") + "".join(map(_table, tables))


def report(result: Result | Learned) -> str:
    """Return one page, which loads nothing and runs nothing."""
    facts, tables = summary_of(result, _MAX_PLANTS)
    later: dict[str, Table] = {}
    if isinstance(result, Learned):
        verdict, tone = dict(facts)["Check"], "good" if result.verified else "bad"
    else:
        verdict = f"The loop is {dict(facts)['Loop']}."
        tone = "bad" if not result.stable else "fragile" if "FRAGILE" in verdict else "good"
        facts += [("Warning", warning) for warning in result.warnings]
        if len(result.per_plant) > 1:
            later["Each plant"] = tables.pop()
        rows = [
            [pole_label(mode.pole), *(f"{x:.5g}" for x in mode[1:])]
            for mode in result.modes[:_MAX_MODES]
        ]
        later["The slowest modes"] = Table(["Pole", "frequency", "damping"], rows)
    fix_layout(figure := plot(result))
    figure.savefig(picture := io.BytesIO(), format="png", dpi=120)
    sections = "".join(f"<h2>{title}</h2>\n{_table(table)}" for title, table in later.items())
    return f"""<!DOCTYPE html>
<html lang="en"><head><meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>Controller report</title><style>{_STYLE}</style></head>
<body><h1>Controller report</h1>
<p class="verdict {tone}">{escape(verdict)}</p>
<div class="parts">{_summary(facts, tables)}</div>
<h2>Behaviour</h2>
<img alt="Plots of the loop and of the search"
 src="data:image/png;base64,{base64.b64encode(picture.getvalue()).decode()}">
{sections}<footer>gainsmith {__version__}</footer></body></html>
"""

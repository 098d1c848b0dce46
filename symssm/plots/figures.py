"""Which panels make up each kind of picture, how they are laid out, and a fit's report as one page."""

from __future__ import annotations

import base64
import contextlib
import io
import os
from collections.abc import Callable, Iterator
from functools import partial
from html import escape
from typing import TYPE_CHECKING, Any

from symssm.plots import curves
from symssm.plots.library import MISSING, has_matplotlib, require_matplotlib
from symssm.plots.panels import Paths, Residuals
from symssm.results.diagnostics import diagnose
from symssm.results.intervals import chosen, varies
from symssm.results.record import Record
from symssm.results.states import output_number, signal
from symssm.support.errors import DataError, ModelError, suggestion
from symssm.support.files import replacing
from symssm.support.text import Lines, Table, Text
from symssm.version import __version__

if TYPE_CHECKING:
    from matplotlib.figure import Figure


KINDS = ("overview", "states", "residuals", "spectrum", "allan", "scaling", "profile")
Row = list[Callable[[Any], None]]
PAGE = """<!doctype html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>{title}</title>
<style>
body {{ font: 15px/1.5 system-ui, sans-serif; max-width: 62em; margin: 2em auto; padding: 0 1em }}
table {{ border-collapse: collapse; font-variant-numeric: tabular-nums }}
th, td {{ padding: 0.2em 0.8em; border-bottom: 1px solid #ddd }}
pre {{ background: #f4f6f8; padding: 1em; overflow-x: auto }}
img {{ max-width: 100% }}
footer {{ color: #666; margin-top: 2em }}
</style>
</head>
<body>
<h1>{title}</h1>
{sections}
<footer>Made by symssm {version}.</footer>
</body>
</html>
"""


def draw(record: Record, kind: str, figure: Figure | None, **choices: Any) -> Figure:
    if kind not in KINDS:
        raise ModelError(f"There is no kind of plot {kind!r}. {suggestion(str(kind), KINDS)}")
    require_matplotlib()
    paths, rows = _rows(record, kind, **choices)
    heights = [1.7 if len(paths) > 2 else 2.2] * len(paths)
    heights += [2.8 if len(rows) + len(paths) > 1 else 3.6] * len(rows)
    if figure is None:
        from matplotlib import pyplot

        figure = pyplot.figure()
    figure.set_size_inches(10 if paths or max(map(len, rows)) > 1 else 5.5, sum(heights))
    figure.set_layout_engine("constrained")
    grid, shared = figure.add_gridspec(len(heights), height_ratios=heights), None
    for i, panel in enumerate(paths):
        panel(shared := figure.add_subplot(grid[i], sharex=shared))
    for i, row in enumerate(rows, len(paths)):
        cells = grid[i].subgridspec(1, len(row))
        for j, panel in enumerate(row):
            panel(figure.add_subplot(cells[j]))
    return figure


def overview(record: Record) -> Figure:
    """In a figure that pyplot does not know of, so that no window opens."""
    from matplotlib.figure import Figure

    return draw(record, "overview", Figure())


def _rows(
    record: Record,
    kind: str,
    series: Any = None,
    output: str | None = None,
    names: Any = None,
    accumulates: bool | None = None,
) -> tuple[Row, list[Row]]:
    """The panels against time, and rows of the others."""
    outputs = range(len(record.outputs)) if output is None else [output_number(record, output)]
    if kind == "states":
        return Paths(record, series).panels(), []
    if kind == "residuals":
        return [], [Residuals(record, j).panels() for j in outputs]
    if kind == "profile":
        free = [name for name in chosen(record, names) if names is not None or varies(record, name)]
        if not free:
            raise ModelError("There is no free parameter to profile.")
        return [], _wrapped([partial(curves.profile, record, name) for name in free], 4)
    if kind != "overview":
        return [], _wrapped([panel for j in outputs for panel in _curves(record, j, [kind], accumulates)], 2)
    rows, kinds = [], [*record.family.curves]
    for j in outputs:
        with contextlib.suppress(DataError, ModelError):  # an overview shows what these data allow
            rows.append(Residuals(record, j).panels())
            rows += [_curves(record, j, kinds, accumulates)] if kinds else []
    return Paths(record, series).panels(), rows


def _curves(record: Record, output: int, kinds: list[str], accumulates: bool | None) -> Row:
    name = record.outputs[output]
    source = (
        curves.scaling_table(record, output) if kinds == ["scaling"] else signal(record, name, accumulates)
    )
    return [partial(getattr(curves, kind), source, name) for kind in kinds]


def _wrapped(panels: Row, most: int) -> list[Row]:
    rows = -(-len(panels) // most)
    across = -(-len(panels) // rows)
    return [panels[i : i + across] for i in range(0, len(panels), across)]


def write_report(record: Record, summary: Text, path: str | os.PathLike[str]) -> None:
    sections = "\n".join(f"<h2>{heading}</h2>\n{content}" for heading, content in _sections(record, summary))
    page = PAGE.format(title=escape(f"Fit of {record.name}"), sections=sections, version=__version__)
    with replacing(path) as scratch:
        scratch.write_text(page, encoding="utf-8", errors="replace")


def _sections(record: Record, summary: Text) -> Iterator[tuple[str, str]]:
    yield "Estimates", summary.html
    if (used := record.errors > 0).sum() > 1:
        names, errors = list(record.params.index[used]), record.errors[used]
        rows = record.estimate.covariance[used][:, used] / errors / errors[:, None]
        cells = [[name, *(f"{x:.2f}" for x in row), ""] for name, row in zip(names, rows, strict=True)]
        yield "Correlations of the estimates", Table([["", *names, ""], *cells]).html()
    try:
        yield "Residuals", diagnose(record, 0.95, None).summary().html
    except DataError as error:
        yield "Residuals", Lines([str(error)]).html()
    if record.attached is not None:
        yield "Pictures", _picture(record) if has_matplotlib() else Lines([MISSING]).html()


def _picture(record: Record) -> str:
    buffer = io.BytesIO()
    overview(record).savefig(buffer, format="png", dpi=120)
    content = base64.b64encode(buffer.getvalue()).decode()
    return (
        f'<img alt="The data, the smoothed states and the residuals" src="data:image/png;base64,{content}">'
    )

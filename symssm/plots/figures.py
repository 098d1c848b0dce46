"""Which panels make up each kind of picture, and how they are laid out."""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any

from symssm.plots import curves
from symssm.plots.library import require_matplotlib
from symssm.plots.paths import Paths
from symssm.plots.residuals import Residuals
from symssm.results.intervals import chosen, varies
from symssm.results.states import output_number
from symssm.support.errors import DataError, ModelError, suggestion

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from symssm.fit import Fit

KINDS = ("overview", "states", "residuals", "spectrum", "allan", "scaling", "profile")
Row = list[Callable[[Any], None]]


def draw(fit: Fit, kind: str, figure: Figure | None, **choices: Any) -> Figure:
    if kind not in KINDS:
        raise ModelError(f"There is no kind of plot {kind!r}. {suggestion(str(kind), KINDS)}")
    require_matplotlib()
    paths, rows = _rows(fit, kind, **choices)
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


def overview(fit: Fit) -> Figure:
    """In a figure that pyplot does not know of, so that no window opens."""
    from matplotlib.figure import Figure

    return draw(fit, "overview", Figure())


def _rows(
    fit: Fit,
    kind: str,
    series: Any = None,
    output: str | None = None,
    names: Any = None,
    accumulates: bool | None = None,
) -> tuple[Row, list[Row]]:
    """The panels against time, and rows of the others."""
    outputs = range(len(fit.model.outputs)) if output is None else [output_number(fit, output)]
    if kind == "states":
        return Paths(fit, series).panels(), []
    if kind == "residuals":
        return [], [Residuals(fit, j).panels() for j in outputs]
    if kind == "profile":
        free = [name for name in chosen(fit, names) if names is not None or varies(fit, name)]
        if not free:
            raise ModelError("There is no free parameter to profile.")
        return [], _wrapped([partial(curves.profile, fit, name) for name in free], 4)
    if kind != "overview":
        return [], _wrapped([panel for j in outputs for panel in _curves(fit, j, [kind], accumulates)], 2)
    rows, kinds = [], ["spectrum", "allan"] if fit.model.spec.family == "linear" else ["scaling"]
    for j in outputs:
        with contextlib.suppress(DataError, ModelError):  # an overview shows what these data allow
            rows.append(Residuals(fit, j).panels())
            rows.append(_curves(fit, j, kinds, accumulates))
    return Paths(fit, series).panels(), rows


def _curves(fit: Fit, output: int, kinds: list[str], accumulates: bool | None) -> Row:
    name = fit.model.outputs[output]
    source = curves.scaling_table(fit, output) if kinds == ["scaling"] else fit.signal(name, accumulates)
    return [partial(getattr(curves, kind), source, name) for kind in kinds]


def _wrapped(panels: Row, most: int) -> list[Row]:
    rows = -(-len(panels) // most)
    across = -(-len(panels) // rows)
    return [panels[i : i + across] for i in range(0, len(panels), across)]

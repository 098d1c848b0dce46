"""Pictures of draws: the chains of each quantity beside its histogram, or the quantities in pairs."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from symssm.plots import marks
from symssm.plots.layout import Block, arranged
from symssm.spec.description import Spec
from symssm.support.errors import ModelError, suggestion

if TYPE_CHECKING:
    from matplotlib.figure import Figure

KINDS = ("trace", "pairs")
ROWS, TRACED, PAIRED = 8, 24, 6  # quantities in one column, and the most that each kind shows unasked
DOTS = 1500  # draws in a panel of pairs
SKEWED = 8  # the 97.5% quantile over the median, from which a positive quantity gets a logarithmic axis


def draw(
    spec: Spec, draws: pd.DataFrame, kind: str, figure: Figure | None, names: Any = None, **others: Any
) -> Figure:
    for option in others:
        raise ModelError(f"plot({kind!r}) has no option {option!r}. Its only one is names.")
    if names is None:
        names = draws.columns[: TRACED if kind == "trace" else PAIRED]
    names = [*map(str, names if pd.api.types.is_list_like(names) else [names])]
    for name in (name for name in names or [""] if name not in draws):
        raise ModelError(f"{name!r} is nothing that varies in the draws. {suggestion(name, draws)}")
    columns = [draws[name].rename(marks.label(spec, name)) for name in names]
    if kind == "trace":
        panels = [partial(panel, each) for each in columns for panel in (_chains, _histogram)]
        return arranged([Block(panels, 2 if len(columns) <= ROWS else 4, 1.4)], figure)
    places = [(i, j) for i in range(len(columns)) for j in range(len(columns))]
    return arranged(
        [Block([partial(_pair, columns, *place) for place in places], len(columns), 8 / len(columns))], figure
    )


def _chains(column: pd.Series, axes: Any) -> None:
    axes.plot(column.unstack("chain").to_numpy(), linewidth=0.4, alpha=0.7)
    axes.set_yscale(_scale(column))
    axes.margins(x=0)
    marks.dress(axes, f"{column.name} by draw")


def _histogram(column: pd.Series, axes: Any) -> None:
    """With the median and the central 95%."""
    spaced: Any = np.geomspace if _scale(column) == "log" else np.linspace
    axes.hist(column, np.unique(spaced(*column.quantile([0.001, 0.999]), 41)), color=marks.BAND)
    for level, style in ((0.025, ":"), (0.5, "-"), (0.975, ":")):
        axes.axvline(column.quantile(level), color=marks.MODEL, linestyle=style, linewidth=1)
    axes.set_xscale(_scale(column))
    axes.set_yticks([])
    marks.dress(axes, str(column.name))


def _pair(columns: list[pd.Series], i: int, j: int, axes: Any) -> None:
    if j > i:
        return axes.set_axis_off()
    if j == i:
        return _histogram(columns[i], axes)
    x, y = (each.iloc[:: 1 + len(each) // DOTS] for each in (columns[j], columns[i]))
    axes.plot(x, y, ".", color=marks.MODEL, markersize=1.5, alpha=0.4)
    axes.set(xscale=_scale(columns[j]), yscale=_scale(columns[i]))
    marks.dress(axes, "", str(x.name) * (i == len(columns) - 1), str(y.name) * (j == 0))
    axes.tick_params(which="both", labelbottom=i == len(columns) - 1, labelleft=j == 0)


def _scale(column: pd.Series) -> str:
    median, high = column.quantile([0.5, 0.975])
    return "log" if column.min() > 0 and high > SKEWED * median else "linear"

"""Lines, dots and bands in one style, thinned so that a million points draw at once."""

from typing import Any

import numpy as np
import pandas as pd

from symssm.support.arrays import Floats

DATA, MODEL, BAND, WARNING = "#444c55", "#1f6fb2", "#9cc3e6", "#d1495b"
COLUMNS = 1200  # more than the pixels across a panel


def dress(axes: Any, title: str, x: str = "", y: str = "") -> None:
    axes.set_title(title, loc="left", fontsize=10, parse_math=False)
    axes.set_xlabel(x, fontsize=9, parse_math=False)
    axes.set_ylabel(y, fontsize=9, parse_math=False)
    axes.tick_params(labelsize=8)
    axes.spines[["top", "right"]].set_visible(False)


def key(axes: Any, **options: Any) -> None:
    axes.legend(frameon=False, fontsize=8, **options)


def log_ticks(axis: Any) -> None:
    """A short logarithmic axis has too few powers of ten, and matplotlib's further labels collide."""
    from matplotlib import ticker

    low, high = axis.get_view_interval()
    if high < 100 * low:
        axis.set_major_locator(ticker.LogLocator(subs=(1, 2, 5)) if high > 8 * low else ticker.MaxNLocator(5))
        axis.set_major_formatter("{x:g}")
    axis.set_minor_formatter(ticker.NullFormatter())


def time_axis(axes: Any, index: pd.Index) -> np.ndarray:
    """Values to plot against, with the axis set up for them. Dates show in their own zone."""
    times = index.get_level_values("t")
    axes.margins(x=0.01)
    if isinstance(times, pd.DatetimeIndex):
        from matplotlib import dates

        locator = dates.AutoDateLocator(tz=times.tz)
        axes.xaxis.set_major_locator(locator)
        axes.xaxis.set_major_formatter(dates.ConciseDateFormatter(locator, tz=times.tz))
        return (times if times.tz is None else times.tz_convert(None)).to_numpy()
    return np.asarray(times.total_seconds() if isinstance(times, pd.TimedeltaIndex) else times)


def dots(axes: Any, x: np.ndarray, y: Floats, label: str) -> None:
    if len(x) <= 4 * COLUMNS:
        size, layer = (4, 3) if len(x) < 400 else (1.5, 2)  # many dots would hide the line
        axes.plot(x, y, ".", color=DATA, markersize=size, label=label, zorder=layer)
    else:
        axes.fill_between(*_envelope(x, y, y), color=DATA, alpha=0.45, linewidth=0, label=label, zorder=2)


def trace(axes: Any, x: np.ndarray, y: Floats) -> None:
    """The data as a line."""
    if len(x) > 4 * COLUMNS:
        x, low, high = _envelope(x, y, y)
        x, y = np.repeat(x, 2), np.column_stack([low, high]).ravel()
    axes.plot(x, y, color=DATA, linewidth=1.2 if len(x) < COLUMNS else 0.6)


def line(axes: Any, x: np.ndarray, y: Floats, label: str) -> None:
    """A line of the model's."""
    if len(x) > 4 * COLUMNS:
        cuts = _cuts(len(x))
        x, y = x[cuts], np.add.reduceat(y, cuts) / np.diff(cuts, append=len(x))
        label += f", in means of about {cuts[1]:,} rows"
    axes.plot(x, y, color=MODEL, linewidth=1.2 if len(x) < COLUMNS else 0.9, label=label, zorder=2.5)


def band(axes: Any, x: np.ndarray, low: Floats, high: Floats, label: str) -> None:
    shown = _envelope(x, low, high) if len(x) > 4 * COLUMNS else (x, low, high)
    axes.fill_between(*shown, color=BAND, alpha=0.6, linewidth=0, label=label)


def _envelope(x: np.ndarray, low: Floats, high: Floats) -> tuple[np.ndarray, Floats, Floats]:
    """The extremes within each column, which keeps every outlier in sight."""
    cuts = _cuts(len(x))
    return x[cuts], np.fmin.reduceat(low, cuts), np.fmax.reduceat(high, cuts)


def _cuts(count: int) -> np.ndarray:
    return np.linspace(0, count, COLUMNS, endpoint=False).astype(int)

"""Lines, dots and bands in one style, thinned so that a million points draw at once."""

from typing import Any

import numpy as np
import pandas as pd

from symssm.results import labels
from symssm.spec.description import Spec
from symssm.support.arrays import Floats

# These stay apart in grey and for colour-blind readers.
DATA, MODEL, BAND, WARNING = "#33393f", "#1f6fb2", "#a9cbe8", "#c8374b"
AHEAD, AHEAD_BAND, INPUT = "#d9730d", "#f5cfa3", "#3d7f5f"  # what is predicted, and what is given
COLUMNS = 900  # more than the pixels across a panel
MANY = 4 * COLUMNS  # points, beyond which they are thinned
LONGEST = 24  # letters in a line along a panel's side
Z = 1.959964  # standard deviations on either side of a 95% band


def label(spec: Spec, name: str) -> str:
    """A name with its unit, if the model gives one."""
    return labels.label(name, labels.unit(spec, name))


def dress(axes: Any, title: str, x: str = "", y: str = "", alarm: bool = False) -> None:
    axes.set_title(
        title, loc="left", fontsize=9, pad=4, parse_math=False, color=WARNING if alarm else "black"
    )
    axes.set_xlabel(x, fontsize=8.5, parse_math=False)
    axes.set_ylabel(y.replace(" (", "\n(", len(y) > LONGEST), fontsize=8.5, parse_math=False)
    axes.tick_params(labelsize=7.5, length=2.5, width=0.6)
    axes.spines[["top", "right"]].set_visible(False)
    axes.spines[:].set_linewidth(0.6)
    for axis in axes.xaxis, axes.yaxis:
        axis.offsetText.set_fontsize(7.5)
        if hasattr(formatter := axis.get_major_formatter(), "set_useMathText"):
            formatter.set_useMathText(True)
            formatter.set_powerlimits((-3, 6))


def key(axes: Any, **options: Any) -> None:
    style = {"edgecolor": "none", "framealpha": 0.7, "borderpad": 0.2, "fontsize": 7}
    axes.legend(**style, handlelength=1.4, labelspacing=0.25, borderaxespad=0.2, **options)


def log_ticks(axis: Any) -> None:
    """A short logarithmic axis has too few powers of ten, and matplotlib's further labels collide."""
    from matplotlib import ticker

    low, high = axis.get_view_interval()
    if high < 30 * low:
        axis.set_major_locator(ticker.LogLocator(subs=(1, 2, 5)) if high > 5 * low else ticker.MaxNLocator(4))
        axis.set_major_formatter("{x:g}")
    axis.set_minor_formatter(ticker.NullFormatter())


def time_axis(axes: Any, index: pd.Index) -> np.ndarray:
    """Values to plot against, with the axis set up for them. Dates show in their own zone."""
    times, narrow = index.get_level_values("t"), axes.get_gridspec().ncols > 1
    axes.margins(x=0.04 if narrow else 0.01)
    if isinstance(times, pd.DatetimeIndex):
        from matplotlib import dates

        locator = dates.AutoDateLocator(
            tz=times.tz, minticks=2 if narrow else 4, maxticks=5 if narrow else 10
        )
        axes.xaxis.set_major_locator(locator)
        axes.xaxis.set_major_formatter(dates.ConciseDateFormatter(locator, tz=times.tz))
        return (times if times.tz is None else times.tz_convert(None)).to_numpy()
    return np.asarray(times.total_seconds() if isinstance(times, pd.TimedeltaIndex) else times)


def dots(axes: Any, x: np.ndarray, y: Floats, label: str = "", sd: Floats | None = None) -> None:
    """With error bars of one `sd`, if it is given. Very many dots become the range that they cover."""
    if len(x) > MANY:
        label = label and f"{label} (range)"
        axes.fill_between(*_envelope(x, y, y), color=DATA, alpha=0.3, linewidth=0, label=label, zorder=1.5)
        return
    count = np.count_nonzero(y == y) * axes.get_gridspec().ncols
    size, layer = (4.5, 3) if count < 60 else (3, 3) if count < 400 else (1.5, 2)  # many would hide the line
    style = {"color": DATA, "markersize": size, "zorder": layer}
    if sd is None:
        axes.plot(x, y, ".", label=label, **style)
    else:
        axes.errorbar(x, y, sd, fmt=".", elinewidth=0.5, label=f"{label} ± 1 sd", **style)


def trace(axes: Any, x: np.ndarray, y: Floats, color: str = DATA, **style: Any) -> None:
    """Values as a line that keeps their extremes."""
    if len(x) > MANY:
        x, low, high = _envelope(x, y, y)
        x, y = np.repeat(x, 2), np.column_stack([low, high]).ravel()
    axes.plot(x, y, color=color, **{"linewidth": 1.1 if len(x) < COLUMNS else 0.6, **style})


def line(axes: Any, x: np.ndarray, y: Floats, label: str, color: str = MODEL) -> None:
    """A line of the model's."""
    if len(x) > MANY:
        label, (x, y) = f"{label} (means of {len(x) // COLUMNS:,} rows)", means(x, y)
    width = 1.2 if len(x) * axes.get_gridspec().ncols < COLUMNS else 0.8
    axes.plot(x, y, color=color, linewidth=width, label=label, zorder=2.5)


def means(x: np.ndarray, y: Floats) -> tuple[np.ndarray, Floats]:
    """Within each column, of the values that are not blank."""
    cuts, given = _cuts(len(x)), y == y
    with np.errstate(invalid="ignore"):
        found = np.add.reduceat(np.where(given, y, 0), cuts) / np.add.reduceat(given, cuts, dtype=int)
    return x[(cuts + np.append(cuts[1:], len(x))) // 2], found


def band(axes: Any, x: np.ndarray, low: Floats, high: Floats, label: str, color: str = BAND) -> None:
    shown = _envelope(x, low, high) if len(x) > MANY else (x, low, high)
    axes.fill_between(*shown, color=color, alpha=0.7, linewidth=0, label=label)


def _envelope(x: np.ndarray, low: Floats, high: Floats) -> tuple[np.ndarray, Floats, Floats]:
    """The extremes within each column, which keeps every outlier in sight."""
    cuts = _cuts(len(x))
    return x[cuts], np.fmin.reduceat(low, cuts), np.fmax.reduceat(high, cuts)


def _cuts(count: int) -> np.ndarray:
    return np.linspace(0, count, COLUMNS, endpoint=False).astype(int)

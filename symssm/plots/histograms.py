"""A study's estimates against their normal limit."""

from typing import Any

import numpy as np
import pandas as pd

from symssm.plots.library import require_matplotlib


def histograms(estimates: pd.DataFrame, summary: pd.DataFrame) -> Any:
    require_matplotlib()
    from matplotlib.figure import Figure

    labels, names = (summary.index.unique(level) for level in range(2))
    figure = Figure(figsize=(3.4 * len(names), 0.5 + 2.1 * len(labels)), layout="constrained")
    grid = figure.subplots(len(labels), len(names), sharex="col", squeeze=False)
    for axes, ((label, name), row) in zip(grid.flat, summary.iterrows(), strict=True):
        values = estimates[name][estimates.index.get_level_values(0) == label].to_numpy()
        if row["sd"] > 0:
            bins = int(np.clip(len(values) ** 0.5, 5, 60))
            axes.hist(values, bins, density=True, color="0.75", label="estimates")
            _limit(axes, row["truth"], row["predicted"] if row["predicted"] > 0 else row["stderr"])
        axes.axvline(row["truth"], color="0.2", linewidth=0.8, label="truth")
        axes.set_yticks([])
        axes.locator_params("x", nbins=4)
    for axes, name in zip(grid[-1], names, strict=True):
        axes.set_xlabel(name, parse_math=False)
    for axes, label in zip(grid[:, 0], labels, strict=True):
        axes.set_ylabel(str(label), parse_math=False)
    legend = max((axes.get_legend_handles_labels() for axes in grid.flat), key=lambda each: len(each[0]))
    figure.legend(*legend, loc="outside upper center", ncols=3, frameon=False)
    return figure


def _limit(axes: Any, truth: float, sd: float) -> None:
    if sd > 0:
        z = np.linspace(-4, 4, 201)
        axes.plot(truth + sd * z, np.exp(-z * z / 2) / (sd * np.sqrt(2 * np.pi)), "C3", label="normal limit")

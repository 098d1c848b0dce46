"""Panels of the residuals. Each draws the very sums that a test uses, and is red only if that rejects."""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import betaincinv, ndtri

from symssm.plots import marks
from symssm.plots.layout import Panel
from symssm.plots.marks import BAND, DATA, MODEL, WARNING, Z, dress
from symssm.plots.timelines import time_label
from symssm.results.diagnostics import diagnose
from symssm.results.labels import row_times
from symssm.results.record import Record
from symssm.support.arrays import Floats
from symssm.support.errors import counted
from symssm.support.text import figure

FEWEST = 5  # residuals that are worth drawing
CROWD = 30_000  # the most dots of many series
CELLS = 240  # across a map of the residuals
IN_TIME = "steady mean", "unit variance", "constant variance", "no clustering"  # the tests seen against time
SCORE = "standard errors"


class ResidualPanels:
    def __init__(self, record: Record) -> None:
        self.record, self.data, self.found = (
            record,
            record.likelihood.data,
            diagnose(record, 0.95, None, FEWEST),
        )
        self.pvalues = self.found.table["pvalue"].to_dict()

    def rejects(self, name: str, test: str) -> bool:
        return bool(self.pvalues.get((name, test), 1) < 1 - self.found.level)

    def worst_first(self, names: list[str]) -> list[str]:
        least = self.found.table["pvalue"].groupby("output").min()
        return sorted(names, key=lambda name: least.get(name, 1))

    def details(self, name: str, brief: bool = False) -> list[Panel]:
        """In `brief`, a test beyond those of whiteness and normality is shown only if it rejects."""
        if name not in self.found.residuals:
            return []
        inputs = self.found.residuals[name].inputs
        tests = {"steady mean": partial(self._stretches, name)}
        tests |= {f"input {other}": partial(self._input, name, other) for other in inputs}
        shown = [panel for test, panel in tests.items() if self.rejects(name, test) or not brief]
        return [partial(self._correlations, name), partial(self._quantiles, name), *shown]

    def against_time(self, name: str, axes: Any) -> None:
        own, pooled = self.found.residuals[name], len(self.data.edges) > 2
        rows = own.sample.rows(np.arange(len(own.z)))
        times = _spread_out(row_times(self.data, rows)) if pooled else row_times(self.data, rows)
        x = marks.time_axis(axes, self.data.index(times, self.data.series[rows] if pooled else None))
        axes.axhspan(-Z, Z, color=BAND, alpha=0.45, linewidth=0, zorder=0)
        if pooled and len(x) > marks.COLUMNS:
            every = 1 + len(x) // CROWD
            axes.plot(x[::every], own.z[::every], ".", color=DATA, ms=1.8, mew=0, alpha=0.5, rasterized=True)
        else:
            marks.dots(axes, x, own.z)
        if len(wild := self.found.wild[name]):
            axes.plot(x[wild], own.z[wild], "o", color=WARNING, mfc="none", ms=4.5, mew=0.8, label="outlier")
        axes.use_sticky_edges = False
        axes.margins(y=0.1)
        title = f"{name}: residuals{' of all series' * pooled}" + f", {counted(len(wild), 'outlier')}" * bool(
            len(wild)
        )
        faults = ", ".join(test for test in IN_TIME if self.rejects(name, test))
        title += f". Rejected: {faults}" * bool(faults)
        dress(axes, title, time_label(self.record), "residual (sd)", bool(faults or len(wild)))

    def map(self, names: list[str], axes: Any) -> None:
        """Many outputs at once: each cell is the sum of its residuals, in standard errors."""
        times = np.unique(self.data.times[self.data.own_rows])
        starts = times[np.unique(np.linspace(0, len(times), CELLS, endpoint=False).astype(int))]
        cells = np.full((len(names), len(starts)), np.nan)
        for row, own in zip(cells, map(self.found.residuals.get, names), strict=True):
            if own is not None:
                places = starts.searchsorted(self.data.times[own.sample.kept], "right") - 1
                counts = np.bincount(places, minlength=len(row))
                np.divide(np.bincount(places, own.z, len(row)), np.sqrt(counts), out=row, where=counts > 0)
        x = marks.time_axis(axes, self.data.index(np.append(starts, times[-1] + np.ptp(times) / len(times))))
        edges = np.arange(len(names) + 1) - 0.5
        mesh = axes.pcolormesh(x, edges, cells, cmap="RdBu_r", vmin=-4, vmax=4, rasterized=True)
        wild = self.found.outliers[self.found.outliers["output"].isin(names)]
        if len(wild):
            at = marks.time_axis(axes, pd.Index(wild["t"]))
            axes.plot(at, wild["output"].map(names.index), "o", color="black", mfc="none", ms=5, mew=0.8)
        bar = axes.figure.colorbar(mesh, cax=axes.inset_axes([1.01, 0, 0.025, 1]), ticks=[-4, -2, 0, 2, 4])
        bar.ax.tick_params(labelsize=7, length=2)
        dress(
            axes,
            "residuals (sd)" + f", with {counted(len(wild), 'outlier')} ringed" * bool(len(wild)),
            time_label(self.record),
            "output",
        )
        _name_rows(axes, names)

    def tests(self, names: list[str], axes: Any) -> None:
        from matplotlib.colors import BoundaryNorm, ListedColormap

        table = self.found.table["pvalue"].unstack(sort=False).reindex(names)
        colors, edges = ListedColormap([WARNING, "#eba9b1", "#e6e9ec"]), [0, 0.001, 1 - self.found.level, 1]
        places = (np.arange(count + 1) - 0.5 for count in table.shape[::-1])
        mesh = axes.pcolormesh(
            *places,
            table.to_numpy(),
            cmap=colors,
            norm=BoundaryNorm(edges, 3),
            edgecolors="white",
            linewidth=0.5,
        )
        bar = axes.figure.colorbar(mesh, cax=axes.inset_axes([1.01, 0, 0.025, 1]), format="%g")
        bar.ax.tick_params(labelsize=7, length=2)
        rejected = np.count_nonzero(table < edges[2])
        dress(axes, f"p-values: {rejected} of {int(table.count().sum())} tests reject", "test", "output")
        axes.set_xticks(
            range(table.shape[1]),
            [test.replace(" ", "\n", 1) for test in table],
            fontsize=6.5,
            parse_math=False,
        )
        _name_rows(axes, names)

    def _correlations(self, name: str, axes: Any) -> None:
        own = self.found.residuals[name]
        error = own.product_errors / own.sample.pairs / np.mean(own.z**2)
        self._bars(axes, name, "whiteness", own.moments[0], error, "lag (rows)", "autocorrelation")

    def _stretches(self, name: str, axes: Any) -> None:
        means = self.found.residuals[name].moments[1]
        self._bars(
            axes, name, "steady mean", means, np.ones(len(means)), "stretch of rows", f"mean ({SCORE})"
        )

    def _input(self, name: str, other: str, axes: Any) -> None:
        own = self.found.residuals[name]
        moments, terms = own.moments[3 + list(own.inputs).index(other)], own.inputs[other].names
        error = np.full(len(terms), 1 / np.sqrt(len(own.z)))
        self._bars(axes, name, f"input {other}", moments, error, "lag (rows)", "partial correlation")
        axes.set_xticks(range(1, len(terms) + 1), [term.replace("square", "sq.") for term in terms])

    def _bars(self, axes: Any, name: str, test: str, scores: Floats, errors: Floats, x: str, y: str) -> None:
        places, wrong = (
            np.arange(len(scores) + 1),
            (abs(scores) > min(Z, 0.999 * abs(scores).max())) & self.rejects(name, test),
        )
        axes.stairs(Z * errors, places + 0.5, baseline=-Z * errors, fill=True, color=BAND, alpha=0.7)
        axes.bar(places[1:], scores * errors, 0.5, color=np.where(wrong, WARNING, DATA))
        axes.axhline(0, color=DATA, linewidth=0.5)
        axes.use_sticky_edges = False
        axes.margins(x=0.02)
        axes.set_ylim(1.1 * (np.fmin(scores, -Z) * errors).min(), 1.1 * (np.fmax(scores, Z) * errors).max())
        axes.locator_params("x", integer=True, nbins=5, min_n_ticks=1)
        self._dress(axes, name, test, x, y)

    def _quantiles(self, name: str, axes: Any) -> None:
        z = self.found.residuals[name].z
        tail = np.geomspace(1, (len(z) + 1) / 2, 300).round().astype(int)
        ranks = np.unique(np.r_[tail, len(z) + 1 - tail]) if len(z) > 600 else np.arange(1, len(z) + 1)
        expected = ndtri((ranks - 0.375) / (len(z) + 0.25))
        limits = (ndtri(betaincinv(ranks, len(z) + 1 - ranks, share)) for share in (0.025, 0.975))
        axes.fill_between(expected, *limits, color=BAND, alpha=0.7, linewidth=0)
        axes.plot(expected, expected, color=MODEL, linewidth=0.8)
        axes.plot(expected, np.sort(z)[ranks - 1], ".", color=DATA, markersize=2.5)
        self._dress(axes, name, "normality", "normal quantile", "residual (sd)")

    def _dress(self, axes: Any, name: str, test: str, x: str, y: str) -> None:
        pvalue = self.pvalues.get((name, test), np.nan)
        verdict = (
            "" if np.isnan(pvalue) else ", p < 0.001" if pvalue < 0.001 else f", p = {figure(pvalue, 2)}"
        )
        subject = f"{name}:{chr(10) if len(name + test) > 15 else ' '}" * (len(self.record.outputs) > 1)
        dress(axes, f"{subject}{test}{verdict}", x, y, self.rejects(name, test))


def _spread_out(times: Floats) -> Floats:
    """Many series at the same few times would cover one another, so each is moved a little."""
    distinct = np.unique(times)
    if not 1 < len(distinct) < len(times) / 30:
        return times
    return times + np.diff(distinct).min() * np.random.default_rng(0).uniform(-0.2, 0.2, len(times))


def _name_rows(axes: Any, names: list[str]) -> None:
    every = 1 + len(names) // 25
    axes.set_yticks(range(0, len(names), every), names[::every], fontsize=6.5, parse_math=False)
    axes.set_ylim(len(names) - 0.5, -0.5)

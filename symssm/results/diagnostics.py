"""Tests of whether the residuals are white, normal and of constant variance."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import chdtrc

from symssm.data.states import quantile
from symssm.design import whole_number
from symssm.results.intervals import slopes
from symssm.results.record import Record
from symssm.support.arrays import Floats, Integers
from symssm.support.errors import DataError
from symssm.support.text import Lines, Table, Text, figure

FEWEST = 20  # residuals, below which the tests' laws are too rough


class Test(NamedTuple):
    output: str
    test: str
    statistic: float
    df: float
    pvalue: float
    finding: str


class Diagnostics:
    """`table` has a row for each output and test. `findings` words the tests that reject."""

    def __init__(self, tests: list[Test], level: float) -> None:
        self.level, self._tests = level, tests
        self.table = pd.DataFrame(tests).set_index(["output", "test"]).drop(columns="finding")
        self.table["rejected"] = self.table["pvalue"] < 1 - level
        self.findings = tuple(test.finding for test in tests if test.pvalue < 1 - level)
        self.ok = not self.findings

    def summary(self) -> Text:
        rows = [
            [
                f"{t.output}: {t.test}",
                figure(t.statistic),
                figure(t.df, 3),
                figure(t.pvalue, 2),
                "rejected" * (t.pvalue < 1 - self.level),
            ]
            for t in self._tests
        ]
        chance = f"Each test rejects the right model {100 * (1 - self.level):.3g}% of the time."
        lines = [*self.findings, chance] if self.findings else ["No test finds fault with the residuals."]
        return Text.of(Table([["", "statistic", "df", "p-value", ""], *rows]), Lines(lines))

    def __repr__(self) -> str:
        return str(self.summary())

    def _repr_html_(self) -> str:
        return self.summary().html


class Sample:
    """Where one output's residuals are. Its moments are sums that are standard normal under the model."""

    def __init__(self, errors: Floats, series: Integers, lags: int | None = None) -> None:
        self.rows = np.flatnonzero(errors == errors)
        owners, count = series[self.rows], len(self.rows)
        lengths = np.bincount(owners)
        # A lag needs enough pairs within series.
        most = sum(
            np.maximum(lengths - lag, 0).sum() >= min(30, count / 2) for lag in range(1, 1 + (lags or 20))
        )
        self.lags = max(1, min(most, lags or count // 10))
        # Series are set a longest lag apart, so that no product spans two of them.
        self.places = np.arange(count) + self.lags * (np.cumsum(lengths > 0) - 1)[owners]
        self.cuts = np.linspace(0, count, int(np.clip(count // 10, 2, 20)) + 1).astype(int)

    def products(self, z: Floats) -> Floats:
        """For each lag, the sum of products within series."""
        if self.places[-1] >= len(z):
            spaced = np.zeros(self.places[-1] + 1)
            spaced[self.places] = z
            z = spaced
        return np.array([z[lag:] @ z[:-lag] for lag in range(1, self.lags + 1)])

    def correlations(self, z: Floats) -> Floats:
        """Each is over its own error, which stays right when the variance is uneven."""
        return self.products(z) / np.sqrt(np.maximum(self.products(z * z), 1e-300))

    def block_means(self, z: Floats) -> Floats:
        return np.add.reduceat(z, self.cuts[:-1]) / np.sqrt(np.diff(self.cuts) * (z @ z) / len(z))

    def moments(self, errors: Floats) -> list[Floats]:
        """For whiteness, for a steady mean, and for a variance of 1."""
        z = errors[self.rows]
        return [
            self.correlations(z),
            self.block_means(z),
            np.array([(z @ z - len(z)) / math.sqrt(2 * len(z))]),
        ]


def diagnose(record: Record, level: float, lags: int | None) -> Diagnostics:
    quantile(level)  # refuses a bad level
    lags = None if lags is None else whole_number(lags, "lags", 10_000)
    data, errors_at = record.likelihood.data, record.innovations
    errors = errors_at(record.optimum.theta)
    enough = np.flatnonzero((errors == errors).sum(axis=0) >= FEWEST)
    if not len(enough):
        raise DataError(f"The tests need at least {FEWEST} residuals of an output.")
    samples = {j: Sample(errors[:, j], data.series, lags) for j in enough.tolist()}

    def moments(errors: Floats) -> list[Floats]:
        return [part for j, sample in samples.items() for part in sample.moments(errors[:, j])]

    found = moments(errors)
    spreads = _spreads(record, lambda theta: np.concatenate(moments(errors_at(theta))), [*map(len, found)])
    parts, tests = zip(found, spreads, strict=True), []
    for j, sample in samples.items():
        name, z = record.outputs[j], errors[sample.rows, j]
        tests.append(_whiteness(name, *next(parts)))
        tests.append(_steady_mean(name, len(z), *next(parts)))
        tests.append(_normality(name, z))
        tests.append(_unit_variance(name, z, *next(parts)))
        tests += _variance(name, z, sample, np.argsort(data.times[sample.rows], kind="stable"))
    return Diagnostics([test for test in tests if test.df > 0], level)


def _spreads(record: Record, moments: Callable[[Floats], Floats], sizes: list[int]) -> list[Floats]:
    """The covariance of each group of moments, less what fitting has taken out of them."""
    spread = np.eye(sum(sizes))
    if not record.applied:
        used, changes = slopes(record, moments, record.optimum.theta)
        changes = np.nan_to_num(changes).reshape(used.sum(), len(spread))
        spread -= changes.T @ record.estimate.covariance[np.ix_(used, used)] @ changes
    return [
        spread[stop - size : stop, stop - size : stop]
        for size, stop in zip(sizes, np.cumsum(sizes), strict=True)
    ]


def _squares(moments: Floats, spread: Floats) -> tuple[float, float, float]:
    """The sum of squares, scaled to the mean and variance of a chi-squared law; its df; the p-value."""
    weights = np.linalg.eigvalsh(spread).clip(0, 1)
    if weights.sum() < 0.25:  # the fit has used up all that this test could see
        return math.nan, 0.0, math.nan
    scale = weights @ weights / weights.sum()
    statistic, df = moments @ moments / scale, weights.sum() / scale
    return float(statistic), float(df), float(chdtrc(df, statistic))


def _whiteness(name: str, moments: Floats, spread: Floats) -> Test:
    lag = int(abs(moments).argmax())
    finding = (
        f"The residuals of {name} are correlated, most at lag {lag + 1} ({moments[lag]:+.1f} standard "
        "errors). The model lacks a state or a noise that acts over a few steps."
    )
    return Test(name, "whiteness", *_squares(moments, spread), finding)


def _steady_mean(name: str, count: int, moments: Floats, spread: Floats) -> Test:
    finding = (
        f"The residuals of {name} wander: their means over {len(moments)} stretches of the data scatter "
        f"{np.sqrt(np.mean(moments**2)):.1f} times as much as white noise would. The model lacks a slow "
        "state, a trend, an offset or an input."
    )
    # Fitting a rate scales these means all at once, which narrows the law of their sum but leaves its
    # mean. Fitting an offset lowers the mean. Most fits do some of each, so half of the loss counts.
    size, total = len(moments), moments @ moments
    tied = 2 * size * (total - moments @ spread @ moments) / total**2 + size / count
    mean, left = (size + np.linalg.eigvalsh(spread).clip(0, 1).sum()) / 2, max(1 - float(tied), 0.2)
    statistic, df = float(total / left), float(mean / left)
    return Test(name, "steady mean", statistic, df, float(chdtrc(df, statistic)), finding)


def _normality(name: str, z: Floats) -> Test:
    from scipy import stats

    skew, kurtosis, (statistic, pvalue) = stats.skew(z), stats.kurtosis(z), stats.normaltest(z)
    finding = (
        f"The residuals of {name} are not normal: skewness {skew:+.2g}, excess kurtosis {kurtosis:+.2g}, and "
        f"the largest is {z[abs(z).argmax()]:+.1f}. Look for outliers, and prefer sandwich errors."
    )
    return Test(name, "normality", float(statistic), 2.0, float(pvalue), finding)


def _unit_variance(name: str, z: Floats, moment: Floats, spread: Floats) -> Test:
    finding = (
        f"The residuals of {name} have a root mean square of {math.sqrt(z @ z / len(z)):.3g}, where the "
        "model says 1. Check the size of the noises, if they are fixed or come from other data."
    )
    return Test(name, "unit variance", *_squares(moment, spread), finding)


def _variance(name: str, z: Floats, sample: Sample, by_time: Integers) -> Iterator[Test]:
    """Both tests use the residuals' sizes, whose tails are lighter than those of their squares."""
    sizes = abs(z) - abs(z).mean()
    cuts = np.linspace(0, len(z), int(np.clip(len(z) // 15, 2, 8)) + 1).astype(int)
    counts = np.diff(cuts)
    means = np.add.reduceat(sizes[by_time], cuts[:-1]) / np.sqrt(counts) / sizes.std(ddof=1)
    spreads = np.sqrt(np.add.reduceat(z[by_time] ** 2, cuts[:-1]) / counts)
    finding = (
        f"The variance of {name}'s residuals changes with time: their sd runs from {spreads.min():.3g} to "
        f"{spreads.max():.3g} over {len(counts)} stretches, where the model says 1."
    )
    yield Test(name, "constant variance", *_squares(means, np.eye(len(counts)) - 1 / len(counts)), finding)
    finding = (
        f"Large residuals of {name} come in clusters. The noise's size may depend on the state, or on "
        "something that the model lacks."
    )
    pairs = np.maximum(sample.products(np.ones(len(z))), 1)
    clusters = (sample.products(sizes) / (sizes.var() * np.sqrt(pairs)))[:5]
    yield Test(name, "no clustering", *_squares(clusters, np.eye(len(clusters))), finding)

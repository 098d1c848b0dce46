"""Tests of whether the residuals are white, normal, of constant variance and unrelated to the inputs."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from html import escape
from itertools import islice, pairwise
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.special import chdtrc, ndtri

from symssm.data.dataset import Dataset
from symssm.data.states import quantile
from symssm.design import whole_number
from symssm.results.labels import inputs_in, moving_inputs, row_index, row_text, row_times
from symssm.results.moments import Regressors, Sample, blocks, normality, skewness_and_kurtosis
from symssm.results.predictions import as_rates
from symssm.results.record import Record
from symssm.spec.description import Spec
from symssm.support.arrays import Floats, Integers
from symssm.support.errors import DataError, counted
from symssm.support.text import Lines, Table, Text, figure

FEWEST = 20  # residuals, below which the tests' laws are too rough
INPUT_LAGS = 8  # by default. More would dilute the test, as an input's effect shows soonest
NAMED, WORDED = 5, 10  # the most outliers and rejections in the text
MANY = 4  # outputs, beyond which the text gives only the p-values
NUDGE = 1e-3  # of a standard error, for a difference


class Test(NamedTuple):
    output: str
    test: str
    statistic: float
    df: float
    pvalue: float
    finding: str


class Points(Lines):
    def html(self) -> str:
        return f"<ul>{''.join(f'<li>{escape(line)}</li>' for line in self.lines)}</ul>"


class Residuals:
    """One output's residuals, with the sums that its tests and its pictures share."""

    def __init__(self, spec: Spec, data: Dataset, output: int, errors: Floats, lags: int | None) -> None:
        self.name, self.column = spec.outputs[output].name, output
        self.sample = sample = Sample(errors[:, output], data.edges, lags)
        self.z = self.taken(errors)
        self.product_errors = sample.product_errors(self.z)
        count, self.inputs = min(sample.lags, lags or INPUT_LAGS), {}
        for values, name in zip(data.inputs.T, spec.inputs, strict=True):
            first = int(_may_answer(spec, data, name))
            if (
                name != "t"
                and (found := Regressors(values, data.edges, sample, range(first, count + 1))).names
            ):
                self.inputs[name] = found
        self.moments = self.moments_of(errors)

    def taken(self, errors: Floats) -> Floats:
        return np.ascontiguousarray(errors[self.sample.kept, self.column])

    def moments_of(self, errors: Floats) -> list[Floats]:
        """For whiteness, a steady mean, a unit variance, and then each input."""
        z = self.taken(errors)
        return self.sample.moments(z, self.product_errors) + [
            each.moments(z) for each in self.inputs.values()
        ]


class Diagnostics:
    """`table` has a row for each output and test, and `outliers` one for each residual beyond `limit`.

    `findings` words the tests that reject, and the outliers.
    """

    def __init__(self, record: Record, residuals: list[Residuals], tests: list[Test], level: float) -> None:
        self.level, self.residuals, self._tests = level, {each.name: each for each in residuals}, tests
        self.table = pd.DataFrame(tests, columns=Test._fields).set_index(["output", "test"])
        self.table = self.table.drop(columns="finding").assign(rejected=self.table["pvalue"] < 1 - level)
        self.limit = float(-ndtri((1 - level) / (2 * sum(len(each.z) for each in residuals))))
        self.wild = {each.name: _wild(record, each, self.limit) for each in residuals}
        self.outliers, named = _outliers(record.likelihood.data, residuals, self.wild.values(), self.limit)
        self.findings = tuple(test.finding for test in tests if test.pvalue < 1 - level) + named
        self.ok = not self.findings

    def summary(self) -> Text:
        if not self._tests:
            return Text.of(
                Lines([f"The tests need at least {FEWEST} residuals of an output.", *self.findings])
            )
        chance = (
            f"Each test rejects the right model {100 * (1 - self.level):.3g}% of the time, so chance alone "
            f"would reject {(1 - self.level) * len(self._tests):.2g} of these {len(self._tests)}."
        )
        table = Table(self._pvalues() if len(self.residuals) > MANY else self._rows())
        if not self.findings:
            return Text.of(table, Lines(["No test finds fault with the residuals."]))
        rejected = sorted((t for t in self._tests if t.pvalue < 1 - self.level), key=lambda t: t.pvalue)
        weaker = {test.finding for test in rejected[WORDED:]}
        more = [f"The {len(weaker)} weaker rejections are worded in `findings`."] * bool(weaker)
        return Text.of(table, Points([x for x in self.findings if x not in weaker]), Lines([*more, chance]))

    def to_dict(self) -> dict[str, Any]:
        tables = {"tests": self.table.reset_index(), "outliers": self.outliers}
        rows = {name: table.to_dict("records") for name, table in tables.items()}
        return {"level": self.level, "ok": self.ok, "findings": list(self.findings), **rows}

    def _rows(self) -> list[list[str]]:
        rows = [["", "statistic", "df", "p-value", ""]]
        for t in self._tests:
            numbers = figure(t.statistic), figure(t.df, 3), figure(t.pvalue, 2)
            rows.append([f"{t.output}: {t.test}", *numbers, "rejected" * (t.pvalue < 1 - self.level)])
        return rows

    def _pvalues(self) -> list[list[str]]:
        table = self.table["pvalue"].unstack(sort=False)
        cells = table.map(lambda p: figure(p, 2) + "*" * (p < 1 - self.level))
        return [["p-value (* rejected)", *table, ""], *([*row, ""] for row in cells.itertuples())]

    def __repr__(self) -> str:
        return str(self.summary())

    def _repr_html_(self) -> str:
        return self.summary().html


def diagnose(record: Record, level: float, lags: int | None, fewest: int = FEWEST) -> Diagnostics:
    """An output with `fewest` residuals is kept for pictures, even if those are too few to test."""
    quantile(level)  # refuses a bad level
    lags = None if lags is None else whole_number(lags, "lags", 10_000)
    data, errors = record.likelihood.data, _errors(record, record.optimum.theta)
    enough = [j for j, column in enumerate(errors.T) if np.count_nonzero(column == column) >= fewest]
    if not enough:
        raise DataError(f"This needs at least {fewest} residuals of an output.")
    residuals = [Residuals(record.spec, data, j, errors, lags) for j in enough]
    tested = [each for each in residuals if len(each.z) >= FEWEST]
    spreads = _spreads(record, tested)
    tests = [test for each in tested for test in _tests(data, each, [*islice(spreads, len(each.moments))])]
    return Diagnostics(record, residuals, [test for test in tests if test.df > 0], level)


def _errors(record: Record, theta: Floats) -> Floats:
    return record.family.tested_innovations(*record.likelihood.with_start(theta))


def _may_answer(spec: Spec, data: Dataset, name: str) -> bool:
    """Whether an input may depend on its own row's reading, which is then no fault of the model.

    That is so for one that acts only after its row, as a thermostat's does, and for an error bar.
    """
    if name in inputs_in(spec, (output.mean for output in spec.outputs)):
        return False
    if name in moving_inputs(spec):
        return spec.hold == "step" and not any(data.increments) and name not in spec.impulses
    return name in inputs_in(spec, (text for output in spec.outputs for text in output.texts))


def _spreads(record: Record, tested: list[Residuals]) -> Iterator[Floats]:
    """The covariance of each group of moments, less what fitting has taken out of them (Durbin, 1970)."""
    theta, likelihood, groups = (
        record.optimum.theta,
        record.likelihood,
        [m for e in tested for m in e.moments],
    )
    room = np.minimum(record.errors, np.minimum(theta - likelihood.lower, likelihood.upper - theta))
    used = np.flatnonzero((room > 0) & (not record.applied))

    def slopes(step: Floats) -> Floats:
        errors = _errors(record, theta + step)
        moved = np.concatenate([group for each in tested for group in each.moments_of(errors)])
        return np.nan_to_num(moved - np.concatenate(groups)) / step.sum()

    changes = np.reshape([*map(slopes, np.diag(NUDGE * room)[used])], (len(used), sum(map(len, groups))))
    for part in np.split(changes, np.cumsum([len(group) for group in groups])[:-1], axis=1):
        yield np.eye(part.shape[1]) - part.T @ record.estimate.covariance[np.ix_(used, used)] @ part


def _tests(data: Dataset, residuals: Residuals, spreads: Sequence[Floats]) -> Iterator[Test]:
    name, z = residuals.name, residuals.z
    white, steady, unit, *inputs = zip(residuals.moments, spreads, strict=True)
    yield _whiteness(name, *white)
    yield _steady_mean(name, len(z), *steady)
    yield _normality(data, residuals)
    yield _unit_variance(name, z, *unit)
    yield _constant_variance(data, residuals)
    yield _no_clustering(residuals)
    for (other, regressors), (moments, spread) in zip(residuals.inputs.items(), inputs, strict=True):
        yield _input(name, other, regressors.names, moments, spread)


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


def _input(name: str, other: str, terms: list[str], moments: Floats, spread: Floats) -> Test:
    most = int(abs(moments).argmax())
    term = "with its square" if terms[most] == "square" else f"at lag {terms[most]}"
    finding = (
        f"The residuals of {name} follow the input {other}, most {term} ({moments[most]:+.1f} standard "
        f"errors). The model has the size, the delay or the shape of the response to {other} wrong."
    )
    return Test(name, f"input {other}", *_squares(moments, spread), finding)


def _normality(data: Dataset, residuals: Residuals) -> Test:
    z, (skewness, kurtosis) = residuals.z, skewness_and_kurtosis(residuals.z)
    statistic, largest = (
        normality(skewness, kurtosis, len(z)),
        z.argmax() if z.max() > -z.min() else z.argmin(),
    )
    finding = (
        f"The residuals of {residuals.name} are not normal: skewness {skewness:+.2g}, excess kurtosis "
        f"{kurtosis:+.2g}, and the largest is {z[largest]:+.1f}, at "
        f"{row_text(data, int(residuals.sample.rows(largest)))}. Look for outliers, and prefer "
        "sandwich errors."
    )
    return Test(residuals.name, "normality", statistic, 2.0, float(chdtrc(2, statistic)), finding)


def _unit_variance(name: str, z: Floats, moment: Floats, spread: Floats) -> Test:
    finding = (
        f"The residuals of {name} have a root mean square of {math.sqrt(z @ z / len(z)):.3g}, where the "
        "model says 1. Check the size of the noises, if they are fixed or come from other data."
    )
    return Test(name, "unit variance", *_squares(moment, spread), finding)


def _constant_variance(data: Dataset, residuals: Residuals) -> Test:
    """This test and the next use the residuals' sizes, whose tails are lighter than their squares'."""
    z = residuals.z
    if len(data.edges) > 2:
        z = z[np.argsort(data.times[residuals.sample.kept], kind="stable")]
    cuts = np.linspace(0, len(z), int(np.clip(len(z) // 15, 2, 8)) + 1).astype(int)
    parts, counts, (mean, sd) = [z[a:b] for a, b in pairwise(cuts)], np.diff(cuts), _size(z)
    means = (np.array([_size(part)[0] for part in parts]) - mean) * np.sqrt(counts) / sd
    spreads = np.sqrt([part @ part / len(part) for part in parts])
    finding = (
        f"The variance of {residuals.name}'s residuals changes with time: their sd runs from "
        f"{spreads.min():.3g} to {spreads.max():.3g} over {len(counts)} stretches, where the model says 1."
    )
    spread = np.eye(len(counts)) - 1 / len(counts)
    return Test(residuals.name, "constant variance", *_squares(means, spread), finding)


def _no_clustering(residuals: Residuals) -> Test:
    sample, (mean, sd) = residuals.sample, _size(residuals.z)
    clusters = (sample.products(residuals.z, lambda z: abs(z) - mean) / (sd**2 * np.sqrt(sample.pairs)))[:5]
    finding = (
        f"Large residuals of {residuals.name} come in clusters. The noise's size may depend on the state, or "
        "on something that the model lacks."
    )
    return Test(residuals.name, "no clustering", *_squares(clusters, np.eye(len(clusters))), finding)


def _size(z: Floats) -> tuple[float, float]:
    """The mean and the sd of the absolute values."""
    mean = float(sum(abs(block).sum() for block in blocks(z))) / len(z)
    return mean, math.sqrt(max(float(z @ z) - len(z) * mean**2, 1e-300) / (len(z) - 1))


def _wild(record: Record, residuals: Residuals, limit: float) -> Integers:
    """The places of the residuals beyond the limit. A count's must be so wherever it falls in its step."""
    own, places = (
        record.spec.outputs[residuals.column],
        np.flatnonzero((residuals.z > limit) | (residuals.z < -limit)),
    )
    if len(places) and (own.is_count or own.limits):
        least = record.family.least_innovations(*record.likelihood.with_start(record.optimum.theta))
        return places[abs(residuals.taken(least)[places]) > limit]
    return places


def _outliers(
    data: Dataset, residuals: list[Residuals], places: Any, limit: float
) -> tuple[pd.DataFrame, tuple[str, ...]]:
    """The table, largest first, and its finding if it is not empty. `row` counts the user's rows from 0."""
    found = [
        (np.full(len(own), each.column), each.sample.rows(own), each.z[own], np.full(len(own), each.name))
        for each, own in zip(residuals, places, strict=True)
    ]
    order = np.argsort(-abs(np.concatenate([each[2] for each in found])), kind="stable")
    columns, rows, z, names = (np.concatenate(part)[order] for part in zip(*found, strict=True))
    values = data.values[rows, columns] / _lengths(data, rows, columns)
    labels = row_index(data, rows).to_frame(index=False)
    table = pd.DataFrame(
        {"output": names, "row": data.users_rows(rows), **labels, "value": values, "residual": z}
    )
    each = [
        f"{name} = {value:.6g} ({size:+.1f}) at {row_text(data, row)}"
        for name, value, size, row in islice(zip(names, values, z, rows, strict=True), NAMED)
    ]
    more = f"; and {len(rows) - NAMED:,} more, in the table `outliers`" * (len(rows) > NAMED)
    finding = (
        f"{counted(len(rows), 'outlier')}, with a residual beyond ±{limit:.1f}: {'; '.join(each)}{more}. "
        "The residual that follows a wild value is often large too."
    )
    return table, (finding,) * bool(len(rows))


def _lengths(data: Dataset, rows: Integers, columns: Integers) -> Floats:
    """What turns the values back into those that the user gave, if they were rates."""
    return np.where(
        as_rates(data)[columns], row_times(data, rows) - row_times(data, np.maximum(rows - 1, 0)), 1
    )

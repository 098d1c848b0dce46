"""The facts of a data set that a balance rests on, and draws of the parameters from that balance."""

import functools
import math
from collections.abc import Mapping

import numpy as np

from symssm.data.dataset import Dataset
from symssm.families.nonlinear import balance
from symssm.spec.description import Output, Spec
from symssm.support.arrays import Floats

SAMPLE = 4096  # the most values of an output that are looked at
LEAST_SPREAD = 1e-6  # relative to the level
MARGIN = 0.02  # of a parameter's range, within which a draw is too near a bound


class Sizes:
    def __init__(self, spec: Spec, data: Dataset, located: list[bool], noisy: bool) -> None:
        """`located` says which outputs have a mean that is not 0, and `noisy` if any state has noise."""
        self.spec, self.equations = spec, balance.equations(spec)
        span = float((data.times[data.edges[1:] - 1] - data.times[data.edges[:-1]]).max()) or 1.0
        self.span, self.facts = span, {balance.ONE: 1.0, balance.SPAN: math.log(span / 2)}
        self.facts[balance.STEP] = math.log(span / np.diff(data.edges).max())
        self._times: list[float] = []
        self._spreads: list[float] = []
        self.roughness = 1.0  # the least of the outputs' changes from row to row, relative to their sizes
        for i, name in enumerate(spec.inputs):
            column = data.inputs[:: max(len(data.inputs) // SAMPLE, 1) if name not in spec.impulses else 1, i]
            self.facts[balance.SIZE + name] = _log_size(column[column != 0])
        for i, output in enumerate(spec.outputs):
            self._read(output, data, i, located[i], noisy)
        self.spread = float(np.clip(min(self._spreads, default=1.0), LEAST_SPREAD, 1.0))
        time = sum(self._times) / len(self._times) if self._times else math.log(span)
        self.facts |= {balance.SPREAD: math.log(self.spread), balance.TIME: time}
        self.time_scale = math.exp(time)

    def typical(self, known: Mapping[str, float]) -> dict[str, float]:
        """The balance's own solution: a magnitude, or for a logarithm its value."""
        names, solved = self._solved(known, np.zeros((1, len(self.equations.matrix))), np.zeros(1))
        logarithms = self.equations.logarithms
        each = zip(names, solved[0].tolist(), strict=True)
        return {
            name: x if name.removesuffix("(0)") in logarithms else math.exp(min(x, 700)) for name, x in each
        }

    def draws(
        self,
        known: Mapping[str, float],
        lower: Floats,
        upper: Floats,
        count: int,
        width: float,
        rng: np.random.Generator,
        slow: bool = False,
    ) -> Floats:
        """Parameters for which each equation is off by about `width` in logs, with either sign if allowed.

        `slow` time scales reach up to the span, since a faint slow state does not show in the data's own.
        """
        levels = np.where(rng.random((count, 1)) < 0.5, self.spread, max(self.spread, width / 2))
        slack = self.equations.slack
        sds = np.where(slack == balance.LOOSE, 1.0, levels * (slack == balance.LEVEL)) * width
        shifts = 1.5 * width * rng.standard_normal(count)
        shifts += slow * rng.random(count) * max(math.log(self.span / self.time_scale / 10), 0)
        names, solved = self._solved(known, sds * rng.standard_normal(sds.shape), shifts)
        theta = np.empty((count, len(self.spec.names)))
        for i, name in enumerate(self.spec.names):
            if name in known:
                theta[:, i] = known[name]
                continue
            column = solved[:, names.index(name)]
            if name not in self.equations.logarithms:
                negative = upper[i] <= 0 or (lower[i] < 0 and rng.random(count) < np.arange(count) % 2 / 2)
                column = np.exp(np.minimum(column, 700)) * np.where(negative, -1, 1)
            theta[:, i] = _inside(column, lower[i], upper[i], rng)
        return theta

    def _solved(self, known: Mapping[str, float], errors: Floats, shifts: Floats) -> tuple[list[str], Floats]:
        logarithms = self.equations.logarithms
        given = {
            k: v if k in logarithms else math.log(abs(v)) for k, v in known.items() if v or k in logarithms
        }
        facts, (columns, matrix, *_) = self.facts | given, self.equations
        names, inverse = _inverse(self.spec, tuple(name for name in columns if name not in facts))
        right = errors - matrix @ np.array([facts.get(name, 0.0) for name in columns])
        if balance.TIME in columns:
            right -= shifts[:, None] * matrix[:, columns.index(balance.TIME)]
        return names, right @ inverse.T

    def _read(self, output: Output, data: Dataset, number: int, located: bool, noisy: bool) -> None:
        rows = np.flatnonzero(~np.isnan(data.values[: 16 * SAMPLE, number]))[:SAMPLE]
        rows = rows if len(rows) else np.flatnonzero(~np.isnan(data.values[:, number]))[:SAMPLE]
        values = data.values[rows, number] if len(rows) else np.ones(1)
        if output.law == "LogNormal":
            values = np.log(np.maximum(values, values[values > 0].min(initial=1e300)))
        centre = float(values.mean())
        sd = float(values.std()) or abs(centre) or 1.0
        size, first = _log_size(values), math.log(max(abs(values[0]), sd / 100))
        if output.law in ("Binomial", "Bernoulli"):
            trials = self.facts.get(balance.SIZE + output.shape, math.log(max(values.max(), 1)))
            size, first = min(size - trials, 0) + balance.SMALL / 2, min(first - trials, balance.SMALL)
        steps = abs(np.diff(values))
        scatter = float(np.median(steps)) / 1.5 if noisy and located and len(steps) else 0.0
        facts = size, centre, first, values[0], math.log(scatter or sd)
        prefixes = balance.SIZE, balance.CENTRE, balance.FIRST_SIZE, balance.FIRST, balance.SCATTER
        self.facts |= {
            prefix + output.name: float(fact) for prefix, fact in zip(prefixes, facts, strict=True)
        }
        if len(rows) > 2:
            self.roughness = min(self.roughness, max(steps.mean() / math.exp(size), LEAST_SPREAD))
            self._spreads.append(sd if output.law == "LogNormal" else sd / math.exp(_log_size(values)))
            gaps = np.diff(data.times[rows])
            lag = _half_life(
                values - centre if located else abs(values - centre) - abs(values - centre).mean()
            )
            self._times += [math.log(lag * gaps[gaps > 0].mean())] if (gaps > 0).any() else []


@functools.lru_cache(maxsize=256)
def _inverse(spec: Spec, unknowns: tuple[str, ...]) -> tuple[list[str], Floats]:
    found = balance.equations(spec)
    matrix = found.matrix[:, [found.columns.index(name) for name in unknowns]]
    return list(unknowns), np.linalg.pinv(found.weights[:, None] * matrix) * found.weights


def _log_size(values: Floats) -> float:
    return math.log(float(abs(values).mean()) or 1.0) if len(values) else 0.0


def _half_life(centred: Floats) -> float:
    """The lag at which the autocovariance is half of that at lag 1, which white noise leaves alone."""
    power = abs(np.fft.rfft(centred, 1 << (2 * len(centred) - 2).bit_length())) ** 2
    covariances = np.fft.irfft(power)[1 : len(centred)]
    return 1.0 + int(np.argmax(covariances < covariances[0] / 2))


def _inside(values: Floats, lower: float, upper: float, rng: np.random.Generator) -> Floats:
    """Values that are beyond a bound, or nearly on one that is not 0, are drawn again inside."""
    shares = rng.uniform(0.1, 0.9, len(values))
    if math.isfinite(upper - lower):
        margin = MARGIN * (upper - lower)
        sound = (values > lower + min(margin, MARGIN * abs(lower))) & (
            values < upper - min(margin, MARGIN * abs(upper))
        )
        return np.where(sound, values, lower + shares * (upper - lower))
    for bound, side in (lower, 1), (upper, -1):
        if math.isfinite(bound):
            sound = side * (values - bound) > MARGIN * abs(bound)
            values = np.where(
                sound, values, bound + side * shares * 2 * (abs(bound) or np.minimum(abs(values), 1) + 1e-3)
            )
    return values

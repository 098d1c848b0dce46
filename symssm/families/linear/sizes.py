"""The size that each of a linear model's coefficients should have, from the data's variogram."""

import itertools
import math
from collections.abc import Iterator, Sequence
from types import ModuleType
from typing import NamedTuple

import numpy as np

from symssm.compiled.deferred import deferred
from symssm.data.dataset import Dataset
from symssm.families.linear.rates import drift_of, groups_of
from symssm.families.linear.system import System
from symssm.support.arrays import Flags, Floats, Integers, frozen

# A size is a product of powers of: ("unit", state), the unknown size of a hidden state; ("span", state),
# its time constant; ("move", output, state), an output's change over that time, or with state -1 over
# the shortest step; ("span", -1), that step; and ("channel", c), the spread of a channel.
Factors = list[tuple[tuple[str | int, ...], float]]


class Variogram:
    """Mean squared changes by octave of the span, in logarithms. Any trend is taken out first."""

    def __init__(self, data: Dataset, integrated: Flags) -> None:
        self.curves = [_curve(data, output, rises) for output, rises in enumerate(integrated.tolist())]
        self.shortest = min(spans[0] for spans, _ in self.curves)
        self.longest = max(spans[-1] for spans, _ in self.curves)
        self.typical = sum(map(_knee, self.curves, integrated.tolist())) / len(self.curves)

    def at(self, spans: Floats) -> Floats:
        """The logarithm of each output's typical change, over each logarithm of a span."""
        return np.array([np.interp(spans, *curve) for curve in self.curves]) / 2


Curve = tuple[list[float], list[float]]


def _curve(data: Dataset, output: int, integrated: bool) -> Curve:
    values, times, series = data.values[:, output], data.times, data.series
    if integrated and data.increments[output]:
        values = np.nancumsum(values)
    seen = (values == values).nonzero()[0]
    octaves = [each for each in _octaves(values[seen], frozen(times), series, seen).tolist() if each[2] > 0]
    if not octaves:
        spread = np.ptp(values[seen]) if len(seen) else 0
        return [math.log(data.steps.max() or 1.0)], [2 * math.log(spread or 1.0)]
    least = min(8, max(count for count, _, _ in octaves))
    full = [(logs / count, math.log(squares / count)) for count, logs, squares in octaves if count >= least]
    return [span for span, _ in full], [square for _, square in full]


@deferred
def _octaves(values: Floats, times: Floats, series: Integers, rows: Integers) -> Floats:
    """Sums over pairs of values 1, 3, 9, ... apart: of 1, the span's logarithm and the squared change."""
    spans, changes, count = np.empty(201 * 40), np.empty(201 * 40), 0
    lag, total, rise, shortest, longest = 1, 0.0, 0.0, math.inf, 0.0
    while lag == 1 or 4 * lag <= len(values):
        for before in range(0, len(values), 1 + len(values) // 200):
            after = min(before + lag, len(values) - 1)
            spans[count], changes[count] = (
                times[rows[after]] - times[rows[before]],
                values[after] - values[before],
            )
            if spans[count] > 0 and series[rows[after]] == series[rows[before]]:
                shortest, longest = min(shortest, spans[count]), max(longest, spans[count])
                total, rise, count = total + spans[count], rise + changes[count], count + 1
        lag *= 3
    lowest = math.log(shortest)
    sums = np.zeros((2 + int(1.44 * (math.log(longest) - lowest)) if count else 0, 3))
    for i in range(count):
        logarithm = math.log(spans[i])
        octave = int(1.44 * (logarithm - lowest) + 0.3)
        sums[octave, 0] += 1
        sums[octave, 1] += logarithm
        sums[octave, 2] += (changes[i] - spans[i] * (rise / total)) ** 2
    return sums


def _knee(curve: Curve, integrated: bool) -> float:
    """About an output's time constant, from the span at which it is half way to its largest spread."""
    spans, squares = curve
    logs = [square - integrated * span for span, square in zip(spans, squares, strict=True)]
    highest = max(logs)
    half = highest + math.log((1 + math.exp(logs[0] - highest)) / 2)
    after = next((i for i, log in enumerate(logs) if log >= half), 0)
    if not after:
        return spans[0]
    share = (half - logs[after - 1]) / (logs[after] - logs[after - 1])
    knee = spans[after - 1] + share * (spans[after] - spans[after - 1])
    return knee - math.log(1.6 if integrated else 0.7)  # where an Ornstein-Uhlenbeck process has its knee


class _Rule(NamedTuple):
    weight: float
    share: float
    factors: Factors


class Sizes:
    """Linear equations for the logarithms of the coefficients that are not zero."""

    def __init__(self, system: System, locations: Flags) -> None:
        module = self.module = system.module
        anywhere, inputs = system.anywhere, np.full((1, len(system.spec.inputs)), 0.7)
        jets = self._entries(anywhere, inputs)
        rules = list(_Rules(module).each())
        self.rows = np.array(
            [
                i
                for i, rule in enumerate(rules)
                if rule and jets[i, 0] != 0 and not jets[i, 1:][locations].any()
            ],
            int,
        )
        chosen = [rule for i, rule in enumerate(rules) if rule and i in self.rows]
        states, times = range(module.STATES), [*range(module.STATES), -1]
        given = [("span", i) for i in times] + [("move", j, i) for j in range(module.OUTPUTS) for i in times]
        self.powers = _matrix(chosen, given)
        self.channels = -_matrix(chosen, [("channel", c) for c in range(module.CHANNELS)])
        self.units = -_matrix(chosen, [("unit", i) for i in states])
        # How the sizes grow with the states' effect on the outputs.
        self.amplitude = _matrix(chosen, [("move", j, i) for j in range(module.OUTPUTS) for i in states]).sum(
            axis=1
        )
        self.shares = np.log([rule.share for rule in chosen])
        self.weights = np.array([rule.weight for rule in chosen])
        floors = self._entries(1e-30 * anywhere, inputs)[self.rows, 0]
        self.has_floor = (self.rows >= len(rules) - module.OUTPUTS**2) & (
            abs(floors / jets[self.rows, 0] - 0.5) < 0.5 - 1e-9
        )
        self.has_floor &= ~jets[self.rows, 1:][:, np.array(module.ROLES, str) == "number"].any(axis=1)
        # The parameters that only add to known error bars.
        moves = jets[:, 1:] != 0
        self.above_floor = moves[self.rows[self.has_floor]].sum(axis=0) == moves.sum(axis=0).clip(1)
        self.above_floor &= np.array(module.ROLES, str) == "scale"
        drift, diffusion, design, errors = (
            each[:, :, 0, 1:] != 0 for each in module.coefficients(anywhere, 1)[:4]
        )
        starts = module.coefficients(anywhere, 1)[4][:, :, 0]
        self.has_dose = bool(((starts[..., 0] != 0) & ~starts[..., 1:][..., locations].any(axis=-1)).any())
        self.in_drift = drift[: system.size, : system.size].any(axis=(0, 1))
        # The parameters of each state, and those of the measurements' errors.
        self.parts = [drift[i].any(axis=0) | diffusion[i, i] | design[:, i].any(axis=0) for i in states]
        self.parts.append(errors.any(axis=(0, 1)))
        self.signs = _stable_signs(system)
        with np.errstate(all="ignore"):
            here, there = (
                self.measure(x, inputs, ~locations, locations & False)[1] for x in (anywhere, anywhere**2)
            )
        self.are_powers = bool(np.allclose(here, there)) and not self.has_floor.any()  # of the parameters

    def targets(self, variogram: Variogram, spans: Floats) -> Floats:
        spans = np.append(spans, variogram.shortest)
        return self.shares + self.powers @ np.concatenate([spans, variogram.at(spans).ravel()])

    def measure(self, theta: Floats, inputs: Floats, scale: Flags, number: Flags) -> tuple[Floats, Floats]:
        """The coefficients' logarithms, and their slopes in the scales' logarithms and in the numbers.

        The coefficient of a channel is taken together with the channel's spread.
        """
        jets = self._entries(theta, inputs)[self.rows]
        slopes = jets[:, 1:] * (scale * theta + number)
        # Of a measurement's variance only the adjustable part counts, since error bars may exceed the target.
        values = np.where(self.has_floor, abs(slopes).sum(axis=1) / 2, jets[:, 0])
        logs, slopes = np.log(abs(values)), slopes / np.where(values == 0, np.inf, values)[:, None]
        if self.module.CHANNELS:
            spreads, steepness = self._spreads(theta, inputs)
            logs, slopes = (
                logs + self.channels @ spreads,
                slopes + self.channels @ steepness * (scale * theta + number),
            )
        return logs, slopes

    def _spreads(self, theta: Floats, inputs: Floats) -> tuple[Floats, Floats]:
        """The logarithm of each channel's spread, and its slopes if the parameters act as factors."""
        module = self.module
        values = module.channel_values(theta, frozen(inputs))
        spreads = np.where(np.ptp(values, axis=0) > 0, values.std(axis=0), abs(values[0]))
        jets = self._varying(theta, inputs, np.zeros((module.OUTPUTS, module.OUTPUTS, 1, len(theta) + 1)))
        slopes = np.nan_to_num(jets[:, 1:] / np.where(jets[:, :1] == 0, np.inf, jets[:, :1]))
        return np.log(np.where((spreads > 0) & (spreads < np.inf), spreads, 1.0)), slopes

    def _varying(self, theta: Floats, inputs: Floats, errors: Floats) -> Floats:
        """The channels' jets on the middle row. Those of the errors are filled in."""
        channels = np.zeros((self.module.CHANNELS, 1, *errors.shape[2:]))
        if not self.module.STEADY:
            self.module.varying(theta, inputs, len(inputs) // 2, 1, channels, errors)
        return channels[:, 0, 0]

    def _entries(self, theta: Floats, inputs: Floats) -> Floats:
        drift, diffusion, design, errors, start_mean, start_cov = self.module.coefficients(theta, 1)
        if not self.module.STEADY:
            self._varying(theta, inputs, errors)
        matrices = drift, diffusion, start_mean, start_cov, design, errors
        return np.concatenate([matrix.reshape(-1, len(theta) + 1) for matrix in matrices])


def _stable_signs(system: System) -> Floats:
    """The sign that each parameter needs for the drift to be stable, or 0 if it may have either.

    It is the sign that damps the states more, or that of a whole coefficient of a characteristic polynomial.
    """

    def damping(point: Floats) -> Floats:
        drift = np.nan_to_num(drift_of(system, point), nan=1e9)
        return np.concatenate(
            [[-drift.trace()], *(np.poly(drift[each][:, each]) for each in groups_of(system))]
        )

    theta, signs = system.anywhere, np.zeros(len(system.anywhere))
    for i, flip in enumerate(1 - 2 * np.eye(len(theta))):
        here, there = damping(theta), damping(theta * flip)
        whole = abs(here + there) < 1e-9 * abs(here)
        signs[i] = np.sign(here[0] - there[0]) or np.sign(np.sign(here[whole]).sum())
        theta = theta * flip if signs[i] < 0 else theta
    return signs


def _matrix(rules: list[_Rule], keys: Sequence[tuple[str | int, ...]]) -> Floats:
    powers = [[sum(power for name, power in rule.factors if name == key) for key in keys] for rule in rules]
    return np.array(powers, dtype=float).reshape(len(rules), len(keys))


class _Rules:
    def __init__(self, module: ModuleType) -> None:
        self.states, self.outputs = module.STATES, module.OUTPUTS
        self.channels, self.width = module.CHANNELS, module.WIDTH
        self.output_of = {int(state): output for output, state in enumerate(module.INTEGRATES) if state >= 0}

    def each(self) -> Iterator[_Rule | None]:
        """A rule or None for each entry, in the order of `Sizes._entries`."""
        square = list(itertools.product(range(self.width), repeat=2))
        yield from (self.drift(i, j) if i < self.states else None for i, j in square)
        yield from (self.diffusion(i, j) if j <= i < self.states else None for i, j in square)
        for i, j in itertools.product(range(self.states), range(1 + self.channels)):
            yield self.gain(self.states + j, 1.0, self.size(i, i)) if i not in self.output_of else None
        for i, j in itertools.product(range(self.states), repeat=2):
            yield _covariance(i, j, 1.0, self.size(i, i), self.size(j, j))
        for output, j in itertools.product(range(self.outputs), range(self.states + 1 + self.channels)):
            yield (
                None
                if j in self.output_of
                else self.gain(j, 0.7, [(("move", output, j if j < self.states else 0), 1)])
            )
        for i, j in itertools.product(range(self.outputs), repeat=2):
            yield _covariance(i, j, 0.2, [(("move", i, -1), 1)], [(("move", j, -1), 1)])

    def size(self, state: int, span: int) -> Factors:
        """The size of a state, or of an integrated output's change over a state's time constant."""
        return [(("move", self.output_of[state], span) if state in self.output_of else ("unit", state), 1)]

    def drift(self, i: int, j: int) -> _Rule | None:
        span = j if i in self.output_of and j < self.states else i
        return self.gain(
            j, 1.0 if i == j else 0.6, [*self.size(i, span), (("span", span), -1)], 1.0 if i == j else 0.5
        )

    def diffusion(self, i: int, j: int) -> _Rule | None:
        spans = (-1 if state in self.output_of else state for state in (i, j))
        roots = [
            [*self.size(state, span), (("span", span), -0.5)]
            for state, span in zip((i, j), spans, strict=True)
        ]
        return _covariance(i, j, 0.6 if i in self.output_of else 2.0, *roots)

    def gain(self, column: int, share: float, effect: Factors, weight: float = 1.0) -> _Rule | None:
        """The rule for a coefficient that gives a state or a channel this effect."""
        if column < self.states:
            return _Rule(weight, share, [*effect, (("unit", column), -1)])
        if column == self.states:  # a known amount, such as a dose, may be all that sets a state's unit
            return _Rule(0.02, share, effect)
        channel = column - self.states - 1
        return _Rule(0.3, share, [*effect, (("channel", channel), -1)]) if channel < self.channels else None


def _covariance(i: int, j: int, share: float, first: Factors, second: Factors) -> _Rule | None:
    if j > i:
        return None
    return _Rule(0.5, share, first + second) if i == j else _Rule(0.2, share / math.e**1.5, first + second)

"""How much each output moves over each span of time: all that start values need from the data."""

import math

import numpy as np

from symssm.compiled.kernel import kernel
from symssm.data.dataset import Dataset
from symssm.support.arrays import Flags, Floats, Integers, frozen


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


@kernel(compact=True)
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

"""How much each output moves over each span of time: all that start values need from the data."""

import numpy as np

from symssm.arrays import Flags, Floats
from symssm.data.dataset import Dataset


class Variogram:
    """Mean squared changes by octave of the span, in logarithms. Any trend is taken out first."""

    def __init__(self, data: Dataset, integrated: Flags) -> None:
        self.curves = [_curve(data, output, integrated[output]) for output in range(len(integrated))]
        self.shortest = min(spans[0] for spans, _ in self.curves)
        self.longest = max(spans[-1] for spans, _ in self.curves)
        self.typical = float(
            np.mean([_knee(*curve, rises) for curve, rises in zip(self.curves, integrated, strict=True)])
        )

    def at(self, spans: Floats) -> Floats:
        """The logarithm of each output's typical change, over each logarithm of a span."""
        return np.array([np.interp(spans, *curve) for curve in self.curves]) / 2


def _curve(data: Dataset, output: int, integrated: bool) -> tuple[Floats, Floats]:
    values, times, series = data.values[:, output], data.times, data.series
    if integrated and data.increments[output]:
        values = np.nancumsum(values)
    elif not (seen := values == values).all():
        values, times, series = values[seen], times[seen], series[seen]
    lags = 3 ** np.arange(1 + int(np.log(max(len(values) / 4, 1)) / np.log(3)))
    before = np.arange(0, len(values), 1 + len(values) // 200)
    after = np.minimum(before + lags[:, None], len(values) - 1)
    spans, changes = times[after] - times[before], values[after] - values[before]
    usable = (spans > 0) & (series[after] == series[before])
    spans, changes = spans[usable], changes[usable]
    if len(spans):
        changes = changes - spans * (changes.sum() / spans.sum())
    if not changes.any():
        step = np.log(data.steps.max() or 1.0)
        return np.array([step]), np.array([2 * np.log((np.ptp(values) if len(values) else 0) or 1.0)])
    logs = np.log(spans)
    octaves = ((logs - logs.min()) * 1.44 + 0.3).astype(int)
    counts, squares = np.bincount(octaves), np.bincount(octaves, changes**2)
    full = (counts >= min(8, counts[squares > 0].max())) & (squares > 0)
    return np.bincount(octaves, logs)[full] / counts[full], np.log(squares[full] / counts[full])


def _knee(spans: Floats, squares: Floats, integrated: bool) -> float:
    """The span at which an output is half way to its largest spread."""
    spread = np.exp(squares - squares[0] - integrated * (spans - spans[0]))
    return float(spans[np.argmax(spread >= (spread[0] + spread.max()) / 2)])

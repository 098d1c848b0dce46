"""Time between rows: the inputs there, the times at which states are wanted, and the laws found."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from symssm.data.dataset import Dataset
from symssm.spec.description import Spec
from symssm.support.arrays import Floats, Integers


def input_ends(spec: Spec, before: Floats, after: Floats, covering: bool = False) -> Floats:
    """The inputs at both ends of each step: (steps, 2, inputs). `covering` rows hold back over their step."""
    ends = np.stack([before, after], axis=1)
    held = [name != "t" and (covering or spec.hold == "step") for name in spec.inputs]
    ends[:, :, held] = (after if covering else before)[:, None, held]
    return ends


class Times(NamedTuple):
    """Distinct times, sorted by series and then by time."""

    times: Floats
    series: Integers
    after: Integers  # the first row of the data that is later
    rows: Integers  # the last row at this very time, or -1
    inputs: Floats  # as given for times beyond the data, and NaN elsewhere

    @staticmethod
    def among(data: Dataset, times: Floats, series: Integers, inputs: Floats) -> Times:
        after, rows = np.empty(len(times), dtype=np.int64), np.empty(len(times), dtype=np.int64)
        numbers, starts = np.unique(series, return_index=True)
        for number, own in zip(numbers, map(slice, starts, [*starts[1:], None]), strict=True):
            first, stamps = data.edges[number], data.times[data.edges[number] : data.edges[number + 1]]
            rounding = 1e-15 * abs(stamps[[0, -1]]).max() + 1e-10 * (stamps[-1] - stamps[0]) / len(stamps)
            places = np.searchsorted(stamps, times[own] + rounding, side="right")
            matches = abs(stamps[np.maximum(places - 1, 0)] - times[own]) <= rounding
            after[own], rows[own] = first + places, np.where(matches, first + np.maximum(places - 1, 0), -1)
        return Times(times, series, after, rows, inputs)

    def beyond(self, data: Dataset) -> np.ndarray:
        """Which are later than the last row of their series."""
        return (self.rows < 0) & (self.after == data.edges[self.series + 1])


class Laws(NamedTuple):
    """Means and covariances of the states, and how the outputs follow. An undetermined mean is NaN."""

    means: Floats
    covs: Floats
    design: Floats
    offsets: tuple[Floats, Floats, Floats]  # a constant, each time's channels, and the weights on those
    errors: Floats  # the measurements' covariance, for all times or for each

"""Data that are well formed, but that a model cannot be fitted to."""

from collections.abc import Mapping

import numpy as np

from symssm.data.dataset import Dataset
from symssm.errors import DataError
from symssm.spec.description import Spec

EXTREME = 1e150  # its square is near the end of the floats


def require_distinct_times(spec: Spec, data: Dataset, fixed: Mapping[str, float] | None = None) -> None:
    """Refuses two readings at one time of an output that has no noise, which have no joint density."""
    if data.spacing is None or np.count_nonzero(data.spacing) == len(data.spacing) - len(data.edges) + 1:
        return
    values = {**spec.constants, **(fixed or {})}
    zeros = {"0", *(name for name, value in values.items() if value == 0)}
    moments = np.cumsum(data.spacing > 0) + data.series
    for column, output in enumerate(spec.outputs):
        if all(size in zeros for _, size in output.noise):
            rows = np.flatnonzero(~np.isnan(data.values[:, column]))
            if len(repeats := np.flatnonzero(np.diff(moments[rows]) == 0)):
                first, second = map(data.place, rows[repeats[0] :][:2])
                raise DataError(
                    f"{output.name} is given at the same time in {first} and {second}, but the model sees it "
                    "without noise. Keep one row, give the measurement noise, or if they belong to different "
                    "series, name the column of labels in series=."
                )


def require_variation(spec: Spec, data: Dataset) -> None:
    """Refuses data whose likelihood has no maximum, as the noise could shrink for ever."""
    if len(data.values) - any(data.increments) < 2:
        raise DataError("The data have only one row, which is too few to estimate anything.")
    for output, column in zip(spec.outputs, data.values.T, strict=True):
        if 1 / EXTREME < abs(float(column[-1]) - float(column[-2])) < EXTREME:  # as nearly always
            continue
        seen = column[~np.isnan(column)]
        if len(seen) > 1 and seen.min() == seen.max():
            raise DataError(
                f"{output.name} is constant: every value is {seen[0]:g}, so its noise cannot be estimated. "
                "Check that the right column is used."
            )
        if not 1 / EXTREME < (size := abs(seen).max(initial=0) or 1) < EXTREME:
            raise DataError(
                f"The largest value of {output.name} has size {size:.3g}, which is too extreme to compute "
                "variances with. Change its unit."
            )

"""Data that are well formed, but that do not suit the model."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from symssm.data.columns import Roles
from symssm.data.dataset import Dataset
from symssm.spec.description import Spec
from symssm.spec.grammar import parse
from symssm.support.errors import DataError

EXTREME = 1e150  # its square is near the end of the floats


def require_distinct_times(spec: Spec, data: Dataset, fixed: Mapping[str, float] | None = None) -> None:
    """Refuses two readings at one time of an output that has no noise, which have no joint density."""
    if data.spacing is None or np.count_nonzero(data.spacing) == len(data.spacing) - len(data.edges) + 1:
        return
    values = {**spec.constants, **(fixed or {})}
    zeros = {"0", *(name for name, value in values.items() if value == 0)}
    moments = np.cumsum(data.spacing > 0) + data.series
    for column, output in enumerate(spec.outputs):
        if not output.is_count and all(size in zeros for _, size in output.noise):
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


def without_blank_inputs(spec: Spec, data: Dataset, roles: Roles) -> Dataset:
    """Refuses a missing input, but for one such as the error bar of a missing value, which is never used."""
    blanks = np.isnan(data.inputs)
    if not blanks.any():
        return data
    inputs = data.inputs.copy()
    for number in np.flatnonzero(blanks.any(axis=0)):
        name, blank = spec.inputs[number], blanks[:, number]
        if name in spec.impulses:
            inputs[blank, number] = 0
            continue
        if np.any(needed := blank & _rows_using(spec, data, name)) or blank.all():
            raise DataError(
                f"Column {roles.columns[name]!r} is blank at {data.place(int(np.argmax(needed)))}, but the "
                f"input {name} must be known in every row. Fill it in, or remove the row."
            )
        inputs[blank, number] = inputs[~blank, number][0]
    return replace(data, inputs=inputs)


def _rows_using(spec: Spec, data: Dataset, name: str) -> Any:
    """Which rows need an input: all, unless it stands only in outputs, which may be missing."""
    names = {name}

    def uses(*expressions: str) -> bool:
        return any(not names.isdisjoint(parse(text).names()) for text in expressions)

    for defined, expression in spec.definitions:
        if uses(expression):
            names.add(defined)
    in_states = any(uses(*state.texts) for state in spec.states)
    if in_states or any(uses(start.mean, start.sd) for start in spec.starts):
        return True
    readers = [uses(*output.texts) for output in spec.outputs]
    return ~np.isnan(data.values[:, readers]).all(axis=1)

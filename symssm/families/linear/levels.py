"""Increments of an output that is not an integral, such as a clock's noisy phase, turned into levels."""

from dataclasses import dataclass, field, fields
from typing import Any

import numpy as np

from symssm.data.dataset import Dataset
from symssm.families.linear.system import System
from symssm.support.arrays import Floats, Integers, frozen
from symssm.support.errors import DataError


@dataclass(frozen=True)
class Summed(Dataset):
    """Large levels round off digits of the increments, which `centring` can still use."""

    lost: Floats = field(default_factory=lambda: np.empty(0))  # each increment, less its levels' difference


def with_levels(system: System, data: Dataset) -> Dataset:
    """The data with such increments summed from 0, which is exact if the output's level is arbitrary."""
    outputs = [j for j, given in enumerate(data.increments) if given and system.integrates[j] < 0]
    if not outputs:
        return data
    values, added = data.values.copy(), np.zeros(len(data.values), dtype=bool)
    added[data.edges[:-1]], lost = True, np.zeros(values.shape)
    for output in outputs:
        name, column = system.spec.outputs[output].name, np.where(added, 0, values[:, output])
        if not _level_is_arbitrary(system, output):
            raise DataError(
                f"The model's law for {name} depends on its level, which increments or rates do not give. "
                f"Pass levels, or integrate the signal in the model, as in d{name} = X*dt + sigma*dW."
            )
        if _has_error_bars(system, data, output):
            raise DataError(
                f"An input gives {name} an error bar, but the data are increments or rates, and the model "
                "measures their running sum. Does the bar belong to each rate? Then measure the rate "
                "itself, as in rate ~ Normal(X, error), and pass the column as levels. If it belongs to "
                "the sum, pass the sums as levels."
            )
        if np.isnan(column).any():
            raise DataError(
                f"{data.place(int(np.isnan(column).argmax()))} has no increment of {name}, so its later "
                "levels are unknown. Pass levels, or split the data there with series=."
            )
        values[:, output] = running_totals(column, data.edges)
        lost[:, output] = np.where(added, 0, column - np.diff(values[:, output], prepend=0))
    given: dict[str, Any] = {each.name: getattr(data, each.name) for each in fields(data)}
    given.update(values=values, lost=lost)
    return Summed(**given)


def running_totals(values: Floats, edges: Integers) -> Floats:
    """Within each series."""
    totals = values.cumsum()
    return totals - np.repeat((totals - values)[edges[:-1]], np.diff(edges)) if len(edges) > 2 else totals


def _has_error_bars(system: System, data: Dataset, output: int) -> bool:
    """Whether a column of the data sets the output's sd."""
    if not system.module.ERRORS_VARY:
        return False
    blank = frozen(np.where(np.array(system.spec.inputs) == "t", data.inputs[-1:], np.nan))
    errors = system.coefficients(system.anywhere, 0).errors
    return bool(np.isnan(system.module.error_values(system.anywhere, blank, errors)[0, output, output]))


def _level_is_arbitrary(system: System, output: int) -> bool:
    """Whether some diffuse state adds to this output and does nothing else."""
    sees = system.module.SEES[:, : system.size] != 0
    alone = sees[output] & (sees.sum(axis=0) == 1) & ~system.module.MOVES[:, : system.size].any(axis=0)
    return bool((alone & (system.kinds == "diffuse")).any())

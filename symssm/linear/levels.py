"""Increments of an output that is not an integral, such as a clock's noisy phase, turned into levels."""

from dataclasses import replace

import numpy as np

from symssm.data.dataset import Dataset
from symssm.errors import DataError
from symssm.linear.system import System


def with_levels(system: System, data: Dataset) -> Dataset:
    """The data with such increments summed from 0, which is exact if the output's level is arbitrary."""
    outputs = [j for j, given in enumerate(data.increments) if given and system.integrates[j] < 0]
    if not outputs:
        return data
    values, added = data.values.copy(), np.zeros(len(data.values), dtype=bool)
    added[data.edges[:-1]] = True
    for output in outputs:
        name, column = system.spec.outputs[output].name, np.where(added, 0, values[:, output])
        if not _level_is_arbitrary(system, output):
            raise DataError(
                f"The model's law for {name} depends on its level, which increments or rates do not give. "
                f"Pass levels, or integrate the signal in the model, as in d{name} = X*dt + sigma*dW."
            )
        if np.isnan(column).any():
            raise DataError(
                f"{data.place(int(np.isnan(column).argmax()))} has no increment of {name}, so its later "
                "levels are unknown. Pass levels, or split the data there with series=."
            )
        totals = column.cumsum()
        values[:, output] = totals - np.repeat(totals[data.edges[:-1]], np.diff(data.edges))
    return replace(data, values=values)


def _level_is_arbitrary(system: System, output: int) -> bool:
    """Whether some diffuse state adds to this output and does nothing else."""
    sees = system.module.SEES[:, : system.size] != 0
    alone = sees[output] & (sees.sum(axis=0) == 1) & ~system.module.MOVES[:, : system.size].any(axis=0)
    return bool((alone & (system.kinds == "diffuse")).any())

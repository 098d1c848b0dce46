"""The data as the filters take them. A value that cannot be is refused with its row."""

from dataclasses import replace

import numpy as np

from symssm import cache
from symssm.data.dataset import Dataset
from symssm.spec.description import Output, Spec
from symssm.support.arrays import Flags, Floats, Integers
from symssm.support.errors import DataError


def as_levels(spec: Spec, data: Dataset) -> tuple[Dataset, Integers]:
    """The data with increments summed from 0, and the places in the flat values of those that were lost."""
    if not any(data.increments):
        return data, np.empty(0, dtype=int)
    module, declared = cache.module(spec), {each.state for each in spec.starts if each.kind != "diffuse"}
    integrals = {module.STATES[i] for i in module.INTEGRALS} - declared
    values, inputs, firsts = data.values.copy(), data.inputs.copy(), data.edges[:-1]
    lost = np.isnan(values) & data.increments
    lost[firsts] = False
    for number in np.flatnonzero(data.increments):
        output = spec.outputs[number]
        if output.mean not in integrals:
            raise DataError(
                f"The model's law for {output.name} depends on its level, which increments or rates do not "
                f"give. Pass levels, or integrate the signal in the model, as in d{output.name} = X*dt + "
                "sigma*dW. Counts or means over each step are levels, whose law holds average(X, width)."
            )
        if output.noise and lost[:, number].any():
            raise DataError(
                f"{data.place(int(lost[:, number].argmax()))} has no increment of {output.name}, so its "
                "later levels are unknown. Pass levels, or split the data there with series=."
            )
        totals = np.nancumsum(values[:, number])
        values[:, number] = totals - totals[firsts].repeat(np.diff(data.edges))
    columns = [i for i, name in enumerate(spec.inputs) if name not in ("t", *spec.impulses)]
    covering = np.ix_(np.setdiff1d(range(len(inputs)), data.edges - 1), np.array(columns, dtype=int))
    inputs[covering] = np.roll(inputs, -1, axis=0)[covering]  # a row's inputs cover the step before it
    return replace(data, values=values, inputs=inputs), np.flatnonzero(lost)


def require_possible(spec: Spec, data: Dataset) -> None:
    module, blank = cache.module(spec), np.full(len(spec.names), np.nan)
    for output, measurement, values in zip(spec.outputs, module.MEASUREMENTS, data.values.T, strict=True):
        if not (output.is_count or output.law == "LogNormal" or measurement.needs):
            continue
        with np.errstate(all="ignore"):  # whatever holds a parameter or a state is NaN, and refuses nothing
            law = measurement.law(
                blank, data.inputs.T, data.values.T, np.isnan(data.values.T), np.nan, np.nan
            )
            exact = ~np.isnan(values)
            if output.limits:
                exact &= (values > law.lower) & (values < law.upper)
            if output.is_count:
                whole = (values >= 0) & (values == np.floor(values))
                _refuse(exact & ~whole, data, output, values, "a count is a whole number from 0")
            if output.law == "LogNormal":
                _refuse(exact & (values <= 0), data, output, values, "a log-normal value is positive")
            if output.law in ("Binomial", "Bernoulli"):
                trials = law.uncensored.trials
                _refuse(
                    exact & (values > trials), data, output, values, "that is more than the number of trials"
                )
                if output.shape in spec.inputs:
                    _refuse(
                        exact & (trials % 1 > 0),
                        data,
                        output,
                        values,
                        f"{output.shape} is not a whole number there",
                    )
        for other in measurement.needs:
            lacking = ~np.isnan(values) & np.isnan(data.values[:, other])
            _refuse(
                lacking,
                data,
                output,
                values,
                f"its law uses {spec.outputs[other].name}, which is blank there",
            )


def _refuse(faults: Flags, data: Dataset, output: Output, values: Floats, reason: str) -> None:
    if faults.any():
        row = int(faults.argmax())
        raise DataError(f"{output.name} is {values[row]:g} at {data.place(row)}, but {reason}.")

"""Values that a measurement's law cannot produce, each refused with its row."""

import numpy as np

from symssm import cache
from symssm.data.dataset import Dataset
from symssm.spec.description import Output, Spec
from symssm.support.arrays import Flags, Floats
from symssm.support.errors import DataError


def require_possible(spec: Spec, data: Dataset) -> None:
    if any(data.increments):
        raise DataError(
            "A nonlinear model is fitted to levels, not to increments or rates. Add them up, or make them a "
            "measurement, as in y ~ Normal(X, s)."
        )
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

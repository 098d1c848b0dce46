"""A linear model's matrices at given parameters, for people who run a filter of their own."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from symssm.families.linear.system import System, system_of
from symssm.spec.description import Spec
from symssm.support.arrays import Floats, frozen
from symssm.support.errors import ModelError


class Discrete(NamedTuple):
    """x <- transition x + forcing u + N(0, noise), and y = design x + offset u + N(0, errors).

    u holds 1 and the model's functions of its inputs, and under a linear hold their slopes in time.
    They are taken at the step's start. A function of time whose effect no fixed weight gives has NaN.
    An integrated output is a state, so y is its level.
    """

    transition: pd.DataFrame
    forcing: pd.DataFrame
    noise: pd.DataFrame
    design: pd.DataFrame
    offset: pd.DataFrame
    errors: pd.DataFrame  # NaN where an input sets it


def step_law(system: System, theta: Floats, step: float) -> tuple[Floats, Floats]:
    """E and Q in x <- x + E x + noise, with the columns of E running on to 1 and the channels."""
    table = system.coefficients(theta, 0).table(step)
    if table is None:
        raise ModelError("The model's coefficients are not finite at these parameters.")
    change, noise = table.at(step)[:, : system.size, :, 0, 0]
    return change, noise[:, : system.size]


def discretize(spec: Spec, theta: Floats, step: float) -> Discrete:
    system = system_of(spec, {})
    module, size = system.module, system.size
    found, (change, noise) = system.coefficients(theta, 0), step_law(system, theta, step)
    states, outputs = [each.name for each in spec.states], [each.name for each in spec.outputs]
    known = ["1", *module.CHANNEL_NAMES]
    slopes = [f"d({name})/dt" for name in module.CHANNEL_NAMES] * module.LINEAR_HOLD
    design, errors = found.design[:, :, 0, 0], found.errors[:, :, 0, 0]
    change[:, [size + 1 + channel for channel in module.NUMERICAL]] = np.nan
    if module.ERRORS_VARY:
        blank = frozen(np.full((1, len(spec.inputs)), np.nan))
        errors = module.error_values(theta, blank, found.errors)[0]
    return Discrete(
        pd.DataFrame(np.eye(size) + change[:, :size], states, states),
        pd.DataFrame(change[:, size:], states, known + slopes),
        pd.DataFrame(noise, states, states),
        pd.DataFrame(design[:, :size], outputs, states),
        pd.DataFrame(design[:, size:], outputs, known),
        pd.DataFrame(errors, outputs, outputs),
    )

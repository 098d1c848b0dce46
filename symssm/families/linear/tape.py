"""What the filter leaves behind on each row, for residuals and for the smoother."""

from typing import NamedTuple

import numpy as np

from symssm.families.linear import marks
from symssm.families.linear.general import GeneralFilter
from symssm.families.linear.plan import Plan
from symssm.families.linear.rows import Rows
from symssm.support.arrays import Floats, Integers
from symssm.support.errors import ModelError


class Tape(NamedTuple):
    """The joint law has the states and then the outputs, last to first, as in the generated filter."""

    channels: Floats  # given to the filter, since between rows they are not functions of any inputs
    means: Floats  # of the states, given this row and those before it
    covs: Floats
    moves: Floats  # the transition from the row before, or one for all rows
    seen: Floats  # by row and output: its covariances in the joint law, then its error
    flats: Floats  # by diffuse row: the diffuse directions before each output's pin, and after the last
    pivots: Integers  # by diffuse row and output: the direction that a pin removes
    turns: Floats  # by diffuse row: its directions, as combinations of those that the row before left


def record(plan: Plan, rows: Rows, theta: Floats) -> tuple[Rows, Tape]:
    system, module = plan.system, plan.system.module
    rows, flat = rows.opened(plan)
    stretch, found = rows.stretch, plan.coefficients(theta, 0)
    table, start = system.sampled(found, plan.usual, max(plan.usual, float(stretch.steps.max())))
    if table is None or start is None:
        raise ModelError("The model has no stationary law to start from at these parameters.")
    count, size = len(stretch.steps), system.size
    even, diffuse = (
        plan.data.step and count == len(plan.data.values),
        np.count_nonzero(stretch.phases & marks.DIFFUSE),
    )
    tape = Tape(
        rows.channels,
        np.empty((count, size)),
        np.empty((count, size, size)),
        np.empty((1 if even else count, size, size)),
        np.empty((count, module.OUTPUTS, module.JOINT + 1)),
        np.zeros((diffuse, module.OUTPUTS + 1, module.JOINT, size)),
        np.zeros((diffuse, module.OUTPUTS), dtype=np.int64),
        np.zeros((diffuse, size, size)),
    )
    sums = np.zeros((1, 1, 1, 1)), np.zeros((1, 1, module.P + 1, module.P + 1)), tuple(tape)
    GeneralFilter(plan, theta, found, table, start).across(module.record, stretch, flat, sums, 0.0)
    return rows, tape

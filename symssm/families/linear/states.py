"""A linear model's states and innovations, on the rows or at other times, from the filter's output."""

from __future__ import annotations

from typing import Any

import numpy as np

from symssm.data.times import Laws, Times
from symssm.families.linear import long_records
from symssm.families.linear.exact import ExactLikelihood
from symssm.families.linear.kalman import SEEN
from symssm.families.linear.plan import Plan
from symssm.families.linear.recording import Recording, Rows, record
from symssm.support.arrays import Floats


def innovations(likelihood: Any, theta: Floats) -> Floats:
    """Standardised errors by row and output, each given the rows and the outputs before it. NaN if none."""
    if len(likelihood.data.values) > long_records.LONG:
        return long_records.innovations(_exact(likelihood), theta)
    errors, variances = _errors(likelihood, theta)
    return errors / np.sqrt(variances)


def terms(likelihood: Any, theta: Floats) -> Floats:
    """Each row's share of the log-likelihood, without its constant."""
    errors, variances = _errors(likelihood, theta)
    return -np.nansum(errors**2 / variances + np.log(variances), axis=1) / 2


def needed_inputs(likelihood: Any, theta: Floats) -> list[bool]:
    """Whether each input enters a drift or a mean, rather than only a measurement's sd."""
    system, row = likelihood.system, likelihood.data.inputs[-1]
    blanks = np.where(np.eye(len(row), dtype=bool), np.nan, row)
    changed = system.channels(theta, blanks) != system.channels(theta, row[None])
    return changed[:, system.acting].any(axis=1).tolist()


def laws(likelihood: Any, theta: Floats, wanted: Times | None, smooth: bool) -> Laws:
    """The law of the states on every row, or at the wanted times, given the data up to then or all of it."""
    data = likelihood.data
    long = len(data.values) > long_records.LONG * (len(data.edges) - 1)
    if (
        long
        and wanted
        and wanted.beyond(data).all()
        and (found := long_records.forecast(_exact(likelihood), theta, wanted))
    ):
        return found
    return laws_of(plan_of(likelihood), theta, wanted, smooth)


def laws_of(plan: Plan, theta: Floats, wanted: Times | None, smooth: bool) -> Laws:
    return Recording.of(plan, theta, wanted).laws(smooth)


def plan_of(likelihood: Any) -> Plan:
    return _exact(likelihood).plan


def _exact(likelihood: Any) -> ExactLikelihood:
    return getattr(likelihood, "exact", likelihood)


def _errors(likelihood: Any, theta: Floats) -> tuple[Floats, Floats]:
    plan = plan_of(likelihood)
    rows, filtered = record(plan, Rows.of(plan, theta), theta)
    return filtered.seen[:, :, -1], np.where(rows.stretch.marks == SEEN, filtered.variances, np.nan)


def given_starts(likelihood: Any, theta: Floats) -> list[tuple[int, Floats | None]]:
    """The diffuse states keep their smoothed values, if they do more than shift themselves."""
    system, firsts = plan_of(likelihood).system, likelihood.data.edges[:-1]
    diffuse = system.kinds == "diffuse"
    states = np.tile(np.where(diffuse, 0.0, np.nan), (len(firsts), 1))
    if system.module.MOVES[:, : system.size][:, diffuse].any():
        states[:, diffuse] = np.nan_to_num(laws(likelihood, theta, None, True).means[firsts][:, diffuse])
    return list(zip(firsts.tolist(), states, strict=True))

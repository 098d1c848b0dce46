"""A linear model's states and errors of prediction, from the recording filter."""

from dataclasses import replace
from typing import Any

import numpy as np

from symssm.data.times import Laws, Times
from symssm.families.linear import marks
from symssm.families.linear.levels import running_totals
from symssm.families.linear.plan import Plan
from symssm.families.linear.rows import Rows
from symssm.families.linear.smoother import smooth_back
from symssm.families.linear.system import system_of
from symssm.families.linear.tape import record
from symssm.spec.description import Start
from symssm.support.arrays import Flags, Floats, Integers, frozen


def innovations(likelihood: Any, theta: Floats) -> Floats:
    """Standardised errors by row and output, each given the rows and the outputs before it. NaN if none."""
    errors, variances = _errors(likelihood, theta)
    return errors / np.sqrt(variances)


def terms(likelihood: Any, theta: Floats) -> Floats:
    """Each row's share of the log-likelihood, without its constant."""
    errors, variances = _errors(likelihood, theta)
    return -np.nansum(errors**2 / variances + np.log(variances), axis=1) / 2


def needed_inputs(likelihood: Any, theta: Floats) -> list[bool]:
    """Whether each input enters a drift or a mean, rather than only a measurement's sd."""
    module, row = likelihood.system.module, likelihood.data.inputs[-1]
    blanks = np.where(np.eye(len(row), dtype=bool), np.nan, row)
    if not module.CHANNELS:
        return [False] * len(row)
    changed = module.channel_values(theta, frozen(blanks)) != module.channel_values(theta, frozen(row[None]))
    return changed[:, likelihood.system.acting].any(axis=1).tolist()


def laws(likelihood: Any, theta: Floats, wanted: Times | None, smooth: bool) -> Laws:
    """The law of the states on every row, or at the wanted times, given the data up to then or all of it."""
    return laws_of(plan_of(likelihood), theta, wanted, smooth)


def laws_of(plan: Plan, theta: Floats, wanted: Times | None, smooth: bool) -> Laws:
    size, (plan, twins) = plan.system.size, _with_twins(plan)
    rows = Rows.of(plan, theta)
    rows, tape = record(plan, rows if wanted is None else rows.at(plan, theta, wanted), theta)
    system, stretch, means, covs = plan.system, rows.stretch, tape.means, tape.covs
    found = system.coefficients(theta, 0)
    design = found.design[:, :, 0, 0]
    if smooth:
        smooth_back(tape, stretch, design, system.integrates)
    else:
        diffuse = np.flatnonzero(stretch.phases & marks.DIFFUSE)
        means[diffuse] = np.where(tape.flats[:, -1, : system.size].any(axis=2), np.nan, means[diffuse])
    for output in np.flatnonzero(system.integrated).tolist():
        _restore_level(plan, rows, output, twins.get(output), means, covs)
    means = means[rows.shown, :size]
    if plan.centring:
        means += plan.centring.path(found, wanted)

    errors = found.errors[None, :, :, 0, 0]
    if wanted is not None and system.module.ERRORS_VARY:
        errors = system.module.error_values(theta, frozen(wanted.inputs), found.errors)
    offsets = design[:, system.size], tape.channels[rows.shown], design[:, system.size + 1 :]
    return Laws(means, covs[rows.shown, :size, :size], design[:, :size], offsets, errors)


def plan_of(likelihood: Any) -> Plan:
    return getattr(likelihood, "exact", likelihood).plan


def _errors(likelihood: Any, theta: Floats) -> tuple[Floats, Floats]:
    plan = plan_of(likelihood)
    rows, tape = record(plan, Rows.of(plan, theta), theta)
    joint, outputs = plan.system.module.JOINT, np.arange(len(plan.levels))
    variances = np.where(rows.stretch.marks == marks.SEEN, tape.seen[:, outputs, joint - 1 - outputs], np.nan)
    return tape.seen[:, :, joint], variances


def _with_twins(plan: Plan) -> tuple[Plan, dict[int, int]]:
    """After a missing increment the level is uncertain. A twin state that never restarts holds it."""
    system, data, spec = plan.system, plan.data, plan.system.spec
    twins: dict[int, int] = {}
    for output, state in enumerate(system.integrates.tolist()):
        if state < 0 or not data.increments[output]:
            continue
        if system.kinds[state] == "normal" or np.isnan(data.values[:, output]).sum() >= len(data.edges):
            name = spec.states[state].name
            twin = "_".join([name, "level", spec.key])
            given = (each for each in spec.starts if each.state == name and each.kind == "normal")
            start = replace(next(given, Start(name, "normal")), state=twin)
            twins[output] = len(spec.states)
            spec = replace(
                spec,
                states=(*spec.states, replace(spec.states[state], name=twin)),
                starts=(*spec.starts, start),
            )
    if twins:
        plan = Plan(system_of(spec, system.fixed, system.freed), data, plan.known)
    return plan, twins


def _restore_level(
    plan: Plan, rows: Rows, output: int, twin: int | None, means: Floats, covs: Floats
) -> None:
    """The filter holds an integrated output's change since it was last seen. This adds what came before."""
    state, given, edges = plan.system.integrates[output], rows.values[:, output], rows.edges
    declared = plan.system.kinds[state] == "normal"
    if plan.levels[output]:
        means[:, state] += _last_seen(given, edges, not declared)
        return
    means[:, state] += running_totals(np.nan_to_num(given), edges)
    if twin is not None:
        missing = rows.stretch.marks[:, output] == marks.RESTART
        lost: Flags = running_totals(1.0 * missing, edges) > (0 if declared else 1)
        means[lost, state] = means[lost, twin]
        covs[lost, state] = covs[lost, twin]
        covs[lost, :, state] = covs[lost, :, twin]


def _last_seen(levels: Floats, edges: Integers, borrow: bool) -> Floats:
    """The latest level in each row's series. Before the first it is 0, or that first level if borrowed."""
    seen = np.flatnonzero(levels == levels)
    if len(seen) == len(levels):
        return levels
    latest = np.searchsorted(seen, np.arange(len(levels)), side="right") - 1
    first = np.repeat(np.searchsorted(seen, edges[:-1]), np.diff(edges))
    return np.where((latest >= first) | borrow, np.append(levels[seen], 0)[np.maximum(latest, first)], 0)

"""What a fit says of each series: its effects, and its states, residuals and predictions given them."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from symssm.data.states import States, seen
from symssm.data.times import Laws, Times
from symssm.families.population.likelihood import PopulationLikelihood
from symssm.families.population.rules import Rule, few
from symssm.likelihood import Likelihood
from symssm.support.arrays import Floats, Integers
from symssm.support.errors import DataError, ModelError

FINER = 1  # steps up the ladder of rules, since moments need more nodes than a mass does
EVERY_ROW, GROWTH = (
    12,
    1.25,
)  # predictions learn the effects anew at so many first rows, and then ever less often
CANDIDATES = 32  # for each drawn effect, among which importance resampling picks


class Posterior(NamedTuple):
    """The means and covariances of each series' effects, and the same for their z."""

    means: Floats
    covs: Floats
    centres: Floats
    roots: Floats  # of the covariances of z


def posterior(likelihood: PopulationLikelihood, theta: Floats) -> Posterior:
    count, size = likelihood.count, likelihood.size
    means, squares = np.zeros((count, 2 * size)), np.zeros((count, 2 * size, 2 * size))
    if size:
        finer, joint = likelihood.refined(theta, FINER), likelihood.joint(theta)
        if finer.integrals(theta, 0) is None or finer.anchor is None:
            raise DataError("At these parameters, some series has data that no values of its effects allow.")
        tables = []
        for nodes, shares in zip(finer.anchor.nodes, finer.anchor.shares, strict=True):
            drawn = joint.drawn(nodes.series, nodes.places, nodes.centred)
            table = np.stack([*(jet.value for jet in drawn.arguments[-size:]), *drawn.standard], axis=1)
            np.add.at(means, nodes.series, (table @ shares[..., None])[..., 0])
            tables.append((nodes.series, table, shares))
        for series, table, shares in tables:
            table -= means[series, :, None]
            np.add.at(squares, series, (table * shares[:, None]) @ table.mT)
    sizes, axes = np.linalg.eigh(squares[:, size:, size:])
    roots = (
        axes * np.sqrt(sizes.clip(0))[:, None] @ axes.mT
    )  # symmetric, so that it moves smoothly with theta
    return Posterior(means[:, :size], squares[:, :size, :size], means[:, size:], roots)


def effects(likelihood: PopulationLikelihood, theta: Floats) -> States:
    found, labels = posterior(likelihood, theta), likelihood.data.labels
    index = pd.Index([0] if labels is None else labels, name="series", tupleize_cols=False)
    return States(found.means, found.covs.copy(), index, [effect.name for effect in likelihood.spec.effects])


def innovations(
    likelihood: PopulationLikelihood,
    theta: Floats,
    drawn: bool = False,
    least: bool = False,
    series: Integers | None = None,
) -> Floats:
    """At the effects' means. At a draw from their law given the data, they are standard normal."""
    found, own = posterior(likelihood, theta), likelihood.model.likelihood
    thetas = _thetas(likelihood, theta, found.centres[..., None])
    if drawn and likelihood.size:
        normals = np.random.default_rng(0).standard_normal((*found.centres.shape, 1))
        draws = _thetas(likelihood, theta, found.centres[..., None] + found.roots @ normals)
        valid = own.logliks(draws, np.arange(len(draws))).values > -np.inf  # within the model's range
        thetas = np.where(valid[..., None], draws, thetas)
    errors = own.family.least_innovations if least else own.family.innovations
    return np.concatenate([errors(part, thetas[i, 0]) for i, part in _parts(likelihood, series)])


def terms(likelihood: PopulationLikelihood, theta: Floats) -> Floats:
    """Those given the effects. What the integral over them adds goes to each series' last row with data."""
    family, found = likelihood.model.likelihood.family, posterior(likelihood, theta)
    thetas, logliks = _thetas(likelihood, theta, found.centres[..., None]), likelihood.series_logliks(theta)
    given = likelihood.model.likelihood.logliks(thetas, np.arange(len(thetas))).values[:, 0]
    rows = [np.array(family.terms(part, thetas[i, 0])) for i, part in _parts(likelihood)]
    for own, rest in zip(rows, logliks - given, strict=True):
        own[np.flatnonzero(own).max(initial=0)] += rest
    return np.concatenate(rows)


def laws(likelihood: PopulationLikelihood, theta: Floats, wanted: Times | None, smooth: bool) -> Laws:
    """Averaged over the effects' law given all of a series' data."""
    family, tables = likelihood.model.likelihood.family, []
    thetas, weights = _nodes(likelihood, theta, posterior(likelihood, theta))
    series = likelihood.data.series if wanted is None else wanted.series
    for part, i, rows, first in _batches(likelihood, series):
        own = wanted and _alone(likelihood, Times._make(each[rows] for each in wanted), first)
        each = [family.laws(part, thetas[i, k], own, smooth) for k in range(thetas.shape[1])]
        shares = weights[series[rows]].T
        errors = sum(w[:, None, None] * x.errors for w, x in zip(shares, each, strict=True))
        tables.append([*_mixed(shares, [x[:2] for x in each]), *_mixed(shares, [*map(seen, each)]), errors])
    means, covs, shown, spreads, errors = map(np.concatenate, zip(*tables, strict=True))
    outputs = shown.shape[1]
    unused = np.zeros((outputs, means.shape[1])), (np.zeros(outputs), means[:, :0], np.zeros((outputs, 0)))
    return Laws(means, covs, *unused, errors, lambda: (shown, spreads))


def predictions(likelihood: PopulationLikelihood, theta: Floats, origins: Integers) -> tuple[Floats, Floats]:
    """Averaged over the effects' law given the data up to the origin, or in a long series a little before."""
    data, family = likelihood.data, likelihood.model.likelihood.family
    firsts = data.edges[data.series]
    counts = np.where(origins < 0, 0, origins + 1 - firsts) * bool(
        likelihood.size
    )  # of the rows that are known
    steps = np.floor(np.log(np.maximum(counts / EVERY_ROW, 1)) / np.log(GROWTH))
    counts = np.minimum(counts, (EVERY_ROW * GROWTH**steps).astype(int))
    means, covs = np.empty(data.values.shape), np.empty((*data.values.shape, data.values.shape[1]))
    for count in np.unique(counts):
        found = _given_first(likelihood, theta, np.arange(len(firsts)) - firsts < count)
        thetas, weights = _nodes(likelihood, theta, found)
        for part, i, rows, first in _batches(likelihood, data.series):
            if (own := counts[rows] == count).any():
                known = np.maximum(origins[rows] - first, -1)
                each = [family.predictions(part, thetas[i, k], known) for k in range(thetas.shape[1])]
                mixed = _mixed(weights[data.series[rows][own]].T, [(x[own], y[own]) for x, y in each])
                means[rows][own], covs[rows][own] = mixed
    return means, covs


def paths(
    likelihood: PopulationLikelihood,
    theta: Floats,
    wanted: Times | None,
    count: int,
    rng: np.random.Generator,
) -> Floats:
    """Each path has effects of its own, by importance resampling from their normal approximation."""
    family, found, joint = (
        likelihood.model.likelihood.family,
        posterior(likelihood, theta),
        likelihood.joint(theta),
    )
    tables = []
    for i, part in _parts(likelihood, None if wanted is None else np.unique(wanted.series)):
        own = wanted and Times._make(each[slice(*wanted.series.searchsorted([i, i + 1]))] for each in wanted)
        own, series = own and _alone(likelihood, own, likelihood.data.edges[i]), np.array([i])
        if not likelihood.size:
            tables.append(
                family.paths(
                    part, joint.thetas(joint.drawn(series, np.empty(0)), (1, 1))[0, 0], own, count, rng
                )
            )
            continue
        normals = rng.standard_normal(
            (likelihood.size, count * (CANDIDATES if likelihood.model.in_lanes else 2))
        )
        places = (found.centres[i, :, None] + found.roots[i] @ normals)[:, None]
        logs = joint.log(series, places).value[0] + (normals**2).sum(axis=0) / 2
        weights = np.exp(logs - logs.max())
        picked = places[..., rng.choice(len(logs), count, p=weights / weights.sum())]
        thetas = joint.thetas(joint.drawn(series, picked), (1, count))[0].copy()
        tables.append(np.concatenate([family.paths(part, node, own, 1, rng) for node in thetas]))
    return np.concatenate(tables, axis=1)


def needed_inputs(likelihood: PopulationLikelihood, theta: Floats) -> list[bool]:
    own = likelihood.model.likelihood
    needed = dict(zip(own.spec.inputs, own.family.needed_inputs(own, likelihood.typical(theta)), strict=True))
    return [needed.get(name, False) for name in likelihood.spec.inputs]


def given_starts(likelihood: PopulationLikelihood, theta: Floats) -> list[tuple[int, Floats | None]]:
    family, edges = likelihood.model.likelihood.family, likelihood.data.edges.tolist()
    if "diffuse" not in likelihood.starts.values():
        return [(row, None) for row in edges[:-1]]
    thetas = _thetas(likelihood, theta, posterior(likelihood, theta).centres[..., None])[:, 0]
    each = ((edges[i], *family.given_starts(part, thetas[i])[0]) for i, part in _parts(likelihood))
    return [(first + row, x0) for first, row, x0 in each]


def _given_first(likelihood: PopulationLikelihood, theta: Floats, known: np.ndarray) -> Posterior:
    """The effects given some rows alone. With too few to fix a diffuse start, they keep their own law."""
    data, size = likelihood.data, likelihood.size
    if known.any():
        hidden = replace(
            data, values=np.where(known[:, None], data.values, np.nan), complete=False, loan=None
        )
        try:
            return posterior(
                PopulationLikelihood(likelihood.spec, hidden, likelihood.method, likelihood.fixed), theta
            )
        except (DataError, ModelError):
            if "diffuse" not in likelihood.starts.values():
                raise
    centres, roots = np.zeros((likelihood.count, size)), np.tile(np.eye(size), (likelihood.count, 1, 1))
    return Posterior(centres, roots, centres, roots)


def _parts(
    likelihood: PopulationLikelihood, series: Integers | None = None
) -> Iterator[tuple[int, Likelihood]]:
    numbers = range(likelihood.count) if series is None else series.tolist()
    return ((i, likelihood.model.likelihood.alone(i)) for i in numbers)


def _batches(
    likelihood: PopulationLikelihood, series: Integers
) -> Iterator[tuple[Likelihood, Any, slice, int]]:
    """The series of some sorted rows, in as few calls as their family allows.

    Each batch has its likelihood, its series, its share of those rows, and its first row in the data.
    """
    whole = likelihood.model.likelihood
    if whole.family.takes_a_row_for_each_series(whole):
        yield whole, slice(None), slice(None), 0
        return
    for i, part in _parts(likelihood, np.unique(series)):
        yield part, i, slice(*series.searchsorted([i, i + 1])), likelihood.data.edges[i]


def _nodes(likelihood: PopulationLikelihood, theta: Floats, found: Posterior) -> tuple[Floats, Floats]:
    """Parameters and weights, by series and node. One outside the model's range repeats one within it."""
    rule = few(likelihood.size) if likelihood.size else Rule(np.empty((0, 1)), np.ones(1))
    thetas = _thetas(likelihood, theta, found.centres[..., None] + found.roots @ rule.nodes)
    if not likelihood.size:
        return thetas, np.ones(thetas.shape[:2])
    series = np.arange(len(thetas))
    valid = likelihood.model.likelihood.logliks(thetas, series).values > -np.inf
    thetas = np.where(valid[..., None], thetas, thetas[series, valid.argmax(axis=1), None])
    return thetas, valid * rule.weights / (valid @ rule.weights)[:, None]


def _thetas(likelihood: PopulationLikelihood, theta: Floats, places: Floats) -> Floats:
    """The conditional model's parameters by series and node, from z by series, effect and node."""
    joint, series = likelihood.joint(theta), np.arange(likelihood.count)
    return np.ascontiguousarray(joint.thetas(joint.drawn(series, places.swapaxes(0, 1)), places.shape[::2]))


def _mixed(weights: Floats, moments: list[tuple[Floats, Floats]]) -> tuple[Floats, Floats]:
    """The mean and the covariance of a mixture on each row. The weights are by component and row."""
    means, covs = map(np.array, zip(*moments, strict=True))
    mean = np.einsum("kt,kti->ti", weights, means)
    offsets = np.nan_to_num(means - mean)
    return mean, np.einsum("kt,ktij->tij", weights, covs + offsets[..., None] * offsets[..., None, :])


def _alone(likelihood: PopulationLikelihood, wanted: Times, first: int) -> Times:
    """The wanted times as the conditional model takes them, in a part that begins at this row."""
    times, series, after, rows, inputs = wanted
    columns = [*map(likelihood.spec.inputs.index, likelihood.model.spec.inputs)]
    series = series - likelihood.data.series[first]
    return Times(times, series, after - first, np.maximum(rows - first, -1), inputs[:, columns])

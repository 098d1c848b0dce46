"""What a fit says of each series: its effects, and its states, residuals and predictions given them."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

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
    family, rule, edges = likelihood.model.likelihood.family, _rule(likelihood), likelihood.data.edges
    thetas, tables = _nodes(likelihood, theta, posterior(likelihood, theta), rule), []
    for i, part in _parts(likelihood, None if wanted is None else np.unique(wanted.series)):
        own = None if wanted is None else _of_series(likelihood, wanted, i)
        kept, weights = _valid(part, thetas[i], rule)
        each = [family.laws(part, node, own, smooth) for node in kept]
        rows = edges[i + 1] - edges[i] if own is None else len(own.times)
        errors = sum(
            w * np.broadcast_to(x.errors, (rows, *x.errors.shape[1:]))
            for w, x in zip(weights, each, strict=True)
        )
        tables.append([*_mixed(weights, [x[:2] for x in each]), *_mixed(weights, [*map(seen, each)]), errors])
    means, covs, shown, spreads, errors = map(np.concatenate, zip(*tables, strict=True))
    outputs = shown.shape[1]
    unused = np.zeros((outputs, means.shape[1])), (np.zeros(outputs), means[:, :0], np.zeros((outputs, 0)))
    return Laws(means, covs, *unused, errors, lambda: (shown, spreads))


def predictions(likelihood: PopulationLikelihood, theta: Floats, origins: Integers) -> tuple[Floats, Floats]:
    """Averaged over the effects' law given the data up to the origin, or in a long series a little before."""
    data, family, rule = likelihood.data, likelihood.model.likelihood.family, _rule(likelihood)
    firsts = data.edges[data.series]
    counts = np.where(origins < 0, 0, origins + 1 - firsts) * bool(
        likelihood.size
    )  # of the rows that are known
    steps = np.floor(np.log(np.maximum(counts / EVERY_ROW, 1)) / np.log(GROWTH))
    counts = np.minimum(counts, (EVERY_ROW * GROWTH**steps).astype(int))
    means, covs = np.empty(data.values.shape), np.empty((*data.values.shape, data.values.shape[1]))
    for count in np.unique(counts):
        found = _given_first(likelihood, theta, np.arange(len(firsts)) - firsts < count)
        thetas = _nodes(likelihood, theta, found, rule)
        for i, part in _parts(likelihood, np.unique(data.series[counts == count])):
            rows = np.arange(*data.edges[i : i + 2])
            kept, weights = _valid(part, thetas[i], rule)
            each = [family.predictions(part, node, np.maximum(origins[rows] - rows[0], -1)) for node in kept]
            own = counts[rows] == count
            means[rows[own]], covs[rows[own]] = (table[own] for table in _mixed(weights, each))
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
        own, series = None if wanted is None else _of_series(likelihood, wanted, i), np.array([i])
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


def _rule(likelihood: PopulationLikelihood) -> Rule:
    return few(likelihood.size) if likelihood.size else Rule(np.empty((0, 1)), np.ones(1))


def _nodes(likelihood: PopulationLikelihood, theta: Floats, found: Posterior, rule: Rule) -> Floats:
    return _thetas(likelihood, theta, found.centres[..., None] + found.roots @ rule.nodes)


def _thetas(likelihood: PopulationLikelihood, theta: Floats, places: Floats) -> Floats:
    """The conditional model's parameters by series and node, from z by series, effect and node."""
    joint, series = likelihood.joint(theta), np.arange(likelihood.count)
    return np.ascontiguousarray(joint.thetas(joint.drawn(series, places.swapaxes(0, 1)), places.shape[::2]))


def _valid(part: Likelihood, thetas: Floats, rule: Rule) -> tuple[Floats, Floats]:
    """The nodes that lie within the model's range, with their weights."""
    kept = np.array([len(thetas) == 1 or part.evaluate(node, 0).value > -np.inf for node in thetas])
    return thetas[kept], rule.weights[kept] / rule.weights[kept].sum()


def _mixed(weights: Floats, moments: list[tuple[Floats, Floats]]) -> tuple[Floats, Floats]:
    """The mean and the covariance of a mixture."""
    means, covs = map(np.array, zip(*moments, strict=True))
    mean = np.tensordot(weights, means, 1)
    offsets = np.nan_to_num(means - mean)
    return mean, np.tensordot(weights, covs + offsets[..., None] * offsets[..., None, :], 1)


def _of_series(likelihood: PopulationLikelihood, wanted: Times, series: int) -> Times:
    """The wanted times of one series, as if it were alone."""
    own, first = slice(*wanted.series.searchsorted([series, series + 1])), likelihood.data.edges[series]
    times, numbers, after, rows, inputs = Times._make(each[own] for each in wanted)
    columns = [*map(likelihood.spec.inputs.index, likelihood.model.spec.inputs)]
    return Times(times, 0 * numbers, after - first, np.maximum(rows - first, -1), inputs[:, columns])

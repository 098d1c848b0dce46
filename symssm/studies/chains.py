"""Markov chains on a posterior. Every task is fixed by the seed alone, so it may run anywhere."""

from __future__ import annotations

import functools
import math
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from symssm.inference import nuts
from symssm.inference.density import Density
from symssm.inference.importance import BLOCK, Adaptation, Quality, metropolis, normalised
from symssm.results.landscape import Landscape
from symssm.studies.running import Mapper, stream
from symssm.support import progress
from symssm.support.arrays import Flags, Floats

SAMPLERS = ("auto", "independence", "nuts")

# The independence sampler
WORTH = 1.25  # effective proposals behind each draw that is kept, which leaves the draws nearly independent
COSTLY = 25  # proposals for each effective one, beyond which NUTS is cheaper
ATTEMPTS = 4  # at a sound run. Each failure shows where the proposal is too thin.
SLACK = 1.25  # the factor by which a sound run may fall short of independent draws
LONGEST = 20, 0.005  # that one point may hold a chain: in draws, or as a share of all of them

# NUTS
STRETCH = 50  # draws in one task
WARM_UP = 1, 2, 4, 2  # windows, in stretches. Each but the last gives a new metric.
FIRST_STEP = 0.3  # in standard deviations
INERTIA = 5  # the draws for each parameter that a metric counts as, when the next is estimated


class Run(NamedTuple):
    """The arrays are by chain and draw."""

    sampler: str
    points: Floats
    values: Floats
    diverged: Flags


def run_chains(landscape: Landscape, chains: int, draws: int, seed: int, sampler: str, mapped: Mapper) -> Run:
    density = landscape.density

    def values(points: Floats) -> Floats:
        blocks = [points[first : first + BLOCK] for first in range(0, len(points), BLOCK)]
        return np.concatenate(mapped(density.values, blocks, bar))  # the bar of the phase under way

    adaptation = Adaptation(values, landscape.modes, landscape.vague, stream(seed, 0))
    with progress.bar("adapting", unit="block") as bar:
        cost = adaptation.adapt().cost
    for attempts_left in reversed(range(ATTEMPTS * (sampler != "nuts"))):
        if sampler == "auto" and cost > COSTLY:
            break
        thin = math.ceil(WORTH * min(cost, COSTLY))
        starts, count = _starts(adaptation, chains), chains * draws * thin
        with progress.bar("sampling", math.ceil(count / BLOCK), unit="block") as bar:
            log_weights = adaptation.sample(count).log_weights
        if _is_sound(log_weights, thin) or (sampler != "auto" and not attempts_left):
            return _by_independence(adaptation, starts, thin)
        cost = max(adaptation.refit().cost, thin)  # so that `thin` grows
    return _by_nuts(density, adaptation, chains, draws, seed, mapped)


def _is_sound(log_weights: Floats, thin: int) -> bool:
    if log_weights.max() == -math.inf:
        return False
    weights, draws = normalised(log_weights), len(log_weights) / thin
    with np.errstate(divide="ignore"):
        quality = Quality.of(log_weights, np.log(weights * len(weights)))
    return quality.cost < SLACK * thin and float(weights.max()) < max(LONGEST[0] / draws, LONGEST[1])


def _starts(adaptation: Adaptation, chains: int) -> tuple[Floats, Floats]:
    """Points and their values, drawn from all that are known by their weights."""
    points, values, log_weights, _ = adaptation.weighted
    chosen = adaptation.rng.choice(len(points), chains, p=normalised(log_weights))
    return points[chosen], values[chosen]


def _by_independence(adaptation: Adaptation, starts: tuple[Floats, Floats], thin: int) -> Run:
    """Each chain goes through its own part of the last round's proposals, and keeps one draw in `thin`."""
    proposal, points, values, log_weights = adaptation.rounds[-1]
    firsts, places = starts[1] - proposal.log_density(starts[0]), []
    for chain, own in enumerate(np.split(log_weights, len(firsts))):
        found = metropolis(own, firsts[chain], adaptation.rng)[thin - 1 :: thin]
        places.append(np.where(found < 0, len(points) + chain, chain * len(own) + found))
    rows = np.array(places)
    return Run(
        "independence", np.vstack([points, starts[0]])[rows], np.append(values, starts[1])[rows], rows < 0
    )


def _by_nuts(
    density: Density, adaptation: Adaptation, count: int, draws: int, seed: int, mapped: Mapper
) -> Run:
    """The chains share one metric, so that together they need only a short warm-up."""
    metric, size = adaptation.covariance, adaptation.size
    root: Any = np.linalg.cholesky(metric)
    chains = [
        nuts.Chain(point, root, nuts.StepSize(FIRST_STEP), stream(seed, number))
        for number, point in enumerate(_starts(adaptation, count)[0], 1)
    ]

    def advance(total: int, tune: bool) -> list[Any]:
        parts = []
        for first in range(0, total, STRETCH):
            job = functools.partial(_stretch, density, min(STRETCH, total - first), tune)
            chains[:], *arrays = zip(*mapped(job, chains, bar), strict=True)
            parts.append(arrays)
        return [np.concatenate(each, axis=1) for each in zip(*parts, strict=True)]

    with progress.bar("sampling", count * (sum(WARM_UP) + math.ceil(draws / STRETCH)), unit="block") as bar:
        for stretches in WARM_UP[:-1]:
            points = advance(stretches * STRETCH, tune=True)[0]
            offsets = (points - points.mean(axis=1, keepdims=True)).reshape(-1, size)
            metric = (offsets.T @ offsets + INERTIA * size * metric) / (len(offsets) + INERTIA * size)
            root = np.linalg.cholesky(metric)
            chains[:] = [replace(x, root=root, step=nuts.StepSize(math.exp(x.step.settled))) for x in chains]
        advance(WARM_UP[-1] * STRETCH, tune=True)
        return Run("nuts", *advance(draws, tune=False))


def _stretch(density: Density, count: int, tune: bool, chain: nuts.Chain) -> nuts.Stretch:
    return nuts.advance(density.fresh().value_and_gradient, chain, count, tune)

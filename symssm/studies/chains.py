"""Markov chains on a posterior. Every task is fixed by the seed alone, so it may run anywhere."""

from __future__ import annotations

import functools
import math
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from symssm.inference import nuts
from symssm.inference.density import Density
from symssm.inference.importance import BLOCK, Adaptation, effective_size, metropolis, normalised
from symssm.results.landscape import Landscape
from symssm.studies.running import Mapper, stream
from symssm.support import progress
from symssm.support.arrays import Flags, Floats

SAMPLERS = ("auto", "independence", "nuts")

# The independence sampler
WORTH = 1.5  # effective proposals behind each draw that is kept, which leaves the draws nearly independent
LEAST_EFFICIENCY = 0.04  # below it, NUTS needs fewer evaluations
ATTEMPTS = 3  # at a run in which no point holds a chain for long. Each failure improves the proposal.
STAY = 20, 0.005  # the longest that one may: in draws, or as a share of all of them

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
        efficiency = adaptation.adapt()
    for attempt in range(ATTEMPTS * (sampler != "nuts")):
        if sampler == "auto" and efficiency < LEAST_EFFICIENCY:
            break
        thin = math.ceil(WORTH / max(efficiency, LEAST_EFFICIENCY))
        starts, count = _starts(adaptation, chains), chains * draws * thin
        with progress.bar("sampling", math.ceil(count / BLOCK), unit="block") as bar:
            found = adaptation.sample(count)
        efficiency, heaviest = (
            found.efficiency,
            normalised(found.log_weights).max() if found.efficiency else 1,
        )
        sound = effective_size(found.log_weights) > chains * draws * WORTH / 3
        if (sound and heaviest < max(STAY[0] / (chains * draws), STAY[1])) or (
            sampler != "auto" and attempt == ATTEMPTS - 1
        ):
            return _by_independence(adaptation, starts, thin)
        adaptation.refit(split=True)
    return _by_nuts(density, adaptation, chains, draws, seed, mapped)


def _starts(adaptation: Adaptation, chains: int) -> tuple[Floats, Floats]:
    """Points and their values, drawn from all that are known by their weights."""
    points, values, log_weights = adaptation.weighted()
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

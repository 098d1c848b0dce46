"""What a sampler must know of a posterior before it starts: whether it is proper, and where its modes are."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from symssm.inference.density import Coordinates, Correction, Density
from symssm.inference.importance import Component, normalised
from symssm.inference.objective import Optimum
from symssm.inference.optimise import optimise
from symssm.inference.uncertainty import covariance
from symssm.results.penalised import Penalised
from symssm.support import progress
from symssm.support.arrays import Floats
from symssm.support.errors import DataError, ModelError, listed

# A parameter without a prior is followed outwards, with the others at their best.
STRIDE = 30.0  # the factor from one distance to the next
STRIDES = 4, 8  # the fewest, which pass the time scales of a long record, and the most
FALL = 0.5  # of the log density of the distance's logarithm over a stride. With less it does not integrate.
DEEP = 12.0  # a valley so far below the mode parts it from whatever lies beyond

MODES = 8  # the most that a proposal begins with
NEGLIGIBLE = 1e-5  # a mode's share of the posterior
APART = 3.0  # standard deviations between two modes that are not one
WIDEST = 3.0  # standard deviation of a logarithm or a logit in a first proposal; a plateau has no curvature
VAGUE = 10.0  # the width, in standard deviations, that stands in for the prior of a parameter without one
SHOULDERS = 0.16, 0.84  # one standard deviation either side of a normal law's centre


class Tail(NamedTuple):
    """A direction in which the posterior does not integrate."""

    parameter: int
    side: int
    valley: float | None  # the parameter's value where the density on the way there is negligible, if any


class Landscape(NamedTuple):
    density: Density
    modes: list[Component]  # each with Laplace's estimate of its share, the largest first
    vague: tuple[Floats, Floats]  # a centre and a covariance like the prior's


def improper_tails(posterior: Penalised, optimum: Optimum) -> list[Tail]:
    """The optimum is that of the posterior with its `has_prior` for `volume`."""
    if not (flat := np.flatnonzero(posterior.free > posterior.has_prior).tolist()):
        return []
    limits = {-1: posterior.lower, 1: posterior.upper}
    ways = [(i, side) for i in flat for side in limits if math.isinf(limits[side][i])]
    found = (_tail(posterior, optimum, *way) for way in progress.watched(ways, "tails"))
    return [tail for tail in found if tail]


def improper(posterior: Penalised, tails: Sequence[Tail]) -> ModelError:
    names = list(dict.fromkeys(posterior.names[tail.parameter] for tail in tails))
    one = len(names) == 1
    return ModelError(
        f"The posterior is improper: {listed(names)} {'has' if one else 'have'} no prior, and the likelihood "
        f"does not fall off as {'it grows' if one else 'they grow'} without limit. Give {listed(names)} "
        f"{'a prior' if one else 'priors'}, or both a min and a max."
    )


def landscape(posterior: Penalised, optimum: Optimum, correction: Correction | None) -> Landscape:
    """Around a mode and its rivals. A panel's estimated start joins the parameters, under flat priors."""
    posterior, seeds = posterior.criterion(optimum), [optimum.theta, *optimum.rivals[: 2 * MODES]]
    if posterior.start_parameters:
        seeds = [posterior.with_start(seed)[1] for seed in seeds]
        posterior = _with_its_start(posterior, optimum.theta)
    posterior = posterior.changed(posterior.free, correction)
    peaks = [optimise(posterior, posterior.inside(seed), rough=bool(k)) for k, seed in enumerate(seeds)]
    density = Density(posterior, seeds[0])
    modes = _distinct(density, [peak for peak in peaks if peak.value > -math.inf])
    posterior.values(
        density.thetas(modes[0].centre[None])
    )  # what it makes on first use, its copies then share
    return Landscape(density, modes, _vague(density, modes[0]))


def _tail(posterior: Penalised, optimum: Optimum, index: int, side: int) -> Tail | None:
    values, heights = [], []
    for value, height in _outwards(posterior, optimum, index, side):
        values.append(value)
        heights.append(height)
        level = len(heights) > 2 and height > heights[-2] - FALL
        if len(heights) > STRIDES[0] and (height > heights[0] or not level):
            break
    if len(heights) < 3 or heights[-1] < min(heights[0], heights[-2] - FALL):
        return None
    lowest = int(np.argmin(heights))
    return Tail(index, side, values[lowest] if heights[lowest] < heights[0] - DEEP else None)


def _outwards(posterior: Penalised, optimum: Optimum, index: int, side: int) -> Iterator[tuple[float, float]]:
    """Values ever further out, with Laplace's approximation to the log density of their log distance."""
    own, centre = np.arange(len(optimum.theta)) == index, optimum.theta[index]
    behind = abs(centre - (posterior.upper, posterior.lower)[side > 0][index])
    error = math.sqrt(covariance(optimum)[index, index])
    unit = next((x for x in (behind, error, abs(centre)) if 0 < x < math.inf), 1.0)
    others, coordinates = posterior.free & ~own, Coordinates(posterior.lower, posterior.upper)
    before = here = optimise(posterior, optimum.theta, free=others, rough=True)
    for count in range(1, STRIDES[1] + 2):
        if here.value == -math.inf:
            return
        slopes = np.where(posterior.volume, coordinates.slopes(here.theta), 1)[here.moving]
        width = -np.linalg.slogdet(
            here.curvature[np.ix_(here.moving, here.moving)] * slopes * slopes[:, None]
        )[1]
        yield here.theta[index], here.value + np.nan_to_num(width, posinf=0) / 2 + count * math.log(STRIDE)
        with np.errstate(all="ignore"):  # a ridge is about straight in the coordinates
            ahead = coordinates.theta(2 * coordinates.of(here.theta) - coordinates.of(before.theta))
        starts = [np.where(others & np.isfinite(ahead), ahead, here.theta), here.theta.copy()]
        for start in starts:
            start[index] = centre + side * unit * (STRIDE**count - 1)
        start = max(starts, key=lambda each: posterior.evaluate(each, 1).value)
        before, here = here, optimise(posterior, start, free=others, rough=True, steps=30)


def _with_its_start(posterior: Penalised, theta: Floats) -> Penalised:
    joint = posterior.with_start(theta)[0].holding(posterior.fixed)
    joint.lower = np.append(posterior.lower, joint.lower[len(theta) :])
    joint.upper = np.append(posterior.upper, joint.upper[len(theta) :])
    return Penalised(joint, posterior.spec.priors)


def _distinct(density: Density, peaks: list[Optimum]) -> list[Component]:
    modes, masses = list[Component](), []
    bounded = density.coordinates.floored | density.coordinates.capped
    for peak in sorted(peaks, key=lambda each: -each.value):
        point = density.point(peak.theta)
        if np.isfinite(point).all() and all(mode.squares(point[None])[0] > APART**2 for mode in modes):
            walls = density.objective.prior.precision(peak.theta, walls=True)
            spread = density.covariance(peak.theta, peak.curvature - walls)
            shrink = np.where(bounded, np.minimum(WIDEST / np.sqrt(spread.diagonal()), 1), 1)
            modes.append(Component.of(1.0, point, spread * shrink * shrink[:, None]))
            masses.append(peak.value + np.log(modes[-1].root.diagonal()).sum())
    if not modes:
        raise DataError("The posterior has no mode inside the bounds. Give start values, or other priors.")
    shares = normalised(np.array(masses))
    kept = [k for k in np.argsort(-shares, kind="stable")[:MODES] if shares[k] > NEGLIGIBLE]
    return [modes[k]._replace(share=shares[k]) for k in kept]


def _vague(density: Density, mode: Component) -> tuple[Floats, Floats]:
    prior, theta = density.objective.prior, density.thetas(mode.centre)
    low, high = (density.point(prior.placed(theta, np.full(len(theta), p), density.free)) for p in SHOULDERS)
    given = np.isfinite(high - low) & (high != low)
    widths = np.where(given, abs(high - low) / 2, VAGUE * np.linalg.norm(mode.root, axis=1))
    return np.where(given, (low + high) / 2, mode.centre), np.diag(widths**2)

"""How far the data put the start from the law that a model gives it.

The log-likelihood is quadratic in a shift of the start's mean. With r its slope and N its curvature, r'N⁻¹r
is the squared distance of the smoothed start from that mean, in standard deviations of the law plus the
smoother's own error. It has no units, and is chi-square if the law is right (de Jong and Penzer, 1998).
"""

import math
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from scipy.linalg.lapack import dgeev

from symssm.data.dataset import Dataset
from symssm.families.linear.exact import ExactLikelihood
from symssm.families.linear.system import Coefficients, System
from symssm.families.linear.transitions import Table
from symssm.inference.optimise import optimise
from symssm.support.arrays import Flags, Floats

LONG = 50.0  # time constants. A record this long cannot slow its rates enough to hide a wrong start
MEMORY = 3.0  # time constants, after which rows say little more about the start
HEAD = 50, 20_000  # the fewest and the most rows of a series that the test reads
VAGUE = 1e4  # times the stationary covariance: as good as diffuse, and it needs no other compiled filter
DWARFING = 1e60  # a slope that swamps any in the parameters, and whose square is still a number
UNSEEN = 1e-3  # a direction of the start with less curvature than this, per variance, is not tested


class Verdict(NamedTuple):
    z: float  # the normal deviate that is as improbable as the start
    signed_root: float  # of the likelihood ratio for a shifted start, which allows for the parameters' error
    theta: Floats  # the parameters at which it was judged, which a wrong start has not bent
    shift: float  # roughly how far the start moves the estimates, in standard errors
    long: bool = False  # each series spans many time constants


def stationary_verdict(likelihood: ExactLikelihood, theta: Floats, states: Flags) -> Verdict:
    """On states that start stationary. A fit slows their rates to explain its start, so first undo that."""
    system, data = likelihood.system, likelihood.data
    mean, cov, rate = _start_law(likelihood, theta)
    cov = cov * np.outer(states, states)
    rows = len(data.values) / (len(data.edges) - 1)
    spans = _time_constants(data, rate)
    if spans > LONG:
        ladder = data.complete and len(data.edges) == 2 and not system.driven  # shows every time scale
        head = next(likelihood.subsamples(), None) if ladder else None
        z = _deviate(head or _on_rows(likelihood, int(MEMORY * rows / spans)), theta, _root(cov))
        return Verdict(z, z, theta, z**2 / math.sqrt(2 * spans), True)
    seen = _on_rows(likelihood, None)
    freed = optimise(
        _shifted(seen, (mean * states[:, None])[..., None], VAGUE * cov, states), theta, rough=True, steps=40
    )
    if freed.value == -math.inf:
        return Verdict(0.0, 0.0, theta, 0.0)
    change = (freed.theta - theta) * freed.moving
    shift = math.sqrt(max(float(change @ freed.curvature @ change), 0.0))
    if not system.is_stable(freed.theta):  # then the evidence is that against stability itself
        return Verdict(shift, shift, theta, shift)
    z = _deviate(_on_rows(likelihood, HEAD[1]), freed.theta, _root(cov))
    loss = seen.evaluate(theta, 1).value - seen.evaluate(freed.theta, 1).value if z > 1 else 0.0
    return Verdict(z, math.sqrt(max(z**2 - 2 * loss, 0.0)), freed.theta, shift)


def deviate(likelihood: ExactLikelihood, theta: Floats, states: Flags) -> float:
    """The verdict on these states' start at given parameters. It may have no variance to give it a scale."""
    head = _on_rows(likelihood, HEAD[1])
    mean, cov, _ = _start_law(likelihood, theta)
    scatter = np.nanstd(head.data.values[: HEAD[1]])
    steps = np.diag(abs(mean[:, 0]) + np.sqrt(cov.diagonal()) + scatter)[:, states]
    curvature = _quadratic(head, theta, steps)[1].diagonal()
    seen = curvature > 1e-8
    return _deviate(head, theta, steps[:, seen] / np.sqrt(curvature[seen]))


def _start_law(likelihood: ExactLikelihood, theta: Floats) -> tuple[Floats, Floats, float]:
    """The start's mean, as weights on 1 and the channels, its covariance, and the slowest stationary rate."""
    system = likelihood.system
    found = system.coefficients(theta, 0)
    rates = -dgeev(drift, 0, 0)[0] if (drift := found.drift[:, :, 0, 0][system.settled]).size else np.empty(0)
    rate = min(rates[rates > 0].tolist(), default=1.0)
    start = system.sampled(found, 1 / rate)[1]
    assert start is not None  # the likelihood was finite there
    own = getattr(likelihood, "start_covariance", None)  # where the system has Wiener noise for another kind
    return start[0][:, :, 0, 0], own(theta) if own else start[1][:, :, 0, 0], rate


class _Shifted(System):
    """A system with jets added to its start, in which the `freed` states lose their stationary law."""

    def __init__(self, system: System, mean: Floats, cov: Floats, freed: Flags | None) -> None:
        vars(self).update(vars(system))
        self._mean, self._cov, self.without = mean, cov, freed

    def sampled(
        self, found: Coefficients, step: float, longest: float | None = None, given: Flags | None = None
    ) -> tuple[Table | None, tuple[Floats, Floats] | None]:
        table, start = super().sampled(found, step, longest, self.without)
        if start is not None:
            start = mean, cov = start[0].copy(), start[1].copy()
            mean[:, : self._mean.shape[1], 0, : self._mean.shape[2]] += self._mean
            cov[:, :, 0, 0] += self._cov
        return table, start


def _shifted(
    likelihood: ExactLikelihood, mean: Floats, cov: Any = 0.0, freed: Flags | None = None
) -> ExactLikelihood:
    """`mean` is by state, by column of the start's mean, and then a value and its slopes."""
    other = likelihood.copy()
    other.system = _Shifted(likelihood.system, mean, cov, freed)
    return other


def _deviate(likelihood: ExactLikelihood, theta: Floats, steps: Floats) -> float:
    """The columns of `steps` span the shifts. Several series may be off together, or each in its own way."""
    slope, curvature = _quadratic(likelihood, theta, steps)
    series = len(likelihood.data.edges) - 1
    strengths, axes = np.linalg.eigh(curvature)
    axes = axes[:, strengths > UNSEEN] / np.sqrt(strengths[strengths > UNSEEN])
    if not (rank := axes.shape[1]):
        return 0.0
    together = _normal_deviate(float(np.sum((slope @ axes) ** 2)), rank, min(series, 2))
    if series == 1:
        return together
    # The score for a wider law is half of what the series' own squared distances exceed their mean by.
    spread, widening = steps @ axes, 1e-3
    wider = _shifted(likelihood, np.zeros((len(steps), 1, 1)), widening * series * spread @ spread.T)
    score = (wider.evaluate(theta, 1).value - likelihood.evaluate(theta, 1).value) / widening
    return max(together, _normal_deviate(rank * series + 2 * score, rank * series, 2))


def _quadratic(likelihood: ExactLikelihood, theta: Floats, steps: Floats) -> tuple[Floats, Floats]:
    """The slope and the curvature along the steps.

    They ride on the compiled derivatives in the parameters, scaled up until those are lost in rounding.
    """
    count, room = steps.shape[1], len(theta)

    def derivatives(shift: Floats, along: Floats) -> tuple[Floats, Floats]:
        found = _shifted(likelihood, np.column_stack([shift, DWARFING * along])[:, None]).evaluate(theta, 1)
        own = slice(along.shape[1])
        return found.score[own] / DWARFING, found.curvature[own, own] / DWARFING**2

    def slope_at(shift: Floats) -> Floats:
        return np.concatenate([derivatives(shift, steps[:, i : i + room])[0] for i in range(0, count, room)])

    if not (count and room):
        return np.zeros(count), np.zeros((count, count))
    if count <= room and not likelihood.runs.all:  # the general filter's information is exact
        return derivatives(0 * steps[:, 0], steps)
    slope = slope_at(0 * steps[:, 0])
    return slope, np.array([slope - slope_at(step) for step in steps.T])


def _normal_deviate(statistic: float, degrees: int, tests: int) -> float:
    """With the p-value of a chi-square statistic, under Bonferroni's allowance for several tests."""
    statistic = max(statistic, 0.0)
    if degrees * tests == 1:
        return math.sqrt(statistic)
    from scipy.special import chdtrc, ndtri

    pvalue = min(tests * float(chdtrc(degrees, statistic)), 1.0)
    return float(-ndtri(pvalue / 2)) if pvalue > 1e-300 else math.sqrt(statistic)


def _root(cov: Floats) -> Floats:
    """Columns whose outer products add up to a covariance, whatever the states' units."""
    sd = np.sqrt(np.maximum(cov.diagonal(), 0))
    if np.count_nonzero(sd) < 2:
        return sd[:, None]
    units = np.where(sd > 0, sd, 1.0)
    variances, axes = np.linalg.eigh(cov / np.outer(units, units))
    return sd[:, None] * axes[:, variances > 1e-12] * np.sqrt(variances[variances > 1e-12])


def _time_constants(data: Dataset, rate: float) -> float:
    """How many a series spans on average. A gap counts as one at most, since nothing is seen in it."""
    if data.step and data.complete:
        total = min(rate * data.step, 1.0) * len(data.values)
    elif data.complete:
        total = np.minimum(rate * data.steps, 1.0).sum()
    else:
        seen = data.steps.cumsum()[~np.isnan(data.values).all(axis=1)]
        total = np.minimum(rate * np.diff(seen), 1.0).sum()
    return float(total) / (len(data.edges) - 1)


def _on_rows(likelihood: ExactLikelihood, most: int | None) -> ExactLikelihood:
    """The likelihood of each series' first rows. A start is best seen without the blank rows after it."""
    data, system = likelihood.data, likelihood.system
    firsts, stops = data.edges[:-1], data.edges[1:]
    if not (data.complete or system.spec.starts):
        seen = np.append(np.flatnonzero(~np.isnan(data.values).all(axis=1)), stops[-1])
        firsts = np.clip(seen[seen.searchsorted(firsts)] - any(data.increments), firsts, stops - 1)
    counts = stops - firsts if most is None else np.minimum(stops - firsts, min(max(most, HEAD[0]), HEAD[1]))
    if counts.sum() == len(data.values):
        return likelihood
    return likelihood.on(_taken(data, firsts, counts))


def _taken(data: Dataset, firsts: np.ndarray, counts: np.ndarray) -> Dataset:
    edges = np.append(0, counts.cumsum())
    rows = slice(firsts[0], firsts[0] + edges[1]) if len(firsts) == 1 else None
    rows = rows or np.repeat(firsts - edges[:-1], counts) + np.arange(edges[-1])
    spacing = None if data.spacing is None else data.spacing[rows].copy()
    if spacing is not None:
        spacing[edges[:-1]] = 0
    stamps = None if data.stamps is None else data.stamps[rows]
    values, inputs = data.values[rows], data.inputs[rows]
    return replace(
        data, values=values, inputs=inputs, edges=edges, stamps=stamps, spacing=spacing, order=None
    )

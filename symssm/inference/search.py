"""The highest maximum: a multistart on cheap subsamples, and its best maxima on all of the data."""

import itertools
import math
from collections.abc import Callable, Mapping
from dataclasses import replace

import numpy as np

from symssm.inference.objective import Objective, Optimum
from symssm.inference.optimise import optimise
from symssm.inference.tuning import (
    CARRIED,
    DONORS,
    EFFORT,
    FEW,
    FEWEST_STARTS,
    FIRM,
    HOPS,
    IN_SIGHT,
    LINKED,
    LONG,
    LOOSE,
    MISFIT,
    PAIR,
    PLATEAU,
    RIVAL,
    SAME,
    STRANDED,
    SUBSAMPLE_RIVAL,
    SURROGATE_RIVAL,
)
from symssm.inference.uncertainty import covariance, looseness
from symssm.support import progress
from symssm.support.arrays import Flags, Floats
from symssm.support.errors import DataError, ModelError


def maximise(likelihood: Objective, start: Mapping[str, float], restarts: bool = True) -> Optimum:
    """The best maximum found. Start values lead the first try, which without restarts is the only one."""
    known = {**start, **likelihood.fixed}
    if len(known) == len(likelihood.free):
        given = [np.array([known[name] for name in likelihood.names], dtype=float)]
    else:
        given = list(itertools.islice(likelihood.guesses(known), 1)) if start or not restarts else []
    best = _search(likelihood, given) if restarts and likelihood.parameters else _finish(likelihood, given)
    if best is None or best.value == -math.inf:
        raise DataError(
            "The likelihood is zero at every start that was tried. Check that the bounds and the fixed "
            "values allow a model that could produce these data, or give start values."
        )
    if objection := likelihood.objection(best.theta):
        raise ModelError(objection)
    return likelihood.finished(best, restarts)


def _search(likelihood: Objective, given: list[Floats]) -> Optimum | None:
    """A surrogate settles the search if its maximum leaves no misfit. Otherwise the rows have their say."""
    if not (surrogate := likelihood.surrogate()):
        return _search_rows(likelihood, given)
    first = _conclude(likelihood, surrogate, given, None, SURROGATE_RIVAL)
    if first and first.converged and first.misfit < MISFIT:
        return first
    return _higher(_search_rows(likelihood, given), first)


def _search_rows(likelihood: Objective, given: list[Floats]) -> Optimum | None:
    """The search moves to more data while its best maximum is loosely held, or the model misfits."""
    seeds, best, subsamples, met = given, None, likelihood.subsamples(), list[Floats]()
    for subsample in subsamples:
        optima = (explored := _Exploration(subsample, seeds)).optima
        met, seeds = [optimum.theta for optimum in optima], [*map(_inside, optima[:CARRIED])]
        if optima and explored.looseness() < LOOSE and not explored.doubt():
            for larger in itertools.islice(subsamples, 1):
                seeds = [*map(_inside, _rivals(_refined(larger, seeds), SUBSAMPLE_RIVAL))]
            best = _finish(likelihood, seeds + given, near=len(seeds))
            if best and best.converged and best.misfit < MISFIT and looseness(likelihood, best) < LOOSE:
                return replace(best, rivals=tuple(met) if len(met) > 1 else ())
            # A subsample weighs the time scales unlike the data, which matters when the model is wrong.
            seeds = [best.theta] if best else []
            break
    stage = likelihood.affordable()
    return _conclude(likelihood, stage, seeds, best, RIVAL if stage is likelihood else math.inf)


def _conclude(
    likelihood: Objective, stage: Objective, seeds: list[Floats], best: Optimum | None, margin: float
) -> Optimum | None:
    """The highest of a `best` so far and those maxima of a last stage that are within a margin of its own."""
    explored = _Exploration(stage, seeds, whole=likelihood)
    rivals = _rivals(explored.optima or explored.rejected, margin)
    best = _higher(best, explored.polished[1])
    for rival in rivals:
        if rival is not explored.polished[0]:
            best = explored.finish(likelihood, rival, best)
    met = [optimum.theta for optimum in explored.optima]
    return best and replace(best, doubt=explored.doubt(), rivals=tuple(met) if len(met) > 1 else ())


def _rivals(optima: list[Optimum], margin: float) -> list[Optimum]:
    optima = sorted(optima, key=lambda optimum: -optimum.merit)[:CARRIED]
    return [optimum for optimum in optima if optimum.merit >= optima[0].merit - margin]


def _refined(subsample: Objective, seeds: list[Floats]) -> list[Optimum]:
    """On a larger subsample. A lone seed needs few steps, but rivals go on, since they may merge."""
    inside = ((subsample.lower < seeds[0]) & (seeds[0] < subsample.upper) | ~subsample.free).all()
    if len(seeds) == 1 and inside:
        return [optimise(subsample, seeds[0], rough=True, abandon=_in_sight, steps=6)]
    optima: list[Optimum] = []
    for seed in seeds:
        found = _judged(subsample, optimise(subsample, seed, rough=True, steps=30))
        optima += [found] * (_twin(found, optima) is None)
    return optima


def _in_sight(point: Optimum) -> bool:
    return point.decrement < IN_SIGHT


def _inside(optimum: Optimum) -> Floats:
    """A start for more data, which may well free a parameter from its bound."""
    return _ahead(optimum) if optimum.inside is None else optimum.inside


def _ahead(optimum: Optimum) -> Floats:
    """The next step comes free, and is safe to take untested if it is short."""
    if (
        optimum.ahead is not None
        and _in_sight(optimum)
        and (abs(optimum.ahead - optimum.theta) <= abs(optimum.theta) / 2).all()
    ):
        return optimum.ahead
    return optimum.theta


def _finish(
    likelihood: Objective, seeds: list[Floats], best: Optimum | None = None, near: int = 0
) -> Optimum | None:
    """The best maximum from the seeds, of which the first `near` are close to one."""
    for count, seed in enumerate(seeds):
        best = _climbed(likelihood, [seed], best, count < near)
    return best


def _climbed(likelihood: Objective, starts: list[Floats], best: Optimum | None, near: bool) -> Optimum | None:
    """The higher of the best and the maximum from the first start that lies in the model's domain."""
    for start in starts:
        ends = _pointless(
            likelihood, [best] if best and best.converged and not best.handicap else [], final=True
        )
        optimum = optimise(likelihood, start, near=near and not likelihood.costly_hessian, abandon=ends)
        if optimum.value > -math.inf:
            break
    return (
        best if best and likelihood.objection(optimum.theta) else _higher(best, _judged(likelihood, optimum))
    )


def _higher(first: Optimum | None, second: Optimum | None) -> Optimum | None:
    """In a tie, one that has converged, or else the first."""
    if first and second:
        slack = 1e-6 if first.converged else -1e-6 * second.converged
        return second if second.merit > first.merit + slack else first
    return first or second


class _Exploration:
    """The distinct maxima that local optimisations have reached, the best first."""

    def __init__(self, likelihood: Objective, seeds: list[Floats], whole: Objective | None = None) -> None:
        """Starts from the seeds, from guesses until enough agree, and among rivals from nearby.

        The last stage is given the `whole` likelihood. Any other ends as soon as its data prove too few.
        """
        self.likelihood, self.whole, size = likelihood, whole, len(likelihood.parameters)
        self.judged: tuple[Optimum | None, float] = None, math.inf  # a maximum, and its looseness
        self.polished: tuple[Optimum | None, Optimum | None] = None, None  # one, and the whole's from there
        self.optima: list[Optimum] = []
        self.rejected: list[Optimum] = []
        self.votes: list[float] = []  # of the guesses that reached the best maximum
        self.ends: list[Optimum] = []  # of the optimisations from guesses, distinct or not
        self.tried, self.steps = 0, 40 + 10 * size
        self.most = min(12 + 6 * size, max(FEWEST_STARTS, 4 + EFFORT[likelihood.nobs > LONG] // size**2))
        for seed in seeds:
            self.optimise(seed)
        self.ends.clear()
        for start in progress.watched(
            itertools.islice(likelihood.guesses(likelihood.fixed), self.most), "starts"
        ):
            self.tried += 1
            if optimum := self.optimise(start):
                self.votes.append(STRANDED if _is_stranded(optimum, start) else 1)
            if self.optima and self.is_unresolved():
                return
            if self.optima and self.is_agreed():
                break
        if self.optima and (self.optima[0].handicap or (len(self.optima) > 1 and self.doubts() > 1)):
            self.cross()
            self.hop()

    def is_unresolved(self) -> bool:
        """Whether several starts fit a subsample well and alike, yet loosely, so that it cannot decide."""
        best = self.optima[0]
        alike = sum(end.merit > best.merit - RIVAL for end in self.ends)
        return not self.whole and alike >= FEW and best.misfit < MISFIT and self.looseness() > LOOSE

    def is_agreed(self) -> bool:
        """A maximum that holds every parameter firmly is no plateau, so each of its votes counts in full."""
        needed = self.likelihood.confirmations
        if len(self.votes) < min(needed, PAIR):
            return False
        if len(self.optima) == 1 and looseness(self.likelihood, self.optima[0]) < FIRM and not self.doubts():
            return len(self.votes) >= needed - 1
        if len(self.votes) < needed:
            return False
        votes = sum(self.votes) if self.looseness() > LOOSE else len(self.votes)
        return votes >= needed + self.doubts()

    def looseness(self) -> float:
        """Of the best maximum. Where two rates meet, the information is singular but the Hessian is not."""
        if (best := self.optima[0]) is not self.judged[0]:
            loose = looseness(self.likelihood, best)
            if self.whole and loose > LOOSE / 2 and (final := self.polish(self.whole, best)):
                loose = min(loose, looseness(self.whole, final))
            self.judged = best, loose
        return self.judged[1]

    def polish(self, whole: Objective, best: Optimum) -> Optimum | None:
        """The exact maximum near the best, which the fit will need anyway. That of its twin will do."""
        earlier, final = self.polished
        if not (earlier and best.merit < earlier.merit + SAME / 2):
            self.polished = best, (final := self.finish(whole, best, None))
        return final if final and final.value > -math.inf else None

    def finish(self, whole: Objective, optimum: Optimum, best: Optimum | None) -> Optimum | None:
        """On the whole likelihood. An untested step may have left its domain, and is then undone."""
        seed = _ahead(optimum) if self.likelihood is whole else _inside(optimum)
        return _climbed(
            whole, [seed, optimum.theta if optimum.behind is None else optimum.behind], best, True
        )

    def optimise(self, start: Floats) -> Optimum | None:
        """The maximum that is reached, if it is as good as any."""
        likelihood, optima = self.likelihood, self.optima
        ends = _pointless(likelihood, [each for each in optima if not each.handicap])
        optimum = _judged(likelihood, optimise(likelihood, start, rough=True, abandon=ends, steps=self.steps))
        if optimum.value == -math.inf:
            return None
        self.ends.append(optimum)
        if likelihood.objection(optimum.theta):
            self.rejected = [optimum]
            return None
        twin = _twin(optimum, optima)
        if twin is None:
            if optima and optimum.merit > optima[0].merit + SAME:
                self.votes = []
            optima.insert(sum(each.merit >= optimum.merit for each in optima), optimum)
        elif twin is optima[0] and optimum.value > twin.value:
            optima[0] = replace(optimum, converged=optimum.converged or twin.converged)
        return twin or optimum if (twin or optimum).merit >= optima[0].merit - SAME else None

    def doubts(self) -> int:
        """How many more guesses must reach the best maximum, for the signs of a higher one."""
        (best, *rivals), likelihood, loose = self.optima, self.likelihood, self.looseness()
        doubts = (loose > LOOSE / 2) + 2 * (loose > LOOSE) + 2 * (best.misfit > MISFIT) + (not best.converged)
        doubts += 2 * (len(likelihood.parameters) > sum(best.moving.tolist()))  # one is on its bound
        count = len(rivals)
        if rivals and not doubts:  # beside a sound maximum, those that lose a part of the model count as one
            count = max(1, sum(_is_whole(likelihood, rival) for rival in rivals))
        return doubts + min(count, 3) + bool(best.handicap)

    def cross(self) -> None:
        """Partition crossover: give the best maximum each part of a rival, wherever that is higher.

        A model whose parts hardly interact has a maximum for every combination of theirs, and few guesses
        get all of the parts right at once.
        """
        for rival in sorted(self.ends, key=lambda end: -end.merit)[:DONORS]:
            for part in _parts(self.optima[0], rival):
                hybrid = np.where(part, rival.theta, self.optima[0].theta)
                found = optimise(self.likelihood, hybrid, rough=True, steps=2)
                if found.value > self.optima[0].value + SAME / 2:
                    self.optimise(found.theta)

    def hop(self) -> None:
        """Basin hopping: from the neighbours of the best maximum, and again from those of any better one."""
        patience = 1 + self.tried - len(self.votes)  # the guesses that went astray show how rugged it is
        for _ in range(HOPS):
            height = self.optima[0].merit
            for start in itertools.islice(self.likelihood.neighbours(self.optima[0].theta), patience):
                if self.optimise(start) and self.optima[0].merit > height + SAME:
                    break
            else:
                return

    def doubt(self) -> str | None:
        """A maximum that few guesses reach is evidence of others that none did."""
        if len(self.optima) < 2 or self.tried < self.most or len(self.votes) >= FEW:
            return None
        return (
            f"The likelihood has several maxima, and {len(self.votes) or 'none'} of {self.tried} independent "
            "starts led straight to the highest that was found, so there may be a higher one. "
            "Try start values, bounds or a simpler model."
        )


def _is_whole(likelihood: Objective, optimum: Optimum) -> bool:
    """Whether a maximum uses the whole model: it was reached, with no parameter loose or on a bound."""
    inside = len(likelihood.parameters) == sum(optimum.moving.tolist())
    return inside and optimum.converged and looseness(likelihood, optimum) < LOOSE


@np.errstate(all="ignore")
def _parts(first: Optimum, second: Optimum) -> list[Flags]:
    """The groups of interacting parameters in which two maxima differ, if there are several."""
    linked = np.eye(len(first.theta), dtype=bool)
    for each in first, second:
        sizes = np.sqrt(abs(each.curvature.diagonal()))
        linked |= (abs(each.curvature) > LINKED * np.outer(sizes, sizes)) & np.outer(each.moving, each.moving)
    for _ in range(len(linked).bit_length()):
        linked = linked @ linked
    change = first.theta - second.theta
    curvature = (first.curvature + second.curvature) / 2
    groups = [group for group in np.unique(linked, axis=0) if group.sum() > 1]
    parts = [g for g in groups if (change * g) @ curvature @ (change * g) > 1]  # by a standard error
    return parts if len(parts) > 1 else []


def _judged(likelihood: Objective, optimum: Optimum) -> Optimum:
    optimum.handicap = likelihood.handicap(optimum.theta) if optimum.value > -math.inf else 0.0
    return optimum


def _is_stranded(optimum: Optimum, start: Floats) -> bool:
    """Whether a parameter ran off, or never left its start, on a plateau where the likelihood ignores it."""
    errors = np.sqrt(covariance(optimum).diagonal())
    return bool((~(errors < PLATEAU * abs(start)) & optimum.moving & (start != 0)).any())


def _twin(optimum: Optimum, known: list[Optimum]) -> Optimum | None:
    return next((each for each in known if each.handicap == optimum.handicap and _is_on(optimum, each)), None)


def _is_on(point: Optimum, optimum: Optimum) -> bool:
    """Whether a point is on the slope of a maximum, or on its mirror image."""
    fall = optimum.value - point.value
    if abs(fall) < SAME and point.decrement < 1:
        return True
    if not (0 < fall < 3 and point.decrement > fall):
        return False
    offset = point.theta - optimum.theta
    return bool(abs(offset @ optimum.curvature @ offset - 2 * fall) < 0.3 + 0.3 * fall)


def _pointless(
    likelihood: Objective, optima: list[Optimum], final: bool = False
) -> Callable[[Optimum], bool]:
    """Ends an optimisation that has joined a known maximum, or is too slow or too low to catch up."""
    values: list[float] = []

    def ends(point: Optimum) -> bool:
        values.append(point.value)
        for optimum in optima:
            gap = optimum.value - point.value
            if gap > 0 and (_is_on(point, optimum) or (final and point.is_far_below(optimum))):
                return True
            if final and likelihood.costly_hessian and len(values) > 3 and gap > 100 * point.rise + 0.01:
                return True
            if len(values) > 10 and gap > 20 * (point.value - values[-8]) + point.decrement:
                return True
        return bool(likelihood.objection(point.theta))

    return ends

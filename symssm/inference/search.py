"""The highest maximum: several starts on cheap pilots, and their best peaks on all of the data."""

import itertools
import math
from collections.abc import Callable, Mapping
from dataclasses import replace

import numpy as np

from symssm.inference.objective import Objective
from symssm.inference.optimise import optimise
from symssm.inference.optimum import Optimum
from symssm.inference.uncertainty import covariance, looseness
from symssm.inference.waves import Waves, has_waves
from symssm.support import progress
from symssm.support.arrays import Floats
from symssm.support.errors import DataError, ModelError

SAME = 0.1  # rough peaks this close in log-likelihood count as one
CARRIED = 4  # the most peaks that go on from one stage to the next
MISFIT = 6.0  # chance leaves less than this to gain, about 999 times in 1,000
LOOSE = 1.0  # a standard error of a logarithm that leaves the order of magnitude open
PLATEAU = 1e3  # a standard error of so many times its start value shows a parameter that is stranded
STRANDED = 0.34  # of a vote, for a climb that ends so: a plateau is wide, and easy to reach
FEW = 3  # if fewer guesses than this reach the best peak, the fit says so
EFFORT, LONG = (8000, 3000), 2000  # the most guesses times parameters squared: for few values, and for more
HOPS = 10  # the most times that a neighbour takes over from the best peak
TEETH = 100  # the same, along the comb of a wave


def maximise(likelihood: Objective, start: Mapping[str, float], restarts: bool = True) -> Optimum:
    """The best maximum found. Start values lead the first climb, which without restarts is the only one."""
    known = {**start, **likelihood.fixed}
    if len(known) == len(likelihood.free):
        given = [likelihood.complete(known)]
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
    return _along_waves(likelihood, best, restarts) if has_waves(likelihood.spec) else best


def _search(likelihood: Objective, given: list[Floats]) -> Optimum | None:
    """The search moves to more data while its best peak is loosely held, or the model misfits."""
    seeds, best, subsamples = given, None, likelihood.subsamples()
    for subsample in subsamples:
        optima = (explored := _Exploration(subsample, seeds)).optima
        seeds = [optimum.theta for optimum in optima[:CARRIED]]
        if optima and looseness(subsample, optima[0]) < LOOSE and not explored.doubt():
            for larger in itertools.islice(subsamples, 1):
                nearer = [_judged(larger, _refined(larger, seed)) for seed in seeds]
                seeds = [_ahead(optimum) for optimum in _rivals(nearer, 30)]
            best = _finish(likelihood, seeds + given, near=len(seeds))
            if best and best.converged and best.misfit < MISFIT and looseness(likelihood, best) < LOOSE:
                return best
            # A pilot weighs the time scales unlike the data, which matters when the model is wrong.
            seeds = [best.theta] if best else []
            break
    stage = likelihood.affordable()
    explored = _Exploration(stage, seeds)
    rivals = _rivals(explored.optima or explored.rejected, 2 if stage is likelihood else math.inf)
    best = _finish(likelihood, [*map(_ahead, rivals)], best, near=len(rivals))
    return best and replace(best, doubt=explored.doubt())


def _rivals(optima: list[Optimum], margin: float) -> list[Optimum]:
    optima = sorted(optima, key=lambda optimum: -optimum.merit)[:CARRIED]
    return [optimum for optimum in optima if optimum.merit >= optima[0].merit - margin]


def _refined(subsample: Objective, seed: Floats) -> Optimum:
    """A few steps on a larger pilot, or a whole climb if that may take a parameter off its bound."""
    inside = ((subsample.lower < seed) & (seed < subsample.upper) | ~subsample.free).all()
    if inside:
        return optimise(subsample, seed, rough=True, abandon=_in_sight, steps=6)
    return optimise(subsample, seed, rough=True, steps=30)


def _in_sight(point: Optimum) -> bool:
    return point.decrement < 15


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
    """The best of the full climbs from the seeds, of which the first `near` are close to a maximum."""
    for count, seed in enumerate(seeds):
        ends = _pointless(
            likelihood,
            [best] if best and best.converged and not best.handicap else [],
            final=True,
        )
        optimum = optimise(
            likelihood, seed, near=count < near and not likelihood.costly_hessian, abandon=ends
        )
        if best and likelihood.objection(optimum.theta):
            continue
        _judged(likelihood, optimum)
        if best is None or optimum.merit > best.merit + (
            1e-6 if best.converged else -1e-6 * optimum.converged
        ):
            best = optimum
    return best


class _Exploration:
    """The distinct peaks that climbs have reached, the best first."""

    def __init__(self, likelihood: Objective, seeds: list[Floats]) -> None:
        """Climbs from the seeds, from guesses until enough agree, and among rivals from nearby starts."""
        self.likelihood, size = likelihood, len(likelihood.parameters)
        self.optima: list[Optimum] = []
        self.rejected: list[Optimum] = []
        self.votes: list[float] = []  # of the guesses that reached the best peak
        self.tried, self.steps = 0, 40 + 10 * size
        self.most = min(12 + 6 * size, 4 + EFFORT[likelihood.nobs > LONG] // size**2)
        for seed in seeds:
            self.optimise(seed)
        for start in progress.watched(
            itertools.islice(likelihood.guesses(likelihood.fixed), self.most), "starts"
        ):
            self.tried += 1
            if optimum := self.optimise(start):
                self.votes.append(STRANDED if _is_stranded(optimum, start) else 1)
            if self.optima and sum(self.votes) >= likelihood.confirmations + self.doubts():
                break
        if len(self.optima) > 1 or (self.optima and self.optima[0].handicap):
            self.hop()

    def optimise(self, start: Floats) -> Optimum | None:
        """The peak that is reached, if it is as good as any."""
        likelihood, optima = self.likelihood, self.optima
        ends = _pointless(likelihood, [each for each in optima if not each.handicap])
        optimum = _judged(likelihood, optimise(likelihood, start, rough=True, abandon=ends, steps=self.steps))
        if optimum.value == -math.inf:
            return None
        if likelihood.objection(optimum.theta):
            self.rejected = [optimum]
            return None
        twin = next(
            (each for each in optima if each.handicap == optimum.handicap and _is_on(optimum, each)), None
        )
        if twin is None:
            if optima and optimum.merit > optima[0].merit + SAME:
                self.votes = []
            optima.insert(sum(each.merit >= optimum.merit for each in optima), optimum)
        elif twin is optima[0] and optimum.value > twin.value:
            optima[0] = optimum
        return twin or optimum if (twin or optimum).merit >= optima[0].merit - SAME else None

    def doubts(self) -> int:
        """How many more guesses must reach the best peak, for every sign that there may be a higher one."""
        best, likelihood = self.optima[0], self.likelihood
        loose = looseness(likelihood, best)
        doubts = (loose > LOOSE / 2) + 2 * (loose > LOOSE) + 2 * (best.misfit > MISFIT) + (not best.converged)
        doubts += 2 * (len(likelihood.parameters) > sum(best.moving.tolist()))  # one is on its bound
        return doubts + min(len(self.optima) - 1, 3) + bool(best.handicap)

    def hop(self) -> None:
        """Basin hopping: from the neighbours of the best peak, and again from those of any better one."""
        patience = 1 + self.tried - len(self.votes)  # the guesses that went astray show how rugged it is
        for _ in range(HOPS):
            height = self.optima[0].merit
            for start in itertools.islice(self.likelihood.neighbours(self.optima[0].theta), patience):
                if self.optimise(start) and self.optima[0].merit > height + SAME:
                    break
            else:
                return

    def doubt(self) -> str | None:
        """A peak that few guesses reach is evidence of others that none did."""
        if len(self.optima) < 2 or self.tried < self.most or len(self.votes) >= FEW:
            return None
        return (
            f"The likelihood has several maxima, and {len(self.votes) or 'none'} of {self.tried} independent "
            "starts led straight to the highest that was found, so there may be a higher one. "
            "Try start values, bounds or a simpler model."
        )


def _judged(likelihood: Objective, optimum: Optimum) -> Optimum:
    optimum.handicap = likelihood.handicap(optimum.theta) if optimum.value > -math.inf else 0.0
    return optimum


def _is_stranded(optimum: Optimum, start: Floats) -> bool:
    """Whether a parameter ran off, or never left its start, on a plateau where the likelihood ignores it."""
    errors = np.sqrt(covariance(optimum).diagonal())
    return bool((~(errors < PLATEAU * abs(start)) & optimum.moving & (start != 0)).any())


def _along_waves(likelihood: Objective, optimum: Optimum, restarts: bool) -> Optimum:
    """Walks up any comb of peaks, which are too alike for guesses to choose between, and wraps the phases."""
    waves, doubt = Waves(likelihood, likelihood.free), optimum.doubt
    with np.errstate(all="ignore"):
        for _ in range(TEETH * restarts):
            found = (
                optimise(likelihood, start, abandon=_far_below(optimum))
                for start in waves.neighbours(optimum.theta)
            )
            if (higher := next((each for each in found if each.value > optimum.value + 1e-4), None)) is None:
                break
            optimum = higher
        theta = waves.wrapped(optimum.theta)
    # A parameter that is used elsewhere too is no mere phase, which shows in the likelihood.
    if (
        not np.allclose(theta, optimum.theta, 1e-9, 0)
        and abs(likelihood.evaluate(theta, 0).value - optimum.value) < 1e-3
    ):
        optimum = optimise(likelihood, theta, near=True)
    score = optimum.score.copy()
    if optimum.converged:  # what is left across a winding ridge is the rounding of a huge angle
        score[[i for i in waves.across if optimum.moving[i]]] = 0
    return replace(optimum, score=score, doubt=doubt)


def _far_below(optimum: Optimum) -> Callable[[Optimum], bool]:
    return lambda point: optimum.value - point.value > 5 * point.decrement + 20


def _is_on(point: Optimum, optimum: Optimum) -> bool:
    """Whether a point is on the slope of a peak, or on its mirror image."""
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
    """Ends a climb that has joined a known peak, or is too slow or too far below it to catch up."""
    values: list[float] = []

    def ends(point: Optimum) -> bool:
        values.append(point.value)
        for optimum in optima:
            gap = optimum.value - point.value
            if gap > 0 and (_is_on(point, optimum) or (final and _far_below(optimum)(point))):
                return True
            if final and likelihood.costly_hessian and len(values) > 3 and gap > 100 * point.rise + 0.01:
                return True
            if len(values) > 10 and gap > 20 * (point.value - values[-8]) + point.decrement:
                return True
        return bool(likelihood.objection(point.theta))

    return ends

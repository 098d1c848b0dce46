"""The highest maximum: several starts on cheap pilots, and their best peaks on all of the data."""

import itertools
import math
from collections.abc import Callable, Iterable, Mapping

from symssm import progress
from symssm.arrays import Floats
from symssm.errors import DataError, ModelError
from symssm.inference.climb import climb
from symssm.inference.likelihood import Likelihood
from symssm.inference.peak import Peak
from symssm.inference.uncertainty import looseness

SAME = 0.1  # rough peaks this close in log-likelihood count as one
CARRIED = 4  # the most peaks that go on from one stage to the next
MISFIT = 6.0  # chance leaves less than this to gain, about 999 times in 1,000
LOOSE = 1.0  # a standard error of a logarithm that leaves the order of magnitude open


def maximise(likelihood: Likelihood, start: Mapping[str, float], restarts: bool = True) -> Peak:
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
    return best


def _search(likelihood: Likelihood, given: list[Floats]) -> Peak | None:
    """The search moves to more data while its best peak is loosely held, or the model misfits."""
    seeds, best, pilots = given, None, likelihood.pilots()
    for pilot in pilots:
        peaks = _explore(pilot, seeds)
        seeds = [peak.theta for peak in peaks[:CARRIED]]
        if peaks and looseness(pilot, peaks[0]) < LOOSE:
            for larger in itertools.islice(pilots, 1):
                nearer = [_refined(larger, seed) for seed in seeds]
                seeds = [_ahead(peak) for peak in _rivals(nearer, 30)]
            best = _finish(likelihood, seeds + given, near=len(seeds))
            if best and best.converged and best.misfit < MISFIT and looseness(likelihood, best) < LOOSE:
                return best
            # A pilot weighs the time scales unlike the data, which matters when the model is wrong.
            seeds = [best.theta] if best else []
            break
    stage = likelihood.affordable()
    rivals = _rivals(_explore(stage, seeds), 2 if stage is likelihood else math.inf)
    return _finish(likelihood, [*map(_ahead, rivals)], best, near=len(rivals))


def _rivals(peaks: list[Peak], margin: float) -> list[Peak]:
    peaks = sorted(peaks, key=lambda peak: -peak.value)[:CARRIED]
    return [peak for peak in peaks if peak.value >= peaks[0].value - margin]


def _refined(pilot: Likelihood, seed: Floats) -> Peak:
    """A few steps on a larger pilot, or a whole climb if that may take a parameter off its bound."""
    inside = ((pilot.lower < seed) & (seed < pilot.upper) | ~pilot.free).all()
    if inside:
        return climb(pilot, seed, rough=True, abandon=_in_sight, steps=6)
    return climb(pilot, seed, rough=True, steps=30)


def _in_sight(point: Peak) -> bool:
    return point.decrement < 15


def _ahead(peak: Peak) -> Floats:
    """The next step comes free, and is safe to take untested if it is short."""
    if (
        peak.ahead is not None
        and _in_sight(peak)
        and (abs(peak.ahead - peak.theta) <= abs(peak.theta) / 2).all()
    ):
        return peak.ahead
    return peak.theta


def _finish(
    likelihood: Likelihood, seeds: list[Floats], best: Peak | None = None, near: int = 0
) -> Peak | None:
    """The best of the full climbs from the seeds, of which the first `near` are close to a maximum."""
    for count, seed in enumerate(seeds):
        ends = _pointless(likelihood, [best] if best and best.converged else [], final=True)
        peak = climb(likelihood, seed, near=count < near and not likelihood.costly_hessian, abandon=ends)
        if best and likelihood.objection(peak.theta):
            continue
        if best is None or peak.value > best.value + (1e-6 if best.converged else -1e-6 * peak.converged):
            best = peak
    return best


def _explore(likelihood: Likelihood, seeds: list[Floats]) -> list[Peak]:
    """The distinct peaks reached from the seeds and then from guesses, the highest first."""
    size = len(likelihood.parameters)
    starts: Iterable[Floats] = itertools.chain(seeds, likelihood.guesses(likelihood.fixed))
    peaks: list[Peak] = []
    rejected: list[Peak] = []
    visits = 0
    most = min(12 + 4 * size, 4 + 3000 // size**2)
    for count, start in enumerate(progress.watched(itertools.islice(starts, most), "starts")):
        peak = climb(
            likelihood, start, rough=True, abandon=_pointless(likelihood, peaks), steps=40 + 10 * size
        )
        if peak.value == -math.inf:
            continue
        if likelihood.objection(peak.theta):
            rejected = [peak]
            continue
        twin = next((known for known in peaks if _is_on(peak, known)), None)
        if twin is None:
            peaks = sorted([*peaks, peak], key=lambda known: -known.value)
            visits = 0 if peaks[0] is peak else visits
        elif twin is peaks[0] and peak.value > twin.value:
            peaks[0] = peak
        visits += count >= len(seeds) and (twin or peak).value >= peaks[0].value - SAME
        if visits >= _visits_needed(likelihood, peaks):
            break
    return peaks or rejected


def _visits_needed(likelihood: Likelihood, peaks: list[Peak]) -> int:
    """How many guesses must reach the highest peak: more with every sign that there may be a higher one."""
    best = peaks[0]
    loose = looseness(likelihood, best)
    doubts = (loose > LOOSE / 2) + 2 * (loose > LOOSE) + 2 * (best.misfit > MISFIT) + (not best.converged)
    doubts += 2 * (len(likelihood.parameters) > sum(best.moving.tolist()))  # one is on its bound
    return likelihood.confirmations + min(len(peaks) - 1, 3) + doubts


def _is_on(point: Peak, peak: Peak) -> bool:
    """Whether a point is on the slope of a peak, or on its mirror image."""
    fall = peak.value - point.value
    if abs(fall) < SAME and point.decrement < 1:
        return True
    if not (0 < fall < 3 and point.decrement > fall):
        return False
    offset = point.theta - peak.theta
    return bool(abs(offset @ peak.curvature @ offset - 2 * fall) < 0.3 + 0.3 * fall)


def _pointless(likelihood: Likelihood, peaks: list[Peak], final: bool = False) -> Callable[[Peak], bool]:
    """Ends a climb that has joined a known peak, or is too slow or too far below it to catch up."""
    values: list[float] = []

    def ends(point: Peak) -> bool:
        values.append(point.value)
        for peak in peaks:
            gap = peak.value - point.value
            if gap > 0 and (_is_on(point, peak) or (final and gap > 5 * point.decrement + 20)):
                return True
            if final and likelihood.costly_hessian and len(values) > 3 and gap > 100 * point.rise + 0.01:
                return True
            if len(values) > 10 and gap > 20 * (point.value - values[-8]) + point.decrement:
                return True
        return bool(likelihood.objection(point.theta))

    return ends

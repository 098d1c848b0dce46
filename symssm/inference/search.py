"""The highest maximum: several starts on cheap pilots, and their best peaks on all of the data."""

import itertools
import math
from collections.abc import Callable, Iterable, Mapping

from symssm import progress
from symssm.arrays import Floats
from symssm.errors import DataError, ModelError
from symssm.inference.climb import Peak, climb
from symssm.inference.likelihood import Likelihood
from symssm.inference.uncertainty import loosely_held

SAME = 0.1  # rough peaks this close in log-likelihood count as one
CARRIED = 4  # the most peaks that go on from one stage to the next


def maximise(likelihood: Likelihood, start: Mapping[str, float], restarts: bool = True) -> Peak:
    """The best maximum found. The given start values lead the first climb, or without restarts the only one."""
    known = {**start, **likelihood.fixed}
    if len(known) == len(likelihood.free):
        given = [likelihood.complete(known)]
    else:
        given = list(itertools.islice(likelihood.guesses(known), 1)) if start or not restarts else []
    seeds = given if not restarts or not likelihood.parameters else _search(likelihood, given)
    best = None
    for seed in seeds:
        rival = best if best and best.converged else None
        peak = climb(likelihood, seed, abandon=_outrun(likelihood, [rival] if rival else []))
        if best is None or peak.value > best.value + (1e-6 if best.converged else -1e-6 * peak.converged):
            best = peak
    if best and (objection := likelihood.objection(best.theta)):
        raise ModelError(objection)
    if best is None or best.value == -math.inf:
        raise DataError(
            "The likelihood is zero at every start that was tried. Check that the bounds and the fixed "
            "values allow a model that could produce these data, or give start values."
        )
    return best


def _search(likelihood: Likelihood, given: list[Floats]) -> list[Floats]:
    """Seeds near the best maxima. The search moves to more data while the best is loosely held."""
    seeds = given
    for stage in itertools.chain(likelihood.pilots(), [likelihood]):
        peaks = _explore(stage, itertools.chain(seeds, stage.guesses(likelihood.fixed)))
        seeds = [peak.theta for peak in peaks[:CARRIED]]
        if stage is likelihood:
            return [peak.theta for peak in peaks[:CARRIED] if peak.value > peaks[0].value - 2]
        if peaks and not loosely_held(stage, peaks[0]):
            break
    return seeds + given


def _explore(likelihood: Likelihood, starts: Iterable[Floats]) -> list[Peak]:
    """The distinct peaks reached from the starts, the highest first.

    It stops once the highest has been reached often enough: more often the more parameters there
    are, and the more rivals have turned up.
    """
    size = len(likelihood.parameters)
    peaks: list[Peak] = []
    rejected: list[Peak] = []
    visits = 0
    for start in progress.watched(itertools.islice(starts, 12 + 4 * size), "starts"):
        peak = climb(likelihood, start, rough=True, abandon=_joined(likelihood, peaks), steps=40 + 10 * size)
        if peak.value == -math.inf:
            continue
        if likelihood.objection(peak.theta):
            rejected = [peak]
            continue
        twin = next((known for known in peaks if _is_on(peak, known)), None)
        if twin is None:
            peaks = sorted([*peaks, peak], key=lambda known: -known.value)
            visits = 1 if peaks[0] is peak else visits
        elif twin is peaks[0]:
            visits += 1
        doubts = min(len(peaks) - 1, 3) + 2 * loosely_held(likelihood, peaks[0])
        if visits >= 2 + (size > 4) + doubts:
            break
    return peaks or rejected


def _is_on(point: Peak, peak: Peak) -> bool:
    """Whether a point is on the slope of a peak, or on its mirror image."""
    fall = peak.value - point.value
    if abs(fall) < SAME and point.decrement < 1:
        return True
    offset = point.theta - peak.theta
    return (
        0 < fall < 1.5 and abs(offset @ peak.curvature @ offset - 2 * fall) < 0.5 and point.decrement > fall
    )


def _joined(likelihood: Likelihood, peaks: list[Peak]) -> Callable[[Peak], bool]:
    return lambda point: bool(likelihood.objection(point.theta)) or any(_is_on(point, peak) for peak in peaks)


def _outrun(likelihood: Likelihood, peaks: list[Peak]) -> Callable[[Peak], bool]:
    """Ends a climb that has joined a peak, or is too far below it to catch up."""
    return lambda point: (
        bool(likelihood.objection(point.theta))
        or any(
            (point.value < peak.value and _is_on(point, peak))
            or point.value + 5 * point.decrement + 20 < peak.value
            for peak in peaks
        )
    )

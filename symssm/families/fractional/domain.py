"""Refuses data that no values of the parameters could explain."""

from collections.abc import Iterable

import numpy as np

from symssm.data.dataset import Dataset
from symssm.families.fractional.chords import chords
from symssm.families.fractional.coefficients import Coefficients
from symssm.families.fractional.steps import Steps
from symssm.spec.description import Spec
from symssm.support.arrays import Floats, Integers
from symssm.support.errors import DataError


def require_domain(spec: Spec, data: Dataset, steps: Steps, trials: Iterable[Floats]) -> None:
    """The domain may depend on the parameters, so a step is at fault only if it fails at every trial."""
    suspects, before, after, at = np.arange(len(steps)), steps.before, steps.after, None
    with np.errstate(all="ignore"):
        for theta in trials:
            at = at or Coefficients(spec, theta)  # the first is the plainest, so it does the explaining
            failed = _failures(Coefficients(spec, theta), before, after)
            suspects, before, after = suspects[failed], before[failed], after[failed]
            if len(suspects) == 0:
                return
        assert at is not None
        first = int(steps.rows[suspects].argmin())
        raise DataError(_explanation(at, data, int(steps.rows[suspects[first]]), before[first], after[first]))


def described(spec: Spec, data: Dataset, row: int, point: Floats) -> str:
    """A row's place in the data, with its states and inputs."""
    names = [*(state.name for state in spec.states), *spec.inputs]
    values = ", ".join(f"{name} = {value:g}" for name, value in zip(names, point, strict=True))
    return f"{data.place(row)} ({values})"


def _failures(at: Coefficients, before: Floats, after: Floats) -> Integers:
    start, end = (at.values("volume", points)[0] for points in (before, after))
    drifts = sum(at.values("drift", points).sum(axis=0) for points in (before, after))
    sound = (np.sign(start) * np.sign(end) > 0) & np.isfinite(start + end + drifts)
    if sound.all() and "lamperti" not in at.module.ROWS:  # a zero of sigma need not change its sign
        sound = np.isfinite(sum(chord.value for chord in chords(at, before, after)))
    return np.flatnonzero(~sound)


def _explanation(at: Coefficients, data: Dataset, row: int, before: Floats, after: Floats) -> str:
    for index, point in (row - 1, before), (row, after):
        place = described(at.spec, data, index, point)
        volume = at.values("volume", point[None])[0, 0]
        if volume == 0:
            return (
                f"sigma is singular in {place}: the noise is zero there, so the data have no density. "
                "Drop the row, or use a model whose noise does not vanish there."
            )
        if not np.isfinite(volume + at.values("drift", point[None]).sum()):
            return (
                f"The data are outside the model's domain in {place}: "
                f"{'the drift' if np.isfinite(volume) else 'sigma'} is not a finite real number there. "
                "Drop the row, or use a model that allows such values."
            )
    return (
        f"sigma is singular between {place} and the row before it, and the model cannot step over or onto "
        "that zero. Use a model whose noise does not vanish within the range of the data."
    )

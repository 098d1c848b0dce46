"""Refuses data that no values of the parameters could explain."""

from collections.abc import Iterable

import numpy as np

from symssm.arrays import Floats, Integers
from symssm.data.dataset import Dataset
from symssm.errors import DataError
from symssm.fractional.coefficients import Coefficients
from symssm.fractional.steps import Steps
from symssm.spec.description import Spec


def require_domain(spec: Spec, data: Dataset, steps: Steps, trials: Iterable[Floats]) -> None:
    """The domain may depend on the parameters, so a step is at fault only if it fails at every trial."""
    suspects, before, after, at = np.arange(len(steps)), steps.before, steps.after, None
    with np.errstate(all="ignore"):
        for theta in trials:
            at = Coefficients(spec, theta)
            failed = _failures(at, before, after)
            suspects, before, after = suspects[failed], before[failed], after[failed]
            if len(suspects) == 0:
                return
        assert at is not None
        first = int(steps.rows[suspects].argmin())
        raise DataError(_explanation(at, data, int(steps.rows[suspects[first]]), before[first], after[first]))


def _failures(at: Coefficients, before: Floats, after: Floats) -> Integers:
    start, end = (at.at("volume", points)[0].value for points in (before, after))
    drifts = sum(entry.value for points in (before, after) for entry in at.at("drift", points))
    sound = (np.sign(start) * np.sign(end) > 0) & np.isfinite(start + end + drifts)
    if sound.all():
        sound = np.isfinite(sum(chord.value for chord in at.chords(before, after)))
    return np.flatnonzero(~sound)


def _explanation(at: Coefficients, data: Dataset, row: int, before: Floats, after: Floats) -> str:
    names = [*(state.name for state in at.spec.states), *at.spec.inputs]
    for index, point in (row - 1, before), (row, after):
        values = ", ".join(f"{name} = {value:g}" for name, value in zip(names, point, strict=True))
        volume = at.at("volume", point[None])[0].value[0]
        if volume == 0:
            return (
                f"sigma is singular in {data.place(index)} ({values}), so the data have no density there. "
                "Drop the row, or use a model whose noise does not vanish there."
            )
        if not np.isfinite(volume + sum(entry.value[0] for entry in at.at("drift", point[None]))):
            return (
                f"The data are outside the model's domain in {data.place(index)} ({values}): "
                f"{'the drift' if np.isfinite(volume) else 'sigma'} is not a finite real number there. "
                "Drop the row, or use a model that allows such values."
            )
    return (
        f"sigma is singular between {data.place(row)} ({values}) and the row before it, so the model "
        "cannot make that step. Use a model whose noise does not vanish within the range of the data."
    )

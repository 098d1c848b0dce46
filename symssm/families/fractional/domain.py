"""Data that no parameters could explain, and paths near a zero of sigma, where no rule is accurate.

Under Brownian noise a step depends on the past only through its start. So the steps chosen by their
starts have a likelihood of their own, and leaving out the others costs precision but adds no bias.

Nearness is read from the derivatives of log sigma, per sd of one step's noise. At a distance of u sd
from the zero of a power g, the slope is g / ((1 - g) u) and the curvature is the slope over u.
"""

from collections.abc import Iterable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from symssm.data.dataset import Dataset
from symssm.families.fractional.coefficients import (
    Coefficients,
    fittable_module,
    hurst_parameters,
    lamperti_increments,
    places,
)
from symssm.families.fractional.likelihood import FractionalLikelihood
from symssm.families.fractional.simulation import Simulator
from symssm.families.fractional.steps import Steps
from symssm.inference.objective import Optimum
from symssm.spec.description import Spec
from symssm.support.arrays import Flags, Floats, Integers
from symssm.support.errors import DataError

_SUDDEN = 1.5  # a change of log sigma within one step that shows a zero nearby
_CLEAR = 3.3  # sd from a zero; fewer than one step in 1,000 goes so far
_FLAT = 0.01  # a slope too slight to tell of a zero
_NEAR = 9.0  # the curvature a third of an sd from a square root's zero: one such row can sway a fit
_AT = 1e6  # and a thousandth of an sd from it, where the likelihood of all steps has false maxima
_PROBE = 1e-4  # sd, for differences
_FEWEST = 0.15  # the share of the steps that must remain
_ROUNDS = 3  # of choosing steps by an estimate, and estimating from them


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
        sound = np.isfinite(sum(increment.value for increment in lamperti_increments(at, before, after)))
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


class Trimmed(NamedTuple):
    optimum: Optimum
    left_out: int


def require_distance(likelihood: FractionalLikelihood, theta: Floats) -> None:
    """Refuses a path that reaches a zero of unknown shape, before a long and vain search. Theta is rough."""
    with np.errstate(all="ignore"):
        if _has_unknown_shape(likelihood) and _is_sudden(likelihood, theta):
            _refuse_beyond(_AT, likelihood, _clear_fit(likelihood, theta)[0])


def trimmed(likelihood: FractionalLikelihood, theta: Floats) -> Trimmed | None:
    """The maximum for the steps that are clear of a zero. None if there is no need, or no way."""
    if likelihood.at(theta).module.AFFINE:
        return None
    if not _is_sudden(likelihood, theta) and _curvatures(likelihood, theta).max() < _NEAR:
        return None
    if not all(likelihood.brownian) and not _has_unknown_shape(likelihood):
        return None
    best, found = _clear_fit(likelihood, theta)
    found = found if all(likelihood.brownian) else None  # fractional steps depend on those left out
    if _has_unknown_shape(likelihood):
        _refuse_beyond(_AT if found else _NEAR, likelihood, best)
        _refuse_beyond(_AT, likelihood, theta)  # the clear steps say little of where an unknown zero lies
    return found


def _clear_fit(likelihood: FractionalLikelihood, theta: Floats) -> tuple[Floats, Trimmed | None]:
    """The best estimate to be had, and its fit if that is sound.

    Steps near the zero may have spoilt theta, so the first choice needs only the order of the sigmas.
    """
    steps, (before, after) = likelihood.steps, _log_sigmas(likelihood, theta)
    chosen = (before >= np.median(before)) & (after > before - _SUDDEN)
    for turn in range(_ROUNDS + 1):
        if chosen.sum() < max(_FEWEST * len(steps), 2 * len(likelihood.parameters)):
            return theta, None
        try:
            optimum = _separately(likelihood, chosen).maximum({}, restarts=turn in (0, _ROUNDS))
        except DataError:  # no start suits these steps
            return theta, None
        if not np.isfinite(_log_sigmas(likelihood, optimum.theta)).all():  # it puts the zero among the others
            return theta, None
        theta, left_out = optimum.theta, int(len(steps) - chosen.sum())
        if turn < _ROUNDS:
            chosen = _is_clear(likelihood, theta)
    return theta, Trimmed(optimum, left_out) if optimum.converged else None


def _separately(likelihood: FractionalLikelihood, chosen: Flags) -> FractionalLikelihood:
    """Each step as a series of its own. That shows the size of fractional noise, but not its Hurst index."""
    steps, starts = likelihood.steps, np.flatnonzero(chosen)
    alone = np.ones(len(starts), dtype=int)
    lengths = alone * 1.0 if all(likelihood.brownian) else np.broadcast_to(steps.lengths, len(steps))[starts]
    unknown = [i for i in hurst_parameters(likelihood.spec) if i is not None and likelihood.free[i]]
    held = likelihood.holding({likelihood.spec.names[i]: 0.5 for i in unknown})
    return held.on(steps.grouped(starts, alone, lengths))


def _is_clear(likelihood: FractionalLikelihood, theta: Floats) -> Flags:
    """Too few of the steps that start clear end near the zero for their loss to bias the rest."""
    slopes, curvatures = _derivatives(likelihood, theta, likelihood.steps.before)
    starts = (np.linalg.norm(slopes, axis=0) < 1 / _CLEAR) & (_CLEAR * curvatures < slopes + _FLAT).all(
        axis=0
    )
    return starts & (_derivatives(likelihood, theta, likelihood.steps.after)[1].max(axis=0) < _NEAR)


def _refuse_beyond(limit: float, likelihood: FractionalLikelihood, theta: Floats) -> None:
    near = _curvatures(likelihood, theta) > limit
    if not near.any():
        return
    steps, spec = likelihood.steps, likelihood.spec
    end, step = np.unravel_index(np.where(near, _log_sigmas(likelihood, theta), np.inf).argmin(), near.shape)
    place = described(
        spec, likelihood.data, steps.rows[step] - 1 + end, (steps.before, steps.after)[end][step]
    )
    module = fittable_module(spec)
    unknown = ", ".join(name for name in module.IN_SHAPE if name in likelihood.parameters)
    raise DataError(
        f"The path runs into a zero of sigma in {place}. No likelihood with {unknown} unknown is accurate so "
        f"near a zero, and the estimates would be wrong. Use a model whose noise does not vanish there, or "
        "s*sqrt(X)*dW with a linear drift, which is exact at zero too. If the zero's place is a parameter, "
        "the fit may have drawn it onto that row: fix it."
    )


def _has_unknown_shape(likelihood: FractionalLikelihood) -> bool:
    module = fittable_module(likelihood.spec)
    return bool(likelihood.free[places(module, module.IN_SHAPE)].any())


def _is_sudden(likelihood: FractionalLikelihood, theta: Floats) -> bool:
    return bool(np.ptp(_log_sigmas(likelihood, theta), axis=0).max() > _SUDDEN)


def _log_sigmas(likelihood: FractionalLikelihood, theta: Floats) -> Floats:
    """At the start and at the end of each step, up to a constant."""
    at, steps = likelihood.at(theta), likelihood.steps
    return np.log(abs(np.array([at.values("volume", points)[0] for points in (steps.before, steps.after)])))


def _curvatures(likelihood: FractionalLikelihood, theta: Floats) -> Floats:
    """At the start and at the end of each step, the largest along any noise."""
    ends = likelihood.steps.before, likelihood.steps.after
    return np.array([_derivatives(likelihood, theta, points)[1].max(axis=0) for points in ends])


def _derivatives(likelihood: FractionalLikelihood, theta: Floats, points: Floats) -> tuple[Floats, Floats]:
    """The sizes of the slope and curvature of log sigma, by noise and step. Infinite at a zero."""
    at, size = likelihood.at(theta), len(likelihood.spec.states)
    simulator = Simulator.over(likelihood.spec, theta, likelihood.steps, points[:, :size])
    increments = (
        _PROBE * simulator.lengths[:, None, None] ** np.array(at.hursts()) * np.eye(size)[:, None, None]
    )
    moved = replace(simulator, lengths=0 * simulator.lengths).follow(
        np.concatenate([increments, -increments]), together=True
    )
    ratios = np.array([at.values("volume", each)[0] for each in moved]) / at.values("volume", points)
    up, down = np.split(np.log(ratios), 2)
    slopes, curvatures = np.nan_to_num(abs(np.array([(up - down) / 2, (up + down) / _PROBE])), nan=np.inf)
    return slopes / _PROBE, curvatures / _PROBE

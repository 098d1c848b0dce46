"""Removes what bias a coarse step leaves in the "linearised" maximum, where that matters.

That likelihood is blind to how the drift's slope varies along the path and couples the states. Under
small noise the cure is to subtract the rule's error on the noiseless flow. Otherwise it is indirect
inference: the parameters at which finely simulated replicates of the data have the data's own maximum.
A path that nears a zero of sigma is left to domain.py.
"""

from __future__ import annotations

import math
from dataclasses import replace
from itertools import groupby

import numpy as np

from symssm.families.fractional.coefficients import hurst_values
from symssm.families.fractional.domain import trimmed
from symssm.families.fractional.likelihood import FractionalLikelihood
from symssm.families.fractional.simulation import Simulator
from symssm.inference.objective import Estimate, Optimum
from symssm.inference.optimise import optimise
from symssm.inference.uncertainty import covariance
from symssm.support import progress, threads
from symssm.support.arrays import Floats, Integers

_MATTERS = 0.5  # a bias, in standard errors: it takes a 95% interval down to 92%
_WHOLE = 1.5  # the correction is phased in up to this bias, so that the estimates never jump
_WORTH = 0.21  # the least possible bias worth a simulation
_PILOT = 2**13  # steps in each short replicate of a long record
_DOUBT = 0.1  # standard errors that those replicates should leave
_FIRST = 32  # replicates, which mostly suffice to show that a bias does not matter
_UNCORRECTED = (
    "The step is coarse for this drift, which may bias the estimates, and no correction could be found. "
    "Treat the intervals as too narrow, or sample more often."
)

_MANY = (
    256,
    512,
)  # replicates behind an estimate, for long and short data: its own error is their inverse root
_FEW, _STEPS = 64, 2**18  # replicates for finding the way there, and the steps that they may take
_GROUP = 4  # replicates that are made side by side
_ROUNDS, _CLOSE = 8, 0.5  # of Broyden's method, and the mean Newton step that is left to the last


def corrected(likelihood: FractionalLikelihood, optimum: Optimum, plain: Estimate) -> Estimate:
    if not optimum.moving.any():
        return plain
    with np.errstate(all="ignore"):
        if clear := trimmed(likelihood, optimum.theta):
            cause = (
                "The data come near a zero of sigma, where the likelihood is inaccurate. The estimates and "
                f"their errors therefore leave out the {clear.left_out:,} steps that lie there."
            )
            return Estimate(
                clear.optimum.theta, covariance(clear.optimum), _caution(cause, likelihood, optimum)
            )
        found = _unbiased(likelihood, optimum, plain)
        if found is None:
            return plain._replace(warning=_UNCORRECTED)
        biases = (optimum.theta - found.theta) / np.sqrt(
            np.fmin(plain.covariance, found.covariance).diagonal()
        )
    biases[~np.isfinite(biases)] = 0
    worst = int(abs(biases).argmax())
    if (size := abs(biases[worst])) < _MATTERS:
        return plain
    share = min((1 - _MATTERS / size) / (1 - _MATTERS / _WHOLE), 1)
    cause = (
        "The step is coarse for this drift, which biases the maximum of the likelihood: "
        f"{likelihood.spec.names[worst]} by {biases[worst]:+.1f} standard errors. The estimates and their "
        "errors are corrected for that."
    )
    if share < 1:
        theta = optimum.theta + share * (found.theta - optimum.theta)
        found = Estimate(theta, (1 - share) * plain.covariance + share * found.covariance)
    return found._replace(warning=_caution(cause, likelihood, optimum))


def _caution(cause: str, likelihood: FractionalLikelihood, optimum: Optimum) -> str:
    names = likelihood.spec.names
    maximum = ", ".join(f"{names[i]} = {optimum.theta[i]:.6g}" for i in np.flatnonzero(likelihood.free))
    return f"{cause} The log-likelihood, profiles and comparisons stay with the plain maximum: {maximum}."


def _unbiased(likelihood: FractionalLikelihood, optimum: Optimum, plain: Estimate) -> Estimate | None:
    """The plain estimate, if no bias can be shown. None, if there is one that cannot be removed."""
    by_flow, by_noise = _possible_biases(likelihood, optimum.theta)
    if by_flow > max(0.1, 3 * by_noise):
        return _along_the_flow(likelihood, optimum)
    if not (optimum.converged and np.isfinite(plain.covariance).all() and by_flow + by_noise > _WORTH):
        return plain
    if len(likelihood.steps) > 2 * _PILOT and _scaled_bias(likelihood, optimum) < _MATTERS:
        return plain
    return _by_indirect_inference(Replicates(likelihood, optimum, plain.covariance), plain)


def _scaled_bias(likelihood: FractionalLikelihood, optimum: Optimum) -> float:
    """About the most that a long record's bias can be, from short replicates with longer steps.

    To measure a bias of half a standard error takes dozens of whole replicates. But in those units it grows
    as the root of the steps' number, and at least as their length to the power 1 + 2H, or 2 if that is less.
    """
    steps, power = (
        likelihood.steps.excerpts(_PILOT // 2, 2),
        1 + 2 * min(*likelihood.at(optimum.theta).hursts(), 0.5),
    )
    scale = _DOUBT * math.sqrt(_FIRST)  # from the replicates' bias to the data's
    steps = steps.stretched((math.sqrt(len(likelihood.steps) / len(steps)) / scale) ** (1 / power))
    pilot, moving = likelihood.on(steps), np.ix_(optimum.moving, optimum.moving)
    replicate = Replicates(pilot, optimum, np.eye(len(optimum.theta)))._replicate
    samples = threads.each(lambda k: replicate(optimum.theta, np.random.default_rng(k)), range(_FIRST))
    found = [each.evaluate(optimum.theta, 1) for each in samples]
    if min(each.value for each in found) == -np.inf:
        return np.inf
    inverse = np.linalg.pinv(np.mean([each.curvature[moving] for each in found], axis=0), 0)
    biases = np.array([each.score[optimum.moving] for each in found]) @ inverse / np.sqrt(inverse.diagonal())
    most = abs(biases.mean(axis=0)) + biases.std(axis=0) / math.sqrt(len(biases))
    return float(most.max() * scale)


def _possible_biases(likelihood: FractionalLikelihood, theta: Floats) -> tuple[float, float]:
    """The order of the bias in standard errors: from the noiseless flow, and from the noise.

    Let d be the step times the slope's departure from its mean diagonal. A step's drift is then off by
    about d² / 12 of itself, and so is its noise. Rough noise costs the drift d^(1 + 2H) as well. That
    term's factor and floor, and the double weight of the diagonal, were measured on many models.
    """
    at, steps = likelihood.at(theta), likelihood.steps
    if at.module.AFFINE and len(at.spec.states) == 1:
        return 0.0, 0.0
    lengths, step = steps.lengths, float(np.mean(steps.lengths))
    drifts = at.values("drift", steps.before) * lengths / at.noise_sizes(step)[:, None]
    slopes = at.balanced_slopes(steps.after, step)
    signal = math.sqrt(len(steps) * max(np.mean(abs(slopes).sum(axis=(0, 1)) * lengths) / 2, 0.1))
    slopes -= np.diag(slopes.mean(axis=2).diagonal())[..., None]
    slopes *= 1 + np.eye(len(slopes))[..., None]
    squares = np.minimum(np.square(slopes).sum(axis=1).max(axis=0) * lengths**2, 1)
    hurst = min(*at.hursts(), 0.5)
    rough = 8 * (0.5 - hurst) ** 2 * np.mean(squares) ** (0.5 + hurst) * signal
    by_flow, by_noise = np.linalg.norm(squares * drifts), np.sqrt(np.mean(squares**2) * len(steps))
    return float(by_flow / 24), float(by_noise / 24 + rough)


def _along_the_flow(likelihood: FractionalLikelihood, optimum: Optimum) -> Estimate | None:
    """The maximum once each step is rid of what the rule would leave of the noiseless flow from its start."""
    spec, steps, size = likelihood.spec, likelihood.steps, len(likelihood.spec.states)
    for attempt in range(12):
        simulator = Simulator.over(spec, optimum.theta, steps, steps.before[:, :size])
        flowed = likelihood.on(
            steps.moved(steps.before, np.hstack([simulator.noiseless(), steps.after[:, size:]]))
        )
        errors = np.column_stack(
            [each.value for each in flowed.residuals(likelihood.at(optimum.theta)).noises]
        )
        if not np.isfinite(errors).all():
            return None
        mended = likelihood.on(replace(steps, offsets=errors))
        previous = optimum
        optimum = optimise(mended, optimum.theta) if attempt and optimum.converged else mended.maximum({})
        shift = optimum.theta - previous.theta
        if optimum.converged and shift @ optimum.curvature @ shift < 0.01:
            return Estimate(optimum.theta, covariance(optimum))
    return None


def _by_indirect_inference(replicates: Replicates, plain: Estimate) -> Estimate | None:
    """Replicates are doubled until they show whether the bias matters, or no more are allowed."""
    count, origin = min(replicates.few, _FIRST), np.zeros(len(replicates.root))
    while (newton_steps := replicates.newton_steps(origin, count)) is not None:
        biases = newton_steps @ replicates.root.T / np.linalg.norm(replicates.root, axis=1)
        sizes = abs(biases.mean(axis=0))
        doubts = np.maximum(1, biases.std(axis=0)) / math.sqrt(len(biases)) * (count < replicates.many)
        if (sizes + doubts).max() < _MATTERS:
            return plain
        if (sizes - 2 * doubts).max() >= _MATTERS:
            return replicates.matched()
        count = min(2 * count, replicates.many)
    return None


class Replicates:
    """Indirect inference, from simulated replicates of a data set that share its starts, times and inputs.

    Offsets from the data's maximum are in units that whiten its covariance.

    A replicate's Newton step goes from the data's maximum towards its own. Its noise depends
    on its number alone, so that nearly the same data, in any units, get nearly the same correction.
    """

    def __init__(self, likelihood: FractionalLikelihood, optimum: Optimum, covariance: Floats) -> None:
        self.likelihood, self.optimum, steps = likelihood, optimum, likelihood.steps
        self.root = np.linalg.cholesky(covariance[np.ix_(optimum.moving, optimum.moving)])
        self.few = _GROUP * max(min(_STEPS // len(steps), _FEW) // _GROUP, 1)
        self.many = _MANY[self.few == _FEW]
        self._parts = 16 if min(hurst_values(likelihood.spec, optimum.theta)) < 0.3 else 8
        self._longest = None if steps.timeline else math.inf
        self._known: dict[bytes, list[Floats]] = {}  # by offset

    def theta(self, offset: Floats) -> Floats:
        theta = self.optimum.theta.copy()
        theta[self.optimum.moving] += self.root @ offset
        return theta

    def newton_steps(self, offset: Floats, count: int) -> Floats | None:
        """Of the replicates made at an offset, or None if many of them fail."""
        found = self._first(offset, count)
        sound = np.isfinite(found).all(axis=1)
        return found[sound] if sound.mean() >= 7 / 8 else None

    def matched(self) -> Estimate | None:
        """Where the replicates have no mean Newton step, by Broyden's method from the maximum."""
        offset, response = np.zeros(len(self.root)), np.eye(len(self.root))
        miss = np.nanmean(self._first(offset, self.few), axis=0)
        step = -miss
        for _ in range(_ROUNDS):
            if np.linalg.norm(miss) < _CLOSE:
                break
            found = self.newton_steps(offset + step, self.few)
            if found is None or np.linalg.norm(found.mean(axis=0)) >= np.linalg.norm(miss):
                step = step / 2
                continue
            response += np.outer(found.mean(axis=0) - miss - response @ step, step) / (step @ step)
            offset, miss = offset + step, found.mean(axis=0)
            step = -np.linalg.solve(response, miss)
        return self._estimate(offset) if np.linalg.norm(miss) < _CLOSE else None

    def _estimate(self, offset: Floats) -> Estimate | None:
        """One Newton step on. The steps' weak response to the parameters is what widens the errors."""
        base, units = self._first(offset, self.few), np.eye(len(offset))
        sizes = [0.5 if self._allows(self.theta(offset + unit / 2)) else -0.5 for unit in units]
        moved = np.array(
            [(self._first(offset + h * u, self.few) - base) / h for h, u in zip(sizes, units, strict=True)]
        )
        sound = np.isfinite(moved).all(axis=(0, 2))
        if not sound.any() or (newton_steps := self.newton_steps(offset, self.many)) is None:
            return None
        inverse = np.linalg.inv(moved[:, sound].mean(axis=1).T)
        spread, covariance = self.root @ inverse, np.zeros_like(self.optimum.curvature)
        covariance[np.ix_(self.optimum.moving, self.optimum.moving)] = (
            spread @ spread.T * (1 + 1 / len(newton_steps))
        )
        theta = self.theta(offset - inverse @ newton_steps.mean(axis=0))
        return Estimate(theta if self._allows(theta) else self.theta(offset), covariance)

    def _allows(self, theta: Floats) -> bool:
        inside = (self.likelihood.lower < theta) & (theta < self.likelihood.upper)
        return bool(inside[self.optimum.moving].all())

    def _first(self, offset: Floats, count: int) -> Floats:
        """The Newton steps of the first replicates at an offset. NaN for one that is lost."""
        theta, known = self.theta(offset), self._known.setdefault(offset.tobytes(), [])
        if not self._allows(theta):
            return np.full((count, len(offset)), np.nan)
        for first in progress.watched(range(len(known), count, _GROUP), "correcting"):
            known += threads.each(
                lambda number: self._newton_step(theta, number), range(first, first + _GROUP)
            )
        return np.array(known[:count])

    def _newton_step(self, theta: Floats, number: int) -> Floats:
        with np.errstate(all="ignore"):
            replicate = self._replicate(theta, np.random.default_rng(number))
        threads.stop_if_abandoned()
        evaluation = replicate.evaluate(self.optimum.theta, 2)
        if evaluation.value > -np.inf:
            return evaluation.score[self.optimum.moving] @ self.root
        return np.full(len(self.root), np.nan)

    def _replicate(self, theta: Floats, rng: np.random.Generator) -> FractionalLikelihood:
        spec, steps, size = self.likelihood.spec, self.likelihood.steps, len(self.likelihood.spec.states)
        counts = steps.counts
        firsts, starts = counts.cumsum() - counts, np.full((len(steps), size), np.nan)
        starts[firsts] = steps.before[firsts, :size]
        simulator, lasts = Simulator.over(spec, theta, steps, starts).cut(self._longest)
        path = simulator.follow(self._increments(simulator, lasts[firsts + counts - 1], rng))[0, lasts]
        before, after = steps.before.copy(), steps.after.copy()
        after[:, :size], before[1:, :size] = path, path[:-1]
        before[firsts] = steps.before[firsts]
        return self.likelihood.on(steps.moved(before, after))

    def _increments(self, simulator: Simulator, ends: Integers, rng: np.random.Generator) -> Floats:
        """Noise is drawn for a power of two of steps, so that a row more or less leaves it the same.

        Fractional noise is drawn afresh for each series: together for those of about one length.
        """
        rates, pieces = np.zeros(len(simulator.spec.noises)), []
        if all(self.likelihood.brownian):
            padded = replace(simulator, lengths=np.resize(simulator.lengths, _padded(len(simulator.lengths))))
            return padded.increments(1, self._parts, rates, rng)[:, : len(simulator.lengths)]
        if self.likelihood.steps.timeline:
            series = (replace(simulator, lengths=each) for each in np.split(simulator.lengths, ends[:-1] + 1))
            return np.concatenate([each.increments(1, self._parts, rates, rng) for each in series], axis=1)
        for block in self.likelihood.steps.blocks:
            for length, group in groupby(block.counts.tolist(), _padded):
                counts = np.array(list(group))
                padded = replace(simulator, lengths=np.full(length, block.step))
                increments = padded.increments(len(counts), self._parts, rates, rng)
                pieces.append(increments[np.arange(length) < counts[:, None]])
        return np.concatenate(pieces)[None]


def _padded(count: int) -> int:
    return 1 << (count - 1).bit_length()

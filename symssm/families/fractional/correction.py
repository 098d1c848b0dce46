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
from symssm.families.fractional.semiseparable import Timeline
from symssm.families.fractional.simulation import Simulator
from symssm.inference.indirect import matched
from symssm.inference.objective import Estimate, Evaluation, Optimum
from symssm.inference.optimise import optimise
from symssm.inference.uncertainty import covariance
from symssm.support import threads
from symssm.support.arrays import Floats

_MATTERS = 0.5  # a bias, in standard errors: it takes a 95% interval down to 92%
_WHOLE = 1.5  # the correction is phased in up to this bias, so that the estimates never jump
_WORTH = 0.21  # the least possible bias worth a simulation
_PILOT = 2**13  # steps in each short replicate of a long record
_DOUBT = 0.1  # standard errors that those replicates should leave
_PILOTS = 32  # such replicates
_UNCORRECTED = (
    "The step is coarse for this drift, which may bias the estimates, and no correction could be found. "
    "Treat the intervals as too narrow, or sample more often."
)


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
    replicate = Replicates(likelihood, optimum.theta).score
    return matched(likelihood, optimum, plain, replicate, _MATTERS, smooth=True)


def _scaled_bias(likelihood: FractionalLikelihood, optimum: Optimum) -> float:
    """About the most that a long record's bias can be, from short replicates with longer steps.

    To measure a bias of half a standard error takes dozens of whole replicates. But in those units it grows
    as the root of the steps' number, and at least as their length to the power 1 + 2H, or 2 if that is less.
    """
    steps, power = (
        likelihood.steps.excerpts(_PILOT // 2, 2),
        1 + 2 * min(*likelihood.at(optimum.theta).hursts(), 0.5),
    )
    scale = _DOUBT * math.sqrt(_PILOTS)  # from the replicates' bias to the data's
    steps = steps.stretched((math.sqrt(len(likelihood.steps) / len(steps)) / scale) ** (1 / power))
    replicates, moving = (
        Replicates(likelihood.on(steps), optimum.theta),
        np.ix_(optimum.moving, optimum.moving),
    )
    found = threads.each(
        lambda k: replicates.at_maximum(optimum.theta, np.random.default_rng(k)), range(_PILOTS)
    )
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


class Replicates:
    """Data that share the real ones' starts, times and inputs, simulated on a finer grid."""

    def __init__(self, likelihood: FractionalLikelihood, maximum: Floats) -> None:
        self.likelihood, self.maximum, steps = likelihood, maximum, likelihood.steps
        self._parts = 16 if min(hurst_values(likelihood.spec, maximum)) < 0.3 else 8
        self._size, counts = len(likelihood.spec.states), steps.counts
        self._firsts, starts = counts.cumsum() - counts, np.full((len(steps), self._size), np.nan)
        starts[self._firsts] = steps.before[self._firsts, : self._size]
        simulator = Simulator.over(likelihood.spec, maximum, steps, starts)
        self._simulator, self._lasts = simulator.cut(None if steps.timeline else math.inf)
        edges, lengths = (
            np.append(0, self._lasts + 1)[np.append(self._firsts, len(steps))],
            self._simulator.lengths,
        )
        self._blocks, self._timeline = [(block.counts, block.step) for block in steps.blocks], None
        if steps.timeline and self._simulator.even:  # as a grid with gaps is, once they are cut
            self._blocks = [(np.diff(edges), lengths[0])]
        elif steps.timeline and not all(likelihood.brownian):
            self._timeline = Timeline.drawn(
                (lengths / self._parts).repeat(self._parts), edges[:-1] * self._parts
            )

    def score(self, theta: Floats, rng: np.random.Generator) -> Floats:
        found = self.at_maximum(theta, rng)
        return found.score if found.value > -np.inf else np.full(len(theta), np.nan)

    def at_maximum(self, theta: Floats, rng: np.random.Generator) -> Evaluation:
        """The likelihood of a replicate made at theta, evaluated at the real data's maximum."""
        steps, simulator = self.likelihood.steps, replace(self._simulator, theta=theta)
        with np.errstate(all="ignore"):
            path = simulator.follow(self._increments(simulator, rng))[0, self._lasts]
        before, after = steps.before.copy(), steps.after.copy()
        after[:, : self._size], before[1:, : self._size] = path, path[:-1]
        before[self._firsts] = steps.before[self._firsts]
        return self.likelihood.on(steps.moved(before, after)).evaluate(self.maximum, 1)

    def _increments(self, simulator: Simulator, rng: np.random.Generator) -> Floats:
        """Noise is drawn for a power of two of steps, so that a row more or less leaves it the same.

        Fractional noise is drawn afresh for each series: together for those of about one length.
        """
        rates, pieces = np.zeros(self._size), []
        if all(self.likelihood.brownian):
            padded = replace(simulator, lengths=np.resize(simulator.lengths, _padded(len(simulator.lengths))))
            return padded.increments(1, self._parts, rates, rng)[:, : len(simulator.lengths)]
        if line := self._timeline:
            normals, hursts = (
                rng.standard_normal((len(line), self._size)),
                hurst_values(simulator.spec, simulator.theta),
            )
            noises = [line.deviations(hurst, 0, normals[None, :, i]) for i, hurst in enumerate(hursts)]
            return np.stack(noises, axis=2).reshape(1, -1, self._parts, self._size)
        for every, step in self._blocks:
            for length, group in groupby(every.tolist(), _padded):
                counts = np.array(list(group))
                padded = replace(simulator, lengths=np.full(length, step))
                increments = padded.increments(len(counts), self._parts, rates, rng)
                pieces.append(increments[np.arange(length) < counts[:, None]])
        return np.concatenate(pieces)[None]


def _padded(count: int) -> int:
    return 1 << (count - 1).bit_length()

"""A test of whether the states are really seen exactly, since a fit that wrongly assumes so misjudges H.

An independent error in each level adds a constant, the nugget, to the variogram at every lag. Averaging
over a window takes nearly a constant from it. So one likelihood-ratio test of a nugget with either sign
finds both, and its sign tells them apart.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from statistics import NormalDist

import numpy as np

from symssm.families.fractional.coefficients import hurst_parameters
from symssm.families.fractional.likelihood import FractionalLikelihood
from symssm.inference.objective import INVALID, Evaluation, Objective
from symssm.inference.optimise import optimise
from symssm.support.arrays import Floats

# The chances of a warning on a true model. Noise takes the larger share, since it is much harder to see.
NOISE_LEVEL, AVERAGING_LEVEL = 0.025, 0.005
_FEWEST = 50  # steps, below which the ratio is far from its limiting law
_ALLOWANCE = 0.8  # standard errors by which the cheap score statistic may fall short of the ratio's root
_TAIL = 0.05  # times 1/2 - H: by so much a nugget understates H, to within 0.005, if the window is one step
_NUDGE = 1e-3  # for differences in the nugget
_MOST_STEPS = 30  # of the optimiser, which needs more only where H and the nugget run off together


class WithNugget(Objective):
    """The likelihood with one noise's nugget as a last parameter."""

    def __init__(self, likelihood: FractionalLikelihood, noise: int) -> None:
        bounds = np.append(likelihood.lower, -0.5), np.append(likelihood.upper, np.inf)
        super().__init__((*likelihood.names, "(nugget)"), *bounds, likelihood.fixed)
        self.likelihood, self.noise, self.nobs, self.resolution = likelihood, noise, likelihood.nobs, 0.01

    def evaluate(self, theta: Floats, order: int) -> Evaluation:
        def at(change: float) -> Evaluation:
            return self.likelihood.with_nugget(self.noise, theta[-1] + change).evaluate(theta[:-1], order)

        if order == 0:
            return at(0)
        h = _NUDGE * (1 + 2 * theta[-1])
        low, middle, high = map(at, (-h, 0, h))
        if min(low.value, middle.value, high.value) == -np.inf:
            return INVALID
        crossed, bend = (low.score - high.score) / (2 * h), (2 * middle.value - low.value - high.value) / h**2
        curvature = np.block([[middle.curvature, crossed[:, None]], [crossed, bend]])
        return Evaluation(
            middle.value, np.append(middle.score, (high.value - low.value) / (2 * h)), curvature
        )

    def guesses(self, known: Mapping[str, float]) -> Iterator[Floats]:
        return iter(())


def measurement_warnings(likelihood: FractionalLikelihood, theta: Floats) -> list[str]:
    """Each fractional noise is tested, at an equal share of the level."""
    noises = [i for i, brownian in enumerate(likelihood.brownian) if not brownian]
    if not noises or len(likelihood.steps) < _FEWEST or likelihood.method not in ("exact", "linearised"):
        return []
    limits = [-NormalDist().inv_cdf(level / len(noises)) for level in (AVERAGING_LEVEL, NOISE_LEVEL)]
    found = ((noise, _significant(likelihood, theta, noise, limits)) for noise in noises)
    return [_warning(likelihood, noise, theta, *test) for noise, test in found if test]


def _significant(
    likelihood: FractionalLikelihood, theta: Floats, noise: int, limits: list[float]
) -> tuple[Floats, float] | None:
    """The maximum with a nugget, and what it gains, if the ratio's root passes the limit for its sign."""
    wider, start = WithNugget(likelihood, noise), np.append(theta, 0.0)
    first = wider.evaluate(start, 2)
    moving = np.flatnonzero(wider.free & (wider.lower < start) & (start < wider.upper))
    step = first.newton_step(moving)
    if step is None or 0 <= step @ first.score[moving] < (limits[int(step[-1] > 0)] - _ALLOWANCE) ** 2:
        return None
    plain = optimise(likelihood, theta, near=True)  # theta may be a posterior's mode
    best = optimise(wider, np.append(plain.theta, 0.0), near=True, steps=_MOST_STEPS)
    gain = best.value - plain.value
    return (best.theta, gain) if 2 * gain > limits[int(best.theta[-1] > 0)] ** 2 else None


def _warning(likelihood: FractionalLikelihood, noise: int, theta: Floats, best: Floats, gain: float) -> str:
    spec, index = likelihood.spec, hurst_parameters(likelihood.spec)[noise]
    own = [state.name for state in spec.states if spec.noises[noise] in dict(state.noise)]
    state, step = own[0], float(np.median(likelihood.steps.lengths))
    name = f"{state}_seen"
    if best[-1] > 0:
        cause, line = "measurement noise", f"`{name} ~ Normal({state}, {state}_noise)`"
    else:
        cause = "averaging over time"
        line = (
            f'`{name} = average({state}, {step:.6g})`, with your own width and the key observed = ["{name}"]'
        )
    chance = max(NormalDist().cdf(-math.sqrt(2 * gain)), 1e-16)
    text = (
        f"The data look as if {state} is seen through {cause} (p = {chance:.1g}). Allowing for that raises "
        f"the log-likelihood by {gain:.1f}"
    )
    if index is not None and likelihood.free[index]:
        moved = best[index] + _TAIL * (0.5 - best[index]) * (best[-1] < 0)
        text += f" and moves {spec.names[index]} from {theta[index]:.3f} to about {moved:.2f}"
    if likelihood.at(theta).module.GAUSSIAN:
        return f"{text}. To do so, add the line {line}, and fit with columns={{'{name}': '{state}'}}."
    return (
        f"{text}. Only a linear model can allow for it, with the line {line}. Keeping every fourth row or "
        "fewer lessens the bias."
    )

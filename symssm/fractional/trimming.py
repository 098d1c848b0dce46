"""An estimate from the steps that start clear of any zero of sigma, near which no rule is accurate.

Under Brownian noise a step depends on the past only through its start. So the steps chosen by their
starts have a likelihood of their own, and leaving out the others costs precision but adds no bias.
"""

from dataclasses import replace

import numpy as np

from symssm.arrays import Flags, Floats
from symssm.fractional.likelihood import FractionalLikelihood
from symssm.fractional.simulation import Course
from symssm.inference.peak import Peak

_SUDDEN = 1.5  # a change of log sigma within one step that shows a zero nearby
_STEEP = 0.3  # the same, for one sd of noise: under a square root, the zero is then 3.3 sd away
_FEWEST = 0.15  # the share of the steps that must remain


def nears_a_zero(likelihood: FractionalLikelihood, theta: Floats) -> bool:
    at, steps = likelihood.at(theta), likelihood.steps
    if not all(likelihood.brownian) or at.module.AFFINE:
        return False
    return bool(
        abs(np.log(at.values("volume", steps.after) / at.values("volume", steps.before))).max() > _SUDDEN
    )


def trimmed(likelihood: FractionalLikelihood, theta: Floats) -> tuple[Peak, int] | None:
    """The maximum for the clear steps, which are chosen again by that estimate, and how many are left out."""
    for last in False, False, True:
        clear = np.flatnonzero(_is_clear(likelihood, theta))
        if len(clear) < _FEWEST * len(likelihood.steps):
            return None
        alone = np.ones(len(clear), dtype=int)
        peak = likelihood.on(likelihood.steps.grouped(clear, alone, alone * 1.0)).maximum({}, restarts=last)
        theta = peak.theta
    return (peak, len(likelihood.steps) - len(clear)) if peak.converged else None


def _is_clear(likelihood: FractionalLikelihood, theta: Floats) -> Flags:
    """It is judged from the change of sigma under a thousandth of each noise's sd."""
    at, steps, size = likelihood.at(theta), likelihood.steps, len(likelihood.spec.states)
    course = Course.over(likelihood.spec, theta, steps, steps.before[:, :size])
    kicks = 1e-3 * np.sqrt(course.lengths)[:, None, None] * np.eye(size)[:, None, None]
    moved = replace(course, lengths=0 * course.lengths).follow(kicks, together=True)
    ratios = np.array([at.values("volume", each)[0] for each in moved]) / at.values("volume", steps.before)
    return np.linalg.norm(np.log(ratios), axis=0) < 1e-3 * _STEEP

"""The settled Kalman-Bucy filter of a model with integrated outputs, with derivatives."""

from typing import NamedTuple

import numpy as np

from symssm.compiled.matrix import Matrix
from symssm.compiled.tracing import traced
from symssm.families.linear.basis import Unsettled
from symssm.families.linear.doubling import radius, riccati
from symssm.families.linear.system import Coefficients, System
from symssm.support.arrays import Floats


class Part(NamedTuple):
    jets: Floats

    @property
    def value(self) -> Floats:
        return self.jets[:, :, 0, 0]

    @property
    def slopes(self) -> Floats:
        """The first derivatives, with the parameter first."""
        return self.jets[:, :, 0, 1:].transpose(2, 0, 1)


class KalmanBucy(NamedTuple):
    """dm = (drift m + forcing) dt + gain (dY - (design m + offset) dt), for the hidden states."""

    drift: Part  # -a
    forcing: Part
    design: Part  # c
    offset: Part
    noise: Part  # Sigma
    cov: Part  # gamma
    gain: Part
    closed: Part  # -alpha


def has_paper_form(system: System) -> bool:
    """Whether there are hidden states, no inputs, and outputs that are all integrated."""
    return bool(system.integrates.min() >= 0 and system.hidden.any()) and not system.spec.inputs


def kalman_bucy(system: System, found: Coefficients) -> KalmanBucy:
    """Raises Unsettled if there is none."""
    *parts, settles = _settled(found.drift, found.diffusion, outputs=tuple(system.integrates.tolist()))
    if not settles.item():
        raise Unsettled
    return KalmanBucy(*map(Part, parts))


@traced
def _settled(drift: Matrix, diffusion: Matrix, outputs: tuple[int, ...]) -> list[Matrix]:
    hidden = [state for state in range(len(drift) - 1) if state not in outputs]
    forcing, offset = drift[hidden, -1:], drift[list(outputs), -1:]
    drift, design = drift[np.ix_(hidden, hidden)], drift[np.ix_(outputs, hidden)]
    noise, shared = diffusion[np.ix_(outputs, outputs)], diffusion[np.ix_(hidden, outputs)]
    precision = noise.inverse()[0]
    regression = shared @ precision
    cov, settles = _continuous_riccati(
        drift - regression @ design,
        design.T @ precision @ design,
        diffusion[np.ix_(hidden, hidden)] - regression @ shared.T,
    )
    gain = cov @ design.T @ precision + regression
    return [drift, forcing, design, offset, noise, cov, gain, drift - gain @ design, settles]


def _continuous_riccati(drift: Matrix, precision: Matrix, noise: Matrix) -> list[Matrix]:
    """The maximal solution of drift P + P drift' - P precision P + noise = 0, by a Cayley transform."""
    rate, one = 2 * (radius(drift) + noise.dot(precision).magnitude(0.5)), drift.identity()
    shifted = drift - rate * one
    inverse = shifted.T.inverse()[0]
    factor = 2 * rate * (shifted + noise @ inverse @ precision).inverse()[0]
    return riccati(factor + one, inverse @ precision @ factor, factor @ noise @ inverse)

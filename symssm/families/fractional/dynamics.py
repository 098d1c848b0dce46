"""How a fractional model's mean responds to the parameters that shift it."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from symssm.families.fractional.coefficients import places
from symssm.inference.restriction import Dynamics, half_log_det, response
from symssm.support.arrays import Floats

if TYPE_CHECKING:
    from symssm.families.fractional.likelihood import FractionalLikelihood

POINTS = 2000  # of the path, over which slopes are averaged
ONE_SIGNED = 0.5  # the share of a slope's mean square that its mean must hold


class FractionalDynamics(Dynamics):
    """The model, linearised along its path.

    A state's mean is set by the parameter whose push on its drift is most nearly constant. A drift
    with only one parameter has no such freedom, unless that push is exactly constant.
    """

    def __init__(self, likelihood: FractionalLikelihood, theta: Floats) -> None:
        super().__init__(likelihood.data)
        self.likelihood, self.size = likelihood, len(likelihood.spec.states)
        self.points = likelihood.steps.after[:: 1 + len(likelihood.steps) // POINTS]
        self.means = self.integrated = np.zeros(len(theta), dtype=bool)
        at = likelihood.at(theta, 1)
        in_noise = places(at.module, sum(at.module.IN_SCALE, at.module.IN_SHAPE))
        for drift in at.at("drift", self.points):
            if own := [i - 1 for i in drift.variables if i - 1 not in in_noise]:
                pushes = drift.slopes(own)
                shares = pushes.mean(axis=1) ** 2 / np.maximum(np.square(pushes).mean(axis=1), 1e-300)
                if shares.max() > (ONE_SIGNED if len(own) > 1 else 1 - 1e-9):
                    self.means[own[shares.argmax()]] = True

    def drift(self, theta: Floats) -> Floats:
        matrix = np.zeros((self.size, self.size))
        for place, slope in self.likelihood.at(theta).slopes(self.points).items():
            matrix[place] = slope.value.mean()
        return matrix

    def log_response(self, theta: Floats) -> float:
        at, own = self.likelihood.at(theta, 1), np.flatnonzero(self.means).tolist()
        forcing = np.array([drift.slopes(own).mean(axis=1) for drift in at.at("drift", self.points)])
        moves = response(self.drift(theta), np.full(self.size, 1 / self.span), forcing)
        volume = np.log(abs(at.values("volume", self.points)[0])).mean()  # back from Lamperti coordinates
        return half_log_det(moves.T @ moves) + float(volume) * len(own) / self.size

"""The parameters that only shift the effects' laws, which the restricted likelihood (REML) integrates out."""

from __future__ import annotations

import numpy as np

from symssm.families.population.likelihood import PopulationLikelihood
from symssm.inference.restriction import Dynamics, half_log_det
from symssm.support.arrays import Floats


class EffectMeans(Dynamics):
    """With few series, the sds are too small by the degrees of freedom that these parameters take."""

    def __init__(self, likelihood: PopulationLikelihood) -> None:
        super().__init__(likelihood.data)
        self.likelihood, laws = likelihood, likelihood.model.laws
        effects = set(laws.names[len(laws.spec.names) :])
        slopes = [(laws.names[i], node) for mean in laws.means for i, node in mean.slopes.items()]
        scales = {name for sd in laws.sds for name in sd.node.names()}
        others = {
            name for name, node in slopes if effects.intersection(node.names())
        }  # they correlate effects
        shifts = {name for name, _ in slopes} - scales - others - set(likelihood.model.spec.names)
        self.means, noises = np.zeros((2, len(likelihood.names)), dtype=bool)
        self.means[likelihood.places] = [name in shifts for name in laws.spec.names]
        noises[likelihood.places] = [name in scales for name in laws.spec.names]
        self.means = self.integrated = self.means & likelihood.free
        self.noises = tuple(np.flatnonzero(noises & likelihood.free).tolist())

    def drift(self, theta: Floats) -> Floats:
        """Each series has its own, so no rate can be blamed for a loose estimate."""
        return np.zeros((1, 1))

    def log_response(self, theta: Floats) -> float:
        own, series = self.likelihood, np.arange(self.likelihood.count)
        drawn = own.joint(theta).drawn(series, np.zeros((own.size, own.count, 1)), (), 1)
        slopes = np.zeros((own.size, own.count, len(theta)))
        for table, mean in zip(slopes, drawn.means, strict=True):
            for i, slope in mean.slopes.items():
                table[series, own.places[:, i]] = np.ravel(slope)
        design = slopes.reshape(-1, len(theta))[:, self.means]
        return half_log_det(design.T @ design)

"""How a linear model's mean responds to the parameters that only shift it."""

import numpy as np

from symssm.data.dataset import Dataset
from symssm.families.linear.system import System
from symssm.inference.restriction import Dynamics, half_log_det, response
from symssm.support.arrays import Flags, Floats


def dynamics(system: System, data: Dataset, free: Flags, theta: Floats) -> Dynamics:
    found = system.coefficients(np.where(free, system.anywhere, theta), 0)
    noiseless = not (found.diffusion.any() or found.start_cov.any())
    return (Regression if noiseless else LinearDynamics)(system, data, free, theta)


class LinearDynamics(Dynamics):
    """X'X comes from the transfer function, at the rate at which each input varies, and needs no filter."""

    def __init__(self, system: System, data: Dataset, free: Flags, theta: Floats) -> None:
        super().__init__(data)
        self.system, self.data = system, data
        self.means = self.integrated = free & (np.array(system.module.ROLES, str) == "location")
        self._inputs = self._input_moments(theta) if self.means.any() and system.module.STEADY else None

    def drift(self, theta: Floats) -> Floats:
        size = self.system.size
        return self.system.coefficients(theta, 0).drift[:size, :size, 0, 0]

    def log_response(self, theta: Floats) -> float:
        found, size = self.system.coefficients(theta, 1), self.system.size
        levels, spread, rates = self._inputs or self._input_moments(theta)
        columns, own = slice(size, size + len(levels)), 1 + np.flatnonzero(self.means)
        drift, design = found.drift[:size, :size, 0, 0], found.design[:, :size, 0, 0]
        forcing, offset = found.drift[:size, columns, 0][..., own], found.design[:, columns, 0][..., own]
        # A state that starts stationary has had for ever to follow the inputs' levels.
        steady = response(drift, ~self.system.stationary / self.span, levels @ forcing)
        level, start = design @ steady + levels @ offset, levels @ found.start_mean[:, :, 0][..., own]
        gram = level.T @ level + start.T @ start
        if len(rates):
            each = enumerate(rates, 1)
            moves = [
                design @ response(drift, np.full(size, s), forcing[:, c]) + offset[:, c] for c, s in each
            ]
            gram += np.einsum("cd,coi,doj->ij", spread, moves, moves)
        return half_log_det(gram)

    def _input_moments(self, theta: Floats) -> tuple[Floats, Floats, Floats]:
        """The means of 1 and the channels, and the channels' covariance and rates of variation."""
        if not self.system.module.CHANNELS:
            return np.ones(1), np.empty((0, 0)), np.empty(0)
        channels = self.system.channels(theta, self.data.inputs)
        centred = channels - (levels := channels.mean(axis=0))
        changes = abs(np.diff(channels, axis=0)).mean(axis=0) / self.step
        rates = changes / np.maximum(abs(centred).mean(axis=0), 1e-300) + 1 / self.span
        return np.append(1.0, levels), centred.T @ centred / len(centred), rates


class Regression(LinearDynamics):
    """With no noise in the states, every parameter outside the errors sets the mean alone.

    J is then X'X over the errors' variance, so the restriction needs neither of them.
    """

    def __init__(self, system: System, data: Dataset, free: Flags, theta: Floats) -> None:
        super().__init__(system, data, np.zeros_like(free), theta)
        here = self._log_sd(theta)
        others = theta + np.diag(np.where(theta == 0, 1.0, theta))
        self.means = free & np.array([self._log_sd(other) == here for other in others], dtype=bool)

    def log_response(self, theta: Floats) -> float:
        return float(self.means.sum() * self._log_sd(theta))

    def _log_sd(self, theta: Floats) -> float:
        variances = self.system.errors(theta, self.data.inputs).diagonal(0, 1, 2)
        with np.errstate(all="ignore"):
            return float(np.log(variances).mean() / 2)

"""What a declared start implies about the first row of each series."""

import numpy as np

from symssm.arrays import Floats
from symssm.data.dataset import Dataset
from symssm.errors import DataError, ModelError
from symssm.linear.system import System


class Opening:
    """The start gives `known` outputs exactly, and can fit `fragile` ones exactly as their noise vanishes."""

    def __init__(self, system: System, data: Dataset) -> None:
        self.system, self.data, spec = system, data, system.spec
        self.known = np.zeros(len(spec.outputs), dtype=bool)
        self.fragile: list[int] = []
        if not spec.starts:
            return
        lower, upper = np.array([(each.min, each.max) for each in spec.free]).reshape(-1, 2).T
        free = np.array([name not in system.fixed for name in spec.names], dtype=bool)
        fixed = np.array([system.fixed.get(name, 0.0) for name in spec.names])
        anywhere = np.where(free, system.anywhere, fixed)
        mean, slopes, variance = self._law(anywhere)
        least = self._law(np.where(free, np.clip(1e-30 * anywhere, lower, upper), fixed))[2]
        firsts = data.values[data.edges[:-1]]
        declared = ~(system.module.SEES[:, : system.size] * (system.kinds != "normal")).any(axis=1)
        declared &= ~np.isnan(firsts).all(axis=0)
        adjustable = np.count_nonzero(slopes[:, free], axis=1) > 0
        self.known = declared & (variance == 0)
        highest, lowest = np.fmax.reduce(firsts), np.fmin.reduce(firsts)
        fragile = (
            declared & (least <= 1e-20 * variance) & (highest == lowest) & (adjustable | (mean == lowest))
        )
        for output in np.flatnonzero(self.known).tolist():
            name, scale = spec.outputs[output].name, np.nanmax(abs(data.values[:, output]))
            if adjustable[output]:
                raise ModelError(self._no_maximum(output))
            if max(highest[output] - mean[output], mean[output] - lowest[output]) > 1e-6 * scale:
                raise DataError(
                    f"The model starts {name} at exactly {mean[output]:g}, but the data start elsewhere. "
                    "Correct the start, or declare it ~ Diffuse."
                )
        self.fragile = np.flatnonzero(fragile & ~self.known).tolist()

    def objection(self, theta: Floats) -> str | None:
        """Why a point is no estimate: it is on its way to fitting the first row exactly."""
        for output in self.fragile:
            values = self.data.values[:1000, output]
            if self._law(theta)[2][output] < 1e-6 * np.mean(np.diff(values[values == values]) ** 2):
                return self._no_maximum(output)
        return None

    def cautions(self) -> list[str]:
        return [f"This is a local maximum. {self._no_maximum(output)}" for output in self.fragile]

    def _no_maximum(self, output: int) -> str:
        spec = self.system.spec
        state = spec.states[int(self.system.module.SEES[output, : self.system.size].argmax())].name
        return (
            f"The likelihood has no maximum: the start can fit the first value of "
            f"{spec.outputs[output].name} exactly while its noise tends to zero. "
            f"Declare {state}(0) ~ Diffuse instead."
        )

    def _law(self, theta: Floats) -> tuple[Floats, Floats, Floats]:
        """The mean of the first row, its slopes and its variance, as far as the start is declared."""
        module, size = self.system.module, self.system.size
        found = self.system.coefficients(theta, 1)
        channels = np.zeros((module.CHANNELS, 1, *found.errors.shape[2:]))
        if self.system.spec.inputs:
            module.varying(theta, self.data.inputs[:1].copy(), 0, 0, channels, found.errors)
        drive, sees = np.append(1.0, channels[:, 0, 0, 0]), found.design[:, :size, 0, 0]
        mean = sees @ (drive @ found.start_mean[:, :, 0]) + drive @ found.design[:, size:, 0]
        variance = (sees @ found.start_cov[:, :, 0, 0] @ sees.T + found.errors[:, :, 0, 0]).diagonal()
        return mean[:, 0], mean[:, 1:], variance

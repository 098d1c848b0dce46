"""The log-density of each series' data together with its effects, at fixed parameters."""

from __future__ import annotations

import bisect
import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from symssm.families.population.effects import HALF_LOG_2PI, Drawn, Jet, Laws, chain, log_density, summed
from symssm.likelihood import Likelihood
from symssm.support.arrays import Floats, Integers


@dataclass(frozen=True)
class Joint:
    """Its methods take the numbers of some series, and nodes by effect, series and node.

    Beyond their `count` the numbers stand for the same series again, at other parameters.
    """

    laws: Laws
    conditional: Likelihood  # of the data given the effects
    passed: Sequence[int]  # where its parameters stand among the laws' names
    covariates: Mapping[str, Floats]  # by series
    theta: Floats  # by parameter and series, or with one column for all of them
    moving: Sequence[int]  # the parameters that have derivatives
    count: int

    def drawn(self, series: Integers, places: Floats, centred: Sequence[bool] = (), order: int = 0) -> Drawn:
        return self._drawn(series, [*map(Jet, places)], centred, order, self.moving if order else ())

    def thetas(self, drawn: Drawn, shape: tuple[int, ...]) -> Floats:
        """The conditional model's parameters, by series and node."""
        table = np.empty((len(self.conditional.names), *shape))
        for row, jet in zip(table, self._passed(drawn), strict=True):
            row[:] = jet.value
        return table.transpose(1, 2, 0)

    def log(self, series: Integers, places: Floats, centred: Sequence[bool] = (), order: int = 0) -> Jet:
        """With its derivatives in the parameters. It is -inf where the effects allow no such data."""
        drawn = self.drawn(series, places, centred, order)
        inner, effects = self._passed(drawn), self._effects
        # One set of derivatives serves for every choice of centred effects, as each set is compiled.
        among = [i for i, jet in enumerate(inner[: effects.start]) if jet.slopes]
        among += effects if any(inner[i].slopes for i in effects) else ()
        found = self.conditional.logliks(
            self.thetas(drawn, places.shape[1:]), series % self.count, order, among
        )
        slopes = {i: found.scores[..., k] for k, i in enumerate(among)}
        pairs = itertools.combinations_with_replacement(enumerate(among), 2)
        bends = {(i, j): -found.curvatures[..., k, m] for (m, j), (k, i) in pairs}
        total = summed([log_density(drawn, centred, order), chain(Jet(found.values, slopes, bends), inner)])
        return total._replace(value=np.fmax(total.value, -np.inf))

    def scoring(self, series: Integers, z: Floats) -> tuple[Floats, Floats, Floats]:
        """At one z for each series: the log, its gradient in z, and a positive stand-in for its curvature."""
        size = z.shape[1]
        drawn = self._drawn(series, [Jet(z[:, j, None], {j: 1.0}) for j in range(size)], (), 1, ())
        found = self.conditional.logliks(
            self.thetas(drawn, (len(z), 1)), series % self.count, 1, self._effects
        )
        jacobian = np.zeros((len(z), size, size))
        for i, jet in enumerate(self._passed(drawn)[self._effects.start :]):
            for j, slope in jet.slopes.items():
                jacobian[:, i, j : j + 1] = slope
        precision = jacobian.mT @ found.curvatures[:, 0] @ jacobian + np.eye(size)
        value = found.values[:, 0] - np.vecdot(z, z) / 2 - size * HALF_LOG_2PI
        valid = np.isfinite(value + precision.sum(axis=(1, 2)))
        precision[~valid] = np.eye(size)
        return np.where(valid, value, -np.inf), (found.scores @ jacobian)[:, 0] - z, _definite(precision)

    def _drawn(
        self, series: Integers, places: list[Jet], centred: Sequence[bool], order: int, moving: Sequence[int]
    ) -> Drawn:
        theta = self.theta[:, 0] if self.theta.shape[1] == 1 else self.theta[:, series, None]
        parameters = [Jet(x, {i: 1.0} if i in moving else {}) for i, x in enumerate(theta)]
        covariates = {name: column[series % self.count, None] for name, column in self.covariates.items()}
        return self.laws.drawn(parameters, covariates, places, centred, order)

    def _passed(self, drawn: Drawn) -> list[Jet]:
        return [drawn.arguments[i] for i in self.passed]

    @property
    def _effects(self) -> range:
        """Those that the conditional model holds, which are its last parameters."""
        return range(bisect.bisect_left(self.passed, len(self.theta)), len(self.passed))


def _definite(precisions: Floats) -> Floats:
    """At absurd parameters an information may lose entries to underflow. Only its diagonal is then kept."""
    try:
        np.linalg.cholesky(precisions)
    except np.linalg.LinAlgError:
        sizes = np.linalg.eigvalsh(precisions)
        lost = sizes[:, 0] < 1e-12 * sizes[:, -1]
        precisions[lost] = np.eye(sizes.shape[1]) * np.maximum(precisions[lost], 1)
    return precisions

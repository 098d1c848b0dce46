"""One output's residuals against what white, normal noise would give."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy.special import betaincinv, ndtri

from symssm.plots.marks import BAND, COLUMNS, DATA, MODEL, WARNING, dress
from symssm.results.diagnostics import Sample
from symssm.results.states import innovations
from symssm.support.errors import DataError

if TYPE_CHECKING:
    from symssm.fit import Fit


class Residuals:
    def __init__(self, fit: Fit, output: int) -> None:
        self.name = fit.model.outputs[output]
        errors = innovations(fit, fit.optimum.theta)[:, output]
        count = int(np.count_nonzero(errors == errors))
        if count < 8:
            raise DataError(f"{self.name} has too few residuals to plot.")
        self.sample = Sample(errors, fit.likelihood.data.series, min(40, count // 4))
        self.z = errors[self.sample.rows]

    def panels(self) -> list[Callable[[Any], None]]:
        return [self._correlations, self._quantiles, self._periodogram]

    def _correlations(self, axes: Any) -> None:
        z, lags = self.z, np.arange(1, self.sample.lags + 1)
        pairs = np.maximum(self.sample.products(np.ones(len(z))), 1)
        found, reach = self.sample.products(z) / pairs / np.mean(z * z), 1.96 / np.sqrt(pairs)
        edges = np.arange(len(lags) + 1) + 0.5
        axes.stairs(reach, edges, baseline=-reach, fill=True, color=BAND, alpha=0.6)
        axes.bar(lags, found, 0.6, color=np.where(abs(found) > reach, WARNING, DATA))
        axes.use_sticky_edges = False
        axes.locator_params("x", integer=True)
        dress(axes, f"{self.name}: residual autocorrelation", "lag in rows")

    def _quantiles(self, axes: Any) -> None:
        count = len(self.z)
        tail = np.geomspace(1, count / 2, 300).astype(int)
        ranks = np.unique(np.r_[tail, count + 1 - tail])
        expected = ndtri((ranks - 0.375) / (count + 0.25))
        limits = (ndtri(betaincinv(ranks, count + 1 - ranks, share)) for share in (0.025, 0.975))
        axes.fill_between(expected, *limits, color=BAND, alpha=0.6, linewidth=0)
        axes.plot(expected, expected, color=MODEL, linewidth=0.8)
        axes.plot(expected, np.sort(self.z)[ranks - 1], ".", color=DATA, markersize=3)
        dress(axes, "Q-Q", "normal quantile", "residual")

    def _periodogram(self, axes: Any) -> None:
        """The diagonal is taken out, since in a long record the band would be thinner than the line."""
        power = abs(np.fft.rfft(self.z)[1:]) ** 2
        shares = np.arange(1, len(power) + 1) / len(power)
        excess = power.cumsum() / power.sum() - shares
        reach, thin = 1.36 / np.sqrt(len(power)), 1 + len(power) // (4 * COLUMNS)
        axes.axhspan(-reach, reach, color=BAND, alpha=0.6, linewidth=0)
        axes.plot(np.r_[0, shares[::thin] / 2], np.r_[0, excess[::thin]], color=DATA, linewidth=1)
        axes.use_sticky_edges = False
        dress(axes, "cumulative periodogram", "cycles a row", "above the diagonal")

"""The likelihood of a run of regular rows under a filter with constant coefficients.

    error = direct z - design x,    x <- transition x + gain z

Here z holds a row's feeds and then the constant 1, and the errors are white. A start whose law is
not the settled one is a correction of low rank, so no row needs a filter that varies in time.
"""

from types import ModuleType
from typing import NamedTuple

import numpy as np
from scipy.linalg.lapack import dpotrf

from symssm.arrays import Floats
from symssm.compiled.algebra import Jets
from symssm.linear.basis import Basis, Unsettled
from symssm.linear.plan import Run
from symssm.linear.sweeps import sweep
from symssm.linear.transitions import limit, repeated


class Passage(NamedTuple):
    """What a run adds to the log-likelihood, and the law of x after it."""

    loglik: Jets
    information: Floats
    mean: Jets
    excess: Jets  # of the covariance, over the settled one


class SettledFilter:
    def __init__(
        self, module: ModuleType, transition: Jets, gain: Jets, design: Jets, direct: Jets, variance: Jets
    ) -> None:
        self.module, self.gain, self.design, self.direct = module, gain, design, direct
        self.basis = basis = Basis(transition)
        size, self.identity = len(transition), np.eye(len(transition))
        self.precision, self.logdet = variance.inverse()
        self.whiten, failed = dpotrf(self.precision.value)
        self.change, self.pull = transition - self.identity, design.T @ self.precision
        self.single = self.pull @ design
        _, gramian, stable = limit(self.change.T.array, self.single.array, np.ones(size, dtype=bool))
        if failed or not stable:
            raise Unsettled
        self.gramian = Jets(gramian)  # what an endless run tells about its start
        self.resting = (np.kron(self.identity, basis.rest)) @ basis.powers  # (I - transition)^-1
        self.state = (basis.powers @ gain[:, :-1]).reshape(size, -1)  # x, from the filters' states
        self.backward = self.pull @ direct[:, :-1] - transition.T @ self.gramian @ gain[:, :-1]
        weights = Jets.beside([-1.0 * design @ self.state, direct[:, :-1]])
        self.weights = self._for_kernel(weights).reshape(-1, weights.array.shape[1])
        used = weights.value.copy()
        used[:, size * module.FEEDS : basis.depth * module.FEEDS] = 0
        self.remainder = weights - used
        relative = np.einsum("ab,bcp,dc->adp", self.whiten, variance.slopes, self.whiten)
        self.spread_information = np.einsum("abp,abq->pq", relative, relative) / 2

    def across(self, run: Run, mean: Jets, excess: Jets) -> Passage:
        """Filter a run, from a state with this mean and this excess over the settled covariance."""
        module, outputs = self.module, len(self.design)
        level = np.append(run.centre, 1.0)[:, None]
        rest = self.resting @ (self.gain @ level)
        bias = self.direct @ level - self.design @ rest
        sums, past, end, future = sweep(
            module, run, self.basis, self.weights, self._for_kernel(bias)[:, :, 0]
        )

        lower = sums[module.SQUARES : module.SLOPES].reshape(outputs, outputs)
        crossed = self.remainder @ sums[: module.TOTALS].reshape(outputs, -1).T
        crossed += (bias - bias.value) @ sums[None, module.TOTALS : module.SQUARES]
        squares = self.precision.dot(2.0 * crossed + _mirrored(lower))
        slopes = _mirrored(sums[module.SLOPES :].reshape(module.P, module.P))
        if squares.array.shape[2] > 1:
            squares.array[0, 0, 1:, 1:] += 2 * slopes

        # A start that is off by d moves each error by -design transition^t d.
        first, last = self.state @ past.reshape(-1, 1), self.state @ end.reshape(-1, 1)
        constant = self.resting.T @ (self.pull @ bias)
        evidence = (
            self.basis.powers.T @ (self.backward @ future.T).reshape(-1, 1) + constant - self.gramian @ first
        )
        gramian, leap = self.gramian, None
        if run.count < self.basis.memory:
            change, gramian = map(Jets, repeated(self.change.T.array, self.single.array, run.count))
            leap = change.T + self.identity
            evidence += leap.T @ (self.gramian @ last - constant)
        offset = mean - rest - first
        surprise = evidence - gramian @ offset
        excess, logdet = (excess @ gramian + self.identity).solve(excess)
        correction = excess @ surprise
        squares += logdet - offset.dot(evidence + surprise) - surprise.dot(correction)

        loglik = -0.5 * (squares + run.count * self.logdet)
        information = self.spread_information * run.count + (slopes if len(self.spread_information) else 0)
        if leap is None:
            return Passage(loglik, information, rest + last, 0.0 * excess)
        return Passage(
            loglik, information, rest + last + leap @ (offset + correction), leap @ excess @ leap.T
        )

    def _for_kernel(self, weights: Jets) -> Floats:
        """The values, and then the whitened slopes in each parameter."""
        stack = weights.array[:, :, 0].transpose(2, 0, 1).copy()
        stack[1:] = self.whiten @ stack[1:]
        return stack


def _mirrored(lower: Floats) -> Floats:
    return lower + lower.T - np.diag(lower.diagonal())

"""The likelihood of a run of regular rows under a filter with constant coefficients.

A start whose covariance is not the settled one is a correction of low rank, so no row needs a filter
that varies in time.
"""

from types import ModuleType
from typing import NamedTuple

import numpy as np
from scipy.linalg.lapack import dpotrf

from symssm.arrays import Floats
from symssm.compiled.tracing import Matrix, traced
from symssm.linear.basis import Basis, Unsettled
from symssm.linear.plan import Run
from symssm.linear.sweeps import sweep
from symssm.linear.totals import Totals
from symssm.linear.transitions import limit, repeated


class Recursion(NamedTuple):
    """Jets for error = direct z - design x, and then x <- transition x + gain z.

    z holds a row's feeds and the constant 1. Once x has the covariance `cov`, the errors are white
    with the given variance.
    """

    transition: Floats
    gain: Floats
    design: Floats
    direct: Floats
    variance: Floats
    cov: Floats


class SettledFilter:
    def __init__(self, module: ModuleType, recursion: Recursion) -> None:
        self.module, self.recursion, self.basis = module, recursion, Basis(recursion.transition)
        weights, relative, self.change, self.single, self.still, *self.parts = _prepared(
            *recursion[:5], self.basis.powers
        )
        _, self.gramian, stable = limit(self.change, self.single, np.ones(len(self.change), dtype=bool))
        self.whiten, failed = dpotrf(self.parts[0][:, :, 0, 0])
        if failed or not stable:
            raise Unsettled
        self.weights, slopes = self._for_kernel(weights), relative[:, :, 0, 1:]
        self.spread_information = np.einsum("abp,baq->pq", slopes, slopes) / 2

    def across(self, run: Run, law: Floats, totals: Totals) -> Floats:
        """The state's covariance beside its mean after a run, from the same before it.

        The run adds to the totals as the general filter does.
        """
        module, recursion, outputs = self.module, self.recursion, self.module.OUTPUTS
        rest, bias = _level(self.still, recursion.design, recursion.direct, run.centre[:, None])
        sums, ends, slopes = sweep(module, run, self.basis, self.weights, self._for_kernel(bias))
        if run.count < self.basis.memory:
            change, seen = repeated(self.change, self.single, run.count)
        else:
            change, seen = -np.eye(len(self.change)), self.gramian
        moments = sums[: module.SLOPES].reshape(outputs, -1)
        loglik, law = _absorbed(
            law, *recursion[:2], recursion.cov, self.gramian, change, seen, rest, bias, moments, ends,
            np.full((1, 1), float(run.count)), self.basis.powers, *self.parts,
        )  # fmt: skip
        total, information, echoes = totals
        total += loglik
        if len(slopes):
            information[0, 0, 1:, 1:] += slopes + run.count * self.spread_information
            if total.shape[2] > 1:
                total[0, 0, 1:, 1:] -= slopes
            variances = recursion.variance[:, :, 0, 0].diagonal()[:, None]
            echoes[:, :, 0, 0] += sums[-echoes.size :].reshape(outputs, -1) / variances
        return law

    def _for_kernel(self, weights: Floats) -> Floats:
        """Rows of the values, and then of the slopes in each parameter, scaled to errors of unit variance."""
        stack = weights[:, :, 0].transpose(2, 0, 1).copy()
        stack[1:] = self.whiten @ stack[1:]
        return stack.reshape(-1, weights.shape[1])


@traced
def _prepared(
    transition: Matrix, gain: Matrix, design: Matrix, direct: Matrix, variance: Matrix, powers: Matrix
) -> list[Matrix]:
    """The errors' weights on the sweep's signals, and what every run will need."""
    precision, logdet = variance.inverse()
    change, pull = transition.T - transition.identity(), design.T @ precision
    resting = (-1.0 * change).inverse()[0]  # the sum of the transposed powers
    state = (powers @ gain[:, :-1]).reshape(len(transition), -1)  # x, from the states of the basis
    weights = (-1.0 * design @ state).beside(direct[:, :-1])
    # The kernel's errors take their values from the first copy of the basis, and from the feeds.
    first, plain = state.shape[1] // 3, weights - weights.value
    omitted = plain[:, :first].beside(weights[:, first : 3 * first]).beside(plain[:, 3 * first :])
    parts = precision, logdet, pull, pull @ direct[:, :-1], resting, state, omitted
    return [weights, precision.value @ variance, change, pull @ design, resting.T @ gain, *parts]


@traced
def _level(still: Matrix, design: Matrix, direct: Matrix, centre: Matrix) -> list[Matrix]:
    """The state and the error if the feeds stayed at their centre for ever."""
    rest = still @ centre
    return [rest, direct @ centre - design @ rest]


@traced
def _absorbed(
    law: Matrix,
    transition: Matrix,
    gain: Matrix,
    cov: Matrix,
    gramian: Matrix,
    change: Matrix,
    seen: Matrix,
    rest: Matrix,
    bias: Matrix,
    moments: Matrix,
    ends: Matrix,
    count: Matrix,
    powers: Matrix,
    *parts: Matrix,
) -> list[Matrix]:
    """A run's log-likelihood, but for the products of the errors' slopes, and the law after it.

    A start that is off by d moves the error on row t by -design transition**t d. The run's
    information about d is `seen`, and that of an endless run is `gramian`.
    """
    precision, logdet, pull, pulled, resting, state, omitted = parts
    size, signals, depth = len(cov), omitted.shape[1], len(ends) // 3
    products = moments[:, signals + 1 :].mirrored()
    squares = precision.dot(
        products + 2.0 * (omitted.beside(bias - bias.value) @ moments[:, : signals + 1].T)
    )

    first, last = state @ ends[:depth].reshape(-1, 1), state @ ends[depth : 2 * depth].reshape(-1, 1)
    backward = (pulled - transition.T @ gramian @ gain[:, :-1]) @ ends[2 * depth :].T
    steady, leap = resting @ (pull @ bias), change + cov.identity()
    evidence = (
        powers.T @ backward.reshape(-1, 1) + steady - gramian @ first + leap @ (gramian @ last - steady)
    )

    offset, excess = law[:, size:] - rest - first, law[:, :size] - cov
    surprise = evidence - seen @ offset
    excess, spread = (excess @ seen + cov.identity()).solve(excess)
    correction = excess @ surprise
    squares = squares + spread + count @ logdet - offset.dot(evidence + surprise) - surprise.dot(correction)
    return [
        -0.5 * squares,
        (cov + leap.T @ excess @ leap).beside(rest + last + leap.T @ (offset + correction)),
    ]

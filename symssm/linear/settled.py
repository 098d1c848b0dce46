"""The likelihood of a run of regular rows under a filter with constant coefficients.

    error = direct z - design x,    x <- transition x + gain z

Here z holds a row's feeds and then the constant 1, and the errors are white with a given variance.
A start whose covariance is not the settled one is a correction of low rank, so no row needs a filter
that varies in time. Every matrix is an array of jets.
"""

from types import ModuleType

import numpy as np

from symssm.arrays import Floats
from symssm.compiled.kernel import helper, kernel
from symssm.compiled.matrices import (
    add,
    beside,
    blank,
    block,
    cholesky,
    constant,
    inner,
    inverse,
    outer,
    plus,
    product,
    reshaped,
    scaled,
    shifted,
    solve,
    transposed,
)
from symssm.linear.basis import Basis, Unsettled
from symssm.linear.plan import Run
from symssm.linear.sweeps import sweep
from symssm.linear.transitions import limit, repeated

Matrices = tuple[Floats, ...]


class SettledFilter:
    def __init__(self, module: ModuleType, transition: Floats, *others: Floats) -> None:
        """The others are the gain, the design, the direct weights, the variance and the settled covariance."""
        self.module, self.basis = module, Basis(transition)
        stable, self.weights, self.levels, self.parts = _prepare(transition, *others, self.basis.powers)
        if not stable:
            raise Unsettled

    def across(self, run: Run, law: Floats, totals: Matrices) -> Floats:
        """The state's covariance beside its mean after a run, from the same before it.

        The run adds to the totals as the general filter does: log-likelihood, information and echoes.
        """
        rest, bias, for_kernel = _level(run.centre, *self.levels)
        sums = sweep(self.module, run, self.basis, self.weights, for_kernel)
        return _absorb(self.parts, rest, bias, *sums, run.count, run.count < self.basis.memory, law, totals)


@helper(compact=True)
def _whitened(weights: Floats, root: Floats) -> Floats:
    """Rows of the values, and then of the slopes in each parameter, scaled to errors of unit variance."""
    outputs = len(weights)
    out = np.zeros((weights.shape[3] * outputs, weights.shape[1]))
    for row in range(len(out)):
        p, j = divmod(row, outputs)
        for i in range(outputs):
            for column in range(out.shape[1]):
                out[row, column] += (root[i, j] if p else i == j) * weights[i, column, 0, p]
    return out


@kernel(compact=True)
def _prepare(
    transition: Floats,
    gain: Floats,
    design: Floats,
    direct: Floats,
    variance: Floats,
    cov: Floats,
    powers: Floats,
) -> tuple[bool, Floats, Matrices, Matrices]:
    size, outputs, feeds = len(transition), len(design), gain.shape[1] - 1
    precision, logdet = inverse(variance)
    plain, root = np.zeros((outputs, outputs)), np.zeros((outputs, outputs))
    for e in range(plain.size):
        plain.flat[e] = precision[e // outputs, e % outputs, 0, 0]
    cholesky(plain, root)
    change, pull = shifted(transposed(transition), -1.0), inner(design, precision)
    single = product(pull, design)
    _, gramian, stable = limit(
        change, single, np.ones(size, np.bool_)
    )  # what an endless run tells of its start
    resting = inverse(scaled(-1.0, change))[0]  # the sum of the transposed powers

    fed, passed = block(gain, 0, 0, size, feeds), block(direct, 0, 0, outputs, feeds)
    state = reshaped(product(powers, fed), size)  # x, from the states of the basis
    backward = plus(product(pull, passed), inner(transition, product(gramian, fed)), -1.0)
    weights = beside(scaled(-1.0, product(design, state)), passed)
    for_kernel = _whitened(weights, root)
    for j in range(outputs):  # the weights are left with what the kernel's errors omit
        for column in range(weights.shape[1]):
            if column < size * feeds or column >= state.shape[1]:
                weights[j, column, 0, 0] = 0
    parts = (
        precision,
        logdet,
        variance,
        cov,
        change,
        pull,
        single,
        gramian,
        resting,
        state,
        backward,
        weights,
        powers,
    )
    return stable, for_kernel, (inner(resting, gain), design, direct, root), parts


@kernel(compact=True)
def _level(centre: Floats, still: Floats, design: Floats, direct: Floats, root: Floats) -> Matrices:
    """The state and the error if the feeds stayed at their centre for ever."""
    level = constant(centre, 0, len(centre), 1, design)
    rest = product(still, level)
    bias = plus(product(direct, level), product(design, rest), -1.0)
    return rest, bias, _whitened(bias, root)


@helper(compact=True)
def _squares(sums: Floats, parts: Matrices, bias: Floats, count: int, totals: Matrices) -> Floats:
    """The weighted sum of squared errors, from a sweep's sums. It adds to the information and the echoes."""
    precision, variance, weights = parts[0], parts[2], parts[11]
    outputs, width, size = len(weights), weights.shape[1], totals[1].shape[2] - 1
    moments = outer(weights, constant(sums, 0, outputs, width, bias))
    for j in range(outputs):
        bias[j, 0, 0, 0] = 0
    add(moments, 1.0, product(bias, constant(sums, outputs * width, 1, outputs, bias)))
    first = outputs * (width + 1)
    add(
        moments, 1.0, constant(sums, first, outputs, outputs, bias)
    )  # the lower triangle, with half the diagonal
    for j in range(outputs):
        moments[j, j, 0, 0] -= sums[first + j * (outputs + 1)] / 2
    squares = scaled(2.0, product(reshaped(precision, 1), reshaped(moments, outputs**2)))

    first += outputs**2
    relative = blank(outputs, outputs, bias)  # the variance's slopes over the variance
    for e in range(outputs**2):
        for p in range(1, bias.shape[3]):
            for i in range(outputs):
                relative[e // outputs, e % outputs, 0, p] += (
                    precision[e // outputs, i, 0, 0] * variance[i, e % outputs, 0, p]
                )
    for p in range(1, bias.shape[3]):
        for q in range(1, p + 1):
            slopes = sums[first + (p - 1) * size + q - 1]
            if bias.shape[2] > 1:
                squares[0, 0, p, q] += 2 * slopes
            for e in range(outputs**2):
                slopes += (
                    count
                    / 2
                    * relative[e // outputs, e % outputs, 0, p]
                    * relative[e % outputs, e // outputs, 0, q]
                )
            totals[1][0, 0, p, q] += slopes
    echoes = totals[2]
    for e in range(echoes.size):
        j = e // echoes.shape[1]
        echoes[j, e % echoes.shape[1], 0, 0] += sums[first + size**2 + e] / variance[j, j, 0, 0]
    return squares


@kernel(compact=True)
def _absorb(
    parts: Matrices,
    rest: Floats,
    bias: Floats,
    sums: Floats,
    ends: Floats,
    count: int,
    short: bool,
    law: Floats,
    totals: Matrices,
) -> Floats:
    """A start that is off by d moves the error on row t by -design transition**t d."""
    _, logdet, _, cov, change, pull, single, gramian, resting, state, backward, _, powers = parts
    size, width, feeds = len(state), state.shape[1], backward.shape[1]
    first, last = (
        product(state, constant(ends, 0, width, 1, law)),
        product(state, constant(ends, width, width, 1, law)),
    )
    future, steady = (
        constant(ends, 2 * width, width // feeds, feeds, law),
        product(resting, product(pull, bias)),
    )
    evidence = plus(inner(powers, reshaped(outer(backward, future), len(powers))), steady, 1.0)
    add(evidence, -1.0, product(gramian, first))
    leap = blank(size, size, law)  # the transposed transition over the whole run
    if short:
        remainder = plus(product(gramian, last), steady, -1.0)
        leap, gramian = repeated(change, single, count)
        leap = shifted(leap, 1.0)
        add(evidence, 1.0, product(leap, remainder))

    offset = plus(plus(block(law, 0, size, size, 1), rest, -1.0), first, -1.0)
    surprise = plus(evidence, product(gramian, offset), -1.0)
    excess = plus(block(law, 0, 0, size, size), cov, -1.0)
    excess, squares = solve(shifted(product(excess, gramian), 1.0), excess)
    correction = product(excess, surprise)
    add(squares, 1.0, _squares(sums, parts, bias, count, totals))
    add(squares, -1.0, plus(inner(offset, plus(evidence, surprise, 1.0)), inner(surprise, correction), 1.0))
    add(totals[0], -0.5, plus(squares, logdet, 1.0 * count))
    mean = plus(plus(rest, last, 1.0), inner(leap, plus(offset, correction, 1.0)), 1.0)
    return beside(plus(cov, inner(leap, product(excess, leap)), 1.0), mean)

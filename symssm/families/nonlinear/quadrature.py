"""Integrals over one variable, in staged code: the trapezoid rule around the integrand's mode.

For a smooth integrand that decays, the rule's error falls exponentially with the number of nodes. Unlike
Gauss-Hermite it also follows a skewed tail for as long as that matters, and shows its own error.
"""

import itertools
import math
from collections.abc import Callable, Sequence

import numpy as np

from symssm.compiled.staging import (
    Batch,
    Cells,
    Kind,
    Number,
    Real,
    Tally,
    Variable,
    coefficient,
    count,
    loop,
    plain,
    seeded,
    select,
    unless,
    when,
)
from symssm.support.arrays import Floats

SPACING = 0.75  # in standard deviations: the error for a normal density is 1e-15
NEGLIGIBLE = 3e-7  # a node's weight beside the mode's, at which a tail ends
COARSE = (
    1e-3  # the error of every other node, above which the spacing is halved; the rule's is its square or less
)
FINEST = 1 / 32  # of the first spacing
MOST_NODES = 20_000
CLOSE = 1.2  # a last Newton step to the mode, in standard deviations; it leaves far less
MOST_NEWTON_STEPS = 200
FIXED_NODES, FIXED_SPACING, BATCH = 24, 0.7, 8
GAMMA_TAIL = 18.0  # the fall in a gamma density's log at which its nodes begin
CURVE = Kind(2, 1)

Node = Callable[[Real], tuple[Real, Sequence[Real]]]


def integrate(node: Node, top: Real, kind: Kind, reach: Real = 0.0) -> tuple[Real, list[Real]]:
    """The log of the integral of a weight, and the weighted means of some quantities.

    `node` gives the weight's log and the quantities, at a place that is counted in standard deviations from
    the mode. `top` is about the largest log. The nodes go at least as far down as `reach`.
    """
    spacing, sums = Variable(SPACING), Cells(8, kind)
    with loop() as finish:
        sums.fill([0.0] * sums.size)
        alternating = Variable()
        for side in count(
            0, 2
        ):  # a loop for each tail, so that no node has to wait for the last one's weight
            direction = 1 - 2 * side
            index, sign = Variable(-side), Variable(direction)
            with loop() as stop:
                log, quantities = node(place := index.value * spacing.value)
                with when(log > -np.inf):  # inside the law's domain
                    weight = np.exp(log - top)
                    sums.fill([sums[i] + weight * each for i, each in enumerate([1.0, *quantities])])
                    alternating.value += sign.value * plain(weight)
                index.value, sign.value = index.value + direction, -sign.value
                ends = unless(log > top + math.log(NEGLIGIBLE)) & ((side == 0) | (place < reach))
                stop(ends | (abs(index.value) > MOST_NODES))
        rough = abs(alternating.value) > COARSE * plain(sums[0])
        finish(unless(rough) | (spacing.value <= SPACING * FINEST))
        spacing.value /= 2
    inverse = 1 / sums[0]
    return top + np.log(sums[0] * spacing.value), [sums[i + 1] * inverse for i in range(len(quantities))]


def plain_moments(
    log_weight: Callable[[Real], Real], top: Real, powers: int
) -> tuple[Real, Real, list[Real]]:
    """Whether a fixed rule suffices, the log of the integral, and the means of the first powers of the place.

    The weight may carry no derivatives, so that the nodes can go side by side.
    """
    indices = np.arange(FIXED_NODES) - (FIXED_NODES - 1) / 2
    blocks = np.split(FIXED_SPACING * indices, FIXED_NODES // BATCH)
    weights = [np.exp(log_weight(Batch.of([*block])) - top) for block in blocks]

    def total(factors: Callable[[Floats], Real]) -> Real:
        terms: Real = sum(w * Batch.of([*factors(block)]) for w, block in zip(weights, blocks, strict=True))
        return terms.total()

    mass, *sums = (total(lambda block: block**power) for power in range(powers + 1))  # noqa: B023
    ends, alternating = (
        weights[0].at(0) + weights[-1].at(BATCH - 1),
        total(lambda _: (-1.0) ** np.arange(BATCH)),
    )
    inverse = 1 / mass
    suffices = (ends * inverse < NEGLIGIBLE / 10) & (abs(alternating) * inverse < COARSE)
    return suffices, top + np.log(mass * FIXED_SPACING), [each * inverse for each in sums]


def blurred_student(
    error: Real, spread: Real, square: Real, half: Real, kind: Kind
) -> tuple[Real, list[Real]]:
    """Student's density plus a normal error, without constants: its log, and three relative derivatives.

    It is a mixture over u of normal laws with the variance `spread` + `square` exp(-u), whose weight is
    exp(`half` (u + 1 - exp(u))). The nodes go side by side, and so carry no derivatives. Those follow from
    the heat equation: one in a normal law's variance is half of the second in its mean.
    """
    e, v, s, h = map(plain, (error, spread, square, half))
    # A change multiplies each node by the exponential of a sum. Its terms are these sizes, times a
    # derivative of some order in the mean, times powers of exp(-u) and of the weight's slope in `half`.
    changes = [
        (e - error, 1, 0, 0),
        ((spread - v) / 2, 2, 0, 0),
        ((square - s) / 2, 2, 1, 0),
        (half - h, 0, 0, 1),
    ]
    changes = [each for each in changes if isinstance(each[0], Number) and each[0].kind.order]
    series: dict[tuple[int, ...], Real] = {}
    for order in range(kind.order + 1):
        for terms in itertools.combinations_with_replacement(range(len(changes)), order):
            powers = tuple(sum(changes[i][k] for i in terms) for k in (1, 2, 3))
            size = math.prod(changes[i][0] for i in terms) / (2 if len(set(terms)) < order else 1)
            series[powers] = series.get(powers, 0.0) + size
    orders, third = range(3), (3, 0, 0)  # which needs no derivatives
    keys = [(n + m, *rest) for n, *rest in series for m in orders]
    sums = {key: Tally(BATCH) for key in dict.fromkeys([*keys, third])}

    spacing, reach = 1 / np.sqrt(1.5 * h + 4.25), GAMMA_TAIL / h  # for an error of 1e-8 whatever h is
    precision = (2 * h + 1) / (2 * h + e * e / s)  # the likeliest, if the error is all Student's
    outlying = np.log(precision)
    top = np.fmax(h * (outlying + 1 - precision) - e * e / (2 * (v + s / precision)), -e * e / (2 * (v + s)))
    first, turns = np.log1p(reach + np.sqrt(2 * reach)), Variable()
    with loop() as stop:
        u = first - spacing * (turns.value + Batch.of(range(BATCH)))
        slope, growth = u + 1 - np.exp(u), np.exp(-u)
        inverse = 1 / (v + s * growth)
        weight = np.exp(h * slope - e * e / 2 * inverse - top) * np.sqrt(inverse)
        hermite = [weight, weight * (pull := e * inverse)]
        for n in range(1, max(sums)[0]):
            hermite.append(pull * hermite[n] - n * inverse * hermite[n - 1])
        for (n, growths, slopes), own in sums.items():
            own.add(math.prod([growth] * growths + [slope] * slopes, start=hermite[n]))
        turns.value += BATCH
        ends = unless(weight.at(BATCH - 1) > NEGLIGIBLE / 10 * sums[0, 0, 0].value.total())
        stop((ends & unless(u.at(BATCH - 1) > outlying)) | (turns.value > MOST_NODES))
    totals = {key: own.value.total() for key, own in sums.items()}
    mass, *raw = (sum(size * totals[(n + m, *rest)] for (n, *rest), size in series.items()) for m in orders)
    return top + np.log(mass * spacing), [*(each / mass for each in raw), totals[third] / plain(mass)]


def mode(log_likelihood: Callable[[Real], Real]) -> tuple[Real, Real, Real]:
    """Of a standard normal density times a likelihood: the mode, the sd there, and the log without constants.

    Newton's steps are halved until they gain. Outside the domain, places on both sides are tried.
    """
    best, height, step, bend = Variable(), Variable(-np.inf), Variable(), Variable(1.0)
    turns = Variable()
    with loop() as stop:
        place = best.value + step.value
        found = log_likelihood(seeded(place))
        here, slope = plain(found) - place * place / 2, coefficient(found, 1) - place
        gains = (here > height.value) & np.isfinite(slope)
        retry = select(height.value > -np.inf, step.value / 2, select(step.value > 0, 0.0, 0.5) - step.value)
        best.value, height.value = select(gains, place, best.value), select(gains, here, height.value)
        bend.value = select(gains, np.fmax(1 - 2 * coefficient(found, 2), 1.0), bend.value)
        step.value = select(gains, slope / bend.value, retry)
        turns.value += 1
        close = (height.value > -np.inf) & (step.value * step.value * bend.value < CLOSE**2)
        stop(close | (turns.value > MOST_NEWTON_STEPS))
    return best.value + select(gains, step.value, 0.0), 1 / np.sqrt(bend.value), height.value

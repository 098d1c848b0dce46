"""The exact filter's steady state at a regular step, as a filter with constant coefficients."""

from symssm.arrays import Floats
from symssm.compiled.kernel import kernel
from symssm.compiled.matrices import block, constant, inner, inverse, outer, plus, product, shifted
from symssm.linear.riccati import riccati


@kernel(compact=True)
def steady_state(
    step: Floats, design: Floats, errors: Floats, keep: Floats, feeds: Floats
) -> tuple[bool, tuple[Floats, ...]]:
    """Whether it exists, and the arguments of SettledFilter.

    x is the hidden state given all rows so far, and a row is seen through the step that leads to
    it, so integrated and point outputs are alike. `step` is a table's entry, and `keep` picks the
    hidden states. The rows of `feeds` give the outputs, then what drives a step, then what offsets a
    measurement, as weights on a row's feeds and 1.
    """
    size, width, outputs, count = keep.shape[1], step.shape[1], len(design), feeds.shape[1]
    weights, hidden = feeds.ravel(), constant(keep.ravel(), 0, len(keep), size, step)
    drive = constant(weights, outputs * count, width - size, count, step)
    offsets = constant(weights, (outputs + width - size) * count, design.shape[1] - size, count, step)
    sees, noise = block(design, 0, 0, outputs, size), block(step, width, 0, size, size)
    moved = outer(shifted(block(step, 0, 0, size, size), 1.0), hidden)
    pushed = product(block(step, 0, size, size, width - size), drive)

    expected = plus(
        product(sees, pushed), product(block(design, 0, size, outputs, len(offsets)), offsets), 1.0
    )
    direct = plus(constant(weights, 0, outputs, count, step), expected, -1.0)
    transition, through = product(hidden, moved), product(sees, moved)
    tied = outer(noise, sees)
    shared, error = product(hidden, tied), plus(product(sees, tied), errors, 1.0)

    precision = inverse(error)[0]
    regression = product(shared, precision)
    cov, settled = riccati(
        plus(transition, product(regression, through), -1.0),
        inner(through, product(precision, through)),
        plus(outer(product(hidden, noise), hidden), outer(regression, shared), -1.0),
    )
    seen = outer(cov, through)
    variance = plus(product(through, seen), error, 1.0)
    gain = product(plus(product(transition, seen), shared, 1.0), inverse(variance)[0])
    closed = plus(transition, product(gain, through), -1.0)
    return settled, (
        closed,
        plus(product(hidden, pushed), product(gain, direct), 1.0),
        through,
        direct,
        variance,
        cov,
    )

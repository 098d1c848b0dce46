"""The exact filter's steady state at a regular step, as a filter with constant coefficients.

Its state is the hidden states given all rows so far. A row is seen through the step that leads to
it, so integrated and point outputs are alike.
"""

from typing import NamedTuple

from symssm.compiled.matrix import Matrix
from symssm.compiled.tracing import traced
from symssm.families.linear.doubling import riccati
from symssm.support.arrays import Floats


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


def steady_state(
    step: Floats, design: Floats, errors: Floats, keep: Floats, feeds: Floats
) -> Recursion | None:
    """`step` is the step's E and Q, and `keep` picks the hidden states.

    The rows of `feeds` give the outputs, then what drives a step, then what offsets a measurement,
    as weights on a row's feeds and 1.
    """
    *recursion, settles = _steady(*step, design, errors, keep, feeds)
    return Recursion(*recursion) if settles.item() else None


@traced
def _steady(
    change: Matrix, noise: Matrix, design: Matrix, errors: Matrix, keep: Matrix, feeds: Matrix
) -> list[Matrix]:
    size, outputs = keep.shape[1], len(design)
    driving = outputs + len(change) - size
    sees, noise = design[:, :size], noise[:size, :size]
    moved = (change[:size, :size] + noise.identity()) @ keep.T
    pushed = change[:size, size:] @ feeds[outputs:driving]
    direct = feeds[:outputs] - sees @ pushed - design[:, size:] @ feeds[driving:]
    transition, through, tied = keep @ moved, sees @ moved, noise @ sees.T
    shared, error = keep @ tied, sees @ tied + errors

    precision = error.inverse()[0]
    regression = shared @ precision
    cov, settles = riccati(
        transition - regression @ through,
        through.T.symmetric_product(precision @ through),
        (keep @ noise @ keep.T - regression.symmetric_product(shared.T)).mirrored(),
    )
    seen = cov @ through.T
    variance = through @ seen + error
    gain = (transition @ seen + shared) @ variance.inverse()[0]
    return [
        transition - gain @ through,
        keep @ pushed + gain @ direct,
        through,
        direct,
        variance,
        cov,
        settles,
    ]

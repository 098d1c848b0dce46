"""The exact filter's steady state at a regular step, as a filter with constant coefficients.

Its state is the hidden states given all rows so far. A row is seen through the step that leads to
it, so integrated and point outputs are alike.
"""

from symssm.arrays import Floats
from symssm.compiled.tracing import Matrix, traced
from symssm.linear.riccati import riccati
from symssm.linear.settled import Recursion


def steady_state(
    step: Floats, design: Floats, errors: Floats, keep: Floats, feeds: Floats
) -> Recursion | None:
    """`step` is the step's E and Q, and `keep` picks the hidden states.

    The rows of `feeds` give the outputs, then what drives a step, then what offsets a measurement,
    as weights on a row's feeds and 1.
    """
    *equation, transition, pushed, through, direct, shared, error = _sampled(
        *step, design, errors, keep, feeds
    )
    cov, settles = riccati(*equation)
    if not settles:
        return None
    closed, gain, variance = _closed(transition, pushed, through, direct, shared, error, cov)
    return Recursion(closed, gain, through, direct, variance, cov)


@traced
def _sampled(
    change: Matrix, noise: Matrix, design: Matrix, errors: Matrix, keep: Matrix, feeds: Matrix
) -> list[Matrix]:
    """The Riccati equation's three matrices, and then the sampled model."""
    size, outputs = keep.shape[1], len(design)
    given, drive, offsets = (
        feeds[:outputs],
        feeds[outputs:][: len(change) - size],
        feeds[outputs + len(change) - size :],
    )
    sees, noise = design[:, :size], noise[:size, :size]
    moved, pushed = (change[:size, :size] + noise.identity()) @ keep.T, change[:size, size:] @ drive
    direct = given - sees @ pushed - design[:, size:] @ offsets
    transition, through, tied = keep @ moved, sees @ moved, noise @ sees.T
    shared, error = keep @ tied, sees @ tied + errors
    precision = error.inverse()[0]
    regression = shared @ precision
    equation = (
        transition - regression @ through,
        through.T @ precision @ through,
        keep @ noise @ keep.T - regression @ shared.T,
    )
    return [*equation, transition, keep @ pushed, through, direct, shared, error]


@traced
def _closed(
    transition: Matrix,
    pushed: Matrix,
    through: Matrix,
    direct: Matrix,
    shared: Matrix,
    error: Matrix,
    cov: Matrix,
) -> list[Matrix]:
    seen = cov @ through.T
    variance = through @ seen + error
    gain = (transition @ seen + shared) @ variance.inverse()[0]
    return [transition - gain @ through, pushed + gain @ direct, variance]

"""The Kalman filter's steady state at a regular step, and the likelihood of a run of rows under it.

Its state is the hidden states given all rows so far. A row is seen through the step that leads to it, so
integrated and point outputs are alike. The filter is run from a convenient state. The true start, whose
mean and covariance differ from that, is then a correction of low rank, so no coefficient varies in time.
"""

from collections.abc import Sequence
from typing import NamedTuple

from symssm.compiled.matrix import Matrix
from symssm.compiled.tracing import traced
from symssm.families.linear.basis import expansion
from symssm.families.linear.transitions import limit, repeated, riccati
from symssm.support.arrays import Floats

MOST_LOST = 1e8  # the factor by which the terms of a sum of squares may exceed it
WIDEST = 1e7  # of a run's start, in the variances that its rows would leave. That costs at most 1e-7.


class Recursion(NamedTuple):
    """Jets for error = direct z - design x, and then x <- transition x + gain z.

    z holds a row's regressors and the constant 1. Once x has the covariance `cov`, the innovations are white
    with the given variance.
    """

    transition: Floats
    gain: Floats
    design: Floats
    direct: Floats
    variance: Floats
    cov: Floats


def steady_state(
    step: Floats, design: Floats, errors: Floats, keep: Floats, regressors: Floats
) -> Recursion | None:
    """`step` is the step's E and Q, and `keep` picks the hidden states.

    The rows of `regressors` give the outputs, then what drives a step, then what offsets a measurement,
    as weights on a row's regressors and 1.
    """
    *recursion, settles = _steady(*step, design, errors, keep, regressors)
    return Recursion(*recursion) if settles.item() else None


@traced
def _steady(
    change: Matrix, noise: Matrix, design: Matrix, errors: Matrix, keep: Matrix, regressors: Matrix
) -> list[Matrix]:
    size, outputs = keep.shape[1], len(design)
    driving = outputs + len(change) - size
    sees, noise = design[:, :size], noise[:size, :size]
    moved = (change[:size, :size] + noise.identity()) @ keep.T
    pushed = change[:size, size:] @ regressors[outputs:driving]
    direct = regressors[:outputs] - sees @ pushed - design[:, size:] @ regressors[driving:]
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


class SteadyState(NamedTuple):
    """A Recursion, and what every run needs of it. Gains and states leave out the constant regressor."""

    transition: Matrix
    gain: Matrix
    design: Matrix
    direct: Matrix
    cov: Matrix
    precision: Matrix
    logdet: Matrix
    pull: Matrix  # design' precision
    gramian: Matrix  # the information of an endless run about the start
    coupling: Matrix  # of a state with its row's regressors, in the sum of squares
    resting: Matrix  # the sum of the transition's transposed powers
    powers: Matrix  # see `expansion`
    state: Matrix  # x, as weights on the states of the basis

    @staticmethod
    def of(recursion: Sequence[Matrix], lattice: Matrix, copies: int) -> tuple["SteadyState", Matrix]:
        """With the share of the transition's powers that the basis leaves out."""
        transition, gain, design, direct, variance, cov = recursion
        (precision, logdet), change = variance.inverse(), transition.T - transition.identity()
        pull, (powers, omitted) = design.T @ precision, expansion(transition, lattice, copies)
        gramian = limit(change, pull.symmetric_product(design), list(range(len(cov))))[1]
        coupling = pull @ direct[:, :-1] - transition.T @ (gramian @ gain[:, :-1])
        state = (powers @ gain[:, :-1]).reshape(len(cov), -1)
        matrices = precision, logdet, pull, gramian, coupling, (-change).inverse()[0], powers, state
        return SteadyState(transition, gain, design, direct, cov, *matrices), omitted

    def weights(self) -> Matrix:
        """The errors, as weights on the regressors' centre, on the centred regressors and on the basis."""
        still = self.direct - self.design @ (self.resting.T @ self.gain)
        return still.beside(self.direct[:, :-1], -self.design @ self.state)

    def level(self, centre: Matrix) -> tuple[Matrix, Matrix]:
        """The state and the innovation's bias if the regressors stayed at their centre for ever."""
        rest = self.resting.T @ (self.gain @ centre)
        return rest, self.direct @ centre - self.design @ rest

    def states(self, ends: Matrix) -> list[Matrix]:
        """x before the first row and after the last, less its rest, from a sweep's ends."""
        return [self.state @ ends.reshape(3, -1)[which].T for which in (0, 1)]

    def absorb(
        self, law: Matrix, centre: Matrix, ends: Matrix, squares: Matrix, rows: Matrix
    ) -> list[Matrix]:
        """A run's log-likelihood, and the state's covariance beside its mean after it, from the `law` before.

        `squares` is the sum for the swept innovations e. `rows` holds their count, and whether that is
        endless for the filter. A start that is off by d moves e on row t by -design transition**t d, so the
        sum becomes squares - 2 d' evidence + d' seen d, with evidence = the sum of transition'**t pull e.
        Integrating over d, whose mean is `offset` and covariance `excess`, gives the rest.

        The last result is 0 if rounding has swamped that sum, as under a vast start it may.
        """
        size, one, gramian, (count, endless) = len(law), law.identity(), self.gramian, (rows[0], rows[1])
        (rest, bias), (first, last) = self.level(centre), self.states(ends)
        single = self.transition.T - one, self.pull.symmetric_product(self.design)
        change, seen = repeated(*single, count - endless * count)
        leap, seen = change + (-endless + 1) * one, seen + endless * gramian

        backward = self.coupling @ ends[2 * len(ends) // 3 :].T
        steady = self.resting @ (self.pull @ bias)
        evidence = (
            self.powers.T @ backward.reshape(-1, 1)
            + steady
            - gramian @ first
            + leap @ (gramian @ last - steady)
        )
        offset, excess = law[:, size:] - rest - first, law[:, :size] - self.cov
        surprise = evidence - seen @ offset
        width = excess.magnitude(1).dot(seen.magnitude(1))  # terms that cancel still cost their digits
        excess, spread = (excess @ seen + one).solve(excess)
        correction = excess @ surprise
        shifted, explained = offset.dot(evidence + surprise), surprise.dot(correction)
        left = squares - shifted - explained
        largest = squares.magnitude(1) + shifted.magnitude(1) + explained.magnitude(1)
        after = (self.cov + leap.T @ excess @ leap).beside(rest + last + leap.T @ (offset + correction))
        sound = (largest - MOST_LOST * (left + 1)).below(0) * width.below(WIDEST)
        return [-0.5 * (left + spread + count * self.logdet), after, sound.value]

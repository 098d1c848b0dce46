"""Traced algebra for the likelihood of a run of regular rows under a filter with constant coefficients.

The filter is run from a convenient state. The true start, whose mean and covariance differ from that,
is then a correction of low rank, so no row needs a filter that varies in time.
"""

from collections.abc import Sequence
from typing import NamedTuple

from symssm.compiled.matrix import Matrix
from symssm.families.linear.basis import expansion
from symssm.families.linear.doubling import limit, repeated


class Settled(NamedTuple):
    """A Recursion, and what every run needs of it. Gains and states leave out the constant feed."""

    transition: Matrix
    gain: Matrix
    design: Matrix
    direct: Matrix
    cov: Matrix
    precision: Matrix
    logdet: Matrix
    pull: Matrix  # design' precision
    gramian: Matrix  # the information of an endless run about the start
    coupling: Matrix  # of a state with its row's feeds, in the sum of squares
    resting: Matrix  # the sum of the transition's transposed powers
    powers: Matrix  # see `expansion`
    state: Matrix  # x, as weights on the states of the basis

    @staticmethod
    def of(recursion: Sequence[Matrix], turns: Matrix, copies: int) -> tuple["Settled", Matrix]:
        """With the share of the transition's powers that the basis leaves out."""
        transition, gain, design, direct, variance, cov = recursion
        (precision, logdet), change = variance.inverse(), transition.T - transition.identity()
        pull, (powers, omitted) = design.T @ precision, expansion(transition, turns, copies)
        gramian = limit(change, pull.symmetric_product(design), list(range(len(cov))))[1]
        coupling = pull @ direct[:, :-1] - transition.T @ (gramian @ gain[:, :-1])
        state = (powers @ gain[:, :-1]).reshape(len(cov), -1)
        matrices = precision, logdet, pull, gramian, coupling, (-change).inverse()[0], powers, state
        return Settled(transition, gain, design, direct, cov, *matrices), omitted

    def weights(self) -> Matrix:
        """The errors, as weights on the feeds' centre, on the centred feeds and on the basis."""
        still = self.direct - self.design @ (self.resting.T @ self.gain)
        return still.beside(self.direct[:, :-1], -self.design @ self.state)

    def level(self, centre: Matrix) -> tuple[Matrix, Matrix]:
        """The state and the error's bias if the feeds stayed at their centre for ever."""
        rest = self.resting.T @ (self.gain @ centre)
        return rest, self.direct @ centre - self.design @ rest

    def states(self, ends: Matrix) -> list[Matrix]:
        """x before the first row and after the last, less its rest, from a sweep's ends."""
        return [self.state @ ends.reshape(3, -1)[which].T for which in (0, 1)]

    def absorb(
        self, law: Matrix, centre: Matrix, ends: Matrix, squares: Matrix, rows: Matrix
    ) -> list[Matrix]:
        """A run's log-likelihood, and the state's covariance beside its mean after it, from the `law` before.

        `squares` is the sum for the swept errors e. `rows` holds their count, and whether that is endless
        for the filter. A start that is off by d moves the error on row t by -design transition**t d, so the
        sum becomes squares - 2 d' evidence + d' seen d, with evidence = the sum of transition'**t pull e.
        Integrating over d, whose mean is `offset` and covariance `excess`, gives the rest.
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
        excess, spread = (excess @ seen + one).solve(excess)
        correction = excess @ surprise
        squares = (
            squares
            + spread
            + count * self.logdet
            - offset.dot(evidence + surprise)
            - surprise.dot(correction)
        )
        after = (self.cov + leap.T @ excess @ leap).beside(rest + last + leap.T @ (offset + correction))
        return [-0.5 * squares, after]

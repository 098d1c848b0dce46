"""Traced algebra that reaches long spans of time by doubling short ones.

A transition is a pair (E, Q) for x <- x + E x + noise of covariance Q. Keeping E rather than I + E
saves the digits of slow rates beside fast ones. Q may cover only the leading entries of x.
"""

from collections.abc import Callable, Sequence

from symssm.compiled.matrix import Matrix
from symssm.compiled.tracing import loop

MOST_DOUBLINGS = 120


def then(change: Matrix, noise: Matrix, next_change: Matrix, next_noise: Matrix) -> list[Matrix]:
    """One transition followed by another."""
    moves = next_change[: len(noise), : len(noise)]
    carried = noise + moves @ noise
    spread = carried.mirrored() + carried.symmetric_product(moves.T) + next_noise
    return [change + next_change + next_change @ change, spread.mirrored()]


def repeated(change: Matrix, noise: Matrix, count: Matrix) -> list[Matrix]:
    """A transition repeated `count` times."""

    def add_digit(
        total: Matrix, spread: Matrix, change: Matrix, noise: Matrix, count: Matrix
    ) -> list[Matrix]:
        half = (0.5 * count).floor()
        digit = count - 2 * half
        return [
            *then(total, spread, digit * change, digit * noise),
            *then(change, noise, change, noise),
            half,
        ]

    return loop(add_digit, [0 * change, 0 * noise, change, noise, count], lambda *state: state[-1])[:2]


def limit(change: Matrix, noise: Matrix, decaying: Sequence[int]) -> list[Matrix]:
    """A transition repeated for ever, and the doublings until `decaying` states forget their start, or 0."""

    def remnant(change: Matrix, _: Matrix) -> Matrix:
        block = change[decaying, :][:, decaying].value
        return block + block.identity()

    return _doubled(lambda *both: then(*both, *both), [change, noise], remnant)


def riccati(transition: Matrix, precision: Matrix, noise: Matrix) -> list[Matrix]:
    """The solution of P = transition (P^-1 + precision)^-1 transition' + noise, and whether there is one."""

    def twice(transition: Matrix, precision: Matrix, noise: Matrix) -> list[Matrix]:
        solved = (precision @ noise + noise.identity()).solve(transition.T.beside(precision))[0]
        damped, weight = solved[:, : len(noise)].T, solved[:, len(noise) :]
        return [
            damped @ transition,
            (precision + transition.T.symmetric_product(weight @ transition)).mirrored(),
            (noise + (damped @ noise).symmetric_product(transition.T)).mirrored(),
        ]

    return _doubled(twice, [transition, precision, noise], lambda transition, *_: transition.value)[2:]


def radius(matrix: Matrix) -> Matrix:
    """About the size of the largest eigenvalue, by a measure that no change of units alters."""
    sizes = matrix.magnitude(1)
    return sizes.dot(sizes.T).magnitude(0.5)


def _doubled(
    twice: Callable[..., list[Matrix]], state: list[Matrix], remnant: Callable[..., Matrix]
) -> list[Matrix]:
    """The state once what remains of the start has vanished, and the rounds that took; 0 if it stays."""

    def counted(rounds: Matrix, calm: Matrix, *state: Matrix) -> list[Matrix]:
        following = twice(*state)
        left = radius(remnant(*following))
        return [rounds + 1 + (left - left), calm + left.below(1e-6), *following]  # an overflow makes NaN

    none = state[0].ones(0)
    rounds, calm, *state = loop(
        counted, [none, none, *state], lambda rounds, calm, *_: rounds.below(MOST_DOUBLINGS) * calm.below(3)
    )
    return [*state, ((-calm).below(-2) * rounds).value]

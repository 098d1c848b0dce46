"""Traced algebra on jets, against numpy's values and finite differences of them."""

import numpy as np
import pytest
from scipy import linalg

from symssm.compiled.matrix import Matrix
from symssm.compiled.tracing import loop, traced
from symssm.families.linear import transitions


@pytest.fixture(params=[(0, 2), (1, 2), (2, 2), (1, 9), (2, 9)], ids="order {0[0]} in {0[1]}".format)
def jets(request):
    """Nine parameters need a second vector of lanes."""
    return Jets(*request.param)


class Jets:
    """Makes matrices that are quadratic in some parameters, as jets at 0."""

    def __init__(self, order, parameters):
        self.order, self.parameters, self.rng = order, parameters, np.random.default_rng(0)

    def around(self, value, varies=True):
        value, side = np.atleast_2d(value), self.parameters + 1
        jet = self.rng.uniform(-0.1, 0.1, (*value.shape, side, side))
        jet = (jet + jet.swapaxes(2, 3)) * np.asarray(varies)[..., None, None]
        jet[:, :, 0, 0] = value
        return jet[:, :, : side if self.order == 2 else 1, : side if self.order else 1].copy()

    def random(self, rows, columns):
        return self.around(self.rng.normal(size=(rows, columns)))

    def covariance(self, size):
        half = self.around(np.eye(size) + self.rng.uniform(-0.2, 0.2, (size, size)))
        return half + half.swapaxes(0, 1)

    def assert_follow(self, results, function, *arguments):
        """Each result must have the value, slope and curvature of the function, along a random line."""
        direction, step = self.rng.normal(size=self.parameters) / self.parameters**0.5, 2e-3
        curves = [_along(each, direction) for each in arguments]
        samples = [
            function(*(value + t * slope + t * t / 2 * bend for value, slope, bend in curves))
            for t in step * np.arange(-2, 3)
        ]
        stencils = np.array([[0, 0, 12, 0, 0], [1, -8, 0, 8, -1], [-1, 16, -30, 16, -1]]) / 12
        for result, *values in zip(results, *samples, strict=True):
            for order, found in enumerate(_along(result, direction)[: self.order + 1]):
                expected = np.atleast_2d(np.tensordot(stencils[order], values, 1)) / step**order
                assert found == pytest.approx(expected, abs=[1e-12, 1e-8, 1e-7][order] * np.abs(values).max())


def _along(jet, direction):
    value = jet[:, :, 0, 0]
    slope = jet[:, :, 0, 1:] @ direction if jet.shape[3] > 1 else 0 * value
    return value, slope, jet[:, :, 1:, 1:] @ direction @ direction if jet.shape[2] > 1 else 0 * value


def test_sums_and_products(jets):
    def algebra(a, b, c):
        return [a @ b - 2 * c, (c + 1.5) * c.T, -(a * c[:, :1]), (a @ b) @ (c @ c)]

    arguments = jets.random(3, 4), jets.random(4, 3), jets.random(3, 3)
    jets.assert_follow(traced(algebra)(*arguments), algebra, *arguments)


def test_views_and_symmetric_products(jets):
    @traced
    def algebra(a, s):
        return [
            (a @ s).symmetric_product(a.T),
            a.beside(a).above(s.beside(s))[1:, ::2],
            a.reshape(3, 2),
            a.dot(a),
        ]

    def plain(a, s):
        return [a @ s @ a.T, np.block([[a, a], [s, s]])[1:, ::2], a.reshape(3, 2), np.sum(a * a)]

    arguments = jets.random(2, 3), jets.covariance(3)
    jets.assert_follow(algebra(*arguments), plain, *arguments)


@pytest.mark.parametrize(
    "matrix",
    [[[-3.0]], [[0, 2], [1, 0]], [[1e-14, 1, 2], [1, 1, 0], [3, 0, 1]], [[1, 2, 3], [2, 4, 1], [1, 0, 1]]],
    ids=["scalar", "zero pivot", "tiny pivot", "zero second pivot"],
)
def test_solving_pivots(jets, matrix):
    arguments = jets.around(matrix), jets.random(len(matrix), 2)
    found = traced(Matrix.solve)(*arguments)
    jets.assert_follow(found, lambda a, b: [np.linalg.solve(a, b), np.linalg.slogdet(a)[1]], *arguments)


def test_a_zero_keeps_its_derivatives_and_a_constant_has_none(jets):
    def algebra(zero, mixed):
        return [zero @ zero + mixed, mixed @ zero @ mixed, mixed @ mixed]

    arguments = jets.around(np.zeros((2, 2))), jets.around([[0, 2], [0, 3]], varies=[[0, 0], [1, 1]])
    jets.assert_follow(traced(algebra)(*arguments), algebra, *arguments)


def test_a_loop_fills_in_entries_that_start_as_known_zeros(jets):
    chain = np.eye(4, k=-1, dtype=bool) | np.eye(4, dtype=bool)

    @traced
    def power(a, count):
        def step(left, product):
            return [left - 1, a.only(chain) @ product]

        return loop(step, [count, a.identity()], lambda left, _: left)[1:]

    a = jets.random(4, 4)
    for count in 0, 1, 5:  # one trace serves them all
        found = power(a, np.array(count))
        jets.assert_follow(found, lambda a, count=count: [np.linalg.matrix_power(a * chain, count)], a)


def test_what_a_loop_records_comes_last(jets):
    @traced
    def powers(x):
        def step(left, product):
            product.record()
            return [left - 1, product * x]

        return loop(step, [3 * x.ones(1), x], lambda left, _: left)[1:]

    x = jets.around(0.7)
    jets.assert_follow(powers(x, room=10), lambda x: [x**4, np.vstack([x, x**2, x**3])], x)


def test_a_bundle_carries_matrices_to_another_function(jets):
    @traced
    def first(a, b):
        return [a.value, (a @ b, b.T.only(np.tri(2, 3, dtype=bool)))]

    @traced
    def second(c, plain, bundle, scale):
        return [scale * (bundle[0] @ bundle[1] @ plain + c)]

    a, b, c = jets.random(2, 3), jets.random(3, 2), jets.random(2, 1)
    value, bundle = first(a, b)
    assert np.array_equal(value, a[:, :, 0, 0])
    for scale in 2, -3:
        found = second(c, value[0], bundle=bundle, scale=scale)
        jets.assert_follow(
            found, lambda a, b, c, scale=scale: [scale * (a @ b @ np.tril(b.T) @ value[:1].T + c)], a, b, c
        )


def test_doubling_solves_the_lyapunov_and_riccati_equations(jets):
    @traced
    def solutions(move, noise, precision):
        _, stationary, decays = transitions.limit(move - move.identity(), noise, [0, 1, 2])
        steady, settles = transitions.riccati(move, precision, noise)
        return [stationary, steady, decays, settles]

    def plain(move, noise, precision):
        steady = linalg.solve_discrete_are(move.T, np.eye(3), noise, linalg.inv(precision))
        return [linalg.solve_discrete_lyapunov(move, noise), steady]

    move = jets.around([[0.5, 0.6, 0], [-0.6, 0.5, 0.2], [0, 0, -0.4]])
    arguments = move, jets.covariance(3), jets.covariance(3)
    *found, decays, settles = solutions(*arguments)
    assert decays.item() and settles.item()
    jets.assert_follow(found, plain, *arguments)
    *_, decays, settles = solutions(2 * move, *arguments[1:])
    assert settles.item() and not decays.item()

"""Forecasts that condition on the whole past of a series, through the memory of its noises."""

import itertools
from collections.abc import Iterable, Iterator

import numpy as np
from scipy.linalg import solve_triangular

from symssm.arrays import Floats, Integers
from symssm.errors import DataError, ModelError
from symssm.fractional.coefficients import Coefficients
from symssm.fractional.covariance import autocovariance, brownian_sd
from symssm.fractional.likelihood import FractionalLikelihood
from symssm.fractional.schur import factorise
from symssm.fractional.simulation import Course, kick_factor
from symssm.fractional.steps import input_ends

_PAIRS = 2000  # of antithetic paths, where the future is not Gaussian
_FURTHEST = 5000  # steps, since their joint covariance is dense


def forecast(
    likelihood: FractionalLikelihood, theta: Floats, times: Floats, inputs: Floats, series: int
) -> tuple[Floats, Floats]:
    """Exact for one state with a linear drift. For a nonlinear model, an average over seeded paths."""
    spec, data, at = likelihood.spec, likelihood.data, Coefficients(likelihood.spec, theta)
    first, stop = data.edges[series], data.edges[series + 1]
    complete = first + np.flatnonzero(np.isfinite(likelihood.levels[first:stop]).all(axis=1))
    if len(complete) == 0:
        raise DataError("The series has no complete row to forecast from.")
    past = np.flatnonzero((first <= likelihood.steps.rows) & (likelihood.steps.rows < stop))
    stamps, rows = np.r_[data.times[complete[-1]], times], np.vstack([data.inputs[complete[-1]], inputs])
    wanted: Integers = np.arange(1, len(stamps))
    if not all(likelihood.brownian):
        step = np.broadcast_to(likelihood.steps.lengths, len(likelihood.steps))[past[0] if len(past) else 0]
        stamps, rows, wanted = _on_grid(likelihood, stamps, rows, float(step))
    ends = input_ends(spec, rows[:-1], rows[1:], any(data.increments))
    course = Course(spec, theta, likelihood.levels[complete[-1]], np.diff(stamps), ends)
    if all(likelihood.brownian) and not (at.module.GAUSSIAN and len(spec.states) == 1):
        mean, sd = _moments(course.antithetic_paths(_PAIRS))
    else:
        future = _Future(likelihood, course, past)
        mean, sd = future.gaussian_moments() if at.module.GAUSSIAN else _moments(future.paths())
    return mean[wanted], sd[wanted]


class _Future:
    """Given the past, each noise's steps are `means` plus `roots` times standard normals."""

    def __init__(self, likelihood: FractionalLikelihood, course: Course, past: Integers) -> None:
        at, lengths = Coefficients(course.spec, course.theta), course.lengths
        if len(lengths) > _FURTHEST:
            raise DataError(f"This model can be forecast at most {_FURTHEST:,} steps ahead.")
        found, self.course = likelihood.residuals(at), course
        self.decays = np.outer(lengths, [rate.value for rate in found.rates])
        self.parts = int(min(4 + abs(self.decays).max(), 4096))
        self.means, self.roots = np.zeros(self.decays.shape), []
        for i, (hurst, scale) in enumerate(zip(at.hursts(), at.scales(), strict=True)):
            if likelihood.brownian[i]:
                root = np.diag(brownian_sd(lengths, self.decays[:, i]))
            else:
                column = autocovariance(len(past) + len(lengths) + 1, hurst.value, self.decays[0, i])
                history = found.noises[i].value[past] / scale.value
                self.means[:, i], root = _continued(column * lengths[0] ** (2 * hurst.value), history)
            self.roots.append(root)

    def path(self, noises: Floats) -> Floats:
        kicks = noises * kick_factor(self.decays / self.parts) / self.parts
        return self.course.path(np.repeat(kicks[:, None], self.parts, axis=1))

    def gaussian_moments(self) -> tuple[Floats, Floats]:
        mean = self.path(self.means)
        variance = np.zeros_like(mean)
        for root, unit in zip(self.roots, np.eye(len(self.roots)), strict=True):
            for column in root.T:
                variance += (self.path(self.means + np.outer(column, unit)) - mean) ** 2
        return mean, np.sqrt(variance)

    def paths(self) -> Iterator[Floats]:
        normals = np.random.default_rng(0).standard_normal((self.means.size, _PAIRS))
        if len(normals) < _PAIRS:  # with their covariance made exact, only the nonlinear part is sampled
            normals = np.linalg.qr(normals.T).Q.T * np.sqrt(_PAIRS)
        draws = np.array(self.roots) @ normals.reshape(len(self.roots), -1, _PAIRS)
        paths = (self.path(self.means + sign * draw) for draw, sign in itertools.product(draws.T, (1, -1)))
        return (path for path in paths if np.isfinite(path[-1]).all())


def _continued(column: Floats, history: Floats) -> tuple[Floats, Floats]:
    """The conditional mean of the next values and a root of their covariance, by Durbin's recursion."""
    n, count = len(history), len(column) - len(history) - 1
    variances, predictor, _ = factorise(column[: n + 1])
    variance, weights = variances[-1], np.zeros((count, count))
    known, spreads = np.empty(count), np.empty(count)
    for j in range(count):
        weights[j, : j + 1] = predictor[j::-1]
        known[j], spreads[j] = predictor[:j:-1] @ history, np.sqrt(variance)
        reflection = -(predictor @ column[n + j + 1 : 0 : -1]) / variance
        predictor = np.r_[predictor, 0] + reflection * np.r_[0, predictor[::-1]]
        variance *= 1 - reflection**2
    solved = solve_triangular(weights, np.column_stack([-known, np.diag(spreads)]), lower=True)
    return solved[:, 0], solved[:, 1:]


def _moments(paths: Iterable[Floats]) -> tuple[Floats, Floats]:
    count, mean, squares = 0, np.zeros(1), np.zeros(1)
    for count, path in enumerate(paths, 1):
        change = path - mean
        mean = mean + change / count
        squares = squares + change * (path - mean)
    if count < 1.98 * _PAIRS:
        raise ModelError(
            "Over 1% of the future paths explode or leave the model's domain. Forecast less far."
        )
    return mean, np.sqrt(squares / count)


def _on_grid(
    likelihood: FractionalLikelihood, times: Floats, inputs: Floats, step: float
) -> tuple[Floats, Floats, Integers]:
    """Every step up to the last time, its inputs, and the places of the times asked for."""
    spec, counts = likelihood.spec, (times - times[0]) / step
    places = np.rint(counts).astype(int)
    if abs(counts - places).max() > 1e-3 or not 1 <= places[-1] <= _FURTHEST:
        raise DataError(
            f"With fractional noise, a forecast must lie a whole number of steps of {step:g} after the "
            f"last row, and at most {_FURTHEST:,}."
        )
    grid = np.arange(places[-1] + 1)
    covering = any(likelihood.data.increments)
    rows = inputs[np.searchsorted(places, grid) if covering else np.searchsorted(places, grid, "right") - 1]
    for i, name in enumerate(spec.inputs):
        if name == "t" or (spec.hold == "linear" and not covering):
            rows[:, i] = np.interp(grid, places, inputs[:, i])
    return grid * step, rows, places[1:]

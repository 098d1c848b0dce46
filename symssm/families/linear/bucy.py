"""The Kalman-Bucy filter of a model with integrated outputs: its steady state, as jets, and its path."""

import math
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.linalg import expm

from symssm.compiled.kernel import kernel
from symssm.compiled.matrix import Matrix
from symssm.compiled.tracing import traced
from symssm.data.prepare import prepare
from symssm.data.states import States
from symssm.families.linear.basis import NoSteadyState
from symssm.families.linear.system import Coefficients, System, system_of
from symssm.families.linear.transitions import radius, riccati, tabulate
from symssm.spec.description import Spec
from symssm.support.arrays import Floats
from symssm.support.errors import DataError, ModelError

FORGOTTEN = 20.0  # slowest time constants, after which the covariance has settled to 1e-17


class Part(NamedTuple):
    jets: Floats

    @property
    def value(self) -> Floats:
        return self.jets[:, :, 0, 0]

    @property
    def slopes(self) -> Floats:
        """The first derivatives, with the parameter first."""
        return self.jets[:, :, 0, 1:].transpose(2, 0, 1)


class KalmanBucy(NamedTuple):
    """dm = (drift m + forcing) dt + gain (dY - (design m + offset) dt), for the hidden states."""

    drift: Part  # -a
    forcing: Part
    design: Part  # c
    offset: Part
    noise: Part  # Sigma
    cov: Part  # gamma
    gain: Part
    closed: Part  # -alpha


def has_paper_form(system: System) -> bool:
    """Whether there are hidden states, no inputs, and outputs that are all integrated."""
    return bool(system.integrates.min() >= 0 and system.hidden.any()) and not system.spec.inputs


def kalman_bucy(system: System, found: Coefficients) -> KalmanBucy:
    """Raises NoSteadyState if there is none."""
    *parts, settles = _steady_state(found.drift, found.diffusion, outputs=tuple(system.integrates.tolist()))
    if not settles.item():
        raise NoSteadyState
    return KalmanBucy(*map(Part, parts))


@traced
def _steady_state(drift: Matrix, diffusion: Matrix, outputs: tuple[int, ...]) -> list[Matrix]:
    hidden = [state for state in range(len(drift) - 1) if state not in outputs]
    forcing, offset = drift[hidden, -1:], drift[list(outputs), -1:]
    drift, design = drift[np.ix_(hidden, hidden)], drift[np.ix_(outputs, hidden)]
    noise, shared = diffusion[np.ix_(outputs, outputs)], diffusion[np.ix_(hidden, outputs)]
    precision = noise.inverse()[0]
    regression = shared @ precision
    cov, settles = _continuous_riccati(
        drift - regression @ design,
        design.T @ precision @ design,
        diffusion[np.ix_(hidden, hidden)] - regression @ shared.T,
    )
    gain = cov @ design.T @ precision + regression
    return [drift, forcing, design, offset, noise, cov, gain, drift - gain @ design, settles]


def _continuous_riccati(drift: Matrix, precision: Matrix, noise: Matrix) -> list[Matrix]:
    """The maximal solution of drift P + P drift' - P precision P + noise = 0, by a Cayley transform."""
    rate, one = 2 * (radius(drift) + noise.dot(precision).magnitude(0.5)), drift.identity()
    shifted = drift - rate * one
    inverse = shifted.T.inverse()[0]
    factor = 2 * rate * (shifted + noise @ inverse @ precision).inverse()[0]
    return riccati(factor + one, inverse @ precision @ factor, factor @ noise @ inverse)


class KalmanBucyFilter:
    """dm = -a m dt + gain (dY - c m dt), with the settled covariance `gamma` and `alpha` = a + gain c."""

    def __init__(self, spec: Spec, theta: Floats) -> None:
        system = system_of(spec, {})
        self._spec, self._law = spec, _values(system, theta)
        self._names = [state.name for state, hidden in zip(spec.states, system.hidden, strict=True) if hidden]
        self._precision = np.linalg.inv(self._law.noise)
        self._memory = FORGOTTEN / -np.linalg.eigvals(self._law.closed).real.max()
        self.gamma = pd.DataFrame(self._law.cov, self._names, self._names)
        self.gain = pd.DataFrame(self._law.gain, self._names, [output.name for output in spec.outputs])
        self.alpha = pd.DataFrame(-self._law.closed, self._names, self._names)

    def riccati(self, times: Any, gamma0: Any = 0.0) -> Floats:
        """The covariance at each time, from gamma0 at time 0: a matrix, or a number times the identity."""
        times, size = np.asarray(times, dtype=float).ravel(), len(self._names)
        if not np.all(times >= 0):
            raise DataError("times must be numbers from 0 on.")
        excess, covs = _covariance(gamma0, size) - self._law.cov, np.tile(self._law.cov, (len(times), 1, 1))
        # The excess over the settled solution obeys an equation that is linear in its inverse.
        seen = self._law.design.T @ self._precision @ self._law.design
        jets = self._law.closed.T.copy()[..., None, None], seen[..., None, None]
        table, early = tabulate(*jets, self._memory, self._memory), times < self._memory
        if table is None:
            raise ModelError("The filter's rates are out of all proportion to each other.")
        change, gathered = table.over(times[early]).swapaxes(0, 1)
        decay = change + np.eye(size)
        covs[early] += decay.mT @ excess @ np.linalg.solve(np.eye(size) + gathered @ excess, decay)
        return covs

    def filter(self, data: Any, m0: Any = 0.0, gamma0: Any = None, **data_options: Any) -> States:
        """m <- exp(-alpha h) (m + gain dY) on evenly spaced data. With gamma0 the gain follows `riccati`."""
        data, law, size = prepare(self._spec, data, **data_options), self._law, len(self._names)
        if not (data.step and data.complete):
            raise DataError("The Kalman-Bucy filter needs evenly spaced rows with no gaps. Use fit.filter().")
        step, ages = data.step, np.arange(len(data.values)) - data.edges[data.series]
        count = 0 if gamma0 is None else min(math.ceil(self._memory / step), int(ages.max()) + 1)
        covs = np.concatenate([self.riccati(step * np.arange(count), gamma0 if count else 0), law.cov[None]])
        gains = law.gain + (covs - law.cov) @ law.design.T @ self._precision
        decays = np.ascontiguousarray(expm(step * (law.drift - gains @ law.design)))
        changes = np.where(data.increments, data.values, np.diff(data.values, axis=0, prepend=0))
        stages = np.minimum(ages, count)
        pushes = np.einsum("tij,tj->ti", gains[np.roll(stages, 1)], changes - step * law.offset.T)
        means = np.tile(first_mean(m0, size).T, (len(ages), 1))
        _recurse(means, ages, decays, np.ascontiguousarray(pushes + step * law.forcing.T))
        rows = data.own_rows
        return States(means[rows], covs[stages[rows]], data.index()[rows], self._names)

    def __repr__(self) -> str:
        return repr(pd.concat({"gamma": self.gamma, "gain": self.gain, "alpha": self.alpha}, axis=1))


def _values(system: System, theta: Floats) -> SimpleNamespace:
    if not has_paper_form(system):
        raise ModelError(
            "The Kalman-Bucy filter needs hidden states, no inputs, and outputs that are all integrated, "
            "as in dY = c X dt + sigma dW. Use fit.filter()."
        )
    try:
        law = kalman_bucy(system, system.coefficients(theta, 0))
    except NoSteadyState:
        raise ModelError(
            "There is no settled Kalman-Bucy filter at these parameters: it needs noise in every output, and "
            "states that are stable or seen. Use fit.filter()."
        ) from None
    return SimpleNamespace(**{name: matrix.value for name, matrix in law._asdict().items()})


def first_mean(m0: Any, size: int) -> Floats:
    try:
        mean = np.broadcast_to(np.asarray(m0, dtype=float).ravel(), size)
    except (TypeError, ValueError):
        mean = np.full(1, np.nan)
    if not np.isfinite(mean).all():
        raise ModelError(f"m0 must be a number, or one for each of the {size} hidden states, not {m0!r}.")
    return mean[:, None]


def _covariance(given: Any, size: int) -> Floats:
    try:
        matrix = np.asarray(given, dtype=float)
        matrix = matrix * np.eye(size) if matrix.ndim == 0 else matrix.reshape(size, size)
        if np.allclose(matrix, matrix.T, atol=0) and np.linalg.eigvalsh(matrix)[0] >= -1e-12 * matrix.max():
            return matrix
    except (TypeError, ValueError):
        pass
    raise ModelError(f"gamma0 must be a variance, or a covariance matrix of the {size} hidden states.")


@kernel
def _recurse(means: Floats, ages: Any, decays: Floats, pushes: Floats) -> None:
    for row in range(len(means)):
        if ages[row]:
            stage = min(ages[row], len(decays)) - 1
            for i in range(means.shape[1]):
                total = 0.0
                for j in range(means.shape[1]):
                    total += decays[stage, i, j] * (means[row - 1, j] + pushes[row, j])
                means[row, i] = total

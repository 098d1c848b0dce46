"""A model with its data: what a family supplies for fitting, and what users call."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from symssm.inference.formulas import divisors, log_units
from symssm.inference.objective import INVALID, Estimate, Evaluation, Objective
from symssm.inference.search import maximise
from symssm.inference.uncertainty import covariance
from symssm.inference.waves import Waves, has_waves
from symssm.spec.description import Spec
from symssm.spec.values import parameter_values
from symssm.support.arrays import Flags, Floats, Integers
from symssm.support.errors import DataError, ModelError, listed
from symssm.support.threads import stop_if_abandoned

if TYPE_CHECKING:
    from symssm.data.dataset import Dataset
    from symssm.inference.objective import Optimum
    from symssm.inference.restriction import Dynamics


STARTS = {
    "stationary": "{} from the stationary law",
    "diffuse": "{} diffuse (conditioned on the first observations)",
    "declared": "{} as declared",
    "estimated": "{} from a law estimated across the series",
}
SPIKE = 1e-6  # of an output's mean squared change: a first row with less variance is being fitted exactly


def no_maximum(output: str, state: str) -> str:
    return (
        f"The likelihood has no maximum: the start can fit the first value of {output} exactly while its "
        f"noise tends to zero. Declare {state}(0) ~ Diffuse instead."
    )


def spike_variance(values: Floats) -> float:
    """For one output's values."""
    head = values[:1000]
    return SPIKE * float(np.mean(np.diff(head[head == head]) ** 2))


class Evaluations(NamedTuple):
    """An `Evaluation` for each of many vectors of parameters. An invalid one has the value -inf."""

    values: Floats
    scores: Floats  # with one more axis than the values
    curvatures: Floats  # with two more


class Likelihood(Objective):
    """The log-likelihood of one data set, as a function of the free parameters."""

    method: str
    nobs: int
    family: Any  # the Family that made it
    given: Dataset  # the data as they were prepared, for a refit
    tuning: Mapping[str, Any] = {}  # the method's own options, as given, for a refit
    start_parameters = 0  # of a start that is estimated, and profiled out inside `evaluate`
    jitter = 0.0  # how far a value may depend on what was evaluated before
    start_notes: tuple[str, ...] = ()  # lines for the summary
    _alone: Sequence[Likelihood] = ()

    def __init__(self, spec: Spec, data: Dataset, fixed: Mapping[str, float]) -> None:
        lower, upper = np.array([(each.min, each.max) for each in spec.free]).reshape(-1, 2).T.copy()
        super().__init__(spec.names, lower, upper, fixed)
        self.spec, self.data = spec, data
        # By state: "stationary", "diffuse" (which means conditioned on), "declared" or "estimated".
        self.starts = {state.name: "diffuse" for state in spec.states}

    def log_units(self) -> Floats:
        return log_units(self.spec)

    def divisors(self) -> frozenset[str]:
        return divisors(self.spec)

    def waves(self, free: Flags) -> Waves:
        return Waves(self, self.spec, self.data.inputs, free)

    def projection(self, free: Flags) -> Callable[[Floats, Floats, float], Floats] | None:
        return waves.projected if has_waves(self.spec) and (waves := self.waves(free)).winding else None

    def finished(self, optimum: Optimum, restarts: bool) -> Optimum:
        return self.waves(self.free).finished(optimum, restarts) if has_waves(self.spec) else optimum

    def warnings(self, theta: Floats) -> list[str]:
        """Warnings about an estimate that only this family can give."""
        return []

    def start_text(self) -> str:
        """How the states start, for the summary."""
        groups = {kind: [name for name, own in self.starts.items() if own == kind] for kind in STARTS}
        return (
            "; ".join(STARTS[kind].format(listed(names)) for kind, names in groups.items() if names) or "none"
        )

    def approximation(self, theta: Floats) -> float:
        """About how far the log-likelihood may be from the exact one."""
        return 0.0

    def maximum(self, start: Mapping[str, float], restarts: bool = True) -> Optimum:
        """The estimate that this method defines."""
        return maximise(self, start, restarts)

    def fitted(self, start: Mapping[str, float], restarts: bool = True) -> tuple[Likelihood, Optimum]:
        """The maximum with its likelihood, which is another if the data call for another start."""
        return self, self.maximum(start, restarts)

    def stored_start(self) -> dict[str, Any]:
        """What `resumed` needs to know of a start that was chosen from the data, as JSON."""
        return {}

    def resumed(self, stored: Mapping[str, Any], theta: Floats, same_data: bool) -> Likelihood:
        """This likelihood with the start of an earlier fit at theta, as far as these data allow it."""
        return self

    def with_start(self, theta: Floats) -> tuple[Likelihood, Floats]:
        """The likelihood and parameters for filters and simulations: an estimated start adds its own."""
        return self, theta

    def rival(self, optimum: Optimum) -> tuple[Likelihood, Optimum] | None:
        """A fit under another start that the data leave open, which default intervals must also allow for."""
        return None

    def dynamics(self, theta: Floats) -> Dynamics | None:
        """How the mean moves near an estimate. Without it, intervals rest on the plain likelihood."""
        return None

    def estimate(self, optimum: Optimum) -> Estimate:
        return Estimate(optimum.theta, covariance(optimum))

    def criterion(self, optimum: Optimum) -> Likelihood:
        """The function that the optimum maximises, for profiles."""
        return self

    def without_priors(self) -> Likelihood:
        return self

    def log_prior(self, theta: Floats) -> float:
        """What priors add to the values of `evaluate`."""
        return 0.0

    def relabelled(self, optimum: Optimum, transform: Floats) -> tuple[Likelihood, Optimum]:
        """The same fit, after a signed permutation of the parameters that keeps the model's law."""
        if transform.trace() == len(transform):
            return self, optimum
        order, signs = abs(transform).argmax(axis=1), transform.sum(axis=1)
        return self, replace(
            optimum,
            theta=signs * optimum.theta[order] + 0.0,
            score=signs * optimum.score[order],
            curvature=signs[:, None] * optimum.curvature[order][:, order] * signs,
            moving=optimum.moving[order],
        )

    def keep_positive(self, names: Iterable[str]) -> None:
        """Bound at 0 the parameters whose sign is arbitrary."""
        for index in map(self.spec.names.index, names):
            if self.lower[index] < 0 and self.upper[index] >= -self.lower[index]:
                self.lower[index] = 0.0

    def require_enough_data(self) -> None:
        if self.nobs <= len(self.parameters):
            raise DataError(
                f"There are too few observations to estimate {len(self.parameters)} parameters: "
                f"{self.nobs}, beyond any that only fix the start."
            )

    def loglik(self, theta: Any) -> float:
        """The log-likelihood at a mapping or an array of parameters; -inf if they are invalid."""
        return self._at(theta, 0).value

    def score(self, theta: Any) -> Floats:
        """The gradient of `loglik`; NaN where that is -inf."""
        values = self.complete(theta)
        value, score = self.value_and_score(values) if self._allows(values) else INVALID[:2]
        return score[self.free] if value > -np.inf else np.full(len(self.parameters), np.nan)

    def value_and_score(self, theta: Floats) -> tuple[float, Floats]:
        """At all of the model's parameters. A family may have a way that needs no information matrix."""
        return self.evaluate(theta, 1)[:2]

    def logliks(
        self, thetas: Floats, series: Integers | None = None, order: int = 0, among: Sequence[int] = ()
    ) -> Evaluations:
        """`evaluate` at many vectors of all of the parameters, which a family may run side by side.

        `thetas` has a row for each vector. With `series`, it has a table of such rows for each of those
        series, which is evaluated alone. Derivatives are in the parameters that are numbered in `among`.
        """
        shape, size, block = thetas.shape[:-1], len(among) * bool(order), np.ix_(among, among)
        found = Evaluations(np.empty(shape), np.zeros((*shape, size)), np.zeros((*shape, size, size)))
        for index in np.ndindex(shape):
            stop_if_abandoned()
            part = self if series is None else self.alone(int(series[index[0]]))
            one = part.evaluate(np.array(thetas[index]), order * bool(size))
            found.values[index] = one.value
            if size and one.value > -np.inf:
                found.scores[index], found.curvatures[index] = one.score[[*among]], one.curvature[block]
        return found

    def alone(self, series: int) -> Likelihood:
        """The likelihood of one series, under the start that the equations suggest."""
        if not self._alone:
            parts, method = self.given.split(), self.method
            self._alone = [
                self.family.likelihood(self.spec, x, method, self.fixed, **self.tuning) for x in parts
            ]
        return self._alone[series]

    def series_logliks(self, theta: Any) -> Floats:
        """Each series' share of `loglik`."""
        return np.add.reduceat(self.row_logliks(self.complete(theta))[0], self.data.edges[:-1])

    def row_logliks(self, theta: Floats) -> tuple[Floats, Integers]:
        """Each row's share of the log-likelihood, and the number of observations in that."""
        at = self.with_start(theta)
        counts = np.count_nonzero(~np.isnan(self.family.innovations(*at)), axis=1)
        return self.family.terms(*at) - counts * np.log(2 * np.pi) / 2, counts

    def hessian(self, theta: Any) -> Floats:
        """The matrix of second derivatives of `loglik`; NaN where that is -inf."""
        found = self._at(theta, 2)
        if found.value > -np.inf:
            return -found.curvature[np.ix_(self.free, self.free)]
        return np.full((len(self.parameters),) * 2, np.nan)

    def complete(self, theta: Any) -> Floats:
        """All of the model's parameters, from a mapping or an array that may leave out fixed ones."""
        names = self.spec.names
        if not hasattr(theta, "keys"):
            given = np.atleast_1d(np.asarray(theta, dtype=float))
            if given.shape not in ((len(names),), (len(self.parameters),)):
                raise ModelError(
                    f"theta has {given.size} values, but the parameters are {', '.join(self.parameters)}."
                )
            theta = dict(zip(names if len(given) == len(names) else self.parameters, given, strict=True))
        return parameter_values(self.spec, {**theta, **self.fixed})

    def _at(self, theta: Any, order: int) -> Evaluation:
        values = self.complete(theta)
        return self.evaluate(values, order) if self._allows(values) else INVALID

    def _allows(self, theta: Floats) -> bool:
        return bool(np.all(np.isfinite(theta) & (self.lower <= theta) & (theta <= self.upper)))

"""Which likelihood serves a model and a method, how it is searched, and what a user should be told of it."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from itertools import islice

import numpy as np

from symssm.data.dataset import Dataset
from symssm.data.times import reaching_back
from symssm.families.fractional import guesses
from symssm.families.fractional.coefficients import Coefficients, fittable_module, hurst_parameters
from symssm.families.fractional.correction import corrected
from symssm.families.fractional.density import NONE, Derivatives, in_parameters, log_density
from symssm.families.fractional.domain import require_distance, require_domain
from symssm.families.fractional.guesses import Draws
from symssm.families.fractional.jets import logarithm
from symssm.families.fractional.likelihood import FractionalLikelihood
from symssm.families.fractional.measurement import measurement_warnings
from symssm.families.fractional.settling import Settler, roughness
from symssm.families.fractional.square_root import SquareRoot, square_root_law
from symssm.families.fractional.steps import steps_of
from symssm.families.fractional.toeplitz import Toeplitz
from symssm.inference.objective import Estimate, Optimum
from symssm.likelihood import Likelihood
from symssm.spec.description import Spec, Start
from symssm.spec.validation import validated
from symssm.support.arrays import Floats
from symssm.support.errors import ModelError

_EXCERPT, _EXCERPTS = 512, 8  # the length and least number of the runs on which to search
_TRIALS = 100  # values of the parameters, all of which a row must defeat to be refused

_CHUNK = 8192  # steps at a time, so that their arrays stay in cache


def likelihood(
    spec: Spec, data: Dataset, method: str | None, fixed: Mapping[str, float]
) -> FractionalLikelihood:
    if any(data.increments):  # levels are conditioned on, so a declared start matters only to increments
        data = reaching_back(spec, data)
    method = chosen_method(spec, method)
    by_transitions = method == "exact" and "square_root" in fittable_module(spec).ROWS
    return (SquareRootLikelihood if by_transitions else Estimator)(spec, data, method, fixed)


def restated(spec: Spec, data: Dataset) -> Spec:
    """A linear model as one of the linear family, for data on which only that one's likelihood is exact.

    Those have rows with some of the states blank, uneven steps while the states act on each other, or missing
    increments, after which the level is hidden.
    """
    module = fittable_module(spec)
    if not module.GAUSSIAN or (len(spec.states) == 1 and not any(data.increments)):
        return spec
    blank, starts = np.isnan(data.values[data.own_rows]), spec.starts
    if any(data.increments):
        if module.NEEDS_LEVEL or not all(data.increments) or not blank.any():
            return spec
        declared = {start.state for start in starts}
        starts += tuple(Start(state.name, "normal") for state in spec.states if state.name not in declared)
    else:
        partial = (blank.any(axis=1) & ~blank.all(axis=1)).any()
        coupled = len(module.ROWS["slope"]) > len(spec.states)
        if not (partial or (coupled and steps_of(spec, data, data.values).timeline)):
            return spec
        starts = tuple(Start(state.name, "diffuse") for state in spec.states)  # conditioned on the first row
    states = tuple(
        replace(state, noise=tuple((name, f"({spec.epsilon})*({text})") for name, text in state.noise))
        for state in spec.states
    )
    hurst = tuple(pair for pair in spec.hurst if pair[0].startswith("dB"))
    start_time = spec.start_time if spec.starts and any(data.increments) else "first"
    draft = replace(spec, family="linear", starts=starts, hurst=hurst, epsilon="1", start_time=start_time)
    try:
        return validated(draft if spec.epsilon == "1" else replace(draft, states=states))
    except ModelError:  # it is linear only once simplified
        return spec


def chosen_method(spec: Spec, method: str | None) -> str:
    module = fittable_module(spec)
    exact = len(spec.states) == 1 and (module.GAUSSIAN or "square_root" in module.ROWS)
    if method is None:
        return "exact" if exact else "linearised"
    if method == "exact" and not exact:
        raise ModelError(
            "method='exact' needs one state, a drift linear in it with a constant slope, and noise that is "
            "constant, or else Brownian and proportional to the state's square root. "
            "Leave method out to get 'linearised', which is nearest to it."
        )
    return method


class Estimator(FractionalLikelihood):
    def __init__(self, spec: Spec, data: Dataset, method: str, fixed: Mapping[str, float]) -> None:
        super().__init__(spec, data, method, fixed)
        trials = Draws(self, self.steps, fixed).varying(range(len(spec.names)))
        require_domain(spec, data, self.steps, islice(trials, _TRIALS))

    def require_enough_data(self) -> None:
        super().require_enough_data()
        if fittable_module(self.spec).IN_SHAPE:
            require_distance(self, next(Draws(self, self.steps, self.fixed).varying(())))

    def guesses(self, known: Mapping[str, float]) -> Iterator[Floats]:
        return guesses.guesses(self, known)

    def subsamples(self) -> Iterator[Likelihood]:
        # A faint wave stands out from the peaks of chance only in all of the data.
        if len(self.steps) > 3 * _EXCERPT * _EXCERPTS and "wave" not in fittable_module(self.spec).ROWS:
            most = max(_EXCERPTS, len(self.steps) // (16 * _EXCERPT))
            yield self.on(self.steps.excerpts(_EXCERPT, most, extremes=True))

    @property
    def confirmations(self) -> int:
        """Drawn start values agree more readily by chance than fitted ones."""
        return super().confirmations + 2 * bool(Settler(self, self.fixed).unsettled)

    def warnings(self, theta: Floats) -> list[str]:
        at = Coefficients(self.spec, theta)
        with np.errstate(all="ignore"):
            checks = _increments_as_levels, _extreme_hurst, _assumed_start, _partial_rows
            found = [warning for check in checks if (warning := check(self, at))]
            return found + measurement_warnings(self, theta)

    def estimate(self, optimum: Optimum) -> Estimate:
        plain = super().estimate(optimum)
        return corrected(self, optimum, plain) if self.method == "linearised" else plain


class SquareRootLikelihood(Estimator):
    """The likelihood of a square-root diffusion, from its exact transitions."""

    def innovations(self, theta: Floats) -> Floats:
        steps, law = self.steps, square_root_law(self.spec, theta)
        assert law
        with np.errstate(all="ignore"):
            return law.normal_scores(steps.before[:, 0], steps.after[:, 0], steps.lengths)[None]

    def terms(self, theta: Floats) -> Floats:
        law = square_root_law(self.spec, theta)
        assert law
        return self._log_densities(law)[0] + np.log(2 * np.pi) / 2

    def _value(self, at: Coefficients) -> float:
        law = square_root_law(self.spec, at.theta)
        return float(self._log_densities(law)[0].sum()) if law else -np.inf

    def _derivatives(self, at: Coefficients) -> Derivatives:
        if not (law := square_root_law(self.spec, at.theta)):
            return NONE
        logs, slopes, hessian = self._log_densities(law)
        total, information = np.zeros((2, at.size, at.size))
        total[0, 0], total[0, -3:], total[-3:, -3:] = logs.sum(), slopes.sum(axis=1), hessian
        information[-3:, -3:] = slopes @ slopes.T
        inflow, rate, variance = (entry.mean(at.size) for entry in at.at("square_root"))
        return in_parameters(
            total, information, np.array([_ratio(inflow, variance), rate, logarithm(variance)])
        )

    def _log_densities(self, law: SquareRoot) -> tuple[Floats, Floats, Floats]:
        steps, found = self.steps, []
        for start in range(0, len(steps), _CHUNK):
            span = slice(start, start + _CHUNK)
            lengths = steps.lengths[span] if isinstance(steps.lengths, np.ndarray) else steps.lengths
            found.append(law.log_densities(steps.before[span, 0], steps.after[span, 0], lengths))
        logs, slopes, hessians = zip(*found, strict=True)
        return np.concatenate(logs), np.hstack(slopes), np.sum(hessians, axis=0)


def _ratio(top: Floats, bottom: Floats) -> Floats:
    jet = (top - top[0, 0] / bottom[0, 0] * bottom) / bottom[0, 0]
    crossed = np.outer(jet[0, 1:], bottom[0, 1:]) / bottom[0, 0]
    jet[0, 0], jet[1:, 1:] = top[0, 0] / bottom[0, 0], jet[1:, 1:] - crossed - crossed.T
    return jet


def _extreme_hurst(likelihood: FractionalLikelihood, at: Coefficients) -> str | None:
    for index in hurst_parameters(at.spec):
        if index is None or not likelihood.free[index] or 0.01 < at.theta[index] < 0.99:
            continue
        if at.theta[index] < 0.5:
            cause = "Measurement noise does this, and the model has none."
        elif any(likelihood.data.increments):
            cause = "The likely cause is that the data are levels, passed as increments: leave out values=."
        else:
            cause = "Smoothed data do this, and so does a trend that the drift lacks."
        edge = round(at.theta[index])
        return (
            f"The Hurst index {at.spec.names[index]} is almost {edge}, where errors are unreliable. {cause}"
        )
    return None


def _increments_as_levels(likelihood: FractionalLikelihood, at: Coefficients) -> str | None:
    """Increments taken for levels look very rough or revert within a step, and fit well as a noise."""
    hursts, steps = at.hursts(), likelihood.steps
    if all(likelihood.brownian) or any(likelihood.data.increments):
        return None
    run = likelihood.on(steps.excerpts(4096, 1))
    slopes = [slope.value.mean() for (i, j), slope in at.slopes(run.steps.after).items() if i == j]
    if min(hursts) > 0.35 and -min(slopes) * np.mean(steps.lengths) < 0.3:
        return None
    allowance = 2 * len(likelihood.parameters) - 3  # for a model's freedom to mimic the noise
    as_levels = run.evaluate(at.theta, 0).value - allowance
    if sum(map(_stationary_fit, run.steps.after.T[: len(hursts)])) > as_levels:
        return (
            "The data look like fractional noise itself, not like its running sum. The likely cause is that "
            "they are increments but were passed as levels: if so, give values='increment' (or 'rate')."
        )
    return None


def _stationary_fit(values: Floats) -> float:
    """About the highest log-likelihood of the values as fractional Gaussian noise around their mean."""
    centred, counts = values - values.mean(), np.array([len(values)])

    def loglik(hurst: float) -> float:
        covariance = Toeplitz(counts, hurst)
        return log_density(covariance, centred, np.log(np.mean(covariance.whiten(centred) ** 2)))

    hurst = roughness(centred)
    low, middle, high = (loglik(hurst + change) for change in (-0.04, 0, 0.04))
    top = hurst + 0.02 * (high - low) / max(2 * middle - low - high, 1e-9)  # of the parabola through them
    return max(low, middle, high, loglik(min(max(top, 0.01), 0.99)))


def _assumed_start(likelihood: FractionalLikelihood, at: Coefficients) -> str | None:
    declared = {start.state for start in at.spec.starts if start.kind == "normal"}
    for state, summed in zip(at.spec.states, likelihood.data.increments, strict=True):
        if summed and at.module.NEEDS_LEVEL and state.name not in declared:
            return (
                f"The increments of {state.name} were summed from 0, and the model depends on the level. "
                f"To start elsewhere, add a line such as {state.name}(0) = 1."
            )
    return None


def _partial_rows(likelihood: FractionalLikelihood, at: Coefficients) -> str | None:
    missing = np.isnan(likelihood.data.values)
    if count := int((missing.any(axis=1) & ~missing.all(axis=1)).sum()):
        return f"{count:,} row(s) with some states missing were left out whole: this model needs every state."
    return None

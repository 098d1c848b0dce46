"""The result of a fit, for either family. All but the estimates is worked out when it is asked for."""

from __future__ import annotations

import contextlib
import math
import os
from collections.abc import Callable
from functools import cached_property, lru_cache, wraps
from typing import TYPE_CHECKING, Any, Concatenate, ParamSpec, TypeVar

import numpy as np
import pandas as pd

from symssm import cache, structure
from symssm.inference.findings import findings
from symssm.inference.optimum import Optimum
from symssm.inference.survey import Survey
from symssm.likelihood import Likelihood
from symssm.results import intervals, saving, sensitivity, states, summary
from symssm.results.derived import Quantity, derived_table
from symssm.results.outliers import outlier_warnings
from symssm.support.arrays import Floats
from symssm.support.errors import DataError, ModelError
from symssm.support.jsonable import jsonable
from symssm.support.text import Text

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from symssm.families.linear.spectra import Signal
    from symssm.model import Model
    from symssm.results.diagnostics import Diagnostics


P = ParamSpec("P")
T = TypeVar("T")

HIGHER = 0.01  # a gain in log-likelihood that makes another maximum
MOST_MOVES = 10  # to a higher maximum; a likelihood that keeps rising has none


def at_the_maximum(method: Callable[Concatenate[Fit, P], T]) -> Callable[Concatenate[Fit, P], T]:
    """If a method comes across a point above the maximum, the fit climbs from it and the method reruns."""

    @wraps(method)
    def run(fit: Fit, *args: P.args, **options: P.kwargs) -> T:
        while True:
            optimum, result = fit.optimum, method(fit, *args, **options)
            fit.climb_on()
            if fit.optimum is optimum:
                return result

    return run


class Fit:
    """Estimates with their uncertainty. A parameter fixed for this fit has a standard error of 0."""

    moves: tuple[float, ...] = ()  # the log-likelihoods of the maxima that it has left for higher ones

    def __init__(self, model: Model, likelihood: Likelihood, optimum: Optimum) -> None:
        self.model, self.optimum, self.estimate = model, optimum, likelihood.estimate(optimum)
        self.method, self.fixed, self.tuning = likelihood.method, likelihood.fixed, likelihood.tuning
        self.loglik, self.nobs = float(optimum.value), int(likelihood.nobs)
        self.starts, self.start_parameters = dict(likelihood.starts), likelihood.start_parameters
        self.on_bound = likelihood.free & ~optimum.moving
        self.profiled: dict[tuple[str, float], intervals.Ends] = {}  # in place of Wald's, by name and level
        self.attached: Likelihood | None = likelihood
        self.applied = False  # to other data than those that gave the estimates

    def climb_on(self) -> None:
        """Become the fit at a higher maximum, if a profile has shown the way to one."""
        survey = vars(self).get("survey")
        if self.applied or survey is None or len(self.moves) >= MOST_MOVES:
            return
        point, survey.highest = survey.highest, self.optimum
        if point.value < self.optimum.value + HIGHER:
            return
        likelihood = self.likelihood
        start = dict(zip(self.model.parameters, point.theta.tolist(), strict=True))
        with contextlib.suppress(DataError, ModelError):  # it may lead to what cannot be an estimate
            optimum = likelihood.maximum(start, restarts=False)
            gain = (
                optimum.value - likelihood.handicap(optimum.theta) + likelihood.handicap(self.optimum.theta)
            )
            if gain > self.optimum.value + HIGHER / 2:
                transform = structure.verdict(self.model.spec, self.fixed).transform(optimum.theta)
                higher = Fit(self.model, likelihood, likelihood.relabelled(optimum, transform))
                higher.moves = *self.moves, self.loglik
                vars(self).clear()  # of all that was worked out at the old one
                vars(self).update(vars(higher))

    @property
    def likelihood(self) -> Likelihood:
        if self.attached is None:
            raise DataError(
                "This needs the data, which a saved fit does not hold. Attach them with "
                "symssm.load_fit(path, data, ...) or fit.apply(data, ...)."
            )
        self.attached.data.require_unchanged()
        return self.attached

    def with_own_data(self, purpose: str) -> Fit:
        """This fit, unless it has been applied to other data, which that purpose rules out."""
        if self.applied:
            raise DataError(f"{purpose} needs the data that were fitted, but this fit is applied to others.")
        return self

    @property
    def theta(self) -> Floats:
        """`params` as a bare array."""
        return self.estimate.theta

    @property
    def errors(self) -> Floats:
        """`stderr` as a bare array."""
        return np.where(self.on_bound, np.nan, np.sqrt(self.estimate.covariance.diagonal()))

    @property
    def params(self) -> pd.Series:
        return pd.Series(self.theta, self._index, name="estimate", copy=True)

    @property
    def maximum(self) -> pd.Series:
        """Where `loglik` is reached: `params`, unless those are corrected for a coarse step."""
        return pd.Series(self.optimum.theta, self._index, name="maximum", copy=True)

    @property
    def stderr(self) -> pd.Series:
        return pd.Series(self.errors, self._index, name="stderr")

    @property
    def cov(self) -> pd.DataFrame:
        return self._labelled(self.estimate.covariance)

    @cached_property
    def derived(self) -> pd.DataFrame:
        """The model's named expressions of its parameters, with errors by the delta method."""
        covariance, each = self.estimate.covariance, self.quantities.items()
        return derived_table({name: (q.jet(self.theta)[0], q.error(covariance)) for name, q in each})

    @cached_property
    def estimates(self) -> dict[str, float]:
        """The parameters, and then the derived quantities."""
        return {name: float(value) for name, value in {**self.params, **self.derived["estimate"]}.items()}

    @property
    def converged(self) -> bool:
        return bool(self.optimum.converged)

    @property
    def at_bound(self) -> tuple[str, ...]:
        return tuple(name for name, on in zip(self.model.parameters, self.on_bound, strict=True) if on)

    @property
    def estimated(self) -> int:
        """The number of parameters that AIC and BIC count."""
        return 0 if self.applied else len(self.model.parameters) - len(self.fixed) + self.start_parameters

    @property
    def aic(self) -> float:
        return 2 * self.estimated - 2 * self.loglik

    @property
    def bic(self) -> float:
        return math.log(max(self.nobs, 1)) * self.estimated - 2 * self.loglik

    @cached_property
    @at_the_maximum
    def warnings(self) -> tuple[str, ...]:
        found = (*outlier_warnings(self), *findings(self.survey), *filter(None, [self.estimate.warning]))
        if not self.moves:
            return found
        return (
            *found,
            f"A profile rose above the first maximum, whose log-likelihood was {self.moves[0]:.4f}. The fit "
            "has moved to a higher one, so any estimates that were read from it before are out of date.",
        )

    @at_the_maximum
    def summary(self, level: float = 0.95, method: str = "auto") -> Text:
        """The estimates with their intervals, and all that they rest on. It is a string."""
        return summary.summary(self, level, method)

    @at_the_maximum
    def conf_int(
        self, level: float = 0.95, method: str = "auto", names: Any = None, **options: Any
    ) -> pd.DataFrame:
        """Intervals by "auto", "wald", "profile", "sandwich" or "bootstrap", within each parameter's range.

        "auto" is Wald's interval where the log-likelihood is a parabola. Elsewhere it is the profile's,
        restricted (REML) if the mean is estimated. `names` are the parameters by default, and may be
        derived quantities. Where there is no usable standard error, as with an estimate on a bound, "wald"
        and "sandwich" give way to the profile. A bootstrap takes `replications`, `seed` and `executor`.
        """
        return intervals.conf_int(self, level, method, names, options)

    @at_the_maximum
    def profile(self, name: str, values: Any = None, points: int = 31) -> pd.DataFrame:
        """For each value of a parameter or derived quantity: the best log-likelihood, and where it is."""
        return intervals.profile_table(self, name, values, points)

    def sandwich(self) -> pd.DataFrame:
        """A covariance like `cov` that also holds for noise with heavy tails or an uneven variance."""
        return self._labelled(self._sandwich)

    def filter(self, times: Any = None, *, inputs: Any = None, series: Any = None) -> states.States:
        """The states given the data up to each time: at the data's rows, or at any other times."""
        return states.estimated(self, times, inputs, series, smooth=False)

    def smooth(self, times: Any = None, *, inputs: Any = None, series: Any = None) -> states.States:
        """The states given all of the data. `inputs` are needed for times after the last row."""
        return states.estimated(self, times, inputs, series, smooth=True)

    @at_the_maximum
    def forecast(
        self,
        steps: int | None = None,
        times: Any = None,
        inputs: Any = None,
        *,
        dt: Any = None,
        series: Any = None,
        parameter_uncertainty: bool = True,
    ) -> states.States:
        """The states for some steps after the last row, or at later times. See also `.outputs`.

        The bands include the uncertainty of the estimates, unless `parameter_uncertainty` is False.
        """
        return states.forecast(self, steps, times, inputs, dt, series, parameter_uncertainty)

    def residuals(self) -> pd.DataFrame:
        """Standardised errors of prediction: NaN for a blank, and no row for what is only conditioned on."""
        return states.residuals(self)

    def diagnostics(self, level: float = 0.95, lags: int | None = None) -> Diagnostics:
        """Tests of the residuals' whiteness, normality and variance, worded as findings."""
        from symssm.results.diagnostics import diagnose

        return diagnose(self, level, lags)

    def spectrum(self, output: str | None = None, accumulates: bool | None = None) -> pd.DataFrame:
        """A linear model's one-sided spectral density beside that of the data, by frequency."""
        return self.signal(output, accumulates).spectrum()

    def allan(self, output: str | None = None, accumulates: bool | None = None) -> pd.DataFrame:
        """A linear model's Allan deviation beside that of the data, by averaging time."""
        return self.signal(output, accumulates).allan()

    def signal(self, output: str | None, accumulates: bool | None) -> Signal:
        from symssm.families.linear.spectra import Signal
        from symssm.families.linear.states import plan_of

        if self.model.spec.family != "linear":
            raise ModelError("Spectra and Allan deviations are for linear models. Try plot('scaling').")
        likelihood, theta = self.likelihood.with_start(self.theta)
        return Signal(plan_of(likelihood), theta, states.output_number(self, output), accumulates)

    def plot(self, kind: str = "overview", *, figure: Figure | None = None, **options: Any) -> Figure:
        """A picture: "overview", "states", "residuals", "spectrum", "allan", "scaling" or "profile".

        `series=` and `output=` choose what is shown, and `names=` the profiles.
        """
        from symssm.plots.figures import draw

        return draw(self, kind, figure, **options)

    @at_the_maximum
    def report(self, path: str | os.PathLike[str]) -> None:
        """Write the summary, the diagnostics and the pictures as one self-contained page."""
        from symssm.results.report import write_report

        write_report(self, path)

    @at_the_maximum
    def apply(self, data: Any, **data_options: Any) -> Fit:
        """These estimates with other data, to filter, forecast or test them. Nothing is fitted again."""
        return saving.apply(self, data, data_options)

    @at_the_maximum
    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model and the results as JSON, without the data. `symssm.load_fit` reads it."""
        saving.save(self, path)

    def processes(self) -> pd.DataFrame:
        """The fractional paper's Y, Z and Q at the estimate, with a column under each for every noise."""
        from symssm.families.fractional.processes import processes

        return processes(self.likelihood, self.optimum.theta)

    @at_the_maximum
    def to_dict(self, level: float = 0.95, method: str = "auto") -> dict[str, Any]:
        """The results as plain values for JSON, with None for a missing error or an infinite end."""
        tables = {
            "params": self.params,
            "stderr": self.stderr,
            "maximum": self.maximum,
            "derived": self.derived.T,
            "conf_int": self.conf_int(level, method, self.estimates).T,
        }
        others = ("method", "loglik", "aic", "bic", "nobs", "converged", "at_bound", "fixed", "warnings")
        return jsonable(tables | {name: getattr(self, name) for name in (*others, "starts")})

    def __repr__(self) -> str:
        return str(self.summary())

    def _repr_html_(self) -> str:
        return self.summary().html

    # With `derived` and `warnings`, these are what a summary needs of the data. A saved fit holds them.

    @cached_property
    def setting(self) -> tuple[str, ...]:
        return summary.setting(self.likelihood)

    @cached_property
    def fingerprint(self) -> str:
        return saving.fingerprint(self.likelihood.data)

    @cached_property
    def conventions(self) -> saving.Conventions:
        return saving.Conventions.of(self.likelihood)

    @property
    def origin(self) -> str | None:
        """The date at which t = 0, or "series". None unless the times were dates."""
        return self.conventions.origin

    @cached_property
    def ranges(self) -> dict[str, intervals.Ends]:
        return intervals.ranges(self)

    @cached_property
    def auto(self) -> Survey | intervals.Stored:
        return self.survey

    @cached_property
    def survey(self) -> Survey:
        return Survey(self.likelihood, self.optimum, self.estimate, self.quantities)

    @cached_property
    @at_the_maximum
    def irregular(self) -> tuple[str, ...]:
        return intervals.irregular(self)

    # These are worked out again when other data are attached.

    @cached_property
    def quantities(self) -> dict[str, Quantity]:
        names = cache.module(self.model.spec).DERIVED
        return {name: Quantity(self.likelihood, self.theta, name) for name in names}

    @cached_property
    def _sandwich(self) -> Floats:
        return sensitivity.sandwich(self)

    def _labelled(self, covariance: Floats) -> pd.DataFrame:
        matrix = np.where(self.on_bound | self.on_bound[:, None], np.nan, covariance)
        return pd.DataFrame(matrix, self._index, self._index)

    @property
    def _index(self) -> pd.Index:
        return _labels(self.model.parameters).view()


@lru_cache(maxsize=64)
def _labels(names: tuple[str, ...]) -> pd.Index:
    """Kept, since a view of an Index is quicker to make than a new one."""
    return pd.Index(names, dtype=object)

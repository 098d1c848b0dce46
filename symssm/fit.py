"""What users get from a fit: a face on its record. All but the estimates is worked out when asked for."""

from __future__ import annotations

import os
from collections.abc import Callable
from operator import attrgetter
from typing import TYPE_CHECKING, Any, TypeVar

import pandas as pd

from symssm.data.states import States
from symssm.results import findings, intervals, predictions, saving, states, summary
from symssm.results.estimation import settled
from symssm.results.predictions import Predictions
from symssm.results.record import Record
from symssm.support.errors import ModelError, listed
from symssm.support.jsonable import jsonable
from symssm.support.text import Text

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from symssm.results.diagnostics import Diagnostics

T = TypeVar("T")


def _recorded(name: str, doc: str) -> Any:
    return property(attrgetter(f"record.{name}"), doc=doc)


class Fit:
    """Estimates with their uncertainty.

    If an interval, a forecast or a warning comes across a point above the maximum, the fit moves to the
    higher maximum, and all that it reports from then on follows.
    """

    params = _recorded("params", "The estimates, by name.")
    stderr = _recorded("stderr", "Their standard errors: 0 if fixed for this fit, and NaN if there is none.")
    maximum = _recorded("maximum", "Where `loglik` is reached: `params`, unless those are corrected.")
    derived = _recorded("derived", "The model's named expressions, with errors by the delta method.")
    estimates = _recorded("estimates", "The parameters, and then the derived quantities.")
    theta = _recorded("theta", "`params` as a bare array.")
    loglik = _recorded("loglik", "The log-likelihood.")
    logprior = _recorded(
        "logprior", "The log density of the priors where `loglik` is reached; 0 without any."
    )
    rests_on_prior = _recorded(
        "rests_on_prior", "The parameters that owe most of their variance to the priors."
    )
    loglik_error = _recorded("loglik_error", "About how far `loglik` may be from the exact log-likelihood.")
    aic = _recorded("aic", "Akaike's information criterion.")
    bic = _recorded("bic", "The Bayesian information criterion.")
    nobs = _recorded("nobs", "The number of observed values that are not conditioned on.")
    converged = _recorded("converged", "Whether a maximum was reached.")
    at_bound = _recorded("at_bound", "The parameters that lie on a bound.")
    method = _recorded("method", "The likelihood or estimator.")
    fixed = _recorded("fixed", "The values that were held for this fit.")
    starts = _recorded("starts", 'By state: "stationary", "diffuse", "declared" or "estimated".')
    origin = _recorded("conventions.origin", 'With dates: that at which t = 0, or "series".')
    likelihood = _recorded("likelihood", "The log-likelihood of the attached data, as a function.")

    def __init__(self, model: Any, record: Record) -> None:
        self.model, self.record = model, record

    @property
    def cov(self) -> pd.DataFrame:
        return self.record.labelled(self.record.estimate.covariance)

    @property
    def priors(self) -> dict[str, str]:
        """The laws, by name. With any, the estimates are the posterior's mode."""
        return dict(self.record.spec.priors)

    @property
    def warnings(self) -> tuple[str, ...]:
        return self._settled(findings.warnings)

    def summary(self, level: float = 0.95, method: str = "auto") -> Text:
        """The estimates with their intervals, and all that they rest on. It is a string."""
        return self._settled(lambda record: _summary(record, level, method))

    def conf_int(
        self, level: float = 0.95, method: str = "auto", names: Any = None, **options: Any
    ) -> pd.DataFrame:
        """Intervals by "auto", "wald", "profile", "sandwich" or "bootstrap", within each parameter's range.

        "auto" is Wald's interval where the log-likelihood is a parabola. Elsewhere it is the profile's,
        restricted (REML) if the mean is estimated. `names` are the parameters by default, and may be
        derived quantities. Where there is no usable standard error, as with an estimate on a bound, "wald"
        and "sandwich" give way to the profile. A bootstrap takes `replications`, `seed` and `executor`.
        """
        return self._settled(lambda record: _conf_int(record, level, method, names, **options))

    def profile(self, name: str, values: Any = None, points: int = 31) -> pd.DataFrame:
        """For each value of a parameter or derived quantity: the best log-likelihood, and where it is."""
        return self._settled(lambda record: intervals.profile_table(record, name, values, points))

    def sandwich(self) -> pd.DataFrame:
        """A covariance like `cov` that also holds for noise with heavy tails or an uneven variance."""
        _require_data_to_decide(self.record)
        return self.record.labelled(intervals.sandwich(self.record))

    def filter(self, times: Any = None, *, inputs: Any = None, series: Any = None) -> States:
        """The states given the data up to each time: at the data's rows, or at any other times."""
        return states.estimated(self.record, times, inputs, series, smooth=False)

    def smooth(self, times: Any = None, *, inputs: Any = None, series: Any = None) -> States:
        """The states given all of the data. `inputs` are needed for times after the last row."""
        return states.estimated(self.record, times, inputs, series, smooth=True)

    def forecast(
        self,
        steps: int | None = None,
        times: Any = None,
        inputs: Any = None,
        *,
        dt: Any = None,
        series: Any = None,
        parameter_uncertainty: bool = True,
    ) -> States:
        """The states for some steps after the last row, or at later times. See also `.outputs`.

        The bands include the uncertainty of the estimates, unless `parameter_uncertainty` is False.
        """
        request = steps, times, inputs, dt, series, parameter_uncertainty
        return self._settled(lambda record: states.forecast(record, *request))

    def predict(self, horizon: Any) -> Predictions:
        """Each row's outputs, given the data up to `horizon` time units before it, noise included.

        `math.inf` gives the free run, which follows the inputs alone, and 0 uses all earlier times.
        """
        return predictions.predict(self.record, horizon)

    def prediction_errors(self, horizons: Any = None) -> pd.DataFrame:
        """For each output and horizon: how far `predict` is from the data, and how far it should be."""
        return predictions.errors_by_horizon(self.record, horizons)

    def paths(
        self, count: int, times: Any = None, seed: Any = None, *, inputs: Any = None, series: Any = None
    ) -> pd.DataFrame:
        """Draws of the states' whole path given the data, by draw and time. The rest is as in `smooth`."""
        return states.paths(self.record, count, times, seed, inputs, series)

    def effects(self) -> States:
        """The `mean` and `sd` of each series' random effects, given its data."""
        return self.record.family.effects(*self.likelihood.with_start(self.theta))

    def residuals(self) -> pd.DataFrame:
        """Standardised errors of prediction: NaN for a blank, and no row for what is only conditioned on."""
        return states.residuals(self.record)

    def diagnostics(self, level: float = 0.95, lags: int | None = None) -> Diagnostics:
        """Tests of the residuals' whiteness, normality, variance and ties to each input, and the outliers."""
        from symssm.results.diagnostics import diagnose

        return diagnose(self.record, level, lags)

    def spectrum(
        self, frequencies: Any = None, output: Any = None, accumulates: Any = None, series: Any = None
    ) -> pd.DataFrame:
        """An output's one-sided spectral density beside the data's, which is Lomb-Scargle at uneven times."""
        from symssm.results.spectra import Signal, curve

        return curve(Signal.spectrum, self.record, frequencies, output, accumulates, series)

    def allan(
        self, taus: Any = None, output: Any = None, accumulates: Any = None, series: Any = None
    ) -> pd.DataFrame:
        """An output's Allan deviation under the model beside that of the data, by averaging time."""
        from symssm.results.spectra import Signal, curve

        return curve(Signal.allan, self.record, taus, output, accumulates, series)

    def processes(self) -> pd.DataFrame:
        """The fractional paper's Y, Z and Q at the estimate, with a column under each for every noise."""
        return self.record.family.processes(self.likelihood, self.record.optimum.theta)

    def plot(self, kind: str = "overview", *, figure: Figure | None = None, **options: Any) -> Figure:
        """A picture on one page.

        The kinds are "overview", "states", "residuals", "predictions", "forecast", "paths", "effects",
        "spectrum", "allan", "scaling" and "profile". `series=`, `output=` and `names=` choose what is shown,
        and each kind takes the options of the method of its name, such as `horizon=` or `steps=`.
        """
        from symssm.plots.figures import draw

        if kind == "profile":  # these may move the fit, which must not happen halfway through a picture
            for name in intervals.chosen(self.record, options.get("names")):
                self.conf_int(method="profile", names=name)
        elif kind == "forecast":
            self.conf_int()
        return draw(self.record, kind, figure, **options)

    def report(self, path: str | os.PathLike[str]) -> None:
        """Write the summary, the diagnostics and the pictures as one self-contained page."""
        from symssm.plots.report import write_report

        text = self.summary()
        write_report(self.record, text, path)

    def apply(self, data: Any, **data_options: Any) -> Fit:
        """These estimates with other data, to filter, forecast or test them. Nothing is fitted again."""
        self._settled(saving.worked_out)  # first, since the data may be a stream that is read only once
        return Fit(self.model, saving.apply(self.record, data, data_options))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model and the results as JSON, without the data. `symssm.load_fit` reads it."""
        self._settled(lambda record: saving.save(record, path))

    def to_dict(self, level: float = 0.95, method: str = "auto") -> dict[str, Any]:
        """The results as plain values for JSON, with None for a missing error or an infinite end."""
        return self._settled(lambda record: _as_dict(record, level, method))

    def __repr__(self) -> str:
        return str(self.summary())

    def _repr_html_(self) -> str:
        return self.summary().html

    def _settled(self, work: Callable[[Record], T]) -> T:
        self.record, result = settled(self.record, work)
        return result


def _conf_int(record: Record, level: float, method: str, names: Any, **options: Any) -> pd.DataFrame:
    chosen = intervals.requested(record, level, method, names, options)
    if method in ("sandwich", "bootstrap"):
        _require_data_to_decide(record)
    if method != "bootstrap":
        return intervals.conf_int(record, level, method, chosen)
    from symssm.studies.bootstrap import bootstrap_interval

    return bootstrap_interval(record.with_own_data("A bootstrap"), level, names=chosen, **options)


def _require_data_to_decide(record: Record) -> None:
    if names := record.rests_on_prior:
        raise ModelError(
            "Sandwich errors and the bootstrap show only how the estimates vary with the data, and would be "
            f"too narrow where the priors decide, as for {listed(names)}. Use the default intervals."
        )


def _summary(record: Record, level: float, method: str) -> Text:
    return summary.summary(record, _conf_int(record, level, method, record.estimates), level, method)


def _as_dict(record: Record, level: float, method: str) -> dict[str, Any]:
    own = "params stderr maximum method loglik loglik_error aic bic nobs converged at_bound fixed starts"
    ends = _conf_int(record, level, method, record.estimates)
    found = {"derived": record.derived.T, "conf_int": ends.T, "warnings": findings.warnings(record)}
    if record.spec.priors:
        own, found["priors"] = f"{own} logprior rests_on_prior", dict(record.spec.priors)
    return jsonable({name: getattr(record, name) for name in own.split()} | found)

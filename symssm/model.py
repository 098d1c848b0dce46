"""Models, as users declare and use them."""

from __future__ import annotations

import os
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Literal

import numpy as np
import pandas as pd

from symssm import cache, design
from symssm.data.times import lead_times, require_start_at_zero
from symssm.family import family_of
from symssm.spec.carma import carma_spec
from symssm.spec.description import Spec
from symssm.spec.loading import parse_model, read_model
from symssm.spec.text import equations
from symssm.spec.values import bounded_theta
from symssm.support.arrays import Floats

if TYPE_CHECKING:
    from symssm.checks import Report
    from symssm.families.linear.bucy import KalmanBucyFilter
    from symssm.families.linear.system import Discrete
    from symssm.fit import Fit
    from symssm.likelihood import Likelihood
    from symssm.posterior import Posterior
    from symssm.symbolic.objects import Symbolic

Values = Mapping[str, float]
Priors = Mapping[str, str | None] | Literal[False] | None


class Model:
    """What models of every family share. `load` makes one, as do the constructors below."""

    spec: Spec
    name = "model"
    _classes: ClassVar[dict[str, type[Model]]] = {}  # by family

    def __init_subclass__(cls, family: str | None = None) -> None:
        if family:
            Model._classes[family] = cls

    @staticmethod
    def from_spec(spec: Spec, name: str = "model") -> Model:
        model: Model = object.__new__(Model._classes.get(spec.family, Model))
        model.spec, model.name = spec, name
        return model

    @property
    def parameters(self) -> tuple[str, ...]:
        """The free parameters' names."""
        return self.spec.names

    @property
    def states(self) -> tuple[str, ...]:
        return tuple(state.name for state in self.spec.states)

    @property
    def outputs(self) -> tuple[str, ...]:
        return tuple(output.name for output in self.spec.outputs)

    def __repr__(self) -> str:
        lines = [*equations(self.spec), f"parameters: {', '.join(self.parameters) or 'none'}"]
        return "\n    ".join([type(self).__name__, *lines])

    def _repr_latex_(self) -> str:
        from symssm.symbolic.objects import typeset

        return typeset(self.spec)

    @property
    def symbolic(self) -> Symbolic:
        """The model's drift, diffusion, matrices and more, as sympy objects."""
        from symssm.symbolic.objects import Symbolic

        return Symbolic(self.spec, family_of(self.spec).algebra(self.spec))

    def check(
        self,
        at: Values | None = None,
        n: int | None = None,
        dt: float | None = None,
        x0: Any = None,
        *,
        fixed: Values | None = None,
        method: str | None = None,
        inputs: Any = None,
        precision: float | None = None,
    ) -> Report:
        """Whether the model can be estimated, and with at, n and dt, how precisely."""
        from symssm.checks import check

        if n is not None:
            require_start_at_zero(self.spec)
        plan = {"n": n, "dt": dt, "x0": x0, "method": method, "inputs": inputs}
        return check(self.spec, at, fixed, precision, **plan)

    def generate(self, folder: str | os.PathLike[str]) -> Path:
        """Write the model's generated module into a folder, and return its path."""
        return cache.write(self.spec, self.name, folder)

    def simulate(
        self,
        params: Values,
        n: int | None = None,
        dt: float | None = None,
        *,
        times: Any = None,
        x0: Any = None,
        inputs: Mapping[str, Any] | None = None,
        series: int | None = None,
        seed: Any = None,
    ) -> pd.DataFrame:
        """A path of n steps of dt, or at the given times, as a table that `fit` takes.

        With `series`, that many paths, each with new random effects, numbered in a column "series".
        """
        stamps, step = design.schedule(self.spec, n, dt, times)
        first, rng = design.first_state(self.spec, x0), design.generator(seed)

        def draw(spec: Spec, theta: Floats, rows: Floats) -> dict[str, Floats]:
            known = {name: column for name, column in zip(spec.inputs, rows.T, strict=True) if name != "t"}
            return {"t": stamps, **self._paths(spec, theta, stamps, step, first, rows, rng), **known}

        if series is None and not self.spec.groupings:
            rows = design.input_rows(self.spec, inputs, stamps)
            return pd.DataFrame(draw(self.spec, self._theta(params, "params"), rows), copy=False)
        from symssm.studies.panel import simulated_panel

        return simulated_panel(self.spec, params, stamps, inputs, series, draw)

    def information(
        self, at: Values, n: int, dt: float, x0: Any = None, method: str | None = None, *, inputs: Any = None
    ) -> pd.DataFrame:
        """The Fisher information of n steps of dt, at the given parameters."""
        require_start_at_zero(self.spec)
        theta, first = self._theta(at, "at"), design.first_state(self.spec, x0)
        matrix = family_of(self.spec).information(
            self.spec, theta, *design.grid(n, dt), first, method, inputs=inputs
        )
        return pd.DataFrame(matrix, index=self.parameters, columns=self.parameters)

    def likelihood(
        self, data: Any, method: str | None = None, fixed: Values | None = None, **options: Any
    ) -> Likelihood:
        """The log-likelihood of the data, with its score and Hessian."""
        from symssm.results.estimation import likelihood_of

        return likelihood_of(self.spec, data, method, fixed, **options)

    def fit(
        self,
        data: Any,
        method: str | None = None,
        start: Values | None = None,
        fixed: Values | None = None,
        *,
        restarts: bool = True,
        priors: Priors = None,
        **options: Any,
    ) -> Fit:
        """Estimate the parameters. With `restarts=False`, find only the maximum nearest the start values.

        With priors, such as {"a": "LogNormal(0, 1)"}, the estimate is the posterior's mode. They add to those
        of the model file, or replace them by name. "flat" takes one away, and `priors=False` all.
        """
        from symssm.fit import Fit  # with numba, which a check does not need
        from symssm.results.estimation import estimate

        choices = method, start, fixed, restarts, priors
        return Fit(self, estimate(self.spec, self.name, data, *choices, **options))

    def sample(
        self,
        data: Any,
        priors: Priors = None,
        draws: int = 1000,
        chains: int = 4,
        seed: Any = None,
        *,
        sampler: str = "auto",
        executor: Any = None,
        **options: Any,
    ) -> Posterior:
        """Draws from the posterior, `draws` in each chain. The priors and the options are those of `fit`.

        The sampler is "independence" or "nuts", and "auto" takes the first wherever it is efficient. The
        executor is as in `study`, and never changes the draws.
        """
        from symssm.posterior import sample

        return sample(self.spec, self.name, data, priors, draws, chains, seed, sampler, executor, **options)

    def fit_each(self, data: Any, series: Any = None, executor: Any = None, **options: Any) -> pd.DataFrame:
        """One fit for each series, as a table. It takes the options of `fit`, and runs as `study` does."""
        from symssm.studies.outcomes import fit_each

        return fit_each(self.spec, data, series, executor, options)

    def _paths(
        self,
        spec: Spec,
        theta: Floats,
        times: Floats,
        step: float | None,
        x0: Floats | None,
        inputs: Floats,
        rng: Any,
    ) -> dict[str, Floats]:
        """A path begins at the model's start_time, which may be before the first row."""
        draw = family_of(spec).simulate
        given = () if x0 is None else tuple(np.array(self.states)[~np.isnan(x0)])
        if not (lead := lead_times(spec, times[:1], times[-1:], given)[0]):
            return draw(spec, theta, times, step, x0, inputs, rng)
        times, inputs = np.append(times[0] - lead, times), np.vstack([inputs[:1], inputs])
        inputs[0, [name == "t" for name in spec.inputs]] = times[0]
        inputs[0, [name in spec.impulses for name in spec.inputs]] = 0  # they act at the first row alone
        paths = draw(spec, theta, times, step if lead == step else None, x0, inputs, rng)
        return {name: path[1:] for name, path in paths.items()}

    def _theta(self, values: Values, option: str) -> np.ndarray:
        return bounded_theta(self.spec, values, option)


class LinearModel(Model, family="linear"):
    """dX = (drift_offset - a X) dt + b dW1, seen as dY = (output_offset + c X) dt + sigma dW2.

    With observation="point", Y = output_offset + c X + sigma * a standard normal. The offsets may
    hold the symbols in `inputs`. With `hurst`, the columns of b multiply fractional noises: it has an
    entry for each, or one for all, which is a number, a parameter or "flicker". 0.5 is Wiener noise.
    """

    def __init__(
        self,
        a: Any,
        b: Any,
        c: Any,
        sigma: Any,
        observation: str = "integrated",
        parameters: Mapping[str, Any] | None = None,
        *,
        drift_offset: Any = None,
        output_offset: Any = None,
        inputs: Any = (),
        hold: str = "step",
        hurst: Any = 0.5,
    ) -> None:
        from symssm.symbolic.declare import linear_spec

        offsets = drift_offset, output_offset
        self.spec = linear_spec(a, b, c, sigma, observation, parameters, *offsets, inputs, hold, hurst)

    def limit_contrast(self, theta: Values, truth: Values) -> tuple[float, float]:
        """The paper's Y1 and Y2: the limits of H1 / n and H2 / (n h), less their values at the truth."""
        from symssm.families.linear.limits import Contrasts

        return Contrasts(self.spec, self._theta(truth, "truth"))(self._theta(theta, "theta"))

    def discretize(self, params: Values, dt: float) -> Discrete:
        """The exact discrete-time matrices for a step, for a filter of your own."""
        from symssm.families.linear.system import discretize

        return discretize(self.spec, self._theta(params, "params"), design.grid(1, dt)[1])

    def kalman_bucy(self, params: Values) -> KalmanBucyFilter:
        """The continuous-time filter: `gamma`, `gain`, `alpha`, `riccati(times)` and `filter(data)`."""
        from symssm.families.linear.bucy import KalmanBucyFilter

        return KalmanBucyFilter(self.spec, self._theta(params, "params"))


class FractionalModel(Model, family="fractional"):
    """dX = drift dt + epsilon sigma dB, with B a fractional Brownian motion and X seen throughout."""

    def __init__(
        self,
        states: Any,
        drift: Any,
        sigma: Any,
        hurst: Any,
        epsilon: Any = 1,
        *,
        ito: bool = False,
        parameters: Mapping[str, Any] | None = None,
        inputs: Any = (),
        hold: str = "step",
    ) -> None:
        from symssm.symbolic.declare import fractional_spec

        self.spec = fractional_spec(states, drift, sigma, hurst, epsilon, ito, parameters, inputs, hold)

    def limit_contrast(self, theta: Values, truth: Values, n: int, dt: float, x0: Any = None) -> float:
        """The paper's Y_H: epsilon² times the log-likelihood ratio to the truth, as epsilon shrinks."""
        from symssm.families.fractional.information import limit_contrast

        at, true = self._theta(theta, "theta"), self._theta(truth, "truth")
        first = design.first_state(self.spec, x0)
        return limit_contrast(self.spec, at, true, *design.grid(n, dt), first)


class NonlinearModel(Model, family="nonlinear"):
    """dX = drift dt + sigma dW (Itô), with hidden states and measurements of any law.

    `measurements` maps each output to its law, as ("Poisson", exp(x)) or "Poisson(exp(x))", or to an
    expression that is seen exactly. A last item {"lower": ..., "upper": ...} censors a law. `starts` maps
    states to values or laws, and `impulses` maps columns of the data to their coefficient in each state.
    """

    def __init__(
        self,
        states: Any,
        drift: Any,
        sigma: Any,
        measurements: Mapping[Any, Any],
        parameters: Mapping[str, Any] | None = None,
        *,
        starts: Mapping[Any, Any] | None = None,
        inputs: Any = (),
        impulses: Mapping[Any, Any] | None = None,
        hold: str = "step",
    ) -> None:
        from symssm.symbolic.declare import nonlinear_spec

        self.spec = nonlinear_spec(
            states, drift, sigma, measurements, parameters, starts, inputs, impulses, hold
        )


def load(path: str | os.PathLike[str], indices: Mapping[str, Any] | None = None) -> Model:
    """The model in a TOML file. `indices` replaces sizes and lists in its table of that name."""
    return Model.from_spec(read_model(path, indices), Path(path).stem)


def loads(text: str, indices: Mapping[str, Any] | None = None) -> Model:
    """The model in a TOML text."""
    return Model.from_spec(parse_model(text, indices))


def carma(p: int, q: int = 0, noise: str = "fitted") -> Model:
    """CARMA(p, q): y = mean + b(D) X, where a(D) X is white noise and D is the derivative in time.

    Here a(z) = z^p + a1 z^(p-1) + ... + ap and b(z) = b0 + b1 z + ... + bq z^q. The measurement noise's sd is
    "fitted" as s, "given" in a column named error, "both" of these in quadrature, or "none".
    """
    return Model.from_spec(carma_spec(p, q, noise), f"carma_{p}_{q}")


def load_fit(path: str | os.PathLike[str], data: Any = None, **data_options: Any) -> Fit:
    """A saved fit. With the data that were fitted, and their options, it can do all that it could before."""
    from symssm.fit import Fit
    from symssm.results import saving

    record = saving.load(path, data, data_options)
    return Fit(Model.from_spec(record.spec, record.name), record)

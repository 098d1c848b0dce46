"""What a family of models and its likelihoods supply. No other code asks which family it has.

A family is imported on first use, and imports its own parts only when they are called, so that a check needs
no numba and a cached fit no sympy.
"""

from __future__ import annotations

import importlib
from abc import abstractmethod
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

from symssm.support.errors import ModelError, suggestion

if TYPE_CHECKING:
    import numpy as np
    import pandas as pd

    from symssm.data.dataset import Dataset
    from symssm.data.states import States
    from symssm.data.times import Laws, Times
    from symssm.likelihood import Likelihood
    from symssm.spec.description import Spec
    from symssm.support.arrays import Floats, Integers

Values = Mapping[str, float]
BUILT_IN = ("linear", "nonlinear", "fractional", "population")


class Option(NamedTuple):
    """An option of one method. The command gives it a flag."""

    method: str
    metavar: str  # says how the command reads it: N, N|auto, NUMBER or LIST
    help: str


class Family(Protocol):
    """Subclass it to inherit the defaults: only `likelihood` and `simulate` must be written."""

    name: str
    methods: tuple[str, ...] = ()
    quasi_methods: tuple[str, ...] = ()  # those whose criterion is not the density of the data
    rough_methods: tuple[str, ...] = ()  # those with an error that a fit neither measures nor removes
    options: Mapping[str, Option] = {}
    curves: tuple[str, ...] = ()  # the kinds of plot that end its overview
    predicts_in_one_pass: bool = False  # whatever the horizon, and so without a walk from each origin
    steady_design: float = 5e3  # the most steps whose information is worked out, if no input varies

    @abstractmethod
    def likelihood(
        self, spec: Spec, data: Dataset, method: str | None, fixed: Values, **options: Any
    ) -> Likelihood:
        """The likelihood by one of `methods`, or by the default for None."""

    @abstractmethod
    def simulate(
        self,
        spec: Spec,
        theta: Floats,
        times: Floats,
        step: float | None,
        x0: Floats | None,
        inputs: Floats,
        rng: np.random.Generator,
    ) -> dict[str, Floats]:
        """The states and outputs at the times. `step` is set if they are even, and x0 is NaN where free."""

    def require_method(self, method: str | None) -> None:
        if method is not None and method not in self.methods:
            hint = suggestion(str(method), self.methods)
            raise ModelError(f"A {self.name} model has no method {method!r}. {hint}")

    def serving(self, spec: Spec) -> Family:
        """What serves this model, if some of the family's models need other methods."""
        return self

    def restated(self, spec: Spec, data: Dataset) -> Spec:
        """The same model in another family, if that one's default method suits these data better."""
        return spec

    def source(self, spec: Spec) -> str:
        """The text of the model's generated module."""
        from symssm.symbolic.render import render

        return render("module.py.j2", spec)

    def title(self, spec: Spec) -> str:
        """What a summary calls the model."""
        return f"{self.name.capitalize()} model"

    # Before a fit

    def algebra(self, spec: Spec) -> Mapping[str, Callable[[], Any]]:
        """What `model.symbolic` has for this family, beside what every model has, derived on demand."""
        return {}

    def identifiability(self, spec: Spec, fixed: Values) -> dict[str, Any]:
        """The fields of a `structure.Verdict`, as JSON."""
        return {"identifiable": None, "obstacle": "this family has no test for it"}

    def twins(self, spec: Spec, fixed: Values) -> list[dict[str, Any]]:
        """The fields of each `structure.Twin`, as JSON."""
        return []

    def starts(self, spec: Spec, fixed: Values) -> dict[str, str]:
        """The start that the equations suggest for each state, if the likelihood has a choice."""
        return {}

    def conditions(self, spec: Spec, values: Values) -> Mapping[str, Callable[[], Any]]:
        """Tests by name, each of which gives a `Condition`. `values` hold some parameters, or none."""
        return {}

    def design_conditions(self, design: Any, verdict: Any, values: Values) -> dict[str, Any]:
        """The `Condition`s that depend on a `Design`."""
        return {}

    def design_bias(self, design: Any) -> Floats | None:
        """Where an approximate method would settle on a long record of a `Design`, less the truth."""
        return None

    def information(
        self,
        spec: Spec,
        theta: Floats,
        n: int,
        dt: float,
        x0: Floats | None,
        method: str | None,
        inputs: Any = None,
        fixed: Values | None = None,
    ) -> Floats:
        """The Fisher information of n steps of dt."""
        raise self._lacks("the information of a design")

    # After a fit. Each takes what `Likelihood.with_start` gives.

    def innovations(self, likelihood: Any, theta: Floats) -> Floats:
        """Standardised errors of prediction by row and output, and NaN for a value that has none."""
        raise self._lacks("residuals")

    def least_innovations(self, likelihood: Any, theta: Floats) -> Floats:
        """Where an innovation is drawn from a range, as that of a count is, the end nearer to 0."""
        return self.innovations(likelihood, theta)

    def tested_innovations(self, likelihood: Any, theta: Floats) -> Floats:
        """The same for tests, which need them to be independent and standard normal if the model is right."""
        return self.innovations(likelihood, theta)

    def effects(self, likelihood: Any, theta: Floats) -> States:
        """The random effects of each series, given its data."""
        raise ModelError("The model has no random effects. Declare them with `random`.")

    def terms(self, likelihood: Any, theta: Floats) -> Floats:
        """Each row's share of the log-likelihood, without the constant of a normal density."""
        raise self._lacks("the terms of the likelihood")

    def laws(self, likelihood: Any, theta: Floats, wanted: Times | None, smooth: bool) -> Laws:
        """The states' law on every row or at the wanted times, given the data up to then or all of it."""
        raise self._lacks("estimates of the states")

    def predictions(self, likelihood: Any, theta: Floats, origins: Integers) -> tuple[Floats, Floats]:
        """The means and covariances of each row's values, noise included, given its series up to a row.

        That row is its origin, or -1 for none. Origins lie before their rows, and never fall in a series.
        The values are those of `data.values`, blank or not, and a mean that is undetermined is NaN.
        """
        raise self._lacks("predictions")

    def takes_a_row_for_each_series(self, likelihood: Any) -> bool:
        """Whether `laws` and `predictions` also take a theta for each series, to spare a call for each."""
        return False

    def paths(
        self, likelihood: Any, theta: Floats, wanted: Times | None, count: int, rng: np.random.Generator
    ) -> Floats:
        """Joint draws of the states given all of the data, by draw, row or wanted time, and state."""
        raise self._lacks("drawn paths")

    def needed_inputs(self, likelihood: Any, theta: Floats) -> list[bool]:
        """Which inputs a forecast must be given."""
        return [True] * len(likelihood.spec.inputs)

    def given_starts(self, likelihood: Any, theta: Floats) -> list[tuple[int, Floats | None]]:
        """For a bootstrap: each series' first simulated row, and the states that are kept there."""
        return [(row, None) for row in likelihood.data.edges[:-1].tolist()]

    def signal(self, likelihood: Any, theta: Floats, output: int, accumulates: bool | None) -> Any:
        """An output's `results.spectra.Formulas`. Without them its spectrum is simulated."""
        return None

    def processes(self, likelihood: Any, theta: Floats) -> pd.DataFrame:
        raise self._lacks("the processes Y, Z and Q")

    def _lacks(self, what: str) -> ModelError:
        return ModelError(f"A {self.name} model does not offer {what}.")


_registered: dict[str, Family] = {}


def register(family: Family) -> None:
    """Serve every model whose `Spec.family` is this family's name."""
    _registered[family.name] = family


def named(name: str) -> Family:
    if name not in _registered:
        if name not in BUILT_IN:
            raise ModelError(f"There is no family of models named {name!r}.")
        register(importlib.import_module(f"symssm.families.{name}.family").FAMILY)
    return _registered[name]


def family_of(spec: Spec) -> Family:
    return named(spec.family).serving(spec)


def built_in() -> list[Family]:
    return [named(name) for name in BUILT_IN]

"""The linear family, for a model with fractional or flicker noise, or with averages."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import astuple
from typing import TYPE_CHECKING, Any

from symssm.family import Family, Values
from symssm.spec import limits
from symssm.support.errors import ModelError

if TYPE_CHECKING:
    from symssm.data.dataset import Dataset
    from symssm.data.times import Laws, Times
    from symssm.likelihood import Likelihood
    from symssm.spec.description import Spec
    from symssm.support.arrays import Floats, Integers


class AugmentedFamily(Family):
    name, methods, curves, steady_design = "linear", ("exact",), ("spectrum", "allan"), 1e5

    def require_method(self, method: str | None) -> None:
        if method == "quasi":
            raise ModelError(
                "The method 'quasi' is for Wiener noise and outputs without averages. Leave it out."
            )
        super().require_method(method)

    def title(self, spec: Spec) -> str:
        kinds = ["fractional"] * bool(spec.hurst) + ["flicker"] * bool(spec.flicker)
        return "Linear model" + f" with {' and '.join(kinds)} noise" * bool(kinds)

    def likelihood(
        self, spec: Spec, data: Dataset, method: str | None, fixed: Values, **options: Any
    ) -> Likelihood:
        from symssm.data.times import reaching_back
        from symssm.families.linear.augmented.likelihood import FittedLikelihood
        from symssm.families.linear.augmented.model import augmented
        from symssm.families.linear.centring import with_levels

        self.require_method(method)
        limits.require_at_most(len(spec.names), limits.FITTED_PARAMETERS, "parameters for a likelihood")
        system = (model := augmented(spec, fixed)).system()
        exact = FittedLikelihood(model, system, reaching_back(spec, with_levels(system, data)))
        exact.keep_positive(system.module.POSITIVE)
        return exact

    def simulate(self, spec: Spec, *design: Any) -> dict[str, Floats]:
        from symssm.families.linear.augmented.simulation import simulate

        return simulate(spec, *design)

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
        from symssm.families.linear.augmented.simulation import information

        self.require_method(method)
        return information(spec, theta, n, dt, x0, inputs, fixed or {})

    def source(self, spec: Spec) -> str:
        return str(_algebra().source(spec))

    def carrier(self, spec: Spec, fixed: Values) -> Any:
        return _equations(_algebra().carrier(spec, fixed))

    def probe(self, spec: Spec, fixed: Values) -> Any:
        return _equations(_algebra().probe(spec, fixed))

    def algebra(self, spec: Spec) -> Mapping[str, Callable[[], Any]]:
        from symssm.families.linear.objects import objects

        return objects(spec)

    def identifiability(self, spec: Spec, fixed: Values) -> dict[str, Any]:
        from symssm.families.linear.law import LinearLaw
        from symssm.symbolic.identifiability import analyse

        return analyse(LinearLaw(_algebra().point_system(_algebra().stand_in(spec, fixed), fixed)))

    def starts(self, spec: Spec, fixed: Values) -> dict[str, str]:
        from symssm.families.linear.law import starts

        kinds = starts(_algebra().point_system(spec, fixed)).kinds
        return dict(zip((state.name for state in spec.states), kinds, strict=True))

    def conditions(self, spec: Spec, values: Values) -> Mapping[str, Callable[[], Any]]:
        """But for that of the steady-state filter, which is not used."""
        from symssm.families.linear.checks import LinearConditions

        tests = LinearConditions(_algebra().point_system(spec, values)).tests()
        return {name: test for name, test in tests.items() if name != "hamiltonian"}

    def design_conditions(self, design: Any, verdict: Any, values: Values) -> dict[str, Any]:
        from symssm.design import informative
        from symssm.families.linear.checks import resolution

        return {"information": informative(design)} | resolution(
            design, _algebra().point_system(design.spec, values)
        )

    def innovations(self, likelihood: Any, theta: Floats) -> Floats:
        errors, variances = _states().errors(likelihood, theta)
        return errors / variances**0.5

    def terms(self, likelihood: Any, theta: Floats) -> Floats:
        import numpy as np

        errors, variances = _states().errors(likelihood, theta)
        return -np.nansum(errors**2 / variances + np.log(variances), axis=1) / 2

    def laws(self, likelihood: Any, theta: Floats, wanted: Times | None, smooth: bool) -> Laws:
        return _states().laws(likelihood, theta, wanted, smooth)

    def predictions(self, likelihood: Any, theta: Floats, origins: Integers) -> tuple[Floats, Floats]:
        return _states().predictions(likelihood, theta, origins)

    def paths(self, likelihood: Any, theta: Floats, *request: Any) -> Floats:
        return _states().paths(likelihood, theta, *request)

    def signal(self, likelihood: Any, theta: Floats, output: int, accumulates: bool | None) -> Any:
        from symssm.families.linear.augmented.spectra import signal

        return signal(likelihood, theta, output, accumulates)

    def needed_inputs(self, likelihood: Any, theta: Floats) -> list[bool]:
        from symssm.families.linear.states import needed_inputs

        return list(map(max, likelihood.model.width_inputs.tolist(), needed_inputs(likelihood, theta)))

    def given_starts(self, likelihood: Any, theta: Floats) -> list[tuple[int, Floats | None]]:
        return _states().given_starts(likelihood, theta)


def _equations(spec: Spec) -> Any:
    """As JSON. A stored model would not do, as it must use each of its parameters."""
    drifts = {state.name: state.drift for state in spec.states}
    return drifts, [output.mean for output in spec.outputs], [astuple(start) for start in spec.starts]


def _algebra() -> Any:
    from symssm.families.linear.augmented import algebra

    return algebra


def _states() -> Any:
    from symssm.families.linear.augmented import states

    return states


AUGMENTED = AugmentedFamily()

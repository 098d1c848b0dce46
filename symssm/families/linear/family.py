"""Linear SDEs with Wiener noise, whose states may be hidden."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

from symssm.families.linear.augmented.family import AUGMENTED
from symssm.family import Family, Option, Values
from symssm.spec import limits
from symssm.support.errors import ModelError

if TYPE_CHECKING:
    from symssm.data.dataset import Dataset
    from symssm.data.times import Laws, Times
    from symssm.likelihood import Likelihood
    from symssm.spec.description import Spec
    from symssm.support.arrays import Floats, Integers


class LinearFamily(Family):
    name, methods, curves = "linear", ("exact", "quasi"), ("spectrum", "allan")
    quasi_methods, steady_design, predicts_in_one_pass = ("quasi",), 1e12, True
    options = {
        "m0": Option("quasi", "LIST", "Where the filter starts."),
        "drop": Option("quasi", "N|auto", "How many of the first terms to leave out."),
    }

    def serving(self, spec: Spec) -> Family:
        from symssm.spec.windows import needs_added_states

        return AUGMENTED if needs_added_states(spec) else self

    def likelihood(
        self, spec: Spec, data: Dataset, method: str | None, fixed: Values, **options: Any
    ) -> Likelihood:
        from symssm.data.times import reaching_back
        from symssm.families.linear.centring import with_levels
        from symssm.families.linear.quasi import QuasiLikelihood
        from symssm.families.linear.starts import LinearLikelihood
        from symssm.families.linear.system import system_of

        self.require_method(method)
        limits.require_at_most(len(spec.names), limits.FITTED_PARAMETERS, "parameters for a likelihood")
        size = len(spec.states) * len(spec.names)
        limits.require_at_most(size, limits.FITTED_SIZE, "states times parameters for a likelihood")
        system = system_of(spec, fixed)
        exact = LinearLikelihood(system, reaching_back(spec, with_levels(system, data)))
        exact.keep_positive(system.module.POSITIVE)
        if method != "quasi":
            return exact
        quasi = QuasiLikelihood(exact, **options)
        quasi.starts = exact.starts
        return quasi

    def simulate(self, spec: Spec, *design: Any) -> dict[str, Floats]:
        from symssm.families.linear.simulation import simulate

        return simulate(spec, *design)

    def source(self, spec: Spec) -> str:
        from symssm.families.linear.generator import source

        return source(spec)

    def algebra(self, spec: Spec) -> Mapping[str, Callable[[], Any]]:
        from symssm.families.linear.objects import objects

        return objects(spec)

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
        from symssm.families.linear.information import information

        self.require_method(method)
        return information(spec, theta, n, dt, x0, method, inputs, fixed)

    def innovations(self, likelihood: Any, theta: Floats) -> Floats:
        return _states().innovations(likelihood, theta)

    def terms(self, likelihood: Any, theta: Floats) -> Floats:
        return _states().terms(likelihood, theta)

    def laws(self, likelihood: Any, theta: Floats, wanted: Times | None, smooth: bool) -> Laws:
        return _states().laws(likelihood, theta, wanted, smooth)

    def predictions(self, likelihood: Any, theta: Floats, origins: Integers) -> tuple[Floats, Floats]:
        from symssm.families.linear.predictions import predictions

        return predictions(_states().plan_of(likelihood), theta, origins)

    def paths(self, likelihood: Any, theta: Floats, *request: Any) -> Floats:
        from symssm.families.linear.draws import paths

        return paths(_states().plan_of(likelihood), theta, *request)

    def needed_inputs(self, likelihood: Any, theta: Floats) -> list[bool]:
        return _states().needed_inputs(likelihood, theta)

    def given_starts(self, likelihood: Any, theta: Floats) -> list[tuple[int, Floats | None]]:
        return _states().given_starts(likelihood, theta)

    def signal(self, likelihood: Any, theta: Floats, output: int, accumulates: bool | None) -> Any:
        from symssm.families.linear.spectra import Signal

        return Signal(_states().plan_of(likelihood), theta, output, accumulates)

    def identifiability(self, spec: Spec, fixed: Values) -> dict[str, Any]:
        from symssm.families.linear.law import LinearLaw
        from symssm.symbolic.identifiability import analyse

        return analyse(LinearLaw(_system(spec, fixed)))

    def starts(self, spec: Spec, fixed: Values) -> dict[str, str]:
        from symssm.families.linear.law import starts

        return dict(
            zip((state.name for state in spec.states), starts(_system(spec, fixed)).kinds, strict=True)
        )

    def settled_states(self, spec: Spec, fixed: Values) -> list[bool]:
        """The states of the joint stationary law: those that start from it, and all that drive them."""
        from symssm.families.linear.law import starts

        return starts(_system(spec, fixed)).settled

    def twins(self, spec: Spec, fixed: Values) -> list[dict[str, Any]]:
        from symssm.families.linear.twins import generic_twins

        return generic_twins(spec, fixed)

    def conditions(self, spec: Spec, values: Values) -> Mapping[str, Callable[[], Any]]:
        from symssm.families.linear.checks import LinearConditions

        return LinearConditions(_system(spec, values)).tests()

    def design_conditions(self, design: Any, verdict: Any, values: Values) -> dict[str, Any]:
        from symssm.families.linear.checks import design_conditions

        return design_conditions(design, verdict, values)

    def design_bias(self, design: Any) -> Floats | None:
        from symssm.families.linear.limits import quasi_bias

        try:
            return quasi_bias(design.spec, design.theta, design.free, design.dt)
        except ModelError:  # the method does not apply
            return None


def _system(spec: Spec, fixed: Values) -> Any:
    from symssm.families.linear.algebra import linear_system

    return linear_system(spec, fixed)


def _states() -> Any:
    from symssm.families.linear import states

    return states


FAMILY = LinearFamily()

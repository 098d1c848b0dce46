"""Models whose parameters differ by series. Each series belongs to one of the other families."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

from symssm.family import Family, Values, family_of

if TYPE_CHECKING:
    import numpy as np

    from symssm.data.dataset import Dataset
    from symssm.data.states import States
    from symssm.data.times import Laws, Times
    from symssm.likelihood import Likelihood
    from symssm.spec.description import Spec
    from symssm.support.arrays import Floats, Integers


class PopulationFamily(Family):
    name, methods = "population", ("quadrature",)
    steady_design = 1e3

    def title(self, spec: Spec) -> str:
        from symssm.spec.validation import conditional

        one = conditional(spec)
        own = family_of(one).title(one)
        return f"{own} with random effects" if spec.effects else own

    def likelihood(
        self, spec: Spec, data: Dataset, method: str | None, fixed: Values, **options: Any
    ) -> Likelihood:
        from symssm.families.population.estimator import PopulationEstimator

        return PopulationEstimator(spec, data, method, fixed)

    def simulate(self, spec: Spec, *design: Any) -> dict[str, Floats]:
        from symssm.families.population.simulation import simulate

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
        from symssm.families.population.simulation import information

        return information(spec, theta, n, dt, x0, method, inputs, fixed or {})

    def algebra(self, spec: Spec) -> Mapping[str, Callable[[], Any]]:
        return _checks().objects(spec)

    def identifiability(self, spec: Spec, fixed: Values) -> dict[str, Any]:
        return _checks().identifiability(spec, fixed)

    def starts(self, spec: Spec, fixed: Values) -> dict[str, str]:
        return _checks().starts(spec, fixed)

    def conditions(self, spec: Spec, values: Values) -> Mapping[str, Callable[[], Any]]:
        return _checks().conditions(spec, values)

    def design_conditions(self, design: Any, verdict: Any, values: Values) -> dict[str, Any]:
        from symssm.design import informative

        note = "The errors below are those of one series. For N series, divide them by the root of N."
        return {"information": informative(design).adding(note)}

    def effects(self, likelihood: Any, theta: Floats) -> States:
        if not likelihood.spec.effects:
            return super().effects(likelihood, theta)
        return _states().effects(likelihood, theta)

    def innovations(self, likelihood: Any, theta: Floats) -> Floats:
        return _states().innovations(likelihood, theta)

    def tested_innovations(self, likelihood: Any, theta: Floats) -> Floats:
        return _states().innovations(likelihood, theta, drawn=True)

    def least_innovations(self, likelihood: Any, theta: Floats) -> Floats:
        return _states().innovations(likelihood, theta, least=True)

    def terms(self, likelihood: Any, theta: Floats) -> Floats:
        return _states().terms(likelihood, theta)

    def laws(self, likelihood: Any, theta: Floats, wanted: Times | None, smooth: bool) -> Laws:
        return _states().laws(likelihood, theta, wanted, smooth)

    def predictions(self, likelihood: Any, theta: Floats, origins: Integers) -> tuple[Floats, Floats]:
        return _states().predictions(likelihood, theta, origins)

    def paths(
        self, likelihood: Any, theta: Floats, wanted: Times | None, count: int, rng: np.random.Generator
    ) -> Floats:
        return _states().paths(likelihood, theta, wanted, count, rng)

    def needed_inputs(self, likelihood: Any, theta: Floats) -> list[bool]:
        return _states().needed_inputs(likelihood, theta)

    def given_starts(self, likelihood: Any, theta: Floats) -> list[tuple[int, Floats | None]]:
        return _states().given_starts(likelihood, theta)


def _checks() -> Any:
    from symssm.families.population import checks

    return checks


def _states() -> Any:
    from symssm.families.population import states

    return states


FAMILY = PopulationFamily()

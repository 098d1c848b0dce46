"""SDEs whose states are all seen: nonlinear ones, and those with fractional noise."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

from symssm.family import Family, Values

if TYPE_CHECKING:
    import pandas as pd

    from symssm.data.dataset import Dataset
    from symssm.data.times import Laws, Times
    from symssm.likelihood import Likelihood
    from symssm.spec.description import Spec
    from symssm.support.arrays import Floats, Integers


class FractionalFamily(Family):
    name, methods, curves = "fractional", ("exact", "linearised", "trapezoid", "girsanov"), ("scaling",)
    rough_methods = ("trapezoid", "girsanov")

    def title(self, spec: Spec) -> str:
        return "Fractional model" if any(name.startswith("dB") for name in spec.noises) else "Diffusion model"

    def restated(self, spec: Spec, data: Dataset) -> Spec:
        from symssm.families.fractional.estimator import restated

        return restated(spec, data)

    def likelihood(
        self, spec: Spec, data: Dataset, method: str | None, fixed: Values, **options: Any
    ) -> Likelihood:
        from symssm.families.fractional.estimator import likelihood

        self.require_method(method)
        return likelihood(spec, data, method, fixed)

    def simulate(self, spec: Spec, *design: Any) -> dict[str, Floats]:
        from symssm.families.fractional.simulation import simulate

        return simulate(spec, *design)

    def source(self, spec: Spec) -> str:
        from symssm.families.fractional.generator import source

        return source(spec)

    def algebra(self, spec: Spec) -> Mapping[str, Callable[[], Any]]:
        from symssm.families.fractional.algebra import objects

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
        from symssm.families.fractional.information import information

        self.require_method(method)
        return information(spec, theta, n, dt, x0, method, inputs=inputs)

    def innovations(self, likelihood: Any, theta: Floats) -> Floats:
        return _states().innovations(likelihood, theta)

    def terms(self, likelihood: Any, theta: Floats) -> Floats:
        return _states().terms(likelihood, theta)

    def laws(self, likelihood: Any, theta: Floats, wanted: Times | None, smooth: bool) -> Laws:
        return _states().laws(likelihood, theta, wanted, smooth)

    def predictions(self, likelihood: Any, theta: Floats, origins: Integers) -> tuple[Floats, Floats]:
        return _states().predictions(likelihood, theta, origins)

    def paths(self, likelihood: Any, theta: Floats, *request: Any) -> Floats:
        return _states().paths(likelihood, theta, *request)

    def given_starts(self, likelihood: Any, theta: Floats) -> list[tuple[int, Floats | None]]:
        return _states().given_starts(likelihood)

    def processes(self, likelihood: Any, theta: Floats) -> pd.DataFrame:
        return _states().processes(likelihood, theta)

    def identifiability(self, spec: Spec, fixed: Values) -> dict[str, Any]:
        from symssm.families.fractional.checks import FractionalLaw
        from symssm.symbolic.identifiability import analyse

        return analyse(FractionalLaw(spec, fixed))

    def conditions(self, spec: Spec, values: Values) -> Mapping[str, Callable[[], Any]]:
        from symssm.families.fractional.checks import FractionalConditions

        return FractionalConditions(spec, values).tests()

    def design_conditions(self, design: Any, verdict: Any, values: Values) -> dict[str, Any]:
        from symssm.families.fractional.checks import design_conditions

        return design_conditions(design, verdict)


def _states() -> Any:
    from symssm.families.fractional import states

    return states


FAMILY = FractionalFamily()

"""Hidden nonlinear states, and measurements that are not normal."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from symssm.family import Family, Values

if TYPE_CHECKING:
    import numpy as np

    from symssm.data.dataset import Dataset
    from symssm.data.times import Laws, Times
    from symssm.likelihood import Likelihood
    from symssm.spec.description import Spec
    from symssm.support.arrays import Floats, Integers


class NonlinearFamily(Family):
    name, methods = "nonlinear", ("moments", "grid", "ekf")
    rough_methods = ("ekf",)

    def likelihood(
        self, spec: Spec, data: Dataset, method: str | None, fixed: Values, **options: Any
    ) -> Likelihood:
        from symssm.data.times import reaching_back
        from symssm.families.nonlinear.estimator import NonlinearLikelihood

        return NonlinearLikelihood(spec, reaching_back(spec, data), self._method(method), fixed).as_named()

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
        from symssm.families.nonlinear.simulation import simulate

        return simulate(spec, theta, times, x0, inputs, rng)

    def source(self, spec: Spec) -> str:
        from symssm.families.nonlinear.generator import source

        return source(spec)

    def identifiability(self, spec: Spec, fixed: Values) -> dict[str, Any]:
        from symssm.families.nonlinear.checks import identifiability

        return identifiability(spec, fixed)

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
        from symssm.families.nonlinear.checks import information

        return information(spec, theta, n, dt, x0, self._method(method), inputs, fixed or {})

    def starts(self, spec: Spec, fixed: Values) -> dict[str, str]:
        from symssm.families.nonlinear.starts import start_kinds

        return dict(zip((state.name for state in spec.states), start_kinds(spec, fixed), strict=False))

    def innovations(self, likelihood: Any, theta: Floats) -> Floats:
        return _states().innovations(likelihood, theta)

    def least_innovations(self, likelihood: Any, theta: Floats) -> Floats:
        return _states().least_innovations(likelihood, theta)

    def terms(self, likelihood: Any, theta: Floats) -> Floats:
        return _states().terms(likelihood, theta)

    def laws(self, likelihood: Any, theta: Floats, wanted: Times | None, smooth: bool) -> Laws:
        return _states().laws(likelihood, theta, wanted, smooth)

    def predictions(self, likelihood: Any, theta: Floats, origins: Integers) -> tuple[Floats, Floats]:
        from symssm.families.nonlinear.predictions import predictions

        return predictions(likelihood, theta, origins)

    def takes_a_row_for_each_series(self, likelihood: Any) -> bool:
        return not (likelihood.engine.grid or likelihood.engine.module.WINDOWS)

    def paths(self, likelihood: Any, theta: Floats, *request: Any) -> Floats:
        return _states().paths(likelihood, theta, *request)[..., : len(likelihood.spec.states)]

    def needed_inputs(self, likelihood: Any, theta: Floats) -> list[bool]:
        """An impulse is 0 unless it is given, and a measurement's noise or limit moves no mean."""
        needed = likelihood.engine.module.NEEDED
        return [i in needed for i in range(len(likelihood.spec.inputs))]

    def given_starts(self, likelihood: Any, theta: Floats) -> list[tuple[int, Floats | None]]:
        starts = _states().diffuse_starts(likelihood, theta)[:, : len(likelihood.spec.states)]
        return list(zip(likelihood.data.edges[:-1].tolist(), starts, strict=True))

    def _method(self, method: str | None) -> str:
        self.require_method(method)
        return method or self.methods[0]


def _states() -> Any:
    from symssm.families.nonlinear import states

    return states


FAMILY = NonlinearFamily()

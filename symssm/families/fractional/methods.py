"""Which likelihood serves a model and a method."""

from collections.abc import Mapping

from symssm.data.dataset import Dataset
from symssm.data.start_time import reaching_back
from symssm.families.fractional.coefficients import fittable_module
from symssm.families.fractional.likelihood import FractionalLikelihood
from symssm.families.fractional.residuals import METHODS
from symssm.families.fractional.transitions import SquareRootLikelihood
from symssm.spec.description import Spec
from symssm.support.errors import ModelError, suggestion


def likelihood(
    spec: Spec, data: Dataset, method: str | None, fixed: Mapping[str, float]
) -> FractionalLikelihood:
    if any(data.increments):  # levels are conditioned on, so a declared start matters only to increments
        data = reaching_back(spec, data)
    method = chosen_method(spec, method)
    by_transitions = method == "exact" and "square_root" in fittable_module(spec).ROWS
    return (SquareRootLikelihood if by_transitions else FractionalLikelihood)(spec, data, method, fixed)


def chosen_method(spec: Spec, method: str | None) -> str:
    module = fittable_module(spec)
    exact = len(spec.states) == 1 and (module.GAUSSIAN or "square_root" in module.ROWS)
    if method is None:
        return "exact" if exact else "linearised"
    if method not in METHODS:
        raise ModelError(f"A fractional model has no method {method!r}. {suggestion(str(method), METHODS)}")
    if method == "exact" and not exact:
        raise ModelError(
            "method='exact' needs one state, a drift linear in it with a constant slope, and noise that is "
            "constant, or else Brownian and proportional to the state's square root. "
            "Leave method out to get 'linearised', which is nearest to it."
        )
    return method

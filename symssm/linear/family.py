"""What a Model asks of the linear family."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from symssm.arrays import Floats
from symssm.data.dataset import Dataset
from symssm.errors import ModelError, suggestion
from symssm.inference.likelihood import Likelihood
from symssm.linear.levels import with_levels
from symssm.linear.quasi import QuasiLikelihood
from symssm.linear.simulation import simulate
from symssm.linear.starts import LinearLikelihood
from symssm.linear.system import system_of
from symssm.spec import limits
from symssm.spec.description import Spec
from symssm.start_time import reaching_back

__all__ = ["information", "likelihood", "simulate"]

METHODS = ("exact", "quasi")


def likelihood(
    spec: Spec, data: Dataset, method: str | None, fixed: Mapping[str, float], **tuning: Any
) -> Likelihood:
    _require_known(method)
    limits.require_at_most(len(spec.names), limits.FITTED_PARAMETERS, "parameters for a likelihood")
    size = len(spec.states) * len(spec.names)
    limits.require_at_most(size, limits.FITTED_SIZE, "states times parameters for a likelihood")
    system = system_of(spec, fixed)
    exact = LinearLikelihood(system, reaching_back(spec, with_levels(system, data)))
    exact.keep_positive(system.module.POSITIVE)
    if method != "quasi":
        return exact
    quasi = QuasiLikelihood(exact, **tuning)
    quasi.starts = exact.starts
    return quasi


def information(
    spec: Spec, theta: Floats, n: int, dt: float, x0: Floats | None, method: str | None, **options: Any
) -> np.ndarray:
    from symssm.linear import information

    _require_known(method)
    return information.information(spec, theta, n, dt, x0, method, **options)


def _require_known(method: str | None) -> None:
    if method is not None and method not in METHODS:
        raise ModelError(f"A linear model has no method {method!r}. {suggestion(str(method), METHODS)}")

"""Fit continuous-time stochastic models that are declared symbolically."""

import importlib
from typing import TYPE_CHECKING, Any

from symssm.version import __version__

if TYPE_CHECKING:  # for editors and type checkers
    from symssm.families.fractional.noise import fgn
    from symssm.fit import Fit
    from symssm.model import FractionalModel, LinearModel, Model, NonlinearModel, carma, load, load_fit, loads
    from symssm.posterior import Posterior, load_posterior
    from symssm.results.comparison import compare
    from symssm.studies.study import Study, study
    from symssm.support.errors import DataError, ModelError

# Each name's module is imported on first use, so that the command starts quickly.
_HOMES = {
    "DataError": "support.errors",
    "Fit": "fit",
    "FractionalModel": "model",
    "LinearModel": "model",
    "Model": "model",
    "ModelError": "support.errors",
    "NonlinearModel": "model",
    "Posterior": "posterior",
    "Study": "studies.study",
    "carma": "model",
    "compare": "results.comparison",
    "fgn": "families.fractional.noise",
    "load": "model",
    "load_fit": "model",
    "load_posterior": "posterior",
    "loads": "model",
    "study": "studies.study",
}
__all__ = [*_HOMES]


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'symssm' has no attribute {name!r}")
    return getattr(importlib.import_module(f"symssm.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__

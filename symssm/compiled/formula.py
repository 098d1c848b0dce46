"""Generated functions that numpy evaluates, so that a new model has nothing to compile.

They are written for single numbers, with the functions of `math`. Here those give way to numpy's, which also
take whole columns, and give NaN where Python's would raise an error.
"""

import functools
import types
from collections.abc import Callable
from typing import Any

import numpy as np

from symssm.compiled.kernel import kernel

_SPECIAL = {"erf": "erf", "erfc": "erfc", "gamma": "gamma", "lgamma": "gammaln"}


class Formula:
    """A decorator. `compiled` is the same function for kernels to call."""

    def __init__(self, function: Callable[..., Any]) -> None:
        functools.update_wrapper(self, function)
        self._source = function
        names = function.__globals__ | {"math": _Math(), "power": _power, "polygamma": _polygamma}
        self._on_arrays = np.errstate(all="ignore")(types.FunctionType(function.__code__, names))

    def __call__(self, *arguments: Any) -> Any:
        return self._on_arrays(*arguments)

    @functools.cached_property
    def compiled(self) -> Any:
        return kernel(self._source, forceinline=True)


class _Math:
    def __getattr__(self, name: str) -> Any:
        if name in _SPECIAL:
            from scipy import special

            found = getattr(special, _SPECIAL[name])
        else:
            found = getattr(np, f"arc{name[1:]}" if name[:4] in ("asin", "acos", "atan") else name)
        setattr(self, name, found)
        return found


def _power(base: Any, exponent: Any, logs: int) -> Any:
    """As in functions.py."""
    return np.where((base == 0) & (exponent > 0), 0.0, np.float_power(base, exponent) * np.log(base) ** logs)[
        ()
    ]


def _polygamma(order: int, x: Any) -> Any:
    from scipy import special

    return special.polygamma(order, x)[()]

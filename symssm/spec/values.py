"""Users' values for a model's parameters, checked by name."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from symssm.spec.description import Spec
from symssm.support.arrays import Floats
from symssm.support.errors import ModelError, suggestion


def _named_values(spec: Spec, values: Mapping[str, Any] | None, option: str) -> dict[str, float]:
    """The numbers given for free parameters. A value that the model itself fixes may be repeated."""
    if values is not None and not hasattr(values, "keys"):
        raise ModelError(f"{option} must map parameters' names to numbers.")
    declared = {parameter.name: parameter for parameter in (*spec.parameters, *spec.free)}
    found: dict[str, float] = {}
    for key, value in dict({} if values is None else values).items():
        name = str(key) if str(key) in declared else spec.spelling(str(key))
        if name not in declared:
            raise ModelError(
                f"{option} names {name!r}, which is not a parameter. {suggestion(name, declared)}"
            )
        try:
            number = float(value)
        except (TypeError, ValueError, OverflowError):
            raise ModelError(f"{option} gives {name} the value {value!r}, which is not a number.") from None
        if declared[name].labels:  # for every label that has no value of its own
            found = {each.name: number for each in declared[name].members} | found
        elif declared[name].value is None:
            found[name] = number
        elif declared[name].value != number:
            raise ModelError(
                f"{option} gives {name} the value {number:g}, but the model fixes it at "
                f"{declared[name].value:g}. Free it in the model to give it another value."
            )
    return found


def bounded_values(spec: Spec, values: Mapping[str, Any] | None, option: str) -> dict[str, float]:
    """The numbers that an option gives for free parameters, which must lie within their bounds."""
    found = _named_values(spec, values, option)
    for parameter in spec.free:
        value = found.get(parameter.name)
        if value is not None and not (math.isfinite(value) and parameter.min <= value <= parameter.max):
            raise ModelError(
                f"{option} gives {parameter.name} the value {value:g}, outside its range "
                f"[{parameter.min:g}, {parameter.max:g}]."
            )
    return found


def parameter_values(spec: Spec, values: Mapping[str, Any], option: str = "theta") -> Floats:
    """A value for every free parameter, in the model's order."""
    found = _named_values(spec, values, option)
    if missing := [name for name in spec.names if name not in found]:
        raise ModelError(f"{option} has no value for {', '.join(missing)}.")
    return np.array([found[name] for name in spec.names], dtype=float)


def bounded_theta(spec: Spec, values: Mapping[str, Any], option: str) -> Floats:
    """As `parameter_values`, and within the bounds."""
    return parameter_values(spec, bounded_values(spec, values, option), option)

"""Parameters as users declare them: a number, or a table of min, max, start and by."""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from symssm.spec.description import Parameter
from symssm.spec.grammar import quoted
from symssm.support.errors import ModelError, suggestion

_KEYS = ("min", "max", "start", "by")


def declared_parameter(name: str, entry: Any) -> Parameter:
    if not isinstance(entry, Mapping):
        return Parameter(name, value=number(entry, f"The value of {name}"))
    for key in entry:
        if key not in _KEYS:
            fixing = key in ("value", "fixed")
            hint = f"To fix it, write {name} = 0.3." if fixing else suggestion(str(key), _KEYS)
            raise ModelError(f"The parameter {name} has the unknown key {quoted(key)}. {hint}")
    return parameter_from(name, entry)


def parameter_from(name: str, entry: Mapping[str, Any], labels: tuple[str, ...] = ()) -> Parameter:
    """From a table of its fields."""
    given = {key: value for key, value in entry.items() if value is not None}
    by = given.pop("by", "")
    if not isinstance(by, str) or (not by and entry.get("by") is not None):
        raise ModelError(f'The by of {name} must name one column, as in by = "site", not {quoted(by)}.')
    numbers = {key: number(value, f"The {key} of {name}") for key, value in given.items()}
    return Parameter(name, by=by, labels=labels, **numbers)


def number(value: Any, what: str) -> float:
    try:
        if not isinstance(value, bool | str) and not math.isnan(found := float(value)):
            return found + 0.0  # no negative zero, which would change the model's key
    except (TypeError, ValueError, OverflowError):
        pass
    raise ModelError(f"{what} must be a number, not {quoted(value)}.")


def narrowed(parameter: Parameter, low: float, high: float) -> Parameter:
    return replace(parameter, min=max(parameter.min, low), max=min(parameter.max, high))


def check_parameter(parameter: Parameter) -> None:
    name, low, high = parameter.name, parameter.min, parameter.max
    if not low < high:
        raise ModelError(
            f"The parameter {name} has min = {low:g} and max = {high:g}, which leaves no range. "
            "To fix it, give it a number in place of bounds."
        )
    for what, value in (("start", parameter.start), ("value", parameter.value)):
        if value is not None and not (math.isfinite(value) and low <= value <= high):
            raise ModelError(f"The {what} of {name}, {value:g}, must be finite and in [{low:g}, {high:g}].")

"""A model as JSON. What is read back is trusted no more than a model file."""

import math
from dataclasses import asdict
from typing import Any

from symssm.spec.description import Loadings, Output, Parameter, Spec, Start, State
from symssm.spec.grammar import checked_name, parse, quoted
from symssm.spec.parameters import number
from symssm.spec.validation import validated
from symssm.support.errors import ModelError


def to_json(spec: Spec) -> dict[str, Any]:
    """Strict JSON: a missing bound is left out, and so is never an infinity."""
    absent = (None, -math.inf, math.inf)
    parameters = [{key: v for key, v in asdict(each).items() if v not in absent} for each in spec.parameters]
    return {key: v for key, v in asdict(spec).items() if v is not None} | {"parameters": parameters}


def from_json(stored: Any) -> Spec:
    try:
        draft = Spec(
            family=_choice(stored["family"], "linear", "fractional"),
            states=tuple(
                State(checked_name(each["name"]), _expression(each["drift"]), _pairs(each["noise"]))
                for each in stored["states"]
            ),
            outputs=tuple(
                Output(checked_name(each["name"]), _expression(each["mean"]), _pairs(each["noise"]))
                for each in stored["outputs"]
            ),
            parameters=tuple(map(_parameter, stored["parameters"])),
            starts=tuple(map(_start, stored["starts"])),
            definitions=_pairs(stored["definitions"]),
            inputs=tuple(map(checked_name, stored["inputs"])),
            hold=stored["hold"],
            hurst=_pairs(stored["hurst"]),
            epsilon=_expression(stored["epsilon"]),
            implicit=bool(stored["implicit"]),
            start_time=stored.get("start_time"),
        )
    except (KeyError, TypeError, ValueError, AttributeError) as error:
        raise ModelError(f"The saved model is damaged: {error}") from None
    return validated(draft)


def _choice(value: Any, *choices: str) -> Any:
    if value not in choices:
        raise ModelError(f"{quoted(value)} is not one of {', '.join(choices)}.")
    return value


def _expression(text: str) -> str:
    return str(parse(text))


def _pairs(pairs: Any) -> Loadings:
    found = tuple((checked_name(name), _expression(text)) for name, text in pairs)
    if len(dict(found)) < len(found):
        raise ModelError("A name is given twice.")
    return found


def _parameter(entry: Any) -> Parameter:
    name = checked_name(entry["name"])
    return Parameter(
        name, **{key: number(v, f"The {key} of {name}") for key, v in entry.items() if key != "name"}
    )


def _start(entry: Any) -> Start:
    state, kind = checked_name(entry["state"]), _choice(entry["kind"], "normal", "diffuse", "stationary")
    if kind != "normal":
        return Start(state, kind)
    return Start(state, kind, _expression(entry["mean"]), _expression(entry["sd"]))

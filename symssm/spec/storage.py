"""A model as JSON. What is read back is trusted no more than a model file."""

import math
from dataclasses import asdict
from typing import Any

from symssm.spec.description import (
    EFFECT_LAWS,
    LAWS,
    Effect,
    Loadings,
    Output,
    Parameter,
    Spec,
    Start,
    State,
    unused_fields,
)
from symssm.spec.grammar import checked_name, parse, quoted
from symssm.spec.parameters import parameter_from
from symssm.spec.validation import validated
from symssm.support.errors import ModelError


def to_json(spec: Spec) -> dict[str, Any]:
    """Strict JSON: a missing bound is left out, and so is never an infinity."""
    absent = (-math.inf, math.inf)
    parameters = [{key: v for key, v in _fields(each).items() if v not in absent} for each in spec.parameters]
    parts = {"states": tuple(map(_fields, spec.states)), "outputs": tuple(map(_fields, spec.outputs))}
    return _fields(spec) | parts | {"parameters": parameters}


def _fields(part: Any) -> dict[str, Any]:
    return {key: v for key, v in asdict(part).items() if v is not None and key not in unused_fields(part)}


def from_json(stored: Any) -> Spec:
    try:
        draft = Spec(
            family=checked_name(stored["family"]),
            states=tuple(map(_state, stored["states"])),
            outputs=tuple(map(_output, stored["outputs"])),
            parameters=tuple(map(_parameter, stored["parameters"])),
            starts=tuple(map(_start, stored["starts"])),
            definitions=_pairs(stored["definitions"]),
            inputs=tuple(map(checked_name, stored["inputs"])),
            impulses=tuple(map(checked_name, stored.get("impulses", ()))),
            hold=stored["hold"],
            hurst=_pairs(stored["hurst"]),
            epsilon=_expression(stored["epsilon"]),
            implicit=bool(stored["implicit"]),
            start_time=stored.get("start_time"),
            flicker=tuple(map(checked_name, stored.get("flicker", ()))),
            effects=tuple(map(_effect, stored.get("effects", ()))),
            priors=_texts(stored.get("priors", ())),
            units=_texts(stored.get("units", ())),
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


def _texts(pairs: Any) -> tuple[tuple[str, str], ...]:
    return tuple((checked_name(name), str(text)) for name, text in pairs)


def _state(entry: Any) -> State:
    name, drift = checked_name(entry["name"]), _expression(entry["drift"])
    return State(name, drift, _pairs(entry["noise"]), _pairs(entry.get("jumps", ())))


def _output(entry: Any) -> Output:
    name, mean = checked_name(entry["name"]), _expression(entry["mean"])
    law = _choice(entry.get("law", "Normal"), *LAWS)
    keys = ["shape"] * ("shape" in LAWS[law].values()) + [key for key in ("lower", "upper") if key in entry]
    return Output(name, mean, _pairs(entry["noise"]), law, **{key: _expression(entry[key]) for key in keys})


def _parameter(entry: Any) -> Parameter:
    table = {key: v for key, v in entry.items() if key not in ("name", "labels")}
    labels = tuple(dict.fromkeys(map(str, entry.get("labels", ()) if entry.get("by") else ())))
    return parameter_from(checked_name(entry["name"]), table, labels)


def _effect(entry: Any) -> Effect:
    name, law = checked_name(entry["name"]), _choice(entry["law"], *EFFECT_LAWS)
    return Effect(name, law, _expression(entry["mean"]), _expression(entry["sd"]))


def _start(entry: Any) -> Start:
    state, kind = checked_name(entry["state"]), _choice(entry["kind"], "normal", "diffuse", "stationary")
    if kind != "normal":
        return Start(state, kind)
    return Start(state, kind, _expression(entry["mean"]), _expression(entry["sd"]))

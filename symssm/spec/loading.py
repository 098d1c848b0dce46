"""Model files: TOML around a block of equations."""

import os
import re
import tomllib
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from symssm.spec import limits
from symssm.spec.description import Output, Parameter, Spec
from symssm.spec.equations import Equations, parse_equations
from symssm.spec.grammar import is_reserved, letters, located, parse, quoted
from symssm.spec.indices import Indices
from symssm.spec.parameters import declared_parameter, number
from symssm.spec.validation import validated
from symssm.support.errors import ModelError, suggestion

_KEYS = ("equations", "observed", "inputs", "impulses", "random", "hold", "hurst", "flicker", "start_time")
_TABLES = ("indices", "parameters", "priors", "units")
_KEY_PART = r"""[\w-]++|"(?:[^"\\\n]|\\.)*+"|'[^'\n]*+'"""
_DEEP_KEY = re.compile(rf"(?:\.[ \t]*+(?:{_KEY_PART})[ \t]*+){{{limits.NESTING}}}")


def read_model(path: str | os.PathLike[str], indices: Mapping[str, Any] | None = None) -> Spec:
    try:
        with open(os.path.expanduser(path), encoding="utf-8") as file:
            text = file.read(limits.CHARACTERS + 1)
    except OSError as error:
        raise ModelError(f"The model file {os.fspath(path)} cannot be read: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise ModelError(f"The model file {os.fspath(path)} is not UTF-8 text. Save it as UTF-8.") from None
    with located(os.fspath(path)):
        return parse_model(text, indices)


def parse_model(text: str, indices: Mapping[str, Any] | None = None) -> Spec:
    document = _document(text)
    repeats = Indices(document.get("indices", {}), indices)
    document = repeats.document(document)
    listed = (_names(document, key, Equations()) for key in ("impulses", "random"))
    equations = parse_equations(_equations(document), repeats, *listed)
    impulses = tuple(_names(document, "impulses", equations))
    observed = [] if equations.measurements else [state.name for state in equations.states]
    observed = _names(document, "observed", equations) if "observed" in document else observed
    draft = Spec(
        family="linear",
        states=tuple(equations.states),
        outputs=(*(Output(name, name) for name in observed), *equations.measurements),
        parameters=(),
        starts=tuple(equations.starts),
        definitions=tuple(equations.definitions),
        inputs=tuple(name for name in _names(document, "inputs", equations) if name not in impulses)
        + impulses,
        impulses=impulses,
        hold=document.get("hold", "step"),
        implicit="parameters" not in document,
        start_time=document.get("start_time"),
        flicker=tuple(dict.fromkeys(_names(document, "flicker", equations))),
        effects=tuple(equations.effects),
        priors=_texts(document, "priors", equations, 'a = "LogNormal(0, 1)"'),
        units=_texts(document, "units", equations, 't = "h"'),
    )
    draft = replace(draft, hurst=_hurst(document.get("hurst", {}), draft, equations))
    parameters = _implied(draft, equations) if draft.implicit else _parameters(document, equations)
    return validated(replace(draft, parameters=parameters), equations.places, choose_family=True)


def _document(text: str) -> dict[str, Any]:
    if not isinstance(text, str):
        raise ModelError(f"A model's text must be a string, not {type(text).__name__}.")
    if len(text) > limits.CHARACTERS:
        raise ModelError(f"A model file may have at most {limits.CHARACTERS:,} characters.")
    if _DEEP_KEY.search(text):  # tomllib's time and memory grow with the square of a dotted key's length
        raise ModelError(f"A dotted key is nested more than {limits.NESTING} deep.")
    try:
        document = tomllib.loads(text.removeprefix("\ufeff"))
    except (ValueError, RecursionError) as error:
        raise ModelError(
            f'The model is not valid TOML: {error}. A model file begins like equations = "dX = b*dW".'
        ) from None
    for key in document:
        if key not in _KEYS + _TABLES:
            raise ModelError(
                f"{quoted(key)} is not a key of a model file. {suggestion(key, _KEYS + _TABLES)}"
            )
    return document


def _equations(document: dict[str, Any]) -> str:
    lines = document.get("equations")
    if isinstance(lines, list) and all(isinstance(line, str) for line in lines):
        return "\n".join(lines)
    if not isinstance(lines, str):
        raise ModelError('A model file needs equations = "dX = -a*X*dt + b*dW", as text above any [table].')
    return lines


def _names(document: dict[str, Any], key: str, equations: Equations) -> list[str]:
    names = document.get(key, [])
    with located(f"In {key}"):
        return [equations.spelt(name) for name in (names if isinstance(names, list) else [names])]


def _hurst(entry: Any, draft: Spec, equations: Equations) -> tuple[tuple[str, str], ...]:
    if not isinstance(entry, dict):
        fractional = [name for name in draft.noises if name.startswith("dB") and name not in draft.flicker]
        entry = dict.fromkeys(fractional or ["dB"], entry)
    with located("In hurst"):
        return tuple(
            (equations.spelt("d" + key.removeprefix("d")), _index(value, equations))
            for key, value in entry.items()
        )


def _index(value: Any, equations: Equations) -> str:
    if not isinstance(value, str):
        return repr(number(value, "A Hurst index"))
    node = parse(value)
    return repr(float(node.text)) if node.kind == "number" else equations.spelt(value)


def _implied(draft: Spec, equations: Equations) -> tuple[Parameter, ...]:
    """Every name that is nothing else, in order of first use."""
    used = {name for _, text in draft.expressions() for name in parse(text).names()}
    used -= {*equations.places, *draft.inputs, *(output.name for output in draft.outputs)}
    used -= {f"d{state.name}" for state in draft.states}
    return tuple(
        Parameter(name) for name in equations.spellings.values() if name in used and not is_reserved(name)
    )


def _parameters(document: dict[str, Any], equations: Equations) -> tuple[Parameter, ...]:
    table = _table(document, "parameters", equations, "a = { min = 0 }")
    with located("In [parameters]"):
        return tuple(declared_parameter(equations.spelt(name), entry) for name, entry in table.items())


def _texts(
    document: dict[str, Any], key: str, equations: Equations, line: str
) -> tuple[tuple[str, str], ...]:
    table = _table(document, key, equations, line)
    with located(f"In [{key}]"):
        for name in (name for name, entry in table.items() if not isinstance(entry, str)):
            raise ModelError(f"{quoted(name)} needs text in quotes, as in {line}.")
        return tuple((equations.spelt(name), entry) for name, entry in table.items())


def _table(document: dict[str, Any], key: str, equations: Equations, line: str) -> dict[str, Any]:
    table = document.get(key, {})
    if not isinstance(table, dict):
        raise ModelError(f"{key} must be a table, with lines such as {line} below [{key}].")
    for name in table:
        if name in _KEYS and letters(name) not in equations.spellings:
            raise ModelError(f"{name} stands below [{key}], so it is read as one. Move it above.")
    return table

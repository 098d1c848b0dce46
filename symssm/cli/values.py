"""How the text of an option is read."""

import math
import re
from collections.abc import Iterable
from typing import Any

import click


def number(text: str) -> float:
    """A number, or a ratio such as 1/252."""
    top, slash, bottom = text.partition("/")
    try:
        return float(top) / float(bottom) if slash else float(top)
    except (ValueError, ZeroDivisionError):
        raise click.BadParameter(f"{text!r} is not a number.") from None


def count(text: str) -> int:
    """A whole number, which may be written as 1e6."""
    value = number(str(text))
    if not (0 <= value < math.inf and value.is_integer()):
        raise click.BadParameter(f"{text!r} is not a whole number.")
    return int(value)


def numbers(text: str) -> float | list[float]:
    values = [number(part) for part in text.replace(",", " ").split()]
    return values[0] if len(values) == 1 else values


def count_or_auto(text: str) -> int | str:
    return text if text == "auto" else count(text)


def step(text: str) -> float | str:
    """A number, or a duration such as 10ms."""
    return text if re.fullmatch(r"[\d.]+ ?[A-Za-zµ]+", text) else number(text)


def pairs(texts: Iterable[str]) -> dict[str, str]:
    """Texts such as a=1,b=2. A comma separates only where another name= follows."""
    found = {}
    for part in (part for text in texts for part in re.split(r",\s*(?=[^\W\d][\w.]*\s*=)", text)):
        name, equals, value = (piece.strip() for piece in part.partition("="))
        if not (name and equals and value):
            raise click.BadParameter(f"{part!r} is not of the form NAME=VALUE.")
        if name in found:
            raise click.BadParameter(f"{name} is given twice.")
        found[name] = value
    return found


def assignments(texts: Iterable[str]) -> dict[str, float]:
    return {name: number(value) for name, value in pairs(texts).items()}


def start_state(texts: tuple[str, ...]) -> Any:
    return assignments(texts) if "=" in texts[0] else numbers(",".join(texts))


def one_or_all(texts: tuple[str, ...]) -> str | list[str]:
    return texts[0] if len(texts) == 1 else list(texts)


def kinds(texts: tuple[str, ...]) -> str | dict[str, str]:
    return texts[0] if len(texts) == 1 and "=" not in texts[0] else pairs(texts)


def estimators(texts: tuple[str, ...]) -> dict[str, dict[str, Any]]:
    """Texts such as quasi, method=quasi, or late:method=quasi,drop=100,fixed.b=0.3."""
    found = {}
    for text in texts:
        label, colon, rest = text.partition(":")
        if label in found:
            raise click.BadParameter(f"{label} is given twice.")
        found[label] = _fit_options(rest if colon else text if "=" in text else f"method={text}")
    return found


def _fit_options(text: str) -> dict[str, Any]:
    readers: dict[str, Any] = {"m0": numbers, "drop": count_or_auto, "restarts": click.BOOL}
    options: dict[str, Any] = {}
    for name, value in pairs([text]).items():
        group, dot, parameter = name.partition(".")
        if group in ("fixed", "start") and dot:
            options.setdefault(group, {})[parameter] = number(value)
        elif group in ("fixed", "start"):
            raise click.BadParameter(f"Name the parameter, as in {group}.b=0.3.")
        else:
            options[name] = readers.get(name, str)(value)
    return options

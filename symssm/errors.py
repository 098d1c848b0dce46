"""The errors that bad input raises."""

import difflib
from collections.abc import Iterable


class ModelError(ValueError):
    """The model, or an option that refers to it, cannot be used."""


class DataError(ValueError):
    """The data, or an option that describes them, cannot be used."""


def suggestion(name: str, known: Iterable[str]) -> str:
    """A sentence that offers the nearest of the known names, or else lists them."""
    choices = {choice.casefold(): choice for choice in known}
    close = difflib.get_close_matches(name.casefold(), choices, n=1, cutoff=0.5)
    if close:
        return f"Did you mean {choices[close[0]]!r}?"
    return f"Choose from: {', '.join(choices.values())}."


def listed(names: Iterable[str], conjunction: str = "and") -> str:
    """Names as a sentence has them: "a, b and c"."""
    *others, last = list(names) or [""]
    return f"{', '.join(others)} {conjunction} {last}" if others else last

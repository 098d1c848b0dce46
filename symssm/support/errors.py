"""The errors that bad input raises, and phrases for their messages."""

import difflib
from collections.abc import Iterable


class ModelError(ValueError):
    """The model, or an option that refers to it, cannot be used."""


class DataError(ValueError):
    """The data, or an option that describes them, cannot be used."""


def suggestion(name: str, known: Iterable[str]) -> str:
    """A sentence that offers the nearest of the known names, or else lists them."""
    choices = list(known)
    folded = {choice.casefold(): choice for choice in choices}
    if close := difflib.get_close_matches(name[:100].casefold(), folded, n=1, cutoff=0.5):
        return f"Did you mean {folded[close[0]]!r}?"
    return f"Choose from: {', '.join(choices)}." if choices else "There are none."


def listed(names: Iterable[str], conjunction: str = "and") -> str:
    """Names as a sentence has them: "a, b and c"."""
    *others, last = list(names) or [""]
    return f"{', '.join(others)} {conjunction} {last}" if others else last


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"

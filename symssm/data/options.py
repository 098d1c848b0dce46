"""The options that describe data."""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Any

import numpy as np

from symssm.support.errors import DataError, suggestion

FIT_OPTIONS = ("method", "start", "fixed", "restarts", "priors")  # passed beside those of the data
CHOICES = {"decimal": (".", ","), "empty_rows": ("skip", "missing"), "duplicates": ("drop", "keep")}
KINDS = ("level", "increment", "rate")


@dataclass(slots=True)
class Options:
    dt: Any = None
    time: Any = None
    time_unit: str | None = None
    origin: Any = None
    columns: Mapping[str, Any] | None = None
    values: str | Mapping[str, str] | None = None
    series: Any = None
    duplicates: str | None = None
    # These settle what text leaves open.
    dayfirst: bool | None = None
    date_format: str | None = None
    timezone: str | None = None
    decimal: str | None = None
    missing: Any = None
    empty_rows: str | None = None
    delimiter: str | None = None
    encoding: str | None = None
    sheet: str | None = None

    def __post_init__(self) -> None:
        if self.dt is not None and self.time is not None:
            raise DataError("Give dt or time, not both: dt takes the rows as evenly spaced.")
        if self.columns is not None and not isinstance(self.columns, Mapping):
            raise DataError("columns must map the model's names to columns, as in {'Y': 'gyro_x'}.")
        if isinstance(self.missing, Mapping):
            raise DataError("missing must be a code or a list of them, which holds for every column.")
        for name, (one, other) in CHOICES.items():
            if (given := getattr(self, name)) not in (None, one, other):
                raise DataError(f"{name} is {given!r}, but must be {one!r} or {other!r}.")

    @property
    def codes(self) -> list[str]:
        """The codes for missing values, as text. "none" says that there are no others."""
        if self.missing is None:
            return []
        codes = self.missing if isinstance(self.missing, list | tuple | set) else np.ravel(self.missing)
        return [str(code).strip().casefold() for code in codes] or ["none"]

    def keys(self, option: str) -> list[Any]:
        """The columns that time= or series= may name. A list of them is short, unlike one of times."""
        given = getattr(self, option)
        several = option == "time" and isinstance(given, list | tuple) and len(given) <= 6
        keys = list(given) if several else [given]
        return keys if all(isinstance(key, str | int | np.integer) for key in keys) else []

    def refuse(self, reason: str, *names: str) -> None:
        """An option is used or refused, never ignored."""
        for name in names:
            if getattr(self, name) is not None:
                raise DataError(f"{name}= has no use here, since {reason}. Leave it out.")


NAMES = tuple(field.name for field in fields(Options))


def checked_options(given: Mapping[str, Any]) -> Options:
    for name in given:
        if name not in NAMES:
            raise DataError(f"There is no option {name!r} here. {suggestion(str(name), NAMES + FIT_OPTIONS)}")
    return Options(**given)


def output_kinds(outputs: list[str], values: Any) -> list[str]:
    """Whether each output's column holds levels, increments or rates."""
    every = dict.fromkeys(outputs, "level" if values is None else values)
    given = values if isinstance(values, Mapping) else every
    for name in given.keys() - outputs:
        raise DataError(f"values names {name!r}, which is not observed. {suggestion(str(name), outputs)}")
    kinds = [given.get(name, "level") for name in outputs]
    for kind in kinds:
        if not isinstance(kind, str) or kind not in KINDS:
            raise DataError(f"values cannot be {kind!r}. {suggestion(str(kind), KINDS)}")
    return kinds

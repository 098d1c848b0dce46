"""Dates as the numbers that models run on, and back."""

import math
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

import numpy as np
import pandas as pd

from symssm.arrays import Floats
from symssm.errors import DataError

DAY = 86400.0
UNITS = {  # in seconds
    name: seconds
    for seconds, names in (
        (1e-9, "ns nanosecond"),
        (1e-6, "us µs μs microsecond"),
        (1e-3, "ms millisecond"),
        (1.0, "s sec second"),
        (60.0, "min minute"),
        (3600.0, "h hr hour"),
        (DAY, "d day"),
        (7 * DAY, "w week"),
        (365.25 * DAY / 12, "month"),
        (365.25 * DAY, "y yr year"),
    )
    for name in names.split()
}
TICKS = {"s": 1.0, "ms": 1e3, "us": 1e6, "ns": 1e9}  # in a second


def unit_seconds(time_unit: str | None) -> float:
    choices = "'s', 'ms', 'min', 'h', 'D', 'W' or 'year'"
    if time_unit is None:
        raise DataError(
            f"The times are dates or durations. Say what unit the model counts in: time_unit={choices}."
        )
    name = str(time_unit).lower()
    seconds = UNITS.get(name) or UNITS.get(name.removesuffix("s"))
    if seconds is None:
        raise DataError(f"time_unit cannot be {time_unit!r}. Use {choices}.")
    return seconds


def is_duration(dt: Any) -> bool:
    return isinstance(dt, timedelta | np.timedelta64) or (isinstance(dt, str) and dt[-1:].isalpha())


def step_length(dt: Any, seconds: float | None) -> float:
    """A number, or a duration such as "30min" in units of so many seconds."""
    try:
        step = pd.Timedelta(dt) / pd.Timedelta(seconds=1) / seconds if is_duration(dt) else float(dt)
    except (TypeError, ValueError, OverflowError):
        step = math.nan
    if not 0 < step < math.inf:
        raise DataError(f"dt is {dt!r}, but must be one positive number. Uneven times go in time=.")
    return step


@dataclass(frozen=True)
class Clock:
    """Each series counts time in units from its own origin."""

    origins: Any  # a DatetimeIndex, or a TimedeltaIndex of zeros if the times were durations
    seconds: float  # in one unit

    def dates(self, times: Floats, series: Any = 0) -> pd.Index:
        """The dates, in the user's zone, of times in one series, or in the series given for each."""
        unit = "ns" if self.seconds < 1 or self.origins.unit == "ns" else "us"
        seconds = np.atleast_1d(times) * self.seconds
        # A float holds about 15 digits; the rest would show as stray nanoseconds.
        grain = 10 ** max(0, int(np.ceil(np.log10(1e-14 * TICKS[unit] * abs(seconds).max(initial=1)))))
        try:
            if abs(seconds).max(initial=0) * TICKS[unit] >= 2**63:
                raise OverflowError
            ticks = np.rint(seconds * (TICKS[unit] / grain)).astype(np.int64) * grain
            elapsed = pd.TimedeltaIndex(ticks.view(f"m8[{unit}]"))
            return self.origins[np.broadcast_to(series, seconds.shape)] + elapsed
        except (ArithmeticError, ValueError):
            raise DataError("These times lie beyond the dates that pandas can hold.") from None

    def times(self, dates: Any, series: int = 0) -> Floats:
        """The times of dates. Dates without a zone are in that of the data; numbers are times already."""
        given = pd.Index(dates if pd.api.types.is_list_like(dates) else [dates])
        if given.dtype.kind in "fiu":
            return given.to_numpy(dtype=float)
        origin = self.origins[series]
        try:
            if isinstance(origin, pd.Timedelta):
                given = pd.to_timedelta(given)
            else:
                given = given.to_timestamp() if isinstance(given, pd.PeriodIndex) else given
                given = pd.to_datetime(given, format="ISO8601")
                given = given.tz_localize(origin.tz) if given.tz is None else given
            return np.asarray((given - origin) / pd.Timedelta(seconds=1), dtype=float) / self.seconds
        except (TypeError, ValueError) as error:
            raise DataError(
                f"The times must be dates like those of the data, such as {origin}. {error}"
            ) from None

    def part(self, series: int) -> "Clock":
        return Clock(self.origins[series : series + 1], self.seconds)

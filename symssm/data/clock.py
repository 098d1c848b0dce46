"""Times as models take them: units, dates to numbers and back, and steps that only rounding made uneven."""

import math
import re
from dataclasses import dataclass, replace
from datetime import date, timedelta
from typing import Any

import numpy as np
import pandas as pd

from symssm.support.arrays import Floats, Integers
from symssm.support.errors import DataError

SECOND, DAY = pd.Timedelta(seconds=1), 86400.0
SPELLINGS = {"ns nanosecond": 1e-9, "us µs μs microsecond": 1e-6, "ms millisecond": 1e-3, "s sec second": 1.0}
SPELLINGS |= {"min minute": 60.0, "h hr hour": 3600.0, "d day": DAY, "w week": 7 * DAY}
SPELLINGS |= {"month": 365.25 * DAY / 12, "y yr year": 365.25 * DAY}
UNITS = {name: seconds for names, seconds in SPELLINGS.items() for name in names.split()}
TICKS = {"s": 1.0, "ms": 1e3, "us": 1e6, "ns": 1e9}  # in a second
SAMPLE = 255  # steps looked at to find the usual one
COARSEST = 0.15  # times printed more coarsely than this share of a step are taken as exact
CHANCE = 5e-3  # how seldom irregular times may pass for rounded ones


def unit_seconds(time_unit: str | None) -> float:
    choices = "'s', 'ms', 'min', 'h', 'D', 'W', 'month' or 'year'"
    if time_unit is None:
        raise DataError(f"The times are dates or durations. Give the model's unit: time_unit={choices}.")
    name = str(time_unit).lower()
    seconds = UNITS.get(name) or UNITS.get(name.removesuffix("s"))
    if seconds is None or time_unit == "MS":  # to pandas, the start of a month
        raise DataError(f"A unit of time cannot be {time_unit!r}. Use {choices}.")
    return seconds


def is_duration(dt: Any) -> bool:
    spelt, kind = isinstance(dt, str) and dt[-1:].isalpha(), str(getattr(dt, "dtype", ""))
    return spelt or isinstance(dt, timedelta) or hasattr(dt, "to_value") or "timedelta" in kind


def step_length(dt: Any, seconds: Any) -> float:
    """A number, or a duration such as "30min" in units of so many seconds."""
    try:
        if not is_duration(dt):
            step = float(dt)
        elif hasattr(dt, "to_value"):  # astropy's quantities
            step = float(dt.to_value("s")) / seconds
        elif spelt := re.fullmatch(r"([\d.]*) ?(?!m$)([^\W\d]+)", dt if isinstance(dt, str) else ""):
            step = float(spelt[1] or 1) * unit_seconds(spelt[2]) / seconds
        else:
            step = pd.Timedelta(np.asarray(dt)[()] if hasattr(dt, "dtype") else dt) / SECOND / seconds
    except (TypeError, ValueError, OverflowError):
        step = math.nan
    if not 0 < step < math.inf:
        raise DataError(f"dt is {dt!r}, not one positive step such as 0.5 or '1month'. Others go in time=.")
    return step


@dataclass(frozen=True)
class Clock:
    """Each series is measured from its own start, so that a distant origin costs few digits."""

    starts: Any  # a DatetimeIndex, or a TimedeltaIndex of zeros if the times were durations
    offsets: Floats  # the time at each start
    seconds: float  # in one unit
    origin: str | None = None  # as origin= takes it: the ISO date at t = 0, or "series". None for durations

    def dates(self, times: Floats, series: Any = 0) -> pd.Index:
        """The dates, in the user's zone, of times in one series, or in the series given for each."""
        unit = "ns" if self.seconds < 1 or self.starts.unit == "ns" else "us"
        elapsed = (np.atleast_1d(times) - self.offsets[series]) * self.seconds
        # A float holds about 15 digits; the rest would show as stray nanoseconds.
        blur = 2e-15 * abs(elapsed).max(initial=1) + 5e-16 * abs(self.offsets).max() * self.seconds
        grain = 10 ** max(0, int(np.ceil(np.log10(blur * TICKS[unit]))))
        try:
            if abs(elapsed).max(initial=0) * TICKS[unit] >= 2**63:
                raise OverflowError
            ticks = np.rint(elapsed * (TICKS[unit] / grain)).astype(np.int64) * grain
            return self.starts[np.broadcast_to(series, ticks.shape)] + ticks.view(f"m8[{unit}]")
        except (ArithmeticError, ValueError):
            raise DataError("These times lie beyond the dates that pandas can hold.") from None

    def times(self, dates: Any, series: int = 0) -> Floats:
        """The times of dates. Dates without a zone are in that of the data; numbers are times already."""
        given = pd.Index(dates if pd.api.types.is_list_like(dates) else [dates])
        if given.dtype.kind in "fiu":
            return given.to_numpy(dtype=float)
        elapsed = _seconds_between(self.starts[series : series + 1], self._alike(given, "The times"))
        return elapsed / self.seconds + self.offsets[series]

    def counted_from(self, origin: Any) -> "Clock":
        """The clock with t = 0 at a date, or at each series' start."""
        if isinstance(origin, str) and origin == "series":
            return replace(self, origin=origin)
        if not isinstance(origin, str | date | np.datetime64 | pd.Period) or pd.isna(origin) or origin == "":
            raise DataError(f"origin is {origin!r}, but must be a date such as '2024-01-31', or 'series'.")
        zero = self._alike(pd.Index([origin]), "origin, unless it is 'series',")
        offsets = _seconds_between(zero, self.starts) / self.seconds
        return replace(self, offsets=offsets, origin=zero[0].isoformat())

    def part(self, series: int) -> "Clock":
        return replace(self, starts=self.starts[[series]], offsets=self.offsets[[series]])

    def _alike(self, given: pd.Index, what: str) -> Any:
        """Dates or durations that can be compared with the data's."""
        try:
            if isinstance(self.starts, pd.TimedeltaIndex):
                return pd.to_timedelta(given)
            given = given.to_timestamp() if isinstance(given, pd.PeriodIndex) else given
            dates = pd.to_datetime(given, format="ISO8601")
            if dates.tz is None:
                return dates.tz_localize(self.starts.tz)
            if self.starts.tz is not None:
                return dates
            cause = f"{given[0]} has a time zone and the data have none. Name theirs in timezone=."
        except Exception as error:  # the type depends on pandas' version and its library of zones
            cause = str(error).partition(" You might want")[0]
        raise DataError(f"{what} must be written like the data's times, such as {self.starts[0]}. {cause}")


def _seconds_between(early: Any, late: Any) -> Floats:
    """Whole seconds and their fractions apart, since a count of nanoseconds overflows in 292 years."""
    (first, over), (last, extra) = (divmod(each.asi8, int(TICKS[each.unit])) for each in (early, late))
    fractions = (extra * int(1e9 / TICKS[late.unit]) - over * int(1e9 / TICKS[early.unit])) / 1e9
    return np.where(early.isna() | late.isna(), np.nan, (last - first) + fractions)


def regular_steps(
    times: Floats, steps: Floats, edges: Integers, epsilon: float = 2.0**-52
) -> tuple[float | None, Floats | None]:
    """The one step of a regular grid, or else all the steps, which are changed in place.

    `steps` are the differences of the times, with 0 at each series' first row, and `epsilon` is the
    relative precision that the times were stored with.
    """
    sample = _sample(steps)
    if not len(sample):
        return None, steps
    usual = float(sample[len(sample) // 2])
    largest = max(abs(times[edges[:-1]]).max(), abs(times[edges[1:] - 1]).max())
    # Spreadsheets and R print 15 digits, which is a little coarser than a float.
    noise = min(max(2 * epsilon * largest, min(2e-14 * largest, 1e-6 * usual)), COARSEST * usual)
    near = sample[abs(sample - usual) <= COARSEST * usual]
    if 4 * len(near) < len(sample) or len(near) == 1 < len(sample):
        return None, steps
    found = None
    if near[-1] - near[0] > noise:
        found = _printed_grid(times, steps, usual, near[-1] - near[0], noise)
    if found is None and 4 * np.count_nonzero(abs(near - usual) <= noise) >= len(sample):
        found = _float_grid(steps, usual, noise)
        if np.any(abs(steps[found[1]] - usual) <= COARSEST * usual):  # digits that seldom carry
            found = _printed_grid(times, steps, usual, 0, noise) or found
    return (None, steps) if found is None else _evened(steps, edges, *found)


def _sample(steps: Floats) -> Floats:
    """Some positive steps, sorted. Golden-ratio strides keep clear of any period in the data."""
    if len(steps) > SAMPLE:
        steps = steps[(np.arange(SAMPLE) * 0.6180339887498949 % 1 * len(steps)).astype(np.intp)]
    return np.sort(steps[steps > 0])


def _float_grid(steps: Floats, usual: float, noise: float) -> tuple[float, Integers, float]:
    """The mean of the steps near the usual one, the rows of the others, and the times' resolution."""
    others = np.flatnonzero((steps < usual - noise) | (steps > usual + noise))
    kept = steps[others]
    steps[others] = 0  # subtracting long gaps from the total would lose digits
    mean = steps.sum() / (len(steps) - len(others))
    steps[others] = kept
    return float(mean), others, noise


def _printed_grid(
    times: Floats, steps: Floats, usual: float, spread: float, noise: float
) -> tuple[float, Integers, float] | None:
    """As `_float_grid`, if the usual steps are what a regular grid printed to few digits would give."""
    resolution = _resolution(times, noise)
    coarsest = float(np.max(resolution))
    if not 2 * noise < coarsest <= COARSEST * usual or spread > 2 * coarsest + noise:
        return None
    step, others, _ = _float_grid(steps, usual, max(3 * coarsest, COARSEST * usual))
    count = len(steps) - len(others)
    if (2 * coarsest / step) ** (count - 1) > CHANCE:
        return None
    errors = steps - step
    errors[others] = 0
    # Two roundings move a step by less than one last digit. Jitter in that digit moves it by a whole one.
    if np.any(abs(errors) >= resolution * (1 - 1e-7) + 2 * (coarsest - resolution) / count):
        return None
    drift = np.cumsum(errors)
    if np.max(np.maximum.reduceat(drift, others) - np.minimum.reduceat(drift, others)) > 2 * coarsest:
        return None  # rounding does not add up along a run, as a wandering clock's errors do
    return step, others, coarsest


def _resolution(times: Floats, noise: float) -> Floats | float:
    """The size of the last printed digit, for all steps or for each. It is 0 for whole numbers."""
    early, late = _last_decimal(times[:32], noise), _last_decimal(times[-32:], noise)
    if early < late < 1:  # as %g prints them: fewer decimals as the times grow
        digits = round(float(np.log10(_last_digit(times[-32:], 0).max() / late)))
        if _multiples(times, sizes := _last_digit(times, digits), noise):
            return np.maximum(sizes, np.roll(sizes, 1))
    size = min(early, late)
    if size and not _multiples(times, size, noise):  # the middle has more digits than the ends
        size = _last_decimal(times, noise)
    return size % 1


def _last_decimal(times: Floats, noise: float) -> float:
    return next((size for size in 10.0 ** -np.arange(13) if _multiples(times, size, noise)), 0)


def _last_digit(times: Floats, digits: int) -> Floats:
    return 10.0 ** (np.floor(np.log10(np.maximum(abs(times), 1e-200))) + 1 - digits)


def _multiples(times: Floats, size: Floats | float, noise: float) -> bool:
    nearest = np.rint(times / size)
    nearest *= size
    nearest -= times
    return bool(-noise <= nearest.min() and nearest.max() <= noise)


def _evened(
    steps: Floats, edges: Integers, step: float, others: Integers, resolution: float
) -> tuple[float | None, Floats | None]:
    step = _shortest(step, resolution * len(others) / (len(steps) - len(others)))
    if len(others) == len(edges) - 1:
        return step, None
    gaps = steps[others]
    whole = np.rint(gaps / step) * step
    steps.fill(step)
    steps[others] = np.where((whole > 0) & (abs(gaps - whole) <= resolution), whole, gaps)
    return None, steps


def _shortest(step: float, error: float) -> float:
    """The step as its owner would write it, 0.01 for 0.009999999999999998, if that is within a hair."""
    short = float(f"{step:.6g}")
    return short if abs(short - step) <= min(error, 1e-7 * step) else step

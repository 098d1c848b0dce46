"""A time column as numbers, dates or durations."""

import contextlib
import datetime
import re
import warnings
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from pandas.tseries.api import guess_datetime_format

from symssm.arrays import Floats
from symssm.data.cells import USUAL_BLANKS, is_missing, numbers, possible_marks
from symssm.data.clock import DAY, TICKS, unit_seconds
from symssm.data.options import Options
from symssm.data.table import Table
from symssm.errors import DataError

ISO = re.compile(r"\d{4}-\d\d(-\d\d|$)|\d{8}T")
ZONE = re.compile(r"\d:\d\d(?::\d\d(?:\.\d+)?)?\s?(Z|[+-]\d\d(?::?\d\d)?)$")
DURATION = re.compile(r"(\d+ days?,? )?\d+:\d\d(:\d\d([.,]\d+)?)?")
DAYS: tuple[str, ...] = ("%m/%d/%y", "%m/%d/%Y", "%m.%d.%y", "%m.%d.%Y", "%m-%d-%y", "%m-%d-%Y")
DAYS += ("%d-%b-%y", "%d %b %y", "%b-%y")
HOURS = ("", " %H:%M", " %H:%M:%S", " %H:%M:%S.%f", " %I:%M %p", " %I:%M:%S %p")


class Count(NamedTuple):
    """A way of storing dates as numbers."""

    description: str
    origin: str
    seconds: float  # in one unit
    usual: tuple[float, float]  # the range of real dates


COUNTS = {
    "excel": Count("a spreadsheet's count of days", "1899-12-30", DAY, (1e4, 7.3e4)),
    "unix": Count("Unix time in seconds", "1970-01-01 00:00Z", 1, (3e8, 4e9)),
    "unix_ms": Count("Unix time in milliseconds", "1970-01-01 00:00Z", 1e-3, (3e11, 4e12)),
}


def time_column(column: Any, name: Any, table: Table, options: Options) -> Any:
    """An array of numbers, a DatetimeIndex or a TimedeltaIndex."""
    if (
        type(column) is np.ndarray
        and column.dtype.kind == "f"
        and not (options.date_format or options.time_unit)
    ):
        return column
    cells = column if isinstance(column, pd.Series) else pd.Series(column)
    if isinstance(cells.dtype, pd.PeriodDtype):
        cells = cells.dt.to_timestamp()
    if cells.dtype.kind == "M":
        return _zoned(pd.DatetimeIndex(cells), options)
    if options.date_format in COUNTS:
        counts = numbers(cells, name, table.source, options, table.decimal)
        return _zoned(_counted_dates(counts, name, COUNTS[options.date_format]), options)
    if options.date_format is None and cells.dtype.kind in "fiu":
        return _from_numbers(cells, name, options)
    first = next((cell for cell in cells if not pd.isna(cell) and not is_missing(str(cell))), 0)
    if cells.dtype.kind == "m" or isinstance(first, datetime.timedelta):
        return pd.TimedeltaIndex(cells)
    if options.date_format is None and not isinstance(first, datetime.date) and possible_marks(str(first)):
        return _from_numbers(
            pd.Series(numbers(cells, name, table.source, options, table.decimal)), name, options
        )
    return _zoned(_from_texts(cells, str(first).strip(), name, table, options), options)


def _from_numbers(cells: pd.Series, name: Any, options: Options) -> Any:
    """Numbers are times as they stand, unless they seem to be dates and that would give other steps."""
    if _are_packed_dates(cells, name, options):
        return _zoned(pd.DatetimeIndex(pd.to_datetime(_digits(cells), format="%Y%m%d")), options)
    times = cells.to_numpy(dtype=np.float32 if cells.dtype == np.float32 else float, na_value=np.nan)
    if options.time_unit is not None:
        seconds, low, high = unit_seconds(options.time_unit), np.fmin.reduce(times), np.fmax.reduce(times)
        for key, count in COUNTS.items():
            if count.usual[0] < low and high < count.usual[1] and seconds != count.seconds:
                raise DataError(
                    f"Column {name!r} has numbers such as {low:.15g}, which may be {count.description}. Give "
                    f"date_format={key!r} if so, or leave out time_unit= if they are in that unit already."
                )
    return times


def _are_packed_dates(cells: pd.Series, name: Any, options: Options) -> bool:
    """Whole numbers such as 20240131, which would give false steps at each month's end."""
    if not 18e6 < np.fmax.reduce(cells.array[:20].to_numpy(float, na_value=np.nan)) < 22e6:
        return False
    present = cells.dropna().astype(float)
    if not (present.between(18e6, 22e6) & (present % 1 == 0)).all():
        return False
    if pd.to_datetime(_digits(present), format="%Y%m%d", errors="coerce").hasnans:
        return False
    if options.time_unit is None and (present // 100).nunique() > 1:
        raise DataError(
            f"Column {name!r} looks like dates, such as {present.iloc[0]:.0f}. Give time_unit= to read it so."
        )
    return options.time_unit is not None


def _digits(cells: pd.Series) -> pd.Series:
    return cells.astype("Int64").astype("string")


def _counted_dates(counts: Floats, name: Any, count: Count) -> pd.DatetimeIndex:
    """Rounded to about the precision of the number: a millisecond for days, or else a microsecond."""
    if np.any(abs(counts) * count.seconds > 9e9):
        raise DataError(f"Column {name!r} has numbers too large to be {count.description}.")
    unit = "ms" if count.seconds == DAY else "us"
    elapsed = np.rint(counts * (count.seconds * TICKS[unit])).astype(f"m8[{unit}]")
    return pd.Timestamp(count.origin) + pd.TimedeltaIndex(elapsed)


def _from_texts(cells: pd.Series, first: str, name: Any, table: Table, options: Options) -> Any:
    if options.date_format is None and ISO.match(first) and not ZONE.search(first):
        with contextlib.suppress(ValueError, TypeError):  # tidy dates need none of the care below
            return pd.DatetimeIndex(pd.to_datetime(cells, format="ISO8601", cache=False))
    texts = cells.astype("string").str.strip()
    if options.date_format is None and first.endswith((" UTC", " GMT")):
        texts, first = texts.str.replace(" (UTC|GMT)$", "+00:00", regex=True), first[:-4] + "+00:00"
    return _parsed(texts.mask(texts.isin(USUAL_BLANKS)), first, name, table, options)


def _parsed(texts: pd.Series, first: str, name: Any, table: Table, options: Options) -> Any:
    def refuse(row: Any, problem: str) -> DataError:
        return DataError(
            f"Column {name!r} has {texts.iloc[row]!r} at {table.source.place(int(row))}, {problem}"
        )

    present = texts.notna().to_numpy()
    if options.date_format is None and DURATION.fullmatch(first):
        return _durations(texts, present, refuse)
    layouts = [options.date_format] if options.date_format else _layouts(first, options.dayfirst)
    try:
        readings = [
            pd.DatetimeIndex(pd.to_datetime(texts, format=each, utc=True, errors="coerce"))
            for each in layouts
        ]
    except (ValueError, re.error) as error:
        raise DataError(f"date_format cannot be used: {error}") from None
    failures = [np.flatnonzero(reading.isna() & present) for reading in readings]
    whole = [reading for reading, failed in zip(readings, failures, strict=True) if not len(failed)]
    if not whole:
        row = min(failures, key=len)[0] if failures else np.argmax(present)
        raise refuse(
            row, "which is not a time like the others. Correct it, or give date_format, as in '%d/%m/%Y'."
        )
    if not whole[0].equals(whole[-1]):
        row = np.argmax((whole[0] != whole[-1]) & present)
        raise refuse(row, "where the day or the month may come first. Give dayfirst=True or dayfirst=False.")
    zoned = texts.str.contains(ZONE.pattern.replace("(Z", "(?:Z"), na=False).to_numpy(dtype=bool)
    if not zoned.any():
        return whole[0] if re.search("%[zZ]", layouts[0]) else whole[0].tz_localize(None)
    if not np.array_equal(zoned, present):
        raise refuse(np.argmax(present & ~zoned), "which has no time zone though other dates have one.")
    latest = ZONE.findall(texts.iloc[whole[0].argmax()])[0]
    return whole[0].tz_convert(pd.Timestamp(f"2000-01-01 00:00 {latest}").tz)


def _durations(texts: pd.Series, present: Any, refuse: Any) -> pd.TimedeltaIndex:
    """Times of day, or times elapsed."""
    short = texts.str.fullmatch(r"\d+:\d\d").to_numpy(dtype=bool, na_value=False)
    texts = texts.mask(short, texts + ":00").str.replace(r"(\d),(\d)", r"\1.\2", regex=True)
    found = pd.TimedeltaIndex(pd.to_timedelta(texts, errors="coerce"))
    if np.any(failed := found.isna() & present):
        raise refuse(np.argmax(failed), "which is not a duration like the others.")
    hours = np.diff(found.total_seconds()) / 3600
    if found.max() < pd.Timedelta(days=1) and np.any(abs(hours) > 12) and hours.min() < 0 < hours.max():
        raise refuse(
            np.argmax(abs(hours) > 12) + 1, "which seems to be past midnight. Add the date to the times."
        )
    return found


def _layouts(first: str, dayfirst: bool | None) -> list[str]:
    """The formats that the first date may be in."""
    if ISO.match(first) and not first.upper().endswith(("AM", "PM")):
        return ["ISO8601"]
    known = (day + hour for day in DAYS for hour in HOURS)
    found = [each for layout in known for each in (layout, _swapped(layout)) if _fits(first, each)]
    if not found:
        with warnings.catch_warnings(action="ignore"):
            guess = guess_datetime_format(first)
        found = [] if guess is None else [guess, _swapped(guess)]
    if dayfirst is not None and any(layout.startswith("%m") or layout[3:5] == "%m" for layout in found):
        found = [each for each in found if each.startswith(("%Y", "%d" if dayfirst else "%m"))]
    return list(dict.fromkeys(found))


def _swapped(layout: str) -> str:
    return re.sub(r"^(%[md])(.)(%[md])", r"\3\2\1", layout)


def _fits(text: str, layout: str) -> bool:
    try:
        datetime.datetime.strptime(text, layout)
    except ValueError:
        return False
    return True


def _zoned(dates: Any, options: Options) -> Any:
    if options.timezone is None or isinstance(dates, pd.TimedeltaIndex):
        return dates
    try:
        if dates.tz is not None:
            return dates.tz_convert(options.timezone)
        return dates.tz_localize(options.timezone, ambiguous="infer")
    except Exception as error:  # the type depends on pandas' version and its library of zones
        raise DataError(f"The dates cannot be placed in timezone {options.timezone!r}: {error}") from None

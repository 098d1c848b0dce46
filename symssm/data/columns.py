"""Which of the user's columns plays each part in the model, and the times in them."""

import contextlib
import datetime
import re
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from pandas.tseries.api import guess_datetime_format

from symssm.data.clock import TICKS, unit_seconds
from symssm.data.layout import DATE
from symssm.data.options import Options
from symssm.data.table import (
    BLANKS,
    TIME_NAMES,
    Column,
    Table,
    is_missing,
    numbers,
    possible_marks,
    simplified,
)
from symssm.spec.description import Spec
from symssm.support.errors import DataError, ModelError, counted, suggestion

ISO = re.compile(r"\d{4}-\d\d(-\d\d|$)|\d{8}T")
ZONE = re.compile(r"\d:\d\d(?::\d\d(?:\.\d+)?)?\s?(Z|[+-]\d\d(?::?\d\d)?)$")
DURATION = re.compile(r"(\d+ days?,? )?\d+:\d\d(:\d\d([.,]\d+)?)?")
DAY_AND_MONTH = re.compile(r"(?<![\d:./-])(?<!\d{4} )\d\d?([/. -])\d\d?(?=\1\d)")
PACKED = re.compile(r"(18|19|20|21)\d\d(\d\d){1,5}")
FIELDS, EPOCH = ("%Y", "%m", "%d", "%H", "%M", "%S"), "1970-01-01 00:00Z"
DAYS = (*(mark.join(("%m", "%d", year)) for mark in "/.-" for year in ("%y", "%Y")), "%d-%b-%y", "%d %b %y")
HOURS = ("", " %H:%M", " %H:%M:%S", " %H:%M:%S.%f", " %I:%M %p", " %I:%M:%S %p")
# Dates stored as counts: their unit, their origin, and the range of real dates in that unit.
COUNTS = {"excel": ("D", "1899-12-30", 1e4, 7.3e4), "unix": ("s", EPOCH, 3e8, 4e9)}
COUNTS |= {f"unix_{unit}": (unit, EPOCH, 3e8 * TICKS[unit], 4e9 * TICKS[unit]) for unit in ("ms", "us", "ns")}


class Roles(NamedTuple):
    """Keys of a table's columns."""

    columns: dict[str, Any]  # for each output and input
    time: list[Any]  # several are joined
    series: Any


def wanted_columns(spec: Spec, options: Options) -> dict[str, Any]:
    """The user's name for each output and input."""
    names = [output.name for output in spec.outputs] + [name for name in spec.inputs if name != "t"]
    for name, column in (options.columns or {}).items():
        if name not in (*names, *spec.groupings):
            raise DataError(
                f"columns names {name!r}, which the model does not read from the data. "
                f"{suggestion(str(name), names)} The model's name comes first: {{{names[0]!r}: 'my column'}}."
            )
        if not isinstance(column, str | int | np.integer | tuple):
            raise DataError(f"columns must give {name} the name of a column.")
    return {name: (options.columns or {}).get(name, name) for name in names}


def grouping_columns(spec: Spec, options: Options) -> dict[str, Any]:
    """The same for the columns that parameters are declared `by`."""
    return {name: (options.columns or {}).get(name, name) for name in spec.groupings}


def assign(spec: Spec, table: Table, options: Options) -> Roles:
    wanted, keys = wanted_columns(spec, options), options.keys("time")
    if isinstance(options.time, tuple) and keys and options.time in table.columns:
        keys = [options.time]  # of two levels
    elif isinstance(options.time, list | tuple) and len(keys) == table.rows:
        keys = keys if all(isinstance(key, str) and table.find(key) for key in keys) else []
    time = [table.require(key, "Check time=.", wanted.values()) for key in keys]
    series = next(
        (table.require(key, "Check series=.", wanted.values()) for key in options.keys("series")), None
    )
    taken = [*wanted.values(), *time, series]
    columns = {
        name: table.require(column, f"Name the column for {name} with columns={{{name!r}: ...}}.", taken)
        for name, column in wanted.items()
        if table.named or name in (options.columns or {})
    }
    if options.dt is None and options.time is None:
        time = _with_date(table, _default_time(table, [*columns.values(), series], series is not None))
    if not table.named:
        return Roles(_in_order(list(wanted), columns, table, [*time, series]), time, series)
    for name in (str(key).strip() for key in table.columns) if spec.implicit else ():
        if name in spec.names:
            raise ModelError(
                f"{name} is a column of the data, but the model takes it for a parameter. Add it to the "
                f"model's inputs, or list all parameters under [parameters] if {name} is one."
            )
    return Roles(columns, time, series)


def _in_order(names: list[str], chosen: dict[str, Any], table: Table, taken: list[Any]) -> dict[str, Any]:
    """Unnamed columns are the outputs and then the inputs."""
    rest = [name for name in names if name not in chosen]
    free = [column for column in table.columns if column not in taken and column not in chosen.values()]
    if len(free) > len(rest) and isinstance(table.source.marks, pd.Index):
        free = [column for column in free if column not in table.source.marks.names]
    if rest and len(free) != len(rest):
        raise DataError(
            f"The data have {counted(len(free), 'unnamed column')}, but the model reads {len(rest)}: "
            f"{', '.join(rest)}. Name the columns, or pick them by position from 0, as in time=0 and "
            f"columns={{{rest[0]!r}: 1}}."
        )
    found = chosen | dict(zip(rest, free, strict=False))
    return {name: found[name] for name in names}


def _default_time(table: Table, taken: list[Any], panel: bool) -> list[Any]:
    """The key of the time column, or none for the index."""
    if exact := [table.find(name) for name in TIME_NAMES if name in table.columns and name not in taken]:
        return exact[:1]
    if table.dates is not None:
        return []
    unnamed = [key for key in list(table.columns)[:1] if key in ("", "Unnamed: 0")]  # pandas' saved index
    for found in (*(table.find(name, taken) for name in reversed(TIME_NAMES)), *unnamed):
        if found not in (None, *taken) and _is_time(table, found, panel):
            return [found]
    others = ", ".join(repr(column) for column in table.columns if column not in taken)
    raise DataError(
        "The data have no column t or time and no date index, and a step is never assumed. Give the step as "
        "dt=, or the times as time=."
        + (f" The other columns are {others}." if others and table.named else "")
    )


def _with_date(table: Table, time: list[Any]) -> list[Any]:
    """Times of day that span several days belong with the column `date`."""
    if not time or not DURATION.fullmatch(str(table.column(time[0]).cells[0])):
        return time
    date = table.find("date")
    return [date, *time] if date is not None and pd.Series(table.column(date).cells).nunique() > 1 else time


def _is_time(table: Table, key: Any, panel: bool) -> bool:
    """An unnamed column must hold dates. T is often a temperature, unless in order or among capitals."""
    column = pd.Series(table.column(key).cells).dropna()
    if simplified(key) not in TIME_NAMES:
        return any(DATE.match(cell) and not possible_marks(cell) for cell in column[:1].astype(str))
    ordered = column.dtype.kind != "f" or column.is_monotonic_increasing or column.is_monotonic_decreasing
    return str(key).strip() != "T" or ordered or panel and all(str(each).isupper() for each in table.columns)


def time_column(table: Table, keys: list[Any], options: Options) -> Any:
    """An array of numbers, a DatetimeIndex or a TimedeltaIndex, from some columns, an array or the index."""
    if len(keys) > 1:
        parts = [_texts(table.column(key).cells) for key in keys]
        fields = " ".join(FIELDS[: len(keys)]) if all(part.str.isdecimal().all() for part in parts) else None
        first, *rest = (part.str.replace(r"^0 days | 00:00:00$", "", regex=True) for part in parts)
        joined = Column(first.str.cat(rest, sep=" "), keys, table.source)
        times = _from_texts(joined, options.date_format or fields, options.dayfirst)
    else:
        given = table.columns[keys[0]] if keys else table.dates if options.time is None else options.time
        given = getattr(given, "datetime64", given)  # astropy's times
        if options.time_unit is not None and hasattr(given, "to_value"):  # astropy's quantities
            given = pd.to_timedelta(table.column("time", given.to_value("s")).cells, unit="s")
        times = _times(table.column(keys[0] if keys else "time", given), options)
    if (zone := options.timezone) is None or not isinstance(times, pd.DatetimeIndex):
        return times
    try:
        return times.tz_convert(zone) if times.tz else times.tz_localize(zone, ambiguous="infer")
    except Exception as error:  # the type depends on pandas' version and its library of zones
        raise DataError(f"The dates cannot be placed in timezone {zone!r}: {error}") from None


def _times(column: Column, options: Options) -> Any:
    cells, layout = column.cells, options.date_format
    if isinstance(cells.dtype, pd.PeriodDtype):
        cells = cells.to_timestamp()
    if cells.dtype.kind == "M":
        return pd.DatetimeIndex(cells)
    if isinstance(first := _first(cells), datetime.timedelta | np.timedelta64):
        return pd.TimedeltaIndex(cells)
    if layout in COUNTS:
        return _counted_dates(column, layout, options)
    if layout is None and possible_marks(str(first)):
        cells = cells if cells.dtype == np.float32 else numbers(column, options)
        return _from_numbers(column._replace(cells=cells), options.time_unit)
    if layout is None and ISO.match(str(first)) and not ZONE.search(str(first)):
        with contextlib.suppress(ValueError, TypeError):  # tidy dates need no more care
            return pd.DatetimeIndex(pd.to_datetime(cells, format="ISO8601", cache=False))
    return _from_texts(column._replace(cells=_texts(cells)), layout, options.dayfirst)


def _first(cells: Any) -> Any:
    return next((cell for cell in cells if not pd.isna(cell) and not is_missing(str(cell))), 0)


def _texts(cells: Any) -> pd.Series:
    """Whole numbers lose the point that a blank among them brings."""
    texts = pd.Series(cells).astype("string").str.strip()
    return (texts.str.removesuffix(".0") if cells.dtype.kind == "f" else texts).mask(texts.isin(BLANKS))


def _from_numbers(column: Column, unit: str | None) -> Any:
    """Numbers are times as they stand, and take no unit, unless they are dates."""
    times, first = column.cells, float(_first(column.cells))
    shown = f"{first:.15g}"
    if PACKED.fullmatch(shown) and (unit or np.nanmax(times) - np.nanmin(times) >= 60):
        layout, sample = "".join(FIELDS)[: len(shown) - 2], _texts(times[:: 1 + len(times) // 1000]).dropna()
        if all(len(text) == len(shown) and _fits(text, layout) for text in sample):
            if unit is None:
                raise DataError(f"Column {column.name!r} looks like dates, such as {shown}. Give time_unit=.")
            return _from_texts(column._replace(cells=_texts(times)), layout, None)
    form = next((form for form, (_, _, low, high) in COUNTS.items() if low < first < high), "%Y")
    if unit is None or form in COUNTS and unit_seconds(COUNTS[form][0]) == unit_seconds(unit):
        return times
    raise DataError(
        f"Column {column.name!r} has plain numbers, such as {shown}, which time_unit= cannot convert. Leave "
        f"it out if they are in the model's unit. If they are dates, say how, as in date_format={form!r}."
    )


def _counted_dates(column: Column, form: str, options: Options) -> pd.DatetimeIndex:
    """Whole counts are exact. Others are rounded to a millisecond for days, or else a microsecond."""
    (unit, origin, _, _), counts = COUNTS[form], numbers(column, options)
    if np.any(far := abs(counts) * unit_seconds(unit) > 9e9):
        raise column.refusal(far, f"which is too large for date_format={form!r}.")
    tick = {"D": "ms", "ns": "ns"}.get(unit, "us")
    elapsed = np.rint(counts * round(unit_seconds(unit) * TICKS[tick])).astype(f"m8[{tick}]")
    if unit == "ns":
        with contextlib.suppress(ValueError):  # a float has lost their last three digits
            elapsed[counts == counts] = np.asarray(column.cells[counts == counts]).astype(np.int64)
    return pd.Timestamp(origin) + pd.TimedeltaIndex(elapsed)


def _from_texts(column: Column, layout: str | None, dayfirst: bool | None) -> Any:
    texts, present = column.cells, column.cells.notna().to_numpy()
    if layout is None and DURATION.fullmatch(str(_first(texts))):
        return _durations(column, present)
    if layout is None and str(_first(texts)).endswith((" UTC", " GMT")):
        texts = texts.str.replace(" (UTC|GMT)$", "+00:00", regex=True)
    if np.any(late := texts.str.contains(" 24:00", regex=False, na=False).to_numpy(dtype=bool)):
        days = _from_texts(column._replace(cells=texts.str.replace(" 24:00", " 00:00")), layout, dayfirst)
        return days + pd.to_timedelta(late.astype(int), unit="D")
    layouts = [layout] if layout else _layouts(str(_first(texts)), dayfirst)
    try:
        readings = [pd.to_datetime(texts.array, format=each, utc=True, errors="coerce") for each in layouts]
    except (ValueError, re.error) as error:
        raise DataError(f"date_format cannot be used: {error}") from None
    failures = [reading.isna() & present for reading in readings]
    whole = [reading for reading, failed in zip(readings, failures, strict=True) if not failed.any()]
    if not whole:
        rows = min(failures, key=np.sum, default=present)
        raise column.refusal(rows, "which is no time like the rest. Correct it, or give date_format=.")
    if np.any(rows := (whole[0] != whole[-1]) & present):
        raise column.refusal(rows, "where the month may come first. Give dayfirst=True or dayfirst=False.")
    if layout is None and (short := re.match(r"%[md](.)%[md].%y(.*)", layouts[0])):
        other = pd.to_datetime(texts.array, format=short.expand(r"%y\1%m\1%d\2"), errors="coerce")
        if dayfirst is None and other.is_monotonic_increasing and not whole[0].is_monotonic_increasing:
            raise column.refusal(present, "where the year may come first. Give date_format= or dayfirst=.")
    zoned = texts.str.contains(ZONE.pattern.replace("(Z", "(?:Z"), na=False).to_numpy(dtype=bool)
    if not zoned.any():
        return whole[0] if re.search("%[zZ]", layouts[0]) else whole[0].tz_localize(None)
    if np.any(present & ~zoned):
        raise column.refusal(present & ~zoned, "which has no time zone though other dates have one.")
    latest = ZONE.findall(texts.iloc[whole[0].argmax()])[0]
    return whole[0].tz_convert(pd.Timestamp(f"2000-01-01 00:00 {latest}").tz)


def _durations(column: Column, present: Any) -> pd.TimedeltaIndex:
    """Times of day, or times elapsed."""
    texts = column.cells.str.replace(r"^(\d+:\d\d)$", r"\1:00", regex=True)
    found = pd.to_timedelta(texts.str.replace(r"(\d),(\d)", r"\1.\2", regex=True).array, errors="coerce")
    if np.any(failed := found.isna() & present):
        raise column.refusal(failed, "which is not a duration like the others.")
    hours = np.append(0, np.diff(found.total_seconds())) / 3600
    if found.max() < pd.Timedelta(days=1) and np.any(abs(hours) > 12) and hours.min() < 0 < hours.max():
        raise column.refusal(abs(hours) > 12, "past midnight. Add the dates, as in time=['Date', 'Time'].")
    return found


def _layouts(first: str, dayfirst: bool | None) -> list[str]:
    """The formats that the first date may be in, with the month and the day either way round."""
    if ISO.match(first) and not first.upper().endswith(("AM", "PM")):
        return ["ISO8601"]
    # pandas warns of a day that comes first, so it is shown a date that fits both ways.
    neutral, unsure = DAY_AND_MONTH.subn(r"01\g<1>02", first, count=1)
    known = ("%b-%y", "%b %Y", *(day + hour for day in DAYS for hour in HOURS))
    layout = next((each for each in known if _fits(neutral, each)), None) or guess_datetime_format(neutral)
    if layout is None or not unsure:
        return [layout] if layout else []
    both = [layout, re.sub(r"%m(.)%d", r"%d\1%m", layout)]
    return both if dayfirst is None else [both[dayfirst]]


def _fits(text: str, layout: str) -> bool:
    with contextlib.suppress(ValueError):
        return bool(datetime.datetime.strptime(text, layout))
    return False

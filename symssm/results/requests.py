"""The times, series and future inputs that a user asks about, checked."""

import os
import warnings
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from symssm.data.clock import step_length
from symssm.data.dataset import Dataset
from symssm.data.times import Times
from symssm.design import evaluated, whole_number
from symssm.results.labels import row_times
from symssm.support.arrays import Floats, Integers
from symssm.support.errors import DataError, suggestion

FILLED = 0.7  # the share of a calendar's dates that must have rows, for the rest to count as holidays
MOST_FORECASTS = 2 * 10**7  # steps, over all series


class Request(NamedTuple):
    times: Floats
    series: Integers


def at_times(data: Dataset, times: Any, series: Any) -> Request:
    """The same times in each chosen series, or else its own rows."""
    numbers = series_numbers(data, series)
    if times is None:
        return _joined(numbers, [data.times[own_rows(data, k)] for k in numbers])
    return _joined(numbers, [_read(data, times, number) for number in numbers])


def ahead(data: Dataset, steps: Any, times: Any, dt: Any, series: Any) -> Request:
    if (steps is None) == (times is None) or (times is not None and dt is not None):
        raise DataError("A forecast needs either steps=, with dt= if you wish, or times=.")
    if times is None:
        numbers = series_numbers(data, series)
        steps = whole_number(steps, "steps", MOST_FORECASTS // len(numbers))
        seconds = None if data.clock is None else data.clock.seconds
        step = None if dt is None else step_length(dt, seconds)
        return _joined(numbers, [_following(data, k, steps, step) for k in numbers])
    request = at_times(data, times, series)
    last = row_times(data, data.edges[request.series + 1] - 1)
    if np.any(early := request.times < last - 1e-15 * abs(last)):
        i = np.argmax(early)
        asked, end = data.index(np.array([request.times[i], last[i]]), request.series[[i, i]]).tolist()
        raise DataError(
            f"A forecast lies after the last row, at {end}, but {asked} does not. Use smooth(times=)."
        )
    return request


def placed(
    data: Dataset, request: Request, inputs: Any, needed: Mapping[str, bool]
) -> tuple[Times, Integers]:
    """The distinct times in order, with their inputs, and where each requested time is among them.

    `needed` says of each input whether the states depend on it.
    """
    order = np.lexsort(request)
    fresh = np.r_[True, (np.diff(request.times[order]) != 0) | (np.diff(request.series[order]) != 0)]
    firsts, places = order[fresh], np.empty(len(order), dtype=np.int64)
    places[order] = fresh.cumsum() - 1
    rows = np.full((len(firsts), len(needed)), np.nan)
    wanted = _among(data, request.times[firsts], request.series[firsts], rows)
    rows[wanted.rows >= 0] = data.inputs[wanted.rows[wanted.rows >= 0]]
    if (later := wanted.beyond(data)).any():
        rows[later] = _future_inputs(data, request, inputs, needed, later[places])[firsts[later]]
    return wanted, places


def _among(data: Dataset, times: Floats, series: Integers, inputs: Floats) -> Times:
    """Times that are clearly after the last row are placed without the times of all rows."""
    stops = data.edges[series + 1]
    if data.step and np.all(times > row_times(data, stops - 1) + data.step / 1000):
        return Times(times, series, stops, np.full(len(times), -1), inputs)
    return Times.among(data, times, series, inputs)


def _joined(numbers: Integers, times: list[Floats]) -> Request:
    return Request(np.concatenate(times), np.repeat(numbers, [len(each) for each in times]))


def series_numbers(data: Dataset, series: Any) -> Integers:
    if series is None:
        return np.arange(len(data.edges) - 1)
    if data.labels is None:
        raise DataError("series= chooses among series, but these data are a single one.")
    known = {label: number for number, label in enumerate(data.labels)}
    chosen = list(series) if pd.api.types.is_list_like(series, allow_sets=True) else [series]
    for label in chosen or [None]:
        if label not in known:
            raise DataError(
                f"There is no series {label!r}. {suggestion(str(label), map(str, data.labels[:50]))}"
            )
    return np.array([known[label] for label in chosen])


def longest_series(data: Dataset, series: Any) -> int:
    """The number of the series with this label, or else of the longest."""
    numbers = series_numbers(data, series)
    if series is not None and len(numbers) > 1:
        raise DataError("This takes one series. Give one label as series=.")
    return int(numbers[np.diff(data.edges)[numbers].argmax()])


def _read(data: Dataset, times: Any, series: int) -> Floats:
    if data.clock is not None:
        found = data.clock.times(times, series)
    else:
        given = pd.Index(np.ravel(times))
        if len(given) and given.dtype.kind not in "fiu":
            raise DataError("times must be numbers, like those of the data.")
        found = given.to_numpy(dtype=float)
    if not (len(found) and np.isfinite(found).all()):
        raise DataError("times must hold one or more times, with none blank or infinite.")
    return found


def own_rows(data: Dataset, series: int) -> slice:
    added = any(data.increments) + (0 if data.lead is None else data.lead[series])
    return slice(data.edges[series] + added, data.edges[series + 1])


def usual_step(data: Dataset, series: int) -> float:
    """The series' own median step. One that has none takes that of the others."""
    if data.step:
        return data.step
    rows = own_rows(data, series)
    for steps in data.steps[rows][not any(data.increments) :], data.steps:
        if (steps > 0).any():
            return float(np.median(steps[steps > 0]))
    raise DataError("The data have no step to continue. Give dt= or times=.")


def _following(data: Dataset, series: int, steps: int, step: float | None) -> Floats:
    """Dates keep to their calendar if they have one, such as months, working days or local midnights."""
    rows = own_rows(data, series)
    stamps = row_times(data, np.arange(max(rows.start, rows.stop - 400), rows.stop))
    if step is None and data.clock is not None and len(stamps) > 2:
        dates = data.clock.dates(stamps, series)
        if isinstance(dates, pd.DatetimeIndex) and not data.step and (rule := _calendar(dates)):
            return data.clock.times(pd.date_range(dates[-1] + rule, periods=steps, freq=rule), series)
    return stamps[-1] + (step or usual_step(data, series)) * np.arange(1, steps + 1)


def _calendar(dates: pd.DatetimeIndex) -> Any:
    """The offset from one date to the next, if they keep to months or weekdays with few left out."""
    dates = dates.unique()
    with warnings.catch_warnings(action="ignore"):  # pandas will change the rule's type, and either serves
        if len(dates) > 2 and (rule := pd.infer_freq(dates)):
            return pd.tseries.frequencies.to_offset(rule)
    local = dates.tz_localize(None)
    if (local - local.normalize()).nunique() > 1 or local[-1] - local[0] < pd.Timedelta(weeks=2):
        return None
    months = np.diff(12 * local.year + local.month)
    if (apart := int(months.min())) and len(months) * apart >= FILLED * months.sum():
        offsets = pd.offsets
        for kind in offsets.MonthBegin, offsets.MonthEnd, offsets.BMonthBegin, offsets.BMonthEnd:
            if all(map(kind().is_on_offset, local)):
                return kind(apart)
        return pd.DateOffset(months=apart) if local.day.nunique() == 1 and local.day[0] <= 28 else None
    counts = np.bincount(local.day_of_week, minlength=7)
    used = counts >= counts.max() / 2  # so a rare Saturday session does not count
    days = np.count_nonzero(used[pd.date_range(local[0], local[-1]).day_of_week])
    weekmask: Any = "".join(map(str, 1 * used))
    return pd.offsets.CustomBusinessDay(weekmask=weekmask) if len(dates) >= FILLED * days else None


def _future_inputs(
    data: Dataset, request: Request, inputs: Any, needed: Mapping[str, bool], later: Any
) -> Floats:
    """A row for each requested time. An input that only sets an error bar may be left out."""
    if isinstance(inputs, str | os.PathLike):
        from symssm.data.files import read_inputs

        inputs = read_inputs(inputs, [name for name in needed if needed[name] and name != "t"])
    elif isinstance(inputs, pd.Series) and inputs.name in needed:
        inputs = inputs.to_frame()
    rows = np.full((len(later), len(needed)), np.nan)
    for column, name in enumerate(needed):
        given = name == "t" or (hasattr(inputs, "keys") and name in inputs)
        if given:
            rows[:, column] = request.times if name == "t" else _column(data, request, name, inputs[name])
        blank = later & ~np.isfinite(rows[:, column])
        if blank.any() and (given or needed[name]):
            row = np.argmax(blank)
            time = data.index(request.times[[row]], request.series[[row]]).tolist()[0]
            remedy = "Fill it in." if given else f"Give inputs={{{name!r}: values}}."
            raise DataError(
                f"The input {name!r} has no value in row {row + 1} of the forecast, at {time}. {remedy}"
            )
    return rows


def _column(data: Dataset, request: Request, name: str, given: Any) -> Floats:
    """From a constant, a function of time, values labelled by date, or one for each time in order."""
    count, series = len(request.times), len(np.unique(request.series))
    if isinstance(given, pd.Series) and isinstance(given.index, pd.DatetimeIndex) and data.clock is not None:
        dates = pd.DatetimeIndex(data.index(*request).get_level_values("t"))
        if given.index.is_unique:
            given = given.reindex(dates.tz_localize(None) if given.index.tz is None else dates)
    given = evaluated(given, request.times)
    try:
        values = np.asarray(given, dtype=float)
    except (TypeError, ValueError):
        raise DataError(f"The input {name!r} must hold numbers only.") from None
    if values.shape not in ((), (count,), (count / series,)):
        raise DataError(
            f"The input {name!r} has {values.size} values, but there are {count // series} times."
        )
    return np.resize(values, count)

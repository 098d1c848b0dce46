"""Data in memory: columns, times, series and kinds of values."""

import pickle

import numpy as np
import pandas as pd
import pytest
from common import EXAMPLES
from numpy.testing import assert_allclose, assert_array_equal

from symssm.data.checks import require_distinct_times, require_variation
from symssm.data.prepare import prepare
from symssm.data.table import extremes
from symssm.spec.loading import parse_model, read_model
from symssm.support.errors import DataError, ModelError

OU, HIDDEN, OSCILLATOR, BUILDING, STAR, PANEL = (
    read_model(EXAMPLES / f"{name}.toml")
    for name in ("noisy_ou", "hidden_ou", "oscillator", "building", "light_curve", "panel")
)
SEASONAL = parse_model('equations = "dX = (k*sin(t) - a*X)*dt + b*dW"')
Y = np.array([0.5, -1.0, 2.0, 0.25])
T = np.array([0.0, 0.7, 1.0, 3.1])


def timed(times, **options):
    return prepare(OU, np.arange(len(times), dtype=float), time=times, **options)


def test_short_data_are_copied():
    y, t, u = Y.copy(), T.copy(), T.copy()
    data = prepare(STAR, {"magnitude": y, "t": t, "error": u})
    y[:] = t[:] = u[:] = 7
    assert_array_equal(np.c_[data.values, data.times, data.inputs], np.c_[Y, T, T])


@pytest.mark.parametrize(
    "edit",
    [np.ndarray.sort, lambda y: np.negative(y, out=y), lambda y: y.put(5, np.nextafter(y[5], 9))],
    ids=["sorted", "negated", "one bit"],
)
def test_a_long_array_is_not_copied_but_an_edit_is_noticed(edit):
    y = np.random.default_rng(0).standard_normal(200_000)
    data = prepare(OU, y, dt=0.5)
    assert np.shares_memory(data.values, y) and data.complete and data.step == 0.5
    data.require_unchanged()
    sent = pickle.loads(pickle.dumps(data))
    edit(y)
    sent.require_unchanged()
    with pytest.raises(DataError, match="changed"):
        data.require_unchanged()


@pytest.mark.parametrize(
    ("data", "options"),
    [
        (pd.DataFrame({"note": list("abcd"), "y": Y, "t": T}), {}),
        (pd.DataFrame({" Y ": Y, "Time": T}), {}),
        (pd.DataFrame({"y": Y, "t": T}).set_index("t"), {}),
        (pd.DataFrame({"y": Y, "t": T}).convert_dtypes(), {}),
        (pd.DataFrame({"y": Y, "t": T}).astype(str), {}),
        (pd.DataFrame({"reading": Y, "when": T}), {"columns": {"y": "reading"}, "time": "when"}),
        (pd.Series(Y, pd.Index(T, name="t"), name="reading"), {}),
        ({"y": list(Y), "t": tuple(T)}, {}),
        (np.rec.fromarrays([T, Y], names="t,y"), {}),
        (np.c_[T, Y], {"time": 0}),
        (Y.astype(np.float32), {"time": T}),
        (list(Y), {"time": list(T)}),
        (pd.DataFrame({"y": Y, "t": T})[::-1], {}),
        (pd.DataFrame({"y": Y, "t": T}).iloc[[2, 0, 3, 1]], {}),
    ],
)
def test_every_kind_of_data_gives_the_same_rows(data, options):
    found = prepare(OU, data, **options)
    assert_array_equal(found.values[:, 0], Y)
    assert_array_equal(found.times, T)
    assert_array_equal(found.steps, np.diff(T, prepend=0))


def test_masks_and_codes_are_missing_values():
    masked = prepare(OU, np.ma.masked_less(Y, 0), dt=1)
    coded = prepare(OU, Y, dt=1, missing=-1)
    for data in masked, coded:
        assert_array_equal(data.values[:, 0], [0.5, np.nan, 2, 0.25])
        assert not data.complete


def test_dt_overrules_a_time_column():
    assert prepare(OU, {"t": T, "y": Y}, dt=2).step == 2
    assert prepare(OU, Y, dt="30min", time_unit="h").step == 0.5


@pytest.mark.parametrize(
    ("spec", "data", "options", "message"),
    [
        (OU, Y, {}, "never assumed"),
        (OU, {"y": Y, "T": [20.0, 23, 19, 21]}, {}, "never assumed"),
        (OU, Y, {"dt": 1, "time": T}, "not both"),
        (OU, Y, {"dt": 0}, "positive"),
        (OU, Y, {"dt": T}, "time="),
        (OU, Y, {"dt": 1, "colums": {}}, "Did you mean 'columns'"),
        (OU, Y, {"dt": 1, "values": "rates"}, "Did you mean 'rate'"),
        (OU, Y, {"dt": 1, "values": {"z": "rate"}}, "'z', which is not observed"),
        (OU, {"gyro": Y}, {"dt": 1}, "no column 'y'"),
        (OU, {"gyro": Y}, {"dt": 1, "columns": {"gyro": "y"}}, "model's name comes first"),
        (OU, pd.DataFrame(np.c_[Y, Y], columns=["y", "y"]), {"dt": 1}, "Several columns"),
        (OU, np.c_[Y, Y], {"dt": 1}, "2 unnamed columns"),
        (OU, np.ones((1, 500)), {"dt": 1}, "Transpose"),
        (OU, [], {"dt": 1}, "no rows"),
        (OU, None, {"dt": 1}, "must be a DataFrame"),
        (OU, [1, np.inf, -np.inf], {"dt": 1}, "row 2 .* infinite"),
        (OU, [np.nan, np.nan], {"dt": 1}, "Every value of y is missing"),
        (OU, {"y": [1, "two", 3]}, {"dt": 1}, "'two' at row 2"),
        (OU, Y * 1j, {"dt": 1}, "not real numbers"),
        (OU, Y, {"time": T[:3]}, "3 values"),
        (OU, Y, {"time": [0, 1, np.nan, 3]}, "no valid time at row 3"),
        (OU, {"y": Y, "id": ["a", None, "b", "b"]}, {"dt": 1, "series": "id"}, "blank at row 2"),
        (OU, Y, {"time": pd.date_range("2024", periods=4)}, "time_unit"),
        (OU, Y, {"time": pd.date_range("2024", periods=4), "time_unit": "m"}, "cannot be 'm'"),
        (OU, Y, {"time": [20240130, 20240131, 20240201, 20240202]}, "looks like dates"),
        (HIDDEN, Y, {"time": [0, 1, 1, 2], "values": "rate"}, "row 2 .* row 3 .* same time"),
        (HIDDEN, Y[:1], {"time": [0], "values": "rate"}, "alone in its series"),
    ],
)
def test_bad_data_are_named(spec, data, options, message):
    with pytest.raises(DataError, match=message):
        prepare(spec, data, **options)


def test_a_blank_input_names_its_column_and_the_users_row():
    frame = pd.DataFrame(
        {"t": T[::-1], "indoor": Y, "outdoor": [1, np.nan, 3, 4], "heating": 0}, list("pqrs")
    )
    with pytest.raises(DataError, match=r"'outdoor' is blank at row 2 \(index q\)"):
        prepare(BUILDING, frame)


def test_an_error_bar_may_be_blank_only_with_its_value():
    frame = pd.DataFrame({"t": T, "magnitude": [1, np.nan, 3, 4], "error": [0.1, np.nan, 0.3, 0.4]})
    assert np.isfinite(prepare(STAR, frame).inputs).all()
    with pytest.raises(DataError, match="'error' is blank at row 2"):
        prepare(STAR, frame.assign(magnitude=Y))


def test_an_undeclared_parameter_may_not_be_a_column():
    text = 'equations = "dX = (u - a*X)*dt + b*dW"\n'
    with pytest.raises(ModelError, match="u is a column.*inputs"):
        prepare(parse_model(text), {"X": Y, "u": T}, dt=1)
    assert prepare(
        parse_model(text + "[parameters]\nu = {}\na = {}\nb = {}"), {"X": Y, "u": T}, dt=1
    ).complete


def test_two_readings_at_one_time_need_noise():
    data = prepare(OU, Y, time=[0, 1, 1, 2])
    assert_array_equal(data.steps, [0, 1, 0, 1])
    with pytest.raises(DataError, match="row 2 .* row 3 .* without noise"):
        require_distinct_times(OU, data, {"s": 0})
    with pytest.raises(DataError, match="row 1 .* row 4 .* without noise"):
        prepare(HIDDEN, Y, time=[1, 0, 2, 1])
    halves = {"t": [0, 0, 1], "stress": [1, np.nan, 2], "sleep": [np.nan, 3, 4]}
    assert_array_equal(prepare(PANEL, halves).steps, [0, 0, 1])


@pytest.mark.parametrize(
    ("values", "message"),
    [([2, np.nan, 2, 2], "constant"), ([1], "one row"), ([1e-200, 3e-200], "unit"), ([1e200, 3e200], "unit")],
)
def test_data_without_variation_cannot_be_fitted(values, message):
    with pytest.raises(DataError, match=message):
        require_variation(OU, prepare(OU, values, dt=1))
    require_variation(OU, prepare(OU, [1, 2, 2, 2], dt=1))


COUNT = np.arange(3000)


@pytest.mark.parametrize(
    ("times", "step"),
    [
        (np.array([0.0833, 0.1667, 0.25]), 1 / 12),
        (np.round(COUNT / 12, 4), 1 / 12),
        (np.round(1990 + COUNT / 12, 2), 1 / 12),
        (np.round(COUNT / 128, 3), 1 / 128),
        (np.round(COUNT * 0.0100003, 4), 0.0100003),
        (1.7e9 + COUNT / 100, 0.01),
        (np.round(1.7e9 + COUNT / 30, 3), 1 / 30),
        (np.cumsum(np.full(3000, 0.1)), 0.1),
        ((COUNT / 100).astype(np.float32), 0.01),
        (np.array([float(f"{t:g}") for t in COUNT / 12]), 1 / 12),
        (np.array([float(f"{t:.15g}") for t in 45000 + COUNT / 24]), 1 / 24),
        (COUNT * 1e-15, 1e-15),
    ],
)
def test_a_grid_up_to_rounding_is_regular(times, step):
    data = timed(times)
    assert data.step == pytest.approx(step, rel=1e-3 if len(times) == 3 else 3e-5)
    assert_array_equal(data.times, times)


JITTER = np.random.default_rng(1).uniform(-1, 1, 3000)


@pytest.mark.parametrize(
    "times",
    [
        COUNT / 100 + 1e-7 * JITTER,
        1.7e9 + COUNT / 100 + 1e-5 * JITTER,
        np.round(COUNT / 12 + 2e-4 * JITTER, 4),
        np.round(np.cumsum(0.0833 + 1e-4 * (JITTER > 0)), 4),
        COUNT + 0.01 * (COUNT == 1500),
        COUNT / 4 + 0.003 * (COUNT == 1500),
        np.round(COUNT * 30.44),
        np.array([0, 1.0, 2.1]),
    ],
)
def test_real_jitter_is_kept(times):
    data = timed(times)
    assert data.step is None
    assert_allclose(data.steps[1:], np.diff(times), rtol=0, atol=4 * np.spacing(times.max()))


@pytest.mark.parametrize("times", [1.7e9 + COUNT / 100, COUNT * 0.1, np.round(COUNT / 12, 4)])
def test_a_grid_with_gaps_has_equal_usual_steps(times):
    kept = np.delete(COUNT, [5, 700, 701, 702, 2000])
    steps = timed(times[kept]).steps[1:]
    assert_array_equal(steps, np.diff(kept) * steps[0])
    assert steps[0] == pytest.approx(times[-1] / 2999 - times[0] / 2999, rel=1e-5)


@pytest.mark.parametrize("unit", ["s", "us", "ns"])
def test_dates_across_a_change_of_the_clocks_equal_float_hours(unit):
    dates = pd.date_range("2024-03-25", periods=400, freq="h", tz="Europe/Paris", unit=unit)
    hours = np.flatnonzero(dates.day_of_week < 5)
    data = prepare(OU, pd.Series(hours * 1.0, dates[hours]), time_unit="h")
    assert_array_equal(data.times, hours)
    assert_array_equal(data.steps, timed(hours).steps)
    assert (data.index() == dates[hours]).all() and str(data.index().tz) == "Europe/Paris"
    assert data.clock.dates(np.array([400.0]))[0] == dates[-1] + pd.Timedelta(hours=1)
    assert_array_equal(data.clock.times(["2024-04-01 00:00"]), [7 * 24 - 1])
    local = timed(dates[hours].tz_localize(None), time_unit="h", timezone="Europe/Paris")
    assert_array_equal(local.times, hours)
    texts = timed(dates[hours].astype(str), time_unit="h")
    assert_array_equal(texts.times, hours)
    assert texts.index()[-1].utcoffset() == pd.Timedelta(hours=2)


def test_dates_come_back_exactly():
    dates = pd.Timestamp("1990-01-01") + pd.to_timedelta(np.cumsum(np.int64(4e8 * (1 + JITTER))), unit="ms")
    assert (timed(dates.as_unit("ns"), time_unit="year").index() == dates).all()


def test_centuries_of_nanoseconds_do_not_overflow():
    dates = pd.DatetimeIndex(["1700-01-01", "1701-01-01", "2100-01-01"]).as_unit("ns")
    data = timed(dates, time_unit="D")
    assert_array_equal(data.times, [0, 365, 146_097])
    assert (data.index() == dates).all()


def test_stacked_series_without_their_labels_are_pointed_out():
    stacked = pd.DataFrame(
        {"t": np.tile(T, 3), "y": np.arange(12), "site": "x", "id": np.repeat([7, 8, 9], 4)}
    )
    (note,) = prepare(OU, stacked).notes
    assert "series='id'" in note
    assert not prepare(OU, stacked, series="id").notes and not prepare(OU, stacked.drop(columns="id")).notes


def test_durations_and_periods_are_times():
    assert_array_equal(timed(pd.to_timedelta([30, 60, 150], unit="s"), time_unit="min").times, [0.5, 1, 2.5])
    assert_array_equal(
        timed(pd.period_range("2024-01", periods=3, freq="M"), time_unit="D").times, [0, 31, 60]
    )


def test_the_input_t_is_the_true_time():
    assert_array_equal(prepare(SEASONAL, {"X": Y, "t": T + 10}).inputs[:, 0], T + 10)
    assert_array_equal(prepare(SEASONAL, Y, dt=2, values="rate").inputs[:, 0], [0, 2, 4, 6, 8])
    dated = prepare(SEASONAL, Y, time=pd.date_range("2024", periods=4), time_unit="D", values="increment")
    assert_array_equal(dated.inputs[:, 0], [0, 1, 2, 3, 4])
    assert dated.index()[1] == pd.Timestamp("2024")


def test_rates_cover_the_step_that_ends_at_their_time():
    frame = pd.DataFrame({"t": [1, 3, 4], "y1": [1, 2, 3], "y2": [4, 5, 6]})
    data = prepare(OSCILLATOR, frame, values={"y1": "rate"})
    assert_array_equal(data.values, [[np.nan, np.nan], [2, 4], [4, 5], [3, 6]])
    assert_array_equal(data.times, [-1, 1, 3, 4])
    assert_array_equal(data.steps, [0, 2, 2, 1])
    assert data.increments == (True, False) and data.complete and data.place(2).startswith("row 2 ")


@pytest.mark.parametrize("labels", [[f"unit {k}" for k in range(30)], list(range(10, 310, 10))])
@pytest.mark.parametrize("values", ["level", "rate"])
def test_a_shuffled_panel_splits_into_its_series(labels, values):
    rng = np.random.default_rng(2)
    sizes = rng.integers(1 + (values == "rate"), 41, 30)
    parts = {
        label: pd.DataFrame(
            {"id": label, "t": np.cumsum(rng.random(n) if n % 2 else np.ones(n)), "Y": rng.random(n)}
        )
        for label, n in zip(labels, sizes, strict=True)
    }
    frame = pd.concat(parts.values(), ignore_index=True).sample(frac=1, random_state=0)
    data = prepare(HIDDEN, frame, series="id", values=values)
    assert data.labels == tuple(frame["id"].unique())
    assert list(data.index().unique("series")) == list(data.labels)
    for label, part in zip(data.labels, data.split(), strict=True):
        alone = prepare(HIDDEN, parts[label], values=values)
        assert part.step == alone.step
        assert_array_equal(part.values, alone.values)
        assert_array_equal(part.times, alone.times)
        last = frame.index[frame["id"] == label].max()
        assert part.place(len(part.values) - 1) == f"row {frame.index.get_loc(last) + 1} (index {last})"


DAYS = np.array([10.0, 11, 13, 14, 400, 402, 403, 404.5])
VISITS = pd.DataFrame({"X": np.sin(DAYS), "id": DAYS > 100, "day": DAYS})
VISITS["date"] = pd.Timestamp("2020-01-01") + pd.to_timedelta(DAYS, unit="D")
DATED = {"time": "date", "time_unit": "D", "series": "id"}


@pytest.mark.parametrize("values", ["level", "rate"])
def test_dates_from_an_origin_equal_numbers(values):
    numbered = prepare(SEASONAL, VISITS, time="day", series="id", values=values)
    dated = prepare(SEASONAL, VISITS, origin="2020-01-01", values=values, **DATED)
    for found, expected in zip([dated, *dated.split()], [numbered, *numbered.split()], strict=True):
        assert_array_equal(found.inputs, expected.inputs)
        assert_array_equal(found.values, expected.values)
        assert found.index().get_level_values("t").isin(VISITS["date"]).sum() == found.values.size - (
            values == "rate"
        ) * (len(found.edges) - 1)
    assert_array_equal(dated.clock.times(["2020-01-03"], 1), [2])


def test_the_origin_is_the_earliest_date_unless_that_could_mislead():
    data = prepare(OU, VISITS[::-1], columns={"y": "X"}, **DATED)
    assert data.clock.origin == "2020-01-11T00:00:00" and sorted(data.times) == list(DAYS - 10)
    with pytest.raises(DataError, match="origin='2020-01-11'.*origin='series'"):
        prepare(SEASONAL, VISITS, **DATED)
    assert_array_equal(prepare(SEASONAL, VISITS, origin="series", **DATED).times, [0, 1, 3, 4, 0, 2, 3, 4.5])


@pytest.mark.parametrize("zone", [None, "Europe/Paris"])
def test_a_kept_origin_places_later_data(zone):
    first = prepare(SEASONAL, VISITS[:4], values="rate", timezone=zone, **DATED)
    later = prepare(SEASONAL, VISITS[4:], first.clock.origin, timezone=zone, **DATED)
    assert_array_equal(later.times, DAYS[4:] - 9)
    assert_array_equal(prepare(SEASONAL, VISITS, first.clock.origin, time="day").times, DAYS)


def test_a_distant_origin_costs_no_digits_of_steps_or_dates():
    dates = pd.date_range("2024-01-01 00:00:00.000000123", periods=50, freq="1ms").delete(7)
    data = timed(dates, time_unit="s", origin=np.datetime64("1700-01-01"))
    assert_array_equal(data.steps, timed(dates, time_unit="s").steps)
    assert (data.index() == dates).all()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"origin": "2020-01-01", "time": "day"}, "not dates"),
        ({"origin": "series", "dt": 1}, "not dates"),
        ({"origin": 2020, **DATED}, "must be a date"),
        ({"origin": "01/02/2020", **DATED}, "origin.* like the data's"),
        ({"origin": "2020-01-01T00:00Z", **DATED}, "timezone="),
    ],
)
def test_an_origin_that_cannot_be_used_is_refused(options, message):
    with pytest.raises(DataError, match=message):
        prepare(SEASONAL, VISITS, **options)


LEVELS = 10 + np.random.default_rng(3).standard_normal(300)


@pytest.mark.parametrize("code", [-99.99, -9999, 999.9, -999.25, -7999, -9, 32767, 9.96921e36, -1e30])
@pytest.mark.parametrize("dtype", [np.float32, float])
def test_a_code_for_lost_values_is_not_taken_for_data(code, dtype):
    y = np.r_[LEVELS, code, np.nan, code].astype(dtype)
    with pytest.raises(DataError, match=r"row 301 .*missing=\[\]") as refusal:
        prepare(OU, y, dt=1)
    advised = float(str(refusal.value).split("missing=[")[1].split("]")[0])
    for given in code, advised, str(code):
        assert np.isnan(prepare(OU, y, dt=1, missing=given).values).sum() == 3
    assert_array_equal(prepare(OU, y, dt=1, missing=[]).values[:, 0], y)


def test_codes_are_found_wherever_they_hide():
    long = np.resize(LEVELS, 300_000)
    long[123_456] = -9999
    cases = [
        (OU, long, "row 123457"),
        (OU, np.r_[LEVELS, -999, 9999], r"missing=\[-999, 9999\]"),
        (OU, np.r_[np.exp(LEVELS), -999], "-999"),
        (OU, np.r_[np.tile(LEVELS, 3) - 10, 5000, -99.9], "-99.9"),
        (STAR, {"magnitude": LEVELS, "error": np.r_[99.999, LEVELS[1:] / 50]}, "'error' has 99.999"),
    ]
    for spec, data, message in cases:
        with pytest.raises(DataError, match=message):
            prepare(spec, data, dt=1)
    with pytest.raises(DataError, match="has 9999"):
        prepare(OU, np.r_[LEVELS, -999, 9999], dt=1, missing=-999)
    assert prepare(OU, np.r_[LEVELS, -999, 9999], dt=1, missing=[-999, None]).values[-1] == 9999


@pytest.mark.parametrize(
    "y", [np.arange(100), np.arange(-9, 9), [99.9, 60, 40, 30, 25], [0, 999, 0], LEVELS * 1e22]
)
def test_values_that_only_resemble_codes_are_data(y):
    assert prepare(OU, y, dt=1).complete


@pytest.mark.parametrize("values", ["level", "rate"])
def test_overlapping_downloads(values):
    whole = pd.DataFrame({"t": np.tile(np.arange(150.0), 2), "id": np.repeat([1, 2], 150), "Y": LEVELS})
    whole.loc[100, "Y"] = np.nan
    twice, options = pd.concat([whole[:120], whole[90:]]), {"series": "id", "values": values}
    with pytest.raises(DataError, match=r"29, from row 121 .*duplicates='drop'"):
        prepare(HIDDEN, twice, **options)
    found, expected = prepare(HIDDEN, twice, duplicates="drop", **options), prepare(HIDDEN, whole, **options)
    assert found.step == 1 and found.place(len(found.values) - 1) == "row 330 (index 299)"
    assert_array_equal(found.values, expected.values)


def test_only_exact_repeats_are_duplicates():
    assert len(prepare(OU, [1, 2, 2, 3], time=[0, 1, 1, 2], duplicates="keep").values) == 4
    assert len(prepare(OU, [1, 2, 3, 3], time=[0, 1, 1, 2], duplicates="drop").values) == 4
    assert len(prepare(OU, [1, 2, 2, 3], time=[0, 1, 1, 2], series=list("aabb")).values) == 4
    assert len(prepare(OU, [1, np.nan, np.nan, 3], time=[0, 1, 1, 2]).values) == 4


@pytest.mark.parametrize(
    "options",
    [
        {"time": T, "time_unit": "h"},
        {"time": T + 1.7e15, "time_unit": "s"},
        {"time": T, "timezone": "UTC"},
        {"time": T, "dayfirst": True},
        {"dt": 1, "time_unit": "h"},
        {"dt": 1, "date_format": "unix"},
        {"dt": 1, "duplicates": "drop"},
        {"dt": 1, "sheet": "first"},
        {"dt": 1, "encoding": "utf-8"},
        {"dt": 1, "empty_rows": "skip"},
    ],
)
def test_an_option_is_never_ignored(options):
    with pytest.raises(DataError, match=list(options)[-1]):
        prepare(OU, Y, **options)


def test_a_step_as_a_duration():
    for dt, step in (
        ("1month", 365.25 / 12),
        ("1h30min", 1 / 16),
        ("36 hours", 1.5),
        (np.timedelta64(6, "h"), 0.25),
    ):
        assert prepare(OU, Y, dt=dt, time_unit="D").step == step
    for dt in "1MS", "MS", "1M", "1ME", "QS":
        with pytest.raises(DataError, match="1month"):
            prepare(OU, Y, dt=dt, time_unit="month")


@pytest.mark.parametrize("zone", ["America/New_York", "Europe/Paris"])
@pytest.mark.parametrize("step", ["h", "10min"])
def test_a_repeated_hour_asks_for_the_zone(zone, step):
    local = pd.date_range("2023-10-28", "2023-11-06", freq=step, tz=zone).tz_localize(None)
    for dates in local, local[::-1]:
        with pytest.raises(DataError, match="timezone="):
            timed(dates, time_unit="min", missing=[])
    assert timed(local, time_unit="min", timezone=zone).step == (60 if step == "h" else 10)
    assert timed(local, time_unit="min", timezone="UTC").step is None
    assert timed(local.unique().repeat(2), time_unit="min").step is None


def test_masks_and_byte_order():
    masked, expected = np.ma.masked_less(Y, 0), [0.5, np.nan, 2, 0.25]
    swapped = pd.DataFrame({"y": np.array(expected, ">f8"), "t": T.astype(">f8"), "id": np.ones(4, ">i4")})
    for data in {"y": masked[:, None]}, {"y": masked.astype(">f4")}, masked[:, None], swapped:
        assert_array_equal(prepare(OU, data, dt=1).values[:, 0], expected)
    assert_array_equal(prepare(OU, swapped, series="id").times, T)
    with pytest.raises(DataError, match="no valid time at row 2"):
        prepare(OU, Y, time=masked)


def test_astropy_masks_and_units():
    units, table = pytest.importorskip("astropy.units"), pytest.importorskip("astropy.table")
    masked = pytest.importorskip("astropy.utils.masked").Masked(Y * units.m, Y < 0)
    column = table.MaskedColumn(Y, mask=Y < 0)
    for data in masked, {"y": masked}, column, table.QTable({"y": masked}), table.Table({"y": column}):
        assert_array_equal(prepare(OU, data, dt=1).values[:, 0], [0.5, np.nan, 2, 0.25])
    assert_allclose(prepare(OU, Y, time=T * units.day, time_unit="h").times, 24 * T)
    assert prepare(OU, Y, dt=30 * units.min, time_unit="h").step == 0.5


def test_xarray_scalars():
    xarray = pytest.importorskip("xarray")
    dates = pd.date_range("2024", periods=4, freq="6h")
    data = xarray.Dataset({"y": ("time", Y), "height": 2.0, "step": 0.5}, {"time": dates})
    assert prepare(OU, data, time_unit="h").step == 6
    assert prepare(OU, data, dt=data["step"], missing=data["height"]).step == 0.5
    assert prepare(OU, data["y"], dt=data["time"][1] - data["time"][0], time_unit="h").step == 6


def test_columns_of_two_levels():
    frame = pd.DataFrame({("Close", "A"): Y, ("Open", "A"): -Y, ("Open", "B"): T, ("day", ""): T})
    for column in ("Close", "A"), "Close", "close a", 0:
        assert_array_equal(prepare(OU, frame, time="day", columns={"y": column}).values[:, 0], Y)
    assert_array_equal(prepare(OU, frame, time=("Open", "B"), columns={"y": 0}).times, T)
    with pytest.raises(DataError, match="Several columns"):
        prepare(OU, frame, dt=1, columns={"y": "Open"})


@pytest.mark.parametrize("jitter", [0, 0.5])
@pytest.mark.parametrize("column", ["t", "y"])
def test_a_long_frame_is_safe_from_edits(jitter, column):
    y = np.random.default_rng(0).random(200_000)
    frame = pd.DataFrame({"t": np.arange(len(y)) + jitter * y, "y": y})
    data, before = prepare(OU, frame), frame.to_numpy(copy=True)
    frame.loc[5, column] = 5.25
    if np.array_equal(np.c_[data.times, data.values], before):
        data.require_unchanged()
    else:
        with pytest.raises(DataError, match="changed"):
            data.require_unchanged()


@pytest.mark.parametrize("rows", [200_000, 200_001])
@pytest.mark.parametrize("row", [0, 100_000, -1])
def test_the_one_pass_over_a_long_array_misses_nothing(rows, row):
    y = -10 + np.random.default_rng(0).standard_normal(rows)
    assert extremes(y)[:2] == (y.min(), y.max())
    for blank in np.nan, -np.nan:
        y[row] = blank
        assert not prepare(OU, y, dt=1).complete
    for bad, message in (np.inf, "infinite"), (-np.inf, "infinite"), (-99.9, "missing="), (99.9, "missing="):
        y[row] = bad
        with pytest.raises(DataError, match=message):
            prepare(OU, y, dt=1)

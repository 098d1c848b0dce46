"""Files as people save them give the clean file's rows, or a message that names the cause."""

import bz2
import gzip
import io
import re
import threading
import time
import warnings
import zipfile
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import openpyxl
import pandas as pd
import pytest
from common import EXAMPLES
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from symssm.data import text as reader
from symssm.data.files import write_table
from symssm.data.prepare import prepare
from symssm.spec.loading import read_model
from symssm.support.errors import DataError

OU = read_model(EXAMPLES / "noisy_ou.toml")
CLEAN = "t,y\n0,1.5\n0.5,-2.25\n2,NA\n3,1234.5\n"
T, Y = [0, 0.5, 2, 3], [1.5, -2.25, np.nan, 1234.5]
FRAME = pd.DataFrame({"t": T, "y": Y})


@pytest.fixture
def read(tmp_path):
    def read(content, name="data.csv", **options):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return prepare(OU, tmp_path / name, **options)

    return read


def assert_clean(data):
    assert_array_equal(data.values[:, 0], Y)
    assert_array_equal(data.times, T)


SAME = {
    "clean": CLEAN,
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", " | "),
    "spaces": CLEAN.replace(",", " "),
    "aligned": "   t       y  site name\n   0     1.5  a b\n 0.5   -2.25  a b\n   2      NA  c\n   3 "
    " 1234.5  c\n",
    "decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "quoted decimal commas": 't,y\n0,"1,5"\n"0,5","-2,25"\n2,\n3,"1.234,5"\n',
    "thousands": CLEAN.replace("1234.5", '"1,234.5"'),
    "spaced thousands": "t;y\n0;1,5\n0,5;−2,25\n2;#NV\n3;1\u00a0234,5\n",
    "fortran": CLEAN.replace("1234.5", "1.2345D+03"),
    "byte-order mark": CLEAN.encode("utf-8-sig"),
    "utf-16": CLEAN.replace(",", "\t").encode("utf-16"),
    "windows": ("Température à 20 °C\n" + CLEAN).replace("\n", "\r\n").encode("cp1252"),
    "old mac": CLEAN.replace("\n", "\r"),
    "doubled returns": CLEAN.replace("\n", "\r\r\n"),
    "titles": "Readings of y\nrate,100\nexported,2024-01-01\n\n" + CLEAN,
    "long preamble": "".join(f"setting {k},{k}\n" for k in range(150)) + CLEAN,
    "separator line": "sep=;\n" + CLEAN.replace(",", ";"),
    "comments": "# t is in s\n" + CLEAN.replace("\n2,", "\n# paused, 5\n2,") + "# end\n",
    "commented header": "# " + CLEAN.replace(",", " "),
    "empty rows": "\n" + CLEAN.replace("\n2,", "\n\n,\n  \n2,") + ",\n\n",
    "padded names": CLEAN.replace("t,y", ' Time , "Y"'),
    "trailing delimiters": CLEAN.replace("\n", ",\n").replace("y,", "y"),
    "one long row": CLEAN.replace("-2.25", "-2.25,,"),
    "short row": CLEAN.replace(",NA", ""),
    "row names": '"t" "y"\n"1" 0 1.5\n"2" 0.5 -2.25\n"3" 2 NA\n"4" 3 1234.5\n',
    "notes": 't,y,note\n0,1.5,"two\n\n# lines"\n0.5,-2.25,5" pipe\n2,NA,#3\n3,1234.5,50%\n',
    **{
        f"missing as {word}": CLEAN.replace("NA", word)
        for word in ("", "NaN", "n/a", "#N/A", "NULL", ".", "-")
    },
}


@pytest.mark.parametrize("form", SAME)
def test_a_form_gives_the_clean_rows(read, form):
    data = read(SAME[form])
    assert_clean(data)
    assert not data.notes


@pytest.mark.parametrize("ending", ["", "# end\n", "\n\n", "Température,\n"])
@pytest.mark.parametrize("delimiter", [",", ";", " "])
def test_a_long_file(read, ending, delimiter):
    y = np.random.default_rng(0).standard_normal(20_000).round(12)
    rows = pd.DataFrame({"t": np.arange(len(y)), "y": y})
    text = "Title\n" + rows.to_csv(index=False, sep=delimiter, decimal="," if delimiter == ";" else ".")
    data = read((text + ending.replace(",", delimiter.strip() or " NA")).encode("cp1252"))
    assert_array_equal(data.values[:, 0], y)
    assert data.step == 1 and data.place(19_999) == "line 20002 of data.csv"


def test_a_long_file_of_dates(read):
    text = pd.DataFrame({"time": pd.date_range("2024", periods=20_000, freq="min"), "y": 1.5}).to_csv(
        index=False
    )
    assert read(text, time_unit="s").step == 60
    with pytest.raises(DataError, match="'2024-02-30 00:00:00' at line 20002"):
        read(text + "2024-02-30 00:00:00,1\n", time_unit="s")
    with pytest.raises(DataError, match="no time zone"):
        read(text + "2024-02-20 00:00:00+01:00,1\n", time_unit="s")


def test_skipped_text_is_reported(read):
    data = read(CLEAN.replace("y\n", "y\ns,m/s^2\n") + "\nSource: the lab\n")
    assert_clean(data)
    assert [note.split(" of ")[0] for note in data.notes] == ["Line 2", "Line 8"]


def test_containers(read, tmp_path):
    assert_clean(read(gzip.compress(CLEAN.encode()), "data.csv.gz"))
    assert_clean(read(bz2.compress(CLEAN.encode()), "data.txt.bz2"))
    with zipfile.ZipFile(tmp_path / "data.zip", "w") as archive:
        archive.writestr("data.csv", CLEAN)
    assert_clean(prepare(OU, tmp_path / "data.zip"))
    assert_clean(prepare(OU, io.StringIO(CLEAN)))


@pytest.mark.parametrize("name", ["a.csv", "a.tsv", "a.csv.gz", "a.xlsx", "a.parquet"])
def test_what_is_written_is_read_back(tmp_path, name):
    write_table(FRAME, tmp_path / name)
    assert_clean(prepare(OU, str(tmp_path / name)))
    assert [path.name for path in tmp_path.iterdir()] == [name]


def test_floats_are_written_exactly(tmp_path):
    rng = np.random.default_rng(0)
    table = pd.DataFrame(
        rng.normal(size=(30_000, 2)) * 10.0 ** rng.integers(-300, 300, (30_000, 2)), columns=["a", "b"]
    )
    table.iloc[-1] = np.nan, np.inf
    write_table(table, tmp_path / "a.tsv")
    assert_array_equal(np.genfromtxt(tmp_path / "a.tsv", delimiter="\t", skip_header=1), table)


def test_labels_are_never_written_as_formulas(tmp_path):
    table = pd.DataFrame({"id": ["=1+1"], "a": [-1.0]})
    write_table(table, tmp_path / "a.csv")
    write_table(table, tmp_path / "a.xlsx")
    assert (tmp_path / "a.csv").read_text().splitlines()[1] == "'=1+1,-1.0"
    cell = openpyxl.load_workbook(tmp_path / "a.xlsx").active["A2"]
    assert (cell.value, cell.data_type) == ("=1+1", "s")


def test_a_workbook_is_searched_for_the_header(tmp_path):
    path = tmp_path / "book.xlsx"
    with pd.ExcelWriter(path) as book:
        pd.DataFrame({"About": ["A test"]}).to_excel(book, sheet_name="notes")
        FRAME.to_excel(book, sheet_name="first", startrow=3, startcol=2, index=False)
        book.sheets["first"]["A1"] = "Readings"
    assert_clean(data := prepare(OU, path))
    assert data.place(0) == "row 5 of book.xlsx"
    with pd.ExcelWriter(path, mode="a") as book:
        FRAME.assign(t=pd.date_range("2024", periods=4)).to_excel(book, sheet_name="second")
    with pytest.raises(DataError, match="first, second .* sheet="):
        prepare(OU, path)
    assert prepare(OU, path, sheet="second", time_unit="h").step == 24


def test_a_formulas_error_is_no_missing_value(tmp_path):
    FRAME.to_excel(tmp_path / "a.xlsx", index=False, na_rep="#N/A")
    assert_clean(prepare(OU, tmp_path / "a.xlsx"))
    FRAME.to_excel(tmp_path / "a.xlsx", index=False, na_rep="#DIV/0!")
    with pytest.raises(DataError, match="'#DIV/0!' at row 4"):
        prepare(OU, tmp_path / "a.xlsx")


@pytest.mark.parametrize(
    "text",
    ["# y data, in s\n1.5\n-2.25\nnan\n1234.5\n", "1,5\n-2,25\nNA\n1234,5", 'y\n1.5\n-2.25\n""\n1234.5\n\n'],
)
def test_a_single_column(read, text):
    assert_array_equal(read(text, dt=1).values[:, 0], Y)


def test_columns_without_a_header_go_by_position(read):
    assert_clean(read(CLEAN.removeprefix("t,y\n"), time=0))
    assert_clean(read("1.5 9 0\n-2.25 9 0.5\nNA 9 2\n1234.5 9 3", time="2", columns={"y": "0"}))


def test_an_empty_row_keeps_its_step_unless_records_are_stamped(read):
    assert_array_equal(read("x,y\n5,1\n,\n3,2\n4,3\n", dt=1).values[:, 0], [1, np.nan, 2, 3])
    assert_array_equal(read("day,y\n1,1\n,\n2,2\n3,3\n4,5", dt=1).values[:, 0], [1, 2, 3, 5])


@pytest.mark.parametrize(
    ("text", "options", "message", "remedy", "values"),
    [
        ('y\n"1,234"\n5\n', {"dt": 1}, "'1,234' at line 2", {"decimal": "."}, [1234, 5]),
        ("t;y\n0;1,234\n1;5\n", {}, "decimals or thousands", {"decimal": ","}, [1.234, 5]),
        ("t;y\n0;1.234\n1;5\n", {}, "decimals or thousands", {"decimal": ","}, [1234, 5]),
        ("y\n1\n\n2\n4\n", {"dt": 1}, "Line 3 .* empty_rows", {"empty_rows": "skip"}, [1, 2, 4]),
        ("y\n1\n\n2\n4\n", {"dt": 1}, "Line 3 .* empty_rows", {"empty_rows": "missing"}, [1, np.nan, 2, 4]),
        ("1,5\n2,7\n3,1\n", {"dt": 1}, "one number or two", {"decimal": ","}, [1.5, 2.7, 3.1]),
        ("t,y\n0,1\n1,lost\n", {}, "'lost' at line 3 .* missing=", {"missing": "lost"}, [1, np.nan]),
        ("t,y\n0,1\n1,2\n".encode("utf-16-le"), {}, "encoding=", {"encoding": "utf-16-le"}, [1, 2]),
    ],
)
def test_what_is_ambiguous_names_the_option_that_settles_it(read, text, options, message, remedy, values):
    with pytest.raises(DataError, match=message):
        read(text, **options)
    assert_array_equal(read(text, **options, **remedy).values[:, 0], values)


@pytest.mark.parametrize(
    "layout",
    ["%Y-%m-%d %H:%M", "%Y-%m-%dT%H:%M:%SZ", "%Y/%m/%d %H:%M:%S", "%d.%m.%Y %H:%M", "%m/%d/%y %I:%M %p"]
    + [
        "%d/%m/%Y %H:%M:%S.%f",
        "%d %b %Y %H:%M",
        "%B %d %Y %H:%M",
        "%Y-%m-%d %H:%M:%S+01:00",
        "%Y-%m-%d %H:%M UTC",
    ],
)
def test_dates_in_any_layout(read, layout):
    dates = pd.date_range("2024-05-11", periods=4, freq="18h")
    data = read(FRAME.assign(t=dates.strftime(layout)).to_csv(index=False), time_unit="h")
    assert data.step == 18 and data.index()[0].tz_localize(None) == dates[0]


def test_day_or_month_first(read):
    text = "t,y\n01/01/2023,1\n01/02/2023,2\n01/03/2023,3\n"
    with pytest.raises(DataError, match="'01/02/2023' at line 3 .* dayfirst"):
        read(text, time_unit="D")
    assert_array_equal(read(text, time_unit="D", dayfirst=True).times, [0, 31, 59])
    assert_array_equal(read(text, time_unit="D", dayfirst=False).times, [0, 1, 2])
    assert_array_equal(read(text, time_unit="D", date_format="%d/%m/%Y").times, [0, 31, 59])


def test_packed_dates_and_times_of_day(read):
    for text in "t,y\n20240131,1\n20240201,2\n", "t,y\n20240131.0,1\n,\n20240201.0,2\n":
        assert read(text, time_unit="D", empty_rows="missing").step == 1
    assert_array_equal(read("t,y\n9:30,1\n10:00,2\n", time_unit="h").times, [9.5, 10])


@pytest.mark.parametrize(
    ("times", "form"),
    [
        ("45299.75 45300.0416666667", "excel"),
        ("1704736800 1704762000", "unix"),
        ("1704736800000 1704762000000", "unix_ms"),
    ],
)
def test_dates_stored_as_numbers_are_not_taken_for_hours(read, times, form):
    text = "t,y\n{},1\n{},2\n".format(*times.split())
    with pytest.raises(DataError, match=f"date_format='{form}'"):
        read(text, time_unit="h")
    data = read(text, time_unit="h", date_format=form)
    assert data.step == 7 and data.index()[1].tz_localize(None) == pd.Timestamp("2024-01-09 01:00")


def test_labels_stay_as_written(read):
    assert read("id,y\nZoë A,1\nZoe\u0308\u00a0A,2\n", dt=1, series="id").labels == ("Zoë A",)
    assert read("id,y\n007,1\n7,2\nNA,3\n", dt=1, series="id").labels == ("007", "7", "NA")
    assert read("id,y\n10,1\n20,2\n", dt=1, series="id").labels == (10, 20)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "is empty"),
        ("t,y\n", "no rows"),
        ("t,gyro\n0,1\n1,2\n", "no column 'y'"),
        ("t,y,y\n0,1,2\n1,2,3\n", "Several columns"),
        ('Title\n\nt,y,note\n0,1,"a\nb"\n\n# c\n1,inf,\n', "at line 8 .* infinite"),
        ("t,y\n# a\n0,1\n# b\n# c\n1,inf\n2,3\n# d", "at line 6 .* infinite"),
        ("t,y\n0,1\n1,1,234\n2,3\n", "Line 3 .* 3 cells"),
        ("t,y\n0,1,5\n1,2,5\n", "3 cells, but its header has 2"),
        ("t x y\n0 1 2\n1 3\n2 4 5\n", "Line 3 .* 2 cells"),
        ("t;y\n0;1,5\n1;2.5\n", "'2.5' at line 3 .* one mark"),
        ("t;y\n0;1,5\n1;2,5\n2;#DIV/0!\n", "'#DIV/0!' at line 4"),
        ('t,y\n0,1\n1,"2\n2,3\n', "line 3 .* never closed"),
        ("t,y\n0,1\n1,2\nTotal,3\n", "'Total' at line 4"),
        ("t,y\n2024-01-01 00:00Z,1\n2024-01-01 01:00,2\n", "line 3 .* no time zone"),
        ("t,y\n2024-01-01,1\n2024-02-30,2\n", "'2024-02-30' at line 3"),
        ("t,y\n10:00 01/02/2020,1\n11:00 01/02/2020,2\n", "dayfirst"),
        ("t,y\n01 02 2020,1\n01 03 2020,2\n", "dayfirst"),
        ("t,y\n23/01/30,1\n23/01/31,2\n23/02/01,3\n", "year may come first"),
        ("t,y\n0,1\n\0\0\0\n2,3\n", "Line 3 .* damaged"),
        ("t,y\n23:00,1\n23:30,2\n00:00,3\n", "line 4 .* midnight"),
        (b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR", "not text"),
    ],
)
def test_a_bad_file_is_named_with_its_line(read, text, message):
    with pytest.raises(DataError, match=message):
        read(text, time_unit="h")


@pytest.mark.parametrize("name", ["a.csv.gz", "a.xlsx", "a.parquet", "a.zip", "a.npy"])
def test_a_damaged_or_absent_file(read, tmp_path, name):
    with pytest.raises(DataError, match="Cannot read"):
        prepare(OU, tmp_path / name)
    with pytest.raises(DataError, match="Cannot read"):
        read(gzip.compress(CLEAN.encode())[:-9], name)


PIECES = [*'ty,,;\t \n\n\r"#1-', "id", "  ", "2.5", "NA", "1/2/24", "9:30"]


@settings(max_examples=300, derandomize=True, deadline=None, database=None)
@given(
    st.sampled_from(["", "t,y\n", "t;y;id\n0;1;a\n", "y\n1\n", "t y\n0 1\n"]),
    st.lists(st.sampled_from(PIECES), max_size=25),
    st.sampled_from([{"time_unit": "h"}, {"dt": 1}, {"dt": 1, "series": "id"}, {"values": "rate"}]),
)
def test_any_text_gives_data_or_a_message(header, pieces, options):
    try:
        data = prepare(OU, io.StringIO(header + "".join(pieces)), **options)
    except DataError as error:
        assert len(str(error)) > 15
    else:
        assert (data.steps >= 0).all() and data.place(len(data.values) - 1).startswith("line")


HOURS = pd.date_range("2024-05-12 22:00", periods=4, freq="h")
TIMED = pd.DataFrame({"y": Y}, HOURS)


def rows(layout):
    return "".join(f"{when:{layout}},{y}\n" for when, y in zip(HOURS, Y, strict=True))


@pytest.mark.parametrize(
    ("text", "options"),
    [
        ('"TOA5","SITE"\n"STAMP","y"\n"TS","W/m^2"\n"","Smp"\n' + rows('"%F %T"'), {"time": "STAMP"}),
        ("Date,Time,y\n" + rows("%d/%m/%Y,%T"), {"time": ["Date", "Time"]}),
        ("Date,Time,y\n" + rows("%m/%d/%y,%I:%M %p"), {"time": ("date", "time")}),
        ("yr,mo,dy,hr,y\n" + rows("%Y,%m,%d,%H"), {"time": ["yr", "mo", "dy", "hr"]}),
        (
            "yr,day,hhmm,y\n" + rows("%Y,%j,%H%M"),
            {"time": ["yr", "day", "hhmm"], "date_format": "%Y %j %H%M"},
        ),
        (rows("%F,%H:%M"), {"time": [0, 1]}),
        ("t,y\n" + rows("%Y%m%d%H%M"), {}),
        (TIMED.to_csv(), {}),
        (TIMED[:2].to_csv() + TIMED[2:].to_csv(), {}),
        ("Date,Time,y\n" + rows("%F,%H:%M"), {}),
        ("t,y\n" + rows("%d.%m.%Y %H:%M").replace("13.05.2024 00", "12.05.2024 24"), {}),
        ("when,x,x\n" + rows("%F %T,7"), {"time": 0, "columns": {"y": "2"}}),
        (
            "Price,Close,Close\nTicker,A,B\nDate,,\n" + rows("%F %T,7"),
            {"time": 0, "columns": {"y": ("Close", "B")}},
        ),
    ],
)
def test_ordinary_dated_files(read, text, options):
    data = read(text, time_unit="h", **options)
    assert_array_equal(data.values[:, 0], Y)
    assert (data.index() == HOURS).all()


def test_a_date_and_a_time_in_two_columns(tmp_path):
    for times in HOURS.time, HOURS - HOURS.normalize():
        frame = pd.DataFrame({"Date": HOURS.normalize(), "Clock": times, "y": Y})
        frame.to_excel(tmp_path / "a.xlsx")
        for data in [frame, tmp_path / "a.xlsx"][: 1 + (times.dtype == object)]:
            assert (prepare(OU, data, time=["Date", "Clock"], time_unit="h").index() == HOURS).all()
        assert "time=['Date', 'Clock']" in prepare(OU, frame, time="Date", time_unit="h").notes[0]


@pytest.mark.parametrize(
    ("unit", "first"), [("us", 1_700_000_000_000_001), ("ns", 1_700_000_000_000_000_001)]
)
def test_fine_unix_times_keep_every_digit(read, unit, first):
    text = f"time,y\n{first},1\n,\n{first + 3},2\n{first + 10},3\n"
    with pytest.raises(DataError, match=f"date_format='unix_{unit}'"):
        read(text, time_unit="s")
    data = read(text, time_unit=unit, date_format=f"unix_{unit}")
    assert data.times == pytest.approx([0, 3, 10], rel=1e-14)
    assert data.index()[0] == pd.Timestamp(first, unit=unit, tz="UTC")


def test_one_option_leaves_out_every_cell_of_text(read):
    text = "t,y\n0,>14.8\n1,2\n2,<0.5\n3,#DIV/0!\n4,3\n"
    with pytest.raises(DataError, match="'>14.8' at line 2 .*missing='text'"):
        read(text)
    assert_array_equal(read(text, missing="text").values[:, 0], [np.nan, 2, np.nan, np.nan, 3])


@pytest.mark.parametrize("decimal", ".,")
def test_floats_are_read_exactly(read, decimal):
    y = [*np.random.default_rng(0).standard_normal(200).tolist(), 4.8940762e-17]
    text = "\n".join(["t;y", *(f"{k};{value:.40f}" for k, value in enumerate(y))])
    assert_array_equal(read(text.replace(".", decimal)).values[:, 0], y)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-32", "cp1252"])
def test_labels_are_decoded_in_the_usual_encodings(read, encoding):
    text = "# 20 °C\nid,y\n€,1\nµé,2\n"
    assert read(text.encode(encoding), dt=1, series="id").labels == ("€", "µé")


def test_decoding_is_strict(read):
    content = "id,y\n東京,1\n大阪,2\n、,3\n".encode("shift_jis")
    for options in {"encoding": "utf-8"}, {"encoding": "klingon"}, {}:
        with pytest.raises(DataError, match="encoding="):
            read(content, dt=1, series="id", **options)
    assert read(content, dt=1, series="id", encoding="shift_jis").labels == ("東京", "大阪", "、")


def edited_workbook(path, edit):
    """A workbook with a formula in its last row, after an edit of the sheet's XML."""
    pd.DataFrame({"t": T, "y": [*Y[:3], "=1234+0.5"]}).to_excel(content := io.BytesIO(), index=False)
    with zipfile.ZipFile(content) as old, zipfile.ZipFile(path, "w") as new:
        for name in old.namelist():
            new.writestr(name, edit(old.read(name).decode()) if "sheet1" in name else old.read(name))
    return path


def test_formulas_need_their_results(tmp_path):
    def stored(result, kind=""):
        def edit(xml):
            return re.sub(r'<c r="B5".*?</c>', f'<c r="B5"{kind}><f>1234+0.5</f><v>{result}</v></c>', xml)

        return prepare(OU, edited_workbook(tmp_path / "a.xlsx", edit), missing="text")

    assert_clean(stored(1234.5))
    assert np.isnan(stored("", ' t="str"').values[-1])
    for placeholder in "", 0:
        with pytest.raises(DataError, match="row 5 .* formula"):
            stored(placeholder)


def test_a_truncated_sheet(tmp_path):
    with pytest.raises(DataError, match="damaged"):
        prepare(OU, edited_workbook(tmp_path / "a.xlsx", lambda xml: xml[:-99]))


def test_threads_leave_the_warning_filters_alone(monkeypatch):
    def read(_):
        return prepare(OU, io.StringIO("t,y\n13/01/2024,1\n14/01/2024,2\n"), time_unit="h").step

    def slowly(catcher, *error, restore=warnings.catch_warnings.__exit__):
        inside.append(threading.get_ident())
        time.sleep(0.002)  # so that any thread that can swap the filters meanwhile does
        overlaps.append(len(set(inside)) > 1)
        inside.remove(threading.get_ident())
        return restore(catcher, *error)

    read(0)
    before, inside, overlaps = list(warnings.filters), [], []
    with monkeypatch.context() as patch, ThreadPoolExecutor(4) as pool:
        patch.setattr(warnings.catch_warnings, "__exit__", slowly)
        assert set(pool.map(read, range(8))) == {24}
    assert not any(overlaps)
    assert warnings.filters == before


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "cp1252", "utf-16"])
def test_a_long_file_is_read_in_blocks_as_it_would_be_whole(read, monkeypatch, encoding):
    monkeypatch.setattr(reader, "HEAD", 200)
    monkeypatch.setattr(reader, "BLOCK", 100)

    def with_row(number, row):
        rows = [row if i == number else f"{i},{i % 7},ok" for i in range(300)]
        return read("\r\n".join(["t,y,in °C", *rows, "", ""]).encode(encoding))

    assert_array_equal(with_row(250, "250,0.5,né").values[249:252, 0], [4, 0.5, 6])
    assert_array_equal(with_row(150, '150,3,"a' + "\nb" * 200 + '"').values[:, 0], np.arange(300) % 7)
    with pytest.raises(DataError, match="line 202"):
        with_row(200, "200,broken,ok")
    for number in range(100, 115):  # one of them begins a block
        with pytest.raises(DataError, match=f"Line {number + 2} .* 4 cells"):
            with_row(number, f"{number},1,5,ok")

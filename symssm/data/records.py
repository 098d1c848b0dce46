"""The rows of a file or a sheet, under their header and without those that are no records."""

import re
import unicodedata
from collections.abc import Iterable
from dataclasses import replace
from itertools import zip_longest
from typing import Any

import numpy as np
import pandas as pd

from symssm.data.cells import is_missing, possible_marks
from symssm.data.layout import Layout, is_value
from symssm.data.options import Options
from symssm.data.table import Source, Table, frame_table, simplified
from symssm.support.arrays import Flags
from symssm.support.errors import DataError

SUMMARY = re.compile(r"\s*(grand )?(totals?|sum|summe|gesamt|mean|average)\W*", re.IGNORECASE)
FOOTER_LINES = 20


def labelled(frame: pd.DataFrame, layout: Layout, source: Source, options: Options) -> Table:
    """The table of a frame whose rows are marked in `source`."""
    names, footer = _names(frame, layout, source), _footer(frame, source)
    skipped = [*(number + 1 for number in layout.remarks), *source.marks[len(frame) - footer :]]
    frame = frame.iloc[: len(frame) - footer]
    headers = _repeated_headers(frame, names)
    if np.any(gone := headers | _spacers(frame, options)):
        marks = np.asarray(source.marks[: len(frame)])
        frame, source = frame[~gone], source._replace(marks=marks[~gone])
        skipped += list(marks[headers][:3])
    frame = frame.reset_index(drop=True)
    for number in positions(names, options.keys("series")):
        frame.isetitem(number, _labels(frame.iloc[:, number]))
    if depth := max(
        (len(key) for key in (options.columns or {}).values() if isinstance(key, tuple)), default=0
    ):
        names = list(zip_longest(names, *list(layout.remarks.values())[: depth - 1], fillvalue=""))
    frame = frame.set_axis(names[: frame.shape[1]], axis=1)
    if layout.header is None and len(names) > 1 and frame.iloc[:, -1].isna().all():
        frame = frame.iloc[:, :-1]  # a delimiter ends each line
    notes = [
        f"{source.word.title()} {mark} of {source.file} has no data, and was skipped." for mark in skipped
    ]
    return replace(frame_table(frame, source), decimal=layout.decimal, notes=tuple(notes))


def positions(names: list[Any], keys: Iterable[Any]) -> list[int]:
    """Where the columns of these names, or at these positions, stand among all."""
    found = []
    for key in keys:
        exact = [number for number, name in enumerate(names) if name == key]
        alike = [number for number, name in enumerate(names) if simplified(name) == simplified(key)]
        found += exact or alike or [number for number in range(len(names)) if str(number) == str(key)]
    return found


def _names(frame: pd.DataFrame, layout: Layout, source: Source) -> list[Any]:
    if layout.header is None:
        return list(range(frame.shape[1]))
    if frame.iloc[:, len(layout.header) :].isna().all(axis=None):
        return layout.names
    first = frame.iloc[:, 0].map(str)
    counted = first.tolist() == [str(number + 1) for number in range(len(first))]
    row_names = counted or (first.is_unique and not possible_marks(first.iloc[0]))
    if layout.width == len(layout.header) + 1 and row_names:
        return ["", *layout.names[:-1]]  # R leaves its column of row names out of the header
    raise DataError(
        f"The rows of {source.file} have {layout.width} cells, but its header has {len(layout.header)}. "
        "Name every column, and quote any cell that holds the delimiter."
    )


def _footer(frame: pd.DataFrame, source: Source) -> int:
    """How many rows at the end are remarks, with text in their first cell alone."""
    first = frame.iloc[:, 0]
    if frame.shape[1] == 1 or first.dtype.kind != "O":
        return 0
    count = 0
    for back in range(1, min(FOOTER_LINES, len(frame))):
        cell, *rest = frame.iloc[-back]
        is_text = isinstance(cell, str) and not is_value(cell) and not is_missing(cell)
        if is_text and SUMMARY.fullmatch(cell) and (first == cell).sum() == 1:
            place = source.place(len(frame) - back)
            raise DataError(
                f"The row {cell.strip()!r} at {place} looks like a summary, not a record. Remove it."
            )
        if not pd.isna(rest).all() or not (pd.isna(cell) or is_text and (first == cell).sum() == 1):
            break
        count = back if is_text else count
    return count


def _repeated_headers(frame: pd.DataFrame, names: list[Any]) -> Flags:
    """Where files were put one below another."""
    named = [(column, name) for (_, column), name in zip(frame.items(), names, strict=False) if name != ""]
    if not named or any(column.dtype.kind != "O" for column, _ in named):
        return np.zeros(len(frame), dtype=bool)
    return np.all([column.astype(str).str.strip() == name for column, name in named], axis=0)


def _spacers(frame: pd.DataFrame, options: Options) -> Flags | bool:
    """The empty rows, unless they stand for missing values."""
    if options.empty_rows == "missing" or not frame.iloc[:, 0].hasnans:
        return False
    empty = frame.isna().all(axis=1).to_numpy()
    stamped = frame.shape[1] > 1 and any(_is_stamp(column) for _, column in frame[~empty].items())
    return empty & (stamped or options.empty_rows == "skip")


def _is_stamp(column: pd.Series) -> bool:
    """Is this a time, a count or a label, which a record would carry even if its values were missing?"""
    if not len(column) or column.hasnans:
        return False
    if column.dtype.kind in "fiu":
        ordered = column.is_monotonic_increasing or column.is_monotonic_decreasing
        return len(column) > 3 and ordered and column.is_unique
    return not possible_marks(str(column.iloc[0]))


def _labels(cells: pd.Series) -> Any:
    """Labels stay as they look, so 007 is not 7, nor NA missing. Plain whole numbers are numbers."""
    codes, distinct = pd.factorize(cells)
    names = [" ".join(unicodedata.normalize("NFC", str(name)).split()) for name in distinct]
    if all(re.fullmatch(r"(0|-?[1-9]\d{0,17})(\.0)?", name) for name in names):
        return pd.array([*(int(name.removesuffix(".0")) for name in names), None], dtype="Int64")[codes]
    return np.array([*names, None], dtype=object)[codes]

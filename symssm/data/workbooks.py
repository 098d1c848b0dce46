"""Excel workbooks, read and written."""

import contextlib
import io
from itertools import zip_longest
from pathlib import Path
from typing import Any

import pandas as pd

from symssm.data.layout import Layout, find_layout
from symssm.data.options import Options
from symssm.data.records import labelled
from symssm.data.table import Source, Table
from symssm.errors import DataError, suggestion

HEAD_ROWS = 500  # in which the header is looked for


def workbook_table(path: Path, wanted: list[str], options: Options) -> Table:
    """The table on the sheet that has the wanted names."""
    sheets = _sheets(path, options.sheet)
    layouts = {name: _layout(cells, wanted) for name, cells in sheets.items()}
    best = max(merit[:2] for merit, _ in layouts.values())
    rivals = [name for name, (merit, layout) in layouts.items() if merit[:2] == best and layout.sample]
    if len(rivals) > 1:
        raise DataError(
            f"The sheets {', '.join(rivals)} of {path.name} could each be the data. Choose with sheet=."
        )
    if not rivals:
        raise DataError(f"{path.name} has no rows.")
    layout = layouts[rivals[0]][1]
    cells = sheets[rivals[0]].iloc[layout.first :]
    cells = cells.dropna(axis=1, how="all") if layout.header is None else cells
    source = Source(path.name, "row", cells.index.to_numpy() + 1)
    return labelled(cells.infer_objects(), layout, source, options)


def _sheets(path: Path, chosen: str | None) -> dict[str, pd.DataFrame]:
    """Through openpyxl itself, since pandas would turn an error such as #DIV/0! into a missing value."""
    from openpyxl import load_workbook

    with contextlib.closing(load_workbook(path, read_only=True, data_only=True)) as book:
        sheets = {sheet.title: sheet for sheet in book.worksheets}
        if chosen is not None and chosen not in sheets:
            raise DataError(f"{path.name} has no sheet {chosen!r}. {suggestion(str(chosen), sheets)}")
        return {name: _cells(sheet) for name, sheet in sheets.items() if chosen in (None, name)}


def _cells(sheet: Any) -> pd.DataFrame:
    """Without the empty rows and columns at the end, which are often only formatted."""
    sheet.reset_dimensions()  # other programs store wrong ones
    cells = pd.DataFrame(dict(enumerate(zip_longest(*sheet.values))), dtype=object)
    filled = cells.notna() & (cells != "")
    rows, columns = filled.to_numpy(dtype=bool).nonzero()
    return cells.where(filled).iloc[: rows.max(initial=-1) + 1, : columns.max(initial=-1) + 1]


def _layout(cells: pd.DataFrame, wanted: list[str]) -> tuple[tuple[float, ...], Layout]:
    rows = [["" if pd.isna(cell) else str(cell) for cell in row] for row in cells[:HEAD_ROWS].to_numpy()]
    return find_layout(rows, [row[0].startswith("# ") for row in rows], wanted, "", 0)


def workbook_bytes(frame: pd.DataFrame) -> bytes:
    if len(frame) >= 2**20:
        raise DataError(f"A sheet cannot hold {len(frame):,} rows. Write CSV or parquet.")
    zoned = {name: str for name, dtype in frame.dtypes.items() if isinstance(dtype, pd.DatetimeTZDtype)}
    content = io.BytesIO()
    with pd.ExcelWriter(content, engine="openpyxl") as book:
        frame.astype(zoned).to_excel(book, index=False)
        for row in book.book.active.iter_rows():
            for cell in row:
                if cell.data_type == "f":
                    cell.data_type = "s"
    return content.getvalue()

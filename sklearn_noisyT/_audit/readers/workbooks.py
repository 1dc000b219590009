"""Reading a sheet of an xlsx workbook as it is shown."""

import re
import warnings
import zipfile
from contextlib import closing
from pathlib import Path
from typing import Any

from ..._utils.memory import require_memory
from ..._utils.messages import first_few, import_optional
from ..dataset import MAX_XLSX_BYTES, Request, check_size
from ..original import Part
from .layout import HEADER_SEARCH_ROWS, Rows, find_header, header_test, make_table
from .table import Table, as_cells, find_name


def _shown_value(cell: Any) -> Any:
    """A number with the format 000 was typed, and is seen, as 007."""
    if type(cell.value) is int and re.fullmatch("00+", cell.number_format):
        return str(cell.value).zfill(len(cell.number_format))
    if isinstance(cell.value, str) and "_x" in cell.value:  # as _x000D_ is a carriage return
        return import_optional("openpyxl.utils.escape", "tables").unescape(cell.value)
    return cell.value


def _sheet_rows(sheet: Any, path: Path, n_rows: int | None = None) -> list[list[Any]]:
    sheet.reset_dimensions()  # which some programs record wrongly
    rows = [list(map(_shown_value, row)) for row in sheet.iter_rows(max_row=n_rows)]
    width = max(map(len, rows), default=0)
    require_memory(24 * width * len(rows), f"Reading {path}", "Delete its stray cells.")
    return [row + [None] * (width - len(row)) for row in rows]


def read_sheet(path: Path, request: Request, notes: list[str]) -> tuple[str, Rows]:
    """Return the title of the chosen sheet, and all its rows."""
    openpyxl = import_optional("openpyxl", "tables")
    check_size(path.stat().st_size, MAX_XLSX_BYTES, path)
    if not zipfile.is_zipfile(path):
        raise ValueError(f"{path} is not an xlsx workbook, or has a password. Save it again.")
    with zipfile.ZipFile(path) as archive:
        unpacked = sum(member.file_size for member in archive.infolist())
    require_memory(3 * unpacked, f"Reading {path}", "Save it as CSV or Parquet.")
    # The warnings are of styles and extensions, which leave the values as they are.
    with (
        warnings.catch_warnings(action="ignore"),
        closing(openpyxl.load_workbook(path, read_only=True, data_only=True)) as book,
    ):
        sheets = book.worksheets
        if request.sheet is not None:
            titles = [sheet.title for sheet in sheets]
            sheet = sheets[find_name(titles, request.sheet, path, "sheet")]
            return sheet.title, _sheet_rows(sheet, path)
        is_header = header_test(request)
        fitting = [
            sheet
            for sheet in sheets
            if any(map(is_header, _sheet_rows(sheet, path, HEADER_SEARCH_ROWS)))
        ]
        first, *others = fitting or sheets
        if others:
            notes.append(
                f"Only the sheet {first.title!r} was read. Choose "
                f"{first_few([sheet.title for sheet in others])} with --sheet."
            )
        return first.title, _sheet_rows(first, path)


def read_workbook(path: Path, request: Request, notes: list[str]) -> Table:
    sheet, rows = read_sheet(path, request, notes)
    header = find_header(path, rows[: 10 * HEADER_SEARCH_ROWS], request, notes)
    columns = [as_cells(cells) for cells in zip(*rows[header.end :], strict=True)]
    part = Part.of(path, "workbook", len(rows) - header.end, sheet=sheet, **header.layout())
    return make_table(path, header, columns, part, notes)

"""Finding the header and the data in a CSV file, a workbook or a Parquet file."""

import re
import unicodedata
import warnings
import zipfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from ..._utils.memory import require_memory
from ..._utils.messages import first_few
from ..._utils.optional import import_optional
from ..dataset import MAX_XLSX_BYTES, Request, check_file_size, check_row_count
from .delimited import read_delimited

WORKBOOK_SUFFIXES = (".xlsx", ".xlsm")
# Files of bare rows, among which the header has to be found.
ROW_SUFFIXES = (".csv", ".tsv", ".tab", ".txt", *WORKBOOK_SUFFIXES)
LABEL_NAMES = ("label", "labels", "class", "target")

_HEADER_SEARCH_ROWS = 100
_TOTAL = re.compile(r"(grand )?(totals?|sum|summe|gesamt):?", re.IGNORECASE)

Rows = Sequence[Sequence[Any]]


def as_text(cell: Any) -> str:
    """Spell a typed cell as a spreadsheet shows it."""
    if isinstance(cell, str):
        return cell
    if isinstance(cell, bytes):
        return cell.decode(errors="replace")
    if isinstance(cell, float | np.floating):
        return "" if cell != cell else str(int(cell)) if float(cell).is_integer() else str(cell)
    return "" if cell is None else str(cell)


def is_blank(cell: Any) -> bool:
    return cell is None or (isinstance(cell, str) and not cell.strip())


def name_key(name: Any) -> str:
    return re.sub(r"[\s_-]", "", unicodedata.normalize("NFKC", as_text(name))).casefold()


def find_name(names: Sequence[str], wanted: str, path: Path, noun: str = "column") -> int:
    """Find a name as typed, or else whatever its case and spacing."""
    found = [index for index, name in enumerate(names) if name == wanted] or [
        index for index, name in enumerate(names) if name_key(name) == name_key(wanted)
    ]
    if len(found) > 1:
        raise ValueError(f"{path} has {len(found)} {noun}s named {wanted!r}. Rename all but one.")
    if not found:
        shown = first_few([name[:40] for name in names], 12)
        raise ValueError(f"{path} has no {noun} {wanted!r}. It has {shown}.")
    return found[0]


def find_usual_name(names: Sequence[str], usual: Sequence[str]) -> str | None:
    """Return the one name, if there is just one, that is among the usual ones."""
    found = [name for name in names if name_key(name) in usual]
    return found[0] if len(found) == 1 else None


@dataclass
class Table:
    """Cells are text, or numbers where the format has them."""

    path: Path
    names: list[str]
    columns: list[Any]
    spreadsheet_rows: list[int] | None = None
    separator: str = ""

    def __len__(self) -> int:
        return len(self.columns[0])

    def find(self, name: str) -> int:
        return find_name(self.names, name, self.path)

    def texts(self, name: str | None) -> list[str] | None:
        return None if name is None else list(map(as_text, self.columns[self.find(name)]))

    def locate(self, row: int) -> str:
        if self.spreadsheet_rows is None:
            return f"Row {row} (counting from 0) of {self.path}"
        return f"Row {self.spreadsheet_rows[row]} of {self.path}"


def _header_test(request: Request) -> Callable[[Sequence[Any]], bool]:
    wanted = {name_key(name) for name in request.named_columns()} or set(LABEL_NAMES)
    return lambda row: any(not is_blank(cell) and name_key(cell) in wanted for cell in row)


def _find_header(rows: Rows, is_header: Callable[[Sequence[Any]], bool]) -> int:
    """Return the first row that names a wanted column and is no mere title, or is as wide."""
    top = rows[:_HEADER_SEARCH_ROWS]
    # The first column counts even if blank, since an index often has no name.
    first = min(next(i for i, cell in enumerate(row) if not is_blank(cell)) for row in top)
    widths = [1 + sum(not is_blank(cell) for cell in row[first + 1 :]) for row in top]
    wide = max(max(widths) - 1, min(max(widths), 2), 1)
    named = [index for index, row in enumerate(top) if is_header(row)]
    return max(named or range(len(top)), key=lambda index: min(widths[index], wide))


def _is_data(row: Sequence[Any]) -> bool:
    """Whether the first row is numbers, other than the 0, 1, 2... that pandas puts there."""
    cells = [as_text(cell).strip() for cell in row if not is_blank(cell)]
    numeric = all(re.fullmatch(r"[-+]?[\d.,]+(e[-+]?\d+)?", cell, re.I) for cell in cells)
    return numeric and cells != [str(i) for i in range(len(cells))]


def _is_total(last: Sequence[Any], others: Rows) -> bool:
    """A closing row holds the word, and otherwise nothing but figures."""
    at = next(index for index, cell in enumerate(last) if not is_blank(cell))
    word = as_text(last[at]).strip()
    return (
        bool(_TOTAL.fullmatch(word))
        and not any(re.search(r"[^\W\deE]", as_text(cell)) for cell in last[at + 1 :])
        and not any(row[at] == last[at] for row in others if len(row) > at)
    )


def _from_rows(path: Path, rows: Rows, request: Request, notes: list[str]) -> Table:
    filled = [index for index, row in enumerate(rows) if not all(map(is_blank, row))]
    if not filled:
        raise ValueError(f"{path} is empty.")
    top = [rows[index] for index in filled[:_HEADER_SEARCH_ROWS]]
    header = filled[_find_header(top, _header_test(request))]
    names = [as_text(cell).strip() for cell in rows[header]]
    if not request.named_columns() and _is_data(names):
        names = [f"column {index + 1}" for index in range(len(names))]
        header -= 1
    elif skipped := filled.index(header):
        notes.append(f"Row {header + 1} was taken as the header; {skipped} above it had content.")
    body = [index for index in filled if index > header]
    if not body:
        raise ValueError(f"{path} has a header, but no rows below it.")
    if _is_total(rows[body[-1]], [rows[index] for index in body[:-1]]) and len(body) > 1:
        notes.append(f"Row {body.pop() + 1} holds totals, and was left out.")

    # R writes row names in a first column that has no cell in the header.
    if all(_has_more_cells(rows[index], names) for index in body) and (
        len({rows[index][0] for index in body}) == len(body)
    ):
        names.insert(0, "")
    for index in body:
        if _has_more_cells(rows[index], names):
            raise ValueError(
                f"Row {index + 1} of {path} has {len(rows[index])} cells, but the header has "
                f"{len(names)}. Put quotation marks around a value that holds the separator."
            )
    padding = [""] * len(names)
    cells = zip(*([*rows[index], *padding][: len(names)] for index in body), strict=True)
    return Table(path, names, list(cells), [index + 1 for index in body])


def _has_more_cells(row: Sequence[Any], names: list[str]) -> bool:
    return not all(map(is_blank, row[len(names) :]))


def _shown_value(cell: Any) -> Any:
    """A number with the format 000 was typed, and is seen, as 007."""
    if type(cell.value) is int and re.fullmatch("00+", cell.number_format):
        return str(cell.value).zfill(len(cell.number_format))
    return cell.value


def _sheet_rows(sheet: Any, path: Path, n_rows: int | None = None) -> list[list[Any]]:
    sheet.reset_dimensions()  # which some programs record wrongly
    rows = [list(map(_shown_value, row)) for row in sheet.iter_rows(max_row=n_rows)]
    width = max(map(len, rows), default=0)
    require_memory(24 * width * len(rows), f"Reading {path}", "Delete its stray cells.")
    return [row + [None] * (width - len(row)) for row in rows]


def _read_workbook(path: Path, request: Request, notes: list[str]) -> Rows:
    openpyxl = import_optional("openpyxl", "tables")
    check_file_size(path, MAX_XLSX_BYTES)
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
            return _sheet_rows(sheets[find_name(titles, request.sheet, path, "sheet")], path)
        is_header = _header_test(request)
        fitting = [
            sheet
            for sheet in sheets
            if any(map(is_header, _sheet_rows(sheet, path, _HEADER_SEARCH_ROWS)))
        ]
        first, *others = fitting or sheets
        if others:
            notes.append(
                f"Only the sheet {first.title!r} was read. Choose "
                f"{first_few([sheet.title for sheet in others])} with --sheet."
            )
        return _sheet_rows(first, path)


def _parquet_columns(table: Any) -> Iterator[Any]:
    from pyarrow import types

    for column in table.columns:
        is_number = types.is_floating(column.type) or types.is_integer(column.type)
        is_list = hasattr(column.type, "value_field")
        yield (
            column.to_numpy()
            if is_list or (is_number and not column.null_count)
            else (column.to_pylist())
        )


def _read_parquet(path: Path) -> Table:
    parquet = import_optional("pyarrow.parquet", "tables")
    with parquet.ParquetFile(path) as file:
        check_row_count(file.metadata.num_rows, path)
        groups = map(file.metadata.row_group, range(file.num_row_groups))
        chunks = [group.column(index) for group in groups for index in range(group.num_columns)]
        size = sum(24 * chunk.num_values + 2 * chunk.total_uncompressed_size for chunk in chunks)
        require_memory(size, f"Reading {path}", "Audit a sample, or save the features as .npy.")
        table = file.read()
    if not table.num_rows:
        raise ValueError(f"{path} has no rows.")
    return Table(path, [name.strip() for name in table.column_names], [*_parquet_columns(table)])


# For each suffix of a format that names its own columns, the function that reads it.
TABLE_READERS: dict[str, Callable[[Path], Table]] = {
    ".parquet": _read_parquet,
    ".pq": _read_parquet,
}


def read_rows(path: Path, request: Request, notes: list[str]) -> tuple[Rows, str]:
    """Return the rows of a workbook or a text file, and the latter's separator."""
    if path.suffix.lower() in WORKBOOK_SUFFIXES:
        return _read_workbook(path, request, notes), ""
    return read_delimited(path, request.encoding, _header_test(request), notes)


def read_table(path: Path, request: Request, notes: list[str]) -> Table:
    if reader := TABLE_READERS.get(path.suffix.lower()):
        return reader(path)
    rows, separator = read_rows(path, request, notes)
    table = _from_rows(path, rows, request, notes)
    table.separator = separator
    return table

"""Finding the header and the data among the rows of a CSV file or a sheet."""

import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ..dataset import Request, check_row_count
from .table import LABEL_NAMES, Table, as_text, is_blank, name_key

HEADER_SEARCH_ROWS = 100
_TOTAL = re.compile(r"(grand )?(totals?|sum|summe|gesamt):?", re.IGNORECASE)

Rows = Sequence[Sequence[Any]]


class Header(NamedTuple):
    names: list[str]
    end: int  # the number of rows above the data


def header_test(request: Request) -> Callable[[Sequence[Any]], bool]:
    wanted = {name_key(name) for name in request.named_columns()} or set(LABEL_NAMES)
    return lambda row: any(not is_blank(cell) and name_key(cell) in wanted for cell in row)


def _header_position(top: Rows, is_header: Callable[[Sequence[Any]], bool]) -> int:
    """Return the first row that names a wanted column and is no mere title, or is as wide."""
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


def find_header(path: Path, rows: Rows, request: Request, notes: list[str]) -> Header:
    """Find the header among a file's first rows."""
    filled = [index for index, row in enumerate(rows) if not all(map(is_blank, row))]
    if not filled:
        raise ValueError(f"{path} is empty.")
    top = [rows[index] for index in filled[:HEADER_SEARCH_ROWS]]
    n_titles = _header_position(top, header_test(request))
    names, end = [as_text(cell).strip() for cell in top[n_titles]], filled[n_titles] + 1
    if not request.named_columns() and _is_data(names):
        return Header([f"column {index + 1}" for index in range(len(names))], end - 1)
    if n_titles:
        notes.append(f"Row {end} was taken as the header; {n_titles} above it had content.")

    # R writes row names in a first column that has no cell in the header.
    body = [rows[index] for index in filled[n_titles + 1 :]]
    if not body:
        raise ValueError(f"{path} has a header, but no rows below it.")
    are_longer = all(not all(map(is_blank, row[len(names) :])) for row in body)
    has_row_names = are_longer and len({row[0] for row in body}) == len(body)
    return Header(["", *names] if has_row_names else names, end)


def _blank_rows(columns: list[np.ndarray]) -> np.ndarray:
    """Return the rows in which all these columns are blank."""
    rows = np.arange(len(columns[0]))
    for column in sorted(columns, key=lambda column: column.dtype == object):
        cells = column[rows]
        is_number = cells.dtype.kind == "f"
        rows = rows[np.isnan(cells) if is_number else np.fromiter(map(is_blank, cells), bool)]
    return rows


def _is_total(columns: list[np.ndarray], last: int) -> bool:
    """A closing row holds the word, and otherwise nothing but figures."""
    first, *others = [column for column in columns if not is_blank(column[last])]
    return (
        bool(_TOTAL.fullmatch(as_text(first[last]).strip()))
        and not any(re.search(r"[^\W\deE]", as_text(column[last])) for column in others)
        and first[last] not in first[:last].tolist()
    )


def too_many_cells(path: Path, row: int, n_cells: int, header: Header) -> ValueError:
    return ValueError(
        f"Row {row} of {path} has {n_cells} cells, but the header has {len(header.names)}. Put "
        "quotation marks around a value that holds the separator."
    )


def make_table(path: Path, header: Header, columns: list[np.ndarray], notes: list[str]) -> Table:
    """Take the cells below the header, and leave out empty rows and a closing row of totals."""
    all_rows, width = np.arange(len(columns[0])), len(header.names)
    rows = np.delete(all_rows, _blank_rows(columns))
    check_row_count(len(rows), path)
    if len(rows) > 1 and _is_total(columns, rows[-1]):
        notes.append(f"Row {header.end + rows[-1] + 1} holds totals, and was left out.")
        rows = rows[:-1]
    if columns[width:] and len(longer := np.setdiff1d(rows, _blank_rows(columns[width:]))):
        n_cells = 1 + max(i for i, column in enumerate(columns) if not is_blank(column[longer[0]]))
        raise too_many_cells(path, header.end + longer[0] + 1, n_cells, header)
    if not len(rows):
        raise ValueError(f"{path} has a header, but no rows below it.")
    kept = slice(len(rows)) if rows[-1] == len(rows) - 1 else rows  # a slice copies nothing
    spreadsheet_rows = (header.end + rows + 1).tolist()
    return Table(path, header.names, [column[kept] for column in columns[:width]], spreadsheet_rows)

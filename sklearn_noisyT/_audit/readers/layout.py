"""Finding the header and the data among the rows of a CSV file or a sheet."""

import re
from collections.abc import Callable, Sequence
from pathlib import Path
from statistics import median_high
from typing import Any, NamedTuple

import numpy as np

from ..dataset import Request, check_row_count
from ..original import Part
from .table import LABEL_NAMES, Table, as_text, is_blank, name_key

HEADER_SEARCH_ROWS = 100
_TOTAL = re.compile(r"(grand )?(totals?|sum|summe|gesamt):?", re.IGNORECASE)

Rows = Sequence[Sequence[Any]]


class Header(NamedTuple):
    names: list[str]
    end: int  # the number of rows above the data
    is_made_up: bool = False  # whether the file has none

    def layout(self) -> dict[str, Any]:
        return {"n_above": self.end, "width": len(self.names), "has_header": not self.is_made_up}


def header_test(request: Request) -> Callable[[Sequence[Any]], bool]:
    wanted = {name_key(name) for name in request.named_columns()} or set(LABEL_NAMES)
    return lambda row: any(not is_blank(cell) and name_key(cell) in wanted for cell in row)


def _header_position(top: Rows, is_header: Callable[[Sequence[Any]], bool]) -> int:
    """Return the first row that names a wanted column and is no mere title, or is as wide."""
    # The first column counts even if blank, since an index often has no name.
    first = min(next(i for i, cell in enumerate(row) if not is_blank(cell)) for row in top)
    widths = [1 + sum(not is_blank(cell) for cell in row[first + 1 :]) for row in top]
    usual = median_high(widths)
    wide = max(usual - 1, min(max(widths), 2))
    if widths[0] >= wide and is_header(top[0]):  # as it usually is; no later row would win
        return 0
    named = [index for index, row in enumerate(top) if is_header(row)]
    return max(named or range(len(top)), key=lambda index: min(widths[index], wide))


def _is_number(cell: str) -> bool:
    return bool(re.fullmatch(r"[-+]?[\d.,]+(e[-+]?\d+)?", cell, re.IGNORECASE))


def _is_data(first: list[str], below: Rows) -> bool:
    """Whether the first row is like the others: a number above numbers, or a class that recurs."""
    filled = list(filter(None, first))
    if filled == [str(index) for index in range(len(filled))]:  # as pandas numbers columns
        return False
    rows = [cells for row in below if (cells := [as_text(cell).strip() for cell in row]) != first]
    is_alike = False
    for index, cell in enumerate(first):
        column = [row[index] for row in rows if index < len(row) and row[index]]
        if cell and column and all(map(_is_number, column)) and not _is_number(cell):
            return False
        is_alike |= cell in column or (_is_number(cell) and not cell.isdecimal())
    return is_alike or all(map(_is_number, filled))


def find_header(path: Path, rows: Rows, request: Request, notes: list[str]) -> Header:
    """Find the header among a file's first rows."""
    filled = [index for index, row in enumerate(rows) if not all(map(is_blank, row))]
    if not filled:
        raise ValueError(f"{path} is empty.")
    top = [rows[index] for index in filled[:HEADER_SEARCH_ROWS]]
    is_header = header_test(request)
    n_titles = _header_position(top, is_header)
    names, end = [as_text(cell).strip() for cell in top[n_titles]], filled[n_titles] + 1
    numbered = [f"column {index + 1}" for index in range(max(map(len, top)))]
    if not is_header(names) and (is_header(numbered) or _is_data(names, top[n_titles + 1 :])):
        notes.append(f"{path.name} has no header, so its columns are 'column 1' and so on.")
        return Header(numbered, end - 1, is_made_up=True)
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


def make_table(
    path: Path, header: Header, columns: list[np.ndarray], part: Part, notes: list[str]
) -> Table:
    """Take the cells below the header, and leave out empty rows and a closing row of totals."""
    rows = np.delete(np.arange(len(columns[0])), _blank_rows(columns))
    check_row_count(len(rows), path)
    if len(rows) > 1 and _is_total(columns, rows[-1]):
        notes.append(f"Row {header.end + rows[-1] + 1} holds totals, and was left out.")
        rows = rows[:-1]
    if not len(rows):
        raise ValueError(f"{path} has a header, but no rows below it.")
    kept = slice(len(rows)) if rows[-1] == len(rows) - 1 else rows  # a slice copies nothing
    columns, spreadsheet_rows = [column[kept] for column in columns], header.end + rows + 1
    return Table(path, header.names, columns, spreadsheet_rows.tolist(), parts=[part], records=rows)

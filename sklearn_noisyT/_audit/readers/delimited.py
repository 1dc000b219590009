"""Reading CSV and TSV files. pandas parses them, once their first rows have shown the layout."""

import csv
import io
import re
import warnings
from collections import Counter
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from ..cells import Lines
from ..csv_rows import CsvRows, is_well_quoted
from ..dataset import MAX_CSV_BYTES, Request, check_row_count
from ..original import Part, is_compressed
from .exports import find_tool
from .layout import HEADER_SEARCH_ROWS, Header, Rows, find_header, header_test, make_table
from .numbers import MISSING, SAMPLE_ROWS, are_plain, decimal_mark
from .table import LABEL_NAMES, VOTE_NAMES, Table, has_name, is_id_name
from .text import TextFile, read_text

_SEPARATORS = "\t;|,"  # commas last, since they may be decimal marks
_SEPARATOR_LINE = re.compile(rb'"?sep=([\t -~])"? *(\r\n|\r|\n)')  # Excel's


def find_rows(text: TextFile, request: Request) -> CsvRows:
    csv.field_size_limit(MAX_CSV_BYTES)
    line = _SEPARATOR_LINE.match(text.content)
    separator = line[1].decode() if line else _find_separator(text, request)
    dialect = {"delimiter": separator, "quoting": csv.QUOTE_MINIMAL, "skipinitialspace": True}
    if separator == "\t" and b'"' in text.content and _has_stray_quotes(text, dialect):
        dialect |= {"quoting": csv.QUOTE_NONE, "skipinitialspace": False}
    return CsvRows.scan(text.content, line.end() if line else 0, dialect, text.path)


def read_delimited(path: Path, request: Request, notes: list[str], *, has_features: bool) -> Table:
    """Without features, the cells all stay text."""
    text = read_text(path, request.encoding, notes)
    rows = find_rows(text, request)
    check_row_count(len(rows) // 2 - HEADER_SEARCH_ROWS, path)  # every other one may be empty
    top = list(map(rows.cells, range(min(len(rows), HEADER_SEARCH_ROWS + SAMPLE_ROWS))))
    header = find_header(path, top, request, notes)
    separator, width = rows.dialect["delimiter"], len(header.names)
    sample = _columns_of(top[header.end :], width)
    mark = decimal_mark(sample) or ("," if separator == ";" else ".")
    converts = has_features and not find_tool(header.names)
    numbers = _number_columns(header, sample, mark, request) if converts else []

    with warnings.catch_warnings(action="ignore", category=pd.errors.DtypeWarning):
        frame = pd.read_csv(
            **_source(text, rows, header),
            **rows.dialect,
            names=range(width),
            dtype={index: object for index in range(width) if index not in numbers},
            decimal=mark,
            keep_default_na=False,
            na_values=dict.fromkeys(numbers, MISSING),
            skip_blank_lines=False,  # so that rows are numbered as in a spreadsheet
        )
    start = int(rows.bounds[0])
    layout = {"encoding": text.encoding, "dialect": rows.dialect, "start": start}
    part = Part.of(path, "delimited", len(rows) - header.end, **layout, **header.layout())
    table = make_table(path, header, [cells.to_numpy() for _, cells in frame.items()], part, notes)

    places = np.array(table.spreadsheet_rows) - 1
    _refuse_cut_off(table, rows, places)
    spans = np.column_stack([rows.bounds[places], rows.bounds[places + 1]])
    lines = Lines(np.frombuffer(rows.content, np.uint8), spans, rows.dialect)
    return replace(table, separator=separator, sample=sample, lines=lines if numbers else None)


def _source(text: TextFile, rows: CsvRows, header: Header) -> dict[str, Any]:
    """Give pandas the rows below the header, each with as many cells as that."""
    path, width, below = text.path, len(header.names), np.arange(header.end, len(rows))
    for row in below[rows.widths[below] > width].tolist():
        if any(cell.strip() for cell in rows.cells(row)[width:]):
            raise ValueError(
                f"Row {row + 1} of {path} has {rows.widths[row]} cells, but the header has "
                f"{width}. Put quotation marks around a value that holds the separator."
            )
    if (rows.widths[below] != width).any():
        lines = (rows.fitted(row, width) + b"\n" for row in below.tolist())
        return {"filepath_or_buffer": io.BytesIO(b"".join(lines))}
    is_as_stored = text.encoding in ("ascii", "utf-8") and not is_compressed(path)
    if is_as_stored and rows.bounds[header.end] == rows.content.find(b"\n") + 1 and header.end == 1:
        # pandas reads in several threads, but only from a path.
        return {"filepath_or_buffer": path.absolute(), "skiprows": 1}
    stream = io.BytesIO(rows.content)
    stream.seek(rows.bounds[header.end])
    return {"filepath_or_buffer": stream}


def _refuse_cut_off(table: Table, rows: CsvRows, places: np.ndarray) -> None:
    """The last line then has no end, and lacks cells that all others have, or part of a class."""
    *others, last = places.tolist()
    if not others or rows.line(last).endswith((b"\n", b"\r")):
        return
    cells = table.columns[-1]
    counts = Counter(cells.tolist() if cells.dtype == object else ())
    is_half_a_class = counts[cells[-1]] == 1 and any(
        count > 1 and str(cell).startswith(str(cells[-1])) for cell, count in counts.items()
    )
    if is_half_a_class or rows.widths[last] < min(rows.widths[others].min(), len(table.names)):
        raise ValueError(
            f"{table.path} seems to be cut off in the middle of row {last + 1}, which ends in "
            f"{rows.line(last).decode()[-30:]!r}. Copy or export it again. If that row is whole, "
            "add a line break after it."
        )


def _has_stray_quotes(text: TextFile, dialect: dict) -> bool:
    """Many programs write TSV without quoting, and then a quote is an ordinary character."""
    if not is_well_quoted(text.open(), dialect):
        return True
    # Two stray quotes can pair up, and swallow the whole rows between them.
    n_tabs = {line.count("\t") for line in text.open() if line.strip()}
    if len(n_tabs) > 1 or n_tabs == {0}:
        return False
    return sum(1 for _ in csv.reader(text.open(), **dialect)) < sum(1 for _ in text.open())


def _find_separator(text: TextFile, request: Request) -> str:
    """Take the separator that reveals the label column, or else gives the most rows of one width.

    ``csv.Sniffer``, which pandas would use, is misled by titles and by decimal commas.
    """
    is_header = header_test(request)
    lines = text.open().readlines(10**6)

    def merit(separator: str) -> tuple[bool, float]:
        sample = csv.reader(lines, delimiter=separator, skipinitialspace=True)
        rows = [row for row in islice(sample, 2 * HEADER_SEARCH_ROWS) if any(row)] or [[]]
        width, count = Counter(map(len, rows)).most_common(1)[0]
        found = any(len(row) > 1 and is_header(row) for row in rows)
        return found, round(count / len(rows), 1) if width > 1 else 0

    merits = {separator: merit(separator) for separator in _SEPARATORS}
    best = max(merits, key=merits.__getitem__)
    return best if any(merits[best]) else "\t"


def _columns_of(rows: Rows, width: int) -> list[list[str]]:
    return [[row[index] for row in rows if index < len(row)] for index in range(width)]


def _number_columns(
    header: Header, sample: list[list[str]], mark: str, request: Request
) -> list[int]:
    """Return the columns that pandas may convert. Labels and ids stay as they were typed."""
    typed = [*request.named_columns(), *LABEL_NAMES, *VOTE_NAMES]
    return [
        index
        for index, name in enumerate(header.names)
        if not (has_name(typed, name) or is_id_name(name)) and are_plain(sample[index], mark)
    ]

"""Reading CSV and TSV files. pandas parses them, once their first rows have shown the layout."""

import codecs
import csv
import io
import re
import warnings
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from typing import Any, TextIO

import numpy as np
import pandas as pd

from ..cells import Lines
from ..dataset import MAX_CSV_BYTES, MAX_ROWS, Request
from .layout import (
    HEADER_SEARCH_ROWS,
    Header,
    Rows,
    find_header,
    header_test,
    make_table,
    too_many_cells,
)
from .numbers import MISSING, SAMPLE_ROWS, are_plain, decimal_mark
from .table import LABEL_NAMES, VOTE_NAMES, Table, has_name, is_id_name
from .text import TextFile

_SEPARATORS = "\t;|,"  # commas last, since they may be decimal marks
_SEPARATOR_LINE = re.compile(r'"?sep=(.)"? *[\r\n]+')  # Excel's
_SPARE_COLUMNS = 8  # for separators that trail in a few late rows


@dataclass(frozen=True)
class DelimitedFile:
    text: TextFile
    separator: str
    has_separator_line: bool = False
    is_quoted: bool = True

    @classmethod
    def of(cls, text: TextFile, request: Request) -> "DelimitedFile":
        csv.field_size_limit(MAX_CSV_BYTES)
        if line := _SEPARATOR_LINE.fullmatch(text.open().readline()):
            file = cls(text, line[1], has_separator_line=True)
        else:
            file = cls(text, _find_separator(text, request))
        if file.separator == "\t" and b'"' in text.content:
            return replace(file, is_quoted=not file._has_stray_quotes())
        return file

    def _open(self) -> TextIO:
        stream = self.text.open()
        if self.has_separator_line:
            stream.readline()
        return stream

    def _dialect(self) -> dict[str, Any]:
        quoting = csv.QUOTE_MINIMAL if self.is_quoted else csv.QUOTE_NONE
        return {"delimiter": self.separator, "quoting": quoting, "skipinitialspace": self.is_quoted}

    def rows(self) -> Iterator[list[str]]:
        return csv.reader(self._open(), **self._dialect())

    def _is_well_quoted(self, lines: Iterable[str]) -> bool:
        trimmed = (re.sub('" +', '"', line) for line in lines)
        try:
            for _ in csv.reader(trimmed, **self._dialect(), strict=True):
                pass
        except csv.Error:
            return False
        return True

    def _has_stray_quotes(self) -> bool:
        """Many programs write TSV without quoting, and then a quote is an ordinary character."""
        if not self._is_well_quoted(self._open()):
            return True
        # Two stray quotes can pair up, and swallow the whole rows between them.
        n_tabs = {line.count("\t") for line in self._open() if line.strip()}
        has_even_lines = len(n_tabs) == 1 and n_tabs != {0}
        return has_even_lines and sum(1 for _ in self.rows()) < sum(1 for _ in self._open())

    def check_rows(self, header: Header | None = None) -> None:
        """Name the place of a fault. pandas names none for a stray quote, or misses the fault."""
        reader, lines, start = csv.reader(self._open(), **self._dialect()), self._open(), 0
        for number, row in enumerate(reader, 1):
            spanned = list(islice(lines, reader.line_num - start))
            if len(spanned) > 1 and not self._is_well_quoted(spanned):
                raise ValueError(
                    f"Line {start + 1} of {self.text.path} opens a quotation mark that never "
                    "closes."
                )
            if header and number > header.end and any(row[len(header.names) + _SPARE_COLUMNS :]):
                raise too_many_cells(self.text.path, number, len(row), header)
            start = reader.line_num

    def to_table(self, request: Request, notes: list[str], *, has_features: bool) -> Table:
        path, content = self.text.path, self.text.content
        top = list(islice(self.rows(), HEADER_SEARCH_ROWS + SAMPLE_ROWS))
        header = find_header(path, top, request, notes)
        sample = _columns_of(top[header.end :], len(header.names))
        mark = decimal_mark(sample) or ("," if self.separator == ";" else ".")
        numbers = _number_columns(header, sample, mark, request) if has_features else []
        spare = range(len(header.names), max(len(header.names), *map(len, top)) + _SPARE_COLUMNS)

        def parse(stream: TextIO, dialect: dict[str, Any]) -> pd.DataFrame:
            with warnings.catch_warnings(action="ignore", category=pd.errors.DtypeWarning):
                return pd.read_csv(
                    stream,
                    **dialect,
                    names=range(spare.stop),
                    dtype={index: object for index in range(spare.start) if index not in numbers},
                    decimal=mark,
                    keep_default_na=False,
                    na_values={**dict.fromkeys(numbers, MISSING), **dict.fromkeys(spare, ("",))},
                    skip_blank_lines=False,  # so that rows are numbered as in a spreadsheet
                    nrows=2 * MAX_ROWS + 2,  # of which every other one may be empty
                )

        stream = self._open()
        for _ in islice(csv.reader(stream, **self._dialect()), header.end):
            pass
        try:
            frame = parse(stream, self._dialect())
        except pd.errors.ParserError as error:
            self.check_rows(header)
            # Before 3.1, pandas can run out of room while it pads short rows.
            if "Buffer overflow" not in str(error):
                raise
            frame = parse(_padded_csv(islice(self.rows(), header.end, None), spare.stop), {})
        if b'"' in content:
            n_breaks = max(content.count(end, 0, -2) for end in (b"\n", b"\r"))
            if header.end + len(frame) <= n_breaks:
                self.check_rows(header)
        table = make_table(path, header, [cells.to_numpy() for _, cells in frame.items()], notes)
        if numbers:
            n_rows = header.end + len(frame)
            table.find_lines = partial(self._lines, table.spreadsheet_rows or [], n_rows)
        return replace(table, separator=self.separator, sample=sample)

    def _lines(self, spreadsheet_rows: list[int], n_rows: int) -> Lines:
        """Locate some of the file's rows, of which there are ``n_rows`` with the header."""
        is_utf8 = codecs.lookup(self.text.encoding).name in ("ascii", "utf-8", "utf-8-sig")
        content = self.text.content if is_utf8 else self.text.open().read().encode()
        lines = io.TextIOWrapper(io.BytesIO(content), "latin-1", newline="")  # a letter a byte
        bounds = np.cumsum([0, *map(len, lines)])[int(self.has_separator_line) :]
        if len(bounds) > n_rows + 1:  # as a cell has several lines
            reader = csv.reader(self._open(), **self._dialect())
            bounds = bounds[[0, *(reader.line_num for _ in reader)]]
        spans = bounds[np.add.outer(spreadsheet_rows, [-1, 0])]
        return Lines(np.frombuffer(content, np.uint8), spans, self._dialect())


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


def _padded_csv(rows: Iterable[list[str]], width: int) -> TextIO:
    stream = io.StringIO(newline="")
    csv.writer(stream).writerows(row + [""] * (width - len(row)) for row in rows)
    stream.seek(0)
    return stream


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

"""Where the rows of a CSV file lie, and how many cells each has.

pandas says neither. It pads a row that was cut off, and names no line for a stray quotation mark.
"""

import csv
import io
import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from .._utils.typing import IntArray

_BLOCK = 2**18  # bytes, so that the masks stay in the processor's cache


@dataclass(frozen=True)
class CsvRows:
    """Rows are counted from 0, and the empty ones count too."""

    content: bytes  # in UTF-8
    dialect: dict[str, Any]
    bounds: IntArray  # (n + 1,): where each row starts, and where the last one ends
    widths: IntArray  # (n,): the number of cells

    @classmethod
    def scan(cls, content: bytes, start: int, dialect: dict[str, Any], path: Path) -> "CsvRows":
        """Only lines with a quotation mark are parsed. In the others, separators are counted."""
        bounds = _line_bounds(content, start)
        n_lines = len(bounds) - 1
        widths = 1 + _count_in_lines(content, dialect["delimiter"], bounds)
        starts_a_row = np.ones(n_lines + 1, dtype=bool)

        def line(number: int) -> str:
            if number == n_lines:  # which only a cell that never closes asks for
                return ""
            return content[bounds[number] : bounds[number + 1]].decode()

        has_quotes = dialect["quoting"] != csv.QUOTE_NONE and b'"' in content
        quoted = np.flatnonzero(_count_in_lines(content, '"', bounds)) if has_quotes else ()
        csv.field_size_limit(max(csv.field_size_limit(), len(content)))
        for first in filter(starts_a_row.__getitem__, quoted):
            reader = csv.reader(map(line, range(first, n_lines + 1)), **dialect)
            widths[first] = len(next(reader))
            end = first + reader.line_num
            spanned = map(line, range(first, end))
            if end > n_lines or (end > first + 1 and not is_well_quoted(spanned, dialect)):
                raise ValueError(
                    f"Line {first + 1 + bool(start)} of {path} opens a quotation mark that never "
                    "closes."
                )
            starts_a_row[first + 1 : end] = False
        return cls(content, dialect, bounds[starts_a_row], widths[starts_a_row[:-1]])

    def __len__(self) -> int:
        return len(self.widths)

    def line(self, row: int) -> bytes:
        return self.content[self.bounds[row] : self.bounds[row + 1]]

    def cells(self, row: int) -> list[str]:
        return split_cells(self.line(row).decode(), self.dialect)

    def fitted(self, row: int, width: int) -> bytes:
        """Return a row with that many cells, and without its line end. Further cells are blank."""
        line, separator = self.line(row).rstrip(b"\r\n"), self.dialect["delimiter"].encode()
        n_missing = width - int(self.widths[row])
        if n_missing < 0:
            return line.rsplit(separator, -n_missing)[0]
        return line + separator * n_missing


def split_cells(row: str, dialect: dict[str, Any]) -> list[str]:
    csv.field_size_limit(max(csv.field_size_limit(), len(row)))
    return next(csv.reader(io.StringIO(row, newline=""), **dialect), [])


def is_well_quoted(lines: Iterable[str], dialect: dict[str, Any]) -> bool:
    trimmed = (re.sub('" +', '"', line) for line in lines)
    try:
        for _ in csv.reader(trimmed, **dialect, strict=True):
            pass
    except csv.Error:
        return False
    return True


def _line_bounds(content: bytes, start: int) -> IntArray:
    has_bare_returns = b"\r" in content and re.search(b"\r(?!\n)", content)
    lines = content.splitlines(keepends=True) if has_bare_returns else io.BytesIO(content)
    bounds = np.cumsum([0, *map(len, lines)])
    return bounds[bounds >= start]


def _count_in_lines(content: bytes, character: str, bounds: IntArray) -> IntArray:
    """``bytes.count`` on each line takes three times as long."""
    data, counts = np.frombuffer(content, np.uint8), np.empty(len(bounds) - 1, dtype=int)
    firsts = np.unique(bounds[:-1] // _BLOCK, return_index=True)[1].tolist()
    for first, end in zip(firsts, [*firsts[1:], len(counts)], strict=False):
        is_found = data[bounds[first] : bounds[end]] == ord(character)
        starts = bounds[first:end] - bounds[first]
        counts[first:end] = np.add.reduceat(is_found.view(np.uint8), starts, dtype=np.int32)
    return counts

"""Reading a file of one column: a label for each row, with or without a header."""

from pathlib import Path

from ..dataset import Request
from .formats import has_bare_rows, read_rows
from .table import LABEL_NAMES, as_text, is_blank, name_key
from .text import kind_of, read_text


def read_single_column(path: Path, request: Request, notes: list[str]) -> list[str] | None:
    """Return the lines of a file that has one column, or None. Its empty lines may be rows."""
    if not has_bare_rows(path):
        return None
    remarks: list[str] = []
    if kind_of(path) == ".txt" and request.label_column is None:
        stream = read_text(path, request.encoding, remarks).open()
        rows = (line.rstrip("\r\n").split("\t") for line in stream)
    else:
        rows = (list(row) for row in read_rows(path, request, remarks))
    lines = []
    for row in rows:
        if not all(map(is_blank, row[1:])):
            return None
        lines.append(as_text(row[0]) if row else "")
    notes.extend(remarks)
    return lines


def fit_lines(lines: list[str], n_rows: int, request: Request, notes: list[str]) -> list[str]:
    """Decide by the number of rows whether there is a header, and what empty lines mean."""
    keys = [name_key(line) for line in lines]
    names = LABEL_NAMES if request.label_column is None else [name_key(request.label_column)]
    header = next((row for row, key in enumerate(keys[:100]) if key in names), None)
    if header is not None and keys.count(keys[header]) == 1:
        lines = lines[header + 1 :]
    # pandas heads a column without a name with 0.
    elif sum(map(bool, keys)) > n_rows and (keys[0] == "0" or keys.count(keys[0]) == 1):
        notes.append(f"The first line of the labels, {lines[0]!r}, was taken as a header.")
        lines = lines[1:]
    filled = [line for line in lines if line.strip()]
    if len(filled) == n_rows:
        return filled
    return lines if any(map(str.strip, lines[n_rows:])) else lines[:n_rows]

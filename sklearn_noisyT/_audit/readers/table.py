"""A table's columns, and finding one by its name."""

import re
import unicodedata
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from ..._utils.messages import first_few
from ..cells import Lines

LABEL_NAMES = ("label", "labels", "class", "target")
VOTE_NAMES = ("task", "worker")  # of the item and the annotator, as crowd platforms have them

_INDEX_NAME = re.compile(r"|unnamed:\d+|index|idx|indexlevel\d+|row|row(no|number)|no\.|nr\.?|#")
_ID_NAME = re.compile(r"(?i:(.*[\s_.-])?(uu|gu)?id)|.*[a-z](Id|ID)")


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
    return not as_text(cell).strip()


def name_key(name: Any) -> str:
    return re.sub(r"[\s_-]", "", unicodedata.normalize("NFKC", as_text(name))).casefold()


def as_cells(values: Sequence[Any]) -> np.ndarray:
    """Make a column, even of lists that have one length."""
    return np.fromiter(values, dtype=object, count=len(values))


def is_id_name(name: str) -> bool:
    return bool(_ID_NAME.fullmatch(name))


def is_index_name(name: str) -> bool:
    return is_id_name(name) or bool(_INDEX_NAME.fullmatch(name_key(name)))


def has_name(names: Sequence[str], wanted: str | None) -> bool:
    return wanted is not None and name_key(wanted) in map(name_key, names)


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
    """Cells are text, or numbers, dates and lists where the reader has found them."""

    path: Path
    names: list[str]
    columns: list[np.ndarray]
    spreadsheet_rows: list[int] | None = None
    separator: str = ""
    sample: list[list[str]] | None = None  # each column's first cells, before any conversion
    find_lines: Callable[[], Lines] | None = None  # if cells were converted
    # What a table in memory may know besides: its columns as a DataFrame has them, the classes that
    # a column's numbers stood for, and a picture for each row.
    originals: list[Any] | None = None
    class_names: dict[str, list[str]] = field(default_factory=dict)
    pictures: Sequence[Any] | None = None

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

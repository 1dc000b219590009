"""A table's columns, and finding one by its name."""

import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from ..._utils.messages import first_few
from ..._utils.typing import IntArray
from ..cells import Lines
from ..original import Part, Record
from ..pictures import Pictures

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


def flatten(record: Record, prefix: str = "") -> Record:
    """Name a nested object's values as ``pandas.json_normalize`` does, as in meta.size."""
    flat: Record = {}
    for key, value in record.items():
        if isinstance(value, dict):
            flat |= flatten(value, f"{prefix}{key}.")
        else:
            flat[prefix + key] = value
    return flat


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
    lines: Lines | None = None  # if cells were converted
    originals: list[Any] | None = None  # the columns as a DataFrame in memory has them

    # The files that the table came from, and each row's position among their records.
    parts: list[Part] = field(default_factory=list)
    records: IntArray = field(default_factory=lambda: np.empty(0, dtype=int))
    splits: list[str] | None = None  # each row's, by the name of its file

    # What the format declares, by the names of columns.
    class_names: dict[str, list[str]] = field(default_factory=dict)  # that numbers stood for
    pictures: dict[str, Pictures] = field(default_factory=dict)
    tool: str | None = None  # whose export this is
    roles: dict[str, str] = field(default_factory=dict)  # as in {"id_column": "HITId"}
    answers: list[str] | None = None  # which the annotators filled in
    unused: list[str] = field(default_factory=list)  # which are no features

    def __len__(self) -> int:
        return len(self.columns[0] if self.columns else self.records)  # which may be pictures

    def find(self, name: str) -> int:
        return find_name(self.names, name, self.path)

    def column(self, name: str) -> np.ndarray:
        return self.columns[self.find(name)]

    def texts(self, name: str | None) -> list[str] | None:
        return None if name is None else list(map(as_text, self.column(name)))

    def put(self, name: str, cells: np.ndarray) -> None:
        """Replace a column, or add one at the end."""
        index = self.names.index(name) if name in self.names else len(self.names)
        self.names[index : index + 1] = [name]
        self.columns[index : index + 1] = [cells]
        if self.sample is not None:
            self.sample[index : index + 1] = [list(map(as_text, cells[: len(self.sample[0])]))]
        self.originals = None

    def keep(self, rows: IntArray) -> None:
        """Leave out the other rows of an export, which has neither ``lines`` nor pictures."""
        self.columns, self.originals = [cells[rows] for cells in self.columns], None
        self.records = self.records[rows] if self.parts else self.records
        for name in ("spreadsheet_rows", "splits"):
            if values := getattr(self, name):
                setattr(self, name, [values[row] for row in rows])

    def locate(self, row: int) -> str:
        if self.spreadsheet_rows is None:
            return f"Row {row} (counting from 0) of {self.path}"
        return f"Row {self.spreadsheet_rows[row]} of {self.path}"

"""Pictures that are cells of a table, as in a Hugging Face data set."""

import io
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from .._utils.messages import import_optional
from .._utils.typing import IntArray
from .original import Part, read_arrow


@dataclass(frozen=True)
class Pictures(Sequence[Any]):
    """Each is decoded only when it is read. One that can't be had is None."""

    column: str
    parts: list[Part]  # from which a loaded audit reads them again; none for a table in memory
    rows: IntArray  # of the table
    chunks: Callable[[], list[Any]]  # gives pyarrow arrays, whose cells have bytes or a path

    @classmethod
    def of(cls, column: str, parts: list[Part], arrays: list[Any]) -> "Pictures":
        return cls(column, parts, np.arange(sum(map(len, arrays))), lambda: arrays)

    def take(self, rows: Sequence[int]) -> "Pictures":
        return replace(self, rows=self.rows[np.asarray(rows, dtype=int)])

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, index: Any) -> Any:
        row = int(self.rows[index])
        for chunk in self.chunks():
            if row < len(chunk):
                return _open(chunk[row].as_py() or {})
            row -= len(chunk)
        return None

    def to_plain(self) -> dict[str, Any]:
        parts = [part._asdict() for part in self.parts]
        return {"column": self.column, "parts": parts, "rows": self.rows}

    @classmethod
    def from_plain(cls, plain: dict[str, Any]) -> "Pictures":
        column, parts = plain["column"], [Part(**part) for part in plain["parts"]]

        @cache
        def read() -> list[Any]:
            # In a file that has changed, the rows may hold other pictures.
            if not all(part.is_unchanged() for part in parts):
                return []
            return [read_arrow(Path(part.path), [column])[column] for part in parts]

        return cls(column, parts, plain["rows"], read)


def _open(cell: dict[str, Any]) -> Any:
    if not cell.get("bytes"):
        return cell.get("path")
    pillow = import_optional("PIL.Image", "images")
    with suppress(OSError, pillow.DecompressionBombError):
        return pillow.open(io.BytesIO(cell["bytes"]))
    return None

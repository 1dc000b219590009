"""A table's cells as its file has them, for a person to read."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from .._utils.typing import IntArray
from .csv_rows import split_cells


class Lines(NamedTuple):
    """The rows of a CSV file, whose numbers lose their spelling when they are converted."""

    content: np.ndarray  # of bytes, in UTF-8
    spans: IntArray  # (n, 2): where each row starts and ends
    dialect: dict[str, Any]

    def cells(self, row: int) -> list[str]:
        start, end = self.spans[row]
        text = self.content[start:end].tobytes().decode("utf-8-sig", errors="replace")
        return split_cells(text, self.dialect)


@dataclass(frozen=True)
class Cells:
    """Each column is a plain dict with a ``name``.

    It has ``values``, which may be positions in ``levels``, or else its ``position`` in the lines.
    """

    columns: list[dict[str, Any]]
    rows: IntArray  # for each row of the dataset, its row of the table
    lines: Lines | None = None

    def take(self, rows: Sequence[int]) -> "Cells":
        return replace(self, rows=self.rows[np.asarray(rows, dtype=int)])

    def without(self, names: Collection[str]) -> "Cells":
        return replace(self, columns=[one for one in self.columns if one["name"] not in names])

    def of_row(self, row: int) -> list[tuple[str, str]]:
        """Return each column's name and cell."""
        row = self.rows[row]
        line = dict(enumerate(self.lines.cells(row))) if self.lines else {}

        def cell(column: dict[str, Any]) -> str:
            if "position" in column:
                return line.get(column["position"], "")
            value = column["values"][row]
            return column["levels"][value] if "levels" in column else spell(value)

        return [(column["name"], cell(column)) for column in self.columns]

    def to_plain(self) -> dict[str, Any]:
        return {"columns": self.columns, "rows": self.rows, "lines": self.lines}

    @classmethod
    def from_plain(cls, plain: dict[str, Any]) -> "Cells":
        return cls(plain["columns"], plain["rows"], plain["lines"] and Lines(*plain["lines"]))


def spell(value: Any) -> str:
    """Spell a number in full, and a date without the time of midnight."""
    if isinstance(value, str):
        return value
    if pd.api.types.is_scalar(value) and pd.isna(value):
        return ""
    if isinstance(value, np.datetime64):
        value = pd.Timestamp(value)
    return str(value).removesuffix(" 00:00:00").removesuffix(".0")


def plain_column(name: str, cells: np.ndarray) -> dict[str, Any]:
    if cells.dtype.kind in "biuf":
        return {"name": name, "values": cells.copy()}  # as the caller may change the table
    codes, levels = pd.factorize(np.array(list(map(spell, cells)), dtype=object))
    return {"name": name, "values": codes.astype(np.int32), "levels": levels}

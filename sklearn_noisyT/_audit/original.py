"""The user's own files: opening them, and what an audit keeps in order to give them back."""

import gzip
import io
import json
import re
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from .._utils.memory import require_memory
from .._utils.messages import import_optional
from .._utils.typing import IntArray
from .dataset import MAX_CSV_BYTES, check_size

Record = dict[str, Any]


class Part(NamedTuple):
    """One file of a table. Its records are its rows below the header, or its JSON objects."""

    path: str  # absolute
    kind: str  # which names its writer in ``writers.copies``
    n_records: int
    layout: dict[str, Any]  # what reading has found out, such as the separator
    stamp: list[int]

    @classmethod
    def of(cls, path: Path, kind: str, n_records: int, **layout: Any) -> "Part":
        return cls(str(path.absolute()), kind, n_records, layout, _stamp(path))

    def is_unchanged(self) -> bool:
        return Path(self.path).is_file() and _stamp(Path(self.path)) == self.stamp


def _stamp(path: Path) -> list[int]:
    status = path.stat()
    return [status.st_size, status.st_mtime_ns]


@dataclass(frozen=True)
class Original:
    """The table that an audit gives back with a further column."""

    path: str  # absolute: the one part, or the folder of the parts
    parts: list[Part]
    rows: IntArray  # for each record of the parts, its row of the dataset, or -1
    new_column: str
    label_column: str | None = None
    # How that column holds a label: its value by its text, and whether that stands in a list.
    values: dict[str, Any] = field(default_factory=dict)
    has_lists: bool = False

    def moved(self, places: IntArray) -> "Original":
        """``places`` has each row's new number, or -1."""
        return replace(self, rows=np.append(places, -1)[self.rows])

    def to_plain(self) -> dict[str, Any]:
        parts = [part._asdict() for part in self.parts]
        return vars(self) | {"parts": parts, "values": list(self.values.items())}

    @classmethod
    def from_plain(cls, plain: dict[str, Any]) -> "Original":
        parts = [Part(**part) for part in plain["parts"]]
        return replace(cls(**plain), parts=parts, values=dict(plain["values"]))


def is_compressed(path: Path) -> bool:
    return path.suffix.lower() == ".gz"


def read_bytes(path: Path) -> bytes:
    check_size(path.stat().st_size, MAX_CSV_BYTES, path)
    if is_compressed(path):
        with gzip.open(path) as stream:
            content = stream.read(MAX_CSV_BYTES + 1)
        check_size(len(content), MAX_CSV_BYTES, path)
    else:
        content = path.read_bytes()
    require_memory(4 * len(content), f"Reading {path}", "Save it as Parquet.")
    return content


def as_utf8(content: bytes, encoding: str) -> bytes:
    if encoding == "ascii":
        return content
    return content.decode(encoding).removeprefix("\ufeff").encode()


def parse_json(content: bytes, path: Path) -> tuple[Any, list[Record]]:
    """Return the whole document, or None for JSON Lines, and the objects that are its rows.

    This is not left to pandas, whose errors name no line, and which turns long ids into floats.
    """
    text = content.decode()
    if not text.strip():
        raise ValueError(f"{path} is empty.")
    # In JSON Lines, an object ends its line and another begins the next.
    if not re.match(r"\s*\{[^\r\n]*\}\s*[\r\n]\s*\S", text):
        document = _parse(text, path, 1)
        return document, _records_in(document, path)
    records = []
    for number, line in enumerate(io.StringIO(text, newline=""), 1):
        if line.strip():
            records.append(_parse(line.rstrip(), path, number))
            if not isinstance(records[-1], dict):
                raise ValueError(f"Line {number} of {path} must hold one object, in braces.")
    return None, records


def _parse(text: str, path: Path, first_line: int) -> Any:
    try:
        return json.loads(text)
    except json.JSONDecodeError as error:
        number = first_line + error.lineno - 1
        raise ValueError(f"Line {number} of {path} is not JSON: {error.msg}.") from None


def _records_in(document: Any, path: Path) -> list[Record]:
    """The array may stand in an object, as in {"data": [...]}. A flat object is one row."""
    values = list(document.values()) if isinstance(document, dict) else [document]
    arrays = [
        value
        for value in values
        if isinstance(value, list) and value and all(isinstance(row, dict) for row in value)
    ]
    if len(arrays) == 1:
        return arrays[0]
    is_flat = not all(isinstance(value, list | dict) for value in values)
    if isinstance(document, dict) and is_flat and not arrays:
        return [document]
    raise ValueError(
        f"{path} must hold an array with an object for each row, or an object on each line. In "
        "pandas, that is to_json(orient='records')."
    )


def read_arrow(path: Path, columns: list[str] | None = None) -> Any:
    """Return the pyarrow table in a Parquet file, or in an .arrow file of ``save_to_disk``."""
    arrow = import_optional("pyarrow", "tables")
    if path.suffix == ".arrow":
        table = arrow.ipc.open_stream(arrow.memory_map(str(path))).read_all()
        return table if columns is None else table.select(columns)
    with import_optional("pyarrow.parquet", "tables").ParquetFile(path) as file:
        return file.read(columns)


def declared_features(table: Any) -> dict[str, Any]:
    """Return what Hugging Face's library has noted of each column of a pyarrow table."""
    about = json.loads((table.schema.metadata or {}).get(b"huggingface", "{}"))
    return about.get("info", {}).get("features") or {}


def declared_classes(feature: Any) -> list[str] | None:
    """Return the names of a ClassLabel, or of a list of them."""
    if isinstance(feature, list) and feature:
        return declared_classes(feature[0])
    if not isinstance(feature, dict):
        return None
    if feature.get("_type") == "ClassLabel":
        return feature.get("names")
    return declared_classes(feature.get("feature"))

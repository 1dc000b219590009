"""Choosing the reader of a table by its file's name, and naming the file in every error."""

import json
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from ..dataset import Request, check_row_count
from .arrays import ARRAY_READERS
from .delimited import DelimitedFile
from .layout import HEADER_SEARCH_ROWS, find_header, make_table
from .parquet import PARQUET_SUFFIXES, read_parquet
from .table import Table, as_cells
from .text import kind_of, read_text
from .workbook import read_workbook

_WORKBOOK_SUFFIXES = (".xlsx", ".xlsm")
_DELIMITED_SUFFIXES = (".csv", ".tsv", ".tab", ".txt")
_JSON_SUFFIXES = (".jsonl", ".ndjson")


def _flatten(record: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    """Name a nested object's values as ``pandas.json_normalize`` does, as in meta.size."""
    flat: dict[str, Any] = {}
    for key, value in record.items():
        if isinstance(value, dict):
            flat |= _flatten(value, f"{prefix}{key}.")
        else:
            flat[prefix + key] = value
    return flat


def _read_json_lines(path: Path, request: Request, notes: list[str]) -> Table:
    """Not by pandas, whose errors name no line, and which turns long ids into floats."""
    records = []
    for number, line in enumerate(read_text(path, request.encoding, notes).open(), 1):
        try:
            record = json.loads(line) if line.strip() else {}
        except json.JSONDecodeError as error:
            raise ValueError(f"Line {number} of {path} is not JSON: {error.msg}.") from None
        if not isinstance(record, dict):
            raise ValueError(f"Line {number} of {path} must hold one object, in braces.")
        records += [_flatten(record)] if record else []
        check_row_count(len(records), path)
    names = list(dict.fromkeys(name for record in records for name in record))
    if not names:
        raise ValueError(f"{path} is empty.")
    return Table(path, names, [as_cells([row.get(name) for row in records]) for name in names])


# For each suffix of a format that names its own columns, the function that reads it.
TABLE_READERS: dict[str, Callable[[Path, Request, list[str]], Table]] = {
    **dict.fromkeys(_JSON_SUFFIXES, _read_json_lines),
    **dict.fromkeys(PARQUET_SUFFIXES, lambda path, _request, _notes: read_parquet(path)),
}


def holds_arrays(path: Path) -> bool:
    return path.suffix.lower() in ARRAY_READERS and not path.is_dir()


def has_bare_rows(path: Path) -> bool:
    """Whether the format leaves the header to be found, or to be missing."""
    return kind_of(path) in (*_DELIMITED_SUFFIXES, *_WORKBOOK_SUFFIXES) and not path.is_dir()


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Each library has errors of its own for a damaged file, and few of them name it."""
    if not path.exists():
        raise FileNotFoundError(f"{path} does not exist.")
    suffixes = [*_DELIMITED_SUFFIXES, *_WORKBOOK_SUFFIXES, *TABLE_READERS, *ARRAY_READERS]
    is_text = kind_of(path) in (*_DELIMITED_SUFFIXES, *_JSON_SUFFIXES)
    if not (path.is_dir() or is_text or path.suffix.lower() in suffixes):
        listed = f"{', '.join(suffixes[:-1])} or {suffixes[-1]}"
        raise ValueError(f"{path} is of a kind that can't be read. Save it as {listed}.")
    try:
        yield
    except (ImportError, MemoryError):
        raise
    except UnicodeDecodeError as error:
        raise ValueError(
            f"{path} is not {error.encoding} text throughout. Save it as UTF-8, or name its "
            "encoding, as in --encoding cp1251."
        ) from None
    except Exception as error:
        if str(path) in str(error):
            raise
        raise ValueError(f"Can't read {path}: {error}") from error


def read_rows(path: Path, request: Request, notes: list[str]) -> Iterable[Sequence[Any]]:
    """Return all rows of a workbook or a text file, the empty ones too."""
    if kind_of(path) in _WORKBOOK_SUFFIXES:
        return read_workbook(path, request, notes)
    file = DelimitedFile.of(read_text(path, request.encoding, notes), request)
    file.check_rows()
    return file.rows()


def read_table(
    path: Path, request: Request, notes: list[str], *, has_features: bool = False
) -> Table:
    """Without features, the cells of a text file all stay text."""
    if path.is_dir():
        return read_parquet(path)
    if reader := TABLE_READERS.get(kind_of(path)):
        return reader(path, request, notes)
    if kind_of(path) not in _WORKBOOK_SUFFIXES:
        file = DelimitedFile.of(read_text(path, request.encoding, notes), request)
        return file.to_table(request, notes, has_features=has_features)
    rows = read_workbook(path, request, notes)
    header = find_header(path, rows[: 10 * HEADER_SEARCH_ROWS], request, notes)
    columns = [as_cells(cells) for cells in zip(*rows[header.end :], strict=True)]
    return make_table(path, header, columns, notes)

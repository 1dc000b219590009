"""Reading a table in the format that its file's name gives, and naming the file in errors."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

from ..dataset import Request
from .arrays import ARRAY_READERS
from .arrow import read_arrow_file
from .delimited import find_rows, read_delimited
from .exports import with_export_roles
from .json_files import read_json
from .parts import PARQUET_SUFFIXES, read_parts
from .table import Table
from .text import kind_of, read_text
from .workbooks import read_sheet, read_workbook

_WORKBOOK_SUFFIXES = (".xlsx", ".xlsm")
_DELIMITED_SUFFIXES = (".csv", ".tsv", ".tab", ".txt")
_JSON_SUFFIXES = (".json", ".jsonl", ".ndjson", ".manifest")

# For each suffix of a format whose cells have types, the function that reads it.
TABLE_READERS: dict[str, Callable[[Path, Request, list[str]], Table]] = {
    **dict.fromkeys(_WORKBOOK_SUFFIXES, read_workbook),
    **dict.fromkeys(_JSON_SUFFIXES, read_json),
    **dict.fromkeys([*PARQUET_SUFFIXES, ".arrow"], read_arrow_file),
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
    suffixes = [*_DELIMITED_SUFFIXES, *TABLE_READERS, *ARRAY_READERS]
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
        return read_sheet(path, request, notes)[1]
    rows = find_rows(read_text(path, request.encoding, notes), request)
    return map(rows.cells, range(len(rows)))


def _read_file(path: Path, request: Request, notes: list[str], has_features: bool) -> Table:
    reader = TABLE_READERS.get(kind_of(path), partial(read_delimited, has_features=has_features))
    with reading(path):
        return reader(path, request, notes)


def read_table(
    path: Path, request: Request, notes: list[str], *, has_features: bool = False
) -> Table:
    """Without features, the cells of a text file all stay text."""
    read = partial(_read_file, request=request, notes=notes, has_features=has_features)
    table = read_parts(path, read, notes) if path.is_dir() else read(path)
    if not table.columns or not len(table):
        raise ValueError(f"{path} has no rows.")
    return with_export_roles(table, notes)

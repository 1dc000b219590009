"""Reading a table in the format that its file's name gives, and naming the file in errors."""

import json
import re
import warnings
import zipfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from ..._utils.memory import require_memory
from ..._utils.messages import first_few, import_optional
from ..dataset import MAX_XLSX_BYTES, Request, check_row_count, check_size
from .arrays import ARRAY_READERS
from .delimited import DelimitedFile
from .folders import list_files
from .layout import HEADER_SEARCH_ROWS, Rows, find_header, header_test, make_table
from .table import Table, as_cells, find_name
from .text import kind_of, read_text

PARQUET_SUFFIXES = (".parquet", ".pq")
_WORKBOOK_SUFFIXES = (".xlsx", ".xlsm")
_DELIMITED_SUFFIXES = (".csv", ".tsv", ".tab", ".txt")
_JSON_SUFFIXES = (".jsonl", ".ndjson")


def parquet_parts(folder: Path) -> list[Path]:
    """As for Spark and pyarrow, a name that starts with an underscore holds no data."""
    paths = [Path(name) for name in list_files(folder) if name.lower().endswith(PARQUET_SUFFIXES)]
    return [folder / path for path in paths if not any(part[0] == "_" for part in path.parts)]


def arrow_cells(column: Any) -> np.ndarray:
    from pyarrow import types

    is_list = hasattr(column.type, "value_field")
    is_whole = types.is_integer(column.type) and not column.null_count
    if is_list or is_whole or types.is_floating(column.type):
        return column.to_numpy()
    return as_cells(column.to_pylist())


def read_parquet(path: Path) -> Table:
    arrow = import_optional("pyarrow", "tables")
    datasets = import_optional("pyarrow.dataset", "tables")
    parts = parquet_parts(path) if path.is_dir() else [path]
    # A subfolder such as label=cat stands for a column.
    folders = [name for part in parts for name in part.relative_to(path).parts[:-1]]
    keys = dict.fromkeys(name.partition("=")[0] for name in folders if "=" in name)
    partitioning = datasets.partitioning(
        arrow.schema([(key, arrow.string()) for key in keys]), flavor="hive"
    )
    options = {"format": "parquet", "partitioning": partitioning, "partition_base_dir": str(path)}
    dataset = datasets.dataset(list(map(str, parts)), **options)

    files, size = list(dataset.get_fragments()), 0
    for file in files:
        if set(file.physical_schema.names) != set(files[0].physical_schema.names):
            raise ValueError(f"{file.path} has other columns than {files[0].path}.")
        groups = map(file.metadata.row_group, range(file.num_row_groups))
        chunks = [group.column(index) for group in groups for index in range(group.num_columns)]
        size += sum(24 * chunk.num_values + 2 * chunk.total_uncompressed_size for chunk in chunks)
    check_row_count(dataset.count_rows(), path)
    require_memory(size, f"Reading {path}", "Audit a sample, or save the features as .npy.")
    # A column that is empty in one part has no type there, and whole numbers with gaps are floats.
    schemas = [dataset.schema, *(file.physical_schema for file in files)]
    schema = arrow.unify_schemas(schemas, promote_options="permissive")
    table = dataset.replace_schema(schema).to_table()
    if not table.num_rows:
        raise ValueError(f"{path} has no rows.")
    names = [name.strip() for name in table.column_names]
    return Table(path, names, [arrow_cells(column) for column in table.columns])


def _shown_value(cell: Any) -> Any:
    """A number with the format 000 was typed, and is seen, as 007."""
    if type(cell.value) is int and re.fullmatch("00+", cell.number_format):
        return str(cell.value).zfill(len(cell.number_format))
    return cell.value


def _sheet_rows(sheet: Any, path: Path, n_rows: int | None = None) -> list[list[Any]]:
    sheet.reset_dimensions()  # which some programs record wrongly
    rows = [list(map(_shown_value, row)) for row in sheet.iter_rows(max_row=n_rows)]
    width = max(map(len, rows), default=0)
    require_memory(24 * width * len(rows), f"Reading {path}", "Delete its stray cells.")
    return [row + [None] * (width - len(row)) for row in rows]


def read_workbook(path: Path, request: Request, notes: list[str]) -> Rows:
    openpyxl = import_optional("openpyxl", "tables")
    check_size(path.stat().st_size, MAX_XLSX_BYTES, path)
    if not zipfile.is_zipfile(path):
        raise ValueError(f"{path} is not an xlsx workbook, or has a password. Save it again.")
    with zipfile.ZipFile(path) as archive:
        unpacked = sum(member.file_size for member in archive.infolist())
    require_memory(3 * unpacked, f"Reading {path}", "Save it as CSV or Parquet.")
    # The warnings are of styles and extensions, which leave the values as they are.
    with (
        warnings.catch_warnings(action="ignore"),
        closing(openpyxl.load_workbook(path, read_only=True, data_only=True)) as book,
    ):
        sheets = book.worksheets
        if request.sheet is not None:
            titles = [sheet.title for sheet in sheets]
            return _sheet_rows(sheets[find_name(titles, request.sheet, path, "sheet")], path)
        is_header = header_test(request)
        fitting = [
            sheet
            for sheet in sheets
            if any(map(is_header, _sheet_rows(sheet, path, HEADER_SEARCH_ROWS)))
        ]
        first, *others = fitting or sheets
        if others:
            notes.append(
                f"Only the sheet {first.title!r} was read. Choose "
                f"{first_few([sheet.title for sheet in others])} with --sheet."
            )
        return _sheet_rows(first, path)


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

"""From the command's INPUT and LABELS to a dataset."""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from ..._utils.messages import first_few
from ..dataset import Dataset, Request
from .arrays import ARRAY_READERS, ArrayFile
from .delimited import read_text
from .features import add_features, is_id_name, is_index_name
from .folders import read_folder
from .table import (
    LABEL_NAMES,
    ROW_SUFFIXES,
    TABLE_READERS,
    Table,
    as_text,
    find_usual_name,
    is_blank,
    name_key,
    read_rows,
    read_table,
)


@contextmanager
def _reading(path: Path, inner: Path | None = None) -> Iterator[None]:
    """Each library has errors of its own for a damaged file, and few of them name it."""
    if not path.exists():
        raise FileNotFoundError(f"{path} does not exist.")
    suffixes = [*ROW_SUFFIXES, *TABLE_READERS, *ARRAY_READERS]
    if not path.is_dir() and path.suffix.lower() not in suffixes:
        listed = f"{', '.join(suffixes[:-1])} or {suffixes[-1]}"
        raise ValueError(f"{path} is of a kind that can't be read. Save it as {listed}.")
    try:
        yield
    except (ImportError, MemoryError):
        raise
    except Exception as error:
        if any(file and file.name in str(error) for file in (path, inner)):
            raise
        raise ValueError(f"Can't read {path}: {error}") from error


def _holds_arrays(path: Path) -> bool:
    return path.suffix.lower() in ARRAY_READERS


def _annotations(file: ArrayFile | Table, request: Request) -> Dataset:
    """Read the named columns, which may be the arrays of a file."""
    data = Dataset(
        file.texts(request.label_column) or [],
        texts=file.texts(request.text_column),
        ids=file.texts(request.id_column),
        sources=file.texts(request.source_column),
    )
    if isinstance(file, Table):
        data.spreadsheet_rows = file.spreadsheet_rows
        unused = [name for name in file.names if name not in request.named_columns()]
        for name in filter(is_id_name, unused if data.ids is None else ()):
            values = list(map(as_text, file.columns[file.names.index(name)]))
            if len(set(values)) == len(values):
                return replace(data, ids=values)
    return data


def _with_label_column(file: ArrayFile | Table, request: Request) -> Request:
    if request.label_column is not None:
        return request
    if isinstance(file, ArrayFile):
        return replace(request, label_column=file.label_name(request.named_columns()))
    names = [name for name in file.names if not is_index_name(name)]
    name = names[0] if len(names) == 1 else find_usual_name(names, LABEL_NAMES)
    if name is None:
        raise ValueError(
            f"Say with --label-column which column of {file.path} holds the labels. It has "
            f"{first_few(file.names, 12)}."
        )
    return replace(request, label_column=name)


def _single_column(path: Path, request: Request, notes: list[str]) -> list[str] | None:
    """Return the lines of a file that has one column. Its empty lines may be rows."""
    suffix = path.suffix.lower()
    if suffix in TABLE_READERS or len(request.named_columns()) > bool(request.label_column):
        return None
    remarks: list[str] = []
    if suffix == ".txt" and request.label_column is None:
        lines = io.StringIO(read_text(path, request.encoding, remarks), newline=None)
        rows = [line.rstrip("\n").split("\t") for line in lines]
    else:
        rows = [list(row) for row in read_rows(path, request, remarks)[0]]
    if any(not is_blank(cell) for row in rows for cell in row[1:]):
        return None
    notes.extend(remarks)
    return [as_text(row[0]) if row else "" for row in rows]


def _fit_lines(lines: list[str], n_rows: int, request: Request, notes: list[str]) -> list[str]:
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


def _check_lengths(data: Dataset, n_rows: int, request: Request) -> Dataset:
    for noun in ("labels", "texts", "ids", "sources"):
        if (values := getattr(data, noun)) is not None and len(values) != n_rows:
            raise ValueError(
                f"{request.input} has {n_rows:,} rows, but {request.labels or 'it'} has "
                f"{len(values):,} {noun}."
            )
    return data


def _read_labels(request: Request, n_rows: int, notes: list[str]) -> Dataset:
    path = request.labels
    assert path is not None
    if path.is_dir():
        raise ValueError(f"LABELS must be a file, but {path} is a folder.")
    with _reading(path):
        if not _holds_arrays(path) and (lines := _single_column(path, request, notes)) is not None:
            data = Dataset(_fit_lines(lines, n_rows, request, notes))
        else:
            file = ArrayFile(path) if _holds_arrays(path) else read_table(path, request, notes)
            data = _annotations(file, _with_label_column(file, request))
    return _check_lengths(data, n_rows, request)


def _read_arrays(request: Request, notes: list[str]) -> Dataset:
    if request.ignore_column or len(request.feature_column) > 1:
        raise ValueError(f"Choose one array of {request.input} with --feature-column.")
    file = ArrayFile(request.input)
    features = file.features(next(iter(request.feature_column), None), notes)
    if request.labels is not None:
        data = _read_labels(request, features.shape[0], notes)
    elif len(file.entries) == 1:
        raise ValueError(f"{request.input} holds no labels. Name a LABELS file after it.")
    else:
        data = _annotations(file, _with_label_column(file, request))
    return replace(_check_lengths(data, features.shape[0], request), features=features)


def _read_table(request: Request, notes: list[str]) -> Dataset:
    in_input = replace(request, label_column=None) if request.labels else request
    table = read_table(request.input, in_input, notes)
    if request.labels is None:
        in_input = _with_label_column(table, request)
    data = _annotations(table, in_input)
    if request.labels is not None:
        in_labels = replace(request, text_column=None, id_column=None, source_column=None)
        data.labels = _match_ids(_read_labels(in_labels, len(table), notes), data, request, notes)
    if data.texts is None or request.feature_column:
        add_features(data, table, in_input, notes)
        return data
    data.empty_rows = [row for row, text in enumerate(data.texts) if not text.strip()]
    if len(data.empty_rows) == len(table):
        raise ValueError(f"The column {request.text_column!r} of {request.input} is empty.")
    return data


def _match_ids(labels: Dataset, data: Dataset, request: Request, notes: list[str]) -> list[str]:
    """Two tables that both have ids need not be in the same order."""
    if labels.ids is None or data.ids is None or labels.ids == data.ids:
        return labels.labels
    label_of = dict(zip(labels.ids, labels.labels, strict=True))
    if unknown := [name for name in data.ids if name not in label_of]:
        raise ValueError(f"{request.labels} lacks the ids {first_few(unknown)} of {request.input}.")
    notes.append("The labels were matched to the rows by their ids.")
    return [label_of[name] for name in data.ids]


def _read_input(request: Request, notes: list[str]) -> Dataset:
    if not request.input.is_dir():
        return (_read_arrays if _holds_arrays(request.input) else _read_table)(request, notes)
    if request.labels or request.named_columns() or request.feature_column or request.ignore_column:
        raise ValueError(
            f"{request.input} is a folder, whose subfolders are the labels. It takes neither "
            "LABELS nor columns."
        )
    return read_folder(request.input, notes)


def read_dataset(request: Request, notes: list[str]) -> Dataset:
    """Read the files, and add to ``notes`` whatever was assumed, mended or left out."""
    if len(set(names := request.named_columns())) < len(names):
        raise ValueError("The label, text, id and source columns must all differ.")
    with _reading(request.input, request.labels):
        return _read_input(request, notes)

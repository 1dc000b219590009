"""From an audit's data and labels to a dataset."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from ..._utils.typing import ArrayLike
from ..dataset import OPTIONAL_LISTS, Dataset, Request
from ..pictures import Pictures
from .arrays import ArrayFile
from .features import add_columns_as_given, add_features, shown_cells
from .folders import find_unreadable, read_folder
from .formats import has_bare_rows, holds_arrays, read_rows, read_table, reading
from .joins import File, doubt_join, find_id_columns, match_rows
from .memory import as_table, label_values, read_array, read_labels
from .parts import table_files
from .roboflow import class_files, read_class_files, with_roboflow_copies
from .roles import (
    are_votes,
    describe_roles,
    hide_earlier_labels,
    hint_at_votes,
    read_roles,
    with_declared_roles,
    with_label_column,
    with_split_column,
)
from .table import LABEL_NAMES, Table, as_text, has_name, is_blank, name_key
from .text import kind_of, read_text

_ROLES = (
    "id_column",
    "source_column",
    "group_column",
    "split_column",
    "text_column",
    "image_column",
)


def read_single_column(path: Path, request: Request, notes: list[str]) -> list[str] | None:
    """Return the lines of a file that has one column, or None. Its empty lines may be rows."""
    if not has_bare_rows(path) or request.more_label_columns:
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


def _is_image_folder(request: Request) -> bool:
    with reading(request.input):
        return request.input.is_dir() and not table_files(request.input)


def _check_lengths(data: Dataset, n_rows: int, request: Request) -> None:
    columns = [(noun, getattr(data, noun)) for noun in ("labels", *OPTIONAL_LISTS)]
    for noun, values in [*columns, *(("predictions", one) for one in data.predictions.values())]:
        if values is not None and len(values) != n_rows:
            raise ValueError(
                f"{request.input} has {n_rows:,} rows, but {request.labels or 'it'} has "
                f"{len(values):,} {noun}."
            )


def _choose_pictures(table: Table, request: Request) -> Pictures | None:
    """Return the column of pictures that was named, or else the only one."""
    named = [name for name in table.pictures if has_name([name], request.image_column)]
    if not (request.text_column or request.image_column):
        named = list(table.pictures)
    if len(named) > 1:
        raise ValueError(f"{table.path} has pictures in {named}. Choose with --image-column.")
    return table.pictures[named[0]] if named else None


def _read_content(
    file: File, request: Request, notes: list[str], *, has_votes: bool = False
) -> Dataset:
    """Read INPUT's own named columns, and its features unless something is to be embedded."""
    if isinstance(file, ArrayFile):
        if request.ignore_column or len(request.feature_column) > 1:
            raise ValueError(f"Choose one array of {request.input} with --feature-column.")
        features = file.features(next(iter(request.feature_column), None), notes)
        if request.labels is None:
            if len(file.names) == 1:
                raise ValueError(f"{request.input} holds no labels. Name a LABELS file after it.")
            request = with_label_column(file, request)
        data = replace(read_roles(file, request, notes), features=features)
        data.labels = data.labels or [""] * features.shape[0]
        _check_lengths(data, features.shape[0], replace(request, labels=None))
        return data

    pictures = _choose_pictures(file, request)
    request = with_split_column(file, replace(request, image_column=None) if pictures else request)
    hide_earlier_labels(file)
    if request.labels is None:
        request = with_label_column(file, with_declared_roles(file, request))
        notes += [*describe_roles(file, request), *hint_at_votes(file, request)]
    data = read_roles(file, request, notes)
    if pictures:
        names = data.ids or [f"row {row}" for row in range(len(file))]
        data.images, data.empty_rows = pictures, find_unreadable(pictures, names, file.path, notes)
    data.labels = data.labels or [""] * len(file)
    data.are_votes |= has_votes
    if request.feature_column or not (data.texts or data.images):
        if request.has_class_model:
            add_columns_as_given(data, file, request)
        else:
            add_features(data, file, request, notes)
        data.cells = shown_cells(file, request)
    elif data.texts and not data.images:
        data.empty_rows = [row for row, text in enumerate(data.texts) if not text.strip()]
        if len(data.empty_rows) == len(file):
            raise ValueError(f"The column {request.text_column!r} of {request.input} is empty.")
    return data


def _open_labels(request: Request, notes: list[str]) -> File | list[str]:
    path = request.labels
    assert path is not None
    if path.is_dir() and not table_files(path):
        raise ValueError(f"LABELS must be a file, but {path} is a folder.")
    if holds_arrays(path):
        return ArrayFile(path)
    lines = read_single_column(path, request, notes)
    # A column that is named may be in either file, so only the labels' own marks the header.
    own = _only(request, []) if request.label_column else request
    return read_table(path, own, notes) if lines is None else lines


def _only(request: Request, roles: list[str], predictions: Sequence[str] = ()) -> Request:
    others: dict[str, Any] = {role: None for role in _ROLES if role not in roles}
    return replace(request, **others, prediction_column=predictions)


def _read_two_files(first: File, request: Request, notes: list[str]) -> Dataset:
    """Each named column is INPUT's if that has it, and otherwise that of LABELS."""
    labels_path = request.labels
    assert labels_path is not None
    with reading(labels_path):
        second = _open_labels(request, notes)
    if isinstance(second, list):
        with reading(request.input):
            data = _read_content(first, replace(request, label_column=None), notes)
        return _by_position(
            data, Dataset(fit_lines(second, len(data), request, notes)), request, notes
        )

    named, request = request, with_declared_roles(second, request)
    if has_name(first.names, request.text_column):  # which would displace INPUT's features
        request = replace(request, text_column=named.text_column)
    own = [role for role in _ROLES if has_name(first.names, getattr(request, role))]
    own_models = [name for name in request.prediction_column if has_name(first.names, name)]
    other_models = [name for name in request.prediction_column if name not in own_models]
    in_input = replace(_only(request, own, own_models), label_column=None)
    in_labels = _only(request, [role for role in _ROLES if role not in own], other_models)
    # A tool numbers its tasks by itself, so an id that both files have comes first.
    is_export = isinstance(second, Table) and second.tool
    by_shared = replace(request, id_column=named.id_column) if is_export else request
    columns = find_id_columns(first, second, by_shared) or find_id_columns(first, second, request)
    if columns:
        in_input = replace(in_input, id_column=columns.in_input)
        in_labels = replace(in_labels, id_column=columns.in_labels)
    with reading(labels_path):
        has_votes = are_votes(second, in_labels)
    with reading(request.input):
        data = _read_content(first, in_input, notes, has_votes=has_votes)
    with reading(labels_path):
        labels = read_roles(second, with_label_column(second, in_labels), notes)
    if columns is None:
        return _by_position(data, labels, request, notes)

    rows, label_rows = match_rows(first, second, columns, notes, are_votes=has_votes)
    if by_shared.id_column is None:
        data.doubts += doubt_join(first, second, columns)
    data = data.take(rows) if len(rows) > len(data) else data
    places = np.full(len(labels), -1)
    for place, row in enumerate(label_rows):
        if row is not None:
            places[row] = place
    data.original = labels.original and labels.original.moved(places)
    for name in ("labels", "texts", "sources", "groups", "splits", "images"):
        if values := getattr(labels, name):
            # Among joined tags, an empty label would mean that the row has none.
            no_label = "#N/A" if request.tag_separator and not labels.tags else ""
            blank = {"images": request.input, "labels": no_label}.get(name, "")
            setattr(data, name, [blank if row is None else values[row] for row in label_rows])
    for name, values in labels.predictions.items():
        data.predictions[name] = ["" if row is None else values[row] for row in label_rows]
    data.are_votes, data.tags, data.label_values = has_votes, labels.tags, labels.label_values
    return data


def _by_position(data: Dataset, labels: Dataset, request: Request, notes: list[str]) -> Dataset:
    _check_lengths(labels, len(data), request)
    notes.append("The labels were matched to the rows by position, as the files share no id.")
    for name in OPTIONAL_LISTS:
        setattr(data, name, getattr(data, name) or getattr(labels, name))
    data.labels, data.id_name = labels.labels, data.id_name or labels.id_name
    data.are_votes |= labels.are_votes
    data.tags, data.label_values = labels.tags, labels.label_values
    data.original = labels.original or data.original
    data.predictions |= labels.predictions
    return data


def _read_images(request: Request, notes: list[str]) -> Dataset:
    if request.labels and request.image_column:
        with reading(request.labels):
            table = read_table(request.labels, request, notes, has_features=True)
            return _read_content(table, replace(request, labels=None), notes)
    if request.labels or request.named_columns() or request.feature_column or request.ignore_column:
        raise ValueError(
            f"{request.input} is a folder, whose subfolders are the labels. It takes LABELS and "
            "columns only with an --image-column."
        )
    with reading(request.input):
        if class_files(request.input):
            return with_roboflow_copies(read_class_files(request, notes), notes)
        return with_roboflow_copies(read_folder(request.input, notes), notes)


def _open_input(request: Request, notes: list[str]) -> File:
    if holds_arrays(request.input):
        return ArrayFile(request.input)
    in_input = replace(request, label_column=None) if request.labels else request
    return read_table(request.input, in_input, notes, has_features=True)


def _check_roles(request: Request) -> None:
    names = request.named_columns()
    # An image's path may well be its id.
    if len(set(names)) + (request.id_column == request.image_column is not None) < len(names):
        raise ValueError(
            "The label, text, id, source, split and prediction columns must all differ."
        )


def read_dataset(request: Request, notes: list[str]) -> Dataset:
    """Read the files, and add to ``notes`` whatever was assumed, mended or left out."""
    _check_roles(request)
    if _is_image_folder(request):
        return _read_images(request, notes)
    with reading(request.input):
        file = _open_input(request, notes)
        if request.labels is None:
            return _read_content(file, request, notes)
    return _read_two_files(file, request, notes)


def read_objects(data: ArrayLike, labels: ArrayLike, request: Request, notes: list[str]) -> Dataset:
    """As ``read_dataset``, where the data or the labels are in memory."""
    _check_roles(request)
    table = as_table(data, request, notes)
    if labels is None:
        if table is None:
            read_array(data, 0, request)  # which names other faults first
            raise ValueError("labels is None, but data has no named column that could hold them.")
        return _with_label_values(_read_content(table, request, notes), table)
    if request.label_column is not None:
        raise ValueError("Pass either labels or label_column, and not both.")

    given = read_labels(labels, request)
    texts = given.labels
    if table is not None:
        dataset = _read_content(table, request, notes)
    elif isinstance(data, Path):
        if _is_image_folder(request):
            raise ValueError(f"{data} is a folder of images, whose subfolders are the labels.")
        with reading(data):
            dataset = _read_content(_open_input(request, notes), request, notes)
    else:
        dataset = read_array(data, len(texts), request)
    if len(texts) != len(dataset):
        raise ValueError(
            f"{request.input} has {len(dataset):,} rows, but labels has {len(texts):,}."
        )
    return replace(dataset, labels=texts, label_values=given.label_values, tags=given.tags)


def _with_label_values(data: Dataset, table: Table) -> Dataset:
    return replace(
        data, label_values=data.label_values or label_values(table.column(data.label_name or ""))
    )

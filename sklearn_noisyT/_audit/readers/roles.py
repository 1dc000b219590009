"""Reading the columns that have a role: labels, ids, sources, groups, texts and images."""

import re
from dataclasses import replace
from itertools import count, product
from pathlib import Path
from typing import Any

import numpy as np

from ..._inputs.tags import is_indicator
from ..._utils.messages import first_few
from ..categories import label_key
from ..dataset import NEW_COLUMN, Dataset, Request, TagSet
from ..original import Original
from ..splits import names_a_split
from .arrays import ArrayFile
from .folders import find_unreadable, locate_images
from .joins import File, find_id_column
from .lists import has_lists, label_text
from .memory import label_values
from .table import (
    LABEL_NAMES,
    VOTE_NAMES,
    Table,
    as_cells,
    find_usual_name,
    has_name,
    is_id_name,
    is_index_name,
    name_key,
)
from .tags import read_matrix, read_tag_columns

_MIN_DISTINCT_VOTES = 0.8  # the share of rows; some annotators do vote twice
_ANNOTATOR = re.compile(r"(?i)annotator|worker|rater|labell?er|judge|coder")
_SPLIT_NAMES = ("split", "splits", "subset", "set", "partition", "usage")


def with_label_column(file: File, request: Request) -> Request:
    if request.label_column is not None:
        return request
    if isinstance(file, ArrayFile):
        return replace(request, label_column=file.label_name(request.named_columns()))
    taken = request.named_columns()
    names = [name for name in file.names if not (is_index_name(name) or has_name(taken, name))]
    names = file.answers or names
    name = names[0] if len(names) == 1 else find_usual_name(names, LABEL_NAMES)
    if name is None:
        raise ValueError(
            f"Say with --label-column which column of {file.path} holds the labels. It has "
            f"{first_few(file.answers or file.names, 12)}."
        )
    return replace(request, label_column=name)


def are_votes(file: File, request: Request) -> bool:
    """Whether most rows share their id with another, which has another source."""
    if not (
        has_name(file.names, request.id_column) and has_name(file.names, request.source_column)
    ):
        return False
    ids, sources = file.texts(request.id_column) or [], file.texts(request.source_column) or []
    if isinstance(file, Table) and file.roles.get("id_column") == request.id_column:
        return len(set(ids)) < len(ids)  # even if one account made all the annotations
    n_pairs = len(set(zip(ids, sources, strict=False)))
    return n_pairs >= _MIN_DISTINCT_VOTES * len(ids) and len(set(ids)) < n_pairs


def _with_defaults(request: Request, roles: dict[str, str]) -> Request:
    """Give columns their usual roles, unless the role or the column was named."""
    taken = [*request.named_columns(), *request.feature_column, *request.ignore_column]
    free: dict[str, Any] = {
        role: name
        for role, name in roles.items()
        if getattr(request, role) is None and not has_name(taken, name)
    }
    return replace(request, **free)


def with_split_column(table: Table, request: Request) -> Request:
    """Recognise a column such as "split" in which most values are such as train and test."""
    name = find_usual_name(table.names, _SPLIT_NAMES)
    values = set(map(label_key, set(table.texts(name) or ()))) - {""}
    if name is None or not values or 2 * sum(map(names_a_split, values)) < len(values):
        return request
    return _with_defaults(request, {"split_column": name})


def with_declared_roles(file: File, request: Request) -> Request:
    """Take the roles of an export's columns, and else recognise the usual ones of votes."""
    if isinstance(file, Table):
        request, roles = with_split_column(file, request), dict(file.roles)
        if request.feature_column or request.image_column or request.has_class_model:
            roles.pop("text_column", None)
        if file.tool:
            return _with_defaults(request, roles)
    item, annotator = VOTE_NAMES
    named = replace(
        request,
        id_column=request.id_column or item,
        source_column=request.source_column or annotator,
    )
    names = [*named.named_columns(), *request.feature_column, *request.ignore_column]
    return named if len(set(names)) == len(names) and are_votes(file, named) else request


def describe_roles(table: Table, request: Request) -> list[str]:
    """Say which columns of an export were chosen without being named."""
    chosen = [
        f"--{role.replace('_', '-')} {name!r}"
        for role, name in table.roles.items()
        if getattr(request, role) == name
    ]
    return [f"Its columns were used as with {' '.join(chosen)}."] if chosen else []


def hint_at_votes(table: Table, request: Request) -> list[str]:
    """Only a hint, since an id that recurs may as well be a customer's or a patient's."""
    if table.tool or are_votes(table, request):
        return []
    names = [name for name in table.names if table.names.count(name) == 1]
    for source, item in product(filter(_ANNOTATOR.search, names), filter(is_id_name, names)):
        if are_votes(table, replace(request, id_column=item, source_column=source)):
            return [
                f"Ids recur in {item!r}. If each row is a vote on such an item, pass --id-column "
                f"{item!r} --source-column {source!r}."
            ]
    return []


def _read_labels(file: File, request: Request, notes: list[str]) -> tuple[list[str], TagSet | None]:
    if (name := request.label_column) is None:
        return [], None
    if isinstance(file, Table):
        if request.more_label_columns:
            return read_tag_columns(file, request, notes)
        return list(map(label_text, file.column(name))), None
    if request.more_label_columns:
        raise ValueError(f"Name one array of {file.path}, which may have a column for each tag.")
    if is_indicator(values := file.load(name)):
        return read_matrix(values, request, str(file.path))
    return file.texts(name) or [], None


def original_of(table: Table, label_column: str | None) -> Original | None:
    """Return what giving the table back needs, if it came from files."""
    if not table.parts:
        return None
    rows = np.full(sum(part.n_records for part in table.parts), -1)
    rows[table.records] = np.arange(len(table))
    numbered = (NEW_COLUMN + (f"_{number}" if number > 1 else "") for number in count(1))
    name = next(name for name in numbered if not has_name(table.names, name))
    original = Original(str(table.path.absolute()), table.parts, rows, name)
    if label_column is None:
        return original
    label_column, cells = table.names[table.find(label_column)], table.column(label_column)
    are_lists = has_lists(cells)
    if are_lists:
        cells = as_cells([one for cell in cells if has_lists([cell]) for one in cell])
    values = label_values(cells) if len(cells) and not has_lists(cells) else {}
    return replace(original, label_column=label_column, values=values, has_lists=are_lists)


def hide_earlier_labels(table: Table) -> None:
    """In a table that an audit gave back, the labels before and after cleaning are no features."""
    if cleaned := [name for name in table.names if re.fullmatch(rf"{NEW_COLUMN}(_\d+)?", name)]:
        table.unused += [*cleaned, *(name for name in table.names if name_key(name) in LABEL_NAMES)]


def read_roles(file: File, request: Request, notes: list[str]) -> Dataset:
    """Read the named columns, which may be the arrays of a file."""
    id_name = request.id_column or find_id_column(file, request.named_columns())
    labels, tags = _read_labels(file, request, notes)
    data = Dataset(
        labels,
        tags=tags,
        texts=file.texts(request.text_column),
        ids=file.texts(id_name),
        sources=file.texts(request.source_column),
        groups=file.texts(request.group_column),
        splits=file.texts(request.split_column),
        predictions={name: file.texts(name) or [] for name in request.prediction_column},
        spreadsheet_rows=file.spreadsheet_rows if isinstance(file, Table) else None,
        id_name=id_name,
        label_name=request.label_column,
        are_votes=are_votes(file, request),
    )
    if isinstance(file, Table):
        data.splits = data.splits or file.splits
        data.original = original_of(file, None if request.more_label_columns else data.label_name)
        if classes := data.label_name and file.class_names.get(
            file.names[file.find(data.label_name)]
        ):
            data.label_values = {name: code for code, name in enumerate(classes)}
    if (cells := file.texts(request.image_column)) is not None:
        folders = [request.input] if request.input.is_dir() else []
        data.images = locate_images(cells, file.path, [*folders, file.path.parent, Path()])
        data.empty_rows = find_unreadable(data.images, cells, file.path, notes)
        if data.ids is None:
            data.ids, data.id_name = cells, request.image_column
    return data

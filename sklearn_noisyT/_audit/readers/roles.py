"""Reading the columns that have a role: labels, ids, sources, groups, texts and images."""

import re
from dataclasses import replace
from itertools import product
from pathlib import Path

from ..._inputs.tags import is_indicator
from ..._utils.messages import first_few
from ..dataset import Dataset, Request, TagSet
from .arrays import ArrayFile
from .folders import find_unreadable, locate_images
from .joins import File, find_id_column
from .lists import label_text
from .table import (
    LABEL_NAMES,
    VOTE_NAMES,
    Table,
    find_usual_name,
    has_name,
    is_id_name,
    is_index_name,
)
from .tags import read_matrix, read_tag_columns

_MIN_DISTINCT_VOTES = 0.8  # the share of rows; some annotators do vote twice
_ANNOTATOR = re.compile(r"(?i)annotator|worker|rater|labell?er|judge|coder")


def with_label_column(file: File, request: Request) -> Request:
    if request.label_column is not None:
        return request
    if isinstance(file, ArrayFile):
        return replace(request, label_column=file.label_name(request.named_columns()))
    taken = request.named_columns()
    names = [name for name in file.names if not (is_index_name(name) or has_name(taken, name))]
    name = names[0] if len(names) == 1 else find_usual_name(names, LABEL_NAMES)
    if name is None:
        raise ValueError(
            f"Say with --label-column which column of {file.path} holds the labels. It has "
            f"{first_few(file.names, 12)}."
        )
    return replace(request, label_column=name)


def are_votes(file: File, request: Request) -> bool:
    """Whether most rows share their id with another, which has another source."""
    if not (
        has_name(file.names, request.id_column) and has_name(file.names, request.source_column)
    ):
        return False
    ids, sources = file.texts(request.id_column) or [], file.texts(request.source_column) or []
    n_pairs = len(set(zip(ids, sources, strict=False)))
    return n_pairs >= _MIN_DISTINCT_VOTES * len(ids) and len(set(ids)) < n_pairs


def with_vote_columns(file: File, request: Request) -> Request:
    """Recognise the columns of a crowd platform's export."""
    item, annotator = VOTE_NAMES
    named = replace(
        request,
        id_column=request.id_column or item,
        source_column=request.source_column or annotator,
    )
    names = [*named.named_columns(), *request.feature_column, *request.ignore_column]
    return named if len(set(names)) == len(names) and are_votes(file, named) else request


def hint_at_votes(table: Table, request: Request) -> list[str]:
    """Only a hint, since an id that recurs may as well be a customer's or a patient's."""
    if are_votes(table, request):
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
        return list(map(label_text, file.columns[file.find(name)])), None
    if request.more_label_columns:
        raise ValueError(f"Name one array of {file.path}, which may have a column for each tag.")
    if is_indicator(values := file.load(name)):
        return read_matrix(values, request, str(file.path))
    return file.texts(name) or [], None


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
        predictions={name: file.texts(name) or [] for name in request.prediction_column},
        spreadsheet_rows=file.spreadsheet_rows if isinstance(file, Table) else None,
        id_name=id_name,
        label_name=request.label_column,
        are_votes=are_votes(file, request),
    )
    if (cells := file.texts(request.image_column)) is not None:
        folders = [request.input] if request.input.is_dir() else []
        data.images = locate_images(cells, file.path, [*folders, file.path.parent, Path()])
        data.empty_rows = find_unreadable(data.images, cells, file.path, notes)
        if data.ids is None:
            data.ids, data.id_name = cells, request.image_column
    return data

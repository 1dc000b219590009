"""Matching the rows of LABELS to those of INPUT."""

from collections import Counter
from typing import NamedTuple

from ..._utils.messages import first_few
from ..categories import id_key
from ..dataset import Request, counted
from .arrays import ArrayFile
from .table import Table, has_name, is_id_name, is_index_name, name_key

File = ArrayFile | Table


class IdColumns(NamedTuple):
    in_input: str
    in_labels: str


def _ids(file: File, name: str) -> list[str]:
    return [id_key(text) for text in file.texts(name) or ()]


def _id_names(file: File) -> list[str]:
    """A plain "id" comes first, as an export has further ids of its own."""
    names = [name for name in file.names if is_id_name(name) and file.names.count(name) == 1]
    return sorted(names, key=lambda name: name_key(name) != "id")


def find_id_column(file: File, taken: list[str]) -> str | None:
    """Return a table's first column that is named like an id, and has no value twice."""
    if not isinstance(file, Table):
        return None
    free = (name for name in _id_names(file) if not has_name(taken, name))
    return next((name for name in free if len(set(_ids(file, name))) == len(file)), None)


def find_id_columns(first: File, second: File, request: Request) -> IdColumns | None:
    """Return the columns on which two files are joined, or None if it is by position."""
    taken, named = request.named_columns(), request.id_column
    if named is not None:
        one, other = (
            named if has_name(file.names, named) else find_id_column(file, taken)
            for file in (first, second)
        )
        return IdColumns(one, other) if one and other else None
    if not (isinstance(first, Table) and isinstance(second, Table)):
        return None

    shared = [name for name in first.names if has_name(second.names, name)]
    shared = [name for name in shared if not has_name(taken, name)]
    shared.sort(key=lambda name: name_key(name) != "id")
    distinct = [name for name in shared if len(set(_ids(first, name))) == len(first)]
    if name := next(filter(is_id_name, distinct), None):
        return IdColumns(name, name)
    one, other = find_id_column(first, taken), find_id_column(second, taken)
    if one and other:
        return IdColumns(one, other)
    # A bare index is often made anew when a table is saved, and so identifies nothing.
    for name in distinct:
        if not is_index_name(name) and set(_ids(first, name)) & set(_ids(second, name)):
            return IdColumns(name, name)
    name = next(filter(is_id_name, shared), None)
    return IdColumns(name, name) if name else None


def doubt_join(first: File, second: File, columns: IdColumns) -> list[str]:
    """An export of a database has an id of its own, beside the one that names the item."""
    ids, used = set(_ids(first, columns.in_input)), _ids(second, columns.in_labels)
    others = {name: _ids(second, name) for name in _id_names(second)}
    return [
        f"The files were joined on {columns.in_labels!r}, but {name!r} of {second.path.name} holds "
        "the same ids in another order. Name the right column with --id-column."
        for name, other in others.items()
        if other != used and len(set(other) & ids) > 0.9 * len(other)
    ]


def _refuse_repeats(ids: list[str], file: File, name: str) -> None:
    if repeated := [key for key, count in Counter(ids).items() if count > 1]:
        raise ValueError(
            f"{file.path} repeats the ids {first_few(repeated)} in its column {name!r}, so the "
            "files can't be joined on it. Correct them, or name another with --id-column."
        )


def match_rows(
    first: File, second: File, columns: IdColumns, notes: list[str], *, are_votes: bool
) -> tuple[list[int], list[int | None]]:
    """Return rows of INPUT, and for each its row of LABELS or None. Only votes repeat a row."""
    ids, label_ids = _ids(first, columns.in_input), _ids(second, columns.in_labels)
    notes.append(f"The labels were matched to the rows by their ids, in {columns.in_labels!r}.")
    if ids == label_ids:
        return list(range(len(ids))), list(range(len(ids)))
    _refuse_repeats(ids, first, columns.in_input)
    if not are_votes:
        _refuse_repeats(label_ids, second, columns.in_labels)

    matches: dict[str, list[int | None]] = {key: [] for key in ids}
    for row, key in enumerate(label_ids):
        matches.get(key, []).append(row)
    unlabelled = [key for key in ids if not matches[key]]
    unknown = [key for key in dict.fromkeys(label_ids) if key not in matches]
    if min(len(unlabelled), len(unknown)) > len(ids) - len(unlabelled) or unlabelled == ids:
        raise ValueError(
            f"Most ids don't match: {first.path} has {first_few(unlabelled)}, but {second.path} "
            f"has {first_few(unknown)}."
        )
    if unlabelled:
        notes.append(
            f"{second.path.name} lacks {counted(len(unlabelled), 'id')} of {first.path.name}, "
            f"which have no label: {first_few(unlabelled, 10)}."
        )
    if unknown:
        notes.append(
            f"{first.path.name} lacks {counted(len(unknown), 'id')} of {second.path.name}, whose "
            f"labels were left out: {first_few(unknown, 10)}."
        )
    pairs = [(row, other) for row, key in enumerate(ids) for other in matches[key] or [None]]
    return [row for row, _ in pairs], [other for _, other in pairs]

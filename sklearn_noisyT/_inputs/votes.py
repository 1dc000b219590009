"""Reading a table of votes, be it wide (items by annotators) or long (a row for each vote)."""

import numbers
import sys
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp

from .._labels import NO_LABEL
from .._labels.votes import Votes
from .._utils.arrays import count_rows
from .._utils.messages import first_few, warn_caller
from .._utils.typing import ArrayLike, IntArray
from .labels import (
    as_values,
    check_class_count,
    encode_ids,
    encode_labels,
    missing_mask,
    positions_in,
    unlabeled_mask,
)
from .verified import add_verified, is_audit

_USUAL_COLUMNS = ("task", "worker", "label")
_SAMPLED_ROWS = 2000
_NAME_THE_COLUMNS = (
    "If votes has a row for each vote, pass columns=(item, annotator, label) with those columns' "
    "names, or an array's positions. If it has a column for each annotator, drop any other column."
)


class VoteTable(NamedTuple):
    votes: Votes
    item_ids: np.ndarray
    annotator_ids: np.ndarray
    classes: np.ndarray


def read_votes(table: ArrayLike, columns: Any, unlabeled: Any) -> VoteTable:
    if sp.issparse(table):
        raise ValueError("votes must be dense: in a sparse table, 0 can't be told from no vote.")
    unlabeled_mask(np.empty(0), unlabeled)  # which checks the markers
    if not _is_frame(table):
        table = as_values(table)
        if table.ndim != 2:
            raise ValueError(
                "votes must be a table of items by annotators, or one with a row for each vote; "
                f"got shape {table.shape}."
            )
    index_names = getattr(getattr(table, "index", None), "names", ())
    names = [*_column_names(table), *index_names]
    if columns is None and all(name in names for name in _USUAL_COLUMNS):
        columns = _USUAL_COLUMNS
    if columns is None:
        found = _read_wide(table, unlabeled)
    else:
        if levels := [n for n in index_names if n is not None and n not in table.columns]:
            table = table.reset_index(levels)
        found = _read_long(table, _find_columns(table, columns), unlabeled)

    if blanks := [name for name in found.classes.tolist() if not str(name).strip()]:
        warn_caller(
            f'Blank text is taken for a class. If it means "no vote", pass unlabeled={blanks}.'
        )
    return found


def _encode_votes(values: np.ndarray, unlabeled: Any, name: str) -> tuple[np.ndarray, IntArray]:
    """A single class passes for now, as gold items may add another."""
    classes, labels = encode_labels(values, unlabeled=[None, *unlabeled], name=name)
    if len(classes) != 1:
        check_class_count(classes, labels, name)
    return classes, labels


def _is_frame(table: ArrayLike) -> bool:
    libraries = (sys.modules.get(name) for name in ("pandas", "polars"))
    return any(library and isinstance(table, library.DataFrame) for library in libraries)


def _column_names(table: ArrayLike) -> list[Any]:
    return list(table.columns) if _is_frame(table) else list(range(table.shape[1]))


def _column(table: ArrayLike, position: int) -> np.ndarray:
    values = (table.iloc if hasattr(table, "iloc") else table)[:, position]
    return values.to_numpy() if _is_frame(table) else values


def _find_columns(table: ArrayLike, columns: Any) -> list[int]:
    """Return the positions of the item, the annotator and the label."""
    is_listed = isinstance(columns, Sequence) or hasattr(columns, "shape")
    if not is_listed or isinstance(columns, str) or not len(columns) == len(set(columns)) == 3:
        raise ValueError(
            "columns must list three different columns: the item, the annotator and the label; "
            f"got {columns!r:.80}."
        )
    names = _column_names(table)
    for name in columns:
        if names.count(name) > 1:
            raise ValueError(f"votes has {names.count(name)} columns named {name!r}.")
        if name not in names:
            raise ValueError(
                f"columns names {name!r}, but the columns of votes are {first_few(names, 10)}."
            )
    return [names.index(name) for name in columns]


def _read_long(table: ArrayLike, positions: list[int], unlabeled: Any) -> VoteTable:
    """A row without a label casts no vote, but still lists its item and its annotator."""
    item, annotator, label = positions
    names = [f"The column {name!r} of votes" for name in _column_names(table)]
    classes, labels = _encode_votes(_column(table, label), unlabeled, names[label])
    item_ids, items = encode_ids(_column(table, item), names[item], len(table))
    annotator_ids, annotators = encode_ids(_column(table, annotator), names[annotator], len(table))

    cast = labels != NO_LABEL
    shape = len(item_ids), len(annotator_ids), len(classes)
    votes = _count_once(items[cast], annotators[cast], labels[cast], shape)
    return VoteTable(votes, item_ids, annotator_ids, classes)


def _count_once(
    items: IntArray, annotators: IntArray, labels: IntArray, shape: tuple[int, int, int]
) -> Votes:
    """Drop repeated votes. Different labels from one annotator on one item share one vote."""
    cells = np.sort(np.ravel_multi_index((items, annotators, labels), shape))
    cells = cells[np.diff(cells, prepend=-1) > 0]  # as np.unique hashes, which is far slower here
    n_labels = np.unique(cells // shape[2], return_counts=True)[1]
    items, annotators, labels = np.unravel_index(cells, shape)
    return Votes(items, annotators, labels, np.repeat(1 / n_labels, n_labels), *shape)


def _read_wide(table: ArrayLike, unlabeled: Any) -> VoteTable:
    names = _column_names(table)
    step = len(table) // _SAMPLED_ROWS + 1
    if (column := _find_id_column(as_values(table[::step]), unlabeled)) is not None:
        raise ValueError(
            f"The column {names[column]!r} of votes does not seem to hold labels. "
            + _NAME_THE_COLUMNS
        )

    cells = as_values(table).ravel()
    cast = np.flatnonzero(~unlabeled_mask(cells, [None, *unlabeled]))
    try:
        classes, labels = _encode_votes(cells[cast], (), "votes")
    except ValueError as error:
        raise ValueError(f"{error} {_NAME_THE_COLUMNS}") from None
    items, annotators = np.divmod(cast, len(names))
    shape = len(table), len(names), len(classes)
    votes = Votes(items, annotators, labels, np.ones(len(cast)), *shape)

    item_ids = np.array(getattr(table, "index", np.arange(len(table))))
    annotator_ids = np.array(table.columns) if _is_frame(table) else np.arange(len(names))
    return VoteTable(votes, item_ids, annotator_ids, classes)


def _find_id_column(sample: np.ndarray, unlabeled: Any) -> int | None:
    """Return a column that holds identifiers rather than labels, if there is one.

    Identifiers fill their column, and alone or with a second one they tell most rows apart. Either
    no other column has their values, or that second one does but seldom in the same row.
    """
    is_vote = ~unlabeled_mask(sample.ravel(), [None, *unlabeled]).reshape(sample.shape)
    full = np.flatnonzero(~missing_mask(sample.ravel()).reshape(sample.shape).any(axis=0))
    if not len(full) or min(sample.shape) < 3:
        return None
    numbers_by_value: dict[Any, int] = {}
    codes = np.full(sample.shape, NO_LABEL)
    codes[is_vote] = [
        numbers_by_value.setdefault(_hashable(value), len(numbers_by_value))
        for value in sample[is_vote].tolist()
    ]
    values = [np.unique(column[column != NO_LABEL]) for column in codes.T]
    n_values = np.array([len(distinct) for distinct in values])
    n_columns_with = np.bincount(np.concatenate(values))

    def distinct_share(first: int, second: int) -> float:
        return len(np.unique(codes[:, [first, second]], axis=0)) / len(codes)

    for column in full.tolist():
        own_values = values[column][n_columns_with[values[column]] == 1]
        is_apart = len(own_values) > 2 and np.isin(codes[:, column], own_values).mean() >= 0.5
        if is_apart and any(distinct_share(column, other) > 0.5 for other in full.tolist()):
            return column

    # Items and annotators may both be numbered from 0.
    if len(full) < 2:
        return None
    second, first = full[np.argsort(n_values[full], kind="stable")[-2:]].tolist()
    has_label_column = (n_values > 1) & (2 * n_values <= n_values[second])
    seldom_agree = np.mean(codes[:, first] == codes[:, second]) <= 2 / n_values[first]
    is_long = has_label_column.any() and seldom_agree and distinct_share(first, second) > 0.9
    return first if is_long else None


def _hashable(value: Any) -> Any:
    return value if isinstance(value, str | numbers.Number) else repr(value)


def in_item_order(values: ArrayLike, item_ids: np.ndarray, name: str) -> ArrayLike:
    """Return rows that follow ``item_ids``. A pandas index that holds those ids is heeded."""
    if np.isscalar(values):
        raise ValueError(f"{name} must have one row for each item; got {values!r:.40}.")
    has_ids = hasattr(values, "iloc") and values.index.is_unique and not _may_number_rows(values)
    if has_ids and values.index.isin(item_ids).sum() == len(item_ids):
        return values.loc[item_ids]  # without any items that have no vote
    if count_rows(values) != len(item_ids):
        raise ValueError(
            f"{name} has {count_rows(values):,} rows, but votes has {len(item_ids):,} items. It "
            f"needs one row for each, in the order {first_few(item_ids)}"
        )
    if not hasattr(values, "iloc") or values.index.tolist() == _as_list(item_ids):
        return values
    is_known = values.index.isin(item_ids)
    has_same_ids = values.index.is_unique and is_known.all()
    if _may_number_rows(values):
        if has_same_ids:
            raise ValueError(
                f"The index of {name} holds the items' ids in another order, but it may just "
                f"number the rows. If it does name the items, pass {name}.rename_axis('item'). If "
                f"the rows are already in the order of the items, pass {name}.to_numpy()."
            )
    elif is_known.any():
        raise ValueError(
            f"The index of {name} holds only some of the items' ids. Index it by all of them, or "
            f"pass {name}.to_numpy() in the order {first_few(item_ids)}"
        )
    return values


def _may_number_rows(values: Any) -> bool:
    return values.index.dtype.kind in "iu" and values.index.name is None


def _as_list(item_ids: np.ndarray) -> list[Any]:
    """Nanoseconds would turn into integers."""
    return (item_ids.astype("M8[us]") if item_ids.dtype.kind == "M" else item_ids).tolist()


def add_gold_items(
    table: VoteTable, verified: ArrayLike, unlabeled: Any
) -> tuple[VoteTable, IntArray]:
    """Return the table with any class that only ``verified`` has, and each item's known class."""
    unknown = np.full(len(table.item_ids), NO_LABEL)
    if verified is None:
        return table, unknown
    if is_audit(verified):
        raise ValueError("An audit of votes already has their consensus, in its labels and table.")
    if isinstance(verified, Mapping) or _names_items(verified, table.item_ids):
        verified = _list_by_item(verified, table.item_ids)
    verified = in_item_order(verified, table.item_ids, "verified")
    classes, _, review = add_verified(table.classes, unknown, verified, None, unlabeled, "votes")
    votes = table.votes.with_classes(positions_in(classes, table.classes, "classes"), len(classes))
    true_classes = unknown if review is None else review.true_classes
    return table._replace(votes=votes, classes=classes), true_classes


def _names_items(verified: ArrayLike, item_ids: np.ndarray) -> bool:
    """Whether this is a pandas Series whose index has to say which items it is about."""
    if not (hasattr(verified, "iloc") and verified.ndim == 1):
        return False
    if len(verified) != len(item_ids):
        return True
    return not _may_number_rows(verified) and verified.index.tolist() != _as_list(item_ids)


def _list_by_item(verified: Any, item_ids: np.ndarray) -> np.ndarray:
    position = {item: index for index, item in enumerate(_as_list(item_ids))}
    if len(position) < len(item_ids):
        raise ValueError("The index of votes repeats, so verified needs one entry for each row.")
    items, classes = (
        [item for item, _ in verified.items()],
        [value for _, value in verified.items()],
    )
    if strangers := [item for item in items if item not in position]:
        raise ValueError(
            f"verified names the items {first_few(strangers)}, but those of votes are "
            f"{first_few(item_ids)}"
        )
    if len(set(items)) < len(items):
        raise ValueError("verified names an item twice.")
    listed = np.full(len(item_ids), None)
    listed[[position[item] for item in items]] = as_values(classes)
    return listed

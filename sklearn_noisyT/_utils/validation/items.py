"""Matching X and ``verified`` to the items of a table of votes."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from ..arrays import count_rows
from ..messages import first_few
from ..typing import ArrayLike, IntArray
from .labels import NO_LABEL, as_values, recode
from .verified import add_verified
from .votes import VoteTable


def in_item_order(values: ArrayLike, item_ids: np.ndarray, name: str) -> ArrayLike:
    """Return rows that follow ``item_ids``. A pandas index that holds those ids is heeded."""
    if np.isscalar(values):
        raise ValueError(f"{name} must have one row for each item; got {values!r:.40}.")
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
    elif has_same_ids:
        return values.loc[item_ids]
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
    if isinstance(verified, Mapping) or _names_items(verified, table.item_ids):
        verified = _list_by_item(verified, table.item_ids)
    verified = in_item_order(verified, table.item_ids, "verified")
    classes, _, review = add_verified(table.classes, unknown, verified, None, unlabeled, "votes")

    labels = recode(table.votes.labels, table.classes, classes)
    votes = replace(table.votes, labels=labels, n_classes=len(classes))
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

"""A set of tags as one label, so that answers, draws and the certificate treat it as a class.

The label is the JSON list of the tags, in a fixed order: ``["food", "price"]``, or ``[]`` for none.
If only some cells are known it is ``{"tags": [...], "unknown": [...]}``, and if none is, empty.
Records hold these labels, so they must never change.
"""

import json
from collections.abc import Iterable, Sequence

import numpy as np
import pandas as pd

from .._features.duplicates import hash_rows
from .._labels import NO_LABEL
from .._utils.typing import IntArray
from .categories import Categories, natural_order
from .dataset import Dataset


def tag_label(tags: Iterable[str], unknown: Iterable[str] = ()) -> str:
    tags, unknown = (sorted(set(names), key=natural_order) for names in (tags, unknown))
    return json.dumps({"tags": tags, "unknown": unknown} if unknown else tags, ensure_ascii=False)


def tags_in(label: str) -> list[str]:
    """Return the tags that a label says are present."""
    # A record may have answers from when the same rows were read as classes.
    content = json.loads(label if label.startswith(('["', '{"tags"')) else "[]")
    return content if isinstance(content, list) else content["tags"]


def names_in(labels: Iterable[str | None], data: Dataset) -> list[str]:
    """Return the classes among some answers, or the tags if the data has those."""
    distinct = list(filter(None, dict.fromkeys(labels)))
    if data.tags is None:
        return distinct
    return list(dict.fromkeys(name for label in distinct for name in tags_in(label)))


def to_cells(labels: Sequence[str] | np.ndarray, names: Sequence[str]) -> IntArray:
    """Return the (n, L) cells of some labels. A tag that is not among the names is passed over."""
    codes, distinct = pd.factorize(np.array(labels, dtype=object))
    column = {name: index for index, name in enumerate(names)}
    table = np.zeros((len(distinct), len(names)), dtype=np.int8)
    for cells, label in zip(table, distinct, strict=True):
        unknown = json.loads(label)["unknown"] if label.startswith("{") else () if label else names
        cells[[column[name] for name in unknown]] = NO_LABEL
        cells[[column[name] for name in tags_in(label) if name in column]] = 1
    return table[codes]


def to_labels(cells: IntArray, names: Sequence[str]) -> Categories:
    """Return the distinct labels of (n, L) cells, and each row's."""
    tags, is_labeled = np.array(names, dtype=object), (cells != NO_LABEL).any(axis=1)
    rows, codes = np.flatnonzero(is_labeled), np.full(len(cells), NO_LABEL)
    keys = hash_rows(cells)[rows] if len(rows) else rows
    _, firsts, codes[rows] = np.unique(keys, return_index=True, return_inverse=True)
    labels = [tag_label(tags[row == 1], tags[row == NO_LABEL]) for row in cells[rows[firsts]]]
    return Categories(labels, codes)

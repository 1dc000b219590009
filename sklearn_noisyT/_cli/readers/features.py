"""Choosing the columns of a table that are features."""

import re
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np

from ..._utils.messages import first_few
from ..categories import merge_spellings
from ..dataset import Dataset, Request, counted
from .numbers import as_numbers, as_vector, decimal_mark
from .table import Table, as_text, name_key

_INDEX_NAME = re.compile(r"|unnamed:\d+|index|idx|indexlevel\d+|row|row(no|number)|no\.|nr\.?|#")
_ID_NAME = re.compile(r"(?i:(.*[\s_.-])?(uu|gu)?id)|.*[a-z](Id|ID)")
_MIN_ROWS_FOR_A_PATTERN = 20


def is_id_name(name: str) -> bool:
    return bool(_ID_NAME.fullmatch(name))


def is_index_name(name: str) -> bool:
    return is_id_name(name) or bool(_INDEX_NAME.fullmatch(name_key(name)))


def _counts_rows(values: np.ndarray) -> bool:
    """Whether whole numbers are all different, and either rise or leave no gap."""
    is_whole = np.isfinite(values) & (values == values.round())
    if len(values) < _MIN_ROWS_FOR_A_PATTERN or not is_whole.all():
        return False
    return bool((np.diff(values) > 0).all() or (np.diff(np.sort(values)) == 1).all())


def _repeats_labels(values: np.ndarray, labels: np.ndarray) -> bool:
    """Such a column would vouch for every label, right or wrong."""
    if (labels >= 0).sum() < _MIN_ROWS_FOR_A_PATTERN:
        return False
    values, labels = values[labels >= 0], labels[labels >= 0]
    distinct, first, codes = np.unique(values, return_index=True, return_inverse=True)
    return len(distinct) == labels.max() + 1 and np.array_equal(labels[first][codes], labels)


def _refuse_cell(table: Table, index: int, row: int, wanted: str) -> ValueError:
    name = table.names[index]
    return ValueError(
        f"{table.locate(row)} has {as_text(table.columns[index][row])!r:.60} in the column "
        f"{name!r}, where {wanted} belongs. Correct it, or pass --ignore-column {name!r}."
    )


def _vectors(table: Table, index: int, width: int) -> np.ndarray:
    values = np.empty((len(table), width), dtype=np.float32)
    for row, vector in enumerate(map(as_vector, table.columns[index])):
        if vector is None or len(vector) != width or not np.isfinite(vector).all():
            raise _refuse_cell(table, index, row, f"a list of {width} numbers")
        values[row] = vector
    return values


def _reason_to_leave(name: str, values: np.ndarray, labels: np.ndarray) -> str | None:
    if np.isnan(values).all():
        return "empty"
    if is_index_name(name) or _counts_rows(values):
        return "an index or id"
    if np.isinf(values).sum() > np.isfinite(values).sum():
        return "not numeric"
    return "a copy of the labels" if _repeats_labels(values, labels) else None


def _candidates(table: Table, request: Request) -> list[int]:
    taken = {table.find(name) for name in [*request.named_columns(), *request.ignore_column]}
    chosen = sorted({table.find(name) for name in request.feature_column})
    if both := [table.names[index] for index in chosen if index in taken]:
        raise ValueError(f"The column {both[0]!r} can't be a feature and have another role too.")
    return chosen or [index for index in range(len(table.names)) if index not in taken]


def _unproven_mark(table: Table, columns: Sequence[Any], notes: list[str]) -> str:
    mark = "," if table.separator == ";" else "."
    cells = (cell for column in columns for cell in column[:1000] if isinstance(cell, str))
    doubtful = next((cell for cell in cells if re.fullmatch(r"-?\d{1,3}[.,]\d{3}", cell)), None)
    if doubtful and (mark == "," or "," in doubtful):
        notes.append(f"Numbers such as {doubtful} were read with {mark!r} as the decimal mark.")
    return mark


def _fill_gaps(data: Dataset, widths: list[int], notes: list[str]) -> None:
    missing = np.isnan(data.features)
    empty = missing.all(axis=1)
    data.empty_rows = np.flatnonzero(empty).tolist()
    gappy = missing[~empty].any(axis=0)
    if gappy.any():
        notes.append(
            f"The column's median stands in for {counted(missing[~empty].sum(), 'missing number')} "
            f"in {first_few(np.repeat(data.feature_names, widths)[gappy])}."
        )
    for column in np.flatnonzero(missing.any(axis=0)):
        data.features[missing[:, column], column] = np.nanmedian(data.features[:, column])


def add_features(data: Dataset, table: Table, request: Request, notes: list[str]) -> None:
    labels = merge_spellings(data.labels, "label", [], request.unlabeled).codes
    candidates = _candidates(table, request)
    cells = [table.columns[index] for index in candidates]
    usual_mark = decimal_mark(cells) or _unproven_mark(table, cells, notes)
    kept, names = [], []
    left_out: dict[str, list[str]] = defaultdict(list)
    for index, column in zip(candidates, cells, strict=True):
        name = table.names[index]
        if (vector := as_vector(column[0])) is not None:
            kept.append(_vectors(table, index, len(vector)))
            names.append(name)
            continue
        values = as_numbers(column, decimal_mark([column]) or usual_mark)
        reason = _reason_to_leave(name, values, labels)
        if reason == "empty" or (reason and not request.feature_column):
            left_out[reason] += [name or "(unnamed)"] if name or reason != "empty" else []
            continue
        if np.isinf(values).any():
            raise _refuse_cell(table, index, int(np.isinf(values).argmax()), "a number")
        kept.append(values[:, None])
        names.append(name)

    remarks = [
        f"Not used as features, being {reason}: {first_few(columns, 10)}."
        for reason, columns in left_out.items()
        if columns
    ]
    if not kept:
        advice = "To audit a column of text, name it with --text-column."
        raise ValueError(" ".join([f"{table.path} has no numeric features.", *remarks, advice]))
    notes.extend(remarks)
    data.features, data.feature_names = np.hstack(kept), names
    _fill_gaps(data, [block.shape[1] for block in kept], notes)

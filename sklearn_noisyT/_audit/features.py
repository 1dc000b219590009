"""Choosing the columns of a table that are features."""

import re
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np

from .._checks.arrays import first_few
from .dataset import Request, counted
from .figures import as_numbers, as_vector, decimal_mark
from .table import Table, as_text, name_key

_INDEX_NAME = re.compile(r"|unnamed:\d+|index|idx|indexlevel\d+|row|row(no|number)|no\.|nr\.?|#")
_ID_NAME = re.compile(r"(?i:(.*[\s_.-])?(uu|gu)?id)|.*[a-z](Id|ID)")
_MIN_ROWS_FOR_A_PATTERN = 20


def is_id_name(name: str) -> bool:
    return bool(_ID_NAME.fullmatch(name))


def _counts_rows(values: np.ndarray) -> bool:
    """Whether whole numbers are all different, and either rise or leave no gap."""
    if len(values) < _MIN_ROWS_FOR_A_PATTERN or not np.array_equal(values, values.round()):
        return False
    return bool((np.diff(values) > 0).all() or (np.diff(np.sort(values)) == 1).all())


def _repeats_labels(values: np.ndarray, labels: np.ndarray | None) -> bool:
    """Such a column would vouch for every label, right or wrong."""
    if labels is None or len(values) < _MIN_ROWS_FOR_A_PATTERN:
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


def _reason_to_leave(name: str, values: np.ndarray, labels: np.ndarray | None) -> str | None:
    if np.isnan(values).all():
        return "empty"
    if is_id_name(name) or _INDEX_NAME.fullmatch(name_key(name)) or _counts_rows(values):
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


def table_features(
    table: Table, request: Request, labels: np.ndarray | None, notes: list[str]
) -> tuple[np.ndarray, list[str]]:
    """Return the features and their columns' names. ``labels`` are codes, or -1 for none."""
    candidates = _candidates(table, request)
    cells = [table.columns[index] for index in candidates]
    usual_mark = decimal_mark(cells) or _unproven_mark(table, cells, notes)
    kept, names, gaps = [], [], {}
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
        if (missing := np.isnan(values)).any():
            values[missing], gaps[name] = np.nanmedian(values), int(missing.sum())
        kept.append(values)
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
    if gaps:
        notes.append(
            f"The column's median stands in for {counted(sum(gaps.values()), 'missing number')} "
            f"in {first_few(list(gaps))}."
        )
    return np.column_stack(kept), names

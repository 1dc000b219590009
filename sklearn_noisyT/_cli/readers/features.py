"""Choosing the columns of a table that are features."""

import re
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from ..._utils.messages import first_few
from ..dataset import Dataset, Request, counted
from .columns import Place, Unusable, read_column, read_vectors
from .numbers import SAMPLE_ROWS, decimal_mark
from .table import Table, is_index_name

_MIN_ROWS_FOR_A_PATTERN = 20
_MIN_EMBEDDING_WIDTH = 50  # so many features beside a text or a path were likely made from it
_FLAGS = {Unusable.PROSE: "--text-column", Unusable.PATHS: "--image-column"}


def _counts_rows(column: pd.Series) -> bool:
    """Whether whole numbers are all different, and either rise or leave no gap."""
    if column.dtype.kind != "f" or len(column) < _MIN_ROWS_FOR_A_PATTERN:
        return False
    values = column.to_numpy()
    if not (values == values.round()).all():
        return False
    return bool((np.diff(values) > 0).all() or (np.diff(np.sort(values)) == 1).all())


def _candidates(table: Table, request: Request) -> list[int]:
    taken = {table.find(name) for name in [*request.named_columns(), *request.ignore_column]}
    chosen = sorted({table.find(name) for name in request.feature_column})
    if both := [table.names[index] for index in chosen if index in taken]:
        raise ValueError(f"The column {both[0]!r} can't be a feature and have another role too.")
    return chosen or [index for index in range(len(table.names)) if index not in taken]


def _unproven_mark(table: Table, columns: Sequence[Any], notes: list[str]) -> str:
    mark = "," if table.separator == ";" else "."
    cells = (cell for column in columns for cell in column[:SAMPLE_ROWS] if isinstance(cell, str))
    doubtful = next((cell for cell in cells if re.fullmatch(r"-?\d{1,3}[.,]\d{3}", cell)), None)
    if doubtful and (mark == "," or "," in doubtful):
        notes.append(f"Numbers such as {doubtful} were read with {mark!r} as the decimal mark.")
    return mark


def _note_gaps(data: Dataset, notes: list[str]) -> None:
    missing = data.features.isna()
    is_empty = missing.all(axis=1).to_numpy()
    data.empty_rows = sorted({*data.empty_rows, *np.flatnonzero(is_empty).tolist()})
    sizes = missing[~is_empty].sum()
    if sizes.any():
        notes.append(
            f"{counted(sizes.sum(), 'cell')} of {first_few(sizes.index[sizes > 0])} had no value."
        )


def _advice(left_out: dict[Unusable, list[str]]) -> list[str]:
    return [
        f"To audit the {kind.value} in {name!r}, pass {flag} {name!r}."
        for kind, flag in _FLAGS.items()
        for name in left_out.get(kind, [])[:1]
    ]


def add_features(data: Dataset, table: Table, request: Request, notes: list[str]) -> None:
    """Set the features to a DataFrame. Only votes may do without."""
    candidates = _candidates(table, request)
    typed = {index: (table.sample or table.columns)[index] for index in candidates}
    usual_mark = decimal_mark(typed.values()) or _unproven_mark(table, [*typed.values()], notes)
    columns: dict[str, Any] = {}
    left_out: dict[Unusable, list[str]] = defaultdict(list)
    for index in candidates:
        place, name = Place(table, index), table.names[index]
        key = name if name not in columns else f"{name} (column {index + 1})"
        if (vectors := read_vectors(place)) is not None:
            columns.update({f"{key}[{index}, {j}]": values for j, values in enumerate(vectors.T)})
            data.feature_names.append(key)
            continue
        if name and is_index_name(name) and not request.feature_column:
            left_out[Unusable.INDEX].append(name)
            continue
        column = read_column(place, decimal_mark([typed[index]]) or usual_mark, notes)
        if column is Unusable.EMPTY and not name:
            continue
        if not request.feature_column and (
            not name or (isinstance(column, pd.Series) and _counts_rows(column))
        ):
            column = Unusable.INDEX
        if isinstance(column, Unusable):
            left_out[column].append(name or "(unnamed)")
        else:
            columns[key] = column
            data.feature_names.append(key)

    remarks = [
        f"Not used as features, being {reason.value}: {first_few(names, 10)}."
        for reason, names in left_out.items()
    ]
    advice = _advice(left_out)
    if not columns and not data.are_votes:
        advice = advice or ["To audit a column of text, name it with --text-column."]
        raise ValueError(" ".join([f"{table.path} has no features.", *remarks, *advice]))
    notes.extend(remarks)
    if advice and 0 < len(columns) < _MIN_EMBEDDING_WIDTH:
        data.doubts.append(
            "The labels may rest on a column that was not used, and what it explains then counts "
            f"as noise. {' '.join(advice)} If it does not matter, name it with --ignore-column."
        )
    else:
        notes.extend(advice)
    if columns:
        data.features = pd.DataFrame(columns, copy=False)
        _note_gaps(data, notes)

"""From data in memory to a dataset. A table is read as the same table in a file would be."""

import sys
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from ..._inputs.labels import as_column, missing_mask
from ..._inputs.tags import is_indicator
from ..._utils.arrays import count_rows
from ..._utils.typing import ArrayLike
from ..dataset import Dataset, Request, check_row_count
from .arrow import from_arrow
from .exports import with_export_roles
from .lists import has_lists, label_text
from .table import Table, as_cells, as_text
from .tags import read_matrix


def _is_instance(value: object, library: str, name: str) -> bool:
    """A library that is not loaded can't have made the value."""
    return isinstance(value, getattr(sys.modules.get(library), name, ()))


def as_texts(values: ArrayLike, name: str, n_rows: int | None = None) -> list[str]:
    """Return one text a row, which is empty for a missing value."""
    column = as_column(values, name, n_rows)
    cells = column.tolist() if column.dtype.kind in "biufUS" else column
    return [
        "" if is_missing else as_text(cell)
        for cell, is_missing in zip(cells, missing_mask(column), strict=True)
    ]


def label_values(labels: ArrayLike) -> dict[str, Any]:
    """Return each label by its text, if they are all numbers or all booleans."""
    column = as_column(labels, "labels")
    known = column[~missing_mask(column)]
    if pd.api.types.infer_dtype(known) not in ("integer", "floating", "boolean"):
        return {}
    return {as_text(value): value for value in np.unique(known).tolist()}


def read_labels(labels: ArrayLike, request: Request) -> Dataset:
    """Read one label a row, a list of tags a row, or an indicator matrix."""
    if has_lists(labels):
        cells = labels.to_list() if hasattr(labels, "to_list") else labels
        is_missing = missing_mask(as_cells(cells))
        return Dataset(
            ["" if gap else label_text(x) for x, gap in zip(cells, is_missing, strict=True)]
        )
    if is_indicator(labels):
        texts, tags = read_matrix(labels, request, "labels")
        return Dataset(texts, tags=tags)
    return Dataset(as_texts(labels, "labels"), label_values=label_values(labels))


def _pandas_cells(column: pd.Series) -> np.ndarray:
    if isinstance(column.dtype, np.dtype) and column.dtype.kind in "iuf":
        return column.to_numpy()
    return column.astype(object).to_numpy(na_value=None)


def _polars_cells(column: Any) -> np.ndarray:
    is_plain = column.dtype.is_float() or (column.dtype.is_integer() and not column.null_count())
    return column.to_numpy() if is_plain else as_cells(column.to_list())


def as_table(data: object, request: Request, notes: list[str]) -> Table | None:
    """Return None unless the data has named columns."""
    if isinstance(data, pd.DataFrame):
        columns = [column for _, column in data.items()]
        table = Table(request.input, list(map(as_text, data)), list(map(_pandas_cells, columns)))
        table.originals = columns
    elif _is_instance(data, "polars", "DataFrame"):
        frame: Any = data
        table = Table(request.input, frame.columns, list(map(_polars_cells, frame.get_columns())))
    elif _is_instance(data, "datasets", "Dataset"):
        dataset: Any = data
        features = dataset.features.to_dict()
        table = from_arrow(dataset.with_format("arrow")[:], features, request.input, [])
    else:
        return None
    if not table.columns or not len(table):
        raise ValueError(f"{request.input} is empty.")
    check_row_count(len(table), request.input)
    return with_export_roles(table, notes)


def read_array(data: ArrayLike, n_labels: int, request: Request) -> Dataset:
    """Read features, or a list of texts, or with None nothing. The labels are left empty."""
    if _is_instance(data, "datasets", "DatasetDict"):
        raise ValueError(
            f"data has the splits {list(data)}. Pass one of them, as in data['train']."
        )
    if request.named_columns() or request.feature_column or request.ignore_column:
        raise ValueError("Columns can be named only in a table, and data has no named columns.")
    dataset = Dataset([""] * n_labels)
    if data is None:
        return dataset
    if isinstance(data, dict | set) or not (hasattr(data, "shape") or hasattr(data, "__len__")):
        raise ValueError(
            f"data must be an array, a tensor, a table, a Dataset or a path; got {data!r:.60}."
        )
    dataset.labels = [""] * count_rows(data)
    check_row_count(len(dataset), request.input)
    is_flat = len(getattr(data, "shape", (0,))) == 1
    if is_flat and any(isinstance(cell, str) for cell in data):
        texts = as_texts(data, "data")
        empty_rows = [row for row, text in enumerate(texts) if not text.strip()]
        return replace(dataset, texts=texts, empty_rows=empty_rows)
    return replace(dataset, features=np.asarray(data) if is_flat else data)

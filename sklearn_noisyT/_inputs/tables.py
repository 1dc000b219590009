"""Turning a DataFrame with categories, dates and missing cells into numbers.

``ColumnTransformer`` could do this, but its pickles need not open in another scikit-learn release.
"""

import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Literal, TypedDict

import numpy as np

from .._utils.memory import require_memory
from .._utils.typing import ArrayLike, FloatArray

if TYPE_CHECKING:
    import pandas as pd

_MAX_LEVELS = 256
_MIN_LEVEL_ROWS = 5
_MEDIAN_ROWS = 10_000
_SECONDS_PER_DAY = 86_400


class Column(TypedDict):
    """How one column becomes numbers. It is stored in pickles, so its keys stay."""

    kind: Literal["number", "date", "ordered", "category", "ignored", "leak"]
    levels: list[Any]  # an ordered column's, in order; a category gets a 0/1 column for each
    median: float  # takes the place of a missing number
    marks_missing: bool  # whether a 0/1 column follows, which says where that happened
    casts_to_float: bool  # whether all its cells were numbers, be they codes or quantities


def as_table(X: ArrayLike) -> "pd.DataFrame | None":
    """Return a pandas or polars DataFrame as a pandas one, or None for anything else."""
    pandas, polars = sys.modules.get("pandas"), sys.modules.get("polars")
    if pandas is not None and isinstance(X, pandas.DataFrame):
        return X
    if polars is None or not isinstance(X, polars.DataFrame):
        return None
    import pandas as pd

    # polars' own to_pandas needs pyarrow, and gives every Enum an order.
    def convert(column: Any) -> Any:
        if column.dtype.is_nested():
            return pd.Series(column.to_list(), dtype=object)
        if column.dtype in (polars.Enum, polars.Categorical):
            return pd.Categorical(column.to_numpy())
        return column.to_numpy()

    return pd.DataFrame({column.name: convert(column) for column in X}, copy=False)


def describe_columns(table: "pd.DataFrame") -> list[Column]:
    return [_describe(values) for _, values in table.items()]


def are_plain_numbers(columns: list[Column] | None) -> bool:
    """Whether the encoding leaves a complete table as it is."""
    return all(
        column["kind"] == "number" and not column["marks_missing"] for column in columns or ()
    )


def _describe(values: "pd.Series") -> Column:
    import pandas as pd

    column = Column(kind="number", levels=[], median=0.0, marks_missing=False, casts_to_float=False)
    column["casts_to_float"] = _holds_numbers(values) and not values.isna().any()
    if isinstance(values.dtype, pd.CategoricalDtype) and values.dtype.ordered:
        column["kind"], column["levels"] = "ordered", values.dtype.categories.tolist()
    elif pd.api.types.infer_dtype(values) in ("datetime64", "datetime", "date", "timedelta64"):
        column["kind"], column["casts_to_float"] = "date", False
    elif isinstance(values.dtype, pd.CategoricalDtype) or not _holds_quantities(values):
        column["levels"] = _common_levels(values)
        column["kind"] = "category" if column["levels"] else "ignored"
        return column

    numbers = as_numbers(values, column)
    known = numbers[np.isfinite(numbers)]
    if len(known):
        column["median"] = float(np.median(known[:: len(known) // _MEDIAN_ROWS + 1]))
    column["marks_missing"] = len(known) < len(numbers)
    return column


def _holds_numbers(values: "pd.Series") -> bool:
    if values.dtype.kind in "biufcm":
        return True
    try:
        values.dropna().astype(float)
    except (TypeError, ValueError):
        return False
    return True


def _holds_quantities(values: "pd.Series") -> bool:
    """Digits with a leading zero are a code, as a postcode is."""
    if values.dtype.kind not in "OU":  # Arrow's strings have the kind U
        return _holds_numbers(values)
    return _holds_numbers(values) and not values.astype(str).str.fullmatch(r"0\d+").any()


def _common_levels(values: "pd.Series") -> list[Any]:
    """Return none if they cover under half of the cells, as in identifiers and free text."""
    if not values.astype(object).map(lambda cell: cell.__hash__ is not None).all():
        return []
    counts = values.value_counts()
    min_rows = np.clip(len(values) // 20, 2, _MIN_LEVEL_ROWS)
    common = counts[counts >= min_rows].iloc[:_MAX_LEVELS]
    return common.index.tolist() if 2 * common.sum() >= counts.sum() else []


def _level_codes(values: "pd.Series", column: Column) -> np.ndarray:
    """Return each cell's position among the levels, or -1."""
    import pandas as pd

    levels = pd.Index(column["levels"], dtype=object, tupleize_cols=False)
    return levels.get_indexer(pd.Index(values, dtype=object))


def as_numbers(values: "pd.Series", column: Column) -> FloatArray:
    """Return one number a row, or NaN. Times are counted in days, and levels by their position."""
    import pandas as pd

    if column["kind"] in ("ordered", "category"):
        codes = _level_codes(values, column)
        return np.where(codes < 0, np.nan, codes)
    if column["kind"] == "date" and values.dtype.kind != "m":
        # In seconds, since nanoseconds end in the year 2262.
        times = pd.to_datetime(values, utc=True).dt.as_unit("s")
        values = times - pd.Timestamp(0, tz="UTC").as_unit("s")
    if values.dtype.kind == "m":
        values = values.dt.total_seconds() / _SECONDS_PER_DAY
    if values.dtype.kind == "c" or not _holds_numbers(values):
        raise ValueError(f"X's column {values.name!r} must hold real numbers, but does not.")
    is_known = values.notna().to_numpy()
    numbers = np.full(len(values), np.nan)
    numbers[is_known] = values[is_known].astype(float)
    return numbers


def as_leaks(columns: list[Column], leaks: Sequence[int]) -> list[Column]:
    """Leave out the columns at some positions, as they give the label away."""
    return [
        column | {"kind": "leak", "levels": []} if index in leaks else column
        for index, column in enumerate(columns)
    ]


def _width(column: Column) -> int:
    if column["kind"] in ("category", "ignored", "leak"):
        return len(column["levels"])
    return 1 + column["marks_missing"]


def encode_table(table: "pd.DataFrame", columns: list[Column]) -> FloatArray:
    """Return the numbers, in the columns' order. A rare or missing category gives only zeros."""
    stops = np.cumsum([_width(column) for column in columns])
    require_memory(
        8 * len(table) * int(stops[-1]),
        f"Encoding this table as {stops[-1]:,} columns of numbers",
        "Leave out the columns with many categories, or encode them as a sparse matrix.",
    )
    encoded = np.zeros((len(table), stops[-1]))
    for (_, values), column, stop in zip(table.items(), columns, stops, strict=True):
        start = stop - _width(column)
        if column["kind"] == "category":
            codes = _level_codes(values, column)
            rows = np.flatnonzero(codes >= 0)
            encoded[rows, start + codes[rows]] = 1
        elif column["kind"] not in ("ignored", "leak"):
            numbers = as_numbers(values, column)
            encoded[:, start] = np.where(np.isnan(numbers), column["median"], numbers)
            if column["marks_missing"]:
                encoded[:, start + 1] = np.isnan(numbers)
    return encoded


def append_columns(X: ArrayLike, values: FloatArray, names: np.ndarray) -> "pd.DataFrame":
    """Return a pandas DataFrame of X's columns as they are, and then ``values``, with ``names``."""
    import pandas as pd

    table = as_table(X)
    table = pd.DataFrame(X) if table is None else table
    joined = pd.concat([table.reset_index(drop=True), pd.DataFrame(values)], axis=1)
    return joined.set_axis(names, axis=1).set_axis(table.index, axis=0)

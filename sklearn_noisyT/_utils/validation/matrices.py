"""Validation of transition matrices that users supply."""

import numpy as np

from ..arrays import to_host
from ..messages import first_few
from ..typing import ArrayLike
from .labels import as_column, positions_in

# Loose enough for a matrix that was printed to two decimals.
_SUM_TOLERANCE = 0.021


def check_transition_matrix(matrix: ArrayLike, name: str = "The transition matrix") -> np.ndarray:
    """Return a square float copy whose rows sum to exactly 1."""
    try:
        T = np.array(to_host(matrix), dtype=float)
    except (TypeError, ValueError):
        raise ValueError(f"{name} must be a square array of numbers; got {matrix!r}.") from None
    if T.ndim != 2 or T.shape[0] != T.shape[1] or not T.size:
        raise ValueError(f"{name} must be square, but has shape {T.shape}.")
    if hasattr(matrix, "columns") and hasattr(matrix, "index"):
        rows, columns = list(matrix.index), list(matrix.columns)
        if rows != columns and set(rows) == set(columns):
            raise ValueError(f"{name} must have its rows and its columns in the same order.")
    invalid = np.flatnonzero(~(np.isfinite(T) & (T >= 0)).all(axis=1))
    if len(invalid):
        raise ValueError(
            f"{name} has negative, NaN or infinite entries in rows {first_few(invalid)}."
        )
    row_gaps, column_gaps = np.abs(T.sum(axis=1) - 1), np.abs(T.sum(axis=0) - 1)
    if (column_gaps.max() < 1e-6 and row_gaps.max() > 1e-4) or (
        column_gaps.max() <= _SUM_TOLERANCE < row_gaps.max()
    ):
        raise ValueError(
            f"{name} has columns, not rows, that sum to 1, as in cleanlab. Pass its transpose: "
            "here T[i, j] = P(given label j | true class i)."
        )
    off = np.flatnonzero(row_gaps > _SUM_TOLERANCE)
    if len(off):
        raise ValueError(
            f"{name} must have rows that sum to 1, but rows {first_few(off)} sum to "
            f"{first_few(T.sum(axis=1)[off].round(3))}."
        )
    return T / T.sum(axis=1, keepdims=True)


def matrix_labels(matrix: ArrayLike, labels: ArrayLike) -> ArrayLike:
    """Without ``labels``, a DataFrame's index names the classes, unless it only counts rows."""
    if labels is None and hasattr(matrix, "columns") and hasattr(matrix, "index"):
        return None if list(matrix.index) == list(range(len(matrix))) else list(matrix.index)
    return labels


def matrix_positions(n_matrix: int, labels: ArrayLike, classes: np.ndarray) -> np.ndarray:
    """Return the row of each class in a matrix that is in the order of ``labels``, or sorted."""
    if labels is None:
        if n_matrix != len(classes):
            raise ValueError(
                f"The transition matrix has {n_matrix} rows, but there are {len(classes)} "
                "classes. Pass labels= to say which class each row stands for."
            )
        return np.arange(n_matrix)
    return positions_in(as_column(labels, "labels", n_matrix), classes, "labels")

"""Validation of the transition matrices and the class probabilities that users supply."""

import numpy as np

from .._labels import NO_LABEL
from .._utils.algebra import normalize_rows
from .._utils.arrays import to_dense, to_host
from .._utils.messages import first_few
from .._utils.typing import ArrayLike, FloatArray, IntArray
from .labels import as_column, positions_in

# Loose enough for a matrix that was printed to two decimals.
_SUM_TOLERANCE = 0.021
_PROBA_SUM_TOLERANCE = 0.1  # for values that were rounded, or cut to the likeliest few


def check_transition_matrix(matrix: ArrayLike, name: str = "The transition matrix") -> np.ndarray:
    """Return a square float copy whose rows sum to exactly 1."""
    try:
        T = np.array(to_host(matrix), dtype=float)
    except (TypeError, ValueError):
        raise ValueError(f"{name} must be a square array of numbers; got {matrix!r}.") from None
    if T.shape[1:] == (2, 2):
        raise ValueError(f"{name} must be one matrix, but has shape {T.shape}. Pass one tag's.")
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


def check_class_proba(
    class_proba: ArrayLike, classes: np.ndarray, n_rows: int, labels: IntArray
) -> FloatArray:
    """Return (n, K) float32 probabilities, whose columns follow ``classes``.

    The classes that only verified rows have, and none of the training ``labels``, may be left out.
    """
    present = np.unique(labels[labels != NO_LABEL])
    if len(present) == len(classes) or _has_all_classes(class_proba, classes):
        return _check_columns(class_proba, classes, n_rows)
    values = np.zeros((n_rows, len(classes)), dtype=np.float32)
    values[:, present] = _check_columns(class_proba, classes[present], n_rows)
    return values


def _has_all_classes(class_proba: ArrayLike, classes: np.ndarray) -> bool:
    try:
        positions = _column_positions(class_proba, classes)
    except ValueError:
        return False
    return positions is not None or np.shape(class_proba)[1:] == (len(classes),)


def proba_as_floats(class_proba: ArrayLike) -> FloatArray:
    try:
        return np.asarray(to_dense(to_host(class_proba)), dtype=np.float32)
    except (TypeError, ValueError) as error:
        raise ValueError(f"class_proba must hold numbers alone: {error}") from None


def _check_columns(class_proba: ArrayLike, classes: np.ndarray, n_rows: int) -> FloatArray:
    values = proba_as_floats(class_proba)
    positions = _column_positions(class_proba, classes)
    if (
        values.ndim != 2
        or len(values) != n_rows
        or (positions is None and values.shape[1] != len(classes))
    ):
        raise ValueError(
            f"class_proba must have a row for each label and a column for each class, so the shape "
            f"{(n_rows, len(classes))}; got {values.shape}. A DataFrame that names its classes may "
            "have more columns."
        )
    is_valid = (values >= 0).all(axis=1) & (abs(values.sum(axis=1) - 1) <= _PROBA_SUM_TOLERANCE)
    if not is_valid.all():
        raise ValueError(
            "class_proba must hold probabilities that sum to 1 in each row, but rows "
            f"{first_few(np.flatnonzero(~is_valid))} do not. Pass logits through a softmax first."
        )
    if positions is not None:
        values = values[:, positions]
    return normalize_rows(values + np.float32(1e-12))


def _column_positions(class_proba: ArrayLike, classes: np.ndarray) -> IntArray | None:
    """Return each class's column in a DataFrame, or None if the columns have no names."""
    if not hasattr(class_proba, "columns"):
        return None
    names = list(class_proba.columns)
    positions = list(range(len(classes)))
    if names in (positions, [f"column_{index}" for index in positions]):  # pandas's and polars's
        return None
    # A file's header gives numbers back as text.
    wanted = classes.astype(str) if all(isinstance(name, str) for name in names) else classes
    return positions_in(np.array(names, dtype=object), wanted, "the columns of class_proba")

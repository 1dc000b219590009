"""Validation of ``class_proba``."""

import numpy as np

from ..algebra import normalize_rows
from ..arrays import to_dense, to_host
from ..messages import first_few
from ..typing import ArrayLike, FloatArray, IntArray
from .labels import NO_LABEL, positions_in

_SUM_TOLERANCE = 0.1  # for values that were rounded, or cut to the likeliest few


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


def _check_columns(class_proba: ArrayLike, classes: np.ndarray, n_rows: int) -> FloatArray:
    try:
        values = np.asarray(to_dense(to_host(class_proba)), dtype=np.float32)
    except (TypeError, ValueError) as error:
        raise ValueError(f"class_proba must hold numbers alone: {error}") from None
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
    is_valid = (values >= 0).all(axis=1) & (abs(values.sum(axis=1) - 1) <= _SUM_TOLERANCE)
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

"""Validation of the weights of rows and of classes."""

import numbers
from collections.abc import Mapping
from typing import Any

import numpy as np

from ..messages import first_few
from ..typing import ArrayLike
from .labels import as_column
from .parameters import check_number


def check_sample_weight(sample_weight: ArrayLike, n_rows: int) -> np.ndarray:
    if sample_weight is None:
        return np.ones(n_rows)
    if isinstance(sample_weight, numbers.Real):
        sample_weight = np.full(n_rows, sample_weight)
    try:
        weights = as_column(sample_weight, "sample_weight", n_rows).astype(float)
    except TypeError:
        raise ValueError("sample_weight must hold numbers, with none missing.") from None
    if len(bad := np.flatnonzero(~(np.isfinite(weights) & (weights >= 0)))):
        raise ValueError(f"sample_weight is negative, NaN or infinite in rows {first_few(bad)}.")
    if not weights.any():
        raise ValueError("sample_weight must have at least one non-zero weight.")
    return weights


def check_class_weight(class_weight: Any, classes: np.ndarray) -> np.ndarray | None:
    """Return a weight for each class, or None for "balanced", which needs the true shares."""
    if isinstance(class_weight, str) and class_weight == "balanced":
        return None
    if not (class_weight is None or isinstance(class_weight, Mapping)):
        raise ValueError(f"class_weight must be None, 'balanced' or a dict; got {class_weight!r}.")
    given, names = class_weight or {}, classes.tolist()
    for label, weight in given.items():
        check_number(weight, f"class_weight[{label!r}]", 0)
    # A spare key alone may be a class that this fold lacks; with a class left out, it is a slip.
    if (spare := [label for label in given if label not in names]) and set(names) - set(given):
        raise ValueError(f"class_weight names {first_few(spare)}, which y does not have.")
    weights = np.array([given.get(label, 1.0) for label in names], dtype=float)
    if not weights.any():
        raise ValueError("class_weight must leave at least one class a non-zero weight.")
    return weights

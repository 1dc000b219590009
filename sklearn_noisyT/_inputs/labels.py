"""Validation and encoding of y and of other per-row values, and of the weights of classes."""

import numbers
import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np
import scipy.sparse as sp
from sklearn.exceptions import DataConversionWarning

from .._labels import NO_LABEL
from .._utils.arrays import to_host
from .._utils.messages import first_few
from .._utils.typing import ArrayLike
from .parameters import check_number

MAX_CLASSES = 10_000


def as_values(values: ArrayLike) -> np.ndarray:
    """Convert to an array in which no NaN or number has been turned into text."""
    values = to_host(values)
    if np.ma.isMaskedArray(values) and values.mask.any():
        return np.where(values.mask, np.array(None), values.data.astype(object))
    array = np.asarray(values)
    if array.dtype.kind in "US" and not hasattr(values, "dtype"):
        return np.asarray(values, dtype=object)
    return array.astype(object) if array.dtype.kind == "T" else array


def as_column(values: ArrayLike, name: str, n_rows: int | None = None) -> np.ndarray:
    """Return one value a row, as a 1-D array."""
    one_each = f"{name} should be a 1d array with one value a row"
    hint = "Use MultiLabelTransitionEstimator for several tags a row, and argmax for one-hot rows."
    if sp.issparse(values):
        raise ValueError(f"{one_each}, but it is a sparse matrix. {hint}")
    try:
        array = as_values(values)
    except ValueError:
        raise ValueError(f"{one_each}, but its rows differ in length. {hint}") from None
    if array.ndim == 2 and array.shape[1] == 1:
        array = array[:, 0]
    if array.ndim != 1:
        raise ValueError(f"{one_each}, but it has shape {array.shape}. {hint}")
    if n_rows is not None and len(array) != n_rows:
        raise ValueError(
            f"Found inconsistent numbers of samples: {name} has {len(array)} rows, "
            f"but {n_rows} were expected."
        )
    return array


def warn_of_column_vector(y: ArrayLike) -> None:
    """Issue the warning that scikit-learn requires of classifiers."""
    if as_values(y).ndim == 2:
        warnings.warn(
            "A column-vector y was passed when a 1d array was expected. It was flattened.",
            DataConversionWarning,
            stacklevel=3,
        )


def _is_missing(value: Any) -> bool:
    if value is None or type(value).__name__ in ("NAType", "NaTType"):
        return True
    return isinstance(value, numbers.Real) and value != value


def missing_mask(values: np.ndarray) -> np.ndarray:
    if values.dtype != object:
        return values != values
    is_missing = (type(value) is not str and _is_missing(value) for value in values)
    return np.fromiter(is_missing, dtype=bool, count=len(values))


def unlabeled_mask(values: np.ndarray, unlabeled: Any) -> np.ndarray:
    """Find the values that mean "no label". None, NaN and pd.NA stand for one another."""
    if isinstance(unlabeled, str | bytes) or not np.iterable(unlabeled):
        raise ValueError(
            f"unlabeled must be a list of markers, such as [{unlabeled!r}]; got {unlabeled!r}."
        )
    missing = missing_mask(values)
    mask = np.zeros(len(values), dtype=bool)
    for marker in unlabeled:
        if _is_missing(marker):
            mask |= missing
        else:
            mask[~missing] |= values[~missing] == marker
    return mask


def _refuse_missing(missing: np.ndarray, name: str, advice: str) -> None:
    if missing.any():
        raise ValueError(
            f"{name} contains missing values (NaN, None or pd.NA), first in rows "
            f"{first_few(np.flatnonzero(missing))}. {advice}"
        )


def _one_type(values: np.ndarray, rows: np.ndarray, name: str) -> np.ndarray:
    """Refuse a mixture of text and numbers. Only plain strings, or none, stay objects."""
    if values.dtype != object or set(map(type, values)) <= {str}:
        return values
    is_text = np.fromiter((isinstance(value, str | bytes) for value in values), dtype=bool)
    is_number = np.fromiter((isinstance(v, numbers.Real | np.bool_) for v in values), dtype=bool)
    if is_text.all() or is_number.all():
        return np.array(values.tolist())
    odd = ~(is_text if is_text.sum() >= is_number.sum() else is_number)
    raise ValueError(
        f"Unknown label type: {name} must be all text or all numbers, one value a row, but rows "
        f"{first_few(rows[odd])} hold {first_few(values[odd])}."
    )


def _factorize(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the sorted distinct values of ``_one_type``'s result, and each row's index."""
    if values.dtype != object or not len(values):
        return np.unique(values, return_inverse=True)
    # An array of text would pad every row to the length of the longest.
    position: dict[str, int] = {}
    codes = np.fromiter((position.setdefault(text, len(position)) for text in values), dtype=int)
    distinct, ranks = np.unique(list(position), return_inverse=True)
    return distinct, ranks[codes]


def encode_labels(
    y: ArrayLike, n_rows: int | None = None, *, unlabeled: Any = None, name: str = "y"
) -> tuple[np.ndarray, np.ndarray]:
    """Return the sorted classes, and each row's index into them or ``NO_LABEL``.

    ``unlabeled=None`` means that the caller has no notion of a row without a label.
    """
    if y is None:
        raise ValueError(f"This requires {name} to be passed, but the target {name} is None.")
    values = as_column(y, name, n_rows)
    absent = unlabeled_mask(values, () if unlabeled is None else unlabeled)
    advice = "" if unlabeled is None else ", or pass unlabeled=[None] to keep them without a label"
    _refuse_missing(missing_mask(values) & ~absent, name, f"Drop those rows{advice}.")
    rows = np.flatnonzero(~absent)
    given = _one_type(values[rows], rows, name)
    if given.dtype.kind == "c":
        raise ValueError(f"Complex data not supported in {name}.")
    if given.dtype.kind == "f":
        fractional = ~np.isfinite(given) | (given != np.round(given))
        if fractional.any():
            raise ValueError(
                f"Unknown label type: {name} is continuous or infinite, but must name classes. "
                f"Rows {first_few(rows[fractional])} hold {first_few(given[fractional])}."
            )
    codes = np.full(len(values), NO_LABEL)
    classes, codes[rows] = _factorize(given)
    return classes, codes


def check_class_count(classes: np.ndarray, codes: np.ndarray, name: str = "y") -> None:
    """Refuse labels from which no transition matrix can be learnt."""
    n_classes, n_labeled = len(classes), int((codes != NO_LABEL).sum())
    if n_classes < 2:
        found = f"only one class ({first_few(classes)})" if n_classes else "no labelled row"
        raise ValueError(f"{name} has {found}; at least two classes are needed.")
    if n_labeled > 20 and n_classes > n_labeled / 2:
        raise ValueError(
            f"{name} has {n_classes} classes in {n_labeled} labelled rows. Is it an id column?"
        )
    if n_classes > MAX_CLASSES:
        raise ValueError(f"{name} has {n_classes:,} classes; the limit is {MAX_CLASSES:,}.")


def encode_ids(ids: ArrayLike, name: str, n_rows: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the sorted distinct values of a per-row identifier, and each row's index."""
    values = as_column(ids, name, n_rows)
    _refuse_missing(missing_mask(values), name, "Give every row a value.")
    return _factorize(_one_type(values, np.arange(n_rows), name))


def positions_in(labels: np.ndarray, classes: np.ndarray, where: str) -> np.ndarray:
    """Return the position in ``labels`` of each of ``classes``."""
    position = {label: index for index, label in enumerate(labels.tolist())}
    if len(position) != len(labels):
        raise ValueError(f"{where} names a class twice.")
    unknown = [label for label in classes.tolist() if label not in position]
    if unknown:
        raise ValueError(
            f"The labels {first_few(unknown)} are not in {where}: {first_few(labels, 10)}."
        )
    return np.array([position[label] for label in classes.tolist()], dtype=int)


def recode(codes: np.ndarray, classes: np.ndarray, new_classes: np.ndarray) -> np.ndarray:
    """Turn indices into ``classes`` into those into ``new_classes``. ``NO_LABEL`` stays."""
    return np.append(positions_in(new_classes, classes, "classes_"), NO_LABEL)[codes]


def recode_known(codes: np.ndarray, classes: np.ndarray, new_classes: np.ndarray) -> np.ndarray:
    """As ``recode``, but a class that ``new_classes`` lacks becomes ``NO_LABEL``."""
    position = {label: index for index, label in enumerate(new_classes.tolist())}
    # The last entry serves the code NO_LABEL.
    by_code = [*(position.get(label, NO_LABEL) for label in classes.tolist()), NO_LABEL]
    return np.array(by_code)[codes]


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

"""Validation of indicator matrices, which have a column for each tag, and of their companions."""

from typing import Any

import numpy as np

from .._labels import NO_LABEL
from .._utils.arrays import is_sparse, to_dense, to_host
from .._utils.memory import require_memory
from .._utils.messages import first_few
from .._utils.typing import ArrayLike, FloatArray, IntArray
from .labels import MAX_CLASSES, as_values, missing_mask, positions_in, unlabeled_mask
from .matrices import check_transition_matrix, proba_as_floats
from .verified import VerifiedRows, check_chances, is_audit, refuse_needless_chances

_BINARIZE = "Turn lists of tags into such a matrix with sklearn.preprocessing.MultiLabelBinarizer."


def is_indicator(y: ArrayLike) -> bool:
    """Whether y has several values a row."""
    if hasattr(y, "shape") and len(y.shape) == 2:
        return bool(y.shape[1] > 1)
    try:
        shape = as_values(y).shape
    except ValueError:  # as its rows differ in length
        return False
    return len(shape) == 2 and shape[1] > 1


def _as_matrix(Y: ArrayLike, name: str, n_rows: int | None) -> Any:
    """Return an array of any dtype, or a sparse matrix."""
    if Y is None:
        raise ValueError("This requires y to be passed, but the target y is None.")
    expected = f"{name} must be an indicator matrix, with a column for each tag"
    try:
        values = Y if is_sparse(Y := to_host(Y)) else as_values(Y)
    except ValueError:
        raise ValueError(f"{expected}, but its rows differ in length. {_BINARIZE}") from None
    if values.ndim != 2 or not values.shape[1]:
        raise ValueError(f"{expected}, but it has shape {values.shape}. {_BINARIZE}")
    if n_rows is not None and values.shape[0] != n_rows:
        raise ValueError(
            f"Found inconsistent numbers of samples: {name} has {values.shape[0]} rows, "
            f"but {n_rows} were expected."
        )
    if values.shape[1] > MAX_CLASSES:
        raise ValueError(f"{name} has {values.shape[1]:,} tags; the limit is {MAX_CLASSES:,}.")
    require_memory(values.shape[0] * values.shape[1], f"Reading {name}", "Leave out rare tags.")
    return values.tocsc() if is_sparse(values) else values


def _tag_names(Y: ArrayLike, n_tags: int, name: str) -> np.ndarray:
    if not hasattr(Y, "columns"):
        return np.arange(n_tags)
    names = list(Y.columns)
    if names == [f"column_{index}" for index in range(n_tags)]:  # which polars gives for none
        return np.arange(n_tags)
    are_numbers = all(isinstance(one, int | np.integer) for one in names)
    tags = np.array(names) if are_numbers else np.array(list(map(str, names)), dtype=object)
    positions_in(tags, tags[:0], f"The header of {name}")  # which refuses a repeated name
    return tags


def read_indicator(
    Y: ArrayLike, name: str = "Y", n_rows: int | None = None, unlabeled: Any = ()
) -> tuple[np.ndarray, IntArray]:
    """Return the (L,) names of the tags, and (n, L) cells: 0, 1, or ``NO_LABEL`` if unknown."""
    values = _as_matrix(Y, name, n_rows)
    tags = _tag_names(Y, values.shape[1], name)
    cells = np.empty(values.shape, dtype=np.int8, order="F")
    for index, tag in enumerate(tags.tolist()):
        column = to_dense(values[:, [index]])[:, 0]
        is_unknown = missing_mask(column) | unlabeled_mask(column, unlabeled)
        known = column[~is_unknown]
        if (is_other := (known != 0) & (known != 1)).any():
            rows = np.flatnonzero(~is_unknown)[is_other]
            raise ValueError(
                f"Unknown label type: {name} must hold 0, 1, or NaN for an unknown cell, but its "
                f"column {tag!r} has {first_few(column[rows])} in rows {first_few(rows)}. "
                + (_BINARIZE if isinstance(column[rows[0]], str) else "")
            )
        cells[:, index] = NO_LABEL
        cells[~is_unknown, index] = known == 1
    return tags, cells


def _in_order_of(tags: np.ndarray, given: ArrayLike, values: np.ndarray, name: str) -> Any:
    """Match the columns by name if both sides have names, and otherwise by position."""
    names = _tag_names(given, values.shape[1], name)
    have_names = not any(np.array_equal(one, np.arange(len(one))) for one in (tags, names))
    # As text, since a file's header gives numbers back so.
    wanted, names = tags.astype(str), names.astype(str)
    if have_names or (hasattr(given, "columns") and set(wanted) == set(names)):
        return values[:, positions_in(names, wanted, f"the columns of {name}")]
    if values.shape[1] != len(tags):
        raise ValueError(
            f"{name} must have a column for each of the {len(tags)} tags; got {values.shape[1]}."
        )
    return values


def read_known_tags(
    Y: ArrayLike, tags: np.ndarray, name: str, n_rows: int | None, unlabeled: Any = ()
) -> IntArray:
    """Return the cells of a second indicator matrix, whose columns then follow ``tags``."""
    return _in_order_of(tags, Y, read_indicator(Y, name, n_rows, unlabeled)[1], name)


def check_tag_proba(class_proba: ArrayLike, tags: np.ndarray, n_rows: int) -> FloatArray:
    """Return the (n, L) chances of the tags. They may come as scikit-learn's list of (n, 2)."""
    values = proba_as_floats(class_proba)
    if values.shape == (len(tags), n_rows, 2):
        values = values[:, :, 1].T
    if values.ndim != 2 or len(values) != n_rows:
        raise ValueError(
            f"class_proba must have the shape of Y, {(n_rows, len(tags))}; got {values.shape}."
        )
    if len(rows := np.flatnonzero(~((values >= 0) & (values <= 1)).all(axis=1))):
        raise ValueError(
            f"class_proba must hold probabilities, but rows {first_few(rows)} do not. Pass logits "
            "through a sigmoid first."
        )
    return _in_order_of(tags, class_proba, values, "class_proba")


def check_tag_matrices(matrices: ArrayLike, n_tags: int | None = None) -> FloatArray:
    """Return an (L, 2, 2) transition matrix for each tag. One of (2, 2) may serve ``n_tags``."""
    try:
        values = np.array(to_host(matrices), dtype=float)
    except (TypeError, ValueError):
        raise ValueError(f"The tags' matrices must be numbers; got {matrices!r:.80}.") from None
    if values.shape == (2, 2) and n_tags:
        values = np.tile(values, (n_tags, 1, 1))
    if values.shape[1:] != (2, 2) or n_tags not in (None, len(values)):
        raise ValueError(
            "Each tag needs a 2 x 2 transition matrix, which makes the shape "
            f"({n_tags or 'n_tags'}, 2, 2); got {values.shape}."
        )
    checked = [check_transition_matrix(T, f"The matrix of tag {i}") for i, T in enumerate(values)]
    return np.array(checked)


def read_verified_tags(
    verified: ArrayLike, review_proba: ArrayLike, tags: np.ndarray, cells: IntArray, unlabeled: Any
) -> VerifiedRows | None:
    """Its ``true_classes`` are (n, L). Return None if no cell was checked."""
    refuse_needless_chances(verified, review_proba)
    if verified is None:
        return None
    audit = None
    if is_audit(verified):
        audit = verified.__noisyt_answers__()
        is_same = audit.given.ndim == 2 and np.array_equal(
            read_known_tags(audit.given, tags, "the audit", len(cells)), cells
        )
        if not is_same:
            raise ValueError(
                "verified is an audit of other labels than Y. Pass the tags as they were given to "
                "it, with the columns in the order of its summary's classes."
            )
        verified = audit.verified
    answers = read_known_tags(verified, tags, "verified", len(cells), unlabeled)
    chances = check_chances(review_proba, (answers != NO_LABEL).all(axis=1))
    return VerifiedRows(answers, chances, audit) if (answers != NO_LABEL).any() else None

"""Validation of ``verified`` and ``review_proba``."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from .._labels import NO_LABEL
from .._utils.messages import first_few, warn_caller
from .._utils.typing import ArrayLike, BoolArray, FloatArray, IntArray
from .labels import as_column, encode_labels, missing_mask, recode

# What a missing value turns into in an array of text or of integers.
_BLANKS = ("", "nan", "NaN", "None", "<NA>", -1)
_HOW_TO_LEAVE_OUT = "Rows that were not checked must hold None, NaN or pd.NA."
_ENCODED_Y = "If y was encoded, as cross_val_predict does for probabilities, encode verified alike."


class AuditAnswers(NamedTuple):
    """What an audit's ``__noisyt_answers__`` returns. Arrays are (n,), and tags DataFrames."""

    given: np.ndarray  # its labels, with None for a row without one
    verified: np.ndarray  # its answers, likewise
    draws: Sequence[tuple[IntArray, FloatArray]]  # each one's reached rows, and all rows' chances
    is_asked: BoolArray


@dataclass(frozen=True)
class VerifiedRows:
    """The rows that a person checked, of which there is at least one."""

    true_classes: IntArray  # (n,): NO_LABEL for a row that was not checked
    # (n,): each row's chance of being checked. It is 1 for a row that was picked by hand.
    # None means that all were.
    chances: FloatArray | None
    audit: AuditAnswers | None = None  # if one chose the rows, in place of those chances

    @property
    def is_verified(self) -> BoolArray:
        return self.true_classes != NO_LABEL


def add_verified(
    classes: np.ndarray,
    labels: IntArray,
    verified: ArrayLike,
    review_proba: ArrayLike,
    unlabeled: ArrayLike = (),
    name: str = "y",
) -> tuple[np.ndarray, IntArray, VerifiedRows | None]:
    """Take what ``encode_labels`` returned for y, and add the classes that only ``verified`` has.

    Return the classes, the labels as indices into them, and the review unless it is empty.
    """
    refuse_needless_chances(verified, review_proba)
    if verified is None:
        return classes, labels, None
    if is_audit(verified):
        audit = verified.__noisyt_answers__()
        _check_audit(audit, classes, labels)
        classes, labels, review = add_verified(classes, labels, audit.verified, None, unlabeled)
        return classes, labels, review and replace(review, audit=audit)
    found, codes = encode_labels(
        verified, len(labels), unlabeled=[None, *unlabeled], name="verified"
    )
    chances = check_chances(review_proba, codes != NO_LABEL)
    if not len(found):
        return classes, labels, None

    _check_same_type(classes, found, name)
    is_new = ~np.isin(found, classes)
    if is_new.any():
        _refuse_markers(found, codes, is_new, name)
        is_whole = classes.dtype.kind in "iub"
        extended = np.union1d(classes, found[is_new].astype(int) if is_whole else found[is_new])
        classes, labels = extended, recode(labels, classes, extended)
    return classes, labels, VerifiedRows(recode(codes, found, classes), chances)


def is_audit(verified: ArrayLike) -> bool:
    return hasattr(verified, "__noisyt_answers__")


def refuse_needless_chances(verified: ArrayLike, review_proba: ArrayLike) -> None:
    if review_proba is None:
        return
    if verified is None:
        raise ValueError("review_proba describes the verified rows, but verified is None.")
    if is_audit(verified):
        raise ValueError("An audit knows how its rows were chosen, so review_proba must be None.")


def _check_audit(audit: AuditAnswers, classes: np.ndarray, labels: IntArray) -> None:
    if audit.given.ndim == 2:
        raise ValueError("verified is an audit of several tags a row, but y has one label a row.")
    if len(audit.given) != len(labels):
        raise ValueError(
            f"verified is an audit of {len(audit.given):,} rows, but y has {len(labels):,}. For a "
            "part of its rows, as in cross-validation, pass its answers as an array: "
            "audit.table.label.where(audit.table.verified)."
        )
    # In labels that the answers have already mended, the random rows would show no noise.
    is_labeled = (labels != NO_LABEL) & ~missing_mask(audit.given)
    rows = np.flatnonzero(is_labeled)
    if len(rows := rows[classes[labels[rows]].astype(object) != audit.given[rows].astype(object)]):
        raise ValueError(
            f"verified is an audit of other labels than y: rows {first_few(rows)} differ. Pass the "
            "labels as they were given to it, which audit.table.given_label has."
        )


def warn_if_reordered(y: ArrayLike, verified: ArrayLike) -> None:
    """Notice two pandas objects with one index in different orders, as after a sort or a merge."""
    first, second = (getattr(values, "index", None) for values in (y, verified))
    if first is None or second is None or callable(first) or callable(second):  # as a list's is
        return
    if len(first) == len(second) and not first.equals(second) and second.isin(first).all():
        warn_caller(
            "y and verified have the same index in different orders, but rows are matched by "
            "position. Pass verified.reindex(y.index), or verified.to_numpy() if that is meant."
        )


def _check_same_type(classes: np.ndarray, found: np.ndarray, name: str) -> None:
    def describe(values: np.ndarray) -> str:
        kinds = {"U": "text", "S": "bytes", "b": "booleans", "M": "dates", "m": "durations"}
        return kinds.get(values.dtype.kind, "numbers")

    kinds = describe(classes), describe(found)
    # Beside NaN, booleans turn into numbers.
    if kinds[0] != kinds[1] and kinds != ("booleans", "numbers"):
        hint = _ENCODED_Y if (name, *kinds) == ("y", "numbers", "text") else _HOW_TO_LEAVE_OUT
        raise ValueError(
            f"verified must hold true classes of the same type as {name}, but {name} holds "
            f"{kinds[0]} ({first_few(classes, 3)}) and verified holds {kinds[1]} "
            f"({first_few(found, 3)}). {hint}"
        )


def _refuse_markers(found: np.ndarray, codes: IntArray, is_new: BoolArray, name: str) -> None:
    """Refuse a new class that is far more likely to stand for "not checked"."""
    sizes = np.bincount(codes[codes != NO_LABEL])
    for value, size in zip(found[is_new].tolist(), sizes[is_new], strict=True):
        if value in _BLANKS or size > len(codes) / 2:
            raise ValueError(
                f"verified holds {value!r} in {size:,} of {len(codes):,} rows, but {name} has no "
                f"such class. {_HOW_TO_LEAVE_OUT} An array that holds them beside text needs "
                "dtype=object."
            )


def check_chances(review_proba: ArrayLike, is_verified: BoolArray) -> FloatArray | None:
    if review_proba is None:
        return None
    if isinstance(review_proba, str) and review_proba == "uniform":
        return np.full(len(is_verified), is_verified.mean())
    if np.isscalar(review_proba) or isinstance(review_proba, dict):
        raise ValueError(
            "review_proba must be None, 'uniform' or each row's chance of being drawn, as in "
            f"sample_for_review(n).proba; got {review_proba!r:.40}."
        )

    values = as_column(review_proba, "review_proba", len(is_verified))
    try:
        chances = np.where(missing_mask(values), np.nan, values).astype(float)
    except (TypeError, ValueError) as error:
        raise ValueError(f"review_proba must hold numbers alone: {error}") from None
    if len(rows := np.flatnonzero(is_verified & (chances == 0))):
        raise ValueError(
            f"Rows {first_few(rows)} are verified, but their chance in review_proba is 0. A row "
            "that was picked by hand has the chance 1."
        )
    if len(rows := np.flatnonzero(~((chances > 0) & (chances <= 1)))):
        raise ValueError(
            f"review_proba must hold a chance in (0, 1] for every row, drawn or not, but rows "
            f"{first_few(rows)} have {first_few(chances[rows])}. Leave it None if all verified "
            "rows were picked by hand."
        )
    return chances

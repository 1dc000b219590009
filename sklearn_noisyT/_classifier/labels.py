"""The classifier's labels, with verified classes in their place, and the classes' weights."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np
from sklearn.pipeline import Pipeline

from .._estimate.training_set import FitParams
from .._inputs.labels import (
    as_column,
    check_class_count,
    encode_labels,
    unlabeled_mask,
    warn_of_column_vector,
)
from .._inputs.matrices import check_class_proba
from .._inputs.verified import VerifiedRows, add_verified, warn_if_reordered
from .._labels import NO_LABEL
from .._utils.messages import first_few
from .._utils.typing import ArrayLike, BoolArray, FloatArray, IntArray

_EM_STEPS = 200
_MIN_SHARE_OF_LABEL = 0.02  # which bounds the weight of a class that seems to be all noise


def unlabeled_markers(classifier: object) -> ArrayLike:
    """Return the values that mean "no label" to a classifier, which may end a Pipeline."""
    if isinstance(classifier, Pipeline):
        return unlabeled_markers(classifier[-1])
    markers = getattr(getattr(classifier, "transition", None), "unlabeled", None)
    return () if markers is None else markers


@dataclass(frozen=True)
class TrainingLabels:
    classes: np.ndarray
    given: IntArray  # (n,): from which the noise is estimated, or NO_LABEL
    labels: IntArray  # (n,): on which the backbone trains
    is_known: BoolArray  # (n,): otherwise the row has no weight in training, and the label 0
    review: VerifiedRows | None

    @classmethod
    def read(
        cls, y: ArrayLike, n_rows: int, params: FitParams, unlabeled: ArrayLike
    ) -> "TrainingLabels":
        """``unlabeled`` has the transition estimator's markers. A verified row needs no label."""
        is_marked = unlabeled_mask(as_column(y, "y", n_rows), unlabeled) if y is not None else False
        classes, given = encode_labels(y, n_rows, unlabeled=[None, *unlabeled])
        warn_of_column_vector(y)
        check_class_count(classes, given)
        classes, given, review = add_verified(
            classes, given, params.verified, params.review_proba, unlabeled
        )
        warn_if_reordered(y, params.verified)
        labels = given
        if review is not None:
            labels = np.where(review.is_verified, review.true_classes, given)
        is_known = labels != NO_LABEL
        if len(rows := np.flatnonzero(~is_known & np.logical_not(is_marked))):
            raise ValueError(
                f"y contains missing values in rows that are not verified: {first_few(rows)}. "
                "Drop those rows, or keep them without a label by passing "
                "transition=HOCTransitionEstimator(unlabeled=[None])."
            )
        return cls(classes, given, np.maximum(labels, 0), is_known, review)

    @property
    def is_verified(self) -> BoolArray | None:
        return None if self.review is None else self.review.is_verified

    @property
    def verified_rows(self) -> BoolArray | None:
        return self.is_verified

    @property
    def n_verified(self) -> int:
        return 0 if self.verified_rows is None else int(self.verified_rows.sum())

    def check_class_proba(self, class_proba: ArrayLike) -> FloatArray:
        return check_class_proba(class_proba, self.classes, len(self.labels), self.given)

    @property
    def has_unlabeled(self) -> bool:
        return bool((self.given == NO_LABEL).any())

    @property
    def new_classes(self) -> np.ndarray:
        """The classes that only verified rows have."""
        return np.delete(self.classes, self.given[self.given != NO_LABEL])

    def given_values(self) -> np.ndarray:
        """Return y for a transition estimator, with None for a row without a label."""
        values = self.classes[self.given]
        if self.has_unlabeled:
            values = values.astype(object)
            values[self.given == NO_LABEL] = None
        return values


@contextmanager
def naming_new_classes(targets: TrainingLabels) -> Iterator[None]:
    """Explain an error about a noise model that was made for the classes of y alone."""
    try:
        yield
    except ValueError as error:
        if not len(targets.new_classes):
            raise
        raise ValueError(
            f"verified adds the classes {first_few(targets.new_classes)} to those of y, so "
            f"transition must have them too. {error}"
        ) from error


def balanced_class_weights(
    targets: TrainingLabels, sample_weight: FloatArray, transition: FloatArray
) -> FloatArray:
    """Return 1 / p, for the class shares p under which the labels' shares are likeliest.

    EM solves ``p T = label shares`` with no share below 0, which T's inverse would not ensure.
    Verified rows count for their own classes.
    """
    weights = sample_weight / sample_weight.sum()
    known_weights = weights * (0 if targets.is_verified is None else targets.is_verified)
    known_shares = np.bincount(targets.labels, known_weights, len(transition))
    label_shares = np.bincount(targets.labels, weights - known_weights, len(transition))
    shares = np.full(len(transition), 1 / len(transition))
    for _ in range(_EM_STEPS):
        shares *= transition @ (label_shares / (shares @ transition + 1e-12))
        shares += known_shares
    return 1 / np.maximum(shares, _MIN_SHARE_OF_LABEL * label_shares + 1e-12)

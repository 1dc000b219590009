"""The classifier's labels: as they were given, and with the verified classes in their place."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np

from .._utils.messages import first_few
from .._utils.typing import ArrayLike, BoolArray, IntArray
from .._utils.validation.labels import (
    NO_LABEL,
    check_class_count,
    encode_labels,
    warn_of_column_vector,
)
from .._utils.validation.verified import Review, add_verified, warn_if_reordered


@dataclass(frozen=True)
class TrainingLabels:
    classes: np.ndarray
    given: IntArray  # (n,): from which the noise is estimated; only a verified row may have none
    labels: IntArray  # (n,): on which the backbone trains
    review: Review | None

    @classmethod
    def read(
        cls, y: ArrayLike, n_rows: int, verified: ArrayLike, review_proba: ArrayLike
    ) -> "TrainingLabels":
        classes, given = encode_labels(y, n_rows, unlabeled=None if verified is None else [None])
        warn_of_column_vector(y)
        check_class_count(classes, given)
        classes, given, review = add_verified(classes, given, verified, review_proba)
        warn_if_reordered(y, verified)
        labels = given
        if review is not None:
            labels = np.where(review.is_verified, review.true_classes, given)
        if len(rows := np.flatnonzero(labels == NO_LABEL)):
            raise ValueError(
                f"y contains missing values in rows that are not verified: {first_few(rows)}. "
                "Drop those rows."
            )
        return cls(classes, given, labels, review)

    @property
    def is_verified(self) -> BoolArray | None:
        return None if self.review is None else self.review.is_verified

    @property
    def n_verified(self) -> int:
        return 0 if self.review is None else int(self.review.is_verified.sum())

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

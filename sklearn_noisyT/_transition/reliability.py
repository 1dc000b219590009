"""Deciding whether a fit has to warn that its estimate is unreliable."""

import numpy as np

from .._estimate.training_set import FitResult
from .._model.diagnostics import looks_memorized, unreliability_message
from .._utils.typing import FloatArray

FALSE_CHANCES = (
    "The estimate is unreliable. The verified rows can't have been drawn with the chances in "
    "review_proba: they are too many, too near the top of the list, or only the corrections. So "
    "all were taken as picked by hand, and the range has no guarantee. Record the drawn rows whose "
    "labels were right too, and give each row that was picked by hand the chance 1."
)
_HIDDEN_ERRORS = (
    "The estimate is unreliable. The verified rows show errors that the features and labels do "
    "not, but rows that were picked by hand can't tell how many more there are. Check the rows of "
    "sample_for_review, or pass review_proba='uniform' if these were drawn at random."
)


def find_doubts(
    result: FitResult, transition: FloatArray, classes: np.ndarray, may_be_memorized: bool
) -> str | None:
    """Return a warning's text, or None. ``may_be_memorized`` has ``class_proba`` tested."""
    estimate, rows, order = result.estimate, result.data.rows, result.data.order
    labels = order.representative_labels
    class_sizes = np.bincount(labels, minlength=len(classes))
    if (verification := estimate.verification) is not None:
        if verification.has_false_chances:
            return FALSE_CHANCES
        if verification.rows.has_guarantee:
            return None  # as the range and the standard errors tell all that is unknown
        if verification.has_hidden_errors:
            return _HIDDEN_ERRORS
        # What the verified rows have shown is no reason for doubt.
        estimate = verification.uncorrected
        is_new = class_sizes[:, None] == 0
        transition = np.where(
            is_new, np.eye(len(classes)), verification.correction["uncorrected_transition"]
        )
        true_classes = verification.rows.true_classes[verification.rows.is_verified]
        class_sizes = np.maximum(class_sizes, np.bincount(true_classes, minlength=len(classes)))

    is_memorized = False
    if may_be_memorized:
        predicted = rows.class_probas[-1].argmax(axis=1)[order.indices[: len(labels)]]
        is_memorized = looks_memorized(predicted, labels, estimate.agreement)
    posterior = estimate.posterior[: len(labels)]
    return unreliability_message(
        transition, classes, labels, estimate.signal, posterior, is_memorized, class_sizes
    )

"""A model's accuracy on the true classes, from the posterior of a noisy test set."""

import numpy as np

from .._estimate.training_set import FitParams
from .._inputs.labels import NO_LABEL, encode_labels, recode_known
from .._utils.typing import ArrayLike, FloatArray, IntArray, RandomState
from .hoc import HOCTransitionEstimator


def accuracy_with_range(
    y_pred: ArrayLike,
    X: ArrayLike,
    y: ArrayLike,
    params: FitParams,
    random_state: RandomState,
) -> tuple[float, tuple[float, float]]:
    """Return the mean posterior of the predicted classes, and its range.

    The predictions join the class scores. Otherwise a model that is better than those scores would
    be marked down wherever it differs from them.
    """
    label_classes, labels = encode_labels(y)
    found, codes = encode_labels(y_pred, len(labels), name="y_pred")
    encode_labels([*label_classes, *found], name="y with y_pred")  # which must be of one type

    estimator = HOCTransitionEstimator(random_state=random_state)
    class_proba = _as_probabilities(recode_known(codes, found, label_classes), len(label_classes))
    result = estimator._fit(X, y, params._replace(class_proba=class_proba))
    estimate, order = result.estimate, result.data.order
    predicted = recode_known(codes, found, estimator.classes_)[order.indices]
    accuracy = float(estimate.posterior.chance_of(predicted).mean())

    low, high = 0.0, 1.0
    if estimate.verification is not None:
        least_right, most_right = estimate.verification.rows.count_range(predicted)
        low, high = least_right / len(labels), most_right / len(labels)
    if estimate.verification is None or not estimate.verification.rows.has_guarantee:
        # Each label that is wrong beyond the estimate, or right, moves the accuracy by one row.
        rate, (least_noise, most_noise) = estimator.noise_rate_, estimator.noise_rate_range_
        margin = max(rate - least_noise, most_noise - rate)
        low, high = max(low, accuracy - margin), min(high, accuracy + margin)
    return accuracy, (min(low, accuracy), max(high, accuracy))


def _as_probabilities(predicted: IntArray, n_classes: int) -> FloatArray:
    """Return one-hot rows, and an even one for a class that no label has."""
    proba = np.eye(n_classes + 1, n_classes, dtype=np.float32)
    proba[NO_LABEL] = 1 / n_classes
    return proba[predicted]

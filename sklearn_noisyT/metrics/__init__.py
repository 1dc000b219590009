"""Measuring transition matrices, class shares and classifiers when the labels are noisy."""

from typing import Any

import numpy as np
from sklearn.pipeline import Pipeline
from sklearn.utils.metadata_routing import MetadataRequest

from .._classifier.labels import unlabeled_markers
from .._inputs.labels import as_column, check_sample_weight, encode_labels, positions_in
from .._inputs.matrices import check_transition_matrix, matrix_labels, matrix_positions
from .._labels import NO_LABEL
from .._labels.matrices import invert_transition, transition_from_counts
from .._stored import FORMAT_VERSIONS, check_format_version
from ._estimates import (
    estimate_accuracy,
    estimate_class_shares,
    estimate_score,
    estimate_transition_matrix,
)

__all__ = [
    "corrected_accuracy",
    "corrected_log_loss",
    "estimate_accuracy",
    "estimate_class_shares",
    "estimate_score",
    "estimate_transition_matrix",
    "realised_transition_matrix",
    "transition_matrix_error",
]


def realised_transition_matrix(y_true: Any, y_noisy: Any, *, labels: Any = None) -> np.ndarray:
    """Return the share of each true class that got each label.

    Parameters
    ----------
    y_true, y_noisy : array-like of shape (n_samples,)
        The true and the given labels.
    labels : array-like of shape (n_classes,), default=None
        The order of the rows and columns. By default, all labels that occur, sorted.

    Returns
    -------
    ndarray of shape (n_classes, n_classes)
        Rows sum to 1. A class without a true row gets a row of the identity.

    Examples
    --------
    >>> realised_transition_matrix(["a", "a", "b"], ["a", "b", "b"])
    array([[0.5, 0.5],
           [0. , 1. ]])
    """
    true_classes, true = encode_labels(y_true, name="y_true")
    given_classes, given = encode_labels(y_noisy, len(true), name="y_noisy")
    if labels is None:
        labels = encode_labels([*true_classes, *given_classes], name="y_true with y_noisy")[0]
    labels = as_column(labels, "labels")
    counts = np.zeros((len(labels), len(labels)))
    rows = positions_in(labels, true_classes, "labels")[true]
    np.add.at(counts, (rows, positions_in(labels, given_classes, "labels")[given]), 1)
    return transition_from_counts(counts)


def transition_matrix_error(T_true: Any, T_estimated: Any) -> float:
    """Return the mean L1 distance between the rows of two transition matrices.

    Parameters
    ----------
    T_true, T_estimated : array-like of shape (n_classes, n_classes)
        Matrices whose rows sum to 1.

    Returns
    -------
    float
        From 0, for equal matrices, to 2.

    Examples
    --------
    >>> transition_matrix_error([[1, 0], [0, 1]], [[0.75, 0.25], [0, 1]])
    0.25
    """
    true = check_transition_matrix(T_true, "T_true")
    estimated = check_transition_matrix(T_estimated, "T_estimated")
    if true.shape != estimated.shape:
        raise ValueError(f"The matrices differ in shape: {true.shape} and {estimated.shape}.")
    return float(np.abs(true - estimated).sum(axis=1).mean())


def corrected_accuracy(transition: Any, *, labels: Any = None) -> "CorrectedScorer":
    """Make a scorer that estimates the accuracy on the true labels from noisy ones.

    It is unbiased if the noise is class-conditional with this matrix. Give every candidate the
    same one. Being an estimate, the score can fall outside [0, 1].

    Use it to rank models, and not to report an accuracy. Real noise depends on the features, and in
    seven of seven trials on real embeddings the score was 2.5 to 8.4 points too high.
    :func:`estimate_accuracy` gives a figure with a range.

    Parameters
    ----------
    transition : fitted transition estimator, or array-like of shape (n_classes, n_classes)
        The noise in the labels that will be scored against.
    labels : array-like of shape (n_classes,), default=None
        The class of each row and column of an array. By default, the sorted classes that the
        classifier and the scored labels have between them.

    Returns
    -------
    CorrectedScorer
        For ``scoring=`` in a grid search or a cross-validation.

    Examples
    --------
    >>> from sklearn.dummy import DummyClassifier
    >>> X, y = [[0]] * 10, ["cat"] * 7 + ["dog"] * 3  # all are cats, and 30% were mislabelled
    >>> scorer = corrected_accuracy([[0.7, 0.3], [0, 1]])
    >>> round(scorer(DummyClassifier().fit(X, y), X, y), 3)
    1.0
    """
    return CorrectedScorer("accuracy", transition, labels)


def corrected_log_loss(transition: Any, *, labels: Any = None) -> "CorrectedScorer":
    """Make a scorer that estimates the negated log loss on the true labels from noisy ones.

    Greater is better, as with ``"neg_log_loss"``. Probabilities count as at least 1e-6. See
    :func:`corrected_accuracy` for the conditions.

    Parameters
    ----------
    transition : fitted transition estimator, or array-like of shape (n_classes, n_classes)
        The noise in the labels that will be scored against.
    labels : array-like of shape (n_classes,), default=None
        The class of each row and column of an array.

    Returns
    -------
    CorrectedScorer
        For ``scoring=`` in a grid search or a cross-validation.
    """
    return CorrectedScorer("log_loss", transition, labels)


class CorrectedScorer:
    """What :func:`corrected_accuracy` and :func:`corrected_log_loss` return."""

    def __init__(self, measure: str, transition: Any, labels: Any) -> None:
        if isinstance(transition, Pipeline):
            transition = transition[-1]
        if hasattr(transition, "fit"):
            if not hasattr(transition, "transition_matrix_"):
                raise ValueError(
                    f"The {type(transition).__name__} has no transition_matrix_. Fit it first, so "
                    "that all candidates are scored against one matrix."
                )
            transition, labels = transition.transition_matrix_, transition.classes_
        T, labels = check_transition_matrix(transition), matrix_labels(transition, labels)
        if np.linalg.cond(T) > 1e6:
            raise ValueError("The transition matrix is singular, so no score can be corrected.")
        self._measure, self._inverse = measure, invert_transition(T)
        self._labels = None if labels is None else as_column(labels, "labels", len(T))
        self._format_version = FORMAT_VERSIONS["scorer"]

    def __setstate__(self, state: dict[str, Any]) -> None:
        check_format_version("scorer", state["_format_version"], "This scorer")
        self.__dict__.update(state)

    def __repr__(self) -> str:
        return f"corrected_{self._measure}(<{len(self._inverse)} classes>)"

    def __call__(self, estimator: Any, X: Any, y: Any, sample_weight: Any = None) -> float:
        given_classes, given = encode_labels(y, unlabeled=unlabeled_markers(estimator))
        weights = check_sample_weight(sample_weight, len(given)) * (given != NO_LABEL)
        classes = encode_labels([*estimator.classes_, *given_classes], name="y with classes_")[0]
        places = matrix_positions(len(self._inverse), self._labels, classes)
        # An unbiased guess at the one-hot true class is the label's row of the inverse.
        given = places[positions_in(classes, given_classes, "classes")][given]
        if self._measure == "accuracy":
            found, predicted = encode_labels(estimator.predict(X), len(given))
            scores = self._inverse[
                given, places[positions_in(classes, found, "classes_")][predicted]
            ]
        else:
            known = places[positions_in(classes, np.asarray(estimator.classes_), "classes")]
            proba = np.zeros((len(given), len(self._inverse)))
            proba[:, known] = estimator.predict_proba(X)
            scores = (self._inverse[given] * np.log(np.maximum(proba, 1e-6))).sum(axis=1)
        return float(np.average(scores, weights=weights))

    def _accept_sample_weight(self) -> bool:
        # scikit-learn asks this of each scorer in a dict of several.
        return True

    def get_metadata_routing(self) -> MetadataRequest:
        """Ask for ``sample_weight`` where metadata is routed.

        Returns
        -------
        MetadataRequest
            The request.
        """
        request = MetadataRequest(owner=repr(self))
        request.score.add_request(param="sample_weight", alias=True)
        return request

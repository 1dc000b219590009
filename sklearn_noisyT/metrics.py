"""Measuring transition matrices, and scoring classifiers when the labels are noisy."""

from typing import Any

import numpy as np

from ._algebra import matrix_from_counts
from ._checks.labels import as_column, encode_labels, positions_in
from ._checks.matrices import check_transition_matrix

__all__ = ["realised_transition_matrix", "transition_matrix_error"]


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
    return matrix_from_counts(counts)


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

"""Corrupting labels in known ways, for experiments and tests."""

from typing import Any

import numpy as np
import scipy.sparse as sp
from scipy.stats import truncnorm

from ._inputs.features import check_features
from ._inputs.labels import as_column, encode_labels
from ._inputs.matrices import check_transition_matrix, matrix_labels, matrix_positions
from ._inputs.parameters import check_flag, check_number, make_rng
from ._inputs.tags import read_indicator
from ._labels import NO_LABEL
from ._utils.algebra import softmax
from ._utils.blocks import row_blocks

__all__ = [
    "flip_by_matrix",
    "flip_instance_dependent",
    "flip_pairs",
    "flip_symmetric",
    "flip_tags",
    "pair_flip_matrix",
    "symmetric_matrix",
]


def symmetric_matrix(n_classes: int, rate: float) -> np.ndarray:
    """Return the matrix in which a wrong label is any other class, equally likely.

    Parameters
    ----------
    n_classes : int
        At least 2.
    rate : float
        The share of wrong labels.

    Returns
    -------
    ndarray of shape (n_classes, n_classes)
        The transition matrix.
    """
    identity = _identity(n_classes, rate)
    return (1 - rate) * identity + rate * (1 - identity) / (n_classes - 1)


def pair_flip_matrix(n_classes: int, rate: float) -> np.ndarray:
    """Return the matrix in which a wrong label is the next class, or the first after the last.

    Parameters
    ----------
    n_classes : int
        At least 2.
    rate : float
        The share of wrong labels.

    Returns
    -------
    ndarray of shape (n_classes, n_classes)
        The transition matrix.
    """
    identity = _identity(n_classes, rate)
    return (1 - rate) * identity + rate * np.roll(identity, 1, axis=1)


def flip_symmetric(y: Any, rate: float, *, random_state: Any = None) -> np.ndarray:
    """Corrupt labels by :func:`symmetric_matrix`.

    Parameters
    ----------
    y : array-like of shape (n_samples,)
        The true labels.
    rate : float
        The chance that a label changes.
    random_state : int, Generator or RandomState, default=None
        Seeds the flips.

    Returns
    -------
    ndarray of shape (n_samples,)
        The noisy labels.
    """
    matrix = symmetric_matrix(len(encode_labels(y)[0]), rate)
    return flip_by_matrix(y, matrix, random_state=random_state)


def flip_pairs(y: Any, rate: float, *, random_state: Any = None) -> np.ndarray:
    """Corrupt labels by :func:`pair_flip_matrix`, in the sorted order of the classes.

    Parameters
    ----------
    y : array-like of shape (n_samples,)
        The true labels.
    rate : float
        The chance that a label changes.
    random_state : int, Generator or RandomState, default=None
        Seeds the flips.

    Returns
    -------
    ndarray of shape (n_samples,)
        The noisy labels.

    Examples
    --------
    >>> flip_pairs(["a", "b", "c"], 1.0).tolist()
    ['b', 'c', 'a']
    """
    matrix = pair_flip_matrix(len(encode_labels(y)[0]), rate)
    return flip_by_matrix(y, matrix, random_state=random_state)


def flip_by_matrix(
    y: Any, matrix: Any, *, labels: Any = None, random_state: Any = None
) -> np.ndarray:
    """Draw each label from its true class's row of a transition matrix.

    Parameters
    ----------
    y : array-like of shape (n_samples,)
        The true labels.
    matrix : array-like of shape (n_classes, n_classes)
        ``[i, j]`` is P(given label j | true class i).
    labels : array-like of shape (n_classes,), default=None
        The class of each row and column. By default, the sorted classes of y.
    random_state : int, Generator or RandomState, default=None
        Seeds the flips.

    Returns
    -------
    ndarray of shape (n_samples,)
        The noisy labels.
    """
    classes, codes = encode_labels(y)
    T, labels = check_transition_matrix(matrix), matrix_labels(matrix, labels)
    codes = matrix_positions(len(T), labels, classes)[codes]
    if labels is not None:
        classes = np.array(as_column(labels, "labels").tolist())
    rng = make_rng(random_state)
    drawn = [_draw(T[codes[block]], rng) for block in row_blocks(len(codes), len(T))]
    return classes[np.concatenate(drawn)]


def flip_instance_dependent(
    X: Any,
    y: Any,
    rate: float,
    *,
    per_class: bool = False,
    cap: float | None = 0.9,
    return_distributions: bool = False,
    random_state: Any = None,
) -> Any:
    """Corrupt labels towards classes that a random projection of the features picks.

    Each row's flip rate is drawn from a normal distribution around ``rate``, with a standard
    deviation of 0.1, truncated to [0, 1]. It is spread over the other classes by
    ``softmax(x @ W)`` for a standard normal W, so the scale of X sets how concentrated flips are.

    Parameters
    ----------
    X : array-like of shape (n_samples, ...)
        The features. Images are flattened; the papers scale pixels to [0, 1].
    y : array-like of shape (n_samples,)
        The true labels.
    rate : float
        The typical flip rate. Truncation raises the mean of rates below about 0.2.
    per_class : bool, default=False
        Draw one W for each true class, as the manifold paper does, rather than one for all, as the
        HOC paper does.
    cap : float or None, default=0.9
        No wrong label is likelier than ``cap`` times the right one; the excess goes to the other
        wrong labels. A row's flip rate is lowered where even that can't hold the cap, as above 47%
        for two classes. The manifold paper has no cap: None.
    return_distributions : bool, default=False
        Whether to return each row's distribution of labels too.
    random_state : int, Generator or RandomState, default=None
        Seeds the projection and the flips.

    Returns
    -------
    y_noisy : ndarray of shape (n_samples,)
        The noisy labels.
    distributions : ndarray of shape (n_samples, n_classes)
        If asked for: the row of T(x) for the true class, in the sorted order of the classes.
    """
    X = check_features(X, nd=True)
    X = X if sp.issparse(X) else X.reshape(len(X), -1)
    classes, codes = encode_labels(y, X.shape[0])
    n_classes = len(_identity(len(classes), rate))
    check_number(cap, "cap", 0, 1, above=True, optional=True)
    check_flag(per_class, "per_class")
    check_flag(return_distributions, "return_distributions")
    highest = 1.0 if cap is None else cap * (n_classes - 1) / (1 + cap * (n_classes - 1))
    if rate > highest:
        raise ValueError(
            f"With {n_classes} classes, cap={cap} can't hold above a rate of {highest:.3f}. "
            "Lower the rate, or pass cap=None."
        )

    rng = make_rng(random_state)
    rates = truncnorm(-rate / 0.1, (1 - rate) / 0.1, rate, 0.1).rvs(len(codes), random_state=rng)
    rates = np.minimum(rates, highest)[:, None]
    logits = np.empty((len(codes), n_classes))
    groups = codes if per_class else np.zeros_like(codes)
    for group in np.unique(groups):
        members = np.flatnonzero(groups == group)
        projection = rng.standard_normal((X.shape[1], n_classes))
        for block in row_blocks(len(members), X.shape[1]):
            logits[members[block]] = X[members[block]] @ projection
    own = np.arange(n_classes) == codes[:, None]
    distributions = rates * softmax(np.where(own, -np.inf, logits))
    if cap is not None:
        distributions = _cap(distributions, np.where(own, 0, cap * (1 - rates)))
    distributions = np.where(own, 1 - rates, distributions)
    noisy = classes[_draw(distributions, rng)]
    return (noisy, distributions) if return_distributions else noisy


def flip_tags(Y: Any, missing: Any = 0.0, spurious: Any = 0.0, *, random_state: Any = None) -> Any:
    """Drop and add tags, each cell by itself.

    Parameters
    ----------
    Y : array-like, sparse matrix or DataFrame of shape (n_samples, n_tags)
        The true tags, as an indicator matrix.
    missing : float or array-like of shape (n_tags,), default=0.0
        The chance that a true tag is dropped.
    spurious : float or array-like of shape (n_tags,), default=0.0
        The chance that a row gets a tag that it truly lacks.
    random_state : int, Generator or RandomState, default=None
        Seeds the flips.

    Returns
    -------
    ndarray, sparse matrix or DataFrame of shape (n_samples, n_tags)
        The noisy tags, sparse or a pandas DataFrame if Y is. An unknown cell stays NaN.

    Examples
    --------
    >>> flip_tags([[1, 1], [0, 1]], missing=[0, 1], spurious=[1, 0]).tolist()
    [[1, 0], [1, 0]]
    """
    cells, rng = read_indicator(Y)[1], make_rng(random_state)
    rates = {"missing": missing, "spurious": spurious}
    for name, values in rates.items():
        if np.shape(values) not in ((), cells.shape[1:]):
            raise ValueError(f"{name} must be one rate, or one for each of {cells.shape[1]} tags.")
        for rate in np.ravel(values).tolist():
            check_number(rate, name, 0, 1)

    is_unknown = cells == NO_LABEL
    for block in row_blocks(*cells.shape):
        chances = np.where(cells[block] == 1, missing, spurious)
        cells[block] ^= rng.random(chances.shape) < chances
    noisy = np.where(is_unknown, np.nan, cells) if is_unknown.any() else cells.astype(int)
    if sp.issparse(Y):
        return type(Y)(noisy)
    return type(Y)(noisy, index=Y.index, columns=Y.columns) if hasattr(Y, "iloc") else noisy


def _identity(n_classes: int, rate: float) -> np.ndarray:
    check_number(n_classes, "The number of classes", 2, integer=True)
    check_number(rate, "rate", 0, 1)
    return np.eye(n_classes)


def _cap(flips: np.ndarray, limits: np.ndarray) -> np.ndarray:
    """Cut flips to their limits, and share out the excess by the room that is left."""
    capped = np.minimum(flips, limits)
    room = limits - capped
    excess = (flips - capped).sum(axis=1, keepdims=True)
    return capped + room * excess / np.maximum(room.sum(axis=1, keepdims=True), 1e-12)


def _draw(distributions: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    cumulative = distributions.cumsum(axis=1)
    return (cumulative <= rng.random((len(cumulative), 1)) * cumulative[:, -1:]).sum(axis=1)

"""Estimates of figures about the true classes, from noisy labels and a few checked rows."""

from collections.abc import Callable
from typing import Any

import numpy as np
from sklearn.metrics import accuracy_score
from sklearn.utils import Bunch

from .._inputs.labels import encode_ids, recode
from .._labels.matrices import transition_from_counts
from .._model.measuring.matrix import transition_range
from .._model.measuring.measurement import Estimated, Measurement
from .._model.measuring.scores import estimate_scores
from .._model.measuring.shares import class_shares
from .._utils.execution import execution_context
from .._utils.messages import warn_caller
from .._utils.typing import ArrayLike, IntArray, RandomState
from ..exceptions import UnreliableEstimateWarning
from ._fitting import Judged, measure
from ._functions import as_metric, check_signature

_NO_GUARANTEE = (
    "No checked rows were drawn at random, so this is a plausible range, and no guarantee. For a "
    "confidence interval, check a random sample, and pass verified and review_proba."
)


def estimate_class_shares(
    X: ArrayLike,
    y: ArrayLike,
    *,
    by: ArrayLike = None,
    verified: ArrayLike = None,
    review_proba: ArrayLike = None,
    random_state: RandomState = None,
) -> Bunch:
    """Estimate the true share of each class among some rows, such as a true pass rate.

    :doc:`The manual </judges>` has the conditions under which the intervals hold.

    Parameters
    ----------
    X : array-like of shape (n_samples, n_features) or (n_samples,), or None
        Anything that tells of the rows' classes or of the labels' errors, such as embeddings or the
        judge's confidence.
    y : array-like of shape (n_samples,) or (n_samples, n_judges)
        The noisy labels, with None or NaN for a row without one. With several judges, the verified
        rows show how far to trust each.
    by : array-like of shape (n_samples,), default=None
        Each row's group, such as its model, month or country. All categories of a pandas
        categorical are groups, also those without a row. All groups share what the answers show
        about the judge, which steadies the estimate of a group with few checked rows.
    verified : array-like of shape (n_samples,) or Audit, default=None
        The true class of each row that a person has :doc:`checked </verified>`, and None, NaN or
        pd.NA for the others, or an :class:`~sklearn_noisyT.Audit` of y.
    review_proba : array-like of shape (n_samples,) or "uniform", default=None
        How those rows were chosen, as in :meth:`sklearn_noisyT.HOCTransitionEstimator.fit`. None
        means that they were picked by hand, unless an audit chose them.
    random_state : int, Generator or RandomState, default=None
        This seeds the fit.

    Returns
    -------
    :class:`~sklearn.utils.Bunch`
        classes : ndarray of shape (n_classes,)
            The sorted classes of y and of ``verified``.
        groups : ndarray of shape (n_groups,)
            Only with ``by``: its sorted values. The next two then have a first axis for them.
        shares : ndarray of shape (n_classes,)
            The estimates, which sum to 1.
        shares_range : ndarray of shape (n_classes, 2)
            A 95% confidence interval for each.
        has_guarantee : bool
            False if no verified row was drawn at random. The ranges are then only plausible, and
            there is a warning.

    Examples
    --------
    >>> y = ["pass"] * 800 + ["fail"] * 200
    >>> verified = np.full(1000, None)
    >>> verified[::10] = ["pass"] * 60 + ["fail"] * 40  # as if these 100 rows had been drawn
    >>> found = estimate_class_shares(None, y, verified=verified, review_proba="uniform")
    >>> found.classes.tolist(), found.shares.round(1).tolist()
    (['fail', 'pass'], [0.4, 0.6])
    """
    judged = Judged.read(y, verified, review_proba)
    names, groups = (None, None) if by is None else _read_groups(by, len(judged.labels))
    measurement = measure(X, judged, random_state, groups)
    found = Bunch(classes=judged.classes, has_guarantee=_warn_unless_guaranteed(measurement))
    with execution_context(None):
        if names is None or groups is None:
            shares = class_shares(measurement, np.zeros_like(judged.labels), 1)
            return Bunch(**found, shares=shares.value[0], shares_range=shares.range[0])
        shares = class_shares(measurement, groups, len(names))
    return Bunch(**found, groups=names, shares=shares.value, shares_range=shares.range)


def estimate_score(
    metric: Callable[..., Any],
    y_pred: ArrayLike,
    X: ArrayLike,
    y: ArrayLike,
    *,
    baseline: ArrayLike = None,
    verified: ArrayLike = None,
    review_proba: ArrayLike = None,
    random_state: RandomState = None,
) -> Bunch:
    """Estimate a model's score on the true classes of a test set whose labels are noisy.

    Parameters
    ----------
    metric : callable
        ``metric(y_true, y_pred, sample_weight=...)``, which returns one number, as scikit-learn's
        precision, recall, F1 and balanced accuracy do. Set its options with
        :func:`functools.partial`. It must be a smooth function of the confusion matrix, so a metric
        of probabilities or a median is refused.
    y_pred : array-like of shape (n_samples,)
        The classes that the model predicts. It must not have been trained on these rows.
    X : array-like of shape (n_samples, n_features) or (n_samples,), or None
        As in :func:`estimate_class_shares`, like the next three.
    y : array-like of shape (n_samples,) or (n_samples, n_judges)
        The noisy labels.
    baseline : array-like of shape (n_samples,), default=None
        Another model's predictions for the same rows.
    verified : array-like of shape (n_samples,) or Audit, default=None
        The true classes of the rows that a person has checked.
    review_proba : array-like of shape (n_samples,) or "uniform", default=None
        How those rows were chosen.
    random_state : int, Generator or RandomState, default=None
        This seeds the fit.

    Returns
    -------
    :class:`~sklearn.utils.Bunch`
        score : float
            The estimate of ``metric(true classes, y_pred)`` on these rows.
        score_range : tuple of two floats
            A 95% confidence interval for it.
        difference, difference_range : float, and tuple of two floats
            Only with ``baseline``: the same for the score of ``y_pred`` less that of ``baseline``.
        has_guarantee : bool
            False if no verified row was drawn at random. The ranges are then only plausible, and
            there is a warning.

    Examples
    --------
    >>> from sklearn.metrics import recall_score
    >>> y = np.repeat([1, 0], 500)
    >>> verified = np.full(1000, np.nan)
    >>> verified[::5] = np.repeat([1, 0], [125, 75])  # as if these 200 rows had been drawn
    >>> found = estimate_score(recall_score, y, None, y, verified=verified, review_proba="uniform")
    >>> round(found.score, 1)  # the labels' own sensitivity
    0.8
    """
    found, measurement = _score(
        metric, y_pred, X, y, baseline, verified, review_proba, random_state
    )
    return Bunch(**found, has_guarantee=_warn_unless_guaranteed(measurement))


def estimate_accuracy(
    y_pred: ArrayLike,
    X: ArrayLike,
    y: ArrayLike,
    *,
    verified: ArrayLike = None,
    review_proba: ArrayLike = None,
    random_state: RandomState = None,
) -> Bunch:
    """Estimate a model's accuracy on the true classes.

    To compare two models, use :func:`estimate_score`.

    Parameters
    ----------
    y_pred : array-like of shape (n_samples,)
        The classes that the model predicts. It must not have been trained on these rows.
    X : array-like of shape (n_samples, n_features) or (n_samples,), or None
        As in :func:`estimate_class_shares`, like the next three.
    y : array-like of shape (n_samples,) or (n_samples, n_judges)
        The noisy labels.
    verified : array-like of shape (n_samples,) or Audit, default=None
        The true classes of the rows that a person has checked.
    review_proba : array-like of shape (n_samples,) or "uniform", default=None
        How those rows were chosen.
    random_state : int, Generator or RandomState, default=None
        This seeds the fit.

    Returns
    -------
    :class:`~sklearn.utils.Bunch`
        ``accuracy`` is the estimated share of these rows that the model gets right. If
        ``has_guarantee``, ``accuracy_range`` is a 95% confidence interval for it. Otherwise that is
        a plausible range, which misses the errors that the model and the labels share. Without
        verified rows or proven noise, ``accuracy`` is the plain agreement with the labels.

    Examples
    --------
    >>> from sklearn.datasets import load_digits
    >>> from sklearn_noisyT import noise
    >>> X, y = load_digits(return_X_y=True)
    >>> noisy = noise.flip_pairs(y, 0.3, random_state=0)
    >>> round(estimate_accuracy(y, X, noisy, random_state=0).accuracy, 1)  # of a perfect model
    1.0
    """
    found, measurement = _score(
        accuracy_score, y_pred, X, y, None, verified, review_proba, random_state
    )
    return Bunch(
        accuracy=found["score"],
        accuracy_range=found["score_range"],
        has_guarantee=measurement.has_guarantee,
    )


def estimate_transition_matrix(
    X: ArrayLike,
    y: ArrayLike,
    *,
    verified: ArrayLike = None,
    review_proba: ArrayLike = None,
    random_state: RandomState = None,
) -> Bunch:
    """Estimate how a judge labels each true class, with an interval for every entry.

    With two classes, the diagonal has the judge's sensitivity and specificity.

    Parameters
    ----------
    X : array-like of shape (n_samples, n_features) or (n_samples,), or None
        As in :func:`estimate_class_shares`. It may have other judges' labels.
    y : array-like of shape (n_samples,)
        One judge's labels. Rows without one, which have None or NaN, are not counted.
    verified : array-like of shape (n_samples,) or Audit, default=None
        The true classes of the rows that a person has checked.
    review_proba : array-like of shape (n_samples,) or "uniform", default=None
        How those rows were chosen.
    random_state : int, Generator or RandomState, default=None
        This seeds the fit.

    Returns
    -------
    :class:`~sklearn.utils.Bunch`
        classes : ndarray of shape (n_classes,)
            The sorted classes of y and of ``verified``.
        transition_matrix : ndarray of shape (n_classes, n_classes)
            ``[i, j]`` is the share of the rows of true class ``classes[i]`` that have the label
            ``classes[j]``.
        transition_matrix_range : ndarray of shape (n_classes, n_classes, 2)
            A 95% confidence interval for each entry.
        has_guarantee : bool
            False if no verified row was drawn at random. The ranges are then only plausible, and
            there is a warning.
    """
    judged = Judged.read(y, verified, review_proba)
    if judged.verdicts:
        raise ValueError("y must hold one judge's labels. Pass the other judges' columns as X.")
    measurement = measure(X, judged, random_state)
    state = measurement.state
    matrix = transition_from_counts(state.posterior.counts(state.labels, 1.0 * state.is_labeled))
    with execution_context(None):
        ranges = Estimated(matrix, *transition_range(measurement)).range
    return Bunch(
        classes=judged.classes,
        transition_matrix=matrix,
        transition_matrix_range=ranges,
        has_guarantee=_warn_unless_guaranteed(measurement),
    )


def _score(
    function: Callable[..., Any],
    y_pred: ArrayLike,
    X: ArrayLike,
    y: ArrayLike,
    baseline: ArrayLike,
    verified: ArrayLike,
    review_proba: ArrayLike,
    random_state: RandomState,
) -> tuple[dict[str, Any], Measurement]:
    check_signature(function)
    models = {"y_pred": y_pred} if baseline is None else {"y_pred": y_pred, "baseline": baseline}
    judged = Judged.read(y, verified, review_proba, **models)
    metric = as_metric(function, judged.classes)
    measurement = measure(X, judged, random_state)
    found: dict[str, Any] = {}
    for n_models, name in zip(range(1, len(models) + 1), ("score", "difference"), strict=False):
        with execution_context(None):
            estimated = estimate_scores(measurement, metric, judged.predictions[:n_models])
        found |= {name: float(estimated.value), f"{name}_range": tuple(estimated.range.tolist())}
    return found, measurement


def _read_groups(by: ArrayLike, n_rows: int) -> tuple[np.ndarray, IntArray]:
    names, groups = encode_ids(by, "by", n_rows)
    if (declared := getattr(getattr(by, "dtype", None), "categories", None)) is None:
        return names, groups
    all_names = encode_ids([*declared], "by", len(declared))[0]
    return all_names, recode(groups, names, all_names)


def _warn_unless_guaranteed(measurement: Measurement) -> bool:
    if not measurement.has_guarantee:
        warn_caller(_NO_GUARANTEE, UnreliableEstimateWarning)
    return measurement.has_guarantee

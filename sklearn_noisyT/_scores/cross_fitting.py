"""A scikit-learn classifier's probabilities for rows that it has not learnt from.

``cross_val_predict`` does not keep the folds' models, which new rows need, and can't train on one
row of each group while it predicts them all.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import TypedDict

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.dummy import DummyClassifier

from .._utils.algebra import softmax
from .._utils.arrays import select_rows
from .._utils.typing import ArrayLike, FloatArray, IntArray

# From X and labels to a new, fitted classifier.
FitFunction = Callable[[ArrayLike, IntArray], BaseEstimator]


class FoldModel(TypedDict):
    """It is stored in pickles, so its keys stay."""

    model: BaseEstimator  # fitted to the labels' indices into ``classes``
    classes: IntArray  # those that its rows had


class FoldError(ValueError):
    """The user's model failed on a part of the rows, though it may well work on all."""


@contextmanager
def naming_the_folds() -> Iterator[None]:
    try:
        yield
    except (ValueError, IndexError) as error:
        raise FoldError(
            "The model failed when it was cross-fitted, on four fifths of the rows and with the "
            f"classes numbered from 0: {error}"
        ) from error


def fit_fold(fit: FitFunction, X: ArrayLike, labels: IntArray, rows: IntArray) -> FoldModel:
    """Fit a model to some rows. It gets their labels numbered without gaps, as XGBoost requires."""
    classes, codes = np.unique(labels[rows], return_inverse=True)
    fit = fit if len(classes) > 1 else DummyClassifier().fit
    return FoldModel(model=fit(select_rows(X, rows), codes), classes=classes)


def predict_fold(fitted: FoldModel, X: ArrayLike, n_classes: int) -> FloatArray:
    """Return (n, K) probabilities. A classifier without any gives the softmax of its margins."""
    model = fitted["model"]
    if hasattr(model, "predict_proba"):
        values = np.asarray(model.predict_proba(X))
    else:
        margins = np.asarray(model.decision_function(X), dtype=float)
        values = softmax(np.column_stack([-margins, margins]) if margins.ndim == 1 else margins)
    if not np.isfinite(values).all():
        raise ValueError(f"The probabilities of {model!r:.80} are not all finite.")
    proba = np.zeros((len(values), n_classes), dtype=np.float32)
    proba[:, fitted["classes"]] = values
    return proba


def predict_out_of_fold(
    fold_models: Sequence[FoldModel], X: ArrayLike, folds: IntArray, n_classes: int
) -> FloatArray:
    """Return (n, K) probabilities, each row's from the model that did without its fold."""
    proba = np.empty((len(folds), n_classes), dtype=np.float32)
    for fold in np.unique(folds):
        rows = np.flatnonzero(folds == fold)
        proba[rows] = predict_fold(fold_models[fold], select_rows(X, rows), n_classes)
    return proba

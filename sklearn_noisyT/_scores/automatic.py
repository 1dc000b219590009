"""``class_model="auto"``: trying a logistic and a boosted model on a sample of the rows.

Ridge regression can't follow ordered classes or skewed columns, and neighbours are lost among
useless columns. Whatever they miss would be called noise.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from .._features.order import N_FOLDS, SampleOrder, fold_numbers
from .._features.projection import is_wide
from .._labels.candidates import MAX_DENSE_CLASSES
from .._labels.matrices import agreement_gain
from .._utils.arrays import group_sums
from .._utils.blocks import map_blocks, read_columns
from .._utils.execution import on_host
from .._utils.threads import one_openmp_thread
from .._utils.typing import IntArray, Matrix
from .cross_fitting import FitFunction, fit_fold, predict_fold
from .models import NARROW_COLUMNS, fit_additive, fit_boosting, fit_few_trees, fit_logistic
from .probabilities import ModelScorer

# A model is added if it predicts held-out labels more often than the other scores, by so many
# standard errors. By judgement: a needless model costs only time. A clear gain ends its trial
# early.
MIN_GAIN = 1.0
CLEAR_GAIN = 3.0
# No model is tried on fewer rows than this, or if this share of the labels is predicted already. By
# judgement: there could be no such gain.
TRIAL_MIN_ROWS = 50
NEARLY_ALL = 0.99
# Beyond NARROW_COLUMNS, or the first of these numbers of classes, quick trees decide whether
# boosting is tried. Beyond the second, nothing is. A bound on cost.
FEW_CLASSES = 10
MAX_TRIAL_CLASSES = 100
# A trial's rows times its columns and classes, the bounds on those rows, and the held-out rows
# after which it ends. A model that is added learns from so many times as many rows. A bound on
# cost.
TRIAL_SIZE = 2**21
TRIAL_ROWS = (3000, 20_000)
TRIAL_TEST_ROWS = 1500
MODEL_ROWS_FACTOR = 4
_N_BINS = 5
_SCREENING_ROWS = 2000


@dataclass(frozen=True)
class _Trial:
    """The reference rows, and the labels that the other scorers predict for them."""

    X: Matrix
    order: SampleOrder
    baseline: IntArray

    def gain(self, fit: FitFunction, columns: IntArray, n_rows: int) -> float:
        """Return ``agreement_gain`` on the first rows, from as few folds as settle it."""
        order = self.order.select(slice(n_rows))
        X, folds = read_columns(self.X, order.indices, columns), fold_numbers(order.left_out)
        predicted = self.baseline[: len(order)].copy()
        for fold in range(N_FOLDS):
            with one_openmp_thread():
                fitted = fit_fold(fit, X, order.labels, np.flatnonzero(folds != fold))
                proba = predict_fold(fitted, X[folds == fold], order.n_classes)
            predicted[folds == fold] = proba.argmax(axis=1)
            gain = agreement_gain(predicted, self.baseline[: len(order)], order.labels)
            n_tested = np.count_nonzero(folds <= fold)
            if not 0 < gain < CLEAR_GAIN or n_tested >= TRIAL_TEST_ROWS:
                break
        return gain


def choose_models(X: Matrix, order: SampleOrder, baseline: IntArray) -> list[ModelScorer]:
    """Return an unfitted scorer for each model that predicts the labels better than ``baseline``.

    ``order`` holds the reference rows.
    """
    n_features, n_outputs = X.shape[1], 1 if order.n_classes == 2 else order.n_classes
    is_narrow = n_features <= NARROW_COLUMNS
    if (
        len(order) < TRIAL_MIN_ROWS
        or np.mean(baseline == order.labels) > NEARLY_ALL
        or is_wide(X)
        or order.n_classes > (MAX_TRIAL_CLASSES if is_narrow else MAX_DENSE_CLASSES)
    ):
        return []
    trial, all_columns = _Trial(X, order, baseline), np.arange(n_features)

    def try_model(name: str, fit: FitFunction, columns: IntArray) -> ModelScorer | None:
        affordable = TRIAL_SIZE // (len(columns) * n_outputs)
        n_rows = int(np.clip(affordable, *TRIAL_ROWS))
        if trial.gain(fit, columns, n_rows) < MIN_GAIN:
            return None
        return ModelScorer(name, fit, columns, MODEL_ROWS_FACTOR * n_rows)

    def try_boosting() -> ModelScorer | None:
        if is_narrow and order.n_classes <= FEW_CLASSES:
            return try_model("boosting", fit_boosting, all_columns)
        columns = informative_columns(X, order.select(slice(_SCREENING_ROWS)))
        if trial.gain(fit_few_trees, columns, _SCREENING_ROWS) < 0:
            return None
        return try_model("boosting", fit_boosting, columns)

    attempts: list[Callable[[], ModelScorer | None]] = [try_boosting]
    attempts.append(partial(try_model, "logistic", fit_logistic, all_columns))
    if is_narrow:
        attempts.append(partial(try_model, "additive", fit_additive, all_columns))
    with on_host():
        chosen = map_blocks(lambda attempt: attempt(), attempts)
    return [scorer for scorer in chosen if scorer is not None]


def informative_columns(X: Matrix, order: SampleOrder) -> IntArray:
    """Return the columns whose quintiles have the greatest chi-squared against the labels."""
    values = read_columns(X, order.indices, np.arange(X.shape[1]))
    last_of_bins = (np.arange(1, _N_BINS) * len(values) - 1) // _N_BINS
    edges = np.sort(values, axis=0)[last_of_bins]
    bins = (values > edges[:, None]).sum(axis=0, dtype=np.int8)
    label_shares = np.bincount(order.labels, minlength=order.n_classes)[:, None] / len(values)
    chi_squared = np.zeros(X.shape[1])
    for index in range(_N_BINS):
        counts = group_sums((bins == index).astype(np.float32), order.labels, order.n_classes)
        expected = label_shares * counts.sum(axis=0)
        chi_squared += ((counts - expected) ** 2 / (expected + 1e-9)).sum(axis=0)
    return np.sort(np.argsort(-chi_squared)[:NARROW_COLUMNS])

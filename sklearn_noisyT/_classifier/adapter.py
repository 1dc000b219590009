"""Fitting and reading any estimator that meets ``_transition.protocol``."""

import inspect
from collections.abc import Callable
from dataclasses import replace
from typing import TypeGuard

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.frozen import FrozenEstimator

from .._inputs.labels import positions_in
from .._inputs.matrices import check_transition_matrix, matrix_positions
from .._labels.candidates import MAX_DENSE_CLASSES
from .._model.row_noise import RowNoise
from .._transition.base import BaseTransitionEstimator
from .._transition.protocol import ExtendedTransitionEstimator, TransitionEstimator
from .._utils.algebra import normalize_rows
from .._utils.arrays import select_rows, to_host
from .._utils.typing import ArrayLike, FloatArray, IntArray, Matrix
from .labels import TrainingLabels


def has_hook(estimator: TransitionEstimator, name: str) -> TypeGuard[ExtendedTransitionEstimator]:
    """Ask the class, or a wrapper that forwards attributes would have its ``fit`` skipped."""
    return hasattr(type(estimator), name)


def unfrozen(estimator: BaseEstimator) -> BaseEstimator:
    return estimator.estimator if isinstance(estimator, FrozenEstimator) else estimator


def is_local(estimator: TransitionEstimator | None) -> bool:
    """Whether a fitted estimator has a matrix for each row."""
    hook = getattr(estimator, "__noisyt_is_local__", None)
    return hasattr(estimator, "predict_transition") and (hook is None or hook())


def restrict(matrices: FloatArray, positions: IntArray) -> FloatArray:
    """Keep the rows and columns of the classes that y has, in their order."""
    return normalize_rows(matrices[..., positions[:, None], positions] + 1e-12)


def _class_positions(estimator: BaseEstimator, classes: np.ndarray) -> IntArray:
    own_classes = np.asarray(getattr(estimator, "classes_", classes))
    return positions_in(own_classes, classes, "the transition estimator's classes_")


def predict_matrices(estimator: BaseEstimator, features: Matrix, classes: np.ndarray) -> FloatArray:
    """Return a local estimator's (n, K, K) matrices for ``classes``."""
    positions = _class_positions(estimator, classes)
    takes_tensors = has_hook(unfrozen(estimator), "__noisyt_fit__")
    matrices = estimator.predict_transition(features if takes_tensors else to_host(features))
    return restrict(np.asarray(to_host(matrices)), positions)


def without_matrices(
    estimator: BaseEstimator | None, classes: np.ndarray
) -> BaseTransitionEstimator | None:
    """Return the estimator itself, if the classes are many and it can do without whole matrices."""
    own = unfrozen(estimator)
    if not isinstance(own, BaseTransitionEstimator) or len(classes) <= MAX_DENSE_CLASSES:
        return None
    return own if own._has_plain_field() and np.array_equal(own.classes_, classes) else None


def read_noise(
    estimator: TransitionEstimator, features: "Matrix | None", classes: np.ndarray, labels: IntArray
) -> RowNoise:
    """Ask a fitted estimator for its matrices; without features, for its global one alone."""
    if not hasattr(estimator, "transition_matrix_"):
        raise ValueError(f"transition has no transition_matrix_ once fitted: {estimator!r:.80}.")
    transition = check_transition_matrix(estimator.transition_matrix_)
    positions = matrix_positions(len(transition), getattr(estimator, "classes_", None), classes)
    noise = RowNoise(restrict(transition, positions), labels, estimator=estimator)
    if features is None or not is_local(estimator):
        return noise

    def matrices(rows: IntArray) -> FloatArray:
        return predict_matrices(estimator, select_rows(features, rows), classes)

    if (own := without_matrices(estimator, classes)) is None:
        return noise.with_matrices(matrices)

    def columns(rows: IntArray) -> FloatArray:
        return own._predict_training_columns(select_rows(features, rows), labels[rows])

    return noise.with_matrices(matrices, noise.offsets_of(columns, len(classes)))


def _accepted(fit_params: dict[str, ArrayLike], fit: Callable[..., object]) -> dict[str, ArrayLike]:
    """Verified rows serve the backbone even where the estimator has no use for them."""
    unknown = {"verified", "review_proba"} - set(inspect.signature(fit).parameters)
    return {name: value for name, value in fit_params.items() if name not in unknown}


def fit_noise(
    estimator: BaseEstimator,
    features: ArrayLike,
    targets: TrainingLabels,
    fit_params: dict[str, ArrayLike],
) -> RowNoise:
    """Fit an estimator, and return the noise of its training rows."""
    classes, labels, y = targets.classes, targets.labels, targets.given_values()
    audit = targets.review and targets.review.audit
    if audit and not isinstance(estimator, BaseTransitionEstimator):
        fit_params = fit_params | {"verified": audit.verified}
    if not has_hook(estimator, "__noisyt_fit__"):
        fitted = estimator.fit(to_host(features), y, **_accepted(fit_params, estimator.fit))
        return read_noise(fitted, features, classes, labels)

    rows = estimator.__noisyt_fit__(features, y, **_accepted(fit_params, estimator.__noisyt_fit__))
    if not np.array_equal(_class_positions(estimator, classes), np.arange(len(classes))):
        raise ValueError("An estimator with __noisyt_fit__ must have its classes_ in sorted order.")
    check_transition_matrix(estimator.transition_matrix_)
    noise = RowNoise(
        np.asarray(estimator.transition_matrix_),
        labels,
        class_proba=rows["class_proba"],
        posterior=rows["posterior"],
        estimator=estimator,
        label_groups=rows.get("label_groups"),
        may_be_chance=rows.get("may_be_chance", False),
    )
    if "matrices" not in rows:
        return replace(noise, column_offsets=rows.get("column_offsets"))
    return noise.with_matrices(rows["matrices"], rows.get("column_offsets"))

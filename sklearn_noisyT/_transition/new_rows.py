"""The posterior of labelled rows that a fit has not seen."""

from typing import NotRequired, TypedDict

import numpy as np

from .._estimate.mixture import predict_other_rows
from .._estimate.published import predict_published
from .._estimate.stored_model import StoredCorrection, StoredModel, restore_refined
from .._estimate.training_set import FitResult
from .._features.order import NO_INDEX, SampleOrder
from .._features.space import Rows
from .._model.posterior import ClassPosterior
from .._utils.typing import FloatArray, IntArray

_LABEL_FACTOR = 0x5851F42D4C957F2D  # any large odd number


class ErrorModel(TypedDict):
    """What ``predict_label_errors`` needs. It is stored in pickles, so its keys stay."""

    model: StoredModel
    keys: IntArray  # (n_reference,): see ``labeled_row_keys``
    threshold: float
    # The matrices for which a row's own T(x), and its source's, were exchanged; or None.
    global_transition: FloatArray | None
    pooled_transition: FloatArray | None
    # If any row was verified: what they taught, and the sources' matrices from before that.
    correction: NotRequired[StoredCorrection]
    source_matrices: NotRequired[FloatArray]


def labeled_row_keys(row_keys: IntArray, labels: IntArray) -> IntArray:
    """Hash each row together with its label."""
    return row_keys.astype(np.int64) + labels.astype(np.int64) * _LABEL_FACTOR


def make_error_model(result: FitResult, threshold: float) -> ErrorModel | None:
    """Return None if the neighbours were precomputed."""
    estimate, order = result.estimate, result.data.order
    if estimate.model is None:
        return None
    kept = slice(len(estimate.model["labels"]))
    error_model = ErrorModel(
        model=estimate.model,
        keys=labeled_row_keys(result.data.row_keys[order.indices[kept]], order.labels[kept]),
        threshold=threshold,
        global_transition=result.global_transition,
        pooled_transition=None if result.source_noise is None else result.source_noise.pooled,
    )
    if estimate.verification is not None:
        error_model["correction"] = estimate.verification.correction
        if result.source_noise is not None:
            error_model["source_matrices"] = result.source_noise.matrices
    return error_model


def find_training_rows(error_model: ErrorModel, row_keys: IntArray, labels: IntArray) -> IntArray:
    """Return the reference row that equals each row and has its label, or ``NO_INDEX``.

    It is left out, or a training row's label would vouch for itself.
    """
    known, keys = error_model["keys"], labeled_row_keys(row_keys, labels)
    ascending = np.argsort(known, kind="stable")
    nearest = ascending[np.searchsorted(known, keys, sorter=ascending) % len(known)]
    return np.where(known[nearest] == keys, nearest, NO_INDEX)


def predict_posterior(
    model: StoredModel, rows: Rows, labels: IntArray, left_out: IntArray, n_classes: int
) -> ClassPosterior:
    """Return the posterior under the global T, in the order of X."""
    n_rows = len(labels)
    order = SampleOrder(
        indices=np.arange(n_rows),
        labels=labels,
        left_out=left_out,
        is_tied=np.zeros(n_rows, dtype=bool),
        n_representatives=len(model["labels"]),
        n_classes=n_classes,
    )
    if "solution" in model:
        return predict_published(model, rows.X, order)
    reference, mixture = restore_refined(model, n_rows)
    return predict_other_rows(reference, mixture, rows, order, np.random.default_rng(0))

"""Correcting an estimate with verified rows, and applying that correction to new rows."""

from dataclasses import replace
from typing import TYPE_CHECKING, cast

import numpy as np

from .._estimate.dask_driver import dask_half_points
from .._estimate.stored_model import StoredCorrection
from .._estimate.training_set import FitResult
from .._features.order import SampleOrder
from .._features.projection import (
    Projection,
    fit_principal_projection,
    half_points,
    leading_components,
)
from .._features.space import Rows
from .._inputs.labels import NO_LABEL
from .._model.posterior import ClassPosterior
from .._model.verified.correction import CorrectionInput, correct
from .._model.verified.sample import DrawnSample, contradicts_chances, lacks_confirmations
from .._model.verified.summary import VerifiedRows, shows_hidden_errors
from .._model.verified.training import fit_correction
from .._utils import constants
from .._utils.arrays import is_dask
from .._utils.typing import FloatArray, HostMatrix, IntArray, Matrix
from .estimate import Estimate, Verification

if TYPE_CHECKING:
    from dask.array import Array as DaskArray


def with_verified(result: FitResult, metric: str, rng: np.random.Generator) -> FitResult:
    """Correct the posterior, if any row is verified.

    This is the last step of a fit. The corrected posterior is no longer a product of class
    probabilities and T, so that T could not be exchanged for a row's own afterwards.
    """
    estimate, X, order = result.estimate, result.data.rows.X, result.data.order
    if result.data.review is None:
        return result
    review, labels = result.data.review[order.indices], order.labels

    sample, has_false_chances = None, False
    if review.chances is not None:
        chances, is_verified = review.chances, review.is_verified
        error_proba = estimate.posterior.error_proba(labels)
        is_wrong = (review.true_classes != labels) & (labels != NO_LABEL)
        has_false_chances = contradicts_chances(chances, is_verified, error_proba)
        has_false_chances |= lacks_confirmations(chances, is_verified, is_wrong)
        if not has_false_chances:
            sample = DrawnSample.from_chances(chances, is_verified, labels != NO_LABEL)

    projection = _correction_projection(estimate, X, order, metric, rng)
    given = tuple(proba[order.indices] for proba in result.data.rows.class_probas)
    points = _points(X, projection)[order.indices]
    rows = CorrectionInput(estimate.posterior, labels, points, given)
    drawn = np.empty(0, dtype=int) if sample is None else sample.rows
    fitted = fit_correction(rows, review.true_classes, drawn)
    posterior = rows.posterior if fitted.correction is None else correct(fitted.correction, rows)
    has_hidden_errors = shows_hidden_errors(posterior, labels, review.true_classes)
    posterior = posterior.with_facts(review.true_classes)

    verification = Verification(
        rows=VerifiedRows(labels, review.true_classes, posterior, sample, fitted.held_out),
        correction=StoredCorrection(
            projection=projection,
            correction=fitted.correction,
            uncorrected_transition=estimate.transition_and_prior(order)[0],
        ),
        uncorrected=estimate,
        has_false_chances=has_false_chances,
        has_hidden_errors=has_hidden_errors,
    )
    corrected = replace(estimate, posterior=posterior, solution=None, verification=verification)
    return replace(result, estimate=corrected)


def _kept_offset_shares(stored: StoredCorrection, transition: FloatArray) -> FloatArray:
    """Return the (K, K) share of ``T(x) - T`` that stays once T is corrected to ``transition``.

    Where an entry has fallen, its offsets shrink alike, so that it is nowhere below 0.
    """
    return np.minimum(transition / (stored["uncorrected_transition"] + 1e-12), 1)


def correct_matrices(
    stored: StoredCorrection, matrices: FloatArray, transition: FloatArray
) -> FloatArray:
    """Move (n, K, K) matrices, in place, by the change of the global one to ``transition``."""
    matrices -= stored["uncorrected_transition"]
    matrices *= _kept_offset_shares(stored, transition)
    matrices += transition + 1e-12
    matrices /= matrices.sum(axis=2, keepdims=True)
    return matrices


def column_offsets(result: FitResult, transition: FloatArray) -> HostMatrix:
    """Return, in the order of X, the (n, K) ``(T(x_i) - T)[:, label_i]`` for the final T."""
    estimate, order = result.estimate, result.data.order
    assert result.local_columns is not None
    shares = np.ones_like(transition)
    if (verification := estimate.verification) is not None:
        shares = _kept_offset_shares(verification.correction, transition)
        transition = verification.correction["uncorrected_transition"]
        estimate = verification.uncorrected
    candidates, labels = estimate.posterior.candidates, order.labels
    offsets = result.local_columns - candidates.take_rows(transition.T.astype(np.float32), labels)
    offsets *= candidates.take_rows(shares.T.astype(np.float32), labels)
    return candidates[order.positions()].to_matrix(order.restore(offsets))


def correct_new_rows(
    stored: StoredCorrection, rows: Rows, posterior: ClassPosterior, labels: IntArray
) -> ClassPosterior:
    if stored["correction"] is None:
        return posterior
    points = _points(rows.X, stored["projection"])
    return correct(
        stored["correction"], CorrectionInput(posterior, labels, points, rows.class_probas)
    )


def _correction_projection(
    estimate: Estimate, X: Matrix, order: SampleOrder, metric: str, rng: np.random.Generator
) -> Projection | None:
    """Return the projection onto the leading components, or None if X is a graph."""
    if metric == "precomputed":
        return None
    projection = estimate.projection
    if projection is None:  # as the published method needs none
        labels = order.representative_labels
        projection = fit_principal_projection(X, order.indices, labels, metric, rng)
    return leading_components(projection, constants.CORRECTION_COMPONENTS)


def _points(X: Matrix, projection: Projection | None) -> FloatArray:
    if projection is None:
        return np.zeros((X.shape[0], 1), dtype=np.float16)
    if is_dask(X):
        return dask_half_points(cast("DaskArray", X), projection)
    return half_points(X, projection)

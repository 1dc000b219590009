"""The audit's fit where each row has one label."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from .._estimate.training_set import FitParams
from .._features.outliers import find_conflicting_duplicates, find_outliers
from .._model.diagnostics import is_informative
from .._transition.hoc import HOCTransitionEstimator
from ..exceptions import UnreliableEstimateWarning
from .dataset import Request
from .findings import Fit
from .review import Review

_FOR_PYTHON = " Check the rows of sample_for_review"


@contextmanager
def collecting_warnings() -> Iterator[list[str]]:
    """Give a list that holds the warnings' texts once the block has ended."""
    messages: list[str] = []
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", UnreliableEstimateWarning)
        yield messages
    messages += [str(warning.message).partition(_FOR_PYTHON)[0] for warning in caught]


def make_estimator(request: Request, *, verbose: bool = False) -> HOCTransitionEstimator:
    return HOCTransitionEstimator(
        unlabeled=[None], device=request.device, random_state=request.seed, verbose=verbose
    )


def fit_labels(
    X: Any, labels: np.ndarray, sources: Any, review: Review, request: Request, *, verbose: bool
) -> Fit:
    """``labels`` holds the names of classes, and None."""
    estimator = make_estimator(request, verbose=verbose)
    chances = review.is_verified.astype(float)
    params = FitParams(verified=review.verified if review.is_verified.any() else None)
    if review.has_sample:
        with collecting_warnings():
            estimator.fit(X, labels, sources=sources)
        chances = review.chances(estimator.label_error_proba_, labels.astype(bool))
        params = params._replace(review_proba=chances)
    with collecting_warnings() as messages:
        result = estimator._fit(X, labels, params, sources=sources)

    estimate, order, rng = result.estimate, result.data.order, review.next_rng(request)
    verified = estimate.verification and estimate.verification.rows
    sample = np.empty(0, dtype=int)
    if size := review.next_size(request):
        drawn = estimator.sample_for_review(size, rng)
        sample, chances = drawn.rows, drawn.proba
    assert estimate.neighbors is not None
    with estimator._fit_context(X):
        neighborhoods = estimate.neighbors.measure(result.data.rows, order, rng)
    outliers, distances = find_outliers(neighborhoods, order)
    return Fit(
        classes=estimator.classes_,
        transition=estimator.transition_matrix_,
        prior=estimator.class_prior_,
        noise_rate=estimator.noise_rate_,
        noise_rate_range=estimator.noise_rate_range_,
        error_proba=estimator.label_error_proba_,
        suggested=estimator.suggested_labels_,
        issues=estimator.label_issues_,
        sample=sample,
        chances=chances,
        n_drawn=len(verified.sample.rows) if verified and verified.sample else 0,
        has_signal=is_informative(estimate.signal),
        has_guarantee=bool(verified and verified.has_guarantee),
        warnings=messages,
        sources=getattr(estimator, "sources_", None),
        source_rates=getattr(estimator, "source_noise_rates_", None),
        outliers=outliers,
        outlier_distances=distances,
        duplicates=find_conflicting_duplicates(neighborhoods, order),
    )

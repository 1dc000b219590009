"""The estimate from votes: choosing its start, and the features' part in it."""

from typing import NamedTuple

import numpy as np
from sklearn.base import BaseEstimator

from .._features.projection import is_wide_sparse
from .._inputs.encoding import fit_encoding
from .._inputs.labels import NO_LABEL
from .._model.diagnostics import is_informative
from .._model.votes.em import Evidence, VoteFit, fit_votes
from .._model.votes.start import start_from_agreement, start_from_gold
from .._scores.automatic import agreement_gain
from .._scores.reference import default_reference_size
from .._utils import constants
from .._utils.algebra import normalize_rows
from .._utils.arrays import values_per_row
from .._utils.execution import current_context
from .._utils.typing import ArrayLike, FloatArray, Matrix
from .inputs import Inputs
from .memory import refined_memory, require_fit_memory
from .refined import ScoreSettings, estimate_refined
from .training_set import make_training_set


class FeatureScores(NamedTuple):
    class_proba: FloatArray  # (n, K): each item's, made without its own votes
    proba: FloatArray  # (n, K): given its consensus label too
    are_informative: bool
    # A few distinct rows are like one more annotator, and can't show which of two is wrong.
    are_varied: bool


def read_features(X: ArrayLike, n_classes: int) -> Matrix:
    """Validate X as an estimator would."""
    device = current_context().device
    _, features = fit_encoding(X, BaseEstimator(), has_model=False, keep_device=device is not None)
    assert features is not None
    n_items, size = features.shape[0], default_reference_size(n_classes)
    width = values_per_row(features) if is_wide_sparse(features) else features.shape[1]
    require_fit_memory(n_items, n_classes, refined_memory(n_items, width, n_classes, size), device)
    return features


def fit_without_features(evidence: Evidence, rng: np.random.Generator) -> VoteFit:
    fit = fit_votes(evidence, start_from_agreement(evidence, rng))
    gold = evidence.is_gold
    if np.array_equal(fit.predicted_classes[gold], evidence.true_classes[gold]):
        return fit
    other = fit_votes(evidence, start_from_gold(evidence))
    gain = agreement_gain(
        other.predicted_classes[gold], fit.predicted_classes[gold], evidence.true_classes[gold]
    )
    return other if gain > constants.GOLD_START_GAIN else fit


def score_features(
    features: Matrix, evidence: Evidence, fit: VoteFit, rng: np.random.Generator
) -> FeatureScores:
    """Run the default estimate on the consensus labels of a fit that has not seen the features.

    Each item's scores leave its own label out. The other labels owe nothing to the features, so
    its votes can't come back through them.
    """
    n_classes = evidence.votes.n_classes
    has_label = (evidence.votes.per_item > 0) | evidence.is_gold
    labels = np.where(has_label, fit.proba.argmax(axis=1), NO_LABEL)
    size = default_reference_size(n_classes)
    inputs = Inputs(features, features, None, [])
    data = make_training_set(
        inputs, labels, n_classes, None, rng, is_graph=False, class_model=None, reference_size=size
    )
    settings = ScoreSettings(metric="auto", algorithm="auto", try_models=True)
    estimate = estimate_refined(data.rows, data.order, settings, rng, size)
    posterior = estimate.posterior[data.order.positions()]
    n_distinct = len(np.unique(data.row_keys))
    return FeatureScores(
        posterior.candidates.to_distribution(posterior.class_proba),
        posterior.candidates.to_distribution(posterior.proba),
        are_informative=is_informative(estimate.signal),
        are_varied=n_distinct >= constants.MIN_CLASS_SIZE * n_classes,
    )


def fit_with_features(evidence: Evidence, fit: VoteFit, scores: FeatureScores) -> VoteFit:
    """Refit with the scores as priors. They also set the start where votes are too few for one."""
    start = np.where(evidence.n_observers[:, None] >= 3, fit.proba, scores.proba)
    floor = constants.PROBABILITY_FLOOR
    return fit_votes(evidence, start, np.log(normalize_rows(scores.class_proba + floor)))

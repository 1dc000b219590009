"""The estimate from votes: its starts, the features' part in it, and the doubts about it."""

from typing import NamedTuple

import numpy as np
from sklearn.base import BaseEstimator

from .._class_scores.automatic import agreement_gain
from .._class_scores.reference import default_reference_size
from .._neighbors.projection import is_wide_sparse
from .._noise_model.diagnostics import is_informative, signal_strength, unreliability_message
from .._noise_model.votes.em import Evidence, VoteFit, fit_votes
from .._noise_model.votes.start import start_from_agreement, start_from_gold
from .._utils import constants
from .._utils.algebra import normalize_rows
from .._utils.arrays import values_per_row
from .._utils.execution import current_context
from .._utils.typing import ArrayLike, FloatArray, Matrix
from .._utils.validation.encoding import fit_encoding
from .._utils.validation.labels import NO_LABEL
from .._utils.votes import Votes
from .inputs import Inputs
from .memory import refined_memory, require_fit_memory
from .refined import ScoreSettings, estimate_refined
from .training_set import make_training_set


class FeatureScores(NamedTuple):
    class_proba: FloatArray  # (n, K): each item's, made without its own votes
    proba: FloatArray  # (n, K): given its consensus label too
    are_informative: bool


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
    return other if gain > constants.GOLD_MIN_GAIN else fit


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
    return FeatureScores(
        posterior.candidates.to_distribution(posterior.class_proba),
        posterior.candidates.to_distribution(posterior.proba),
        is_informative(estimate.signal),
    )


def fit_with_features(evidence: Evidence, fit: VoteFit, scores: FeatureScores) -> VoteFit:
    """Refit with the scores as priors. They also set the start where votes are too few for one."""
    start = np.where(evidence.n_observers[:, None] >= 3, fit.proba, scores.proba)
    floor = constants.PROBABILITY_FLOOR
    return fit_votes(evidence, start, np.log(normalize_rows(scores.class_proba + floor)))


def find_vote_doubts(
    evidence: Evidence, transition: FloatArray, classes: np.ndarray, has_scores: bool
) -> str | None:
    """Return a warning's text, or None. ``has_scores`` says that features have been of use."""
    votes = evidence.votes
    is_checked = (evidence.n_observers >= 3) | evidence.is_gold | has_scores
    class_sizes = np.bincount(votes.labels[is_checked[votes.items]], minlength=len(classes))
    class_sizes += np.bincount(evidence.true_classes[evidence.is_gold], minlength=len(classes))
    reasons = []
    if (class_sizes < constants.MIN_CLASS_SIZE).any() and not is_checked[votes.items].all():
        reasons.append("Only gold items, and those with three votes, count as rows here.")
    if not (has_scores or evidence.is_gold.any() or is_informative(_agreement(votes))):
        reasons.append("The votes on an item agree little or no more often than by chance.")
    message = unreliability_message(transition, classes, votes.labels, class_sizes=class_sizes)
    return " ".join([message or "The estimate is unreliable.", *reasons]) if reasons else message


def _agreement(votes: Votes) -> float:
    """Return by how many standard errors the other votes on an item favour each vote's label."""
    votes = votes.select(votes.per_item[votes.items] > 1)
    votes = votes.sample_items(2**22 // votes.n_classes)
    if not len(votes):
        return 0.0
    others = votes.tallies()[votes.items].toarray()
    others[np.arange(len(votes)), votes.labels] -= votes.weights
    return signal_strength(normalize_rows(others), votes.labels)

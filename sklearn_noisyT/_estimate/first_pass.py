"""A first calibration, which gives the second its start and decides which scorers take part."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from .._labels.matrices import transition_from_counts
from .._model.calibration import CalibratedModel, calibrate
from .._model.chance import PAIR_ROWS
from .._scores.base import ClassScorer, Queries
from .._scores.reference import ReferenceSet
from .._scores.targets import unmixed_targets
from .._utils.arrays import place_like, to_host
from .._utils.typing import FloatArray, IntArray

# A calibration that only starts another reads the greater of these numbers of rows. A bound on
# cost.
INTERIM_ROWS = 15_000
INTERIM_ROWS_PER_CLASS = 100


def interim_rows(n_classes: int) -> slice:
    """Return the first rows, which are enough for a calibration that only starts another."""
    return slice(max(INTERIM_ROWS, INTERIM_ROWS_PER_CLASS * n_classes))


@dataclass(frozen=True)
class FirstPass:
    calibrated: CalibratedModel
    transition: FloatArray  # (K, K): a better T with which to unmix the labels
    class_sizes: FloatArray  # (K,): of the true classes
    predicted_labels: IntArray  # (n_reference,): each made without the row's own
    label_proba: FloatArray | None  # (PAIR_ROWS, K): of the first rows, unless classes are many

    @classmethod
    def fit(cls, reference: ReferenceSet, queries: Queries, start: FloatArray) -> "FirstPass":
        labels, candidates = queries.labels, queries.candidates
        scores = reference.fit_targets(unmixed_targets(labels, start)).score(queries)
        rows = interim_rows(len(start))
        first_scores = [score[rows] for score in scores]
        calibrated = calibrate(first_scores, labels[rows], candidates[rows], start)

        class_proba = candidates.softmax(calibrated.logits(scores, candidates))
        proba = candidates.posterior(class_proba, calibrated.transition, labels)
        counts = candidates.sum_by_class_and_label(proba, labels)
        # Among many classes, the likeliest class stands in for the likeliest label.
        label_proba, kept = class_proba, None
        if candidates.indices is None:
            label_proba = class_proba @ place_like(calibrated.transition, class_proba)
            kept = to_host(label_proba[:PAIR_ROWS]).copy()
        predicted_labels = to_host(candidates.argmax(label_proba))
        class_sizes = candidates.sum_by_class(proba)
        return cls(calibrated, transition_from_counts(counts), class_sizes, predicted_labels, kept)


def predict_labels(scorer: ClassScorer, queries: Queries) -> IntArray:
    """Return each row's likeliest label by a scorer of probabilities."""
    return to_host(scorer.predict_labels(queries).argmax(axis=1))


def best_start(first: FirstPass, added: Sequence[ClassScorer], queries: Queries) -> FloatArray:
    """Return a T for a pass with more scorers: the confusion of whichever predicts best.

    Where neighbours are of no use, the consensus solution is too far off to start from.
    """
    labels, n_classes = to_host(queries.labels), len(first.transition)
    predictions = [first.predicted_labels, *(predict_labels(scorer, queries) for scorer in added)]
    best = int(np.argmax([np.mean(predicted == labels) for predicted in predictions]))
    if best == 0:
        return first.transition
    counts = np.bincount(predictions[best] * n_classes + labels, minlength=n_classes**2)
    return transition_from_counts(counts.reshape(n_classes, n_classes) + np.eye(n_classes))

"""What the published and the refined method both return."""

from dataclasses import dataclass

import numpy as np

from .._estimate.stored_model import StoredCorrection, StoredModel
from .._features.order import SampleOrder
from .._features.outliers import FoundNeighbors
from .._features.projection import Projection
from .._inputs.labels import NO_LABEL
from .._labels.matrices import transition_from_counts
from .._model.bounds import NoiseBounds, noise_rate_range
from .._model.diagnostics import is_informative
from .._model.issues import best_threshold
from .._model.posterior import ClassPosterior
from .._model.verified.summary import VerifiedRows
from .._utils.algebra import normalize_rows
from .._utils.typing import FloatArray, IntArray, Matrix


@dataclass(frozen=True)
class Verification:
    rows: VerifiedRows  # in the sample order
    correction: StoredCorrection
    uncorrected: "Estimate"
    has_false_chances: bool  # whether the rows were taken as hand-picked against review_proba
    has_hidden_errors: bool  # whether they show errors that even the corrected model misses


@dataclass(frozen=True)
class Estimate:
    """Per-row arrays are in the sample order, whose first rows are the reference rows."""

    posterior: ClassPosterior  # of all rows
    bounds: NoiseBounds
    triples: IntArray  # (n_reference, 3): each row's label, and those of its two nearest others
    signal: float  # see diagnostics.signal_strength
    n_iter: int  # the steps of the solver that found T
    model: StoredModel | None  # for new rows; None if the neighbours were precomputed
    # The reference rows as the neighbour search saw them, unless it was precomputed or on Dask.
    points: "Matrix | None"
    search_projection: Projection | None
    projection: Projection | None = None  # onto all the components that the class scores read
    solution: tuple[FloatArray, FloatArray] | None = None  # T and prior, from the published method
    agreement: float = 1.0  # the share of labels that the best of our own scorers predicts
    verification: Verification | None = None  # if verified rows have corrected the posterior
    neighbors: FoundNeighbors | None = None  # from the refined method, wherever ``points`` is kept

    @property
    def n_reference(self) -> int:
        return len(self.triples)

    def counted_rows(self, order: SampleOrder) -> slice | IntArray:
        """Return the rows that T describes.

        Each group counts once. But a review is of rows, so after one, every labelled row counts.
        """
        if self.verification is None:
            return slice(order.n_representatives)
        return np.flatnonzero(order.labels != NO_LABEL)

    def transition_and_prior(self, order: SampleOrder) -> tuple[FloatArray, FloatArray]:
        """Return the (K, K) T and the (K,) shares of the true classes."""
        if self.solution is not None:
            return self.solution
        rows = self.counted_rows(order)
        counts = self.posterior[rows].counts(order.labels[rows])
        return transition_from_counts(counts), normalize_rows(counts.sum(axis=1))

    def rate_range(self, order: SampleOrder, rate: float) -> tuple[float, float]:
        """Return the range of the noise rate, which holds ``rate``.

        Hand-picked rows prove nothing about the others. So the range that the labels alone gave
        only grows by the distance that the rate has moved, and is then cut to what is possible.
        """
        if self.verification is None:
            if not is_informative(self.signal):
                return 0.0, 1.0
            class_proba = self.posterior.class_proba[: self.n_reference]
            return noise_rate_range(self.bounds, rate, class_proba, order.n_classes)

        rows, before = self.verification.rows, self.verification.uncorrected
        least_right, most_right = rows.count_range(order.labels)
        n_labeled = int(np.count_nonzero(order.labels != NO_LABEL))
        low, high = (n_labeled - most_right) / n_labeled, (n_labeled - least_right) / n_labeled
        if not rows.has_guarantee:
            old_rate = noise_rate(*before.transition_and_prior(order))
            old_low, old_high = before.rate_range(order, old_rate)
            low = max(low, old_low + min(rate - old_rate, 0))
            if not self.verification.has_hidden_errors:
                high = min(high, old_high + max(rate - old_rate, 0))
        return min(low, rate), max(high, rate)

    def best_threshold(self, order: SampleOrder) -> float:
        """Return the threshold with the best expected F1 on the rows that are not verified."""
        labels, upper_bound = order.labels, self.bounds.upper
        if self.verification is not None:
            labels = np.where(self.verification.rows.is_verified, NO_LABEL, labels)
            if self.verification.rows.has_guarantee:
                upper_bound = 0  # as no noise is hidden any more
        return best_threshold(self.posterior, labels, upper_bound)


def noise_rate(transition: FloatArray, prior: FloatArray) -> float:
    return float(np.clip(1 - prior @ np.diag(transition), 0, 1))

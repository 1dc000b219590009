"""The noise rate's range and the matrix's standard errors, given verified rows."""

from dataclasses import dataclass

import numpy as np

from ..._inputs.labels import NO_LABEL
from ..._labels.matrices import transition_from_counts
from ..._utils import constants
from ..._utils.typing import BoolArray, FloatArray, IntArray
from ..diagnostics import row_share_errors
from ..posterior import ClassPosterior
from .sample import DrawnSample


def shows_hidden_errors(
    posterior: ClassPosterior, labels: IntArray, true_classes: IntArray
) -> bool:
    """Whether far more of the labels that seem right were corrected than can be wrong at all.

    Then there are errors that the posterior is blind to, and nothing says how many.
    """
    error_proba = posterior.error_proba(labels)
    seems_right = (labels != NO_LABEL) & (error_proba < 0.5)
    is_corrected = (true_classes != NO_LABEL) & (true_classes != labels)
    factor, n_spare = constants.HIDDEN_ERROR_LIMIT
    return bool(is_corrected[seems_right].sum() > factor * error_proba[seems_right].sum() + n_spare)


@dataclass(frozen=True)
class VerifiedRows:
    """The answers, and the posterior that they corrected. All arrays follow one order."""

    labels: IntArray  # (n,)
    true_classes: IntArray  # (n,): NO_LABEL if the row was not verified
    posterior: ClassPosterior  # with the verified rows as facts
    # Both are None unless some labelled rows were drawn at random.
    sample: DrawnSample | None
    held_out: ClassPosterior | None  # of the sample's rows

    @property
    def is_verified(self) -> BoolArray:
        return self.true_classes != NO_LABEL

    @property
    def has_guarantee(self) -> bool:
        return self.sample is not None or bool(self.is_verified[self.labels != NO_LABEL].all())

    def count_range(self, classes: IntArray) -> tuple[float, float]:
        """Bound the number of labelled rows whose true class is the one in (n,) ``classes``.

        With a sample this is a 95% confidence interval, and otherwise all that is possible.
        """
        is_labeled = self.labels != NO_LABEL
        n_known = np.sum(is_labeled & self.is_verified & (self.true_classes == classes))
        low, high = 0.0, float(np.sum(is_labeled & ~self.is_verified))
        if self.sample is not None and self.held_out is not None:
            rows = self.sample.rows
            agrees = self.true_classes[rows] == classes[rows]
            residuals = agrees - self.held_out.chance_of(classes[rows])
            low, high = self.sample.total_interval(self.posterior.chance_of(classes), residuals)
        return float(n_known + low), float(n_known + high)

    def matrix_errors(self, transition: FloatArray) -> FloatArray:
        """Return (K, K) root mean square errors of an estimate of the realised matrix.

        They add its distance from the difference estimator, which has no bias, to that estimator's
        variance. As a cell's few residuals may all be small by chance, a count's variance is at
        least what the model expects, and one more drawn row is shared among each class's cells.
        """
        if self.sample is None or self.held_out is None:
            return np.zeros_like(transition)
        sample, posterior = self.sample, self.posterior
        labels, true_classes = self.labels[sample.rows], self.true_classes[sample.rows]
        held_out = self.held_out.with_candidate(true_classes)
        residuals = held_out.candidates.one_hot(true_classes) - held_out.proba

        def sum_drawn(values: FloatArray, weights: FloatArray) -> FloatArray:
            return held_out.candidates.sum_by_class_and_label(values * weights[:, None], labels)

        rest, rest_labels = posterior[sample.unverified], self.labels[sample.unverified]
        chances = sample.chances[sample.unverified, None]
        expected = rest.candidates.sum_by_class_and_label(
            rest.proba * (1 - rest.proba) / chances.astype(np.float32), rest_labels
        )
        variances = np.maximum(sum_drawn(residuals**2, sample.variance_weights), expected)
        variances += sample.variance_weights.mean() / len(transition)
        # A row that was certain to be checked, and was not, may be of any class.
        variances += (
            np.bincount(rest_labels[chances[:, 0] == 1], minlength=len(transition)) ** 2 / 4
        )

        is_labeled = np.flatnonzero(self.labels != NO_LABEL)
        counts = posterior[is_labeled].counts(self.labels[is_labeled])
        unbiased = np.maximum(counts + sum_drawn(residuals, sample.weights), 0)
        class_sizes = np.maximum(counts.sum(axis=1, keepdims=True), 1)
        errors = row_share_errors(variances / class_sizes**2, transition)
        return np.minimum(np.hypot(errors, transition - transition_from_counts(unbiased)), 1)

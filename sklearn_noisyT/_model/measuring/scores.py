"""A model's score on the true classes, and the difference between two models' scores.

A score is any smooth function f of the (K, K) confusion matrix C, by true and predicted class. Near
the expected C, it is a constant plus the total of the rows' values::

    value[i] = ∂f / ∂C[true class of i, prediction for i]

That total has an estimate and an interval. Each of the three is turned back into a score by tilting
the unchecked rows' probabilities until their values have that total, and evaluating f there::

    tilted[i, c] ∝ posterior[i, c] exp(tilt ∂f / ∂C[c, prediction for i])

So every result is the score of a confusion matrix that these rows could have. For a rare class,
f is far from linear. So each end is found once more with the gradient at that end, as in Fieller's
interval for a ratio, and the farther of the two is kept.
"""

from collections.abc import Sequence

import numpy as np
from scipy.optimize import brentq
from scipy.special import softmax

from ..._utils.memory import require_memory
from ..._utils.typing import FloatArray, IntArray
from .measurement import Estimated, Measurement
from .metrics import Metric

# Each row gets this probability of any class at all, so that a tilt can reach every class.
_FLOOR = 1e-4
_MAX_TILT = 30.0  # on a logarithmic scale
_DIGITS = 12  # so that an interval which reaches a perfect score holds it


def estimate_scores(
    measurement: Measurement, metric: Metric, predictions: Sequence[IntArray]
) -> Estimated:
    """Estimate the score of one model's (n,) predictions, or the first's less the second's."""
    table = _Table(measurement, metric, predictions)
    gradient = table.gradient(table.tilted(0, 0))
    values = measurement.values_in(gradient, table.codes)
    one_part = np.zeros(measurement.n_rows, dtype=int)

    estimate = table.expected
    if shift := measurement.shift(values, one_part, 1).item():
        estimate = table.with_total(gradient, values.known_or(values.expected).sum() + shift)

    def counts_at_end(slope: FloatArray) -> FloatArray:
        end = measurement.upper_end(measurement.values_in(slope, table.codes), one_part, 1)
        return table.with_total(slope, measurement.value_of(end, measurement.n_rows).item())

    ends = []
    for sign, farther in ((-1, min), (1, max)):
        first = counts_at_end(sign * gradient)
        second = counts_at_end(sign * table.gradient(first))
        ends.append(farther(table.score(first), table.score(second)))
    return Estimated(*np.array([table.score(estimate), *np.round(ends, _DIGITS)]))


class _Table:
    """Rows counted by their U distinct combinations of predictions, and by true class: (U, K)."""

    def __init__(
        self, measurement: Measurement, metric: Metric, predictions: Sequence[IntArray]
    ) -> None:
        self.metric, self.n_classes = metric, measurement.n_classes
        self.n_predicted = max(self.n_classes, np.max(predictions) + 1)
        shape = [self.n_predicted] * len(predictions)
        cells, self.codes = np.unique(np.ravel_multi_index(predictions, shape), return_inverse=True)
        self.models = list(zip((1, -1), np.unravel_index(cells, shape), strict=False))

        require_memory(
            80 * len(cells) * self.n_classes,
            f"A score among {self.n_classes:,} classes",
            "Merge classes, or measure on a random sample of the rows.",
        )
        is_verified = measurement.is_verified
        self.known = measurement.counts_by(self.codes, len(cells), is_verified)
        unknown = measurement.counts_by(self.codes, len(cells), ~is_verified)
        self.expected: FloatArray = self.known + unknown
        self.n_unknown = np.bincount(self.codes, ~is_verified)[:, None]
        self.log_proba = np.log(unknown / np.maximum(self.n_unknown, 1) + _FLOOR / self.n_classes)

    def _confusion(self, counts: FloatArray, predicted: IntArray) -> FloatArray:
        by_prediction = np.zeros((self.n_predicted, self.n_classes))
        np.add.at(by_prediction, predicted, counts)
        return by_prediction.T

    def score(self, counts: FloatArray) -> float:
        return sum(
            sign * self.metric.score(self._confusion(counts, predicted))
            for sign, predicted in self.models
        )

    def gradient(self, counts: FloatArray) -> FloatArray:
        terms = [
            sign * self.metric.gradient(self._confusion(counts, predicted)).T[predicted]
            for sign, predicted in self.models
        ]
        return np.sum(terms, axis=0)

    def tilted(self, gradient: FloatArray | float, tilt: float) -> FloatArray:
        return self.known + self.n_unknown * softmax(self.log_proba + tilt * gradient, axis=1)

    def with_total(self, gradient: FloatArray, total: float) -> FloatArray:
        """Return the tilted counts with this ``Σ counts gradient``, or the nearest to it."""
        unit = np.ptp(gradient, axis=1).max() or 1

        def counts(scaled_tilt: float) -> FloatArray:
            return self.tilted(gradient, np.sinh(scaled_tilt) / unit)

        def excess(scaled_tilt: float) -> float:
            return np.vdot(counts(scaled_tilt), gradient) - total

        if excess(_MAX_TILT) <= 0:
            return counts(_MAX_TILT)
        if excess(-_MAX_TILT) >= 0:
            return counts(-_MAX_TILT)
        return counts(brentq(excess, -_MAX_TILT, _MAX_TILT))

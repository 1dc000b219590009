"""Totals of any value that depends on each row's true class."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
import scipy.sparse as sp

from ..._labels import NO_LABEL
from ..._utils.algebra import sum_by
from ..._utils.arrays import to_dense
from ..._utils.typing import BoolArray, FloatArray, HostMatrix, IntArray
from ..intervals import CONFIDENCE, Draw, RowValues, Sample, UpperEnd, sample_of_draws
from ..posterior import ClassPosterior
from ..results import noise_rate, noise_rate_range
from ..state import State


class Estimated(NamedTuple):
    """Figures and their ranges, as three arrays of one shape."""

    value: FloatArray
    low: FloatArray
    high: FloatArray

    @property
    def range(self) -> FloatArray:
        """The two ends along a last axis, widened where need be to hold the value."""
        return np.stack([np.minimum(self.low, self.value), np.maximum(self.high, self.value)], -1)


@dataclass(frozen=True)
class Measurement:
    """The figures are about all rows, with or without a label.

    Their ranges are confidence intervals if there are draws, and otherwise plausible ranges.
    """

    state: State
    draws: Sequence[Draw]
    # Without a sample, this share of the rows may be of any other class than expected.
    doubtful_share: float
    strata: IntArray | None = None  # (n,): groups that are each measured by their own drawn rows
    confidence: float = CONFIDENCE

    @classmethod
    def of(cls, state: State, draws: Sequence[Draw]) -> Self:
        """Where neither a sample nor the data shows noise, the labels are taken as they are.

        The posterior would otherwise take an overlap of classes for noise, and credit a model for
        the errors that it shares with the class scores.
        """
        if not state.has_signal:
            doubtful_share, proves_noise = 1.0, False
        else:
            rate, (low, high) = noise_rate(state), noise_rate_range(state)
            doubtful_share = 1 - state.is_labeled.mean() * (1 - max(rate - low, high - rate))
            proves_noise = low > 0 or state.review is not None
        measurement = cls(state, draws, doubtful_share)
        if measurement.has_guarantee or proves_noise:
            return measurement
        known = np.where(measurement.is_verified, measurement.true_classes, state.labels)
        return cls(replace(state, posterior=state.posterior.with_facts(known)), (), doubtful_share)

    @property
    def n_rows(self) -> int:
        return len(self.state.labels)

    @property
    def n_classes(self) -> int:
        return len(self.state.classes)

    @cached_property
    def true_classes(self) -> IntArray:
        review = self.state.review
        return np.full(self.n_rows, NO_LABEL) if review is None else review.true_classes

    @cached_property
    def is_verified(self) -> BoolArray:
        return self.true_classes != NO_LABEL

    @cached_property
    def sample(self) -> Sample | None:
        if not self.draws:
            return None
        doubts = 1 - self.state.before_answers.posterior.proba.max(axis=1)
        return sample_of_draws(self.draws, doubts, self.strata)

    @property
    def has_guarantee(self) -> bool:
        return self.sample is not None or bool(self.is_verified.all())

    # The rows' values

    @cached_property
    def _columns(self) -> tuple[HostMatrix, HostMatrix]:
        """The (n, K) posterior, and that of the held-out rows, each stored by class."""
        review = self.state.review
        posteriors = self.state.posterior, review.held_out() if review else self.state.posterior[:0]
        first, second = (one.candidates.to_matrix(one.proba) for one in posteriors)
        return (sp.csc_array(first) if sp.issparse(first) else first), to_dense(second)

    def membership(self, class_index: int) -> RowValues:
        """Return the values that are 1 for a row of one true class, and 0 for any other."""
        proba, held_out = self._columns
        chances = to_dense(proba[:, [class_index]])[:, 0].astype(float)
        if (review := self.state.review) is not None:
            chances[review.held_out_rows] = held_out[:, class_index]
        return RowValues.of_events(chances, self.true_classes == class_index, self.is_verified)

    def values_in(self, table: FloatArray, codes: IntArray) -> RowValues:
        """Return the values ``table[codes[i], true class of row i]``."""

        def expectation(posterior: ClassPosterior, rows: IntArray | slice) -> FloatArray:
            return (posterior.proba * posterior.candidates.take_rows(table, codes[rows])).sum(1)

        return RowValues(
            expected=self.state.without_own_answers(expectation),
            known=np.where(self.is_verified, table[codes, self.true_classes], np.nan),
            least=table.min(axis=1)[codes],
            most=table.max(axis=1)[codes],
        )

    def counts_by(self, codes: IntArray, n_codes: int, rows: BoolArray) -> FloatArray:
        """Return the expected (n_codes, K) numbers of some rows, by their code and true class."""
        posterior = self.state.posterior
        cells = codes[:, None] * self.n_classes + posterior.candidates.column_classes()
        weights = posterior.proba * rows[:, None]
        counts = sum_by(cells.ravel(), weights.ravel(), n_codes * self.n_classes)
        return counts.reshape(n_codes, self.n_classes)

    # Their totals

    def shift(self, values: RowValues, parts: IntArray, n_parts: int) -> FloatArray:
        """Return what makes the model's total over each part unbiased."""
        if self.sample is None:
            return np.zeros(n_parts)
        return sum_by(parts, self.sample.shifts(values), n_parts)

    def upper_end(self, values: RowValues, parts: IntArray, n_parts: int) -> UpperEnd:
        """Without a sample, ``rise`` is the most by which one row's class can change the total."""
        if self.sample is not None:
            return self.sample.upper_end(values, parts, n_parts)
        estimate, least, most = (
            sum_by(parts, values.known_or(others), n_parts)
            for others in (values.expected, values.least, values.most)
        )
        rise, nothing = np.zeros((2, n_parts))
        np.maximum.at(rise, parts, (values.most - values.least) * ~self.is_verified)
        return UpperEnd(estimate, nothing, nothing, rise, least, most)

    def value_of(self, end: UpperEnd, n_rows: IntArray | int) -> FloatArray:
        """Return the upper ends of totals, each of which is over ``n_rows``."""
        if self.sample is not None:
            return end.value(self.confidence)
        return np.minimum(end.estimate + self.doubtful_share * n_rows * end.rise, end.most)

    def total_range(
        self, values: RowValues, parts: IntArray, n_parts: int
    ) -> tuple[FloatArray, FloatArray]:
        """Return the lower and the upper end of the total over each part."""
        sizes = np.bincount(parts, minlength=n_parts)
        low, high = (self.upper_end(one, parts, n_parts) for one in (values.negated(), values))
        return 0 - self.value_of(low, sizes), self.value_of(high, sizes)

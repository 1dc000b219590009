"""An interval for each entry of the transition matrix."""

import numpy as np

from ..._utils.typing import FloatArray
from ..intervals import RowValues, UpperEnd
from .measurement import Measurement

_N_HALVINGS = 20


def transition_range(measurement: Measurement) -> tuple[FloatArray, FloatArray]:
    """Return the (K, K) lower and upper ends, for the rows that have a label.

    An entry is a ratio ``A / (A + B)``, where A counts the rows of true class i with the label j,
    and B those with other labels. Its interval holds each t for which the interval of the total
    ``(1 - t) A - t B`` holds 0. That is Fieller's method, which stays valid for a rare class.
    """
    state, n_classes = measurement.state, measurement.n_classes
    labels = np.where(state.is_labeled, state.labels, n_classes)

    def by_label(values: RowValues) -> tuple[UpperEnd, UpperEnd]:
        """Return the totals over the rows with each label, and over those with any other."""
        end = measurement.upper_end(values, labels, n_classes + 1)
        end = UpperEnd(*(part[:n_classes] for part in end))
        return end, end.of_the_others()

    by_class: list[FloatArray] = []
    for index in range(n_classes):
        values = measurement.membership(index)
        by_class.append(np.array([*by_label(values), *by_label(values.negated())]))
    A, B, minus_A, minus_B = (UpperEnd(*parts) for parts in np.stack(by_class, axis=2))
    return 1 - _greatest_ratio(measurement, B, minus_A), _greatest_ratio(measurement, A, minus_B)


def _greatest_ratio(measurement: Measurement, A: UpperEnd, minus_B: UpperEnd) -> FloatArray:
    """Find by bisection the greatest t for which ``(1 - t) A - t B`` may be 0 or more."""
    low, high = np.zeros_like(A.estimate), np.ones_like(A.estimate)
    for _ in range(_N_HALVINGS):
        middle = (low + high) / 2
        end = A.times(1 - middle).plus(minus_B.times(middle))
        is_possible = measurement.value_of(end, measurement.n_rows) >= 0
        low, high = np.where(is_possible, middle, low), np.where(is_possible, high, middle)
    return high

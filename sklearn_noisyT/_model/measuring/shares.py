"""The true share of each class, in each group of rows."""

from dataclasses import replace

import numpy as np

from ..._utils.algebra import normalize_rows
from ..._utils.typing import IntArray
from .measurement import Estimated, Measurement

# The model's share of a class is taken to be off by about this part of it, or of the other classes'
# share if that is less. It only sets the estimate within its interval. Nearby values do as well.
SHARE_ERROR = 0.2


def class_shares(measurement: Measurement, groups: IntArray, n_groups: int) -> Estimated:
    """Return (n_groups, K) shares. A group without rows has the overall ones, and ranges of 0 to 1.

    Each interval rests on the group's own drawn rows, and on the model that all answers taught.
    The estimate is the mean of the model's and the unbiased one, by their precisions. So that of a
    small group is mostly the model's.
    """
    measurement = replace(measurement, strata=groups)
    sizes = np.bincount(groups, minlength=n_groups)[:, None]
    counts = measurement.counts_by(groups, n_groups, np.ones(len(groups), dtype=bool))
    shifts, lows, highs = np.zeros((3, *counts.shape))
    for index in range(measurement.n_classes):
        values = measurement.membership(index)
        shifts[:, index] = measurement.shift(values, groups, n_groups)
        lows[:, index], highs[:, index] = measurement.total_range(values, groups, n_groups)

    halfway = np.clip(counts + shifts / 2, 0, sizes)
    model_variances = (SHARE_ERROR * np.minimum(halfway, sizes - halfway)) ** 2
    sample_variances = ((highs - lows) / 4) ** 2
    counts += shifts * model_variances / (model_variances + sample_variances + 1e-9)
    counts = np.clip(counts, lows, highs)

    has_rows, divisors = sizes > 0, np.maximum(sizes, 1)
    return Estimated(
        normalize_rows(np.where(has_rows, counts, counts.sum(axis=0))),
        lows / divisors,
        np.where(has_rows, highs / divisors, 1),
    )

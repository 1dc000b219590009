"""What a random sample of verified rows proves, whether or not the model is right.

Any total over the rows is estimated by the model's expectation, plus the drawn rows' residuals,
each weighted by the number of unverified rows that it stands for. This is the difference estimator
of survey sampling. A residual comes from a model that did not learn from its row.
"""

from dataclasses import dataclass

import numpy as np
from scipy.stats import pearson3

from ..._utils import constants
from ..._utils.typing import BoolArray, FloatArray, IntArray


@dataclass(frozen=True)
class DrawnSample:
    """Rows are numbered as in the arrays that ``from_chances`` got."""

    chances: FloatArray  # (n,): of having been drawn and answered
    rows: IntArray  # (n_drawn,)
    weights: FloatArray  # (n_drawn,): the unverified rows that each stands for
    unverified: IntArray

    @classmethod
    def from_chances(
        cls, chances: FloatArray, is_verified: BoolArray, is_counted: BoolArray
    ) -> "DrawnSample | None":
        """Return the sample of the rows that count, or None if none of them was drawn.

        The chances are scaled to the number of answers, so a review may stop early.
        """
        is_open = is_counted & (chances < 1)
        rows = np.flatnonzero(is_open & is_verified)
        if not len(rows):
            return None
        scale = len(rows) / chances[is_open].sum()
        chances = np.where(chances < 1, np.minimum(scale * chances, 1 - 1e-9), 1)
        weights = 1 / chances[rows] - 1
        weights *= (is_open.sum() - len(rows)) / weights.sum()
        return cls(chances, rows, weights, np.flatnonzero(is_counted & ~is_verified))

    def total_interval(self, expected: FloatArray, residuals: FloatArray) -> tuple[float, float]:
        """Return a 95% interval for how many of the unverified rows have some property.

        ``expected`` is the model's (n,) chance of it. ``residuals`` is, for each drawn row, 0 or 1
        less its held-out chance.

        Each end adds one more drawn row, with the most extreme weighted residual that any
        unverified row could have. That keeps the interval valid where large residuals are rare,
        and the sample has none.
        """
        expected, chances = expected[self.unverified], self.chances[self.unverified]
        total = expected.sum() + self.weights @ residuals
        mean_residual = self.weights @ residuals / max(self.weights.sum(), 1e-9)
        deviations = _standard_weights(self.weights) * (residuals - mean_residual)

        def margin(sign: int, room: FloatArray) -> float:
            extremes = _standard_weights(1 / chances - 1) * room
            quantile = _upper_quantile(sign * deviations, extremes.max(initial=0))
            # No drawn row stands for one that was certain to be checked, and was not.
            return quantile + room[chances == 1].sum()

        low, high = total - margin(-1, expected), total + margin(1, 1 - expected)
        return float(np.clip(low, 0, len(expected))), float(np.clip(high, 0, len(expected)))

    @property
    def variance_weights(self) -> FloatArray:
        return _standard_weights(self.weights) ** 2


def _standard_weights(weights: FloatArray) -> FloatArray:
    """Return ``sqrt(1 - π) / π``, by which a residual adds to the standard error, from 1/π - 1."""
    return np.sqrt(weights * (weights + 1))


def _upper_quantile(deviations: FloatArray, extreme: float) -> float:
    """Return the upper quantile of ``Σ (G_i - 1) deviations[i] + G_0 extreme``.

    The G_i are independent standard exponentials, as in the Bayesian bootstrap. G_0 is a gamma
    variable of shape ``(1 + s) / 2``, where s is the extreme row's share of all squares. So that
    row counts in full if the sample shows nothing like it, as in Clopper and Pearson's interval,
    and half if it shows many, as in Jeffreys's. A shifted gamma distribution with the sum's first
    three cumulants stands in for it.
    """
    squares = deviations @ deviations
    if squares + extreme**2 == 0:
        return 0.0
    shape = (1 + extreme**2 / (squares + extreme**2)) / 2
    scale = np.sqrt(squares + shape * extreme**2)
    skewness = 2 * ((deviations**3).sum() + shape * extreme**3) / scale**3
    level = (1 + constants.CONFIDENCE) / 2
    return float(pearson3.ppf(level, skewness, loc=shape * extreme, scale=scale))


def contradicts_chances(chances: FloatArray, is_verified: BoolArray, values: FloatArray) -> bool:
    """Whether the verified rows are too many for their chances, or have too great ``values``.

    The (n,) values lie in [0, 1], and are known for all rows. By Bernstein's inequality, a true
    sample fails either test with a chance below ``FALSE_ALARM_CHANCE``.
    """
    is_open = chances < 1
    chances, is_drawn, values = chances[is_open], is_verified[is_open], values[is_open]
    if not is_drawn.any():
        return False
    log_odds = -np.log(constants.FALSE_ALARM_CHANCE)

    def is_too_great(terms: FloatArray, chances: FloatArray) -> bool:
        variance = chances @ terms**2
        limit = log_odds / 3 + np.sqrt(log_odds**2 / 9 + 2 * log_odds * variance)
        return bool(terms[is_drawn].sum() - chances @ terms > limit)

    centered = values - chances @ values / chances.sum()
    answered = chances * is_drawn.sum() / chances.sum()
    return is_too_great(np.ones(len(chances)), chances) or is_too_great(centered, answered)


def lacks_confirmations(chances: FloatArray, is_verified: BoolArray, is_wrong: BoolArray) -> bool:
    """Whether many drawn rows have no answer, and all the others are corrections."""
    is_drawn = is_verified & (chances < 1)
    n_answers, n_expected = is_drawn.sum(), chances[chances < 1].sum()
    is_short = constants.MIN_TELLING_ANSWERS <= n_answers < constants.MAX_WRONG_SHARE * n_expected
    return bool(is_short and is_wrong[is_drawn].all())

"""What randomly drawn rows prove, whether or not the model is right.

Any total over the rows is estimated by the model's expectation, plus the drawn rows' residuals,
each weighted by the number of other rows that it stands for. This is the difference estimator of
survey sampling. A residual comes from a model that did not learn from its row.

Each draw gives such an estimate by itself, and these are averaged (Des Raj's estimator). So rows
may be picked by hand, for any reason, before, between and after the draws.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from scipy.stats import pearson3

from .._utils.typing import BoolArray, FloatArray, IntArray

# The level of the guaranteed intervals. By judgement: the usual one.
CONFIDENCE = 0.95
_BELOW_ONE = 1 - 1e-9


class Draw(NamedTuple):
    """Rows that were drawn with known chances."""

    rows: IntArray  # those that the review has reached, whether or not it answered them
    # (n,), up to a common factor. It is 0 for a row that was answered before, or added after.
    chances: FloatArray


@dataclass(frozen=True)
class Sample:
    """Any number of draws, averaged by their sizes. All arrays are (n,).

    For values v, and the model's expectations e of them, the estimate of ``Σ v`` is::

        Σ direct v  +  Σ (1 - direct) e  +  Σ weights (v - e)
    """

    direct: FloatArray  # the share of the draws that drew the row, or gave it no chance
    weights: FloatArray  # the undrawn rows that the row stands for
    spreads: FloatArray  # the factor by which its residual adds to the standard error
    possible_spreads: FloatArray  # what an undrawn row's would have been
    chances: FloatArray  # of being in any of the draws
    is_drawn: BoolArray

    @classmethod
    def of(
        cls, draws: Sequence[Draw], is_counted: BoolArray, precisions: Sequence[float] | None = None
    ) -> Self | None:
        """Return the sample of the rows that count, or None if none of them was drawn.

        ``precisions`` has a factor on each draw's share of the average.
        """
        sizes = [np.count_nonzero(is_counted[draw.rows]) for draw in draws]
        if not sum(sizes):
            return None
        direct, weights, spreads, possible_spreads = np.zeros((4, len(is_counted)))
        never_drawn, is_drawn = np.ones(len(is_counted)), np.zeros(len(is_counted), dtype=bool)
        shares = np.multiply(sizes, precisions or 1)
        for draw, size, share in zip(draws, sizes, shares / shares.sum(), strict=True):
            if not size:
                continue
            rows = draw.rows[is_counted[draw.rows]]
            # Scaled to the rows that were reached, so that a review may stop early.
            scale = size / draw.chances[is_counted].sum(dtype=float)
            chances = np.minimum(scale * draw.chances.astype(float), _BELOW_ONE)
            is_missed = is_counted & (chances > 0)
            is_missed[rows] = False
            row_weights = 1 / chances[rows] - 1
            row_weights *= is_missed.sum() / row_weights.sum()

            direct += share * ~is_missed
            weights[rows] += share * row_weights
            spreads[rows] += share * _standard_weights(row_weights)
            possible = share * _standard_weights(1 / chances[is_missed] - 1)
            possible_spreads[is_missed] = np.maximum(possible_spreads[is_missed], possible)
            never_drawn *= 1 - chances
            is_drawn[draw.rows] = True
        return cls(direct, weights, spreads, possible_spreads, 1 - never_drawn, is_drawn)

    def total_range(
        self, expected: FloatArray, least: FloatArray, most: FloatArray, sizes: FloatArray
    ) -> tuple[float, float]:
        """Return a 95% interval for the total of values that lie between 0 and ``sizes``.

        An answered row has its value in ``least`` and ``most``, and any other has 0 and its size.
        So each end assumes the worst of a row that was passed over, or could not be drawn.
        """
        high = self._upper_end(expected, most, sizes)
        low = sizes.sum() - self._upper_end(sizes - expected, sizes - least, sizes)
        return float(np.clip(low, least.sum(), most.sum())), float(
            np.clip(high, least.sum(), most.sum())
        )

    def _upper_end(self, expected: FloatArray, values: FloatArray, sizes: FloatArray) -> float:
        """Add one more drawn row, with the most extreme residual that any undrawn row could have.

        That keeps the interval valid where large residuals are rare, and the sample has none.
        """
        residuals = values - expected
        total = expected.sum() + (self.direct + self.weights) @ residuals
        mean_residual = self.weights @ residuals / max(self.weights.sum(), 1e-9)
        deviations = (self.spreads * (residuals - mean_residual))[self.is_drawn]
        extreme = (self.possible_spreads * (sizes - expected)).max()
        return float(total + _upper_quantile(deviations, extreme))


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
    level = (1 + CONFIDENCE) / 2
    return float(pearson3.ppf(level, skewness, loc=shape * extreme, scale=scale))

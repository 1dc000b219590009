"""What randomly drawn rows prove, whether or not the model is right.

Any total over the rows is estimated by the model's expectation, plus the drawn rows' residuals,
each weighted by the number of other rows that it stands for. This is the difference estimator of
survey sampling. A residual comes from a model that did not learn from its row.

Each draw gives such an estimate by itself, and these are averaged (Des Raj's estimator). So rows
may be picked by hand, for any reason, before, between and after the draws.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple, Self

import numpy as np
from scipy.stats import pearson3

from .._utils.algebra import sum_by
from .._utils.typing import BoolArray, FloatArray, IntArray

# The level of the guaranteed intervals. By judgement: the usual one.
CONFIDENCE = 0.95
# How fast the extra row of an interval fades as the sample shows others as large. With this power,
# rare errors of either sign are covered in 93% of the draws at their worst; a test computes that.
UNSEEN_POWER = 2
# Rows whose chances sum to this are all missed as often as one end of an interval may fail.
_MISSABLE = -np.log((1 - CONFIDENCE) / 2)
_N_LEVELS = 100
_BELOW_ONE = 1 - 1e-9
_TINY = 1e-100  # keeps 0 / 0 at 0


class Draw(NamedTuple):
    """Rows that were drawn with known chances."""

    rows: IntArray  # those that the review has reached, whether or not it answered them
    # (n,), up to a common factor. It is 0 for a row that was answered before, or added after.
    chances: FloatArray


class UpperEnd(NamedTuple):
    """What the upper end of a total's interval depends on. The arrays have an entry for each total.

    A lower end is the negated upper end of the negated values.
    """

    estimate: FloatArray
    squares: FloatArray  # Σ t², where t is a drawn row's term of the standard error
    cubes: FloatArray  # Σ t³
    rise: FloatArray  # the t of the most extreme rows that the sample may have missed
    least: FloatArray  # the totals that the answers leave possible
    most: FloatArray

    def value(self, confidence: float = CONFIDENCE) -> FloatArray:
        """Add the upper quantile of ``Σ (G - 1) t + G0 rise`` to the estimate.

        Each G is an independent standard exponential, as in the Bayesian bootstrap. The last term
        is one more drawn row, which keeps the interval valid where large residuals are rare. G0 is
        a gamma variable, whose shape says how much that row counts::

            shape = unseen + (1 - unseen) lopsided / 2

        ``unseen`` is near 1 if the sample shows nothing as large as that row, which then counts in
        full, as in Clopper and Pearson's interval. ``lopsided`` is near 1 if the sample's large
        terms all have one sign, and the row then counts half, as in Jeffreys's. A shifted gamma
        distribution with the sum's first three cumulants stands in for it.
        """
        unseen = (self.rise**2 / (self.squares + self.rise**2 + _TINY)) ** UNSEEN_POWER
        lopsided = np.minimum(abs(self.cubes) / (self.squares * self.rise + _TINY), 1)
        shape = unseen + (1 - unseen) * lopsided / 2
        mean = self.estimate + shape * self.rise
        scale = np.sqrt(self.squares + shape * self.rise**2)
        cubes = self.cubes + shape * self.rise**3
        quantile = pearson3.ppf((1 + confidence) / 2, 2 * cubes / (scale**3 + _TINY))
        return np.clip(mean + scale * quantile, self.least, self.most)

    def times(self, factor: FloatArray) -> "UpperEnd":
        """Multiply the values by a factor that is not negative."""
        powers = UpperEnd(*np.array([1, 2, 3, 1, 1, 1]))
        return UpperEnd(*(part * factor**power for part, power in zip(self, powers, strict=True)))

    def plus(self, other: "UpperEnd") -> "UpperEnd":
        """Add a total over other rows."""
        sums = UpperEnd(*map(np.add, self, other))
        return sums._replace(rise=np.maximum(self.rise, other.rise))

    def of_the_others(self) -> "UpperEnd":
        """From totals over parts of the rows, return for each part the total over all the rest."""
        sums = UpperEnd(*(part.sum() - part for part in self))
        second, first = np.sort(np.append(self.rise, 0))[-2:]
        rise = np.full_like(self.rise, first)
        rise[self.rise.argmax()] = second
        return sums._replace(squares=np.maximum(sums.squares, 0), rise=rise)


class RowValues(NamedTuple):
    """What is known of some value of each row. All arrays are (n,)."""

    expected: FloatArray  # by the model, and for an answered row without its answer
    known: FloatArray  # an answered row's value, and NaN for any other
    least: FloatArray  # over all classes that the row could have
    most: FloatArray

    @classmethod
    def of_events(cls, chances: FloatArray, happened: BoolArray, is_known: BoolArray) -> Self:
        """Values that are 0 or 1."""
        known = np.where(is_known, happened, np.nan)
        return cls(chances, known, np.zeros(len(known)), np.ones(len(known)))

    def negated(self) -> "RowValues":
        return RowValues(-self.expected, -self.known, -self.most, -self.least)

    def known_or(self, others: FloatArray) -> FloatArray:
        return np.where(np.isnan(self.known), others, self.known)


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
    strata: IntArray  # a drawn row stands only for rows with its own number

    @classmethod
    def of(
        cls,
        draws: Sequence[Draw],
        is_counted: BoolArray,
        precisions: Sequence[float] | None = None,
        strata: IntArray | None = None,
    ) -> Self | None:
        """Return the sample of the rows that count, or None if none of them was drawn.

        ``precisions`` has a factor on each draw's share of the average. With ``strata``, the rows
        that a draw has in each stratum are taken as a draw from that stratum.
        """
        strata = np.zeros(len(is_counted), dtype=int) if strata is None else strata
        sum_by_stratum = partial(np.bincount, minlength=strata.max() + 1)
        drawn = [draw.rows[is_counted[draw.rows]] for draw in draws]
        sizes = np.array([sum_by_stratum(strata[rows]) for rows in drawn])
        if not sizes.any():
            return None
        shares = sizes * np.reshape(precisions or 1, (-1, 1))
        shares = shares / (shares.sum(axis=0) + _TINY)

        weights, spreads, possible_spreads = np.zeros((3, len(strata)))
        direct = 1.0 * (sizes.sum(axis=0) == 0)[strata]
        never_drawn, is_drawn = np.ones(len(strata)), np.zeros(len(strata), dtype=bool)
        for draw, rows, size, share in zip(draws, drawn, sizes, shares, strict=True):
            if not len(rows):
                continue
            # Scaled to the rows that were reached, so that a review may stop early.
            scale = size / (sum_by_stratum(strata, draw.chances * is_counted) + _TINY)
            chances = np.minimum(scale[strata] * draw.chances, _BELOW_ONE)
            is_missed = is_counted & (chances > 0)
            is_missed[rows] = False
            row_weights, own = 1 / chances[rows] - 1, strata[rows]
            n_missed = sum_by_stratum(strata[is_missed])
            row_weights *= n_missed[own] / sum_by_stratum(own, row_weights)[own]

            direct += share[strata] * ~is_missed
            weights[rows] += share[own] * row_weights
            spreads[rows] += share[own] * _standard_weights(row_weights)
            possible = share[strata[is_missed]] * _standard_weights(1 / chances[is_missed] - 1)
            possible_spreads[is_missed] = np.maximum(possible_spreads[is_missed], possible)
            never_drawn *= 1 - chances
            is_drawn[draw.rows] = True
        return cls(direct, weights, spreads, possible_spreads, 1 - never_drawn, is_drawn, strata)

    def shifts(self, values: RowValues) -> FloatArray:
        """Return the (n,) terms that the undrawn rows' residuals add to the model's total."""
        residuals = values.known_or(values.expected) - values.expected
        return (self.direct + self.weights - 1) * residuals

    def upper_end(self, values: RowValues, parts: IntArray, n_parts: int) -> UpperEnd:
        """Describe the total over each part of the rows, which the (n,) ``parts`` number.

        It assumes the worst of a row that was passed over, or could not be drawn.
        """

        def total(terms: FloatArray, rows: IntArray | slice = slice(None)) -> FloatArray:
            return sum_by(parts[rows], terms, n_parts)

        worst, rows = values.known_or(values.most), np.flatnonzero(self.is_drawn)
        residuals = worst - values.expected
        sum_by_stratum = partial(sum_by, self.strata[rows], n_codes=self.strata.max() + 1)
        means = sum_by_stratum(self.weights[rows] * residuals[rows])
        means /= sum_by_stratum(self.weights[rows]) + _TINY
        centres = values.expected + means[self.strata]
        terms = self.spreads[rows] * (worst - centres)[rows]
        possible_terms = self.possible_spreads * np.maximum(values.most - centres, 0)
        return UpperEnd(
            estimate=total(values.expected + (self.direct + self.weights) * residuals),
            squares=total(terms**2, rows),
            cubes=total(terms**3, rows),
            rise=self._rise(possible_terms * (values.most > values.least), parts, n_parts),
            least=total(values.known_or(values.least)),
            most=total(worst),
        )

    def _rise(self, terms: FloatArray, parts: IntArray, n_parts: int) -> FloatArray:
        """Return each part's mean of the greatest (n,) terms that undrawn rows could have had.

        It is over as many rows as a sample may well miss altogether. So a few rows that could have
        a huge term are not taken for many. The terms are rounded up to levels, which saves a sort.
        """
        greatest = np.zeros(n_parts)
        np.maximum.at(greatest, parts, terms)
        steps_down = (_N_LEVELS * (1 - terms / (greatest[parts] + _TINY))).astype(int)
        cells = parts * _N_LEVELS + np.minimum(steps_down, _N_LEVELS - 1)
        chances = np.bincount(cells, self.chances * (terms > 0), n_parts * _N_LEVELS)
        taken = np.minimum(chances.reshape(n_parts, -1).cumsum(axis=1), _MISSABLE)
        levels = 1 - np.arange(_N_LEVELS) / _N_LEVELS
        return greatest * (np.diff(taken, prepend=0) @ levels) / (taken[:, -1] + _TINY)

    def total_range(self, values: RowValues) -> tuple[float, float]:
        """Return a 95% interval for the total over all rows."""
        one_part = np.zeros_like(self.strata)
        low, high = (self.upper_end(v, one_part, 1).value() for v in (values.negated(), values))
        return 0 - low.item(), high.item()  # and never -0.0


def sample_of_draws(
    draws: Sequence[Draw], doubts: FloatArray, strata: IntArray | None = None
) -> Sample | None:
    """Weigh the draws by their precision. Later ones have more, as their pools are cleaner."""
    variances = doubts * (1 - doubts)
    pools = [draw.chances > 0 for draw in draws]
    precisions = [1 / (np.count_nonzero(pool) * float(variances @ pool + 1)) for pool in pools]
    return Sample.of(draws, np.ones(len(doubts), dtype=bool), precisions, strata)


def _standard_weights(weights: FloatArray) -> FloatArray:
    """Return ``sqrt(1 - π) / π``, by which a residual adds to the standard error, from 1/π - 1."""
    return np.sqrt(weights * (weights + 1))

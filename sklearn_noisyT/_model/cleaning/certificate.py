"""An upper bound on the errors of fixed labels, which holds however often it is looked at.

Rows are drawn one by one, uniformly and without replacement. If the labels have M errors in all,
the next row is wrong with a known chance::

    mu = (M - the errors among the rows that can no longer be drawn) / the rows that can

The evidence against M is the likelihood ratio of the smaller chance ``ratio * mu`` to ``mu``::

    evidence(M) = Π (ratio if the row is wrong, or else (1 - ratio mu) / (1 - mu))

For the true M, this is a martingale with the mean 1. By Ville's inequality, it ever reaches
``1 / risk`` with a chance of at most ``risk``. It grows with M, so the greatest M that it has not
rejected is an upper bound. Between the draws, any other rows may be checked, and ``ratio`` changed.

The evidence can only fall if a right label is taken for a wrong one. So a row without an answer
counts as wrong, and the bound holds whichever rows a person skips, and for whatever reason.
"""

from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ..._utils.typing import BoolArray, FloatArray, IntArray
from ..intervals import CONFIDENCE

# The first test's share of the risk. By judgement: a second test is seldom needed.
FIRST_RISK_SHARE = 0.9
_BELOW_ONE = 1 - 1e-12


def risk_of_test(n_earlier: int) -> float:
    """Return the chance that one test may fail. Those of all tests add up to ``1 - CONFIDENCE``."""
    later_share = (1 - FIRST_RISK_SHARE) / max(n_earlier * (n_earlier + 1), 1)
    return (1 - CONFIDENCE) * (later_share if n_earlier else FIRST_RISK_SHARE)


class UniformDraw(NamedTuple):
    rows: IntArray  # in the order of the draw
    is_in_pool: BoolArray  # (n,): the rows that could be drawn
    ratio: float  # which was chosen before the draw


@dataclass(frozen=True)
class SequentialTest:
    """The arrays have an entry for each drawn row, up to the last one that has an answer."""

    risk: float
    is_wrong: BoolArray
    n_found: IntArray  # the errors among the rows that could no longer be drawn
    n_in_pool: IntArray  # the rows that could
    ratios: FloatArray

    @classmethod
    def of(
        cls,
        draws: Sequence[UniformDraw],
        is_right: BoolArray,
        is_open: BoolArray,
        risk: float,
        n_errors: int | None = None,
    ) -> "SequentialTest":
        """``is_right`` marks the guesses that answers confirm, and ``is_open`` the unasked rows.

        The test ends before its first open row, if it has more evidence against ``n_errors`` there.
        So a row that one of several reviewers still holds does not count against the labels.
        """
        no_rows = np.empty(0, dtype=int)
        parts = [(no_rows, no_rows, no_rows, np.empty(0))]
        is_drawn = np.zeros(len(is_right), dtype=bool)
        for rows, is_in_pool, ratio in draws:
            # Two copies of an audit may have drawn from one pool, and not independently.
            if (is_drawn & is_in_pool).any():
                continue
            is_drawn[rows] = True
            is_wrong = ~is_right[rows]
            n_found = np.count_nonzero(~is_in_pool & ~is_right) + np.cumsum(is_wrong) - is_wrong
            n_in_pool = np.count_nonzero(is_in_pool) - np.arange(len(rows))
            parts.append((rows, n_found, n_in_pool, np.full(len(rows), ratio)))
        rows, n_found, n_in_pool, ratios = map(np.concatenate, zip(*parts, strict=True))

        def up_to(end: int) -> "SequentialTest":
            return cls(risk, ~is_right[rows[:end]], n_found[:end], n_in_pool[:end], ratios[:end])

        n_reached = _n_reached(is_open[rows])
        gaps = np.flatnonzero(is_open[rows[:n_reached]])
        if n_errors is None or not len(gaps):
            return up_to(n_reached)
        tests = up_to(n_reached), up_to(gaps[0])
        return max(tests, key=lambda test: test.log_evidence(np.array([n_errors]))[0][0])

    def log_evidence(self, n_errors: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Return the log evidence against some values of M: as it is, and at its greatest."""
        chances = np.clip((n_errors[:, None] - self.n_found) / self.n_in_pool, 0, _BELOW_ONE)
        if_right = np.log1p(-self.ratios * chances) - np.log1p(-chances)
        steps = np.where(self.is_wrong, np.log(self.ratios), if_right)
        return steps.sum(axis=1), np.cumsum(steps, axis=1).max(axis=1, initial=0)

    def most_errors(self, n_rows: int) -> int:
        """Return the upper bound on M."""

        def is_rejected(n_errors: int) -> bool:
            now, greatest = self.log_evidence(np.array([n_errors]))
            # The second condition is not needed for the risk, but heeds what later rows have shown.
            return bool(greatest[0] >= -np.log(self.risk) and now[0] >= 0)

        return bisect_left(range(n_rows + 1), True, key=is_rejected) - 1


def _n_reached(is_open: BoolArray) -> int:
    """Return the length of the beginning in which answers most outnumber gaps.

    Rows further on may have been picked for their doubt, with the rows before them still to come.
    """
    return int(np.append(0, np.cumsum(np.where(is_open, -1, 1))).argmax())

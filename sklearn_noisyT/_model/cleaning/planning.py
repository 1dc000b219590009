"""The fewest further reviews that can be expected to give a certificate."""

from typing import NamedTuple

import numpy as np

from ..._utils.typing import FloatArray, IntArray
from .certificate import SequentialTest

# The test's alternative is at least this share of its hypothesis, so that one unexpected error does
# not undo all evidence. Set by judgement.
MIN_RATIO = 0.1
_N_PICKED_STEPS, _N_DRAWN_STEPS, _N_EVIDENCE_STEPS = 200, 100, 32


class Plan(NamedTuple):
    n_picked: int  # the most doubtful rows
    n_drawn: int  # random rows, for the test
    ratio: float  # for their draws

    @property
    def n_reviews(self) -> int:
        return self.n_picked + self.n_drawn


def errors_after(doubts: FloatArray, n_picked: IntArray, n_drawn: IntArray) -> FloatArray:
    """Return the errors that so many reviews are expected to leave. The doubts are descending."""
    in_tail = np.append(np.cumsum(doubts[::-1])[::-1], 0)[n_picked]
    return in_tail * (1 - n_drawn / np.maximum(len(doubts) - n_picked, 1))


def cheapest_plan(
    doubts: FloatArray, n_allowed: int, n_found: int, test: SequentialTest, unknown_rate: float
) -> Plan:
    """Try many numbers of picked and of drawn rows, and take the least sum that is enough.

    ``doubts`` are those of the open rows, descending, and ``n_allowed`` errors may stay among them.
    The other rows have ``n_found`` errors. After k picks, a pool of N rows is left with a share p
    of errors, and n draws leave R of them. The test must reject ``n_allowed + 1``, under which the
    chance of drawing an error is on average::

        mu = p + (n_allowed + 1 - R) / sqrt(N (N - n))

    Each draw is then expected to add to the log evidence::

        p log(ratio) + (1 - p) log((1 - ratio mu) / (1 - mu)),   where ratio = p / mu

    Nobody can tell the share ``unknown_rate`` of the rows. These add to p and to R.
    """
    n_unproven = len(doubts) - n_allowed  # after so many answers, counting is proof enough
    if n_unproven <= 0:
        return Plan(0, 0, MIN_RATIO)
    n_picked = _steps(n_unproven, _N_PICKED_STEPS)[:, None]
    n_drawn = np.minimum(_steps(n_unproven, _N_DRAWN_STEPS), n_unproven - n_picked)
    n_in_pool = len(doubts) - n_picked
    n_left = errors_after(doubts, n_picked, n_drawn)
    shares = errors_after(doubts, n_picked, np.zeros(1, dtype=int)) / np.maximum(n_in_pool, 1)
    shares += unknown_rate * (1 - shares)
    n_spare = n_allowed + 1 - n_left - unknown_rate * len(doubts)
    margins = n_spare / np.sqrt(np.maximum(n_in_pool * (n_in_pool - n_drawn), 1))

    chances = np.clip(shares + margins, 1e-9, 1 - 1e-9)
    ratios = np.clip(shares / chances, MIN_RATIO, 1)
    if_right = np.log1p(-ratios * chances) - np.log1p(-chances)
    log_evidence = n_drawn * (shares * np.log(ratios) + (1 - shares) * if_right)
    log_evidence += _evidence_so_far(test, n_found + doubts.sum() - n_left + n_allowed + 1)

    n_reviews = n_picked + n_drawn
    is_enough = (log_evidence >= -np.log(test.risk)) | (n_reviews == n_unproven)
    costs = np.where(is_enough & (n_reviews > 0), n_reviews, np.inf)
    # Of equal costs, the last has the most picks, which remove more errors.
    row, column = divmod(costs.size - 1 - int(costs.ravel()[::-1].argmin()), costs.shape[1])
    # The draws begin while the picked rows are still in the pool.
    ratio = shares[0, 0] / (shares[0, 0] + max(margins[row, column], 1e-6))
    return Plan(int(n_picked[row, 0]), int(n_drawn[row, column]), max(float(ratio), MIN_RATIO))


def _steps(most: int, n_steps: int) -> IntArray:
    return np.unique(np.append(np.geomspace(1, most, n_steps).round(), 0)).astype(int)


def _evidence_so_far(test: SequentialTest, n_errors: FloatArray) -> FloatArray:
    known = np.linspace(n_errors.min(), n_errors.max(), _N_EVIDENCE_STEPS)
    return np.interp(n_errors, known, test.log_evidence(known)[0])

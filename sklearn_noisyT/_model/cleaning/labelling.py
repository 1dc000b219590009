"""One set of labels: the errors left in it, the most that it can have, and the work to prove it."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.optimize import brentq
from scipy.stats import binom

from ..._labels import NO_LABEL
from ..._utils.typing import BoolArray, FloatArray, IntArray
from ..intervals import RowValues, Sample
from ..sampling import FALSE_ALARM_CHANCE
from .certificate import SequentialTest
from .planning import Plan, cheapest_plan

# The model's count of the errors left is taken to be off by about this share of it. Nearby values
# do as well.
MODEL_ERROR = 0.5
_DOUBT_FLOOR = 1e-4
_MAX_SHIFT = 40.0  # in log odds


class ErrorsLeft(NamedTuple):
    """Numbers of rows."""

    estimate: float
    low: float
    high: float


@dataclass(frozen=True)
class Labelling:
    """All arrays are (n,)."""

    guesses: IntArray
    doubts: FloatArray
    answers: IntArray  # NO_LABEL for a row without one
    is_open: BoolArray  # neither answered, nor a row that nobody could tell
    n_allowed: int | None  # the errors that may stay
    test: SequentialTest  # of these guesses; it has no draws unless they were fixed
    sample: Sample | None
    random_rows: IntArray  # the drawn rows that have been gone through, in order
    # Without a sample, the plausible range reaches so many rows below and above the estimate.
    margins: tuple[float, float] = (0.0, 0.0)

    @cached_property
    def is_verified(self) -> BoolArray:
        return self.answers != NO_LABEL

    @cached_property
    def labels(self) -> IntArray:
        return np.where(self.is_verified, self.answers, self.guesses)

    @cached_property
    def is_corrected(self) -> BoolArray:
        return self.labels != self.guesses

    @property
    def is_measured(self) -> bool:
        return self.sample is not None or bool(self.is_verified.all())

    @cached_property
    def most_errors(self) -> int:
        """The test's bound on the errors left, or the number of rows without an answer."""
        n_tested = self.test.most_errors(len(self.guesses)) - int(self.is_corrected.sum())
        return min(max(n_tested, 0), int(np.count_nonzero(~self.is_verified)))

    @property
    def is_certified(self) -> bool:
        return self.n_allowed is not None and self.most_errors <= self.n_allowed

    @cached_property
    def errors_left(self) -> ErrorsLeft:
        """The sample estimates the errors of all guesses, of which the corrected ones are gone.

        The estimate is the mean of the sample's and the model's, by their precisions.
        """
        is_verified, is_corrected = self.is_verified, self.is_corrected
        expected = float(self.doubts @ ~is_verified)
        if self.sample is None:
            estimate, low, high = expected, expected - self.margins[0], expected + self.margins[1]
        else:
            errors = RowValues.of_events(self.doubts, is_corrected, is_verified)
            low, high = np.array(self.sample.total_range(errors)) - is_corrected.sum()
            shifts = self.sample.shifts(errors)
            shift = max(shifts.sum(), -expected)
            model_variance = (MODEL_ERROR * (expected + max(shift, 0))) ** 2
            # The interval of a few rows is cut to what is possible, which hides their variance.
            sample_variance = max(((high - low) / 4) ** 2, float(shifts @ shifts))
            estimate = expected + shift * model_variance / (model_variance + sample_variance + 1e-9)
        # A review ends just when its sample looks good, and only the test's bound allows for that.
        n_unverified = np.count_nonzero(~is_verified)
        high = float(self.most_errors if self.is_certified else np.clip(high, 0, n_unverified))
        low = float(np.clip(low, 0, high))
        return ErrorsLeft(float(np.clip(estimate, low, high)), low, high)

    @cached_property
    def n_unknown(self) -> int:
        """The rows that nobody could tell."""
        return int(np.count_nonzero(~self.is_open & ~self.is_verified))

    def open_doubts(self, n_errors: float) -> FloatArray:
        """Return the open rows' doubts, descending, if ``n_errors`` are left in all.

        All log odds are shifted alike to match.
        """
        doubts = self._sorted_doubts
        if not len(doubts):
            return doubts
        n_open_errors = n_errors * len(doubts) / (len(doubts) + self.n_unknown)
        n_open_errors = np.clip(n_open_errors, 1e-3, len(doubts) - 1e-3)
        odds_against = (1 - doubts) / doubts

        def shifted(shift: float) -> FloatArray:
            return 1 / (1 + odds_against * np.exp(-shift))

        def excess(shift: float) -> float:
            return np.log(shifted(shift).sum() / n_open_errors)

        return shifted(brentq(excess, -_MAX_SHIFT, _MAX_SHIFT, xtol=1e-3))

    @cached_property
    def _sorted_doubts(self) -> FloatArray:
        return np.sort(self.doubts[self.is_open].clip(_DOUBT_FLOOR, 1 - _DOUBT_FLOOR))[::-1]

    def plan_for(self, n_errors: float) -> Plan | None:
        """Return None without a target, or if the rows that nobody could tell are too many."""
        if self.is_certified:
            return Plan(0, 0, 1.0)
        if self.n_allowed is None or self.n_unknown > self.n_allowed:
            return None
        is_unknown = ~self.is_verified[self.random_rows]
        allowed_share = (self.n_allowed + 1) / len(self.guesses)
        if binom.sf(is_unknown.sum() - 1, len(is_unknown), allowed_share) < FALSE_ALARM_CHANCE:
            return None
        # A standard error low: if it is too high, the plan is to check all rows, and not to draw.
        unknown_rate = (is_unknown.sum() - np.sqrt(is_unknown.sum())) / max(len(is_unknown), 1)
        n_found = int(self.is_corrected.sum()) + self.n_unknown
        n_allowed = self.n_allowed - self.n_unknown
        return cheapest_plan(
            self.open_doubts(n_errors), n_allowed, n_found, self.test, unknown_rate
        )

    @cached_property
    def plan(self) -> Plan | None:
        return self.plan_for(self.errors_left.estimate)

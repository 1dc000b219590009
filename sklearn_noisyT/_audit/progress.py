"""How far an audit has come: its labels, the errors left in them, and whether they are proven."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from .._labels import NO_LABEL
from .._model.cleaning.certificate import SequentialTest, UniformDraw, risk_of_test
from .._model.cleaning.labelling import Labelling
from .._model.intervals import sample_of_draws
from .._model.results import noise_rate, noise_rate_range
from .._utils.execution import execution_context
from .._utils.typing import BoolArray, FloatArray, IntArray
from .categories import Categories
from .guesses import doubts_of_guesses, guess
from .record import Record, RecordedTest
from .review import Review

# Fixed labels are given up if a new test is expected to take less than this share of their reviews.
# By judgement: a smaller saving may be an error of the forecast.
RESTART_SHARE = 0.7


@dataclass(frozen=True)
class Progress:
    """Rows are those of the analysis's data, and classes are positions in ``names``."""

    review: Review
    max_error: float | None

    def with_record(self, record: Record) -> "Progress":
        """For a record that has the same answers, which saves computing what follows from them."""
        progress = Progress(self.review.with_record(record), self.max_error)
        has_new_test = len(record.tests) > len(self.review.record.tests)
        kept = ["_guessed", "guesses", *([] if has_new_test else ["_learning", "_chosen"])]
        vars(progress).update({name: vars(self)[name] for name in kept if name in vars(self)})
        return progress

    @cached_property
    def _guessed(self) -> Categories:
        return guess(self.review)

    @cached_property
    def names(self) -> list[str]:
        """The guesses' classes, and then those that only rows outside the fit or a test have."""
        review = self.review
        others = [*review.analysis.label_codes[1], *review.true_labels.values()]
        others += [name for test in review.tests for name in test.names]
        return [name for name in dict.fromkeys([*self._guessed.names, *others]) if name]

    def codes_of(self, names: list[str]) -> IntArray:
        code = {name: index for index, name in enumerate(self.names)}
        return np.array([code.get(name, NO_LABEL) for name in names], dtype=int)

    def names_of(self, codes: IntArray) -> np.ndarray:
        return np.array([*self.names, ""], dtype=object)[codes]

    @cached_property
    def guesses(self) -> IntArray:
        """By all answers so far. A row that was left out of the fit keeps its label."""
        guesses = self._given.copy()
        guesses[self.review.analysis.used] = self._guessed.codes
        return np.where(self._is_kept, self._given, guesses)

    @cached_property
    def _given(self) -> IntArray:
        codes, names = self.review.analysis.label_codes
        return self.codes_of(names)[codes]

    @cached_property
    def _is_kept(self) -> BoolArray:
        """A model's opinion of a test label would flatter the models that are tested on it."""
        return self.review.analysis.is_held_out & (self._given != NO_LABEL)

    def _doubts(self, guesses: IntArray) -> FloatArray:
        """A row that was left out of the fit is as doubtful as the others are on average."""
        used = self.review.analysis.used
        used_doubts = doubts_of_guesses(self.review, Categories(self.names, guesses[used]))
        doubts = np.full(len(guesses), used_doubts.mean())
        doubts[used] = used_doubts
        return np.where(guesses == NO_LABEL, 1, doubts)

    @cached_property
    def _answers(self) -> IntArray:
        answers, known = np.full(len(self.guesses), NO_LABEL), self.review.true_labels
        answers[list(known)] = self.codes_of(list(known.values()))
        return answers

    @property
    def _n_allowed(self) -> int | None:
        # 0.29 * 100 is a little under 29.
        return None if self.max_error is None else int(self.max_error * len(self.guesses) + 1e-9)

    def _test(self, draws: list[UniformDraw], is_right: BoolArray, number: int) -> SequentialTest:
        n_corrected = np.count_nonzero(self.review.is_verified & ~is_right)
        too_many = int(n_corrected) + (self._n_allowed or 0) + 1
        risk = risk_of_test(number)
        return SequentialTest.of(draws, is_right, self.review.is_open, risk, too_many)

    @cached_property
    def _learning(self) -> Labelling:
        """The labels that follow the answers, whose test is still to begin."""
        review, doubts = self.review, self._doubts(self.guesses)
        sample = sample_of_draws(review.reached_draws(), doubts)
        return Labelling(
            self.guesses,
            doubts,
            self._answers,
            review.is_open,
            self._n_allowed,
            self._test([], review.is_verified, len(review.tests)),
            sample,
            review.random_rows,
            self._plausible_margins(doubts) if sample is None else (0, 0),
        )

    def _plausible_margins(self, doubts: FloatArray) -> tuple[float, float]:
        """Those of the noise rate. A guess for a row without a label may be twice as bad."""
        review = self.review
        if not review.state.has_estimate:
            return len(doubts), len(doubts)
        with execution_context(None):
            rate, (low, high) = noise_rate(review.state), noise_rate_range(review.state)
        n_labels, n_other = review.is_counted.sum(), doubts @ (~review.is_counted & review.is_open)
        return (rate - low) * n_labels + n_other / 2, (high - rate) * n_labels + n_other

    def _fixed(self, test: RecordedTest, number: int) -> Labelling:
        guesses = self.codes_of([*test.names, ""])[test.guesses]
        draws = [
            UniformDraw(draw.rows, draw.chances > 0, draw.ratio)
            for draw in self.review.draws
            if draw.test == test.name and draw.ratio is not None
        ]
        is_right = self.review.is_verified & (guesses == self._answers)
        return replace(
            self._learning,
            guesses=guesses,
            doubts=self._doubts(guesses),
            test=self._test(draws, is_right, number),
        )

    @cached_property
    def _chosen(self) -> tuple[Labelling, RecordedTest | None]:
        tests = self.review.tests if self.max_error is not None else []
        fixed = [(self._fixed(test, number), test) for number, test in enumerate(tests)]
        # Labels that were fixed before the splits were named may have changed those of test rows.
        fixed = [one for one in fixed if (one[0].guesses == self._given)[self._is_kept].all()]
        for labelling, test in reversed(fixed):
            if labelling.is_certified:
                return labelling, test
        if fixed:
            going_on, anew = fixed[-1][0].plan, self._learning.plan
            if not (going_on and anew and anew.n_reviews < RESTART_SHARE * going_on.n_reviews):
                return fixed[-1]
        return self._learning, None

    @property
    def labelling(self) -> Labelling:
        """The labels to use."""
        return self._chosen[0]

    @property
    def test(self) -> RecordedTest | None:
        """The test for which those labels are fixed, if they are."""
        return self._chosen[1]

    @property
    def errors_left(self) -> tuple[float, float, float]:
        """The estimate and its range, as shares of the rows."""
        estimate, low, high = (count / len(self.guesses) for count in self.labelling.errors_left)
        return estimate, low, high

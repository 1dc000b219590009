"""From the answers to what a fit takes: each row's true class, and its chance of being checked."""

from dataclasses import dataclass

import numpy as np

from .._model.verified.design import review_weights
from .._transition.review import MAX_DRAWN_CHANCE
from .._utils.typing import BoolArray, FloatArray, IntArray
from .dataset import REVIEW_SIZE, Request
from .readers.answers import Answers

_MIN_CHECKED_SHARE = 0.9  # of the top of the list, as a few rows may have been skipped


@dataclass(frozen=True)
class Review:
    """The answers about the rows of a fit."""

    verified: np.ndarray  # (n,): a class's name, or None
    is_hand_picked: BoolArray  # (n,)
    samples: list[FloatArray]  # (n,) for each file: a drawn row's chance, and otherwise NaN

    @classmethod
    def of(cls, answers: Answers, rows: IntArray) -> "Review":
        """``rows`` are those of the dataset that the fit gets."""
        numbers = rows.tolist()
        samples = [np.array([s.get(row, np.nan) for row in numbers]) for s in answers.samples]
        return cls(
            np.array([answers.true_labels.get(row) for row in numbers], dtype=object),
            np.isin(rows, list(answers.hand_picked)),
            [sample for sample in samples if not np.isnan(sample).all()],
        )

    @property
    def is_verified(self) -> BoolArray:
        return self.verified.astype(bool)

    @property
    def has_sample(self) -> bool:
        return bool(self.samples) and bool((self.is_verified & ~self.is_hand_picked).any())

    def chances(self, error_proba: FloatArray, is_labeled: BoolArray) -> FloatArray:
        """Return every row's chance, given the (n,) ``error_proba`` of the labels alone.

        A file has the chances of the drawn rows, on which the estimate rests. The others' only set
        the margin for what the sample missed, and follow from the weights that made the draw.
        """
        weights = review_weights(error_proba, is_labeled)
        factors = [np.nanmean(sample / weights) for sample in self.samples]
        chances = sum(factors) * weights
        for sample, factor in zip(self.samples, factors, strict=True):
            chances = np.where(np.isnan(sample), chances, sample * sum(factors) / factor)
        chances = np.minimum(chances, MAX_DRAWN_CHANCE)
        chances[self.is_hand_picked] = 1
        chances[self._checked_top(error_proba)] = 1
        return chances

    def _checked_top(self, error_proba: FloatArray) -> IntArray:
        """Return the top of the list, as far as it was checked by hand.

        Its drawn rows would have been checked anyway. As drawn rows, they would count twice.
        """
        ranking = np.argsort(-error_proba, kind="stable")
        shares = np.cumsum(self.is_verified[ranking]) / np.arange(1, len(ranking) + 1)
        ends = np.flatnonzero((shares >= _MIN_CHECKED_SHARE) & self.is_hand_picked[ranking])
        top = ranking[: ends.max(initial=0)]
        return top[self.is_verified[top]]

    def next_size(self, request: Request) -> int:
        usual = min(REVIEW_SIZE, len(self.verified) // 4)
        wanted = usual if request.review_size is None else request.review_size
        return min(wanted, int((~self.is_verified).sum()))

    def next_rng(self, request: Request) -> np.random.Generator:
        """Each round draws afresh, though all have one seed."""
        return np.random.default_rng([request.seed, int(self.is_verified.sum())])

"""The audit's fit where each row is a vote. Its results have a row for each item."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from sklearn.utils import Bunch

from .._inputs.labels import NO_LABEL
from .._model.verified.sample import DrawnSample, lacks_confirmations
from .._model.votes.summary import NO_AGREEMENT
from .._transition.estimate import noise_rate
from .._transition.reliability import FALSE_CHANCES
from .._transition.review import ReviewState, draw_round
from .._utils.typing import BoolArray, FloatArray, IntArray
from ..annotations import transition_from_annotations
from .categories import Categories
from .dataset import Request
from .findings import Fit
from .label_fit import collecting_warnings
from .review import Review


@dataclass(frozen=True)
class VoteList:
    """An entry for each row of the input."""

    items: IntArray
    sources: np.ndarray
    classes: Categories

    def select(self, items: IntArray) -> "VoteList":
        """Keep the votes on some items, and number those anew."""
        kept = np.isin(self.items, items)
        classes = replace(self.classes, codes=self.classes.codes[kept])
        return VoteList(np.searchsorted(items, self.items[kept]), self.sources[kept], classes)

    def tallies(self, names: list[str]) -> FloatArray:
        """Return each item's (n, K) numbers of votes for the named classes."""
        is_cast = self.classes.codes != NO_LABEL
        columns = pd.Index(names).get_indexer(self.classes.names)[self.classes.codes[is_cast]]
        tallies = np.zeros((self.items.max() + 1, len(names)), dtype=np.float32)
        np.add.at(tallies, (self.items[is_cast], columns), 1)
        return tallies

    def commonest(self) -> Categories:
        tallies = self.tallies(self.classes.names)
        return replace(self.classes, codes=np.where(tallies.any(1), tallies.argmax(1), NO_LABEL))

    def consensus(self, X: Any, request: Request, verified: Any = None) -> tuple[Bunch, list[str]]:
        table = {"task": self.items, "worker": self.sources, "label": self.classes.values()}
        with collecting_warnings() as messages:
            found = transition_from_annotations(
                pd.DataFrame(table), X=X, verified=verified, random_state=request.seed
            )
        return found, [_reworded(text) for text in messages if "annotator_" not in text]


def _reworded(message: str) -> str:
    useless = "The features say little or nothing about the votes, and were left out."
    return useless if message.startswith("X says") else message


def _error_proba(found: Bunch, labels: np.ndarray) -> FloatArray:
    columns = pd.Index(found.classes).get_indexer(labels)
    return np.where(columns < 0, 0, 1 - found.posterior[np.arange(len(labels)), columns])


def _plausible_range(tallies: FloatArray, rate: float) -> tuple[float, float]:
    """At least the votes against each item's commonest are wrong.

    If votes err independently, no more are wrong than the share of pairs that disagree.
    """
    sizes = tallies.sum(axis=1, dtype=float)
    low = 1 - tallies.max(axis=1).sum(dtype=float) / sizes.sum()
    n_pairs = sizes @ (sizes - 1)
    high = 1 - (tallies * (tallies - 1)).sum(dtype=float) / n_pairs if n_pairs else 1
    return min(low, rate), max(high, rate)


def _checked_rate(
    tallies: FloatArray, expected: FloatArray, found: Bunch, sample: DrawnSample | None
) -> tuple[float, tuple[float, float]]:
    """Return the share of wrong votes by the difference estimator, and its confidence interval.

    ``expected`` is each item's number of wrong votes by the fit without answers.
    """
    sizes = tallies.sum(axis=1, dtype=float)
    n_wrong = sizes - (tallies * found.posterior).sum(axis=1)  # a fact for a verified item
    if sample is None:
        return (rate := n_wrong.sum() / sizes.sum()), (rate, rate)
    n_known = np.delete(n_wrong, sample.unverified).sum()
    residuals = (n_wrong - expected)[sample.rows]
    ends = sample.total_interval(expected / sizes.max(), residuals / sizes.max())
    low, high = np.minimum((n_known + sizes.max() * np.array(ends)) / sizes.sum(), 1)
    total = n_known + expected[sample.unverified].sum() + sample.weights @ residuals
    return float(np.clip(total / sizes.sum(), low, high)), (low, high)


def _draw(
    review: Review, state: ReviewState, labels: np.ndarray, request: Request
) -> tuple[IntArray, FloatArray]:
    assert state["error_proba"] is not None and state["chances"] is not None
    if size := review.next_size(request):
        return draw_round(state, size, state["error_proba"], labels, review.next_rng(request))
    return np.empty(0, dtype=int), state["chances"]


def fit_votes(X: Any, votes: VoteList, review: Review, request: Request) -> Fit:
    labels = votes.commonest().values()
    is_labeled: BoolArray = labels.astype(bool)
    is_verified, tallies = review.is_verified, votes.tallies(sorted(votes.classes.names))
    if X is None and tallies.sum(axis=1).max() < 3:
        raise ValueError(
            f"No item of {request.input} has three votes, and two can't show who is wrong. Add "
            "columns of features, or name a --text-column or an --image-column."
        )
    first, messages = votes.consensus(X, request)
    has_signal = not any(NO_AGREEMENT in text for text in messages)
    first_error_proba, found = _error_proba(first, labels), first
    if is_verified.any():
        found, messages = votes.consensus(X, request, review.verified)

    chances, sample = is_verified.astype(float), None
    if review.has_sample:
        stated = review.chances(first_error_proba, is_labeled)
        if lacks_confirmations(stated, is_verified, review.verified != labels):
            messages.append(FALSE_CHANCES)
        elif sample := DrawnSample.from_chances(stated, is_verified, is_labeled):
            chances = sample.chances

    rate = noise_rate(found.transition_matrix, found.class_prior)
    rate_range = _plausible_range(tallies, rate) if has_signal else (0.0, 1.0)
    if has_guarantee := sample is not None or bool(is_verified[is_labeled].all()):
        right = (votes.tallies(first.classes.tolist()) * first.posterior).sum(axis=1)
        expected = np.maximum(tallies.sum(axis=1) - right, 0)
        all_tallies = votes.tallies(found.classes.tolist())
        rate, rate_range = _checked_rate(all_tallies, expected, found, sample)

    state = ReviewState(
        unlabeled=np.flatnonzero(~is_labeled),
        verified=np.flatnonzero(is_verified),
        error_proba=first_error_proba,
        chances=chances,
    )
    rows, chances = _draw(review, state, found.labels, request)
    error_proba = _error_proba(found, labels)
    ranking = np.argsort(-error_proba, kind="stable")
    return Fit(
        classes=found.classes,
        transition=found.transition_matrix,
        prior=found.class_prior,
        noise_rate=rate,
        noise_rate_range=rate_range,
        error_proba=error_proba,
        suggested=found.labels,
        issues=ranking[((found.labels != labels) & is_labeled)[ranking]],
        sample=rows,
        chances=chances,
        n_drawn=len(sample.rows) if sample else 0,
        has_signal=has_signal,
        has_guarantee=has_guarantee,
        warnings=messages,
        sources=found.annotators,
        source_rates=found.annotator_noise_rates,
    )

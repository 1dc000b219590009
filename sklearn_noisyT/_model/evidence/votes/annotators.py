"""A matrix for each annotator, shrunk as a source's is.

Only the columns of labels that an annotator has given are computed, so the work grows with the
votes and not with annotators times K^2.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy.special import log_softmax

from ...._labels import NO_LABEL
from ...._labels.votes import Votes
from ...._utils.algebra import softmax
from ...._utils.arrays import group_sums
from ...._utils.blocks import iter_blocks, map_blocks, row_blocks
from ...._utils.execution import on_host
from ...._utils.typing import BoolArray, FloatArray, IntArray
from ..sources import (
    SOURCE_PSEUDO_ROWS,
    expected_columns,
    expected_diagonals,
    pool_sources,
    shrink_rates,
    shrink_sources,
)

# The strengths of an annotator's shrinkage among which held-out votes choose. By judgement: two a
# decade, around that of a source.
ANNOTATOR_PSEUDO_VOTES = (1.0, 3.0, 10.0, 30.0, 100.0)
# A simpler model gives way if another gains this much log likelihood. By judgement: the usual level
# of a test.
CLEAR_LIKELIHOOD_GAIN = 2.0
_BLOCK_SIZE = 2**16


class AnnotatorCounts(NamedTuple):
    """Expected numbers of votes by true class."""

    by_pair: FloatArray  # (p, K)
    by_annotator: FloatArray  # (n_annotators, K)
    right: FloatArray  # (n_annotators, K): those that name their class
    sizes: FloatArray  # (n_annotators,): the sums of by_annotator
    n_right: FloatArray  # (n_annotators,): the sums of right


@dataclass(frozen=True)
class AnnotatorModel:
    """``P(annotator a votes l | class c) = (N[a, c, l] + s E[a, c, l]) / (Σ_l N[a, c, l] + s)``.

    N counts the votes, E is ``expected_columns`` at the annotator's rate, and s is ``n_pseudo``.
    """

    votes: Votes
    pooled: FloatArray  # (K, K)
    pooled_rate: float
    n_pseudo: float = SOURCE_PSEUDO_ROWS

    @classmethod
    def pool(cls, votes: Votes, pooled_counts: FloatArray) -> "AnnotatorModel":
        """Take (K, K) counts. They are smoothed, since the odds of a rate of 0 can't be scaled."""
        return cls(votes, *pool_sources(pooled_counts[None] + 0.1 / votes.n_classes))

    def count(self, proba: FloatArray) -> AnnotatorCounts:
        pairs = self.votes.pairs
        by_pair = pairs.by_item.T @ proba
        by_annotator = group_sums(by_pair, pairs.annotators, self.votes.n_annotators)
        right = np.zeros_like(by_annotator)
        right[pairs.annotators, pairs.labels] = by_pair[np.arange(len(by_pair)), pairs.labels]
        return AnnotatorCounts(
            by_pair, by_annotator, right, by_annotator.sum(axis=1), right.sum(axis=1)
        )

    def log_likelihood(self, proba: FloatArray) -> FloatArray:
        """Fit the matrices to ``proba``, and return the (n, K) log chance of each item's votes."""
        counts, pairs = self.count(proba), self.votes.pairs
        rates, logs = self.rates(counts), counts.by_pair

        # In place, since among many classes this is the largest array.
        def to_logs(block: slice) -> None:
            annotators, labels = pairs.annotators[block], pairs.labels[block]
            sizes = counts.by_annotator.take(annotators, axis=0)
            logs[block] = np.log(self._shrink(logs[block], sizes, rates[annotators], labels))

        with on_host():
            map_blocks(to_logs, row_blocks(len(logs), self.votes.n_classes, _BLOCK_SIZE))
        return pairs.by_item @ logs

    def _shrink(
        self, with_label: FloatArray, sizes: FloatArray, rates: FloatArray, labels: IntArray
    ) -> FloatArray:
        """Apply the equation above to the columns of some labels."""
        expected = expected_columns(self.pooled, self.pooled_rate, rates, labels)
        return (with_label + self.n_pseudo * expected) / (sizes + self.n_pseudo)

    def left_out_log_likelihood(self, proba: FloatArray) -> FloatArray:
        """As ``log_likelihood``, but each item is judged by matrices that were counted without it.

        Otherwise a vote for a rare confusion would be its own evidence.
        """
        counts, total = self.count(proba), np.zeros_like(proba)

        def sum_by_item(block: slice) -> tuple[slice, FloatArray]:
            items, weights = self.votes.items[block], self.votes.weights[block, None]
            logs = weights * np.log(self._left_out_columns(counts, proba, block))
            span = slice(items[0], items[-1] + 1)
            return span, group_sums(logs, items - span.start, span.stop - span.start)

        blocks = row_blocks(len(self.votes), self.votes.n_classes, _BLOCK_SIZE)
        with on_host():
            for span, sums in iter_blocks(sum_by_item, blocks):
                total[span] += sums
        return total

    def _left_out_columns(
        self, counts: AnnotatorCounts, proba: FloatArray, block: slice | BoolArray
    ) -> FloatArray:
        """Return (v, K) for some of the votes: the chance of each vote under each class."""
        votes, pairs = self.votes.select(block), self.votes.pairs.of_vote[block]
        own = votes.weights[:, None] * proba.take(votes.items, axis=0)
        own_right = own[np.arange(len(own)), votes.labels]
        rates = shrink_rates(
            counts.sizes[votes.annotators] - own.sum(axis=1),
            counts.n_right[votes.annotators] - own_right,
            self.pooled_rate,
        )
        with_label = np.maximum(counts.by_pair.take(pairs, axis=0) - own, 0)
        sizes = counts.by_annotator.take(votes.annotators, axis=0) - own
        return self._shrink(with_label, sizes, rates, votes.labels)

    def with_best_shrinkage(self, proba: FloatArray, other_logits: FloatArray) -> "AnnotatorModel":
        """Choose ``n_pseudo`` by how well an item's other votes predict each vote.

        ``other_logits`` is the (n, K) evidence besides these votes, the prior included. Of those
        that predict about as well as the best, the greatest is taken. With very small annotators
        all do, and a weak shrinkage would let each vote confirm itself in EM.
        """
        counts, is_sampled = self.count(proba), self.votes.sample()
        votes = self.votes.select(is_sampled)

        def held_out_log_likelihood(model: AnnotatorModel) -> float:
            columns = model._left_out_columns(counts, proba, is_sampled)
            logs = votes.weights[:, None] * np.log(columns)
            logits = other_logits + group_sums(logs, votes.items, votes.n_items)
            from_others = softmax(logits[votes.items] - logs)
            return float(votes.weights @ np.log((from_others * columns).sum(axis=1)))

        models = [replace(self, n_pseudo=value) for value in ANNOTATOR_PSEUDO_VOTES]
        fits = np.array([held_out_log_likelihood(model) for model in models])
        return models[np.flatnonzero(fits >= fits.max() - CLEAR_LIKELIHOOD_GAIN)[-1]]

    def rates(self, counts: AnnotatorCounts) -> FloatArray:
        return shrink_rates(counts.sizes, counts.n_right, self.pooled_rate)

    def diagonals(self, counts: AnnotatorCounts) -> FloatArray:
        """Return (n_annotators, K): the chance of a right vote on each class."""
        expected = expected_diagonals(self.pooled, self.pooled_rate, self.rates(counts))
        return (counts.right + self.n_pseudo * expected) / (counts.by_annotator + self.n_pseudo)

    def matrices(self, counts: AnnotatorCounts, annotators: IntArray) -> FloatArray:
        """Return the whole (len(annotators), K, K) matrices of some ascending annotators."""
        pairs, n_classes = self.votes.pairs, self.votes.n_classes
        matrices = np.zeros((len(annotators), n_classes, n_classes))
        own = np.flatnonzero(np.isin(pairs.annotators, annotators))
        places = np.searchsorted(annotators, pairs.annotators[own])
        matrices[places, :, pairs.labels[own]] = counts.by_pair[own]
        # In place, as the result may be the largest array by far.
        for block in row_blocks(len(matrices), n_classes**2):
            matrices[block], _ = shrink_sources(
                matrices[block], self.pooled, self.pooled_rate, self.n_pseudo
            )
        return matrices


def discount(log_likelihood: FloatArray, n_votes: IntArray, correlation: float) -> FloatArray:
    """Divide by the design effect: m votes are worth ``m / (1 + (m - 1) correlation)``."""
    return log_likelihood / (1 + np.maximum(n_votes - 1, 0) * correlation)[:, None]


def error_correlation(model: AnnotatorModel, proba: FloatArray) -> float:
    """Return the intraclass correlation of being right, among the votes on an item.

    Under class c, a vote's residual r is whether it is c, less its annotator's chance of that. With
    sums over an item's m votes, and means over the items and their posterior, this is::

        mean((Σ r)^2 - Σ r^2) / mean((m - 1) Σ r^2)
    """
    votes = model.votes.select(model.votes.sample() & (model.votes.weights == 1))
    counts, pairs = model.count(proba), votes.pairs
    residuals = -model.diagonals(counts)[pairs.annotators]
    residuals[np.arange(len(residuals)), pairs.labels] += 1
    squared_sums = (proba * (pairs.by_item @ residuals) ** 2).sum(axis=1)
    sums_of_squares = (proba * (pairs.by_item @ residuals**2)).sum(axis=1)
    products = (squared_sums - sums_of_squares).sum()
    return float(np.clip(products / ((votes.per_item - 1) @ sums_of_squares + 1), 0, 1))


def correlation_from_gold(
    log_likelihood: FloatArray,
    log_prior: FloatArray,
    n_votes: IntArray,
    true_classes: IntArray,
    correlation: float,
) -> float:
    """Return a greater correlation if the gold items' classes clearly call for one.

    The votes alone can't show errors that most annotators share. A smaller one is never taken,
    since gold items are often picked for being easy.
    """
    gold = np.flatnonzero(true_classes != NO_LABEL)

    def fit_to_gold(value: float) -> float:
        logits = log_prior[gold] + discount(log_likelihood[gold], n_votes[gold], value)
        return log_softmax(logits, axis=1)[np.arange(len(gold)), true_classes[gold]].sum()

    best = max(np.linspace(correlation, 1, 21), key=fit_to_gold)
    gain = fit_to_gold(best) - fit_to_gold(correlation)
    return float(best) if gain > CLEAR_LIKELIHOOD_GAIN else correlation

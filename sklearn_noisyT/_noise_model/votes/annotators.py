"""A matrix for each annotator, shrunk as a source's is.

Only the columns of labels that an annotator has given are computed, so the work grows with the
votes and not with annotators times K^2.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from ..._utils import constants
from ..._utils.algebra import softmax
from ..._utils.arrays import group_sums
from ..._utils.blocks import row_blocks
from ..._utils.typing import FloatArray
from ..._utils.votes import Votes
from ..sources import (
    expected_columns,
    expected_diagonals,
    pool_sources,
    shrink_rates,
    shrink_sources,
)


class AnnotatorCounts(NamedTuple):
    """Expected numbers of votes by true class."""

    by_pair: FloatArray  # (p, K)
    by_annotator: FloatArray  # (n_annotators, K)
    rates: FloatArray  # (n_annotators,): the shrunk shares of wrong votes
    expected: FloatArray  # (p, K): the columns towards which the counts are shrunk


@dataclass(frozen=True)
class AnnotatorModel:
    """``P(annotator a votes l | class c) = (N[a, c, l] + s E[a, c, l]) / (Σ_l N[a, c, l] + s)``.

    N counts the votes, E is ``expected_columns``, and s is ``n_pseudo``.
    """

    votes: Votes
    pooled: FloatArray  # (K, K)
    pooled_rate: float
    n_pseudo: float = constants.SOURCE_PSEUDO_ROWS

    @classmethod
    def pool(cls, votes: Votes, pooled_counts: FloatArray) -> "AnnotatorModel":
        return cls(votes, *pool_sources(pooled_counts[None]))

    def count(self, proba: FloatArray) -> AnnotatorCounts:
        pairs, n_annotators = self.votes.pairs, self.votes.n_annotators
        by_pair = pairs.by_item.T @ proba
        by_annotator = group_sums(by_pair, pairs.annotators, n_annotators)
        right_by_pair = by_pair[np.arange(len(by_pair)), pairs.labels]
        n_right = np.bincount(pairs.annotators, right_by_pair, n_annotators)
        rates = shrink_rates(by_annotator.sum(axis=1), n_right, self.pooled_rate)
        expected = expected_columns(
            self.pooled, self.pooled_rate, rates[pairs.annotators], pairs.labels
        )
        return AnnotatorCounts(by_pair, by_annotator, rates, expected)

    def columns(self, counts: AnnotatorCounts) -> FloatArray:
        """Return (p, K): the chance of each pair's label under each class."""
        sizes = counts.by_annotator[self.votes.pairs.annotators]
        return (counts.by_pair + self.n_pseudo * counts.expected) / (sizes + self.n_pseudo)

    def diagonals(self, counts: AnnotatorCounts) -> FloatArray:
        """Return (n_annotators, K): the chance of a right vote on each class."""
        pairs = self.votes.pairs
        n_right = np.zeros_like(counts.by_annotator)
        n_right[pairs.annotators, pairs.labels] = counts.by_pair[
            np.arange(len(pairs.labels)), pairs.labels
        ]
        expected = expected_diagonals(self.pooled, self.pooled_rate, counts.rates)
        return (n_right + self.n_pseudo * expected) / (counts.by_annotator + self.n_pseudo)

    def log_likelihood(self, proba: FloatArray) -> FloatArray:
        """Fit the matrices to ``proba``, and return the (n, K) log chance of each item's votes."""
        return self.votes.pairs.by_item @ np.log(self.columns(self.count(proba)))

    def left_out_log_likelihood(self, proba: FloatArray) -> FloatArray:
        """As ``log_likelihood``, but each item is judged by matrices that were counted without it.

        Otherwise a vote for a rare confusion would be its own evidence.
        """
        counts, total = self.count(proba), np.zeros_like(proba)
        for block in row_blocks(len(self.votes), self.votes.n_classes):
            items, weights = self.votes.items[block], self.votes.weights[block, None]
            logs = weights * np.log(self._left_out_columns(counts, proba, block))
            first, last = items[0], items[-1]
            total[first : last + 1] += group_sums(logs, items - first, last + 1 - first)
        return total

    def _left_out_columns(
        self, counts: AnnotatorCounts, proba: FloatArray, block: slice
    ) -> FloatArray:
        """Return (v, K) for a block of the votes."""
        votes, pairs = self.votes.select(block), self.votes.pairs.of_vote[block]
        own = proba[votes.items]
        with_label = np.maximum(counts.by_pair[pairs] - votes.weights[:, None] * own, 0)
        sizes = counts.by_annotator[votes.annotators] - own
        return (with_label + self.n_pseudo * counts.expected[pairs]) / (sizes + self.n_pseudo)

    def with_best_shrinkage(self, proba: FloatArray, other_logits: FloatArray) -> "AnnotatorModel":
        """Choose ``n_pseudo`` by how well an item's other votes predict each vote.

        ``other_logits`` is the (n, K) evidence besides these votes, the prior included.
        """
        counts = self.count(proba)

        def log_likelihood(model: AnnotatorModel) -> float:
            logits, total = other_logits + model.left_out_log_likelihood(proba), 0.0
            for block in row_blocks(len(self.votes), self.votes.n_classes):
                items, weights = self.votes.items[block], self.votes.weights[block]
                columns = model._left_out_columns(counts, proba, block)
                from_others = softmax(logits[items] - weights[:, None] * np.log(columns))
                total += weights @ np.log((from_others * columns).sum(axis=1))
            return total

        models = [replace(self, n_pseudo=value) for value in constants.ANNOTATOR_PSEUDO_VOTES]
        return max(models, key=log_likelihood)

    def matrices(self, counts: AnnotatorCounts) -> FloatArray:
        """Return the whole (n_annotators, K, K) matrices."""
        pairs, n_classes = self.votes.pairs, self.votes.n_classes
        matrices = np.zeros((self.votes.n_annotators, n_classes, n_classes))
        matrices[pairs.annotators, :, pairs.labels] = counts.by_pair
        # In place, as the result may be the largest array by far.
        for block in row_blocks(len(matrices), n_classes**2):
            matrices[block], _ = shrink_sources(
                matrices[block], self.pooled, self.pooled_rate, self.n_pseudo
            )
        return matrices

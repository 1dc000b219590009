"""Votes as a list, so that nothing has the size of items by annotators."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from .._utils.typing import BoolArray, FloatArray, IntArray
from . import NO_LABEL

# That choice, the votes' correlation and the test of their agreement read at most about this many
# votes times classes. A bound on cost.
SAMPLED_VOTE_CELLS = 2**21


class Pairs(NamedTuple):
    """The p pairs of an annotator and a label that occur. Each is one column of one matrix."""

    annotators: IntArray  # (p,)
    labels: IntArray  # (p,)
    of_vote: IntArray  # (v,): each vote's pair
    by_item: sp.csr_array  # (n, p): the votes' weights


@dataclass(frozen=True)
class Votes:
    """v votes on n items, sorted by item and then by annotator."""

    items: IntArray  # (v,)
    annotators: IntArray  # (v,)
    labels: IntArray  # (v,)
    weights: FloatArray  # (v,): those of one annotator on one item sum to 1
    n_items: int
    n_annotators: int
    n_classes: int

    def __len__(self) -> int:
        return len(self.items)

    def select(self, votes: BoolArray | slice) -> "Votes":
        """Keep some votes, and all items and annotators."""
        return replace(
            self,
            items=self.items[votes],
            annotators=self.annotators[votes],
            labels=self.labels[votes],
            weights=self.weights[votes],
        )

    def with_classes(self, positions: IntArray, n_classes: int) -> "Votes":
        """Put the classes at ``positions`` among more."""
        return replace(self, labels=positions[self.labels], n_classes=n_classes)

    @cached_property
    def pairs(self) -> Pairs:
        cells, of_vote = np.unique(
            self.annotators * self.n_classes + self.labels, return_inverse=True
        )
        shape = self.n_items, len(cells)
        by_item = sp.csr_array((self.weights, (self.items, of_vote)), shape=shape)
        return Pairs(cells // self.n_classes, cells % self.n_classes, of_vote, by_item)

    @cached_property
    def per_item(self) -> IntArray:
        """The (n,) number of annotators who voted on each item."""
        return np.rint(np.bincount(self.items, self.weights, self.n_items)).astype(int)

    def tallies(self) -> sp.csr_array:
        """Return the (n, K) number of votes for each label."""
        shape = self.n_items, self.n_classes
        return sp.csr_array((self.weights, (self.items, self.labels)), shape=shape)

    def commonest(self) -> IntArray:
        """Return each item's commonest label, or ``NO_LABEL`` if it has no vote."""
        return np.where(self.per_item > 0, self.tallies().toarray().argmax(axis=1), NO_LABEL)

    def counts(self, proba: FloatArray) -> FloatArray:
        """Return the (K, K) votes by true class and label, given the items' (n, K) classes."""
        return (self.tallies().T @ proba).T

    def sample(self) -> BoolArray:
        """Mark all votes of items from all over, which are enough to fit a few parameters."""
        share = SAMPLED_VOTE_CELLS / max(len(self) * self.n_classes, 1)
        # A multiple of an irrational number does not fall in step with a pattern in the items.
        return self.items * np.sqrt(2) % 1 < share


def krippendorff_alpha(votes: Votes) -> float | None:
    """Return Krippendorff's alpha for nominal labels, or None if no two labels could differ.

    Only items with two or more annotators count. Let item u have m[u] of the N votes, and let d[u]
    ordered pairs of its annotators disagree. With N[c] votes for the label c::

        alpha = 1 - (N - 1) Σ_u (d[u] / (m[u] - 1)) / (N² - Σ_c N[c]²)
    """
    votes = votes.select(votes.per_item[votes.items] > 1)
    totals, sizes = np.bincount(votes.labels, votes.weights), votes.per_item
    if np.count_nonzero(totals) < 2:
        return None
    # An annotator whose one vote is shared between labels does not disagree with themselves.
    n_own_pairs = np.bincount(votes.items, votes.weights**2, votes.n_items)
    n_agreeing = votes.tallies().power(2).sum(axis=1) - n_own_pairs
    observed = (sizes - n_agreeing / np.maximum(sizes - 1, 1)).sum()
    n_votes = totals.sum()
    return float(1 - (n_votes - 1) * observed / (n_votes**2 - totals @ totals))

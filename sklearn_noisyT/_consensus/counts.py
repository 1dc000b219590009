"""How often labels occur alone, in pairs and in triples, among neighbours or among votes."""

import math
from dataclasses import dataclass, replace
from itertools import combinations
from math import comb

import numpy as np

from .._features.search import NeighborIndex
from .._labels.votes import Votes
from .._utils.arrays import to_host
from .._utils.typing import FloatArray, IntArray, Matrix

_TRIPLES_PER_ITEM = 120  # all triples of up to ten votes; of more, a sample
_MAX_TRIPLES = 1_000_000


@dataclass(frozen=True)
class Consensus:
    """The observed c1, c2 and c3 of a batch of independent systems of equations.

    The model is symmetric in the order of the labels, so the statistics are made so too. c3 is kept
    as its distinct observed triples, each sorted, and never as a (K, K, K) array.
    """

    first: FloatArray  # (n_systems, K)
    second: FloatArray  # (n_systems, K, K)
    triples: IntArray  # (n_distinct, 3)
    shares: FloatArray  # (n_distinct,), summing to 1 within a system
    system: IntArray  # (n_distinct,): the system that each triple belongs to

    def third_squared_norm(self) -> FloatArray:
        """Return each system's ``|c3|^2``. A triple's share is spread over its orderings."""
        n_changes = np.count_nonzero(np.diff(self.triples, axis=1), axis=1)
        n_orderings = np.array([1, 3, 6])[n_changes]
        norms = np.zeros(len(self.first))
        np.add.at(norms, self.system, self.shares**2 / n_orderings)
        return norms


def count_consensus(
    triples: IntArray, n_classes: int, weights: FloatArray | None = None
) -> Consensus:
    """Count triples of shape (n, 3), or (n_systems, n, 3), each with an optional weight."""
    triples = triples.reshape(-1, *triples.shape[-2:]).astype(np.int64)
    n_systems, n_triples, _ = triples.shape
    weights = np.broadcast_to(1.0 if weights is None else weights, (n_systems, n_triples))
    weights = (weights / weights.sum(axis=1, keepdims=True)).ravel()
    system = np.repeat(np.arange(n_systems), n_triples)
    triples = triples.reshape(-1, 3)

    pair_shape = (n_systems, n_classes, n_classes)
    pair_cells = np.ravel_multi_index((system, triples[:, 0], triples[:, 1]), pair_shape)
    pairs = np.bincount(pair_cells, weights, minlength=math.prod(pair_shape)).reshape(pair_shape)

    triple_shape = (*pair_shape, n_classes)
    triple_cells = np.ravel_multi_index((system, *np.sort(triples, axis=1).T), triple_shape)
    distinct_cells, inverse = np.unique(triple_cells, return_inverse=True)
    distinct_system, *distinct_labels = np.unravel_index(distinct_cells, triple_shape)
    return Consensus(
        first=pairs.sum(axis=2),
        second=(pairs + pairs.transpose(0, 2, 1)) / 2,
        triples=np.column_stack(distinct_labels),
        shares=np.bincount(inverse, weights).astype(float),
        system=distinct_system,
    )


def distinct_triples(triples: IntArray, n_classes: int) -> tuple[IntArray, FloatArray]:
    """Return the distinct rows of an (n, 3) array of labels, and how often each occurs."""
    shape = (n_classes,) * 3
    cells, counts = np.unique(np.ravel_multi_index(tuple(triples.T), shape), return_counts=True)
    return np.column_stack(np.unravel_index(cells, shape)), counts.astype(np.float32)


def neighbors_within(
    points: Matrix,
    subset: IntArray,
    metric: str,
    algorithm: str,
    rng: np.random.Generator,
    by_fold: bool = False,
) -> IntArray:
    """Return (len(subset), 3) indices: each point of the subset, and its two nearest in it."""
    index = NeighborIndex.build(points[subset], 2, metric, algorithm, rng, by_fold=by_fold)
    return np.column_stack([subset, subset[to_host(index.query_own_points())]])


def count_vote_consensus(votes: Votes, rng: np.random.Generator) -> Consensus:
    """Count consensus among votes of weight 1. Some item must have three.

    Every item weighs as its votes do. Items with one or two count in the lower orders.
    """
    n_votes, tallies = votes.per_item, votes.tallies()
    starts = np.cumsum(n_votes) - n_votes
    n_kept = int(np.clip(_MAX_TRIPLES // np.count_nonzero(n_votes >= 3), 1, _TRIPLES_PER_ITEM))
    triples, weights = [], []
    for size in np.unique(n_votes[n_votes >= 3]):
        if comb(size, 3) <= n_kept:
            picks = np.array(list(combinations(range(size), 3)))
        else:
            picks = rng.random((n_kept, size)).argsort(axis=1)[:, :3]
        triples.append(votes.labels[starts[n_votes == size, None, None] + picks].reshape(-1, 3))
        weights.append(np.full(len(triples[-1]), size / len(picks)))
    consensus = count_consensus(np.vstack(triples), votes.n_classes, np.concatenate(weights))

    weighted = tallies.multiply(((n_votes > 1) / np.maximum(n_votes - 1, 1))[:, None])
    pairs = (tallies.T @ weighted).toarray() - np.diag(weighted.sum(axis=0))
    first = tallies.sum(axis=0) / len(votes)
    return replace(consensus, first=first[None], second=(pairs / pairs.sum())[None])

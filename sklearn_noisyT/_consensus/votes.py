"""The consensus equations for votes, which take the place of a row and its two neighbours."""

from dataclasses import replace
from itertools import combinations
from math import comb

import numpy as np

from .._utils.votes import Votes
from .counts import Consensus, count_consensus

_TRIPLES_PER_ITEM = 120  # all triples of up to ten votes; of more, a sample
_MAX_TRIPLES = 1_000_000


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

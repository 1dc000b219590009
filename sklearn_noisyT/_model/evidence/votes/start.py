"""First posteriors, from which EM starts and by which it pools the annotators."""

import numpy as np

from ...._consensus.counts import count_vote_consensus
from ...._consensus.solver import solve_global
from ...._labels.votes import Votes
from ...._utils.algebra import normalize_rows, softmax
from ...._utils.typing import FloatArray
from .annotators import AnnotatorModel
from .em import VoteEvidence

# The consensus solution and the shares of votes weigh alike in the start if there are this many
# items with three votes for each cell of T. By judgement: a cell's error is then about a tenth.
CONSENSUS_PSEUDO_ITEMS = 100


def start_from_agreement(evidence: VoteEvidence, rng: np.random.Generator) -> FloatArray:
    """Return the (n, K) posterior by the consensus solution, shrunk towards the shares of votes.

    The solution is unbiased, but erratic unless there are many items for each cell of T.
    """
    proba = _vote_shares(evidence)
    whole_votes = evidence.by_others.select(evidence.by_others.weights == 1)
    n_items = np.count_nonzero(whole_votes.per_item >= 3)
    n_cells = whole_votes.n_classes**2
    if n_items < n_cells:  # where the solver is slow, and its weight next to 0
        return proba
    transition, prior = solve_global(count_vote_consensus(whole_votes, rng))
    weight = n_items / (n_items + CONSENSUS_PSEUDO_ITEMS * n_cells)
    return weight * _pooled_posterior(evidence.by_others, transition, prior) + (1 - weight) * proba


def _vote_shares(evidence: VoteEvidence) -> FloatArray:
    """Return each item's shares of votes. A lone vote is trusted as far as votes are elsewhere."""
    votes = evidence.votes
    tallies = evidence.by_others.tallies() + evidence.by_rules.tallies()
    proba = evidence.with_facts(normalize_rows(tallies.toarray() + 1e-9))
    is_checked = (votes.per_item > 1) | evidence.is_gold
    is_lone = (evidence.n_observers <= 1) & ~evidence.is_gold
    if is_checked.any():
        counts = votes.counts(proba * is_checked[:, None])
        transition = normalize_rows(counts + np.eye(len(counts)) + 0.1 / len(counts))
        prior = normalize_rows(proba[votes.per_item > 0].sum(axis=0) + 1)
        proba[is_lone] = _pooled_posterior(votes, transition, prior)[is_lone]
    return proba


def _pooled_posterior(votes: Votes, transition: FloatArray, prior: FloatArray) -> FloatArray:
    return softmax(votes.tallies() @ np.log(transition).T + np.log(prior))


def start_from_gold(evidence: VoteEvidence) -> FloatArray:
    """Return the (n, K) posterior under matrices that were counted on the gold items alone.

    It leads EM elsewhere only if most annotators are wrong together.
    """
    votes = evidence.votes
    facts = evidence.with_facts(np.zeros((votes.n_items, votes.n_classes)))
    annotators = AnnotatorModel.pool(votes, votes.counts(facts) + 1 / votes.n_classes)
    return softmax(annotators.log_likelihood(facts))

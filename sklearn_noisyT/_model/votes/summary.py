"""What the posterior says of the annotators, where to add votes, and when to doubt it."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ..._labels.matrices import transition_from_counts
from ..._labels.votes import Votes
from ..._utils import constants
from ..._utils.algebra import normalize_rows
from ..._utils.memory import available_memory, describe_size
from ..._utils.messages import first_few, warn_caller
from ..._utils.typing import BoolArray, FloatArray, IntArray
from ..diagnostics import UNRELIABLE, is_informative, matrix_doubts, signal_strength
from .annotators import AnnotatorModel
from .em import Evidence, VoteFit

NO_AGREEMENT = "The votes on an item agree little or no more often than by chance."


class AnnotatorSummary(NamedTuple):
    pooled: FloatArray  # (K, K)
    matrices: FloatArray | None  # (n_annotators, K, K), unless they don't fit in memory
    rates: FloatArray  # (n_annotators,)


def summarize_annotators(evidence: Evidence, fit: VoteFit) -> AnnotatorSummary:
    votes = evidence.votes
    model = AnnotatorModel.pool(votes, votes.counts(fit.proba))
    # At least as strong as for a source, so that a vote or two never look like a pattern.
    model = replace(model, n_pseudo=max(fit.n_pseudo, model.n_pseudo))
    counts = model.count(fit.proba)

    n_bytes = 8 * votes.n_annotators * votes.n_classes**2
    if n_bytes > available_memory() / 2:
        warn_caller(
            f"annotator_transition_matrices is None, as it would take {describe_size(n_bytes)}. "
            "All other results are complete."
        )
        return AnnotatorSummary(model.pooled, None, model.rates(counts))
    matrices = model.matrices(counts)
    # When a rule votes, its label is certain.
    pairs = votes.pairs
    is_rule = evidence.is_rule[pairs.annotators]
    matrices[pairs.annotators[is_rule]] = np.eye(votes.n_classes)[pairs.labels[is_rule], None]
    return AnnotatorSummary(model.pooled, matrices, model.rates(counts))


def relabel_order(proba: FloatArray, transition: FloatArray, is_gold: BoolArray) -> IntArray:
    """Order the items by how far a vote with the pooled matrix T should lower their Brier score.

    For an item's posterior q, that is the expected rise of ``|q|^2``::

        Σ_l Σ_c (q[c] T[c, l])^2 / Σ_c q[c] T[c, l]  -  Σ_c q[c]^2

    Unlike the expected rise of accuracy, it also ranks items that one vote could not overturn.
    """
    after = (proba**2 @ transition**2 / (proba @ transition)).sum(axis=1)
    gains = after - (proba**2).sum(axis=1)
    return np.lexsort([-gains, is_gold])


def find_vote_doubts(
    evidence: Evidence, proba: FloatArray, rates: FloatArray, classes: np.ndarray, has_scores: bool
) -> str | None:
    """Return a warning's text, or None. ``has_scores`` says that features can check a lone vote."""
    votes, reasons = evidence.votes, []
    n_gold = np.bincount(evidence.true_classes[evidence.is_gold], minlength=len(classes))
    if not has_scores and n_gold.sum() < constants.MIN_CLASS_SIZE:
        signal = (
            _avoidance(evidence.by_rules)
            if evidence.is_mostly_rules
            else _agreement(evidence.by_others)
        )
        if not is_informative(signal):
            reasons.append(NO_AGREEMENT)

    # The pooled matrix may well be poor, if there are many guessers or one class has most rules.
    if not evidence.is_mostly_rules:
        others = evidence.by_others
        own_rates = rates[others.annotators]
        better_half = others.select(own_rates <= np.median(own_rates))
        if matrix_doubts(transition_from_counts(better_half.counts(proba)), classes):
            reasons += matrix_doubts(transition_from_counts(others.counts(proba)), classes)

    is_checked = (evidence.n_observers >= 3) | evidence.is_gold | has_scores
    sizes = n_gold + np.bincount(votes.labels[is_checked[votes.items]], minlength=len(classes))
    if len(small := classes[sizes < constants.MIN_CLASS_SIZE]):
        on_which = "" if has_scores else " on items that are gold or have three votes"
        reasons.append(
            f"Classes {first_few(small)} have too few votes{on_which}: under "
            f"{constants.MIN_CLASS_SIZE}."
        )
    return " ".join([UNRELIABLE, *reasons]) if reasons else None


def _agreement(votes: Votes) -> float:
    """Return by how many standard errors the other votes on an item favour each vote's label."""
    votes = votes.select(votes.per_item[votes.items] > 1)
    votes = votes.select(votes.sample())
    if not len(votes):
        return 0.0
    others = votes.tallies()[votes.items].toarray()
    others[np.arange(len(votes)), votes.labels] -= votes.weights
    return signal_strength(normalize_rows(others), votes.labels)


def _avoidance(votes: Votes) -> float:
    """Return by how many standard errors rules for different labels fire on different items."""
    tallies = votes.tallies().toarray()
    tallies -= tallies.mean(axis=0)
    products = tallies.sum(axis=1) ** 2 - (tallies**2).sum(axis=1)
    return float(-products.sum() / np.sqrt((products**2).sum() + 1e-12))

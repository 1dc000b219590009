"""Deciding whether an estimate from votes has to warn that it is unreliable."""

import numpy as np

from ..._utils import constants
from ..._utils.algebra import normalize_rows, transition_from_counts
from ..._utils.messages import first_few
from ..._utils.typing import FloatArray
from ..._utils.votes import Votes
from ..diagnostics import UNRELIABLE, is_informative, matrix_doubts, signal_strength
from .em import Evidence

NO_AGREEMENT = "The votes on an item agree little or no more often than by chance."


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

"""What the posterior says of the annotators, where to add votes, and when to doubt it."""

from dataclasses import replace

import numpy as np

from ...._labels.matrices import transition_from_counts
from ...._labels.votes import Votes
from ...._utils.algebra import normalize_rows
from ...._utils.messages import first_few
from ...._utils.typing import BoolArray, FloatArray, IntArray
from ...diagnostics import MIN_CLASS_SIZE, is_informative, matrix_doubts, signal_strength
from .annotators import AnnotatorModel
from .em import VoteEvidence

NO_AGREEMENT = "The votes on an item agree little or no more often than by chance."


def fitted_annotators(votes: Votes, proba: FloatArray, n_pseudo: float) -> AnnotatorModel:
    """Shrink at least as much as for a source, so that a vote or two never look like a pattern."""
    model = AnnotatorModel.pool(votes, votes.counts(proba))
    return replace(model, n_pseudo=max(n_pseudo, model.n_pseudo))


def plausible_range(votes: Votes) -> tuple[float, float]:
    """At least the votes against each item's commonest are wrong.

    If votes err independently, no more are wrong than the share of pairs that disagree.
    """
    tallies, sizes = votes.tallies(), votes.per_item
    low = 1 - tallies.max(axis=1).sum() / sizes.sum()
    n_pairs = sizes @ (sizes - 1)
    high = 1 - tallies.data @ (tallies.data - 1) / n_pairs if n_pairs else 1.0
    return float(low), float(min(high, 1))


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
    evidence: VoteEvidence,
    proba: FloatArray,
    rates: FloatArray,
    classes: np.ndarray,
    has_scores: bool,
) -> tuple[str, ...]:
    """Return the reasons for doubt. ``has_scores`` says that features can check a lone vote."""
    votes, reasons = evidence.votes, []
    n_gold = np.bincount(evidence.true_classes[evidence.is_gold], minlength=len(classes))
    if not has_scores and n_gold.sum() < MIN_CLASS_SIZE:
        signal = (
            _coherence(evidence.by_rules)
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
    if len(small := classes[sizes < MIN_CLASS_SIZE]):
        on_which = "" if has_scores else " on items that are gold or have three votes"
        reasons.append(
            f"Classes {first_few(small)} have too few votes{on_which}: under {MIN_CLASS_SIZE}."
        )
    return tuple(reasons)


def _agreement(votes: Votes) -> float:
    """Return by how many standard errors the other votes on an item favour each vote's label."""
    votes = votes.select(votes.per_item[votes.items] > 1)
    votes = votes.select(votes.sample())
    if not len(votes):
        return 0.0
    others = votes.tallies()[votes.items].toarray()
    others[np.arange(len(votes)), votes.labels] -= votes.weights
    return signal_strength(normalize_rows(others), votes.labels)


def _coherence(votes: Votes) -> float:
    """Return by how many standard errors rules for different labels fire on different items.

    If only the rules of one label vary, as beside a default, they must fire together instead.
    """
    tallies, pairs = votes.tallies().toarray(), votes.pairs
    tallies -= tallies.mean(axis=0)
    if np.count_nonzero(tallies.any(axis=0)) > 1:
        products = (tallies**2).sum(axis=1) - tallies.sum(axis=1) ** 2
    else:
        shares = pairs.by_item.sum(axis=0) / votes.n_items
        squares = pairs.by_item @ (1 - 2 * shares) + shares @ shares
        products = tallies.sum(axis=1) ** 2 - squares
    return float(products.sum() / np.sqrt((products**2).sum() + 1e-12))

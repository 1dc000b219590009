"""Rules: annotators who vote for one class only, so that all their evidence is in when they do."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
import scipy.sparse as sp

from ...._labels.votes import Votes
from ...._utils.algebra import normalize_rows
from ...._utils.blocks import row_blocks
from ...._utils.typing import BoolArray, FloatArray
from ..sources import SOURCE_PSEUDO_ROWS

# An annotator with one label is a rule if chance would make fewer than this many annotators seem
# so. By judgement: a small rule that is missed is just shrunk towards the other annotators.
RULE_MAX_CHANCE = 0.01
# A rule is a narrower version of another that fires on this share of its items. By judgement:
# independent rules overlap so much only if they find nearly all of a class, and then one is enough.
RULE_NESTED_SHARE = 0.9
# Rules count as independent up to this mean dispersion. By judgement: twice that of chance.
RULE_MAX_DISPERSION = 2.0
_MAX_CHANCE = 0.99  # of firing, so that a silent rule never excludes a class


def find_rules(votes: Votes) -> BoolArray:
    """Mark the annotators who always give one label, and too often for that to be chance."""
    pairs = votes.pairs
    sizes = pairs.by_item.sum(axis=0)
    label_shares = np.bincount(pairs.labels, sizes) / sizes.sum()
    n_labels = np.bincount(pairs.annotators, minlength=votes.n_annotators)
    chances = np.count_nonzero(n_labels) * label_shares[pairs.labels] ** sizes
    if np.ptp(pairs.labels) == 0:  # then only the silences can tell anything
        return n_labels == 1
    is_rule = np.zeros(votes.n_annotators, dtype=bool)
    is_rule[pairs.annotators] = chances < RULE_MAX_CHANCE
    return is_rule & (n_labels == 1)


def without_nested(votes: Votes) -> Votes:
    """Where a narrower version of a rule fires, or a copy, drop the rule's own vote.

    It is no second opinion there. Counted as one, the pair would seem never to be wrong.
    """
    if not len(votes):
        return votes
    pairs = votes.pairs
    together = (pairs.by_item.T @ pairs.by_item).tocoo()
    narrow, wide, sizes = together.row, together.col, together.diagonal()
    rank = np.argsort(np.argsort(sizes, kind="stable"))
    is_nested = together.data >= RULE_NESTED_SHARE * sizes[narrow]
    is_nested &= (rank[narrow] < rank[wide]) & (pairs.labels[narrow] == pairs.labels[wide])
    is_nested &= sizes[wide] < RULE_NESTED_SHARE * votes.n_items  # or all are in it
    nesting = sp.csr_array((is_nested.astype(float), (narrow, wide)), shape=together.shape)
    nesting.eliminate_zeros()
    n_narrower = (pairs.by_item @ nesting)[votes.items, pairs.of_vote]
    return votes.select(np.ravel(n_narrower) == 0)


@dataclass(frozen=True)
class RuleModel:
    """Rule r fires on an item of class c with the chance ``f[r, c]``. Each rule is one pair.

    Rules that read the same words fire together, which EM would take for a sign that they are
    right. A rule's dispersion d >= 1 measures that. It makes the rule's counts weigh d times less
    against the pooled ones, and its firing x binomial with d trials::

        log P(x | c) = x log(f / d) + (d - x) log(1 - f / d) + constant

    So an independent rule is a Bernoulli variable. A dependent one tends to a Poisson variable,
    whose silence rules no class out.
    """

    votes: Votes
    pooled_shares: FloatArray  # (p, K): the true classes behind all votes for each rule's label
    dispersions: FloatArray  # (p,)

    @classmethod
    def pool(cls, votes: Votes, proba: FloatArray) -> "RuleModel":
        shares = normalize_rows(votes.counts(proba).T + 0.1)
        return cls(votes, shares[votes.pairs.labels], _dispersions(votes, proba))

    def as_independent(self) -> "RuleModel":
        return replace(self, dispersions=np.ones_like(self.dispersions))

    def are_independent(self, proba: FloatArray) -> bool:
        """Whether the classes in ``proba`` explain how often the rules fire together.

        Rules with one label are also tested by themselves, as the others would dilute an excess.
        And EM may explain an excess away by changing what a class means, which shows as a rule that
        fires more on another class than on its own.
        """
        chances = self.votes.pairs.by_item.T @ proba / proba.sum(axis=0)
        own = chances[np.arange(len(chances)), self.votes.pairs.labels]
        if (own < chances.max(axis=1) - 1e-6).any():
            return False
        labels, excess, n_pairs = self.votes.pairs.labels, 0.0, 0
        for block, z_scores in _excess_firing(self.votes, proba):
            is_alike = labels[block, None] == labels
            excess += (np.maximum(z_scores[is_alike], 0) ** 2).sum()
            n_pairs += is_alike.sum() - len(is_alike)
        dispersions = _dispersions(self.votes, proba)
        return bool(
            dispersions.sum() <= RULE_MAX_DISPERSION * len(dispersions)
            and excess <= RULE_MAX_DISPERSION * n_pairs
        )

    def log_likelihood(self, proba: FloatArray) -> FloatArray:
        """Fit f to ``proba``, and return the (n, K) log chance of the rules that fired or not."""
        fired, dispersions = self.votes.pairs.by_item, self.dispersions[:, None]
        counts = fired.T @ proba
        n_pseudo = SOURCE_PSEUDO_ROWS * dispersions
        class_shares = normalize_rows(counts + n_pseudo * self.pooled_shares)
        chances = class_shares * counts.sum(axis=1, keepdims=True) / (proba.sum(axis=0) + 1)
        per_trial = np.clip(chances / dispersions, 1e-12, _MAX_CHANCE)

        log_silence = np.log1p(-per_trial)
        all_silent = (dispersions * log_silence).sum(axis=0)
        return all_silent + fired @ (np.log(per_trial) - log_silence)


def _excess_firing(votes: Votes, proba: FloatArray) -> Iterator[tuple[slice, FloatArray]]:
    """Yield blocks of the (p, p) z scores of how often two rules fire together. The diagonal is 0.

    Independent rules would do so on ``Σ_c n_c f[r, c] f[s, c]`` items.
    """
    fired, class_sizes = votes.pairs.by_item.tocsc(), proba.sum(axis=0)
    chances = fired.T @ proba / class_sizes
    variances = chances * (1 - chances)
    for block in row_blocks(len(chances), len(chances)):
        observed = (fired[:, block].T @ fired).toarray()
        expected = (chances[block] * class_sizes) @ chances.T
        variance = (variances[block] * class_sizes) @ variances.T
        z_scores = (observed - expected) / np.sqrt(variance + 1)
        np.fill_diagonal(z_scores[:, block], 0)
        yield block, z_scores


def _dispersions(votes: Votes, proba: FloatArray) -> FloatArray:
    """Return each rule's mean chi-squared against independence from the other rules."""
    sums = np.zeros(len(votes.pairs.labels))
    for block, z_scores in _excess_firing(votes, proba):
        sums[block] = (z_scores**2).sum(axis=1)
    return np.maximum(sums / max(len(sums) - 1, 1), 1)

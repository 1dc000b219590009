"""Moving a posterior towards the plain shares of votes, where the model's independence fails.

EM takes errors that voters share for agreement on the class. It is then too sure, and with rules
that read the same words it can overturn a right majority.
"""

import numpy as np
from scipy.special import softmax

from ...._labels.votes import Votes
from ...._utils.typing import BoolArray, FloatArray

# EM absorbs most of the errors that annotators share, so the shares of votes get this many times
# the correlation that is left, up to the second number. Set on the six crowd sets of the benchmark
# votes.py.
HEDGE_PER_CORRELATION = 6.0
MAX_HEDGE = 0.5
# Each item's shares count this many more votes, spread evenly. Among dependent rules the model
# counts for as many, so that it settles ties but overturns no majority. Set on generated rules.
PSEUDO_VOTES = 0.5


def hedge_annotators(
    log_likelihood: FloatArray, log_shares: FloatArray, votes: Votes, correlation: float
) -> FloatArray:
    """Return the (n, K) log likelihood of votes whose errors have this correlation."""
    weights = min(HEDGE_PER_CORRELATION * correlation, MAX_HEDGE) * (votes.per_item > 1)
    return _hedge(log_likelihood, log_shares, votes, weights)


def hedge_rules(log_likelihood: FloatArray, log_shares: FloatArray, votes: Votes) -> FloatArray:
    """Return the (n, K) log likelihood of rules that depend on one another."""
    weights = (votes.per_item + PSEUDO_VOTES) / (votes.per_item + 2 * PSEUDO_VOTES)
    return _hedge(log_likelihood, log_shares, votes, weights)


def _hedge(
    log_likelihood: FloatArray, log_shares: FloatArray, votes: Votes, weights: FloatArray
) -> FloatArray:
    """Mix the posterior under the (K,) class shares with the votes' shares, by (n,) weights."""
    if not weights.any():
        return log_likelihood
    tallies = votes.tallies().toarray() + PSEUDO_VOTES / votes.n_classes
    by_votes = tallies * (weights / tallies.sum(axis=1))[:, None]
    by_model = softmax(log_likelihood + log_shares, axis=1) * (1 - weights[:, None])
    return np.log(by_votes + by_model + 1e-300) - log_shares


def keep_lone_votes(
    proba: FloatArray, votes: Votes, is_lone: BoolArray, unproven_share: float
) -> FloatArray:
    """Add a lone vote to its item's (n, K) posterior, as far as the noise is unproven.

    If none is proven, the vote weighs as much as the posterior, and so is never overruled.
    """
    weights = unproven_share * is_lone[:, None]
    return (proba + weights * votes.tallies().toarray()) / (1 + weights)

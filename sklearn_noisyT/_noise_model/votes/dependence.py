"""Votes on one item err together, as some items are hard for everyone. So they count for less."""

import numpy as np
from scipy.special import log_softmax

from ..._utils import constants
from ..._utils.typing import FloatArray, IntArray
from ..._utils.validation.labels import NO_LABEL
from .annotators import AnnotatorModel


def discount(log_likelihood: FloatArray, n_votes: IntArray, correlation: float) -> FloatArray:
    """Divide by the design effect: m votes are worth ``m / (1 + (m - 1) correlation)``."""
    return log_likelihood / (1 + np.maximum(n_votes - 1, 0) * correlation)[:, None]


def error_correlation(model: AnnotatorModel, proba: FloatArray) -> float:
    """Return the intraclass correlation of being right, among the votes on an item.

    Under class c, a vote's residual r is whether it is c, less its annotator's chance of that. With
    sums over an item's m votes, and means over the items and their posterior, this is::

        mean((Σ r)^2 - Σ r^2) / mean((m - 1) Σ r^2)
    """
    votes = model.votes.select(model.votes.sample() & (model.votes.weights == 1))
    counts, pairs = model.count(proba), votes.pairs
    residuals = -model.diagonals(counts)[pairs.annotators]
    residuals[np.arange(len(residuals)), pairs.labels] += 1
    squared_sums = (proba * (pairs.by_item @ residuals) ** 2).sum(axis=1)
    sums_of_squares = (proba * (pairs.by_item @ residuals**2)).sum(axis=1)
    products = (squared_sums - sums_of_squares).sum()
    return float(np.clip(products / ((votes.per_item - 1) @ sums_of_squares + 1), 0, 1))


def correlation_from_gold(
    log_likelihood: FloatArray,
    log_prior: FloatArray,
    n_votes: IntArray,
    true_classes: IntArray,
    correlation: float,
) -> float:
    """Return a greater correlation if the gold items' classes clearly call for one.

    The votes alone can't show errors that most annotators share. A smaller one is never taken,
    since gold items are often picked for being easy.
    """
    gold = np.flatnonzero(true_classes != NO_LABEL)

    def fit_to_gold(value: float) -> float:
        logits = log_prior[gold] + discount(log_likelihood[gold], n_votes[gold], value)
        return log_softmax(logits, axis=1)[np.arange(len(gold)), true_classes[gold]].sum()

    best = max(np.linspace(correlation, 1, 21), key=fit_to_gold)
    gain = fit_to_gold(best) - fit_to_gold(correlation)
    return float(best) if gain > constants.CLEAR_LIKELIHOOD_GAIN else correlation

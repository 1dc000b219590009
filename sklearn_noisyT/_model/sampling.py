"""Drawing rows for review with known chances, and testing a claim that rows were drawn so."""

from collections.abc import Sequence

import numpy as np
from scipy.stats import binom

from .._utils.typing import BoolArray, FloatArray, IntArray

# The share of a row's chance of being drawn that follows the model's doubt. Set on the sets of
# doc/benchmarks.rst: more lowers the variance, but widens intervals for errors in the surest rows.
REVIEW_FOCUS = 0.2
# Unlabelled rows together get at most this share of the labelled rows' chances. Set by judgement.
REVIEW_UNLABELED_SHARE = 0.1
# If a greater share of the other hand-picked rows is wrong, they were picked for that. By
# judgement: hardly any data set is so noisy.
MAX_WRONG_SHARE = 2 / 3
# A part of a sample is taken for its corrections alone if it has this many, and no confirmation. By
# judgement: even with half of all labels wrong, that happens by chance once in 32 times.
MIN_TELLING_ANSWERS = 5
# The chance with which a true random sample may be rejected as none. Set by judgement.
FALSE_ALARM_CHANCE = 1e-4
# 1 marks a hand-picked row. A drawn one must not pass for that, since a review may stop before it.
MAX_DRAWN_CHANCE = 1 - 1e-6


def draw_rows(
    size: int, weights: FloatArray, is_open: BoolArray, classes: IntArray, rng: np.random.Generator
) -> tuple[IntArray, FloatArray]:
    """Return ``size`` open rows in a random order, and the chance that each row had or would have.

    The chances follow the (n,) weights, and each of the rows' (n,) classes gets its share.
    """
    chances = chances_for_size(weights, size, is_open)
    return draw_systematically(chances * is_open, classes, rng), chances


def review_weights(error_proba: FloatArray, is_labeled: BoolArray) -> FloatArray:
    """Return (n,) weights above 0, to which the chances are proportional.

    If the model were right, chances in proportion to ``s = sqrt(p (1 - p))`` would give the
    narrowest interval (Neyman allocation). The even part finds the errors that it is blind to::

        weight = 1 - REVIEW_FOCUS + REVIEW_FOCUS s / mean(s)
    """
    spread = np.sqrt(error_proba.astype(float) * (1 - error_proba)) + 1e-9
    focus = REVIEW_FOCUS
    weights = 1 - focus + focus * spread / spread[is_labeled].mean()
    if not is_labeled.all():
        # They say nothing about the noise, and may be most of the rows.
        most_weight = REVIEW_UNLABELED_SHARE * is_labeled.sum() / (~is_labeled).sum()
        weights[~is_labeled] = min(1 - focus, most_weight)
    return weights


def chances_for_size(weights: FloatArray, size: int, is_open: BoolArray) -> FloatArray:
    """Return ``min(factor * weights, 1)``, whose sum over the open rows is ``size``."""
    descending = np.sort(weights[is_open])[::-1]
    remaining = np.cumsum(descending[::-1])[::-1]
    # The factor if the k heaviest rows are certain, for each k. The right one is the greatest.
    factor = ((size - np.arange(size)) / remaining[:size]).max()
    chances = factor * weights
    return np.where(chances > 1 - 1e-9, 1.0, chances)


def draw_systematically(
    chances: FloatArray, classes: IntArray, rng: np.random.Generator
) -> IntArray:
    """Draw as many distinct rows as the chances sum to, and return them in a random order.

    The rows are shuffled within each class, their chances are laid end to end, and every whole
    number plus one random offset picks a row. So each class gets its expected number of rows to
    within one. Without the shuffle there would be few possible samples, and no valid interval.
    """
    ordered = np.lexsort((rng.random(len(chances)), classes))
    certain = ordered[chances[ordered] == 1]
    others = ordered[(chances[ordered] > 0) & (chances[ordered] < 1)]
    marks = rng.random() + np.arange(round(chances[others].sum()))
    picked = np.searchsorted(np.cumsum(chances[others])[:-1], marks, side="right")
    return rng.permutation(np.concatenate([certain, others[picked]]))


def contradicts_chances(chances: FloatArray, is_verified: BoolArray, values: FloatArray) -> bool:
    """Whether the verified rows are too many for their chances, or have too great ``values``.

    The (n,) values lie in [0, 1], and are known for all rows. By Bernstein's inequality, a true
    sample fails either test with a chance below ``FALSE_ALARM_CHANCE``.
    """
    is_open = chances < 1
    chances, is_drawn, values = chances[is_open], is_verified[is_open], values[is_open]
    if not is_drawn.any():
        return False
    log_odds = -np.log(FALSE_ALARM_CHANCE)

    def is_too_great(terms: FloatArray, chances: FloatArray) -> bool:
        variance = chances @ terms**2
        limit = log_odds / 3 + np.sqrt(log_odds**2 / 9 + 2 * log_odds * variance)
        return bool(terms[is_drawn].sum() - chances @ terms > limit)

    centered = values - chances @ values / chances.sum()
    answered = chances * is_drawn.sum() / chances.sum()
    return is_too_great(np.ones(len(chances)), chances) or is_too_great(centered, answered)


def favours_a_stratum(
    chances: FloatArray, is_verified: BoolArray, groupings: Sequence[IntArray]
) -> bool:
    """Whether far more verified rows have one value of some (n,) codes than their chances allow.

    A true sample fails these binomial tests with a chance below ``FALSE_ALARM_CHANCE`` in all.
    """
    is_open = chances < 1
    is_drawn, chances = is_verified[is_open], chances[is_open]
    if not is_drawn.any():
        return False
    p_values = []
    for codes in groupings:
        codes = np.unique(codes[is_open], return_inverse=True)[1]
        shares = np.minimum(np.bincount(codes, chances) / chances.sum(), 1)
        p_values.extend(binom.sf(np.bincount(codes, is_drawn) - 1, is_drawn.sum(), shares))
    return bool(min(p_values) < FALSE_ALARM_CHANCE / len(p_values))


def lacks_confirmations(chances: FloatArray, is_verified: BoolArray, is_wrong: BoolArray) -> bool:
    """Whether many drawn rows have no answer, and all the others are corrections."""
    is_drawn = is_verified & (chances < 1)
    n_answers, n_expected = is_drawn.sum(), chances[chances < 1].sum()
    is_short = MIN_TELLING_ANSWERS <= n_answers < MAX_WRONG_SHARE * n_expected
    return bool(is_short and is_wrong[is_drawn].all())

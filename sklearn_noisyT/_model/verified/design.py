"""Drawing rows for review, each with a known chance."""

import numpy as np

from ..._utils import constants
from ..._utils.typing import BoolArray, FloatArray, IntArray


def review_weights(error_proba: FloatArray, is_labeled: BoolArray) -> FloatArray:
    """Return (n,) weights above 0, to which the chances are proportional.

    If the model were right, chances in proportion to ``s = sqrt(p (1 - p))`` would give the
    narrowest interval (Neyman allocation). The even part finds the errors that it is blind to::

        weight = 1 - REVIEW_FOCUS + REVIEW_FOCUS s / mean(s)
    """
    spread = np.sqrt(error_proba.astype(float) * (1 - error_proba)) + 1e-9
    focus = constants.REVIEW_FOCUS
    weights = 1 - focus + focus * spread / spread[is_labeled].mean()
    if not is_labeled.all():
        # They say nothing about the noise, and may be most of the rows.
        most_weight = constants.REVIEW_UNLABELED_SHARE * is_labeled.sum() / (~is_labeled).sum()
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

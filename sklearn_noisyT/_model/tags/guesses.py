"""Which cells are changed without a person, as in ``cleaning.guesses``."""

import numpy as np

from ..._labels import NO_LABEL
from ..._utils.typing import BoolArray, IntArray
from ..cleaning.guesses import has_answered_copy, least_helpful_gain
from ..state import State
from .cells import error_proba
from .results import cells_of, likeliest_tags


def guess_tags(state: State, is_proven: BoolArray) -> IntArray:
    """Return the (n, L) guesses. A cell gets its likelier value in four cases.

    1. It is unknown. Without an estimate, a row that has no known cell stays so.
    2. Its change was proven before the answers.
    3. A copy of its row has an answer, unless such changes have harmed among the answered rows.
    4. Changes of its kind, additions or removals, with as great a chance of being right have helped
       among the answered rows. A row's cells count as one change, as they often err together.
    """
    cells, review = cells_of(state), state.review
    labels, proba = cells.labels, cells.without_own_answers
    is_changed = is_proven | (labels == NO_LABEL)
    if not state.has_estimate:
        is_changed &= cells.is_labeled[:, None]
    if review is not None and cells.answers is not None:
        errors, fair = error_proba(proba, labels), review.fair_rows
        by_copy = has_answered_copy(state.copies, review.is_verified)[:, None] & (errors == 1)
        is_mended = (cells.answers[fair] != labels[fair])[by_copy[fair]]
        is_changed |= by_copy & (2 * is_mended.sum() >= len(is_mended))
        for label in (0, 1):
            chances = errors * ((labels == label) & ~by_copy)
            tried = fair[chances[fair].max(axis=1) > 0.5]
            tags = chances[tried].argmax(axis=1)
            outcomes = np.where(cells.answers[tried, tags] != label, 1, -1)
            is_changed |= chances >= least_helpful_gain(chances[tried, tags], outcomes)
    return np.where(is_changed, likeliest_tags(proba), labels)

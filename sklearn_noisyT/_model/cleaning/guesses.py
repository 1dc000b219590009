"""Which labels are changed without a person, and how doubtful the resulting labels are."""

import numpy as np

from ..._labels import NO_LABEL
from ..._utils.typing import BoolArray, FloatArray, IntArray
from ..results import find_issues, proven_errors
from ..state import State

# Changes must have helped among the answers by so many standard errors. By judgement: the usual
# level of a test. Four that helped, and none that harmed, reach it.
RELABEL_EVIDENCE = 2.0


def proven_labels(state: State) -> IntArray:
    """Return the (n,) labels with the changes that a state without answers proves."""
    if state.has_signal and state.votes is not None:  # whose disagreement is proof
        return state.posterior.likeliest_classes()
    labels = state.labels.copy()
    if state.has_signal:
        issues = find_issues(state, threshold=0.5)
        rows = proven_errors(state, issues)
        labels[rows] = issues.suggested_classes[rows]
    return labels


def guess_labels(state: State, proven: IntArray) -> IntArray:
    """Return the (n,) guesses. A label gives way to the row's likeliest class in four cases.

    1. The row has no label.
    2. A copy of the row has an answer, unless such changes have harmed among the answered rows.
    3. It is the ``proven`` label, from before the answers.
    4. Changes with as great an expected gain have helped among the answered rows.

    For votes, the consensus before any answer takes the place of the label.
    """
    labels = state.labels if state.votes is None else proven
    likeliest = state.without_own_answers(lambda posterior, _: posterior.likeliest_classes())
    is_changed = likeliest == proven
    if state.has_estimate:
        is_changed |= labels == NO_LABEL
    if (review := state.review) is not None:
        chances = 1 - doubts_of(state, likeliest)
        is_known = has_answered_copy(state.copies, review.is_verified) & (chances == 1)
        gains = chances - (1 - doubts_of(state, labels))
        tried = review.fair_rows[((likeliest != labels) & (labels != NO_LABEL))[review.fair_rows]]
        true = review.true_classes[tried]
        outcomes = (likeliest[tried] == true).astype(int) - (labels[tried] == true)
        by_copy = is_known[tried]
        least_gain = least_helpful_gain(gains[tried[~by_copy]], outcomes[~by_copy])
        is_changed |= np.where(is_known, outcomes[by_copy].sum() >= 0, gains >= least_gain)
    return np.where(is_changed, likeliest, labels)


def doubts_of(state: State, guesses: IntArray) -> FloatArray:
    """Return the chance that each of the (n,) guesses is wrong, without the row's own answer."""
    return 1 - state.without_own_answers(lambda posterior, rows: posterior.chance_of(guesses[rows]))


def least_helpful_gain(gains: FloatArray, outcomes: IntArray) -> float:
    """Return the expected gain from which on changes have helped, or infinity if none have.

    An outcome is 1 if a change mended a label, -1 if it spoilt one, and otherwise 0. Among the
    changes with the greatest gains, this takes so many as maximise::

        Σ outcomes - RELABEL_EVIDENCE sqrt(Σ outcomes^2)
    """
    levels, positions = np.unique(-gains, return_inverse=True)
    n_net = np.cumsum(np.bincount(positions, outcomes, len(levels)))
    n_decided = np.cumsum(np.bincount(positions, outcomes**2, len(levels)))
    evidence = np.where(n_net > 0, n_net - RELABEL_EVIDENCE * np.sqrt(n_decided), -1)
    return float(-levels[evidence.argmax()]) if (evidence >= 0).any() else np.inf


def has_answered_copy(copies: IntArray, is_verified: BoolArray) -> BoolArray:
    return np.bincount(copies, is_verified)[copies] > is_verified

"""Choosing the rows of a fitted estimator that a person should check next."""

from typing import TypedDict

import numpy as np

from .._features.order import SampleOrder
from .._inputs.labels import NO_LABEL
from .._model.verified.design import chances_for_size, draw_systematically, review_weights
from .._utils.typing import FloatArray, IntArray
from .estimate import Verification

# 1 marks a hand-picked row. A drawn one must not pass for that, since a review may stop before it.
MAX_DRAWN_CHANCE = 1 - 1e-6


class ReviewState(TypedDict):
    """What the next round needs, in the order of X. It is stored in pickles, so its keys stay."""

    unlabeled: IntArray  # rows
    verified: IntArray  # rows
    # (n,) each, or None before any row is verified: from the labels alone; and of the past rounds.
    error_proba: FloatArray | None
    chances: FloatArray | None


NO_REVIEW = ReviewState(
    unlabeled=np.empty(0, dtype=int),
    verified=np.empty(0, dtype=int),
    error_proba=None,
    chances=None,
)


def review_state(order: SampleOrder, verification: Verification | None) -> ReviewState:
    state = NO_REVIEW.copy()
    state["unlabeled"] = order.indices[order.labels == NO_LABEL]
    if verification is None:
        return state
    rows = verification.rows
    chances = rows.is_verified.astype(float)
    if rows.sample is not None:
        # A row that was certain to be checked, and was not, starts afresh.
        chances = np.where(rows.sample.chances < 1, rows.sample.chances, chances)
    error_proba = verification.uncorrected.posterior.error_proba(order.labels)
    state["verified"] = order.indices[rows.is_verified]
    state["error_proba"] = order.restore(error_proba.astype(np.float32))
    state["chances"] = order.restore(chances)
    return state


def draw_round(
    state: ReviewState,
    size: int,
    error_proba: FloatArray,
    suggested_labels: np.ndarray,
    rng: np.random.Generator,
) -> tuple[IntArray, FloatArray]:
    """Return ``size`` unverified rows, and each row's chance of being drawn in any round so far.

    The chances follow the model of the labels alone. If they followed earlier answers, the chance
    that an answered row would have had in this round could not be known.
    """
    is_open, is_labeled = np.ones((2, len(error_proba)), dtype=bool)
    is_open[state["verified"]] = False
    is_labeled[state["unlabeled"]] = False
    if size > is_open.sum():
        raise ValueError(f"n is {size:,}, but only {is_open.sum():,} rows are not yet verified.")
    if state["error_proba"] is not None:
        error_proba = state["error_proba"]

    chances = chances_for_size(review_weights(error_proba, is_labeled), size, is_open)
    classes = np.unique(suggested_labels, return_inverse=True)[1]
    rows = draw_systematically(chances * is_open, classes, rng)
    earlier = np.zeros(len(chances)) if state["chances"] is None else state["chances"]
    combined = np.minimum(1 - (1 - earlier) * (1 - chances), MAX_DRAWN_CHANCE)
    return rows, np.where(earlier == 1, 1, combined)

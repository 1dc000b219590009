"""Choosing the rows of a fitted estimator that a person should check next."""

from typing import TypedDict

import numpy as np

from .._model.sampling import MAX_DRAWN_CHANCE, draw_rows, review_weights
from .._model.state import State
from .._utils.typing import FloatArray, IntArray


class ReviewState(TypedDict):
    """What the next round needs. It is stored in pickles, so its keys stay."""

    unlabeled: IntArray  # rows
    verified: IntArray  # rows
    # (n,) each, or None before any row is verified: from the labels alone; and of the past rounds.
    error_proba: FloatArray | None
    chances: FloatArray | None


def review_state(state: State) -> ReviewState:
    unlabeled, review = np.flatnonzero(~state.is_labeled), state.review
    if review is None:
        no_rows = np.empty(0, dtype=int)
        return ReviewState(unlabeled=unlabeled, verified=no_rows, error_proba=None, chances=None)
    chances = review.is_verified.astype(float)
    if (sample := review.sample) is not None:
        chances = np.where(review.is_verified & ~sample.is_drawn, 1, sample.chances)
    return ReviewState(
        unlabeled=unlabeled,
        verified=np.flatnonzero(review.is_verified),
        error_proba=review.before.posterior.error_proba(state.labels).astype(np.float32),
        chances=chances,
    )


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

    classes = np.unique(suggested_labels, return_inverse=True)[1]
    rows, chances = draw_rows(size, review_weights(error_proba, is_labeled), is_open, classes, rng)
    earlier = np.zeros(len(chances)) if state["chances"] is None else state["chances"]
    combined = np.minimum(1 - (1 - earlier) * (1 - chances), MAX_DRAWN_CHANCE)
    return rows, np.where(earlier == 1, 1, combined)

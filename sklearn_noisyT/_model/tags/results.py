"""What is read from the cells: the rows' state, each tag's rates, and the tags to use.

The rows' state has two classes: all of a row's cells are right, or one is wrong. Every labelled row
has the first as its label. So the noise rate, the samples and the rows to check are those of
``_model.results``.
"""

from dataclasses import replace
from typing import Any

import numpy as np

from ..._labels import NO_LABEL
from ..._utils.blocks import map_blocks
from ..._utils.typing import BoolArray, FloatArray, IntArray
from ..measuring.matrix import transition_range
from ..measuring.measurement import Measurement
from ..results import LabelIssues
from ..state import State
from .cells import TagCells, any_error_proba, binary_posterior, error_proba

RIGHT, WRONG = 0, 1


def row_state(cells: TagCells, **more: Any) -> State:
    labels = np.where(cells.is_labeled, RIGHT, NO_LABEL)
    state = State.of_separate_rows(np.array([RIGHT, WRONG]), labels, cells.by_row(), **more)
    state = replace(state, tags=cells, has_signal=bool(cells.has_signal.any()))
    return replace(state, plausible_range=_row_range(state))


def cells_of(state: State) -> TagCells:
    assert state.tags is not None
    return state.tags


def error_rates(transition: FloatArray) -> FloatArray:
    """Return the (L, 2) spurious and missing rates of (L, 2, 2) matrices."""
    return transition[:, [0, 1], [1, 0]]


def _range_factors(state: State) -> FloatArray:
    """Return the (L, 2, 2) ends of each rate's plausible range, as multiples of the rate."""
    cells = cells_of(state)
    rates = error_rates(cells.transition(state.weights))
    return cells.rate_ranges / np.maximum(rates, 1e-9)[:, :, None]


def _row_range(state: State) -> tuple[float, float]:
    """Return the plausible range of the share of rows with a wrong cell.

    A missing tag and a spurious one often come together, so the low end takes the commoner kind
    alone. At the high end, no two errors share a row.
    """
    cells, factors = cells_of(state), _range_factors(state)
    if not (n_rows := np.count_nonzero(state.is_labeled)):
        return 0.0, 1.0
    low = high = 0.0
    for true in (0, 1):
        errors = cells.error_proba * (cells.labels != true)
        high += errors.sum(axis=0, dtype=float) @ factors[:, true, 1]
        errors *= np.minimum(factors[:, true, 0], 1).astype(np.float32)
        low = max(low, any_error_proba(errors).sum())
    return float(low / n_rows), float(min(high / n_rows, 1) if cells.has_signal.all() else 1)


def rate_ranges(state: State) -> FloatArray:
    """Return the (L, 2, 2) ranges of the spurious and the missing rates.

    They are 95% confidence intervals if rows were drawn, and otherwise plausible ranges.
    """
    cells, review = cells_of(state), state.review
    ranges = cells.rate_ranges
    if review is not None and review.has_guarantee:
        tags = range(len(cells.names))
        ranges = np.array(map_blocks(lambda tag: _measured_ranges(state, tag), tags))
    elif review is not None and review.has_hidden_errors:
        ranges = np.maximum(ranges, [0, 1])
    rates = error_rates(cells.transition(state.weights))
    return np.stack([np.minimum(ranges[..., 0], rates), np.maximum(ranges[..., 1], rates)], axis=2)


def _measured_ranges(state: State, tag: int) -> FloatArray:
    cells, review = cells_of(state), state.review
    assert review is not None and cells.answers is not None

    def of_tag(proba: FloatArray) -> State:
        posterior = binary_posterior(cells.class_proba[:, tag], proba[:, tag])
        return replace(state, labels=cells.labels[:, tag].astype(int), posterior=posterior)

    answered = replace(
        review,
        before=of_tag(cells_of(review.before).proba),
        true_classes=cells.answers[:, tag].astype(int),
        held_out=lambda: of_tag(cells.without_own_answers).posterior[review.held_out_rows],
    )
    measurement = Measurement(replace(of_tag(cells.proba), review=answered), review.draws, 1.0)
    return error_rates(np.array(transition_range(measurement))).T


def likeliest_tags(proba: FloatArray) -> IntArray:
    return (proba > 0.5).astype(np.int8)


def tag_issues(state: State, threshold: float) -> LabelIssues:
    """List the rows that have a cell above the threshold, by the chance that any cell is wrong."""
    doubts = state.posterior.error_proba(state.labels)
    is_listed = (cells_of(state).error_proba > threshold).any(axis=1)
    if state.review is not None:  # whose answer may have a tag that has no cells
        is_listed |= (state.review.true_classes == WRONG) & (doubts > threshold)
    rows = np.flatnonzero(is_listed)
    rows = rows[np.argsort(-doubts[rows], kind="stable")]
    return LabelIssues(doubts, rows, state.posterior.likeliest_classes())


def proven_changes(state: State) -> BoolArray:
    """Mark the cells whose label is the less likely one even at the low end of its rate's range.

    There, the odds of an error are as many times lower as the rate is. The state has no answers.
    """
    cells = cells_of(state)
    shares = np.minimum(_range_factors(state)[:, :, 0], 1).astype(np.float32)
    proven_odds = cells.error_proba * np.where(cells.labels == 1, shares[:, 0], shares[:, 1])
    return proven_odds > 1 - cells.error_proba


def doubts_of_tags(state: State, guesses: IntArray) -> FloatArray:
    """Return the chance that each row of (n, L) guesses is wrong, without the row's own answer."""
    return any_error_proba(error_proba(cells_of(state).without_own_answers, guesses))

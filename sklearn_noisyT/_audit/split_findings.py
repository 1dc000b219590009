"""The entries of summary.json about each split: its noise, and its rows in other splits."""

from typing import Any

import numpy as np
import pandas as pd

from .._model.evidence import Evidence, update
from .._model.evidence.sources import Sources
from .._model.results import noise_of_rows
from .._model.state import State
from .._utils.execution import execution_context
from .._utils.typing import IntArray
from .outlook import rounded
from .review import Review
from .splits import is_held_out

_MAX_SPLITS = 50  # the largest, as a column with more is hardly one of splits
_MAX_MATRIX_CELLS = 10**7  # of all splits together. A bound on cost.


def _with_own_matrices(review: Review, codes: IntArray, n_splits: int) -> State:
    """One matrix for all would draw a clean test set's rate towards that of a noisy training set.

    This state serves only the rates, so that naming the splits changes no suggestion.
    """
    first = review.analysis.fitted.state
    has_other_matrices = first.sources is not None or review.state.votes is not None
    is_large = n_splits * len(first.classes) ** 2 > _MAX_MATRIX_CELLS
    if has_other_matrices or is_large or first.tags is not None or not first.has_signal:
        return review.state
    sources = Sources(np.arange(n_splits), codes)
    return update(first, Evidence(sources=sources, answers=review.evidence()))


def by_split(review: Review) -> list[dict[str, Any]]:
    """The largest split comes first."""
    analysis = review.analysis
    if not analysis.data.splits:
        return []
    codes, names = pd.factorize(np.array(analysis.data.splits, dtype=object)[analysis.used])
    sizes = np.bincount(codes)
    n_leaked = analysis.duplicates.leaks.split.value_counts()

    def entry(state: State, code: int) -> dict[str, Any]:
        is_counted, rate, rate_range = (codes == code) & state.is_labeled, None, None
        if is_counted.any() and review.state.has_estimate:
            rate, rate_range = noise_of_rows(state, is_counted)
        return {
            "name": names[code] or "(none)",
            "is_held_out": is_held_out(names[code]),
            "n_rows": int(sizes[code]),
            "n_labels": int(is_counted.sum()),
            "noise_rate": None if rate is None else rounded(rate),
            "noise_rate_range": rate_range and rounded(rate_range),
            "n_in_other_splits": int(n_leaked.get(names[code], 0)),
        }

    with execution_context(None):
        state = _with_own_matrices(review, codes, len(names))
        return [entry(state, code) for code in np.argsort(-sizes, kind="stable")[:_MAX_SPLITS]]

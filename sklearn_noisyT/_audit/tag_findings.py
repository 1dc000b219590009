"""What an audit has found where rows have several tags. Its labels are those of ``tags``."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from .._labels import NO_LABEL
from .._model.results import LabelIssues
from .._model.tags.cells import TagCells
from .._model.tags.results import cells_of, error_rates, likeliest_tags, rate_ranges, tag_issues
from .._utils.execution import execution_context
from .._utils.typing import FloatArray, IntArray
from .findings import Findings
from .outlook import rounded
from .tags import tags_in, to_cells, to_labels


@dataclass
class TagFindings(Findings):
    @property
    def cells(self) -> TagCells:
        return cells_of(self.review.state)

    @cached_property
    def _found(self) -> LabelIssues:
        return tag_issues(self.review.state, threshold=0.5)

    def _model_suggestions(self) -> np.ndarray:
        return to_labels(likeliest_tags(self.cells.proba), self.review.analysis.names).values("")

    def changes(self, row: int) -> tuple[list[str], list[str]]:
        """Return the tags that the suggestion adds to a row, and those that it removes."""
        given, suggested = tags_in(self.given[row]), tags_in(self.suggested[row])
        added = [name for name in suggested if name not in given]
        return added, [name for name in given if name not in suggested]

    @cached_property
    def changed(self) -> IntArray:
        """Filling in an unknown cell changes nothing."""
        rows, names = super().changed, self.review.analysis.names
        given, best = (to_cells(labels[rows], names) for labels in (self.given, self.best_labels()))
        return rows[((given != best) & (given != NO_LABEL)).any(axis=1)]

    @cached_property
    def names(self) -> list[str]:
        """The tags, and then those that only answers have."""
        return list(dict.fromkeys([*self.review.analysis.names, *self.review.answered_names]))

    @cached_property
    def transition(self) -> FloatArray:
        """(L, 2, 2), for the tags that the data has."""
        return self.cells.transition(self.review.state.weights)

    def _class_entries(self) -> dict[str, Any]:
        cells, n_new = self.cells, len(self.names) - len(self.cells.names)
        return {
            "has_tags": True,
            "confused_pairs": [],
            "sources": [],
            "agreement": None,
            "classes": self.names,
            "class_counts": (cells.labels == 1).sum(axis=0).tolist() + [0] * n_new,
            "class_prior": rounded(cells.proba.mean(axis=0, dtype=float)) + [None] * n_new,
            "transition_matrix": rounded(self.transition) if self.has_estimate else None,
        }

    def _measures(self) -> dict[str, Any]:
        """Only the tags' rates are measured."""
        return {
            "measures_have_guarantee": self.has_guarantee,
            **dict.fromkeys(["given_class_shares", "class_shares", "class_shares_range"]),
            "transition_matrix_range": None,
            "model_scores": [],
            "model_differences": [],
            "tags": self._by_tag() if self.has_estimate else [],
        }

    def _by_tag(self) -> list[dict[str, Any]]:
        """The tag with the most wrong cells comes first."""
        cells, rates = self.cells, error_rates(self.transition)
        with execution_context(None):
            ranges = rate_ranges(self.review.state)
        counts = cells.counts(np.ones(len(cells.labels)))
        is_open = ~self.review.is_settled()[self.review.analysis.used]
        is_suggested = (cells.error_proba > 0.5) & is_open[:, None]
        n_to_add, n_to_remove = ((is_suggested & (cells.labels == y)).sum(axis=0) for y in (0, 1))
        return [
            {
                "name": self.names[tag],
                "n_given": round(counts[tag, :, 1].sum()),
                "n_missing": round(counts[tag, 1, 0]),
                "missing_rate": rounded(rates[tag, 1]),
                "missing_rate_range": rounded(ranges[tag, 1]),
                "n_spurious": round(counts[tag, 0, 1]),
                "spurious_rate": rounded(rates[tag, 0]),
                "spurious_rate_range": rounded(ranges[tag, 0]),
                "n_to_add": int(n_to_add[tag]),
                "n_to_remove": int(n_to_remove[tag]),
            }
            for tag in np.argsort(-error_rates(counts).sum(axis=1), kind="stable").tolist()
        ]

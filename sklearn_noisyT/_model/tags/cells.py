"""All that is known of each cell."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ..._labels import NO_LABEL
from ..._labels.candidates import CandidateClasses
from ..._labels.matrices import transition_from_counts
from ..._utils.typing import BoolArray, FloatArray, IntArray
from ..posterior import ClassPosterior


def error_proba(proba: FloatArray, labels: IntArray) -> FloatArray:
    """Return the chance that each cell is wrong, from that of its tag. If unknown, it is 0."""
    return np.abs(labels - proba) * (labels != NO_LABEL)


def any_error_proba(cell_errors: FloatArray) -> FloatArray:
    """Return the (n,) chances that some cell of a row is wrong, if cells err independently."""
    return 1 - np.prod(1 - cell_errors, axis=1, dtype=float)


def with_facts(proba: FloatArray, answers: IntArray) -> FloatArray:
    return np.where(answers == NO_LABEL, proba, answers)


def binary_posterior(class_proba: FloatArray, proba: FloatArray) -> ClassPosterior:
    """From the (n,) chances of class 1."""
    pairs = (np.column_stack([1 - chances, chances]) for chances in (class_proba, proba))
    return ClassPosterior(CandidateClasses(2), *(pair.astype(np.float32) for pair in pairs))


@dataclass(frozen=True)
class TagCells:
    """Plain arrays on the host, in the order of X."""

    names: np.ndarray  # (L,)
    labels: IntArray  # (n, L): 0, 1, or NO_LABEL for an unknown cell
    class_proba: FloatArray  # (n, L): the chance of the tag, without the cell's own label
    proba: FloatArray  # (n, L): with it
    has_signal: BoolArray  # (L,): whether anything but its own label shows a cell's tag
    # (L, 2, 2): the plausible range of each tag's spurious rate, and then of its missing rate.
    rate_ranges: FloatArray

    # Once there are answers. Both are (n, L).
    answers: IntArray | None = None  # NO_LABEL for a cell without one
    held_out: FloatArray | None = None  # ``proba`` as if the row's own answers were not known

    @property
    def without_own_answers(self) -> FloatArray:
        return self.proba if self.held_out is None else self.held_out

    @property
    def is_labeled(self) -> BoolArray:
        """Whether each row has a cell that is known."""
        return (self.labels != NO_LABEL).any(axis=1)

    @cached_property
    def error_proba(self) -> FloatArray:
        return error_proba(self.proba, self.labels)

    def counts(self, weights: FloatArray) -> FloatArray:
        """Return the expected (L, 2, 2) weight of the cells, by true class and given label."""
        counts = np.empty((len(self.names), 2, 2))
        for label in (0, 1):
            has_label = self.labels == label
            counts[:, 1, label] = np.einsum(
                "i,ij,ij->j", weights, has_label, self.proba, dtype="f8"
            )
            counts[:, 0, label] = np.einsum("i,ij->j", weights, has_label, dtype="f8")
        counts[:, 0] = np.maximum(counts[:, 0] - counts[:, 1], 0)
        return counts

    def transition(self, weights: FloatArray) -> FloatArray:
        """Return the (L, 2, 2) matrices."""
        return np.array([transition_from_counts(counts) for counts in self.counts(weights)])

    def by_row(self) -> ClassPosterior:
        """Return each row's posterior of two classes: all its cells are right, or one is wrong."""
        chances = any_error_proba(self.error_proba)
        return binary_posterior(chances, chances)

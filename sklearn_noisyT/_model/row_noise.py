"""The noise in each training row's label, in the forms that training needs."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Protocol

import numpy as np
from sklearn.base import BaseEstimator

from .._consensus.diagnostics import WEAK_DAMPING
from .._labels import NO_LABEL
from .._labels.matrices import invert_transition
from .._utils.algebra import normalize_rows
from .._utils.arrays import to_dense
from .._utils.blocks import row_blocks
from .._utils.memory import require_memory
from .._utils.typing import BoolArray, FloatArray, HostMatrix, IntArray, Matrix, RowFunction
from .bounds import unproven_share

# One row's matrix is uncertain, and its inverse far more so.
_LOCAL_DAMPING = 100 * WEAK_DAMPING


@dataclass(frozen=True)
class RowNoise:
    """Per-row arrays follow X. They are sparse if the classes are many, and made dense by batch."""

    transition: FloatArray  # (K, K)
    labels: IntArray  # (n,)
    # If rows have matrices of their own. The offsets may come alone, as they do for sources.
    matrices: RowFunction | None = None  # returns (len(rows), K, K)
    column_offsets: "HostMatrix | None" = None  # (n, K): (T(x_i) - T)[:, labels[i]]
    # And these two, if the estimator has class scores.
    class_proba: "HostMatrix | None" = None  # (n, K): without the row's own label
    posterior: "HostMatrix | None" = None  # (n, K): with it
    estimator: BaseEstimator | None = None  # the fitted estimator that all this came from
    label_groups: IntArray | None = None  # (n,): the rows that it found to share one label
    may_be_chance: bool = False  # whether right labels of an uncertain outcome would look the same
    # (n,): such a row has its true class in ``labels``, and so the identity for its matrix.
    is_verified: BoolArray | None = None

    @staticmethod
    def none(n_classes: int, labels: IntArray) -> "RowNoise":
        """Take every label to be right. With (n, L) labels, ``n_classes`` counts the tags."""
        if labels.ndim == 2:
            return TagNoise(np.tile(np.eye(2), (n_classes, 1, 1)), labels)
        return RowNoise(np.eye(n_classes), labels)

    def global_only(self) -> "RowNoise":
        """Keep the one matrix for all rows, and nothing else that was estimated."""
        return replace(self, matrices=None, column_offsets=None, class_proba=None, posterior=None)

    def _one_hot_labels(self, rows: IntArray | slice) -> FloatArray:
        classes = np.arange(self.transition.shape[-1])
        return (self.labels[rows, ..., None] == classes).astype(np.float32)

    def _with_facts(self, values: FloatArray, rows: IntArray | slice) -> FloatArray:
        """Replace the (len(rows), K) values of verified rows by their one-hot classes."""
        if self.is_verified is None:
            return values
        return np.where(self.is_verified[rows, ..., None], self._one_hot_labels(rows), values)

    def with_matrices(
        self, matrices: RowFunction, column_offsets: "HostMatrix | None" = None
    ) -> "RowNoise":
        """Give each row a matrix of its own. Offsets that are not given are computed."""

        def columns(rows: IntArray) -> FloatArray:
            return matrices(rows)[np.arange(len(rows)), :, self.labels[rows]]

        if column_offsets is None:
            column_offsets = self.offsets_of(columns, self.n_classes**2)
        return replace(self, matrices=matrices, column_offsets=column_offsets)

    def offsets_of(self, columns: RowFunction, row_size: int) -> FloatArray:
        """Return the (n, K) offsets of columns that take ``row_size`` values each to compute."""

        def offsets(rows: IntArray) -> FloatArray:
            return columns(rows) - self.transition.T[self.labels[rows]]

        return _for_all_rows(offsets, len(self.labels), self.n_classes, row_size)

    @property
    def n_classes(self) -> int:
        return len(self.transition)

    @cached_property
    def _by_label(self) -> FloatArray:
        return np.ascontiguousarray(self.transition.T, dtype=np.float32)

    def columns(self, rows: IntArray | slice) -> FloatArray:
        """Return (len(rows), K): the chance of each row's given label under each true class."""
        columns = self._by_label[self.labels[rows]]
        if self.column_offsets is not None:
            columns += to_dense(self.column_offsets[rows])
        columns = self._with_facts(columns, rows)
        return np.maximum(columns, 1e-12, out=columns)

    @property
    def reason_to_back_off(self) -> str | None:
        """Why the estimate is no ground for a correction, or None.

        The confidence interval from a handful of verified rows may span all rates too, but does not
        mean that the features say nothing.
        """
        is_widest = getattr(self.estimator, "noise_rate_range_", None) == (0, 1)
        if is_widest and self.is_verified is None:
            return "any noise rate is plausible"
        if self.may_be_chance:
            return "right labels of an outcome that is partly chance would look the same"
        return None

    @property
    def unproven_share(self) -> float:
        """The share of the noise for which probabilities are not corrected."""
        assert self.estimator is not None
        return unproven_share(self.estimator.noise_rate_range_[0], self.estimator.noise_rate_)

    def proven_columns(self, rows: IntArray | slice) -> FloatArray:
        """As ``columns``, without the unproven share of the noise."""
        columns = self.columns(rows) * np.float32(1 - self.unproven_share)
        columns[np.arange(len(columns)), self.labels[rows]] += self.unproven_share
        return np.maximum(columns, 1e-12, out=columns)

    def soft_labels(self, rows: IntArray | slice) -> FloatArray:
        """Return (len(rows), K): the posterior, or the one-hot label if there is none."""
        if self.posterior is None:
            return self._one_hot_labels(rows)
        posterior = normalize_rows(to_dense(self.posterior[rows]) + np.float32(1e-12))
        return self._with_facts(posterior, rows)

    def unmixed_labels(self) -> RowFunction:
        """Return a function from rows to their label's row of the inverse of their matrix."""
        labels, matrices = self.labels, self.matrices
        if matrices is None:
            inverse = invert_transition(self.transition, WEAK_DAMPING).astype(np.float32)
            return lambda rows: self._with_facts(inverse[labels[rows]], rows)

        def inverse_rows(rows: IntArray) -> FloatArray:
            inverses = invert_transition(matrices(rows), _LOCAL_DAMPING)
            return inverses[np.arange(len(rows)), labels[rows]]

        unmixed = _for_all_rows(inverse_rows, len(labels), self.n_classes, self.n_classes**2)
        return lambda rows: self._with_facts(unmixed[rows], rows)

    def importance_weights(self, class_proba: FloatArray, rows: IntArray | slice) -> FloatArray:
        """Return ``P(true class = label | x) / P(given label = label | x)``, as ReweightLoss does.

        ``class_proba`` is (len(rows), K).
        """
        true_proba = class_proba[np.arange(len(class_proba)), self.labels[rows]]
        label_proba = (class_proba * self.columns(rows)).sum(axis=1)
        # Bounded only to stay finite where T's diagonal has a zero.
        return np.minimum(true_proba / (label_proba + 1e-12), 1000)


@dataclass(frozen=True)
class TagNoise(RowNoise):
    """The noise of L tags a row, for the forward loss. Each cell is a row with two classes.

    ``transition`` is (L, 2, 2). The labels, the probabilities and ``is_verified`` are (n, L). What
    the methods return has a last axis for the two classes, and gives an unknown cell no loss.
    """

    @cached_property
    def _by_label(self) -> FloatArray:
        """(L, 3, 2), where the last label is ``NO_LABEL``."""
        unknown = np.ones((self.n_classes, 1, 2))
        return np.concatenate([self.transition.swapaxes(1, 2), unknown], axis=1, dtype=np.float32)

    def columns(self, rows: IntArray | slice) -> FloatArray:
        columns = self._by_label[np.arange(self.n_classes), self.labels[rows]]
        return np.maximum(self._with_facts(columns, rows), 1e-12)

    def soft_labels(self, rows: IntArray | slice) -> FloatArray:
        if self.posterior is None:
            return self._one_hot_labels(rows)
        present = self.posterior[rows]
        pairs = (
            np.stack([1 - present, present], axis=2) * (self.labels[rows] != NO_LABEL)[..., None]
        )
        return self._with_facts(pairs, rows)

    def unmixed_labels(self) -> RowFunction:
        """Only for labels that are taken as they are, since tags have no backward correction."""
        return self._one_hot_labels


class NoiseSource(Protocol):
    """Gives the training rows' noise, from their features if it has to be estimated."""

    @property
    def is_fixed(self) -> bool:
        """Whether the noise is known already, so that the features may be None."""

    def estimate(self, features: "Matrix | None", prefer_local: bool) -> RowNoise:
        """``prefer_local`` asks for a matrix for each row, where the user has left that open."""

    def estimate_global(self, features: "Matrix | None") -> RowNoise:
        """Give one matrix for all rows."""


def _for_all_rows(function: RowFunction, n_rows: int, n_classes: int, row_size: int) -> FloatArray:
    """Return the (n, K) results of a function that makes ``row_size`` values for each row."""
    what = f"A column of T for each of {n_rows:,} rows"
    require_memory(8 * n_rows * n_classes, what, "Use one matrix for all rows.")
    rows = np.arange(n_rows)
    blocks = row_blocks(n_rows, row_size, 2**23)
    return np.vstack([function(rows[block]).astype(np.float32) for block in blocks])

"""The noise in each training row's label, in the forms that training needs."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from ._algebra import normalise_rows, to_dense, unmixing_matrix
from ._checks.resources import require_memory
from ._parallel import row_blocks

# The share of the loss that recipe="auto" gives to the estimator's posterior. With few rows a
# class, forward correction alone still fits much of the noise.
ANCHOR = 0.15
_DAMPING = 1e-4


@dataclass(frozen=True)
class RowNoise:
    """Per-row arrays are (n, K), sparse if the classes are many, and made dense by the batch."""

    T: np.ndarray
    labels: np.ndarray
    departure: Any = None  # of each row's own column from T's
    matrices: Callable[[np.ndarray], np.ndarray] | None = None  # of some rows, if they differ
    class_proba: Any = None  # without the row's own label
    posterior: Any = None  # with it

    @classmethod
    def from_matrices(
        cls, T: np.ndarray, labels: np.ndarray, matrices: Callable[[np.ndarray], np.ndarray]
    ) -> "RowNoise":
        def departure(rows: np.ndarray) -> np.ndarray:
            return matrices(rows)[np.arange(len(rows)), :, labels[rows]] - T.T[labels[rows]]

        return cls(T, labels, _in_blocks(departure, len(labels), len(T)), matrices)

    @cached_property
    def _by_label(self) -> np.ndarray:
        return np.ascontiguousarray(self.T.T, dtype=np.float32)

    def columns(self, rows: Any) -> np.ndarray:
        """The chance of each row's given label under each true class."""
        columns = self._by_label[self.labels[rows]]
        if self.departure is not None:
            columns += to_dense(self.departure[rows])
        return np.maximum(columns, 1e-12, out=columns)

    def soft_labels(self, rows: Any) -> np.ndarray:
        """The posterior of the true class, or the given label where there is none."""
        if self.posterior is None:
            return (self.labels[rows, None] == np.arange(len(self.T))).astype(np.float32)
        return normalise_rows(to_dense(self.posterior[rows]) + np.float32(1e-12))

    def unmixed_labels(self) -> Callable[[Any], np.ndarray]:
        """Return a function from rows to their label's row of the inverse matrix."""
        labels, matrices = self.labels, self.matrices
        if matrices is None:
            inverse = unmixing_matrix(self.T, _DAMPING).astype(np.float32)
            return lambda rows: inverse[labels[rows]]

        def invert(rows: np.ndarray) -> np.ndarray:
            # One row's matrix is uncertain, and its inverse far more so.
            return unmixing_matrix(matrices(rows), 100 * _DAMPING)[
                np.arange(len(rows)), labels[rows]
            ]

        return _in_blocks(invert, len(labels), len(self.T)).__getitem__


def _in_blocks(
    function: Callable[[np.ndarray], np.ndarray], n_rows: int, n_classes: int
) -> np.ndarray:
    what = f"A column of T for each of {n_rows:,} rows"
    require_memory(8 * n_rows * n_classes, what, "Use one matrix for all rows.")
    blocks = row_blocks(n_rows, n_classes**2, 2**23)
    return np.vstack([function(np.arange(n_rows)[block]).astype(np.float32) for block in blocks])

"""A fitted backbone's predictions for one X, a block of rows at a time."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np
from sklearn.base import BaseEstimator

from .._utils.algebra import normalize_rows
from .._utils.arrays import count_rows, select_rows
from .._utils.blocks import row_blocks
from .._utils.memory import require_memory
from .._utils.typing import ArrayLike, FloatArray, RowFunction
from .adapter import is_local, predict_matrices
from .backbones.base import Backbone
from .inputs import ClassifierInput

_TINY = 1e-300  # keeps a row's sum above 0 where its only possible class has no weight


@dataclass(frozen=True)
class Predictor:
    backbone: Backbone
    X: ArrayLike  # as the backbone reads it
    inputs: ClassifierInput
    classes: np.ndarray
    precomputed: RowFunction | None  # the matrices that came with X

    def _proba_blocks(self) -> Iterator[tuple[slice, FloatArray]]:
        n_classes = len(self.classes)
        block_proba = self.backbone.proba_function(self.X, n_classes)
        for block in row_blocks(count_rows(self.X), max(n_classes, 64), 2**23):
            yield block, block_proba(block)

    def proba(self, class_weights: FloatArray | None = None) -> FloatArray:
        """Return the (n, K) probabilities of the true classes, with their odds scaled."""
        n_rows, n_classes = count_rows(self.X), len(self.classes)
        require_memory(
            8 * n_rows * n_classes,
            f"Listing {n_classes:,} probabilities for each of {n_rows:,} rows",
            "Use predict, or pass X in batches.",
        )
        proba = np.empty((n_rows, n_classes))
        for block, values in self._proba_blocks():
            if class_weights is not None:
                values = normalize_rows((values + _TINY) * class_weights)
            proba[block] = values
        return proba

    def likeliest_classes(self, class_weights: FloatArray) -> np.ndarray:
        weighted = ((values + _TINY) * class_weights for _, values in self._proba_blocks())
        return self.classes[np.concatenate([values.argmax(axis=1) for values in weighted])]

    def matrix_function(self, estimator: BaseEstimator | None) -> RowFunction | None:
        """Return a function from rows to T(x), or None if the estimator's T is constant."""
        matrices = self.precomputed or self.backbone.matrix_function(self.X)
        if matrices is not None or not is_local(estimator):
            return matrices
        features = self.backbone.feature_function(self.X)
        if features is None:
            features = partial(select_rows, self.inputs.for_estimator(estimator))
        return lambda rows: predict_matrices(estimator, features(rows), self.classes)

    def noisy_proba(self, transition: FloatArray, matrices: RowFunction | None) -> FloatArray:
        """Return the (n, K) probabilities of the labels, through T or through each row's T(x)."""
        proba = self.proba()
        if matrices is None:
            return proba @ transition
        for block in row_blocks(len(proba), transition.size, 2**24):
            rows = np.arange(block.start, block.stop)
            proba[block] = np.einsum("ni,nij->nj", proba[block], matrices(rows))
        return proba

"""A fitted backbone's predictions for one X, a block of rows at a time."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np
from sklearn.base import BaseEstimator

from .._utils.arrays import count_rows, select_rows
from .._utils.blocks import row_blocks
from .._utils.memory import require_memory
from .._utils.typing import ArrayLike, FloatArray, RowFunction
from .adapter import is_local, predict_matrices, without_matrices
from .backbones.base import Backbone
from .inputs import ClassifierInput


@dataclass(frozen=True)
class Predictor:
    backbone: Backbone
    X: ArrayLike  # as the backbone reads it
    inputs: ClassifierInput
    classes: np.ndarray
    precomputed: RowFunction | None  # the matrices that came with X
    has_tags: bool

    def _proba_blocks(self) -> Iterator[tuple[slice, FloatArray]]:
        n_classes = len(self.classes)
        block_proba = self.backbone.proba_function(self.X, n_classes, self.has_tags)
        for block in row_blocks(count_rows(self.X), max(n_classes, 64), 2**23):
            yield block, block_proba(block)

    def proba(self, adjust: Callable[[FloatArray], FloatArray] | None = None) -> FloatArray:
        """Return the (n, K) probabilities of the true classes, each block through ``adjust``."""
        n_rows, n_classes = count_rows(self.X), len(self.classes)
        require_memory(
            8 * n_rows * n_classes,
            f"Listing {n_classes:,} probabilities for each of {n_rows:,} rows",
            "Use predict, or pass X in batches.",
        )
        proba = np.empty((n_rows, n_classes))
        for block, values in self._proba_blocks():
            proba[block] = values if adjust is None else adjust(values)
        return proba

    def likeliest_classes(self, adjust: Callable[[FloatArray], FloatArray]) -> np.ndarray:
        adjusted = (adjust(values) for _, values in self._proba_blocks())
        if self.has_tags:
            return np.vstack([(values > 0.5).astype(int) for values in adjusted])
        return self.classes[np.concatenate([values.argmax(axis=1) for values in adjusted])]

    def noisy_proba(self, transition: FloatArray, estimator: BaseEstimator | None) -> FloatArray:
        """Return the (n, K) probabilities of the labels, through each row's T(x) if it has one."""
        if (matrices := self.precomputed or self.backbone.matrix_function(self.X)) is not None:
            return self._through_matrices(matrices)
        if not is_local(estimator):
            return self.proba() @ transition

        features = self.backbone.feature_function(self.X)
        if features is None:
            features = partial(select_rows, self.inputs.for_estimator(estimator))
        if (own := without_matrices(estimator, self.classes)) is None:
            return self._through_matrices(
                lambda rows: predict_matrices(estimator, features(rows), self.classes)
            )
        proba = self.proba()
        for block in row_blocks(len(proba), len(self.classes), 2**23):
            rows = np.arange(block.start, block.stop)
            proba[block] = own._predict_label_proba(features(rows), proba[block])
        return proba

    def _through_matrices(self, matrices: RowFunction) -> FloatArray:
        proba = self.proba()
        for block in row_blocks(len(proba), len(self.classes) ** 2, 2**24):
            rows = np.arange(block.start, block.stop)
            proba[block] = np.einsum("ni,nij->nj", proba[block], matrices(rows))
        return proba

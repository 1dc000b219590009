"""What can be asked of a fitted T(x), most of which needs no whole (K, K) matrices."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np

from .._consensus.local_sets import LocalSets, predict_local_sets
from .._labels.candidates import CandidateClasses
from .._model.smoothing import (
    Smoothing,
    predict_smoothed,
    smoothed_columns,
    smoothed_label_proba,
)
from .._utils.arrays import to_host
from .._utils.blocks import row_blocks
from .._utils.typing import FloatArray, IntArray, Matrix


class Field(ABC):
    """T(x) for validated rows. ``left_out`` names a reference row that each row must not use."""

    @abstractmethod
    def matrices(self, X: Matrix, left_out: IntArray | None) -> FloatArray:
        """Return the (n, K, K) matrices."""

    @abstractmethod
    def columns(
        self, X: Matrix, labels: IntArray, left_out: IntArray | None, candidates: CandidateClasses
    ) -> FloatArray:
        """Return the (n, m) ``T(x_i)[c, labels[i]]``, for the candidate classes c."""

    def training_columns(self, X: Matrix, labels: IntArray, transition: FloatArray) -> FloatArray:
        """Return (n, K) columns. A class that a row is unlikely to have may get the global T's."""
        return self.columns(X, labels, None, CandidateClasses(len(transition)))

    @abstractmethod
    def label_proba(self, X: Matrix, class_proba: FloatArray, transition: FloatArray) -> FloatArray:
        """Return the (n, K) ``class_proba[i] @ T(x_i)``, to within 0.001."""


@dataclass(frozen=True)
class SmoothedField(Field):
    model: Smoothing

    def matrices(self, X: Matrix, left_out: IntArray | None) -> FloatArray:
        return predict_smoothed(self.model, X, left_out)

    def columns(
        self, X: Matrix, labels: IntArray, left_out: IntArray | None, candidates: CandidateClasses
    ) -> FloatArray:
        return smoothed_columns(self.model, X, labels, left_out, candidates)

    def label_proba(self, X: Matrix, class_proba: FloatArray, transition: FloatArray) -> FloatArray:
        return smoothed_label_proba(self.model, X, class_proba)


@dataclass(frozen=True)
class LocalSetsField(Field):
    """Each set has a whole matrix, so nothing is saved by asking for a part of it."""

    model: LocalSets

    def matrices(self, X: Matrix, left_out: IntArray | None) -> FloatArray:
        return predict_local_sets(self.model, X, left_out)

    def columns(
        self, X: Matrix, labels: IntArray, left_out: IntArray | None, candidates: CandidateClasses
    ) -> FloatArray:
        columns = []
        for block in row_blocks(len(labels), candidates.n_classes**2, 2**24):
            matrices = self.matrices(X[block], None if left_out is None else left_out[block])
            by_class = matrices[np.arange(len(matrices)), :, labels[block]]
            columns.append(to_host(candidates[block].select(by_class)))
        return np.vstack(columns)

    def label_proba(self, X: Matrix, class_proba: FloatArray, transition: FloatArray) -> FloatArray:
        label_proba = np.empty_like(class_proba)
        for block in row_blocks(len(class_proba), transition.size, 2**24):
            matrices = self.matrices(X[block], None)
            label_proba[block] = np.einsum("nc,ncl->nl", class_proba[block], matrices)
        return label_proba

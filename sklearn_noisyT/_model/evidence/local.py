"""T(x), a matrix for each row: its update of the state, and what else can be asked of it."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from ..._consensus.local_sets import LocalSets, predict_local_sets
from ..._labels.candidates import CandidateClasses
from ..._utils.arrays import to_host
from ..._utils.blocks import row_blocks
from ..._utils.typing import FloatArray, HostMatrix, IntArray, Matrix
from ..posterior import global_columns
from ..state import State
from .smoothing import (
    Smoothing,
    predict_smoothed,
    smoothed_columns,
    smoothed_label_proba,
)

# Gives a state's rows their (n, m) ``T(x_i)[c, label_i]``, or None if T does not vary. In a fit it
# learns T(x) first. The estimator supplies it, as only that knows the features and the method.
LocalColumns = Callable[[State], FloatArray | None]


def with_local_noise(state: State, find_columns: LocalColumns) -> State:
    """Exchange the global T for each row's own."""
    columns = find_columns(state)
    if columns is None:
        return state
    learnt = state.learnt.get("local") or {"global_transition": state.transition}
    transition = learnt["global_transition"]
    posterior = state.posterior.with_local_columns(columns, transition, state.labels)
    return state.learning("local", learnt, posterior=posterior, label_columns=columns)


def _kept_offset_shares(before: FloatArray, after: FloatArray) -> FloatArray:
    """Return the (K, K) share of ``T(x) - T`` that stays when answers correct T.

    Where an entry has fallen, its offsets shrink alike, so that it is nowhere below 0.
    """
    return np.minimum(after / (before + 1e-12), 1)


def move_matrices(matrices: FloatArray, before: FloatArray, after: FloatArray) -> FloatArray:
    """Move (n, K, K) matrices, in place, by the change that answers made to the global one."""
    matrices -= before
    matrices *= _kept_offset_shares(before, after)
    matrices += after + 1e-12
    matrices /= matrices.sum(axis=2, keepdims=True)
    return matrices


def column_offsets(state: State) -> HostMatrix:
    """Return the (n, K) ``(T(x_i) - T)[:, label_i]``, moved as by ``move_matrices``."""
    before = state.before_answers
    assert before.label_columns is not None
    candidates, labels = before.posterior.candidates, state.labels
    shares = _kept_offset_shares(before.transition, state.transition)
    offsets = before.label_columns - global_columns(before.transition, labels, candidates)
    return candidates.to_matrix(offsets * candidates.take_rows(shares.T.astype("f4"), labels))


class Field(ABC):
    """T(x) for validated rows. ``left_out`` names a reference row that each row must not use.

    Most of these methods need no whole (K, K) matrices.
    """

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

"""The fitted head, and its results for rows of X, a block at a time."""

from collections.abc import Iterator
from typing import TypedDict

import numpy as np

from ..._features.projection import Projection, project
from ..._labels.candidates import MAX_DENSE_CLASSES, CandidateClasses
from ..._model.evidence.local import Field
from ..._training.head import head_columns, head_label_proba, head_matrices, restore_head
from ..._training.linear.solver import linear_proba
from ..._utils.arrays import argsmallest, take_columns
from ..._utils.blocks import row_blocks
from ..._utils.execution import current_context
from ..._utils.typing import Array, FloatArray, IntArray, Matrix
from ...nn import TransitionHead

_N_SCORED_CLASSES = 10  # among many


class HeadModel(TypedDict):
    """The fitted T(x). It is stored in pickles, so its keys stay."""

    projection: Projection  # from X to the head's input
    head: dict[str, FloatArray]
    reference: tuple[FloatArray, FloatArray]  # the scoring classifier's coef and intercept


def _feature_blocks(X: Matrix, projection: Projection) -> Iterator[tuple[slice, Array]]:
    for block in row_blocks(X.shape[0], len(projection["offset"]), 2**24):
        yield block, project(X[block], projection)


def predict_columns(
    head: TransitionHead,
    projection: Projection,
    X: Matrix,
    labels: IntArray,
    candidates: CandidateClasses,
) -> FloatArray:
    """Return the (n, m) ``T(x_i)[c, labels[i]]``. A row without a label gets those of label 0."""
    columns = np.empty((X.shape[0], candidates.width), dtype=np.float32)
    for block, features in _feature_blocks(X, projection):
        given = np.maximum(labels[block], 0)
        columns[block] = head_columns(head, features, given, candidates[block].indices)
    return columns


class HeadField(Field):
    """Each row of a matrix costs K operations, so among many classes only likely ones get theirs.

    No row's matrix depends on a single reference row, and so ``left_out`` is not needed.
    """

    def __init__(self, model: HeadModel) -> None:
        self.head = restore_head(model["head"], current_context().device)
        self.projection = model["projection"]
        self.scoring_classifier = model["reference"]

    def matrices(self, X: Matrix, left_out: IntArray | None) -> FloatArray:
        matrices = np.empty((X.shape[0], *self.head.start.shape))
        for block, features in _feature_blocks(X, self.projection):
            head_matrices(self.head, features, out=matrices[block])
        return matrices

    def columns(
        self, X: Matrix, labels: IntArray, left_out: IntArray | None, candidates: CandidateClasses
    ) -> FloatArray:
        return predict_columns(self.head, self.projection, X, labels, candidates)

    def training_columns(self, X: Matrix, labels: IntArray, transition: FloatArray) -> FloatArray:
        columns = transition.T.astype(np.float32)[labels]
        for block, features in _feature_blocks(X, self.projection):
            classes = np.column_stack([labels[block], self._likely_classes(features)[1]])
            values = head_columns(self.head, features, labels[block], classes)
            np.put_along_axis(columns[block], classes, values, axis=1)
        return columns

    def label_proba(self, X: Matrix, class_proba: FloatArray, transition: FloatArray) -> FloatArray:
        label_proba = np.empty_like(class_proba)
        for block, features in _feature_blocks(X, self.projection):
            proba = class_proba[block]
            label_proba[block] = head_label_proba(self.head, features, proba, transition)
        return label_proba

    def label_likelihoods(self, X: Matrix, labels: IntArray) -> FloatArray:
        """Return the (n,) ``Σ_c P(c | x_i) T(x_i)[c, labels[i]]``, by the scoring classifier."""
        likelihoods = np.empty(len(labels))
        for block, features in _feature_blocks(X, self.projection):
            if len(self.head.start) > MAX_DENSE_CLASSES:
                proba, classes = self._likely_classes(features)
            else:
                proba, classes = linear_proba(features, *self.scoring_classifier), None
            columns = head_columns(self.head, features, np.maximum(labels[block], 0), classes)
            likelihoods[block] = (proba * columns).sum(axis=1)
        return likelihoods

    def _likely_classes(self, features: Array) -> tuple[FloatArray, IntArray]:
        """Return the scoring classifier's (n, m) greatest probabilities, and their classes."""
        proba = linear_proba(features, *self.scoring_classifier)
        classes = argsmallest(-proba, min(_N_SCORED_CLASSES, proba.shape[1]))
        return take_columns(proba, classes), classes

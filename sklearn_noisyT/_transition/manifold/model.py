"""The fitted head, and its results for rows of X, a block at a time."""

from collections.abc import Iterator
from typing import TypedDict

import numpy as np

from ..._neighbors.projection import Projection, project
from ..._training.head import head_columns, head_matrices, restore_head
from ..._training.linear.prediction import linear_proba
from ..._utils import constants
from ..._utils.arrays import argsmallest, take_columns
from ..._utils.blocks import row_blocks
from ..._utils.candidates import CandidateClasses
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


def predict_matrices(model: HeadModel, X: Matrix) -> FloatArray:
    """Return the (n, K, K) matrices."""
    head = restore_head(model["head"], current_context().device)
    matrices = np.empty((X.shape[0], *head.start.shape))
    for block, features in _feature_blocks(X, model["projection"]):
        head_matrices(head, features, out=matrices[block])
    return matrices


def label_likelihoods(model: HeadModel, X: Matrix, labels: IntArray) -> FloatArray:
    """Return the (n,) ``Σ_c P(c | x_i) T(x_i)[c, labels[i]]``, by the scoring classifier."""
    head = restore_head(model["head"], current_context().device)
    likelihoods = np.empty(len(labels))
    for block, features in _feature_blocks(X, model["projection"]):
        proba, classes = linear_proba(features, *model["reference"]), None
        if len(head.start) > constants.MAX_DENSE_CLASSES:
            classes = argsmallest(-proba, _N_SCORED_CLASSES)
            proba = take_columns(proba, classes)
        columns = head_columns(head, features, np.maximum(labels[block], 0), classes)
        likelihoods[block] = (proba * columns).sum(axis=1)
    return likelihoods

"""The first state of labelled rows that a fit has not seen."""

from dataclasses import replace
from typing import TypedDict

import numpy as np

from .._features.order import NO_INDEX, SampleOrder
from .._features.projection import Projection
from .._features.space import Rows
from .._inputs.labels import recode_known
from .._model.state import State
from .._utils.typing import IntArray
from .estimate import Estimate
from .mixture import predict_other_rows
from .published import predict_published
from .stored_model import StoredModel, restore_refined
from .training_set import state_points

_LABEL_FACTOR = 0x5851F42D4C957F2D  # any large odd number


class StoredScores(TypedDict):
    """What makes the class scores of new rows. It is stored in pickles, so its keys stay."""

    model: StoredModel
    classes: np.ndarray  # those that the fit knew; an audit's answers may have added more since
    keys: IntArray  # (n_reference,): see ``_labeled_row_keys``
    point_projection: Projection | None  # if the state had points


def _labeled_row_keys(row_keys: IntArray, labels: IntArray) -> IntArray:
    """Hash each row together with its label."""
    return row_keys.astype(np.int64) + labels.astype(np.int64) * _LABEL_FACTOR


def store_scores(
    estimate: Estimate, classes: np.ndarray, row_keys: IntArray, projection: Projection | None
) -> StoredScores | None:
    """Return None if the neighbours were precomputed."""
    if estimate.model is None:
        return None
    order = estimate.order.select(slice(len(estimate.model["labels"])))
    keys = _labeled_row_keys(row_keys[order.indices], order.labels)
    return StoredScores(
        model=estimate.model, classes=classes, keys=keys, point_projection=projection
    )


def find_training_rows(
    scores: StoredScores, row_keys: IntArray, classes: np.ndarray, labels: IntArray
) -> IntArray:
    """Return the reference row that equals each row and has its label, or ``NO_INDEX``.

    It is left out, or a training row's label would vouch for itself.
    """
    keys = _labeled_row_keys(row_keys, recode_known(labels, classes, scores["classes"]))
    return find_keys(scores["keys"], keys)


def find_keys(known: IntArray, keys: IntArray) -> IntArray:
    """Return each key's position among the known ones, or ``NO_INDEX``."""
    ascending = np.argsort(known, kind="stable")
    nearest = ascending[np.searchsorted(known, keys, sorter=ascending) % len(known)]
    return np.where(known[nearest] == keys, nearest, NO_INDEX)


def score_new_rows(
    scores: StoredScores, rows: Rows, classes: np.ndarray, labels: IntArray, left_out: IntArray
) -> State:
    """Return the state under the global T. ``labels`` are indices into ``classes``."""
    model, known_labels = scores["model"], recode_known(labels, classes, scores["classes"])
    order = SampleOrder.of_new_rows(
        known_labels, left_out, len(model["labels"]), len(scores["classes"]), model["by_fold"]
    )
    if "solution" in model:
        posterior = predict_published(model, rows.X, order)
    else:
        reference, mixture = restore_refined(model, len(labels))
        posterior = predict_other_rows(reference, mixture, rows, order, np.random.default_rng(0))
    state = State.of_separate_rows(
        scores["classes"],
        order.labels,
        posterior,
        points=state_points(rows.X, scores["point_projection"]),
        given_probas=rows.class_probas,
    )
    return replace(state.with_classes(classes), labels=labels)

"""The rows of one fit: ordering them, cross-fitting the user's model, and placing them."""

from dataclasses import dataclass
from typing import Any, NamedTuple, cast

import numpy as np

from .._features.duplicates import merge_groups, number_copies
from .._features.near_copies import with_near_copies
from .._features.order import SampleOrder, order_samples
from .._features.precomputed import check_graph, graph_row_keys
from .._features.projection import (
    Projection,
    fit_principal_projection,
    half_points,
    leading_components,
)
from .._features.space import Rows
from .._inputs.parameters import draw_seed
from .._scores.cross_fitting import FoldModel, naming_the_folds
from .._scores.user_model import UserModel
from .._utils.arrays import is_dask
from .._utils.memory import require_memory
from .._utils.typing import ArrayLike, FloatArray, IntArray, Matrix
from .dask_driver import dask_half_points
from .estimate import Estimate
from .inputs import Inputs

# The leading principal components that the correction reads. A bound on cost.
CORRECTION_COMPONENTS = 128


class FitParams(NamedTuple):
    """The arguments that every estimator's ``fit`` takes besides X and y, as they were given."""

    label_groups: ArrayLike = None
    sources: ArrayLike = None
    class_proba: ArrayLike = None
    verified: ArrayLike = None
    review_proba: ArrayLike = None
    groups: ArrayLike = None


@dataclass(frozen=True)
class TrainingSet:
    rows: Rows
    order: SampleOrder
    row_keys: IntArray  # (n,), in the order of X
    fold_models: list[FoldModel]  # of the user's class_model, if there is one
    given: ArrayLike  # X as the user gave it
    grouping: tuple[IntArray | None, IntArray | None]  # the label groups and the groups


def order_rows(
    inputs: Inputs,
    labels: IntArray,
    n_classes: int,
    rng: np.random.Generator,
    label_groups: IntArray | None,
    groups: IntArray | None,
    is_graph: bool = False,
) -> tuple[SampleOrder, IntArray]:
    """Find the copies, and choose the representatives. Return too a hash of each row."""
    if is_graph:
        check_graph(inputs.features)
        row_keys = copy_keys = graph_row_keys(inputs.features)
    else:
        row_keys = inputs.row_keys()
        # Without X, equal probabilities are no sign of equal rows.
        copy_keys = np.arange(len(labels)) if inputs.given is None else row_keys
    log_chance = None if is_graph or inputs.given is None else inputs.log_chance()
    copies, is_tied = number_copies(copy_keys, labels, n_classes, log_chance)
    acts = copies if label_groups is None else merge_groups(copies, label_groups)
    if not (is_graph or inputs.features is None or is_dask(inputs.features)):
        acts = with_near_copies(acts, inputs.features, labels, is_tied)
    return order_samples(labels, n_classes, copies, is_tied, acts, groups, rng), row_keys


def make_training_set(
    inputs: Inputs,
    labels: IntArray,
    n_classes: int,
    rng: np.random.Generator,
    *,
    reference_size: int,
    label_groups: IntArray | None = None,
    groups: IntArray | None = None,
    is_graph: bool = False,
    class_model: UserModel | None = None,
) -> TrainingSet:
    """Choose the representatives, and cross-fit the model on the reference rows among them."""
    order, row_keys = order_rows(inputs, labels, n_classes, rng, label_groups, groups, is_graph)
    fold_models = []
    if class_model is not None:
        require_memory(
            12 * len(labels) * n_classes,
            f"A class_model's {n_classes:,} probabilities for each of {len(labels):,} rows",
            "Fit on a random sample of the rows.",
        )
        n_reference = min(order.n_representatives, reference_size)
        with naming_the_folds():
            fold_models = inputs.cross_fit(class_model.seeded(draw_seed(rng)), order, n_reference)
    with naming_the_folds():
        rows = inputs.to_rows(fold_models, order.restore(order.left_out), n_classes)
    return TrainingSet(
        rows,
        inputs.with_ties(order, rows),
        row_keys,
        fold_models,
        inputs.given,
        (label_groups, groups),
    )


def point_projection(
    estimate: Estimate, X: Matrix, metric: str, rng: np.random.Generator
) -> Projection | None:
    """Return the projection onto a state's ``points``, or None if X is a graph."""
    if metric == "precomputed":
        return None
    projection, order = estimate.projection, estimate.order
    if projection is None:  # as the published method needs none
        labels = order.representative_labels
        projection = fit_principal_projection(X, order.indices, labels, metric, rng)
    return leading_components(projection, CORRECTION_COMPONENTS)


def state_points(X: Matrix, projection: Projection | None) -> FloatArray | None:
    if projection is None:
        return None
    return dask_half_points(cast(Any, X), projection) if is_dask(X) else half_points(X, projection)

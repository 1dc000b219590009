"""The rows of one fit: ordering them, cross-fitting the user's model, and what comes of them."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from sklearn.base import BaseEstimator

from .._features.order import SampleOrder, order_samples
from .._features.precomputed import check_graph, graph_row_keys
from .._features.space import Rows
from .._inputs.parameters import draw_seed
from .._inputs.verified import Review
from .._model.sources import SourceNoise
from .._scores.cross_fitting import FoldModel, naming_the_folds
from .._transition.estimate import Estimate
from .._utils.memory import require_memory
from .._utils.typing import ArrayLike, FloatArray, IntArray
from .inputs import Inputs


class FitParams(NamedTuple):
    """The arguments that every estimator's ``fit`` takes besides X and y, as they were given."""

    label_groups: ArrayLike = None
    class_proba: ArrayLike = None
    verified: ArrayLike = None
    review_proba: ArrayLike = None


@dataclass(frozen=True)
class TrainingSet:
    rows: Rows
    order: SampleOrder
    row_keys: IntArray  # (n,), in the order of X
    fold_models: list[FoldModel]  # of the user's class_model, if there is one
    review: Review | None = None  # in the order of X


@dataclass(frozen=True)
class FitResult:
    """What a fit knows of its training rows, and does not store."""

    data: TrainingSet
    estimate: Estimate
    # If the posterior has been given T(x): in the sample order, the (n, m) T(x_i)[c, label_i],
    # and the global matrix that they replaced.
    local_columns: FloatArray | None = None
    global_transition: FloatArray | None = None
    source_noise: SourceNoise | None = None

    def left_out(self) -> IntArray:
        """Return, in the order of X, the reference row that holds each row's own label."""
        order = self.data.order.select(slice(None), self.estimate.n_reference)
        return order.restore(order.left_out)


def make_training_set(
    inputs: Inputs,
    labels: IntArray,
    n_classes: int,
    groups: IntArray | None,
    rng: np.random.Generator,
    *,
    is_graph: bool,
    class_model: BaseEstimator | None,
    reference_size: int,
) -> TrainingSet:
    """Choose the representatives, and cross-fit the model on the reference rows among them."""
    if is_graph:
        check_graph(inputs.features)
        row_keys = copy_keys = graph_row_keys(inputs.features)
    else:
        row_keys = inputs.row_keys()
        # Without X, equal probabilities are no sign of equal rows.
        copy_keys = np.arange(len(labels)) if inputs.given is None else row_keys
    log_chance = None if is_graph or inputs.given is None else inputs.log_chance()
    order = order_samples(labels, n_classes, copy_keys, groups, rng, log_chance)

    fold_models = []
    if class_model is not None:
        require_memory(
            12 * len(labels) * n_classes,
            f"A class_model's {n_classes:,} probabilities for each of {len(labels):,} rows",
            "Fit on a random sample of the rows.",
        )
        n_reference = min(order.n_representatives, reference_size)
        with naming_the_folds():
            fold_models = inputs.cross_fit(class_model, order, n_reference, draw_seed(rng))
    with naming_the_folds():
        rows = inputs.to_rows(fold_models, order.restore(order.left_out), n_classes)
    return TrainingSet(rows, inputs.with_ties(order, rows), row_keys, fold_models)

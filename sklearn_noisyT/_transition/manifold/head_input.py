"""All that a transition head over fixed features needs, none of which depends on its settings."""

from dataclasses import dataclass, replace

import numpy as np
from array_api_compat import array_namespace

from ..._class_scores.reference import default_reference_size
from ..._neighbors.order import SampleOrder
from ..._neighbors.projection import Projection, project
from ..._neighbors.search import NeighborIndex
from ..._neighbors.space import Rows
from ..._noise_model.posterior import ClassPosterior
from ..._training.linear.loss import LinearLoss
from ..._training.linear.solver import LinearSolver
from ..._training.meidtm import INPUT_LENGTH
from ..._utils.algebra import squared_norms
from ..._utils.arrays import to_dense, to_host
from ..._utils.typing import Array, FloatArray
from ..estimate import Estimate
from ..refined import ScoreSettings, estimate_refined

_SCORING_ROWS, _SCORING_ROWS_PER_CLASS = 20_000, 50
_SCORING_ALPHA = 0.1


@dataclass
class HeadInput:
    """The arrays describe the reference rows, which come first in ``order``."""

    order: SampleOrder
    estimate: Estimate  # the global one, for all rows
    projection: Projection  # from X to the head's input
    features: Array  # (n_reference, d)
    neighbors: Array  # (n_reference, k)
    squared_distances: Array  # (n_reference, k)
    # The coefficients and intercept of a linear classifier on the features, for ``score``.
    scoring_classifier: tuple[FloatArray, FloatArray]

    @property
    def transition(self) -> FloatArray:
        return self.estimate.transition_and_prior(self.order)[0]

    def to_host(self) -> "HeadInput":
        return replace(
            self,
            features=to_host(self.features),
            neighbors=to_host(self.neighbors),
            squared_distances=to_host(self.squared_distances),
        )


def prepare_head_input(
    rows: Rows, order: SampleOrder, settings: ScoreSettings, k: int, rng: np.random.Generator
) -> HeadInput:
    reference_size = default_reference_size(order.n_classes)
    estimate = estimate_refined(rows, order, settings, rng, reference_size)
    n_reference, points, projection = estimate.n_reference, estimate.points, estimate.projection
    assert points is not None and projection is not None and projection["components"] is not None

    features = project(rows.X, projection, order.indices[:n_reference], "Features")
    factor = INPUT_LENGTH / (float(squared_norms(features).mean()) ** 0.5 or 1.0)
    features *= factor
    scaled_projection = projection.copy()
    scaled_projection["components"] = projection["components"] * factor
    scaled_projection["offset"] = projection["offset"] * factor

    index = NeighborIndex.build(points, k, projection["metric"], settings.algorithm, rng)
    neighbors = index.query_own_points()
    by_rank = [squared_norms(points - points[column]) for column in neighbors.T]
    return HeadInput(
        order=order,
        estimate=replace(estimate, points=None, neighbors=None),
        projection=scaled_projection,
        features=features,
        neighbors=neighbors,
        squared_distances=array_namespace(points).column_stack(by_rank),
        scoring_classifier=_fit_scoring_classifier(features, estimate.posterior[:n_reference], rng),
    )


def _fit_scoring_classifier(
    features: Array, posterior: ClassPosterior, rng: np.random.Generator
) -> tuple[FloatArray, FloatArray]:
    """Fit a linear classifier to the posterior of the first rows."""
    n_classes = posterior.candidates.n_classes
    soft_labels = posterior.candidates.to_matrix(posterior.proba)
    n_used = max(_SCORING_ROWS, _SCORING_ROWS_PER_CLASS * n_classes)
    weights = (np.arange(len(features)) < n_used).astype(float)
    loss = LinearLoss(n_classes, soft_labels=lambda rows: to_dense(soft_labels[rows]))
    solution = LinearSolver(features, weights, rng).fit(loss, _SCORING_ALPHA, sharpness=1.0)
    return solution.coef, solution.intercept

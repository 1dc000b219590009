"""The reference rows' principal components and neighbour index, and any rows placed among them."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from .._utils.typing import Array, FloatArray, Matrix
from .order import SampleOrder
from .projection import (
    Projection,
    fit_principal_projection,
    leading_components,
    project,
    search_points,
)
from .search import NeighborIndex

# The leading components in which neighbours are sought: K / 2, within these bounds. Checked by the
# benchmark defaults.py: later components add more noise than signal to a distance, and make the
# search slower.
SEARCH_COMPONENTS = (64, 256)
# The neighbours that are found for each row, unless the classes are small. Checked by the benchmark
# defaults.py.
N_FAR_NEIGHBORS = 40


class Rows(NamedTuple):
    """What is known of each row apart from its label, in the user's order."""

    X: Matrix  # validated features
    # (n, K) each: the user's model's, and those that were passed in.
    class_probas: tuple[FloatArray, ...] = ()


@dataclass
class Samples:
    """Some rows of X, in the forms that class scorers read. All arrays follow ``order``."""

    X: Matrix  # all rows, of which these are X[order.indices]
    class_probas: tuple[FloatArray, ...]  # also of all rows
    order: SampleOrder
    projection: Projection
    points: Array  # (n, n_search_components): as the neighbour search sees them
    neighbors: Array  # (n, k): the nearest reference rows, without the one that is left out
    spare_features: Array | None = None  # computed on the way to the points, and not yet asked for

    def features(self) -> Array:
        """Return the (n, n_components) principal components, for the caller to keep or change."""
        features, self.spare_features = self.spare_features, None
        return (
            project(self.X, self.projection, self.order.indices) if features is None else features
        )


@dataclass(frozen=True)
class FeatureSpace:
    projection: Projection
    search_projection: Projection  # onto its leading components
    index: NeighborIndex  # of the reference rows

    @classmethod
    def fit(
        cls, rows: Rows, order: SampleOrder, metric: str, algorithm: str, rng: np.random.Generator
    ) -> tuple["FeatureSpace", Samples]:
        """Return the space, and the representatives in it. All rows shape the projection."""
        X, reference = rows.X, order.select(slice(order.n_representatives))
        projection = fit_principal_projection(X, order.indices, reference.labels, metric, rng)
        n_components = int(np.clip(order.n_classes // 2, *SEARCH_COMPONENTS))
        search_projection = leading_components(projection, n_components)
        features = project(X, projection, reference.indices, "Features")
        points = _to_points(features, search_projection)

        class_size = len(reference) // order.n_classes
        k = int(np.clip(class_size // 2, 3, N_FAR_NEIGHBORS))
        index = NeighborIndex.build(
            points, k, projection["metric"], algorithm, rng, by_fold=order.by_fold
        )
        samples = Samples(*rows, reference, projection, points, index.query_own_points(), features)
        return cls(projection, search_projection, index), samples

    def transform(self, rows: Rows, order: SampleOrder, *, points_only: bool = False) -> Samples:
        """Place other rows. ``points_only`` saves memory where ``features`` may never be called."""
        projection = self.search_projection if points_only else self.projection
        features = project(rows.X, projection, order.indices)
        points = _to_points(features, self.search_projection)
        neighbors = self.index.query(points, order.left_out)
        spare_features = None if points_only else features
        return Samples(*rows, order, self.projection, points, neighbors, spare_features)


def _to_points(features: Array, search_projection: Projection) -> Array:
    n_components = len(search_projection["offset"])
    return search_points(features[:, :n_components], search_projection["metric"])

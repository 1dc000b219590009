"""Outliers, and rows that may have near-duplicates, from the neighbours that a fit has found."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from .._utils.algebra import squared_norms, unit_rows
from .._utils.arrays import exact_floats, is_sparse, to_host
from .._utils.blocks import map_blocks, row_blocks
from .._utils.execution import no_progress, progress
from .._utils.typing import Array, BoolArray, FloatArray, IntArray, Matrix
from .near_copies import NEAR_COPY_MAX_SHARE
from .order import SampleOrder
from .space import FeatureSpace, Rows

OUTLIER_NEIGHBORS = 20  # the farthest that is measured
OUTLIER_FENCE = 1.5  # Tukey's, in interquartile ranges
_SEARCH_BLOCK = 100_000


class Neighborhoods(NamedTuple):
    """Each row's neighbours of a few ranks, in the sample order. The first is the nearest."""

    ranks: IntArray  # (m,), from 1
    neighbors: IntArray  # (n, m): positions
    distances: FloatArray  # (n, m)


@dataclass(frozen=True)
class FoundNeighbors:
    space: FeatureSpace
    ranks: IntArray  # (m,)
    of_reference: IntArray  # (n_reference, m)

    @classmethod
    def keep(cls, space: FeatureSpace, neighbors: Array) -> "FoundNeighbors":
        last = min(OUTLIER_NEIGHBORS, neighbors.shape[1])
        ranks = np.maximum([1, last // 4, last // 2, last], 1)
        return cls(space, ranks, to_host(neighbors[:, (ranks - 1).tolist()]))

    def measure(self, rows: Rows, order: SampleOrder) -> Neighborhoods:
        """Take distances over all columns, as oddness may lie outside the leading components."""
        n_reference, parts = len(self.of_reference), [self.of_reference]
        for start in progress(range(n_reference, len(order), _SEARCH_BLOCK), None):
            others = order.select(slice(start, start + _SEARCH_BLOCK), n_reference)
            with no_progress():
                found = self.space.transform(rows, others, points_only=True).neighbors
            parts.append(to_host(found)[:, np.minimum(self.ranks, found.shape[1]) - 1])
        neighbors, projection = np.vstack(parts), self.space.projection
        X, scale = rows.X, 1 if projection["scale"] is None else projection["scale"]
        scales = np.broadcast_to(projection["magnitude"] * scale, X.shape[1])
        if isinstance(X, np.ndarray) and X.flags.f_contiguous:
            # Picking rows from a table's columns is slow, so a few at a time are stored by row.
            squares = sum(
                _squared_distances(np.ascontiguousarray(X[:, part]), scales[part], order, neighbors)
                for part in row_blocks(X.shape[1], len(X), 2**21)
            )
        else:
            squares = _squared_distances(X, scales, order, neighbors)
        return Neighborhoods(self.ranks, neighbors, np.sqrt(squares))


def _squared_distances(
    X: Matrix, scales: FloatArray, order: SampleOrder, neighbors: IntArray
) -> FloatArray:
    """Return them for the (n, m) neighbours, with each column of X divided by its scale."""

    def read(positions: IntArray) -> Matrix:
        values = exact_floats(X[order.indices[positions]])
        if is_sparse(values):  # counts of words, say, where a long row is not an odd one
            return unit_rows(values)
        return to_host(values)

    def measure_block(block: slice) -> FloatArray:
        own, squares = read(np.arange(*block.indices(len(order)))), []
        for column in neighbors[block].T:
            differences = read(column) - own
            if not is_sparse(differences):
                differences /= scales.astype(differences.dtype)
            squares.append(to_host(squared_norms(differences)))
        return np.column_stack(squares)

    blocks = row_blocks(len(order), min(X.shape[1], 4096), 2**17)
    return np.vstack(map_blocks(measure_block, blocks))


def find_outliers(found: Neighborhoods, order: SampleOrder) -> tuple[IntArray, FloatArray]:
    """Return the rows of X that lie beyond Tukey's fence, oddest first, and their distances.

    A row's distance is the mean over its farther neighbours, so that a few rows which are odd alike
    don't hide one another. It is given as a multiple of the median.
    """
    distances = found.distances[:, 1:].mean(axis=1)
    if not distances.any():
        return np.empty(0, dtype=int), np.empty(0)
    # Rows with many equals would close the fence around 0.
    lower, median, upper = np.quantile(distances[distances > 0], [0.25, 0.5, 0.75])
    fence = max(upper + OUTLIER_FENCE * (upper - lower), 1.01 * upper)
    positions = np.flatnonzero(distances > fence)
    positions = positions[np.argsort(-distances[positions], kind="stable")]
    return order.indices[positions], distances[positions] / median


def may_have_near_copy(found: Neighborhoods, order: SampleOrder, n_reference: int) -> BoolArray:
    """Mark the rows of X that a search for near-duplicates has to start from.

    Those are the rows with a close neighbour, and the rows that were not compared with all others.
    """
    is_close = found.distances[:, 0] < NEAR_COPY_MAX_SHARE * found.distances[:, -1]
    return order.restore(is_close | order.by_fold | (np.arange(len(order)) >= n_reference))

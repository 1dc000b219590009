"""Approximate search: within k-means cells, or on pynndescent's graph."""

import numpy as np
import scipy.sparse as sp

from .._inputs.parameters import draw_seed
from .._utils.algebra import unit_rows
from .._utils.arrays import is_sparse, one_hot
from .._utils.blocks import map_blocks
from .._utils.execution import current_context
from .._utils.typing import HostMatrix, IntArray
from .exact import exact_neighbors, rough_neighbors

_ROWS_PER_CELL = 400
_CELLS_PER_POINT = 4
_KMEANS_ROWS_PER_CELL = 60
_KMEANS_STEPS = 5
_MIN_GRAPH_WIDTH = 20  # a graph built with fewer neighbours is poor


def _kmeans(points: HostMatrix, n_cells: int, metric: str, rng: np.random.Generator) -> HostMatrix:
    """Return up to ``n_cells`` centres, by Lloyd's algorithm on a sample. Empty cells go."""
    sample = points[rng.permutation(points.shape[0])[: _KMEANS_ROWS_PER_CELL * n_cells]]
    centers = sample[:n_cells]
    for _ in range(_KMEANS_STEPS):
        nearest = exact_neighbors(centers, sample, 1, metric)[:, 0]
        _, cells, sizes = np.unique(nearest, return_inverse=True, return_counts=True)
        averaging = one_hot(cells, len(sizes), (1 / sizes[cells]).astype(np.float32)).T
        centers = averaging @ sample
        if is_sparse(centers):
            centers = sp.csr_array(centers)
        if metric == "cosine":
            centers = unit_rows(centers)
    return centers


def _rows_by_cell(cells: IntArray, n_cells: int) -> list[IntArray]:
    """Invert an (n, cells a row) table."""
    narrow = cells.astype(np.min_scalar_type(n_cells))  # NumPy sorts 16 bits or fewer by radix
    rows = np.argsort(narrow, axis=None, kind="stable") // cells.shape[1]
    sizes = np.bincount(cells.ravel(), minlength=n_cells)
    return np.split(rows, np.cumsum(sizes)[:-1])


class PartitionedSearch:
    """Each point is listed in its few nearest cells, and a query searches its own nearest.

    It is written here because it starts at once, where pynndescent first compiles for minutes.
    """

    def __init__(self, points: HostMatrix, k: int, metric: str, rng: np.random.Generator) -> None:
        self.points = points
        self.metric = metric
        n_wanted = max(1, points.shape[0] // max(_ROWS_PER_CELL, 4 * k))
        centers = _kmeans(points, n_wanted, metric, rng)
        cells = self._nearest_cells(centers, points, _CELLS_PER_POINT)
        listed = _rows_by_cell(cells, centers.shape[0])

        # In many dimensions, a centre that began at an odd point may attract no others.
        kept = np.flatnonzero([len(rows) >= k for rows in listed])
        self.centers = centers[kept]
        self.points_by_cell = [listed[cell] for cell in kept]
        self.nearest_cell: IntArray = np.searchsorted(kept, cells[:, :1])
        if len(moved := np.flatnonzero(~np.isin(cells[:, 0], kept))):
            self.nearest_cell[moved] = self._nearest_cells(self.centers, points[moved], 1)

    def _nearest_cells(self, centers: HostMatrix, rows: HostMatrix, n_cells: int) -> IntArray:
        return exact_neighbors(centers, rows, min(n_cells, centers.shape[0]), self.metric)

    def query(self, queries: HostMatrix, k: int) -> IntArray:
        points, metric = self.points, self.metric
        if queries is points:
            nearest_cell = self.nearest_cell
        else:
            nearest_cell = self._nearest_cells(self.centers, queries, 1)
        queries_by_cell = _rows_by_cell(nearest_cell, len(self.points_by_cell))
        found = np.empty((queries.shape[0], k), dtype=np.int32)

        def search(cell: int) -> None:
            rows, listed = queries_by_cell[cell], self.points_by_cell[cell]
            if len(rows):
                found[rows] = listed[rough_neighbors(points[listed], queries[rows], k, metric)]

        map_blocks(search, range(len(queries_by_cell)), "Neighbours")
        return found


def _own_copy(rows: HostMatrix) -> HostMatrix:
    # It may normalise its input in place, and knows only scipy's matrix classes.
    return sp.csr_matrix(rows, copy=True) if is_sparse(rows) else rows.copy()


class DescentSearch:
    def __init__(self, points: HostMatrix, k: int, metric: str, rng: np.random.Generator) -> None:
        import numba
        from pynndescent import NNDescent

        context = current_context()
        self.points = points
        self.metric = metric
        self.index = NNDescent(
            _own_copy(points),
            metric=metric,
            n_neighbors=min(max(k, _MIN_GRAPH_WIDTH), points.shape[0]),
            random_state=draw_seed(rng),
            n_jobs=min(context.n_threads, numba.config.NUMBA_NUM_THREADS),  # type: ignore[attr-defined]
            verbose=context.verbose,
        )
        self.own_neighbors = self.index.neighbor_graph[0]

    def query(self, queries: HostMatrix, k: int) -> IntArray:
        graph = self.own_neighbors
        if queries is not self.points:
            graph = self.index.query(_own_copy(queries), graph.shape[1])[0]
        found = graph[:, :k].astype(np.int32)
        # Where it finds too few, it pads with -1.
        padded = np.flatnonzero((found < 0).any(axis=1))
        if len(padded):
            found[padded] = exact_neighbors(self.points, queries[padded], k, self.metric)
        return found

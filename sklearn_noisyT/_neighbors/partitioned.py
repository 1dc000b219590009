"""Approximate search: k-means cells, and a matrix product inside each."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy.sparse as sp

from .._algebra import unit_rows
from .._backend import one_hot
from .._parallel import Workers
from .exact import exact_neighbors, rough_neighbors

_ROWS_A_CELL = 400
_CELLS_A_POINT = 4
_LLOYD_STEPS = 5


def _centres(
    points: Any, n_cells: int, metric: str, rng: np.random.Generator, workers: Workers
) -> np.ndarray:
    sample = points[rng.permutation(points.shape[0])[: 60 * n_cells]]
    centres = sample[:n_cells]
    for _ in range(_LLOYD_STEPS):
        cells = exact_neighbors(centres, sample, 1, metric, workers)[:, 0]
        _, cells, sizes = np.unique(cells, return_inverse=True, return_counts=True)
        centres = one_hot(cells, len(sizes), (1 / sizes[cells]).astype(np.float32)).T @ sample
        centres = sp.csr_array(centres) if sp.issparse(centres) else centres
        centres = unit_rows(centres) if metric == "cosine" else centres
    return centres


def _members(cells: np.ndarray, n_cells: int) -> list[np.ndarray]:
    """Invert a table of each row's cells."""
    rows = np.argsort(cells, axis=None, kind="stable") // cells.shape[1]
    return np.split(rows, np.cumsum(np.bincount(cells.ravel(), minlength=n_cells))[:-1])


@dataclass(frozen=True)
class Partition:
    """Each point is listed in its few nearest cells, and a query searches its own nearest."""

    points: Any
    metric: str
    centres: Any
    listed: list[np.ndarray]  # each cell's points
    home: np.ndarray  # each point's nearest cell

    @classmethod
    def build(
        cls, points: Any, k: int, metric: str, rng: np.random.Generator, workers: Workers
    ) -> "Partition":
        quiet = workers.quiet()
        n_cells = max(1, points.shape[0] // max(_ROWS_A_CELL, 4 * k))
        centres = _centres(points, n_cells, metric, rng, quiet)
        n_cells = centres.shape[0]
        cells = exact_neighbors(centres, points, min(_CELLS_A_POINT, n_cells), metric, quiet)
        return cls(points, metric, centres, _members(cells, n_cells), cells[:, :1].copy())

    def query(self, queries: Any, k: int, workers: Workers) -> np.ndarray:
        points, metric, home = self.points, self.metric, self.home
        if queries is not points:
            home = exact_neighbors(self.centres, queries, 1, metric, workers.quiet())
        found = np.empty((queries.shape[0], k), dtype=np.int32)

        def search(cell: tuple[np.ndarray, np.ndarray]) -> None:
            asking, candidates = cell
            if not len(asking):
                return
            if len(candidates) < k:
                found[asking] = exact_neighbors(points, queries[asking], k, metric)
            else:
                found[asking] = candidates[
                    rough_neighbors(points[candidates], queries[asking], k, metric)
                ]

        cells = list(zip(_members(home, len(self.listed)), self.listed, strict=True))
        workers.map(search, cells, "Neighbours")
        return found

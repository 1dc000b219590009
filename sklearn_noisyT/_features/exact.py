"""Exact search in blocks of bounded size, with NumPy or with torch."""

import math
from typing import TYPE_CHECKING

import numpy as np

from .._utils.algebra import squared_norms
from .._utils.arrays import argsmallest, is_sparse, place_like, take_columns, to_dense, to_device
from .._utils.blocks import device_blocks, map_blocks, row_blocks
from .._utils.execution import current_context
from .._utils.typing import Array, FloatArray, HostMatrix, IntArray, Matrix

if TYPE_CHECKING:
    from torch import Tensor

_POINTS_PER_CHUNK = 2**14
_MAX_ROUGH_POINTS = 2**14 - 1
_N_SPARE = 16  # candidates that are kept beyond 2 k, in case half precision misranked them
_HALF_ERROR = 1.5e-3  # the most that rounding two unit rows and their product can change it


class ExactSearch:
    def __init__(self, points: HostMatrix, k: int, metric: str, rng: np.random.Generator) -> None:
        self.points = points
        self.metric = metric

    def query(self, queries: HostMatrix, k: int) -> IntArray:
        return exact_neighbors(self.points, queries, k, self.metric, "Neighbours")


def exact_neighbors(
    points: HostMatrix, queries: HostMatrix, k: int, metric: str, title: str | None = None
) -> IntArray:
    """Return the (n_queries, k) indices of the nearest points. Cosine takes rows of length 1.

    For a query q, the points p are ranked by ``|p|^2 / 2 - q . p``.
    """
    n_points = points.shape[0]
    chunks = [(part, points[part].T) for part in row_blocks(n_points, 1, _POINTS_PER_CHUNK)]
    if is_sparse(points):
        chunks = [(part, points[part].T.tocsr()) for part, _ in chunks]
    # No norm term for cosine: with one, an all-zero row would be everybody's neighbour.
    half_norms = squared_norms(points) / 2 if metric == "euclidean" else None

    def search(block: slice) -> IntArray:
        negated = -queries[block]
        best_indices, best_costs = [], []
        for part, chunk in chunks:
            costs = to_dense(negated @ chunk)
            if half_norms is not None:
                costs += half_norms[part]
            columns = _few_smallest(costs, k)
            if len(chunks) == 1:
                return columns
            best_indices.append(columns + part.start)
            best_costs.append(take_columns(costs, columns))
        return take_columns(np.hstack(best_indices), argsmallest(np.hstack(best_costs), k))

    width = min(n_points, _POINTS_PER_CHUNK)
    blocks = row_blocks(queries.shape[0], width, max(2**19, 256 * width))
    return np.vstack(map_blocks(search, blocks, title)).astype(np.int32)


def _few_smallest(costs: FloatArray, k: int) -> IntArray:
    """As ``argsmallest``, for (n, m) costs with m far above k.

    The columns are dealt into groups. The k smallest costs lie in the k groups with the smallest
    minima, and a minimum takes far less time than a partition.
    """
    n_rows, n_columns = costs.shape
    size = math.isqrt(n_columns // (2 * k))
    if k == 1 or size < 2:
        return argsmallest(costs, k)
    n_groups = n_columns // size
    n_dealt = n_groups * size
    minima = costs[:, :n_dealt].reshape(n_rows, size, n_groups).min(axis=1)
    groups = np.argpartition(minima, k - 1, axis=1)[:, :k]
    members = (groups[:, :, None] + n_groups * np.arange(size)).reshape(n_rows, -1)
    left_over = np.tile(np.arange(n_dealt, n_columns), (n_rows, 1))
    candidates = np.hstack([members, left_over])
    return take_columns(candidates, argsmallest(take_columns(costs, candidates), k))


def rough_neighbors(points: HostMatrix, queries: HostMatrix, k: int, metric: str) -> IntArray:
    """Search a few thousand points, with distances to about three digits.

    Positive floats sort as their bits do. A point's index takes the place of its distance's last
    bits, so that NumPy's vectorised partition of integers does the work of ``argpartition``. On
    3,000 points, the exact search takes 1.5 times as long.
    """
    n_points = points.shape[0]
    if is_sparse(points) or not 1 < k < n_points <= _MAX_ROUGH_POINTS:
        return exact_neighbors(points, queries, k, metric)

    def half_norms(rows: FloatArray) -> FloatArray:
        if metric == "cosine":
            return np.full(len(rows), 0.5, "f4")
        return np.divide(squared_norms(rows), 2)

    # With two more columns each, one product gives |q - p|^2 / 2.
    padded_points = np.column_stack([-points, half_norms(points), np.ones(n_points, "f4")]).T
    padded_queries = np.column_stack([queries, np.ones(len(queries), "f4"), half_norms(queries)])
    indices = np.arange(n_points, dtype=np.int32)
    index_bits = 2 ** n_points.bit_length() - 1
    found = np.empty((len(queries), k), dtype=np.int32)
    for block in row_blocks(len(queries), n_points, 2**18):
        keys = (padded_queries[block] @ padded_points).view(np.int32)
        keys &= ~index_bits
        keys |= indices
        keys.partition(k - 1, axis=1)
        found[block] = np.sort(keys[:, :k], axis=1) & index_bits
    return found


class TorchSearch:
    def __init__(self, points: Matrix, k: int, metric: str, rng: np.random.Generator) -> None:
        if is_sparse(points):
            raise ValueError(
                "The torch search does not take wide sparse X with refine=False. "
                "Use algorithm='exact' or 'partitioned'."
            )
        self.points = to_device(points, current_context().device or "cpu")
        self.metric = metric

    def query(self, queries: Matrix, k: int) -> Array:
        found = torch_neighbors(self.points, place_like(queries, self.points), k, self.metric)
        return place_like(found, queries)


def torch_neighbors(points: "Tensor", queries: "Tensor", k: int, metric: str) -> "Tensor":
    """Search tensors. For cosine on CUDA, half precision finds candidates and single ranks them.

    Unit rows neither overflow nor cancel. A query whose neighbours are too close together for half
    precision is searched again in single.
    """
    import torch

    use_half = points.is_cuda and metric == "cosine"
    half_norms: Tensor = squared_norms(points)
    half_norms *= 0.5 if metric == "euclidean" else 0.0
    rough_points = points.half() if use_half else points
    n_candidates = 2 * k + _N_SPARE

    def in_single(rows: "Tensor") -> "Tensor":
        return argsmallest(torch.addmm(half_norms, rows, points.T, alpha=-1), k)

    def in_half(rows: "Tensor") -> "Tensor":
        rough_costs = (-rows).half() @ rough_points.T
        candidates = argsmallest(rough_costs, n_candidates)
        costs = -(points[candidates] @ rows[:, :, None])[:, :, 0]
        best = argsmallest(costs, k)
        found = candidates.gather(1, best)
        margin = rough_costs.gather(1, candidates[:, -1:]) - costs.gather(1, best[:, -1:])
        is_unsure = margin[:, 0] < _HALF_ERROR
        if is_unsure.any():
            found[is_unsure] = in_single(rows[is_unsure])
        return found

    search = in_half if use_half else in_single
    row_size = max(len(points), n_candidates * points.shape[1])
    blocks = device_blocks(len(queries), row_size, 2**24)
    return torch.cat(map_blocks(lambda block: search(queries[block]), blocks, "Neighbours"))

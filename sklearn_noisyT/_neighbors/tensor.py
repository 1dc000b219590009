"""Exact search with torch: the same code on the CPU and on a GPU."""

from typing import TYPE_CHECKING

import numpy as np

from .._utils.algebra import squared_norms
from .._utils.arrays import argsmallest, is_sparse, place_like, to_device
from .._utils.blocks import device_blocks, map_blocks
from .._utils.execution import current_context
from .._utils.typing import Array, Matrix

if TYPE_CHECKING:
    from torch import Tensor

_N_SPARE = 16  # candidates that are kept beyond 2 k, in case half precision misranked them
_HALF_ERROR = 1.5e-3  # the most that rounding two unit rows and their product can change it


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

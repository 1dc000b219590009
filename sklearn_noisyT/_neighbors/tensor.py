"""Exact search with torch: the same code on the CPU and on a GPU."""

from typing import Any

from .._algebra import squared_norms
from .._backend import smallest
from .._parallel import Workers

_SPARE = 16  # candidates that are kept beyond k, in case half precision misranked them
_HALF_ERROR = 1.5e-3  # the most that rounding two unit rows and their product can change it


def torch_neighbors(points: Any, queries: Any, k: int, metric: str, workers: Workers) -> Any:
    """Search tensors. For cosine on CUDA, half precision finds candidates and single ranks them.

    Unit rows neither overflow nor cancel. A query whose neighbours are too close together for half
    precision is searched again in single.
    """
    import torch

    half = points.is_cuda and metric == "cosine"
    half_norms = squared_norms(points) * (0.5 if metric == "euclidean" else 0.0)
    stored = points.half() if half else points

    def in_single(asking: Any) -> Any:
        return smallest(torch.addmm(half_norms, asking, points.T, alpha=-1), k)

    def in_half(asking: Any) -> Any:
        rough = (-asking).half() @ stored.T
        candidates = smallest(rough, 2 * k + _SPARE)
        costs = -(points[candidates] @ asking[:, :, None])[:, :, 0]
        best = smallest(costs, k)
        found = candidates.gather(1, best)
        margin = rough.gather(1, candidates[:, -1:]) - costs.gather(1, best[:, -1:])
        if (unsure := margin[:, 0] < _HALF_ERROR).any():
            found[unsure] = in_single(asking[unsure])
        return found

    search = in_half if half else in_single
    row_size = max(len(points), (2 * k + _SPARE) * points.shape[1])
    blocks = workers.blocks(len(queries), row_size, 2**24)
    return torch.cat([search(queries[block]) for block in workers.progress(blocks, "Neighbours")])

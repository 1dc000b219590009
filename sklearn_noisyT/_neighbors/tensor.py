"""Exact search with torch: the same code on the CPU and on a GPU."""

from typing import Any

from .._algebra import squared_norms
from .._backend import smallest
from .._parallel import Workers

_SPARE = 16  # candidates that are kept beyond k, in case half precision misranked them


def torch_neighbors(
    points: Any, queries: Any, k: int, metric: str, workers: Workers, half: bool | None = None
) -> Any:
    """Search tensors. With ``half``, half precision finds candidates and single ranks them.

    That is the default on CUDA for cosine, whose unit rows neither overflow nor cancel.
    """
    import torch

    half = points.is_cuda and metric == "cosine" if half is None else half
    half_norms = squared_norms(points) * (0.5 if metric == "euclidean" else 0.0)
    dtype = torch.float16 if half else points.dtype
    stored, stored_norms = points.to(dtype), half_norms.to(dtype)

    def search(block: slice) -> Any:
        costs = torch.addmm(stored_norms, queries[block].to(dtype), stored.T, alpha=-1)
        if not half:
            return smallest(costs, k)
        found = smallest(costs, 2 * k + _SPARE)
        costs = half_norms[found] - (points[found] @ queries[block, :, None])[:, :, 0]
        return found.gather(1, smallest(costs, k))

    row_size = max(len(points), (2 * k + _SPARE) * points.shape[1])
    blocks = workers.blocks(len(queries), row_size, 2**24)
    return torch.cat([search(block) for block in workers.progress(blocks, "Neighbours")])

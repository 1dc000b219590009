"""Exact search with torch: the same code on the CPU and on a GPU."""

from typing import Any

import numpy as np
import scipy.sparse as sp

from .._parallel import Workers, row_blocks


def torch_neighbors(
    points: Any, queries: Any, k: int, metric: str, device: str, workers: Workers
) -> np.ndarray:
    import torch

    if sp.issparse(points):
        raise ValueError(
            "The torch search does not take wide sparse X with refine=False. "
            "Use algorithm='exact' or 'partitioned'."
        )
    stored = torch.tensor(points, device=device)
    half_norms = stored.square().sum(dim=1) * (0.5 if metric == "euclidean" else 0.0)
    block_size = 2**24
    if stored.is_cuda:
        block_size = min(torch.cuda.mem_get_info(stored.device)[0] // 16, 2**30)
    found = np.empty((len(queries), k), dtype=np.int32)
    for block in workers.progress(row_blocks(len(queries), len(points), block_size), "Neighbours"):
        asking = torch.tensor(queries[block], device=device)
        costs = torch.addmm(half_norms, asking, stored.T, alpha=-1)
        found[block] = costs.topk(k, largest=False).indices.cpu().numpy()
    return found

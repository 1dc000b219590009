"""Sums over a row's k neighbours, in which the one of rank r has the weight ``1 - r / k``."""

from abc import ABC, abstractmethod

import numpy as np
import scipy.sparse as sp

from .._utils.arrays import is_sparse, place, place_like, to_dense, to_host
from .._utils.execution import current_context
from .._utils.typing import Array, FloatArray, HostMatrix


def rank_weights(k: int) -> FloatArray:
    return 1 - np.arange(k, dtype=np.float32) / k


class KernelSums(ABC):
    """Sums the rows of an (n_reference, n_columns) table, which may be sparse."""

    n_columns: int
    n_gathered = 1  # the temporary values that one neighbour takes

    def row_size(self, k: int) -> int:
        """Return the elements that one row's sum takes to make."""
        return k * self.n_gathered + self.n_columns

    @abstractmethod
    def __call__(self, neighbors: Array, mask: Array | None = None) -> Array:
        """Return dense (n, n_columns) sums over (n, k) neighbours, of which ``mask`` keeps some."""


def kernel_sums(table: HostMatrix) -> KernelSums:
    """Prepare the table on the execution context's device."""
    device = current_context().device
    return _HostSums(table) if device is None else _TorchSums(table, device)


class _HostSums(KernelSums):
    def __init__(self, table: HostMatrix) -> None:
        self.table = table
        self.n_columns = table.shape[1]

    def __call__(self, neighbors: Array, mask: Array | None = None) -> Array:
        n_rows, k = neighbors.shape
        if mask is None:
            weights = np.tile(rank_weights(k), n_rows)
        else:
            weights = (rank_weights(k) * to_host(mask)).ravel()
        row_starts = np.arange(n_rows + 1, dtype=np.int32) * k
        shape = n_rows, self.table.shape[0]
        return to_dense(sp.csr_array((weights, neighbors.ravel(), row_starts), shape) @ self.table)


class _TorchSums(KernelSums):
    def __init__(self, table: HostMatrix, device: str) -> None:
        self.device = device
        self.n_columns = table.shape[1]
        self.columns = None
        if is_sparse(table):
            # Padded to one width: torch's sparse products vary too much between devices.
            sizes = np.diff(table.indptr)
            is_filled = np.arange(sizes.max()) < sizes[:, None]
            values = np.zeros(is_filled.shape, dtype=np.float32)
            columns = np.zeros(is_filled.shape, dtype=np.int64)
            values[is_filled] = table.data
            columns[is_filled] = table.indices
            table, self.columns, self.n_gathered = values, place(columns, device), columns.shape[1]
        self.table = place(table, device)

    def __call__(self, neighbors: Array, mask: Array | None = None) -> Array:
        from torch.nn.functional import embedding_bag

        indices = place(neighbors, self.device)
        n_rows, k = indices.shape
        by_rank = place_like(rank_weights(k), indices)
        weights = by_rank.repeat(n_rows, 1) if mask is None else by_rank * place_like(mask, indices)
        if self.columns is None:
            return embedding_bag(indices, self.table, mode="sum", per_sample_weights=weights)
        terms = (self.table[indices] * weights[:, :, None]).flatten(1)
        sums = terms.new_zeros(n_rows, self.n_columns)
        return sums.scatter_add_(1, self.columns[indices].flatten(1), terms)

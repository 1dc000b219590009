"""Sums over a row's neighbours, with weights that fall linearly with a neighbour's rank."""

from typing import Any

import numpy as np
import scipy.sparse as sp

from .._algebra import to_dense
from .._backend import Array, like, place


class KernelSums:
    """Sums the rows of a dense or CSR table, on the host or on a device."""

    def __init__(self, table: Any, device: str | None) -> None:
        self.device, self.n_columns = device, table.shape[1]
        self.table, self.columns = table, None
        if device is not None and sp.issparse(table):
            # Padded to one width: torch's sparse products vary too much between devices.
            sizes = np.diff(table.indptr)
            filled = np.arange(sizes.max()) < sizes[:, None]
            self.table, columns = np.zeros(filled.shape, "f4"), np.zeros(filled.shape, "i8")
            self.table[filled], columns[filled] = table.data, table.indices
            self.columns = place(columns, device)
        if device is not None:
            self.table = place(self.table, device)

    def row_size(self, n_neighbours: int) -> int:
        """The elements that one row's sum takes to make."""
        gathered = 1 if self.columns is None else self.columns.shape[1]
        return n_neighbours * gathered + self.n_columns

    def __call__(self, neighbours: Array, mask: Array = None) -> Array:
        """Return a dense row for each row of ``neighbours``, of which ``mask`` keeps some."""
        n_rows, k = neighbours.shape
        falling = like(1 - np.arange(k, dtype=np.float32) / k, neighbours)
        if self.device is None:
            weights = np.tile(falling, n_rows) if mask is None else (falling * mask).ravel()
            starts = np.arange(n_rows + 1, dtype=np.int32) * k
            shape = n_rows, self.table.shape[0]
            return to_dense(sp.csr_array((weights, neighbours.ravel(), starts), shape) @ self.table)
        from torch.nn.functional import embedding_bag

        weights = falling.repeat(n_rows, 1) if mask is None else falling * mask
        if self.columns is None:
            return embedding_bag(neighbours, self.table, mode="sum", per_sample_weights=weights)
        terms = (self.table[neighbours] * weights[:, :, None]).flatten(1)
        sums = terms.new_zeros(n_rows, self.n_columns)
        return sums.scatter_add_(1, self.columns[neighbours].flatten(1), terms)

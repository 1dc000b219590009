"""Reading batches from arrays, sparse matrices, tensors and Datasets."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import DataLoader

from .._utils.arrays import count_rows, is_dataset, is_tensor, to_dense
from .._utils.messages import first_few
from .._utils.typing import ArrayLike, IntArray
from .scaling import Scaling, apply_scaling


def split_batches(rows: IntArray, batch_size: int) -> list[IntArray]:
    """Cut rows into batches. A last row joins the batch before it, as BatchNorm needs two."""
    return np.split(rows, np.arange(batch_size, len(rows) - (batch_size > 1), batch_size))


def _as_tensor(values: ArrayLike) -> Tensor:
    if is_tensor(values):
        return values.detach()
    array = np.asarray(values)
    if array.dtype.kind not in "biuf":
        raise ValueError(f"X's items must be arrays or tensors of numbers; got {values!r:.60}.")
    # torch has no arithmetic for other byte orders, long doubles, or wide unsigned integers.
    kind, size = array.dtype.kind, min(array.dtype.itemsize, 8)
    integer_dtype = "u1" if kind in "bu" and size == 1 else "i8"
    dtype = f"f{size}" if kind == "f" else integer_dtype
    return torch.from_numpy(np.array(array, dtype=dtype, order="C"))


def _collate(items: list[Any]) -> Tensor:
    rows = [_as_tensor(item[0] if isinstance(item, tuple | list) else item) for item in items]
    if len(shapes := sorted({tuple(row.shape) for row in rows})) > 1:
        raise ValueError(f"X's items must have one shape, but include {shapes[0]} and {shapes[1]}.")
    return torch.stack(rows)


@dataclass(frozen=True)
class BatchReader:
    """Rows of X, of which only a batch is ever made dense or moved to the device."""

    X: ArrayLike
    device: str
    scaling: Scaling | None = None
    n_processes: int = 0

    def __len__(self) -> int:
        return count_rows(self.X)

    def _items(self, batches: Sequence[IntArray]) -> Iterator[Tensor]:
        loader = DataLoader(
            self.X,
            batch_sampler=[rows.tolist() for rows in batches],
            collate_fn=_collate,
            # Its own, or it would draw from the generator that starting weights come from.
            generator=torch.Generator().manual_seed(torch.initial_seed()),
            num_workers=self.n_processes if len(batches) > 1 else 0,
        )
        for rows, batch in zip(batches, loader, strict=True):
            is_finite = batch.isfinite().reshape(len(rows), -1).all(dim=1).cpu().numpy()
            if len(bad := rows[~is_finite]):
                raise ValueError(f"X contains NaN or infinity, in rows {first_few(np.sort(bad))}.")
            yield batch

    def read(self, batches: Sequence[IntArray]) -> Iterator[Tensor]:
        arrays = (_as_tensor(to_dense(self.X[rows])) for rows in batches)
        for batch in self._items(batches) if is_dataset(self.X) else arrays:
            batch = batch.to(self.device)
            if self.scaling is not None:
                batch = apply_scaling(batch.reshape(len(batch), -1), self.scaling)
            yield batch

    def first(self, n_rows: int) -> Tensor:
        (batch,) = self.read([np.arange(min(n_rows, len(self)))])
        return batch

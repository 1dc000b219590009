"""Reading batches from arrays, sparse matrices, tensors and Datasets."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import DataLoader

from .._utils.arrays import count_rows, is_dataset, to_device, to_exact_device
from .._utils.devices import seeded
from .._utils.messages import first_few
from .._utils.typing import ArrayLike, IntArray
from .items import Batch, Collation, as_tensor, tensors_of
from .scaling import Scaling, apply_scaling
from .uploads import upload


def split_batches(rows: IntArray, batch_size: int) -> list[IntArray]:
    """Cut rows into batches. A last row joins the batch before it, as BatchNorm needs two."""
    return np.split(rows, np.arange(batch_size, len(rows) - (batch_size > 1), batch_size))


def _refuse_non_finite(batch: Batch, rows: IntArray) -> None:
    for values in tensors_of(batch):
        if values.is_floating_point() and values.shape[:1] == rows.shape:
            is_finite = values.isfinite().reshape(len(rows), -1).all(dim=1).cpu().numpy()
            if len(bad := rows[~is_finite]):
                raise ValueError(f"X contains NaN or infinity, in rows {first_few(np.sort(bad))}.")


def one_input(batch: Batch) -> Tensor:
    """Return the input of a built-in network."""
    values, *others = tensors_of(batch)
    if others:
        raise ValueError(
            f"A built-in backbone takes one input, but X's items have {1 + len(others)}. Pass a "
            "torch module as backbone."
        )
    return values


@dataclass(frozen=True)
class BatchReader:
    """Rows of X, of which only a batch is ever made dense or moved to the device."""

    X: ArrayLike
    device: str
    scaling: Scaling | None = None
    n_processes: int = 0
    collation: Collation = field(default_factory=Collation)

    def __len__(self) -> int:
        return count_rows(self.X)

    @cached_property
    def _is_on_host(self) -> bool:
        """A forked process can't use the GPU."""
        with seeded(0, "cpu"):  # a Dataset may draw random numbers
            return all(values.is_cpu for values in tensors_of(self.collation([self.X[0]])))

    def _items(self, batches: Sequence[IntArray]) -> Iterator[Batch]:
        is_parallel = self.n_processes and len(batches) > 1 and self._is_on_host
        loader = DataLoader(
            self.X,
            batch_sampler=[rows.tolist() for rows in batches],
            collate_fn=self.collation,
            # Its own, or it would draw from the generator that starting weights come from.
            generator=torch.Generator().manual_seed(torch.initial_seed()),
            num_workers=self.n_processes if is_parallel else 0,
        )
        for rows, batch in zip(batches, loader, strict=True):
            _refuse_non_finite(batch, rows)
            yield batch

    @cached_property
    def _placed_scaling(self) -> Any:
        if self.scaling is None or not self.device.startswith("cuda"):
            return self.scaling
        return {name: torch.tensor(part, device=self.device) for name, part in self.scaling.items()}

    def _place(self, batch: Batch) -> Batch:
        if self.scaling is None:
            return upload(batch, self.device)
        rows = one_input(upload(batch, self.device) if "cuda" in self.device else batch)
        values = to_exact_device(rows.reshape(len(rows), -1), self.device)
        return to_device(apply_scaling(values, self._placed_scaling), self.device)

    def read(self, batches: Sequence[IntArray]) -> Iterator[Batch]:
        arrays = (as_tensor(self.X[rows]) for rows in batches)
        return map(self._place, self._items(batches) if is_dataset(self.X) else arrays)

    def first(self, n_rows: int) -> Batch:
        (batch,) = self.read([np.arange(min(n_rows, len(self)))])
        return batch

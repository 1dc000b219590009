"""Sending what a step needs to the device, without making the host wait at each step."""

from collections.abc import Callable, Iterator, Sequence
from typing import TypeAlias

import numpy as np
from torch import Tensor

from .._utils.arrays import place, to_device
from .._utils.typing import IntArray
from .items import Batch, map_batch

# What a loss needs besides the batch, such as labels and weights, with one entry a row.
Targets: TypeAlias = dict[str, Tensor]
TargetFunction: TypeAlias = Callable[[IntArray], dict[str, np.ndarray]]

_VALUES_PER_UPLOAD = 2**22


def upload(batch: Batch, device: str) -> Batch:
    """CUDA takes a copy of host memory at once, so the host need not wait for the transfer."""
    if device.startswith("cuda"):
        return map_batch(lambda values: values.to(device, non_blocking=True), batch)
    return map_batch(lambda values: to_device(values, device), batch)


def upload_targets(
    targets_of: TargetFunction, batches: Sequence[IntArray], device: str
) -> Iterator[Targets]:
    """Yield each batch's targets, having sent those of many batches together."""
    n_values = sum(values.size for values in targets_of(batches[0]).values())
    n_together = max(1, _VALUES_PER_UPLOAD // max(n_values, 1))
    for start in range(0, len(batches), n_together):
        group = batches[start : start + n_together]
        sizes = list(map(len, group))
        targets = targets_of(np.concatenate(group))
        by_batch = {name: place(values, device).split(sizes) for name, values in targets.items()}
        for index in range(len(group)):
            yield {name: parts[index] for name, parts in by_batch.items()}

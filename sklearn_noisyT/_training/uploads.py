"""Sending what a step needs to the device in few transfers, as each makes the host wait."""

from collections.abc import Callable, Iterator, Sequence
from typing import TypeAlias

import numpy as np
import torch
from torch import Tensor

from .._utils.arrays import place, to_device
from .._utils.typing import IntArray
from .items import Batch, map_batch, tensors_of

# What a loss needs besides the batch, such as labels and weights, with one entry a row.
Targets: TypeAlias = dict[str, Tensor]
TargetFunction: TypeAlias = Callable[[IntArray], dict[str, np.ndarray]]

_VALUES_PER_UPLOAD = 2**22


def upload(batch: Batch, device: str) -> Batch:
    """Several inputs travel to CUDA as one array of bytes."""
    parts = tensors_of(batch)
    are_on_host = all(values.is_cpu for values in parts)
    if len(parts) == 1 or not (are_on_host and device.startswith("cuda")):
        return map_batch(lambda values: to_device(values, device), batch)
    # The widest types first, so that each starts at a multiple of its size.
    parts.sort(key=lambda values: -values.dtype.itemsize)
    packed = torch.cat([values.contiguous().flatten().view(torch.uint8) for values in parts])
    pieces = packed.to(device).split([values.nbytes for values in parts])
    placed = dict(zip(map(id, parts), pieces, strict=True))
    return map_batch(lambda part: placed[id(part)].view(part.dtype).view(part.shape), batch)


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

"""Choosing the precision in which a network trains."""

import numpy as np
import torch
from torch import Tensor, nn

from .._utils.devices import seeded
from .batches import BatchReader, split_batches
from .calling import cast_inputs, used_inputs
from .items import tensors_of

_HALF_DTYPES = (torch.float16, torch.bfloat16)
_TESTED_ROWS = 256
_EXACT_INTEGERS = 256  # bfloat16 holds all that are smaller


def with_single_weights(module: nn.Module) -> nn.Module:
    """Cast a module that would train in half precision, where small steps round away, in place."""
    trained = (weights for weights in module.parameters() if weights.requires_grad)
    return module.float() if any(weights.dtype in _HALF_DTYPES for weights in trained) else module


def choose_half_dtype(
    mixed_precision: bool | None, module: nn.Module, reader: BatchReader, batch_size: int
) -> torch.dtype | None:
    """Return the type in which autocast is to run the module, or None for its own."""
    is_cuda = reader.device.startswith("cuda")
    lacks_bfloat16 = is_cuda and torch.cuda.get_device_capability(reader.device)[0] < 8
    dtype = torch.float16 if lacks_bfloat16 else torch.bfloat16
    if mixed_precision is None:
        mixed_precision = is_cuda and _loses_nothing(dtype, module, reader, batch_size)
    return dtype if mixed_precision else None


def _loses_nothing(
    dtype: torch.dtype, module: nn.Module, reader: BatchReader, batch_size: int
) -> bool:
    """Whether each input holds indices, a mask, or images whose values stay apart when rounded.

    Autocast rounds the input to about three digits before the first layer can centre it. That keeps
    the 256 levels of an ordinary image, but not a year, a price or a sensor's reading.
    """
    rows = np.linspace(0, len(reader) - 1, min(len(reader), _TESTED_ROWS)).astype(int)
    sizes = (getattr(layer, "num_embeddings", 0) for layer in module.modules())
    n_indices = max(_EXACT_INTEGERS, *sizes)
    levels: dict[tuple[int, int], Tensor] = {}  # by input and channel
    with seeded(0, reader.device):  # a Dataset may draw random numbers
        for batch in reader.read(split_batches(rows, batch_size)):
            inputs = tensors_of(cast_inputs(module, used_inputs(module, batch)))
            for index, values in enumerate(inputs):
                if not values.is_floating_point():
                    if values.long().abs().max() >= n_indices:  # the module must make floats of it
                        return False
                    continue
                if values.ndim < 4:
                    return False
                for channel, pixels in enumerate(values.unbind(dim=1)):
                    earlier = levels.get((index, channel), pixels.new_empty(0))
                    distinct = torch.cat([earlier, pixels.flatten()]).unique()
                    levels[index, channel] = distinct
                    if len(distinct.to(dtype).float().unique()) < len(distinct):
                        return False
    return True

"""Running a torch module up to a layer, without changing it."""

import copy
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from .arrays import is_tensor, to_host
from .messages import first_few

if TYPE_CHECKING:
    from torch import Tensor
    from torch.nn import Module

POOLINGS = ("auto", "channels_first", "channels_last", "flatten")


def find_layer(module: object, layer: str | None) -> "Module":
    import torch

    if not isinstance(module, torch.nn.Module):
        raise ValueError(f"module must be an instance of torch.nn.Module; got {module!r:.60}.")
    layers = dict(module.named_modules(remove_duplicate=False))
    if layer is not None and not (isinstance(layer, str) and layer in layers):
        names = sorted(list(layers)[1:], key=lambda name: name.count("."))
        raise ValueError(
            f"layer must be None or a name from module.named_modules(), such as "
            f"{first_few(names, 12)}; got {layer!r:.60}."
        )
    return layers[layer or ""]


def place_module(module: "Module", device: str) -> "Module":
    import torch

    target = torch.empty(0, device=device).device
    in_place = all(value.device == target for value in [*module.parameters(), *module.buffers()])
    return module if in_place else copy.deepcopy(module).to(target)


def _batch(module: "Module", items: Sequence[Any]) -> "Tensor":
    import torch

    arrays = [np.asarray(to_host(item)) for item in items]
    if len(shapes := sorted({array.shape for array in arrays})) > 1:
        raise ValueError(f"X's rows must have one shape, but include {shapes[0]} and {shapes[1]}.")
    return as_input(module, torch.from_numpy(np.stack(arrays)))


def as_input(module: "Module", batch: "Tensor") -> "Tensor":
    """Cast a batch to the module's float type; integers stay indices for an embedding table."""
    import torch

    tables = torch.nn.Embedding, torch.nn.EmbeddingBag
    if not batch.is_floating_point() and any(isinstance(m, tables) for m in module.modules()):
        return batch.long()
    dtypes = (weights.dtype for weights in module.parameters() if weights.is_floating_point())
    return batch.to(next(dtypes, torch.float32))


def pool(output: "Tensor", pooling: str) -> "Tensor":
    """Reduce each row of a tensor to a vector."""
    if output.ndim <= 2 or pooling == "flatten":
        return output.reshape(len(output), -1)
    if pooling == "channels_last" or (pooling == "auto" and output.ndim == 3):
        return output.flatten(1, -2).mean(dim=1)
    return output.flatten(2).mean(dim=2)


def first_tensor(output: object) -> "Tensor":
    while isinstance(output, tuple | list | Mapping) and len(output):
        output = next(iter(output.values() if isinstance(output, Mapping) else output))
    if not is_tensor(output):
        raise ValueError(f"The layer must put out a tensor, but gave {output!r:.60}.")
    return output


def embed_at_layer(
    module: "Module", layer: str | None, pooling: str, items: Sequence[Any], device: str
) -> np.ndarray:
    import torch

    outputs: list[Any] = []

    def keep(_module: Any, _inputs: Any, output: Any) -> None:
        # A copy, since the next layer may work in place.
        outputs[:] = [first_tensor(output).to(torch.float32, copy=True)]

    batch = _batch(module, items).to(device)
    modes = [(part, part.training) for part in module.modules()]
    hook = find_layer(module, layer).register_forward_hook(keep) if layer else None
    try:
        with torch.no_grad():
            result = module.eval()(batch)
    finally:
        if hook:
            hook.remove()
        for part, training in modes:
            part.training = training
    if not layer:
        keep(module, batch, result)
    if not outputs:
        raise ValueError(f"The layer {layer!r} is never called when the module runs.")
    (output,) = outputs
    if output.shape[:1] != (len(items),):
        raise ValueError(
            f"The layer gave shape {tuple(output.shape)} for {len(items)} rows, but its first "
            "axis must be the batch."
        )
    widths = [part.out_channels for part in module.modules() if isinstance(part, torch.nn.Conv1d)]
    if pooling == "auto" and output.ndim == 3 and output.shape[1] in widths:
        pooling = "channels_first"
    return to_host(pool(output, pooling))

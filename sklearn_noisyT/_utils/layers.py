"""Running a torch module up to a layer, without changing it."""

import copy
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from .arrays import is_tensor, to_host
from .messages import first_few
from .wrappers import is_layer, is_scripted, unwrapped

if TYPE_CHECKING:
    from torch import Tensor
    from torch.nn import Module

POOLINGS = ("auto", "channels_first", "channels_last", "flatten")


def find_layer(module: object, layer: str | None) -> "Module":
    import torch

    if not isinstance(module, torch.nn.Module):
        raise ValueError(f"module must be an instance of torch.nn.Module; got {module!r:.60}.")
    # A wrapped module's layers have their names with the wrapper's prefix, and without it.
    layers = dict(unwrapped(module).named_modules(remove_duplicate=False))
    layers = dict(module.named_modules(remove_duplicate=False)) | layers
    if layer is not None and not (isinstance(layer, str) and layer in layers):
        names = sorted(list(layers)[1:], key=lambda name: name.count("."))
        raise ValueError(
            f"layer must be None or a name from module.named_modules(), such as "
            f"{first_few(names, 12)}; got {layer!r:.60}."
        )
    found = unwrapped(layers[layer or ""])
    if layer and is_scripted(found):
        raise ValueError(
            f"The layer {layer!r} is TorchScript, whose output can't be read while the module "
            "runs. Name no layer, or pass the module from before it was scripted."
        )
    return found


def copy_module(module: "Module") -> "Module":
    import torch

    # Otherwise a scripted module's copied weights would pass their gradients to the original.
    with torch.no_grad():
        copied = copy.deepcopy(module)
    if any(map(is_scripted, module.modules())):
        for weights, original in zip(copied.parameters(), module.parameters(), strict=True):
            weights.requires_grad_(original.requires_grad)
    return copied


def place_module(module: "Module", device: str) -> "Module":
    import torch

    target = torch.empty(0, device=device).device
    in_place = all(value.device == target for value in [*module.parameters(), *module.buffers()])
    return module if in_place else copy_module(module).to(target)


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
    if not batch.is_floating_point() and any(is_layer(m, tables) for m in module.modules()):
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


def are_channels_last(module: "Module", values: "Tensor") -> bool:
    """Judge by the widths that the module's layers put out, and else by the shape."""
    from torch import nn

    layers, convolutions = list(module.modules()), (nn.Conv1d, nn.Conv2d, nn.Conv3d)
    first_widths = {layer.out_channels for layer in layers if isinstance(layer, convolutions)}
    last_widths = {layer.out_features for layer in layers if isinstance(layer, nn.Linear)}
    could_be_first, could_be_last = values.shape[1] in first_widths, values.shape[-1] in last_widths
    if could_be_first != could_be_last:
        return could_be_last
    if values.ndim == 3:
        return True
    return values.shape[1] == values.shape[2] and values.shape[-2] != values.shape[-1]


def _choose_pooling(module: "Module", output: "Tensor", width: int | None) -> str:
    """Keep the axis that has the known ``width``, or else one that has a convolution's."""
    convolved = {
        getattr(layer, name, None)
        for layer in module.modules()
        for name in ("in_channels", "out_channels", "num_features")
    }
    for widths in ({width}, convolved):
        if (output.shape[1] in widths) != (output.shape[-1] in widths):
            return "channels_first" if output.shape[1] in widths else "channels_last"
    return "channels_last" if are_channels_last(module, output) else "channels_first"


def first_tensor(output: object) -> "Tensor":
    while isinstance(output, tuple | list | Mapping) and len(output):
        output = next(iter(output.values() if isinstance(output, Mapping) else output))
    if not is_tensor(output):
        raise ValueError(f"The layer must put out a tensor, but gave {output!r:.60}.")
    return output


def embed_at_layer(
    module: "Module",
    layer: str | None,
    pooling: str,
    items: Sequence[Any],
    device: str,
    width: int | None,
) -> np.ndarray:
    """``width`` is that of the embeddings that were made before, if any were."""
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
            result = unwrapped(module.eval())(batch)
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
    if pooling == "auto" and output.ndim > 2:
        pooling = _choose_pooling(module, output, width)
    return to_host(pool(output, pooling))

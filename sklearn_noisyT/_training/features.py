"""Reducing a layer's values to one vector of features for each row."""

from collections.abc import Mapping

import torch
from torch import Tensor, nn

from .._utils.layers import pool
from .items import Batch

CONVOLUTIONS = (nn.Conv1d, nn.Conv2d, nn.Conv3d)


def _are_channels_last(module: nn.Module, values: Tensor) -> bool:
    """Judge by the widths that the module's layers have, and else by the shape."""
    layers = list(module.modules())
    first_widths = {layer.out_channels for layer in layers if isinstance(layer, CONVOLUTIONS)}
    last_widths = {layer.out_features for layer in layers if isinstance(layer, nn.Linear)}
    could_be_first, could_be_last = values.shape[1] in first_widths, values.shape[-1] in last_widths
    if could_be_first != could_be_last:
        return could_be_last
    if values.ndim == 3:
        return True
    return values.shape[1] == values.shape[2] and values.shape[-2] != values.shape[-1]


def _mean_over_positions(values: Tensor, batch: Batch) -> Tensor:
    """Average (n, ..., d) values, without the padding."""
    mask = batch.get("attention_mask") if isinstance(batch, Mapping) else None
    if mask is None or mask.shape != values.shape[:-1] or mask.ndim != 2:
        return pool(values, "channels_last")
    weights = mask[:, :, None].to(values.dtype)
    return (values * weights).sum(dim=1) / weights.sum(dim=1).clamp_min(1)


def pool_layer_output(module: nn.Module, values: Tensor, batch: Batch) -> Tensor:
    if values.ndim > 2 and _are_channels_last(module, values):
        return _mean_over_positions(values, batch)
    return pool(values, "channels_first")


def pool_head_input(
    head: nn.Module, values: Tensor, head_output: Tensor, output: Tensor, batch: Batch
) -> Tensor:
    """``values`` went into the last layer, which gave ``head_output``; the module gave ``output``.

    A language model scores all tokens, and returns the scores of one. Its features are that one's.
    """
    if values.ndim <= 2 or isinstance(head, CONVOLUTIONS):
        return pool(values, "channels_first")
    mean = _mean_over_positions(values, batch)
    if values.ndim != 3 or head_output.shape[-1] != output.shape[-1]:
        return mean
    is_returned = (head_output == output[:, None]).all(dim=2)
    rows = torch.arange(len(values), device=values.device)
    at_token = values[rows, is_returned.int().argmax(dim=1)]
    return torch.where(is_returned.sum(dim=1, keepdim=True) == 1, at_token, mean)

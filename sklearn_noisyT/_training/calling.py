"""Giving a batch to a user's module, and reading what it returns."""

import inspect
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import Module

from .._utils.layers import as_input, first_tensor
from .._utils.wrappers import is_scripted, unwrapped
from .items import Batch, count_values, map_batch, tensors_of

_Kind = inspect.Parameter


def _parameters(module: Module) -> list[inspect.Parameter]:
    """Return those of ``forward``, inside any wrapper."""
    module = unwrapped(module)
    if not is_scripted(module):
        return list(inspect.signature(module.forward).parameters.values())
    return [
        _Kind(
            argument.name,
            _Kind.POSITIONAL_OR_KEYWORD,
            default=argument.default_value if argument.has_default_value() else _Kind.empty,
        )
        for argument in module.forward.schema.arguments[1:]  # type: ignore[attr-defined]
    ]


def count_inputs(module: Module, item: tuple[Any, ...] | list[Any]) -> int:
    """Return how many leading elements of an item are the module's inputs.

    It gets those that it requires, and then arrays such as a mask, as far as it has room for them.
    Single values are labels, weights or indices.
    """
    kinds = (_Kind.POSITIONAL_ONLY, _Kind.POSITIONAL_OR_KEYWORD)
    positional = [parameter for parameter in _parameters(module) if parameter.kind in kinds]
    n_inputs = max(1, sum(parameter.default is parameter.empty for parameter in positional))
    while n_inputs < min(len(positional), len(item)) and count_values(item[n_inputs]) > 1:
        # The second of a pair is more likely a one-hot label, unless it is shaped like a mask.
        if len(item) == 2 and np.shape(item[1]) != np.shape(item[0]):
            break
        n_inputs += 1
    return n_inputs


def cast_inputs(module: Module, batch: Batch) -> Batch:
    """Among several inputs, masks and lengths keep their types, and bytes are pixels."""
    if isinstance(batch, Tensor):
        return as_input(module, batch)

    def cast(values: Tensor) -> Tensor:
        if values.is_floating_point() or values.dtype == torch.uint8:
            return as_input(module, values)
        return values if values.dtype == torch.bool else values.long()

    return map_batch(cast, batch)


def used_inputs(module: Module, batch: Batch) -> Batch:
    """Leave out the keys that ``forward`` does not take. A lone key needs no matching name."""
    if not isinstance(batch, Mapping):
        return batch
    parameters = _parameters(module)
    names = [parameter.name for parameter in parameters]
    named = {key: values for key, values in batch.items() if key in names}
    takes_any = any(parameter.kind == _Kind.VAR_KEYWORD for parameter in parameters)
    if takes_any and (named or parameters[0].kind in (_Kind.VAR_POSITIONAL, _Kind.VAR_KEYWORD)):
        return dict(batch)
    if named:
        return named
    if len(batch) == 1:
        return next(iter(batch.values()))
    raise ValueError(f"X has the inputs {list(batch)}, but the backbone's forward takes {names}.")


def are_floats(module: Module, batch: Batch) -> bool:
    """Whether the module gets neither indices nor a mask."""
    inputs = tensors_of(cast_inputs(module, used_inputs(module, batch)))
    return all(map(torch.is_floating_point, inputs))


def call_module(module: Module, batch: Batch) -> Tensor:
    """Return the module's ``logits``, if its output has such a field, or else its first tensor."""
    inputs = cast_inputs(module, used_inputs(module, batch))
    if isinstance(inputs, dict):
        output = module(**inputs)
    else:
        output = module(*inputs) if isinstance(inputs, tuple) else module(inputs)
    if isinstance(output, Mapping):
        return first_tensor(output.get("logits", output))
    return first_tensor(getattr(output, "logits", output))

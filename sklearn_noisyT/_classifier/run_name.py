"""The text that tells one classifier's settings from another's, in any process.

Checkpoints are named after it, so the text for given settings must never change.
"""

import inspect
from typing import TYPE_CHECKING, Any

import numpy as np
from sklearn.base import BaseEstimator

from .._utils.arrays import is_module, to_host

if TYPE_CHECKING:
    from torch.nn import Module

_IGNORED = ("checkpoint_dir", "device", "n_jobs", "verbose", "memory")


def describe_settings(estimator: BaseEstimator) -> str:
    return repr(_describe(estimator))


def _describe_layer(layer: "Module") -> list[Any]:
    from torch.nn.parameter import is_lazy

    weights = [weight for weight in layer.parameters(recurse=False) if not is_lazy(weight)]
    numbers = {name: value for name, value in vars(layer).items() if name in ("p", "stride")}
    return [*((tuple(weight.shape), weight.requires_grad) for weight in weights), numbers]


def _describe(value: Any) -> Any:
    if hasattr(value, "get_params") and not isinstance(value, type):
        # Without the defaults, so that a new parameter does not orphan a checkpoint.
        defaults = inspect.signature(type(value)).parameters
        return [
            (name, _describe(setting))
            for name, setting in sorted(value.get_params(deep=False).items())
            if name not in _IGNORED
            and repr(setting) != repr(getattr(defaults.get(name), "default", ...))
        ]
    if is_module(value):
        layers = value.named_modules()
        return [(name, type(layer).__name__, _describe_layer(layer)) for name, layer in layers]
    if callable(value):
        function = getattr(value, "func", value)  # of a functools.partial
        name = getattr(function, "__qualname__", type(function).__name__)
        keywords = getattr(value, "keywords", {})
        return name, [(key, _describe(setting)) for key, setting in keywords.items()]
    if isinstance(value, np.random.RandomState | np.random.Generator):
        return None
    return np.asarray(to_host(value)).tolist() if hasattr(value, "shape") else value

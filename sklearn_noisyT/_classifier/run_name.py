"""The text that tells one classifier's settings from another's, in any process.

Checkpoints are named after it, so the text for given settings must never change.
"""

import dis
import inspect
import re
from functools import partial
from types import CodeType, FunctionType
from typing import TYPE_CHECKING, Any

import numpy as np
from sklearn.base import BaseEstimator

from .._utils.arrays import is_module, to_host

if TYPE_CHECKING:
    from torch.nn import Module

_IGNORED = ("checkpoint_dir", "device", "n_jobs", "verbose", "memory")
_PLAIN = (bool, int, float, str, bytes, type(None))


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


def describe_contents(estimator: BaseEstimator, module: "Module") -> str:
    """Add what ``describe_settings`` leaves out: classes, layers' settings and functions' code."""
    settings = estimator.get_params(deep=False) | {"backbone": module}
    parts = [
        (name, contents)
        for name, value in sorted(settings.items())
        if name not in _IGNORED and (contents := _contents(value))
    ]
    return re.sub(r" at 0x[0-9a-fA-F]+", "", repr(parts))


def _is_plain(value: Any) -> bool:
    return all(map(_is_plain, value)) if type(value) in (tuple, list) else isinstance(value, _PLAIN)


def _code(code: CodeType) -> list[Any]:
    inner = [_code(part) for part in code.co_consts if isinstance(part, CodeType)]
    return [code.co_code, code.co_names, list(filter(_is_plain, code.co_consts)), inner]


def _function(function: FunctionType) -> list[Any]:
    """A variable that the function itself changes is no setting."""
    steps = dis.get_instructions(function)
    changed = {step.argval for step in steps if step.opname in ("STORE_DEREF", "STORE_GLOBAL")}
    read = inspect.getclosurevars(function)
    values = [
        value for name, value in {**read.globals, **read.nonlocals}.items() if name not in changed
    ]
    values += function.__defaults__ or ()
    return [_code(function.__code__), [value for value in values if isinstance(value, _PLAIN)]]


def _layer(layer: "Module") -> list[Any]:
    settings = {name: value for name, value in vars(layer).items() if name != "training"}
    if hasattr(settings.get("config"), "to_diff_dict"):  # a Hugging Face model's
        settings |= settings["config"].to_diff_dict() | {"transformers_version": None}
    public = sorted(name for name in settings if not name.startswith("_"))
    forward = inspect.unwrap(inspect.getattr_static(type(layer), "forward"))
    is_users = isinstance(forward, FunctionType) and not forward.__module__.startswith("torch.")
    return [
        type(layer).__name__,
        _describe_layer(layer),
        [(name, settings[name]) for name in public if _is_plain(settings[name])],
        [settings[name].__name__ for name in public if inspect.isroutine(settings[name])],
        _code(forward.__code__) if is_users else None,
    ]


def _contents(value: Any) -> Any:
    """Return nothing for a plain value, so that a new parameter does not orphan a checkpoint."""
    if hasattr(value, "get_params") and not isinstance(value, type):
        settings = sorted(value.get_params(deep=False).items())
        inner = [_contents(setting) for name, setting in settings if name not in _IGNORED]
        return type(value).__name__, list(filter(None, inner))
    if is_module(value):
        return [(name, _layer(layer)) for name, layer in value.named_modules()]
    if isinstance(value, FunctionType):
        return _function(value)
    if isinstance(value, partial):
        inner = [_contents(part) for part in (value.func, *value.args, *value.keywords.values())]
        return inner, list(filter(_is_plain, value.args))
    return repr(value) if callable(value) else None

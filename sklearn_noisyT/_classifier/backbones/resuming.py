"""Finding the checkpoint that belongs to a fit's data and settings.

A checkpoint is named after a text that describes the settings, so that text must never change.
"""

import dis
import hashlib
import inspect
import math
import os
import re
from functools import partial
from pathlib import Path
from types import CodeType, FunctionType
from typing import TYPE_CHECKING, Any

import numpy as np
from sklearn.base import BaseEstimator
from torch.nn import Module
from torch.nn.parameter import is_lazy

from ..._features.duplicates import hash_rows
from ..._inputs.labels import encode_ids
from ..._stored.migrations import adopt_checkpoint
from ..._training.batches import BatchReader, split_batches
from ..._training.checkpoint import load_checkpoint, new_state
from ..._training.items import Rows, tensors_of
from ..._utils.arrays import is_dataset, is_module, to_host
from ..._utils.devices import seeded
from ..._utils.messages import warn_caller
from .base import FitTask

if TYPE_CHECKING:
    from torch.nn import Module

_IGNORED = ("checkpoint_dir", "device", "n_jobs", "verbose", "memory")
_PLAIN = (bool, int, float, str, bytes, type(None))
_HASHED_ITEMS = 32  # of a torch Dataset, which may be slow to read
_HASHED_NOISE_ROWS = 1000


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


def _hash_data_and_settings(task: FitTask, reader: BatchReader) -> str:
    """Hash bytes and text, which no library's pickle format can change. The hash must stay."""
    digest = hashlib.sha256(describe_settings(task.classifier).encode())
    if is_dataset(task.X):
        rows = np.arange(len(reader))[: None if isinstance(task.X, Rows) else _HASHED_ITEMS]
        with seeded(0, "cpu"):
            for batch in reader.read(split_batches(rows, _HASHED_ITEMS)):
                for values in tensors_of(batch):
                    digest.update(values.float().numpy().astype("<f8").tobytes())
    else:
        digest.update(hash_rows(task.X).astype("<f8").tobytes())
    for column in (task.labels, task.sample_weight, task.groups):
        digest.update(column.astype("<f8").tobytes())
    if (class_proba := task.estimated_noise.fit_params.get("class_proba")) is not None:
        digest.update(class_proba.astype("<f8").tobytes())
    if (sources := task.estimated_noise.fit_params.get("sources")) is not None:
        digest.update(encode_ids(sources, "sources", len(task.labels))[1].astype("<f8").tobytes())
    if (groups := task.estimated_noise.fit_params.get("groups")) is not None:
        digest.update(
            b"groups" + encode_ids(groups, "groups", len(task.labels))[1].astype("<f8").tobytes()
        )
    targets = task.estimated_noise.targets
    if (review := targets.review) is not None:
        is_asked = None if review.audit is None else review.audit.is_asked
        for per_row in (targets.given, review.true_classes, review.chances, is_asked):
            digest.update(b"" if per_row is None else per_row.astype("<f8").tobytes())
    return digest.hexdigest()[:16]


def _hash_contents(task: FitTask, module: Module) -> str:
    """Hash what lies inside the settings: the module, the functions, and a noise that is given."""
    digest = hashlib.sha256(describe_contents(task.classifier, module).encode())
    if (noise := task.given_noise) is not None:
        rows = np.arange(0, len(task.labels), math.ceil(len(task.labels) / _HASHED_NOISE_ROWS))
        for chances in (noise.transition, noise.columns(rows)):
            digest.update(np.rint(1e4 * chances).astype("<i8").tobytes())
    return digest.hexdigest()[:8]


def _weight_sum(backbone: object) -> float:
    parameters = backbone.parameters() if is_module(backbone) else ()
    return sum(
        weights.detach().cpu().double().abs().sum().item()
        for weights in parameters
        if not is_lazy(weights)
    )


def open_checkpoint(
    folder: str | os.PathLike[str], task: FitTask, reader: BatchReader, module: Module
) -> tuple[Path, dict[str, Any]]:
    """Return the run's file and its state. Each combination of data and settings has its own."""
    folder, stem = Path(folder).expanduser(), f"noisyt-{_hash_data_and_settings(task, reader)}"
    folder.mkdir(parents=True, exist_ok=True)
    path = folder / f"{stem}-{_hash_contents(task, module)}.pt"
    if adopt_checkpoint(path, load_checkpoint) and hasattr(task.classifier.transition, "fit"):
        warn_caller(
            f"Resuming from {path}, which an earlier release saved without saying which "
            "transition estimator it had. If that was another, delete it."
        )
    weight_sum = _weight_sum(task.classifier.backbone)
    state = load_checkpoint(path) or {**new_state(task.seed), "start": weight_sum}
    if not math.isclose(state["start"], weight_sum, rel_tol=1e-6):
        warn_caller(
            f"Resuming from {path}, whose run began with other weights than this backbone has. "
            "Delete it to start afresh."
        )
    return path, state

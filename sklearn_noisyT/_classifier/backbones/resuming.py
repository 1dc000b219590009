"""Finding the checkpoint that belongs to a fit.

A file's name begins with a hash of the data and the plain settings, which must never change. Among
the files that begin so, a fit takes the one with its ``RunIdentity``.
"""

import hashlib
import inspect
import math
import os
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator
from torch.nn import Module
from torch.nn.parameter import is_lazy

from ..._features.duplicates import hash_rows
from ..._inputs.labels import encode_ids
from ..._training.batches import BatchReader, split_batches
from ..._training.checkpoint import load_checkpoint, new_state, save_checkpoint
from ..._training.identity import RunIdentity, is_same_run
from ..._training.items import Rows, tensors_of
from ..._utils.arrays import is_dataset, is_module, to_host
from ..._utils.blocks import row_blocks
from ..._utils.devices import seeded
from ..._utils.messages import warn_caller
from .base import FitTask

_IGNORED = ("checkpoint_dir", "device", "n_jobs", "verbose", "memory")
_HASHED_ITEMS = 32  # of a torch Dataset; the identity covers them all


def describe_settings(estimator: BaseEstimator) -> str:
    return repr(_describe(estimator))


def _describe_layer(layer: Module) -> list[Any]:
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


def describe_noise(task: FitTask) -> str:
    """Add what the name leaves out: a noise that is given, or the estimator's classes."""
    if (noise := task.given_noise) is None:
        params = task.classifier.get_params()
        models = {name: params[name] for name in params if hasattr(params[name], "get_params")}
        return repr({name: type(models[name]).__name__ for name in sorted(models)})
    digest = hashlib.sha256(np.rint(1e4 * noise.transition).astype("<i8").tobytes())
    for block in row_blocks(len(task.labels), task.n_classes):
        digest.update(np.rint(1e4 * noise.columns(block)).astype("<i8").tobytes())
    return digest.hexdigest()


def _weight_sum(backbone: object) -> float:
    parameters = backbone.parameters() if is_module(backbone) else ()
    return sum(
        weights.detach().cpu().double().abs().sum().item()
        for weights in parameters
        if not is_lazy(weights)
    )


def _belongs_without_identity(state: dict[str, Any], classifier: BaseEstimator) -> bool:
    """Judge a file that has none: no setting may be a function or a model, but for the backbone."""
    settings = classifier.get_params(deep=False)
    backbone = settings.pop("backbone")
    is_plain = not any(callable(value) or hasattr(value, "fit") for value in settings.values())
    return is_plain and math.isclose(state["start"], _weight_sum(backbone), rel_tol=1e-6)


def open_checkpoint(
    folder: str | os.PathLike[str], task: FitTask, reader: BatchReader, identity: RunIdentity
) -> tuple[Path, dict[str, Any]]:
    """Return the run's file and its state, which is new unless a file is known to be this run's."""
    folder, stem = Path(folder).expanduser(), f"noisyt-{_hash_data_and_settings(task, reader)}"
    folder.mkdir(parents=True, exist_ok=True)
    own_path = folder / f"{stem}-{hashlib.sha256(repr(identity).encode()).hexdigest()[:8]}.pt"
    chosen_path = folder / f"{stem}-resume.pt"  # the user's word that it is the same run

    def claim(path: Path) -> tuple[Path, dict[str, Any]]:
        state = load_checkpoint(path) | {"identity": identity}
        save_checkpoint(own_path, state)
        path.unlink(missing_ok=True)
        return own_path, state

    if chosen_path.exists():
        return claim(chosen_path)
    unfinished, without_identity = [], []
    for path in sorted(folder.glob(f"{stem}*.pt")):
        state = load_checkpoint(path)
        if state["identity"] is not None and is_same_run(state["identity"], identity):
            return path, state
        if state["identity"] is None:
            without_identity.append((path, _belongs_without_identity(state, task.classifier)))
        if not state["is_finished"]:
            unfinished.append(path)
    if len(without_identity) == 1 and without_identity[0][1]:
        return claim(without_identity[0][0])
    if unfinished:
        warn_caller(
            f"Starting afresh, as {unfinished[0]} is not known to be of this run. The starting "
            "weights, the module, the batches or a function may differ. If it is the same run, "
            f"stop this one, and rename that file to {chosen_path.name}."
        )
    return own_path, new_state(task.seed) | {"identity": identity}

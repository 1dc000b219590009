"""Finding the checkpoint that belongs to a fit's data and settings."""

import hashlib
import inspect
import math
from pathlib import Path
from typing import Any

import numpy as np
import torch

from .._backend import to_host
from .._checks.arrays import is_dataset, is_module
from .._checks.warn import warn_caller
from .._copies import fingerprints
from .._parallel import SERIAL
from .._training.batches import Source
from .._training.checkpoint import load_checkpoint
from .._training.loop import new_state, seeded


def _shapes(layer: torch.nn.Module) -> list[Any]:
    weights = [w for w in layer.parameters(recurse=False) if not torch.nn.parameter.is_lazy(w)]
    numbers = {name: value for name, value in vars(layer).items() if name in ("p", "stride")}
    return [*((tuple(w.shape), w.requires_grad) for w in weights), numbers]


def _describe(value: Any) -> Any:
    """What tells one setting from another, in any process."""
    if hasattr(value, "get_params"):
        ignored = ("checkpoint_dir", "device", "n_jobs", "verbose", "memory")
        # Without the defaults, so that a new parameter does not orphan a checkpoint.
        defaults = inspect.signature(type(value)).parameters
        return [
            (name, _describe(setting))
            for name, setting in sorted(value.get_params(deep=False).items())
            if name not in ignored
            and repr(setting) != repr(getattr(defaults.get(name), "default", ...))
        ]
    if is_module(value):
        return [(name, type(part).__name__, _shapes(part)) for name, part in value.named_modules()]
    if callable(value):
        inner, keywords = getattr(value, "func", value), getattr(value, "keywords", {})
        name = getattr(inner, "__qualname__", type(inner).__name__)
        return name, [(key, _describe(setting)) for key, setting in keywords.items()]
    if isinstance(value, np.random.RandomState | np.random.Generator):
        return None
    return np.asarray(to_host(value)).tolist() if hasattr(value, "shape") else value


def open_checkpoint(
    classifier: Any, source: Source, per_row: tuple[Any, ...], seed: int
) -> tuple[Path | None, dict[str, Any]]:
    """Each combination of data and settings has a file of its own, so none replaces another's."""
    if classifier.checkpoint_dir is None:
        return None, new_state(seed)
    X, backbone = source.X, classifier.backbone
    with seeded(0, "cpu"):
        data = (
            Source(X, "cpu").first(32).float().numpy() if is_dataset(X) else fingerprints(X, SERIAL)
        )
    folder = Path(classifier.checkpoint_dir).expanduser()
    folder.mkdir(parents=True, exist_ok=True)
    # Bytes and text, which no library's pickle format can change.
    digest = hashlib.sha256(repr(_describe(classifier)).encode())
    for values in (data, *per_row):
        digest.update(values.astype("<f8").tobytes())
    path = folder / f"noisyt-{digest.hexdigest()[:16]}.pt"
    weights = backbone.parameters() if is_module(backbone) else ()
    start = sum(
        w.detach().double().abs().sum().item() for w in weights if not torch.nn.parameter.is_lazy(w)
    )
    state = load_checkpoint(path) or {**new_state(seed), "start": start}
    if not math.isclose(state["start"], start, rel_tol=1e-6):
        warn_caller(
            f"Resuming from {path}, whose run began with other weights than this backbone has. "
            "Delete it to start afresh."
        )
    return path, state

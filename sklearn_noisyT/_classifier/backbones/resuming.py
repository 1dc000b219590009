"""Finding the checkpoint that belongs to a fit's data and settings."""

import hashlib
import math
import os
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from torch.nn import Module
from torch.nn.parameter import is_lazy

from ..._neighbors.duplicates import hash_rows
from ..._training.batches import BatchReader, split_batches
from ..._training.checkpoint import load_checkpoint, new_state
from ..._training.items import Rows, tensors_of
from ..._utils.arrays import is_dataset, is_module
from ..._utils.messages import warn_caller
from ..._utils.torch_state import seeded
from ..run_name import describe_contents, describe_settings
from .base import FitTask

_HASHED_ITEMS = 32  # of a torch Dataset, which may be slow to read
_HASHED_NOISE_ROWS = 1000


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
    targets = task.estimated_noise.targets
    if (review := targets.review) is not None:
        for per_row in (targets.given, review.true_classes, review.chances):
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


def _claim_earlier_file(earlier: Path, path: Path, task: FitTask) -> None:
    """Earlier releases named a file without the contents. Renamed, it serves one run only."""
    if path.exists() or load_checkpoint(earlier) is None:
        return
    with suppress(FileNotFoundError):  # another process was quicker
        earlier.rename(path)
        if hasattr(task.classifier.transition, "fit"):
            warn_caller(
                f"Resuming from {path}, which an earlier release saved without saying which "
                "transition estimator it had. If that was another, delete it."
            )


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
    _claim_earlier_file(folder / f"{stem}.pt", path, task)
    weight_sum = _weight_sum(task.classifier.backbone)
    state = load_checkpoint(path) or {**new_state(task.seed), "start": weight_sum}
    if not math.isclose(state["start"], weight_sum, rel_tol=1e-6):
        warn_caller(
            f"Resuming from {path}, whose run began with other weights than this backbone has. "
            "Delete it to start afresh."
        )
    return path, state

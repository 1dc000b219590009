"""Finding the checkpoint that belongs to a fit's data and settings."""

import hashlib
import math
import os
from pathlib import Path
from typing import Any

from torch.nn.parameter import is_lazy

from ..._neighbors.duplicates import hash_rows
from ..._training.batches import BatchReader
from ..._training.checkpoint import load_checkpoint, new_state
from ..._training.loop import seeded
from ..._utils.arrays import is_dataset, is_module
from ..._utils.messages import warn_caller
from .base import FitTask

_HASHED_ITEMS = 32  # of a Dataset


def _file_name(task: FitTask) -> str:
    """Hash bytes and text, which no library's pickle format can change. The name must stay."""
    if is_dataset(task.X):
        with seeded(0, "cpu"):
            data = BatchReader(task.X, "cpu").first(_HASHED_ITEMS).float().numpy()
    else:
        data = hash_rows(task.X)
    digest = hashlib.sha256(task.describe_settings().encode())
    for values in (data, task.labels, task.sample_weight, task.groups):
        digest.update(values.astype("<f8").tobytes())
    if (class_proba := task.estimated_noise.fit_params.get("class_proba")) is not None:
        digest.update(class_proba.astype("<f8").tobytes())
    targets = task.estimated_noise.targets
    if (review := targets.review) is not None:
        for per_row in (targets.given, review.true_classes, review.chances):
            digest.update(b"" if per_row is None else per_row.astype("<f8").tobytes())
    return f"noisyt-{digest.hexdigest()[:16]}.pt"


def _weight_sum(backbone: object) -> float:
    parameters = backbone.parameters() if is_module(backbone) else ()
    return sum(
        weights.detach().double().abs().sum().item()
        for weights in parameters
        if not is_lazy(weights)
    )


def open_checkpoint(
    folder: str | os.PathLike[str], task: FitTask, backbone: object
) -> tuple[Path, dict[str, Any]]:
    """Return the run's file and its state. Each combination of data and settings has its own."""
    path = Path(folder).expanduser() / _file_name(task)
    path.parent.mkdir(parents=True, exist_ok=True)
    weight_sum = _weight_sum(backbone)
    state = load_checkpoint(path) or {**new_state(task.seed), "start": weight_sum}
    if not math.isclose(state["start"], weight_sum, rel_tol=1e-6):
        warn_caller(
            f"Resuming from {path}, whose run began with other weights than this backbone has. "
            "Delete it to start afresh."
        )
    return path, state

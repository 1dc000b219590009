"""What a network needs before it trains: a built-in module, its scaling, and enough memory."""

import math

import numpy as np
from torch import nn

from ..._training.batches import BatchReader, one_input
from ..._training.data import TrainingData
from ..._training.items import Collation
from ..._training.joint import joint_memory
from ..._training.meidtm import ManifoldObjective
from ..._training.network import Network
from ..._training.scaling import Scaling, fit_scaling
from ..._utils.arrays import count_rows, device_of, is_sparse, values_per_row
from ..._utils.devices import seeded, single_precision
from ..._utils.memory import require_memory
from ..._utils.typing import ArrayLike
from .base import FitTask

_HIDDEN_SIZE, _DROPOUT = 256, 0.3
_SCALING_ROWS = 2000
_MAX_ROW_LENGTH = 8


@single_precision()
def built_in_module(name: str, n_features: int, n_classes: int) -> nn.Module:
    if name == "linear":
        return nn.Linear(n_features, n_classes)
    return nn.Sequential(
        nn.Linear(n_features, _HIDDEN_SIZE),
        nn.ReLU(),
        nn.Dropout(_DROPOUT),
        nn.Linear(_HIDDEN_SIZE, n_classes),
    )


def fit_input_scaling(X: ArrayLike, collation: Collation) -> Scaling:
    """Give the features a mean variance of 1, or less where rows would otherwise be very long."""
    n_rows = count_rows(X)
    rows = np.linspace(0, n_rows - 1, min(n_rows, _SCALING_ROWS)).astype(int)
    if is_sparse(X):
        sample = X[rows]
    else:
        with seeded(0, "cpu"):  # a Dataset may draw random numbers
            (batch,) = BatchReader(X, "cpu", collation=collation).read([rows])
        sample = one_input(batch).double().flatten(1).numpy()
    scaling = fit_scaling(sample)
    scaling["scale"] /= min(math.sqrt(len(scaling["scale"])), _MAX_ROW_LENGTH)
    return scaling


def check_network_fit(
    task: FitTask, data: TrainingData, network: Network, objective: ManifoldObjective | None
) -> None:
    """Check all stages, of which the last may begin hours later. Activations are not counted."""
    n_rows, n_classes, device = len(task.labels), task.n_classes, data.reader.device
    n_networks = 2 if task.recipe == "dividemix" else 1
    parameters = list(network.module.parameters())
    n_weights = sum(weights.numel() for weights in parameters)
    n_trained = sum(weights.numel() for weights in parameters if weights.requires_grad)
    n_bytes = n_networks * 4 * (n_weights + 3 * n_trained)  # with gradients and Adam's two moments
    advice = "Use a smaller backbone, or fewer rows."

    if task.given_noise is None:
        if task.embeddings is None or task.recipe == "staged":
            n_features = network.feature_width(data.reader)
            n_bytes += 4 * n_rows * n_features
            task.estimated_noise.check_fit(n_features, device)
        else:
            on_device = device_of(task.embeddings) or "cpu"
            task.estimated_noise.check_fit(values_per_row(task.embeddings), on_device)
    if task.recipe in ("joint", "dividemix"):
        n_bytes += 8 * n_rows * n_classes
    if objective is not None:
        sizes = n_rows, data.batch_size, network.feature_width(data.reader), n_classes
        n_bytes += n_networks * joint_memory(objective, *sizes)
        advice = "Lower batch_size, or with many classes use recipe='staged'."
    what = f"Training with recipe={task.recipe!r} on {n_rows:,} rows and {n_classes:,} classes"
    require_memory(0, what, advice, device, n_bytes)

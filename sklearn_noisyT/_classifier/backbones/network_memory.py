"""Refusing, before any training, a network's fit of which a later stage would fail."""

from ..._training.data import TrainingData
from ..._training.joint import joint_memory
from ..._training.meidtm import ManifoldObjective
from ..._training.network import Network
from ..._utils.arrays import device_of, values_per_row
from ..._utils.memory import require_memory
from .base import FitTask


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

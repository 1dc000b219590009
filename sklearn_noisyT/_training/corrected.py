"""The stage that trains a network through a fixed noise model."""

from collections.abc import Callable

import numpy as np
from torch import Tensor
from torch.nn.functional import cross_entropy

from .._noise_model.row_noise import RowNoise
from .._utils.typing import IntArray
from ..nn._functional import forward_losses, reweighted_losses, safe_log, soft_label_losses
from .data import TrainingData
from .items import Batch
from .loop import Stage
from .network import Network


def log_columns(data: TrainingData, noise: RowNoise, rows: IntArray) -> Tensor:
    return safe_log(data.tensor(noise.columns(rows)))


def _corrected_losses(
    data: TrainingData, noise: RowNoise, correction: str
) -> Callable[[Tensor, IntArray], Tensor]:
    """Return a function from (n, K) logits, and their rows, to the (n,) losses."""
    if correction == "none":
        return lambda logits, rows: cross_entropy(logits, data.label_tensor(rows), reduction="none")
    if correction == "backward":
        # BackwardLoss would invert the matrices again at each step, and without damping.
        unmixed = noise.unmixed_labels()
        return lambda logits, rows: soft_label_losses(
            logits.log_softmax(dim=1), data.tensor(unmixed(rows))
        )

    def losses(logits: Tensor, rows: IntArray) -> Tensor:
        log_proba, columns = logits.log_softmax(dim=1), log_columns(data, noise, rows)
        if correction == "reweight":
            return reweighted_losses(log_proba, columns, data.label_tensor(rows))
        return forward_losses(log_proba, columns)

    return losses


def corrected_stage(
    name: str,
    data: TrainingData,
    network: Network,
    n_epochs: int,
    noise: RowNoise,
    correction: str = "forward",
    soft_label_weight: float = 0.0,
) -> Stage:
    """``soft_label_weight`` is the loss's share for the cross-entropy with the posterior."""
    corrected_losses = _corrected_losses(data, noise, correction)

    def epoch_rows(_epoch: int, rng: np.random.Generator) -> IntArray:
        return data.shuffle(data.train_rows, noise, rng)

    def loss(batch: Batch, rows: IntArray) -> Tensor:
        logits = network.logits(batch)
        losses = corrected_losses(logits, rows)
        if soft_label_weight and noise.posterior is not None:
            soft_labels = data.tensor(noise.soft_labels(rows))
            soft_losses = soft_label_losses(logits.log_softmax(dim=1), soft_labels)
            losses = (1 - soft_label_weight) * losses + soft_label_weight * soft_losses
        return data.weighted_mean(losses, rows)

    def report() -> dict[str, float]:
        if not len(rows := data.validation_rows):
            return {}
        return data.validate(data.logits(network, rows), log_columns(data, noise, rows))

    return Stage(name, network.module, n_epochs, epoch_rows, loss, report)


def warm_up_stage(data: TrainingData, network: Network, n_epochs: int) -> Stage:
    """Train on the labels as they are given."""
    no_noise = RowNoise.none(data.n_classes, data.labels)
    return corrected_stage("warm-up", data, network, n_epochs, no_noise, "none")

"""The stage that trains a network through a fixed noise model."""

from dataclasses import replace

import numpy as np
from torch import Tensor
from torch.nn.functional import nll_loss

from .._model.row_noise import RowNoise
from .._utils.typing import IntArray
from ..nn._functional import forward_losses, reweighted_losses, safe_log, soft_label_losses
from .data import TrainingData, weighted_mean
from .items import Batch
from .loop import Stage
from .network import Network
from .uploads import Targets

# Before any estimate, the noise is taken to be heavy: features that have learnt it would hide it.
_WARM_UP_NOISE_RATE = 0.4


def log_columns(data: TrainingData, noise: RowNoise, rows: IntArray) -> Tensor:
    return safe_log(data.tensor(noise.columns(rows)))


def _corrected_losses(log_proba: Tensor, targets: Targets, correction: str) -> Tensor:
    """Return the (n,) losses of (n, K) log probabilities."""
    if correction == "none":
        return nll_loss(log_proba, targets["labels"], reduction="none")
    if correction == "backward":
        return soft_label_losses(log_proba, targets["unmixed"])
    if correction == "reweight":
        return reweighted_losses(log_proba, safe_log(targets["columns"]), targets["labels"])
    return forward_losses(log_proba, safe_log(targets["columns"]))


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
    if data.has_tags and correction == "none":
        correction = "backward"  # which through the identity is the plain loss of the known cells
    unmixed = noise.unmixed_labels() if correction == "backward" else None

    def epoch_rows(_epoch: int, rng: np.random.Generator) -> IntArray:
        return data.shuffle(data.train_rows, noise, rng)

    def targets_of(rows: IntArray) -> dict[str, np.ndarray]:
        targets = data.targets(rows)
        if unmixed is not None:
            targets["unmixed"] = unmixed(rows)
        elif correction != "none":
            targets["columns"] = noise.columns(rows)
        if soft_label_weight and noise.posterior is not None:
            targets["soft_labels"] = noise.soft_labels(rows)
        return targets

    def loss(batch: Batch, targets: Targets) -> Tensor:
        log_proba = data.log_proba(network.logits(batch))
        losses = _corrected_losses(log_proba, targets, correction)
        if "soft_labels" in targets:
            soft_losses = soft_label_losses(log_proba, targets["soft_labels"])
            losses = (1 - soft_label_weight) * losses + soft_label_weight * soft_losses
        return weighted_mean(losses, targets)

    def report() -> dict[str, float]:
        if not len(rows := data.validation_rows):
            return {}
        return data.validate(data.logits(network, rows), log_columns(data, noise, rows))

    steps = epoch_rows, targets_of, loss, report
    return Stage(name, network.module, n_epochs, *steps, noise_rate=data.noise_rate(noise))


def warm_up_stage(data: TrainingData, network: Network, n_epochs: int) -> Stage:
    """Train on the labels as they are given."""
    no_noise = RowNoise.none(data.n_classes, data.labels)
    stage = corrected_stage("warm-up", data, network, n_epochs, no_noise, "none")
    return stage if data.has_tags else replace(stage, noise_rate=_WARM_UP_NOISE_RATE)

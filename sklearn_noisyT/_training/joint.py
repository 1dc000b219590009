"""(k)MEIDTM: a network and a transition head on its features, trained together."""

from typing import NamedTuple, TypedDict

import numpy as np
import torch
from torch import Tensor

from .._model.row_noise import RowNoise
from .._utils.arrays import device_of, place_like
from .._utils.typing import Array, FloatArray, IntArray
from ..nn._functional import label_columns, soft_label_losses
from ..nn._manifold import batch_penalty
from .batches import BatchReader
from .checkpoint import new_state
from .data import TrainingData, weighted_mean
from .head import head_matrices, head_state, restore_head
from .items import Batch
from .loop import LoopSettings, Stage, Trainer
from .meidtm import INPUT_LENGTH, ManifoldObjective, head_batch_size
from .network import Network
from .uploads import Targets

_FLIP_RATE_PENALTY = 2.0
_PRETRAINING_RATE, _PRETRAINING_EPOCHS = 0.02, 5


class StoredHead(TypedDict):
    """T(x) is ``head((features - centre) / scale)``. It is stored in pickles, so its keys stay."""

    head: dict[str, FloatArray]
    centre: FloatArray
    scale: float


class BatchLosses(NamedTuple):
    log_proba: Tensor  # (n, K)
    loss: Tensor  # the whole objective


class JointModel(torch.nn.Module):
    """A network with a head that starts at T, on features standardised as they are now.

    Checkpoints hold the names of its submodules and buffers, so those stay.
    """

    centre: Tensor
    scale: Tensor
    log_kept: Tensor  # (K,): the log of the global T's diagonal

    def __init__(
        self,
        network: Network,
        features: Tensor,
        transition: FloatArray,
        objective: ManifoldObjective,
    ) -> None:
        super().__init__()
        self.network = network
        self.objective = objective
        self.backbone = network.module
        self.head = objective.build_head(features.shape[1], transition).to(features.device)
        self.register_buffer("log_kept", torch.nn.functional.logsigmoid(self.head.start.diagonal()))
        self.register_buffer("centre", features.mean(dim=0))
        self.register_buffer("scale", features.var(dim=0).sum().sqrt() / INPUT_LENGTH + 1e-12)

    def log_matrices(self, features: Tensor) -> Tensor:
        return self.head.log_rows((features - self.centre) / self.scale)

    def losses(self, data: TrainingData, batch: Batch, targets: Targets) -> BatchLosses:
        labels = targets["labels"]
        logits, features = self.network.logits_and_features(batch)
        log_proba = logits.log_softmax(dim=1)
        log_matrices = self.log_matrices(features)

        # Only how often labels flip tells f(x) from T(x), so that is held near the global rate.
        deviations = log_matrices.diagonal(dim1=1, dim2=2) - self.log_kept
        rate_penalty = (deviations.square() * log_proba.detach().exp()).sum(dim=1).mean()
        penalty = self.objective.penalty(
            self.head,
            len(data.train_rows),
            lambda: batch_penalty(self.objective.graph, log_matrices.exp(), features, labels),
        )
        risks = self.objective.risks(log_proba, log_matrices, labels)
        if data.is_verified is not None:
            plain_risks = torch.nn.functional.nll_loss(log_proba, labels, reduction="none")
            risks = torch.where(targets["is_verified"], plain_risks, risks)
        risk = weighted_mean(risks, targets)
        return BatchLosses(log_proba, risk + penalty + _FLIP_RATE_PENALTY * rate_penalty)

    def validation_log_columns(self, data: TrainingData) -> Tensor:
        features = data.features(self.network, data.validation_rows)
        labels = data.label_tensor(data.validation_rows)
        blocks = zip(features.split(256), labels.split(256), strict=True)
        return torch.cat([label_columns(self.log_matrices(x), y) for x, y in blocks])

    def stored(self) -> StoredHead:
        return StoredHead(
            head=head_state(self.head), centre=self.centre.cpu().numpy(), scale=self.scale.item()
        )


def stored_head_matrices(stored: StoredHead, features: Array) -> FloatArray:
    """Return the (n, K, K) matrices for a network's (n, d) features."""
    head = restore_head(stored["head"], device_of(features))
    return head_matrices(
        head, (features - place_like(stored["centre"], features)) / stored["scale"]
    )


def joint_memory(
    objective: ManifoldObjective, n_rows: int, batch_size: int, n_features: int, n_classes: int
) -> int:
    """Return the bytes that a head adds. It makes whole matrices, and gathers its neighbours'."""
    n_edges = objective.graph.n_edges if objective.lam else 0
    n_matrices = max(batch_size * (3 + n_edges) // 3, head_batch_size(n_rows))
    return objective.head_memory(n_features, n_classes, min(n_matrices, n_rows) * n_classes)


def pretrain_head(
    data: TrainingData,
    model: JointModel,
    rows: IntArray,
    features: Tensor,
    noise: RowNoise,
    seed: int,
) -> None:
    """Fit the head alone to the estimator's posterior, on the fixed features of some rows.

    A head that is still constant would undo what the network has learnt through T(x).
    """

    def epoch_rows(_epoch: int, rng: np.random.Generator) -> IntArray:
        return rng.permutation(len(rows))

    def targets_of(positions: IntArray) -> dict[str, np.ndarray]:
        return data.targets(rows[positions]) | {"soft_labels": noise.soft_labels(rows[positions])}

    def loss(batch: Tensor, targets: Targets) -> Tensor:
        log_columns = label_columns(model.log_matrices(batch), targets["labels"])
        risks = soft_label_losses(log_columns, targets["soft_labels"])
        # A verified row's label has been replaced, and so says nothing about the noise.
        risks = risks * ~targets["is_verified"]
        return risks.mean() + model.objective.weight_penalty(model.head, len(rows))

    reader = BatchReader(features, str(features.device))
    settings = LoopSettings(_PRETRAINING_RATE, head_batch_size(len(rows)))
    stage = Stage("head", model.head, _PRETRAINING_EPOCHS, epoch_rows, targets_of, loss)
    Trainer(reader, settings, new_state(seed)).run(stage)


def joint_stage(data: TrainingData, model: JointModel, n_epochs: int, noise: RowNoise) -> Stage:
    """Each epoch, distil the confident rows, and minimise the whole objective on them."""
    record = {}

    def epoch_rows(_epoch: int, rng: np.random.Generator) -> IntArray:
        top = data.logits(model.network, data.train_rows).softmax(dim=1).max(dim=1)
        is_kept = model.objective.distill(top.values.cpu().numpy(), top.indices.cpu().numpy())
        is_kept |= data.verified(data.train_rows)
        record["distilled_share"] = float(is_kept.mean())
        return data.shuffle(data.train_rows[is_kept], noise, rng)

    def loss(batch: Batch, targets: Targets) -> Tensor:
        return model.losses(data, batch, targets).loss

    def report() -> dict[str, float]:
        if not len(data.validation_rows):
            return record
        logits = data.logits(model.network, data.validation_rows)
        return record | data.validate(logits, model.validation_log_columns(data))

    steps = epoch_rows, data.targets, loss, report
    return Stage("joint", model, n_epochs, *steps, noise_rate=data.noise_rate(noise))
